"""Join the runtime's account of each kernel's slowest core into one for the whole candidate."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.sim import estimate
from veritune.targets.ascend.sim.faults import PIPES
from veritune.targets.ascend.sim.simulator import Report


@dataclass(frozen=True)
class Work:
    """One instruction of one line. `cycles` include any latency that shows, and the `conflicts` of UB's banks."""

    kernel: int
    line: int
    pipe: str
    name: str
    count: int
    cycles: float
    conflicts: float


@dataclass(frozen=True)
class Idle:
    """All the time that a pipe waits at one line, which lies between the cycles `first` and `last`.

    It `waits_for` a pipe, by a flag, a barrier or a full queue, for the scalar unit's issue, or at the end of a block.
    Between kernels it waits for the launch, and after one for the memory, if that needs longer than the cores.
    """

    kernel: int
    line: int
    pipe: str
    waits_for: str
    how: str
    cycles: float
    first: float
    last: float


@dataclass
class Profile:
    work: list[Work] = field(default_factory=list)
    idle: list[Idle] = field(default_factory=list)
    ub_bytes: int = 0


def of(reports: Sequence[Report], chip: Chip) -> Profile:
    profile, ended = Profile(ub_bytes=max(report.ub_bytes for report in reports)), 0.0
    for kernel, (report, start) in enumerate(zip(reports, estimate.starts(reports, chip), strict=True)):
        core = report.slowest_core
        profile.work += [Work(kernel, line, PIPES[pipe], *figures) for pipe, line, *figures in core["work"]]
        profile.idle += [
            Idle(kernel, line, PIPES[pipe], PIPES[on], how, cycles, start + first, start + last)
            for pipe, on, how, line, cycles, first, last in core["idle"]
        ]
        end = start + estimate.kernel_cycles(report, chip)
        for what, first, last in (("launch", ended, start), ("memory", start + core["cycles"], end)):
            if not np.isclose(first, last):
                profile.idle += [Idle(kernel, 0, pipe, what, what, last - first, first, last) for pipe in PIPES]
        ended = end
    return profile
