"""The result of one case in one run, and the log of all of them."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, Field

from veritune.errors import StoreError, VerificationError
from veritune.measure.timing import Timing
from veritune.search.space import Config
from veritune.store.formats import Record, Versioned
from veritune.store.lines import LogLine, append_line, read_lines_backwards
from veritune.store.results import Complain, Results
from veritune.support import formatting
from veritune.workers.job import Failure

CaseStatus = Literal["passed", "wrong", "slower", "build_failed", "timed_out", "stale", "unavailable", "error"]
RUNS_SHOWN = 30
_USUAL_LIST = 300  # cases; a run of a few of them still finds their past among the whole list's


class Best(BaseModel):
    """A confirmed time that beat the record. Its fields, but for `run` and `launch_us`, are a record's."""

    run: str
    time_us: float = Field(gt=0)
    launch_us: float | None = None  # of an estimate
    yardstick_ratio: float | None = None
    undisturbed_us: float | None = None
    serial_ratio: float | None = None
    code: str | None = None

    @staticmethod
    def of(timing: Timing, run: str, code: str | None = None) -> "Best":
        return Best(run=run, time_us=timing.median_us, code=code, **asdict(timing))

    @property
    def pace(self) -> float:
        return self.yardstick_ratio or self.time_us + (self.launch_us or 0)

    def in_place_of(self, saved: Record) -> Record:
        estimate = {"time_us": self.time_us, "total_us": self.time_us + (self.launch_us or 0)}
        return saved.model_copy(update=self.model_dump(exclude={"run", "launch_us"}) | {"estimate": estimate})


class CaseResult(Versioned):
    """`change` is the latency over the stored one, or over an earlier `best`, allowing for the machine's speed."""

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
    total_us: float | None = None  # an estimate with its first launch
    stored_time_us: float | None = None
    timing_version: int | None = None
    best: Best | None = None
    accepted: bool = False
    change: float | None = None
    gain: float | None = None
    speed_up: float | None = None
    max_abs_error: float | None = None
    seconds: float = 0.0

    @property
    def verdict(self) -> str:
        return self.status.replace("_", " ")

    @property
    def duration(self) -> str:
        return formatting.duration(self.time_us, self.time_kind, self.total_us)

    @property
    def failed(self) -> bool:
        return self.status != "passed" and not (self.status == "unavailable" and self.optional)


Past = dict[tuple[str, str | None], list[CaseResult]]  # runs, oldest first, by their case's key and device


class TimedOutError(VerificationError):
    """A case ran into its time limit, which says nothing of its values."""


def job_error(what: str, failure: Failure) -> VerificationError:
    kind = TimedOutError if failure.kind == "timed_out" else VerificationError
    return kind(f"{what} failed: {failure.cause}")


def exit_status(cases: Sequence[CaseResult]) -> int:
    """A regression outranks a case that could not be judged."""
    return min(({"error": 2, "unavailable": 3}.get(case.status, 1) for case in cases if case.failed), default=0)


class History:
    """Read from its end, and no further than a month of runs, so that years of them cost no more.

    A line that cannot be read is named once, left in the file, and passed over.
    """

    def __init__(self, results: Results, complain: Complain) -> None:
        self.path = results.folder / "logs" / "nightly.jsonl"
        self.problems: list[str] = []
        self._complain = complain

    def require_writable(self) -> None:
        append_line(self.path, None)

    def append(self, case: CaseResult) -> None:
        append_line(self.path, json.dumps(case.model_dump(exclude_none=True), separators=(",", ":")))

    def latest_run(self, shape_list: str | None = None) -> list[CaseResult]:
        """The last run of that list, or of whichever ran last."""
        found: list[CaseResult] = []
        for case in self._parsed(read_lines_backwards(self.path)):
            shape_list = shape_list or case.shape_list
            if case.shape_list == shape_list:
                if found and case.run != found[0].run:
                    break
                found.append(case)
        return found[::-1]

    def recent(self, listed: int) -> Past:
        """The last runs of each case, where `listed` cases may run each night."""
        past: Past = {}
        window = itertools.islice(read_lines_backwards(self.path), RUNS_SHOWN * max(listed, _USUAL_LIST))
        for case in self._parsed(window):
            if len(runs := past.setdefault((case.key, case.device), [])) < RUNS_SHOWN:
                runs.insert(0, case)
        return past

    def _parsed(self, lines: Iterator[LogLine]) -> Iterator[CaseResult]:
        for line in lines:
            try:
                yield CaseResult.parse(line.text, line)
            except StoreError as error:
                if str(error) not in self.problems:
                    self.problems.append(str(error))
                    self._complain(f"passed over a line of the history: {error}")
