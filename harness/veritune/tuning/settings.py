"""The settings of a search or a check. Flags, keywords and shape lists are all read by one table."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from veritune.checking.suite import Suite
from veritune.checking.tolerance import Tolerance
from veritune.checking.traits import read_skipped
from veritune.support import parsing
from veritune.workloads.workload import Workload

READERS: dict[str, Callable[[Any], Any]] = {
    "trials": partial(parsing.integer, what="trials", minimum=1),
    "seed": partial(parsing.integer, what="the seed", minimum=0, maximum=2**63),
    "time_budget": partial(parsing.number, what="the time budget", minimum=0.001),
    "timeout": partial(parsing.number, what="the timeout", minimum=0.001),
    "rtol": partial(parsing.number, what="rtol", minimum=0),
    "atol": partial(parsing.number, what="atol", minimum=0),
    "skip_rows": read_skipped,
    "space": Path,
    "fresh": bool,
    "warm_start": bool,
    "accept": bool,
}


@dataclass(frozen=True)
class Settings:
    """`trials` is the total, earlier runs included. `time_budget` and `timeout` are in seconds."""

    trials: int | None = None
    seed: int = 0
    time_budget: float | None = None
    timeout: float | None = None
    fresh: bool = False
    warm_start: bool = True
    space: Path | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    accept: bool = False  # whether the winner may replace a faster record
    skip_rows: tuple[str, ...] = ()

    def updated(self, **values: Any) -> "Settings":
        """Return these settings with values that `READERS` have read."""
        rule = Tolerance(values.pop("rtol", self.tolerance.rtol), values.pop("atol", self.tolerance.atol))
        return replace(self, tolerance=rule, **values)

    def suite(self, workload: Workload, inputs_file: Path | None = None) -> Suite:
        return Suite(workload, self.seed, tolerance=self.tolerance, inputs_file=inputs_file, skip_rows=self.skip_rows)


def read_settings(
    trials: Any = None,
    seed: Any = None,
    time_budget: Any = None,
    timeout: Any = None,
    fresh: bool = False,
    warm_start: bool = True,
    space: Any = None,
    rtol: Any = None,
    atol: Any = None,
    **others: Any,
) -> Settings:
    """Read values as a user gave them. One that is None takes its default."""
    given = {"trials": trials, "seed": seed, "time_budget": time_budget, "timeout": timeout, "fresh": fresh}
    given |= {"warm_start": warm_start, "space": space or None, "rtol": rtol, "atol": atol, **others}
    return Settings().updated(**{name: READERS[name](value) for name, value in given.items() if value is not None})
