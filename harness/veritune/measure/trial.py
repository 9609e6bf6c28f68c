"""The record that every candidate ends as."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, get_args

from pydantic import BaseModel, Field

from veritune.checking.blame import Blame, Party
from veritune.search.space import Config
from veritune.targets.base import Estimate

Status = Literal["ok", "wrong", "build_failed", "crashed", "timed_out"]
STATUSES: tuple[Status, ...] = get_args(Status)


class Trial(BaseModel):
    """Only an `ok` trial has a time. `code` is the same for candidates that compiled to the same kernel."""

    config: Config
    status: Status
    time_us: float | None = None
    cause: str = ""
    blame: Party | None = None  # known only for a kernel that was built from a graph
    blame_words: str = ""
    log: str = ""  # the end of what a failed build or run printed
    warnings: list[str] = Field(default_factory=list)  # why a clean candidate is preferred to this one
    code: str = ""
    estimate: Estimate | None = None
    max_abs_error: float | None = None
    seconds: float = 0.0
    budgeted: bool = True  # false for a baseline that was measured beyond a small budget

    def note(self, blame: Blame | None) -> None:
        if blame:
            self.blame, self.blame_words = blame.party, blame.words

    @property
    def latency_us(self) -> float | None:
        """What a caller waits, and so what candidates are ranked by: a measured time, or an estimate's `total_us`."""
        return self.time_us and round(self.time_us + first_launch_us(self.estimate), 4)

    @property
    def cause_and_blame(self) -> str:
        return f"{self.cause}; blame {self.blame_words}" if self.blame else self.cause


def first_launch_us(estimate: Estimate | None) -> float:
    """What `time_us` leaves out. A measured time has the launch in it."""
    return estimate.get("total_us", estimate["time_us"]) - estimate["time_us"] if estimate else 0.0


def count_by_status(trials: Iterable[Trial]) -> dict[str, int]:
    return dict.fromkeys(STATUSES, 0) | Counter(trial.status for trial in trials)


def count_by_cause(trials: Iterable[Trial]) -> dict[str, int]:
    """Count the rejects by the first words of their cause, most frequent first."""
    causes = (f"{t.status.replace('_', ' ')}: {t.cause.partition(':')[0]}" for t in trials if t.status != "ok")
    return dict(Counter(causes).most_common())
