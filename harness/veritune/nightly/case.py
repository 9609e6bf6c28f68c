"""One case of a shape list, and choosing among them."""

import fnmatch
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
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
class CaseSettings:
    """What a case says beyond its workload and its target. None leaves the choice to the run."""

    name: str | None = None
    optional: bool | None = None
    device: tuple[int, ...] | None = None
    chip: str | None = None
    config: dict[str, str] | None = None
    inputs: Path | None = None
    steps: int | None = None
    trials: int | None = None
    seed: int | None = None
    time_budget: float | None = None
    timeout: float | None = None
    rtol: float | None = None
    atol: float | None = None
    skip_rows: tuple[str, ...] | None = None
    space: Path | None = None
    kernel_file: dict[str, Any] = field(default_factory=dict)  # the options of a user's kernel, as the list has them

    def stated(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if value is not None and name != "kernel_file"}
        return own | self.kernel_file

    def over(self, base: Settings) -> Settings:
        """Return the run's settings with what the case itself says."""
        return base.updated(**{name: value for name, value in self.stated().items() if name in SETTINGS})


@dataclass(frozen=True)
class Case:
    """A workload to verify and time or, if `parity` is (model, loss), a training run to compare.

    `op_file` is set where the list has ops of the same name from several files.
    """

    place: str
    target: str
    workload: Workload | None
    parity: tuple[str, str] | None = None
    settings: CaseSettings = field(default_factory=CaseSettings)
    op_file: str | None = None

    @property
    def title(self) -> str:
        words = [str(self.workload) if self.workload else f"parity {' '.join(self.parity or ())}"]
        words += [f"from {self.op_file}"] if self.op_file else []
        words += [f"chip={self.settings.chip}"] if self.settings.chip else []
        return " ".join([f"{self.settings.name}:", *words] if self.settings.name else words)

    @property
    def key(self) -> str:
        """Names the case in the history."""
        parts = [self.target, self.workload and self.workload.key, self.parity, sorted(self.settings.stated().items())]
        return digest(*parts, self.op_file) if self.op_file else digest(*parts)

    def locate(self, placement: Placement) -> tuple[Target, Workers]:
        return placement.locate(self.target, self.settings.device or (), self.settings.chip)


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
                cases.append(Case(str(path), record.target, workload, settings=CaseSettings(chip=record.chip)))
        except (InputError, ToolchainError) as error:
            complain(f"passed over {path}: {error}")
    if not cases:
        raise InputError(f"{results.folder} has no record that this machine can tune")
    return cases


def select(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    """Keep the cases that match any pattern. Each word of a pattern must match a word of the title or the target."""
    chosen = [
        case
        for case in cases
        if not patterns or any(all(_matches(case, word) for word in pattern.split()) for pattern in patterns)
    ]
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
    case.settings.over(Settings()).suite(case.workload, case.settings.inputs)
    if case.settings.space:
        target.space(case.workload, file=case.settings.space)
    if case.settings.config is not None:
        target.space(case.workload).check(case.settings.config)


def _matches(case: Case, wanted: str) -> bool:
    words = [word.rstrip(":") for word in f"{case.title} {case.target}".lower().split()]
    if fnmatch.filter(words, wanted.lower().rstrip(":")):
        return True
    with suppress(InputError):  # a chip has several spellings
        return bool(case.settings.chip) and targets.read_chip(wanted.removeprefix("chip=")) == case.settings.chip
    return False
