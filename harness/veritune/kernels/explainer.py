"""Say where a kernel's estimated cycles go, and what makes the difference between two kernels."""

import linecache
import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from veritune.errors import VerificationError
from veritune.kernels.verifier import VerifyResult
from veritune.targets.ascend.base import AscendTarget
from veritune.targets.ascend.sim.estimate import PIPE_WORDS, kernel_cycles, starts
from veritune.targets.ascend.sim.faults import PIPES
from veritune.targets.ascend.sim.simulator import Report
from veritune.targets.base import Estimate
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers

_SECONDS = 120
_HOW = {
    "flag": "a flag from {}",
    "barrier": "a barrier, for {}",
    "queue": "room in the queue of {}",
    "issue": "the scalar unit to issue its work",
    "cores": "the other cores",
    "end": "nothing more: {} ends the block",
    "launch": "the next kernel's launch",
    "memory": "the memory, whose bandwidth all cores share",
}


@dataclass(frozen=True)
class Instruction:
    """`source` is the line that it is there for. `cycles` include any latency that shows, and `conflict_cycles`."""

    name: str
    pipe: str
    source: str
    count: int
    cycles: float
    conflict_cycles: float


@dataclass(frozen=True)
class Wait:
    """`source` is the line that waits longest. All of the waiting lies between the cycles `first` and `last`."""

    pipe: str
    waits_for: str
    how: str
    source: str
    cycles: float
    first: float
    last: float

    @property
    def words(self) -> str:
        return _HOW[self.how].format(PIPE_WORDS.get(self.waits_for))


@dataclass(frozen=True)
class Difference:
    what: str
    cycles: float
    against_cycles: float


@dataclass(frozen=True)
class Explanation:
    """The slowest core's time. For each pipe, the cycles of its `instructions` and its `idle` ones add up to it."""

    checked: VerifyResult
    instructions: list[Instruction]
    idle: list[Wait]
    ub_bytes: int
    against: "Explanation | None" = None

    @property
    def estimate(self) -> dict[str, Any]:
        return dict(self.checked.outcome.verdict.estimate or {})

    @property
    def words(self) -> dict[str, str]:
        return self.checked.target.explain(cast(Estimate, self.estimate))

    @property
    def bank_conflict_cycles(self) -> float:
        return sum(each.conflict_cycles for each in self.instructions)

    @property
    def busiest_pipe(self) -> str:
        """That of the slower kernel, if there are two."""
        slower = max(filter(None, [self, self.against]), key=lambda each: each.estimate["cycles"])
        return max(PIPE_WORDS, key=slower.estimate["pipe_cycles"].__getitem__)

    @property
    def differences(self) -> list[Difference]:
        """The busiest pipe's time in both kernels, item by item, and so all of the difference between them."""
        if self.against is None:
            return []
        ours, theirs = self._account(self.busiest_pipe), self.against._account(self.busiest_pipe)
        found = [Difference(what, ours.get(what, 0), theirs.get(what, 0)) for what in ours | theirs]
        return sorted(found, key=lambda each: -abs(each.cycles - each.against_cycles))

    def to_json(self) -> dict[str, Any]:
        checked = self.checked.to_json()
        shared = ("workload", "target", "device", "config", "origin", "passed", "cause")
        found = {name: checked[name] for name in shared} | {
            "estimate": self.estimate,
            "largest_cost": self.words["main cost"],
            "ub_bytes": self.ub_bytes,
            "bank_conflict_cycles": self.bank_conflict_cycles,
            "instructions": list(map(asdict, self.instructions)),
            "idle": list(map(asdict, self.idle)),
        }
        if self.against:
            found |= {"against": self.against.to_json(), "differences": list(map(asdict, self.differences))}
        return found

    def _account(self, pipe: str) -> dict[str, float]:
        cycles = defaultdict[str, float](float)
        for instruction in self.instructions:
            if instruction.pipe == pipe:
                cycles[instruction.name] += instruction.cycles - instruction.conflict_cycles
                cycles["bank conflicts"] += instruction.conflict_cycles
        for wait in self.idle:
            if wait.pipe == pipe:
                cycles["idle at the end" if wait.how == "end" else f"waiting for {wait.words}"] += wait.cycles
        return {what: round(total, 2) for what, total in cycles.items() if total}


