"""The result of one case in one run, and the log of all of them."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, Field

from veritune.errors import StoreError, VerificationError
from veritune.measure.timing import Timing
from veritune.search.space import Config
from veritune.store.formats import Versioned
from veritune.store.lines import LogLine, append_line, read_lines_backwards
from veritune.store.results import Complain, Results
from veritune.workers.job import Failure

CaseStatus = Literal["passed", "wrong", "slower", "build_failed", "timed_out", "stale", "unavailable", "error"]
RUNS_SHOWN = 30
_USUAL_LIST = 300  # cases; a run of a few of them still finds their past among the whole list's
# The key of a line that looks whole. Finding it costs a hundredth of parsing the line.
_KEY = re.compile(rb'\{"version": ?1,.*?"key": ?"(\w+)"')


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
    def failed(self) -> bool:
        return self.status != "passed" and not (self.status == "unavailable" and self.optional)


class TimedOutError(VerificationError):
    """A case ran into its time limit, which says nothing of its values."""


def job_error(what: str, failure: Failure) -> VerificationError:
    kind = TimedOutError if failure.kind == "timed_out" else VerificationError
    return kind(f"{what} failed: {failure.cause}")


def exit_status(cases: list[CaseResult]) -> int:
    """A regression outranks a case that could not be judged."""
    return min(({"error": 2, "unavailable": 3}.get(case.status, 1) for case in cases if case.failed), default=0)


class History:
    """Read from its end, and only as far as needed, so that a long one costs no more than a short one.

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

    def recent(self, cases: Sequence[CaseResult], listed: int = 0) -> dict[tuple[str, str | None], list[CaseResult]]:
        """The last runs of each case, oldest first, by its key and device. `listed` cases may run each night."""
        past: dict[tuple[str, str | None], list[CaseResult]] = {(case.key, case.device): [] for case in cases}
        keys = {case.key.encode() for case in cases}

        def may_matter(line: LogLine) -> bool:
            match = _KEY.match(line.text)
            return not match or match[1] in keys or not line.text.endswith(b"}")

        window = itertools.islice(read_lines_backwards(self.path), RUNS_SHOWN * max(len(cases), listed, _USUAL_LIST))
        unfilled = set(past)
        for case in self._parsed(filter(may_matter, window)):
            if (key := (case.key, case.device)) in unfilled:
                past[key].insert(0, case)
                if len(past[key]) == RUNS_SHOWN:
                    unfilled.remove(key)
            if not unfilled:
                break
        return past

    def _parsed(self, lines: Iterator[LogLine]) -> Iterator[CaseResult]:
        for line in lines:
            try:
                yield CaseResult.parse(line.text, line)
            except StoreError as error:
                if str(error) not in self.problems:
                    self.problems.append(str(error))
                    self._complain(f"passed over a line of the history: {error}")
