"""Does the nightly's timing verdict hold? Unchanged runs must pass, and a real slowdown must be caught."""

import argparse
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import veritune
from common import table_header, table_row
from veritune.nightly import shape_list
from veritune.nightly.history import CaseResult
from veritune.nightly.runner import Nightly, Options
from veritune.search.space import Config
from veritune.store.results import Results
from veritune.targets.base import Built, Launcher, Target
from veritune.targets.cpu.launcher import CpuLauncher
from veritune.targets.cpu.target import Cpu
from veritune.tuning.placement import Placement
from veritune.tuning.run import Watcher
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

SLOWDOWN = 0.3


class _Repeating(CpuLauncher):
    def call(self, rows: int, arrays: Sequence[np.ndarray], threads: int | None = None) -> None:
        super().call(rows, arrays)
        super().call(math.ceil(rows * SLOWDOWN), arrays)


@dataclass(frozen=True)
class SlowCpu(Cpu):
    """Its kernels do 30% of their rows twice, and are as right as before."""

    def launcher(self, workload: Workload, config: Config, built: Built) -> Launcher:
        return _Repeating(workload, config, built, self.cores)


class _Fixed(Placement):
    def __init__(self, target: Target) -> None:
        super().__init__(Workers(), None, print)
        self._target = target

    def locate(self, name: str, device_ids: Sequence[int] = ()) -> tuple[Target, Workers]:
        return self._target, self.local


@contextmanager
def neighbour(busy: bool) -> Iterator[None]:
    process = subprocess.Popen([sys.executable, "-c", f"while {busy}: pass"])
    try:
        yield
    finally:
        process.kill()
        process.wait()


def main() -> None:
    import nightly_noise  # a worker cannot import `__main__`

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "list.yaml"
        path.write_text("cases: [{op: focalloss_grad, target: cpu}]")
        veritune.tune("focalloss_grad", target="cpu", trials=8, results=folder)
        table_header("kernel", "runs", "with a busy neighbour", "called slower", "change, lowest to highest")
        for name, kind in (("unchanged", Cpu), ("30% more work", nightly_noise.SlowCpu)):
            cases, busy = list[CaseResult](), [number % 3 == 2 for number in range(runs)]
            for is_busy in busy:
                with neighbour(is_busy):
                    nightly = Nightly(path, Results(folder), _Fixed(kind.locate()), Options(), Watcher())
                    cases += nightly.run(shape_list.read(path))
            changes = sorted((case.change or math.nan) - 1 for case in cases)
            slower = sum(case.status == "slower" for case in cases)
            table_row(name, runs, sum(busy), slower, f"{changes[0]:+.0%} to {changes[-1]:+.0%}")


if __name__ == "__main__":
    main()
