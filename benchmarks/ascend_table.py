"""Print the saved estimates of configs/ascend_goals.yaml, with the raw counts that explain each gain."""

from common import RESULTS, ROOT, shape_text, table_header, table_row
from veritune import targets
from veritune.nightly import shape_list
from veritune.store.results import Results
from veritune.support import formatting


def main() -> None:
    target, counted = targets.select("ascend-sim"), ("scalar_accesses", "dmas", "vector_instructions")
    table_header("op", "shape", "dtype", "baseline", "tuned", "gain", "scalar accesses", "DMAs", "vector instructions")
    for workload in filter(None, (case.workload for case in shape_list.read(ROOT / "configs" / "ascend_goals.yaml"))):
        record = Results(RESULTS).find(workload, target)
        assert record and record.estimate and record.baseline_estimate, f"tune {workload} first"
        assert not record.staleness(target.fingerprint(workload)), f"{workload} is stale"
        before, after = record.model_dump()["baseline_estimate"]["counts"], record.model_dump()["estimate"]["counts"]
        times = (f"{time:.0f}" for time in (record.baseline_time_us, record.time_us))
        counts = (f"{before[name]:,} to {after[name]:,}" for name in counted)
        what = workload.op.name, shape_text(workload.shape), workload.dtype
        table_row(*what, *times, formatting.ratio(record.speed_up), *counts)


if __name__ == "__main__":
    main()