_Item = TypeVar("_Item", bound=Instruction | Wait)


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    """The groups with the most cycles come first, and so do the members of each."""
    groups = defaultdict[Hashable, list[_Item]](list)
    for item in sorted(items, key=lambda item: -item.cycles):
        groups[key(item)].append(item)
    return sorted(groups.values(), key=lambda group: -sum(item.cycles for item in group))


def explanation(checked: VerifyResult) -> Explanation:
    """`checked` has kept its timeline."""
    reports: dict[int, Report] | None = checked.outcome.verdict.profile
    if reports is None:
        raise VerificationError(
            f"the kernel does not run to its end: {checked.outcome.trial.cause}\n  {checked.command}"
        )
    assert isinstance(checked.target, AscendTarget)
    chip, sources = checked.target.chip, _sources(checked, checked.target)
    work, idle, ended = list[Instruction](), list[Wait](), 0.0
    for (step, report), start in zip(reports.items(), starts(list(reports.values()), chip), strict=True):
        core, lines = report.slowest_core, dict(enumerate(map(_with_its_text, sources[step]), 1))
        for (pipe, line, name), figures in core["work"]:
            work.append(Instruction(name, PIPES[pipe], lines.get(line, ""), *figures))
        for (pipe, on, how, line), (cycles, first, last) in core["idle"]:
            idle.append(Wait(PIPES[pipe], PIPES[on], how, lines.get(line, ""), cycles, start + first, start + last))
        # Every pipe waits for a kernel's launch, and after it for the memory, if that needs longer than the cores.
        end = start + kernel_cycles(report, chip)
        for what, first, last in (("launch", ended, start), ("memory", start + core["cycles"], end)):
            if not math.isclose(first, last, rel_tol=1e-5):
                idle += [Wait(pipe, what, what, "", last - first, first, last) for pipe in PIPES]
        ended = end
    return Explanation(
        checked,
        list(map(_one_instruction, grouped(work, lambda each: (each.pipe, each.name, each.source)))),
        list(map(_one_wait, grouped(idle, lambda each: (each.pipe, each.waits_for, each.how)))),
        max(report.ub_bytes for report in reports.values()),
    )


def _one_instruction(group: list[Instruction]) -> Instruction:
    cycles, conflicts = sum(each.cycles for each in group), sum(each.conflict_cycles for each in group)
    count = sum(each.count for each in group)
    return replace(group[0], count=count, cycles=round(cycles, 2), conflict_cycles=round(conflicts, 2))


def _one_wait(group: list[Wait]) -> Wait:
    first, last = min(each.first for each in group), max(each.last for each in group)
    cycles = sum(each.cycles for each in group)
    return replace(group[0], cycles=round(cycles, 2), first=round(first, 2), last=round(last, 2))


def _sources(checked: VerifyResult, target: AscendTarget) -> list[list[str]]:
    """For each kernel of the plan, what each line of its CCE source is there for."""
    source, built = target.source(checked.suite.workload), checked.outcome.built
    assert built
    found = Workers().run(Job(source.line_sources, (checked.config, built.plan), _SECONDS, source.preload))
    if isinstance(found, Failure):
        raise VerificationError(f"cannot trace the kernel's lines to their source: {found.cause}")
    return found


def _with_its_text(source: str) -> str:
    """Spell out a bare `file:line`."""
    place = re.fullmatch(r"(.+):(\d+)", source)
    if not place or not (text := linecache.getline(place[1], int(place[2])).strip()):
        return source
    return f"{Path(place[1]).name}:{place[2]}: {text}"
