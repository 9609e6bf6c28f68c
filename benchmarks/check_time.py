"""The processor time that checking the default workload takes, apart from building its kernel."""

import time
from itertools import pairwise

from veritune import targets
from veritune.checking.suite import Suite
from veritune.measure import verdict
from veritune.search.space import Config
from veritune.targets.base import Built, Target
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload


def seconds(target: Target, suite: Suite, config: Config, built: Built) -> list[float]:
    """Inside a job: the references, the first candidate, which also pays for the probes, and a later one."""
    marks = [time.process_time()]
    verdict.prepare(suite)
    marks.append(time.process_time())
    for _ in range(2):
        assert verdict.check(target, suite, config, built).passed
        marks.append(time.process_time())
    return [end - start for start, end in pairwise(marks)]


def main() -> None:
    import check_time  # a worker cannot import `__main__`
    from common import table_header, table_row

    workers = Workers(1)
    table_header("target", "dtype", "references", "first candidate", "each later one")
    for target in map(targets.select, ("cpu", "ascend-sim")):
        for dtype in ("float16", "float32"):
            workload = Workload.create("focalloss_grad", dtype=dtype)
            config = target.space(workload).defaults[0]
            built = workers.run(target.build_job(workload, config))
            suite = Suite(workload, 0, target.domain(workload, config))
            times = workers.run(Job(check_time.seconds, (target, suite, config, built), 600))
            assert not isinstance(times, Failure), times
            table_row(target.name, dtype, *(f"{each:.2f} s" for each in times))


if __name__ == "__main__":
    main()
