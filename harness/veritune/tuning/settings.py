"""The settings of a search or a check. Flags, keywords and shape lists are all read by one table."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from veritune.checking.row_kinds import KINDS, read_skipped
from veritune.checking.suite import Suite
from veritune.checking.tolerance import Tolerance
from veritune.support import parsing
from veritune.workloads.options import Option
from veritune.workloads.workload import Workload

_tolerance = partial(parsing.number, minimum=0)
_seconds = partial(parsing.number, minimum=0.001)

CHECKING = {
    "seed": Option(
        "N",
        "Seeds the inputs, and a search.  [default: 0]",
        partial(parsing.integer, what="the seed", minimum=0, maximum=2**63),
    ),
    "rtol": Option("X", "Compare with plain allclose and this relative tolerance.", partial(_tolerance, what="rtol")),
    "atol": Option("X", "Compare with plain allclose and this absolute tolerance.", partial(_tolerance, what="atol")),
    "timeout": Option("SECONDS", "The limit on each build and each run.", partial(_seconds, what="the timeout")),
    "skip_rows": Option("KINDS", f"Draw no rows of these kinds: {', '.join(KINDS)}.", read_skipped),
}
SEARCH = {
    "trials": Option(
        "N",
        "The total, earlier runs included.  [default: 48 on Ascend, 64 on cpu]",
        partial(parsing.integer, what="trials", minimum=1),
    ),
    "time_budget": Option("SECONDS", "Start no new batch after this long.", partial(_seconds, what="the time budget")),
    "fresh": Option(None, "Set this workload's earlier trials aside and start again.", bool),
    "accept": Option(None, "Save the winner even if it is slower than the record.", bool),
    "warm_start": Option(None, "Learn from other workloads' results.  [default: on]", bool, is_on=True),
    "baseline": Option(None, "Also time the baseline, which AKG is slow to build.  [default: on]", bool, is_on=True),
    "space": Option("FILE", "A YAML space that narrows the built-in one, or lists your kernel's knobs.", Path),
}
SETTINGS = CHECKING | SEARCH


@dataclass(frozen=True)
class Settings:
    """`trials` is the total, earlier runs included. `time_budget` and `timeout` are in seconds."""

    trials: int | None = None
    seed: int = 0
    time_budget: float | None = None
    timeout: float | None = None
    fresh: bool = False
    warm_start: bool = True
    baseline: bool = True  # without it, the first default is the only baseline
    space: Path | None = None
    rtol: float | None = None
    atol: float | None = None
    accept: bool = False  # whether the winner may replace a faster record
    skip_rows: tuple[str, ...] = ()

    def suite(self, workload: Workload, inputs_file: Path | None = None) -> Suite:
        tolerance = Tolerance(self.rtol, self.atol)
        return Suite(workload, self.seed, tolerance=tolerance, inputs_file=inputs_file, skip_rows=self.skip_rows)


def read_settings(**given: Any) -> Settings:
    """Read values as a user gave them. One that is None takes its default."""
    stated = {name: value for name, value in given.items() if value is not None and (value or name != "space")}
    return Settings(**{name: SETTINGS[name].read(value) for name, value in stated.items()})
