"""The trials of one workload, written as each finishes, so that a search can resume."""

import json
import time
from pathlib import Path

from veritune.measure.trial import Trial
from veritune.store.formats import Keyed, corrupt
from veritune.store.lines import append_line, read_lines
from veritune.support.files import writing


class LogHeader(Keyed):
    family: str


def read_log(path: Path) -> tuple[LogHeader | None, list[Trial]]:
    """A config that appears twice keeps its place in the order, and takes its later result."""
    lines = read_lines(path)
    header = LogHeader.parse(lines[0][1], lines[0][0]) if lines else None
    trials = {}
    for place, line in lines[1:]:
        try:
            trial = Trial.model_validate_json(line)
        except ValueError as error:
            raise corrupt(place, error) from None
        trials[json.dumps(trial.config, sort_keys=True)] = trial
    return header, list(trials.values())


class TrialLog:
    def __init__(self, path: Path, header: LogHeader) -> None:
        self.path, self._header = path, header.model_dump_json()

    def resume(self, fresh: bool) -> list[Trial]:
        """Return the earlier trials, or with `fresh` set them aside. Either way, find out now if we cannot write."""
        if fresh and self.path.exists():
            with writing(self.path):
                self.path.rename(self.path.with_suffix(f".{time.time_ns()}.old"))
        trials = read_log(self.path)[1]
        append_line(self.path, None, self._header)
        return trials

    def append(self, trial: Trial) -> None:
        append_line(self.path, trial.model_dump_json(exclude_defaults=True), self._header)
