"""The settings of a search or a check, as flags, keywords and shape lists give them."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from veritune.checking.compare import Tolerance
from veritune.support import parsing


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


def read_settings(
    trials: Any = None,
    seed: Any = 0,
    time_budget: Any = None,
    timeout: Any = None,
    fresh: bool = False,
    warm_start: bool = True,
    space: str | os.PathLike[str] | None = None,
    rtol: Any = None,
    atol: Any = None,
    accept: bool = False,
) -> Settings:
    def optional(value: Any, what: str, minimum: float) -> float | None:
        return None if value is None else parsing.number(value, what, minimum)

    return Settings(
        None if trials is None else parsing.integer(trials, "trials", 1),
        parsing.integer(0 if seed is None else seed, "the seed", 0, 2**63),
        optional(time_budget, "the time budget", 0.001),
        optional(timeout, "the timeout", 0.001),
        fresh,
        warm_start,
        Path(space) if space else None,
        Tolerance(optional(rtol, "rtol", 0), optional(atol, "atol", 0)),
        accept,
    )
