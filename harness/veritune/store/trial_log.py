"""The trials of one workload, written as each finishes, so that a search can resume."""

import json
import time
from collections.abc import Callable
from pathlib import Path

from pydantic import Field

from veritune.checking.suite import Suite
from veritune.measure.trial import Trial
from veritune.store.formats import Keyed, corrupt, describe_applying, with_current_names
from veritune.store.lines import append_line, read_lines
from veritune.support.files import writing


class LogHeader(Keyed):
    """`checking` has the flags that changed what the check accepts, by name."""

    family: str
    checking: dict[str, float | str] = Field(default_factory=dict)


class LoggedTrial(Trial):
    """A trial with the seed and the user's time limit under which it ran, and the knobs that do not rest."""

    applying: list[str] | None = None
    features: dict[str, float] | None = None  # of its kernel, from which the searches of other ops learn
    seed: int = 0
    timeout: float | None = None

    @property
    def described(self) -> str:
        return describe_applying(self.config, self.applying)


def checking_flags(suite: Suite) -> dict[str, float | str]:
    flags = {"rtol": suite.tolerance.rtol, "atol": suite.tolerance.atol, "skip_rows": ",".join(suite.skip_rows) or None}
    return {name: value for name, value in flags.items() if value is not None}


def read_header(path: Path) -> LogHeader | None:
    first = next(read_lines(path), None)
    return LogHeader.parse(first.text, first) if first else None


def read_log(path: Path, complain: Callable[[str], None]) -> tuple[LogHeader | None, list[LoggedTrial]]:
    """A config that appears twice keeps its place in the order, and takes its later result."""
    header, trials = read_header(path), {}
    for line in list(read_lines(path))[1:]:
        try:
            trial = LoggedTrial.model_validate(json.loads(line.text))
        except (ValueError, RecursionError) as error:
            complain(f"passed over a trial: {corrupt(line, error)}")
        else:
            trial.config = with_current_names(trial.config, header.target if header else "")
            trials[json.dumps(trial.config, sort_keys=True)] = trial
    return header, list(trials.values())


class TrialLog:
    def __init__(self, path: Path, header: LogHeader) -> None:
        self.path, self._header = path, json.dumps(header.model_dump(exclude_none=True))

    def resume(self, fresh: bool, complain: Callable[[str], None]) -> list[LoggedTrial]:
        """Return the earlier trials, or with `fresh` set them aside. Either way, find out now if we cannot write."""
        if fresh and self.path.exists():
            with writing(self.path):
                self.path.rename(self.path.with_suffix(f".{time.time_ns()}.old"))
        trials = read_log(self.path, complain)[1]
        append_line(self.path, None, self._header)
        return trials

    def append(self, trial: Trial, **circumstances: object) -> None:
        """`circumstances` are the further fields of `LoggedTrial`."""
        logged = LoggedTrial.model_validate(trial.model_dump() | circumstances)
        append_line(self.path, logged.model_dump_json(exclude_defaults=True), self._header)
