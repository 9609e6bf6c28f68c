"""One case of a shape list, and choosing among them."""

import fnmatch
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from veritune import targets
from veritune.errors import InputError, InternalError, ToolchainError, VerituneError
from veritune.lifting.lift import workload_for
from veritune.store.results import Complain, Results
from veritune.support.files import digest
from veritune.targets.base import Target
from veritune.tuning.placement import Placement
from veritune.tuning.settings import SETTINGS, Settings
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload


@dataclass(frozen=True)
class Case:
    """A workload to verify and time or, if `parity` is (model, loss), a training run to compare.

    `stated` has whatever else the case says, by the keys of a shape list. `op_file` is set where the list has ops of
    the same name from several files.
    """

    place: str
    target: str
    workload: Workload | None
    stated: Mapping[str, Any]
    parity: tuple[str, str] | None = None
    op_file: str | None = None

    @property
    def chip(self) -> str | None:
        return self.stated.get("chip")

    @property
    def title(self) -> str:
        words = [f"{self.stated['name']}:"] if self.stated.get("name") else []
        words += [str(self.workload)] if self.workload else ["parity", *(self.parity or ())]
        words += [f"from {self.op_file}"] if self.op_file else []
        return " ".join([*words, f"chip={self.chip}"] if self.chip else words)

    @property
    def key(self) -> str:
        """Names the case in the history."""
        parts = [self.target, self.workload and self.workload.key, self.parity, sorted(self.stated.items())]
        return digest(*parts, self.op_file) if self.op_file else digest(*parts)

    def settings(self, of_run: Settings) -> Settings:
        return replace(of_run, **{name: value for name, value in self.stated.items() if name in SETTINGS})

    def locate(self, placement: Placement) -> tuple[Target, Workers]:
        return placement.locate(self.target, self.stated.get("device", ()), self.chip)


def as_error(error: Exception) -> VerituneError:
    """What stopped one case of a list. A bug of ours is reported as one, and the list goes on."""
    if isinstance(error, VerituneError):
        return error
    if isinstance(error, MemoryError):
        return InputError("out of memory: try a smaller shape")
    place = traceback.extract_tb(error.__traceback__)[-1]
    return InternalError(f"{type(error).__name__}: {error}, at {Path(place.filename).name}:{place.lineno}")


def cases_of_records(results: Results, placement: Placement, complain: Complain) -> list[Case]:
    """A case for each record whose device this machine has."""
    cases = []
    for path, record in results.records(complain):
        try:
            if placement.locate(record.target, (), record.chip)[0].device == record.device:
                workload = workload_for(**results.arguments_of(record))
                cases.append(Case(str(path), record.target, workload, {"chip": record.chip}))
        except (InputError, ToolchainError) as error:
            complain(f"passed over {path}: {error}")
    if not cases:
        raise InputError(f"{results.folder} has no record that this machine can tune")
    return cases


def select(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    """Keep the cases that match any pattern. Each word of a pattern must match a word of the title or the target."""
    if not patterns:
        return list(cases)
    chosen = [case for case in cases if any(_matches(case, pattern) for pattern in patterns)]
    if not chosen:
        raise InputError(
            f"no case matches {' or '.join(map(repr, patterns))}; a case's words are like: {cases[0].title}"
        )
    return chosen


def validate(cases: Sequence[Case], placement: Placement) -> None:
    """Refuse a list with a mistake that only a target can see. A case that merely cannot run fails by itself, later."""
    for case in cases:
        try:
            with suppress(ToolchainError):
                _validate(case, case.locate(placement)[0])
        except InputError as error:
            raise InputError(f"{case.place}: {error}") from None


def _validate(case: Case, target: Target) -> None:
    if case.workload is None:
        return
    try:
        target.require_support(case.workload)
    except InputError:
        return
    case.settings(Settings()).suite(case.workload, case.stated.get("inputs"))
    if "space" in case.stated:
        target.space(case.workload, file=case.stated["space"])
    if "config" in case.stated:
        target.space(case.workload).check(case.stated["config"])


def _matches(case: Case, pattern: str) -> bool:
    words = [word.rstrip(":") for word in f"{case.title} {case.target}".lower().split()]
    return all(fnmatch.filter(words, word.lower().rstrip(":")) or _is_its_chip(case, word) for word in pattern.split())


def _is_its_chip(case: Case, word: str) -> bool:
    """A chip has several spellings."""
    with suppress(InputError):
        return targets.read_chip(word.removeprefix("chip=")) == case.chip
    return False
