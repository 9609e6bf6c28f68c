"""The result of one case in one run, and the log of all of them."""

from typing import Any, Literal

from pydantic import Field

from veritune.search.space import Config
from veritune.store.formats import Versioned
from veritune.store.lines import append_line, read_lines
from veritune.store.results import Results

CaseStatus = Literal["passed", "wrong", "slower", "build_failed", "stale", "unavailable", "error"]


class CaseResult(Versioned):
    """`change` is the time over the stored one, after allowing for the machine's speed in each run."""

    run: str
    shape_list: str
    key: str
    name: str
    seed: int
    target: str
    status: CaseStatus = "passed"
    optional: bool = False
    notes: list[str] = Field(default_factory=list)
    command: str = ""
    workload: dict[str, Any] | None = None
    device: str | None = None
    config: Config | None = None
    time_us: float | None = None
    time_kind: str | None = None
    stored_time_us: float | None = None
    change: float | None = None
    speed_up: float | None = None
    max_abs_error: float | None = None
    seconds: float = 0.0

    @property
    def failed(self) -> bool:
        return self.status != "passed" and not (self.status == "unavailable" and self.optional)


def exit_status(cases: list[CaseResult]) -> int:
    """A regression outranks a case that could not be judged."""
    return min(({"error": 2, "unavailable": 3}.get(case.status, 1) for case in cases if case.failed), default=0)


class History:
    def __init__(self, results: Results) -> None:
        self.path = results.folder / "logs" / "nightly.jsonl"

    def read(self) -> list[CaseResult]:
        return [CaseResult.parse(line, place) for place, line in read_lines(self.path)]

    def append(self, case: CaseResult | None) -> None:
        """None only finds out whether the log can be written."""
        append_line(self.path, case.model_dump_json(exclude_none=True) if case else None)


def latest_run(history: list[CaseResult], shape_list: str | None = None) -> list[CaseResult]:
    cases = [case for case in history if shape_list in (None, case.shape_list)]
    return [case for case in cases if case.run == cases[-1].run]
