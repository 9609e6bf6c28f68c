"""What a search tells its watcher, and what it returns."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from veritune.lang.formula import FORMULA, WRITTEN
from veritune.measure.trial import Trial, count_by_cause, count_by_status
from veritune.search.space import Config
from veritune.store.formats import Record
from veritune.targets.base import Target
from veritune.workloads.workload import Workload

# What a result gives from its record, or as None if it has none.
_STORED = ["config", "time_us", "total_us", "spread_us", "estimate", "code", "warnings", "gain", "gains", "speed_up"]
_STORED += ["baseline_name", "baseline_config", "baseline_time_us", "baseline_estimate"]


class Watcher:
    """Hears how a search is going. This one only logs the notes."""

    def note(self, message: str) -> None:
        logging.getLogger("veritune").warning(message)

    def started(self, workload: Workload, target: Target, total: int, resumed: list[Trial]) -> None: ...

    def tried(self, trial: Trial) -> None: ...

    def deciding(self) -> None: ...


@dataclass
class TuneResult:
    """`record` is what the results folder now holds for the workload, or None if nothing verified.

    `winner` is this search's own record. It is `refused` too if it was not saved because the stored one is faster.
    `baselines` are the configs that were tried only to compare with.
    """

    workload: Workload
    target: str
    device: str
    time_kind: str
    path: Path
    history: list[Trial]
    resumed: int
    record: Record | None = None
    winner: Record | None = None
    refused: Record | None = None
    baselines: list[Config] = field(default_factory=list)
    kept_saved_config: bool = False
    interrupted: bool = False
    seconds: float = 0.0
    model_seconds: float = 0.0

    def __getattr__(self, name: str) -> Any:
        if name not in _STORED:
            raise AttributeError(f"a tuning result has no {name!r}")
        return getattr(self.record, name, None)

    @property
    def trials(self) -> dict[str, int]:
        return count_by_status(trial for trial in self.history if trial.budgeted)

    @property
    def rejects(self) -> dict[str, int]:
        return count_by_cause(trial for trial in self.history if trial.budgeted)

    @property
    def mended(self) -> bool:
        """Whether only another form than the written one verifies."""
        written = [trial for trial in self.history if trial.config.get(FORMULA) == WRITTEN]
        return self.record is not None and bool(written) and all(trial.status != "ok" for trial in written)

    @property
    def duplicates(self) -> int:
        """Trials that compiled to the same kernel as an earlier one, and were not run again."""
        return sum(count - 1 for count in Counter(trial.code for trial in self.history if trial.code).values())

    def to_json(self) -> dict[str, Any]:
        own = ["target", "device", "time_kind", "trials", "resumed", "rejects", "duplicates", "kept_saved_config"]
        own += ["mended", "interrupted", "seconds", "model_seconds"]
        return {name: getattr(self, name) for name in own + _STORED} | {
            "workload": self.workload.to_json(),
            "gains": self.gains and self.gains.model_dump(),
            "refused_time_us": self.refused and self.refused.time_us,
            "path": self.record and str(self.path),
        }
