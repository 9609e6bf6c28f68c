"""What a search tells its watcher, and what it returns."""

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


class Watcher:
    """Hears how a search is going. This one says nothing."""

    def note(self, message: str) -> None: ...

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

    @property
    def config(self) -> Config | None:
        return self.record.config if self.record else None

    @property
    def time_us(self) -> float | None:
        return self.record.time_us if self.record else None

    @property
    def baseline_time_us(self) -> float | None:
        return self.record.baseline_time_us if self.record else None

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
        own = ["target", "device", "config", "time_us", "time_kind", "baseline_time_us", "trials", "resumed", "rejects"]
        own += ["duplicates", "kept_saved_config", "mended", "interrupted", "seconds", "model_seconds"]
        stored = ["gain", "speed_up", "total_us", "spread_us", "estimate", "code", "warnings"]
        stored += ["baseline_name", "baseline_config", "baseline_estimate"]
        return (
            {"workload": self.workload.to_json()}
            | {name: getattr(self, name) for name in own}
            | {name: getattr(self.record, name, None) for name in stored}
            | {"gains": self.record.gains.model_dump() if self.record and self.record.gains else None}
            | {"refused_time_us": self.refused.time_us if self.refused else None}
            | {"path": str(self.path) if self.record else None}
        )
