"""What the simulator's launcher and the card's have in common: a plan for each batch, and how one is checked."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from veritune.checking.buffers import Guarded
from veritune.errors import InputError
from veritune.lang.operations import Extent
from veritune.targets.ascend.program import AscendPlan
from veritune.targets.ascend.sharing import SMALLEST_PLANE
from veritune.targets.base import Launcher, Run
from veritune.workloads.workload import Workload

_FEW_CORES = 2


class AscendLauncher(Launcher):
    def __init__(self, workload: Workload, plan: AscendPlan) -> None:
        self.workload, self.plan = workload, plan
        self._checks = itertools.count()

    @abstractmethod
    def run(self, plan: AscendPlan, arrays: Sequence[np.ndarray]) -> None: ...

    @abstractmethod
    def run_checked(self, plan: AscendPlan, buffers: Sequence[Guarded], analyse: bool, timeline: bool) -> Run: ...

    def call(self, rows: int, arrays: Sequence[np.ndarray], threads: int | None = None, plane: int = 0) -> None:
        self.run(self.plan_for(rows, plane), arrays)

    def check(self, rows: int, buffers: Sequence[Guarded], analyse: bool = False, timeline: bool = False) -> Run:
        """A kernel for any rows takes other paths at other counts, so each of its launches is analysed.

        Every second one has only a few cores, which then walk over many tiles of even a small batch. One that the
        caller analyses never has, since its estimate must be of the launch that a user gets.
        """
        plane = self._checked_plane(rows)
        if buffers[0].held:
            return self.run_checked(self.plan_for(rows), buffers, analyse, timeline)
        has_few_cores = next(self._checks) % 2 and not analyse
        plan = self.plan.for_rows(rows, plane, _FEW_CORES if has_few_cores else None)
        full = [buffer.array for buffer in buffers if plane and buffer.tensor.extent == Extent.FULL]
        for array in full:
            _transpose_in_place(array, plane, self.workload.classes)
        run = self.run_checked(plan, buffers, analyse or self.plan.sharing is not None, timeline)
        for array in full:
            _transpose_in_place(array, self.workload.classes, plane)
        return run

    def _checked_plane(self, rows: int) -> int:
        """For a kernel over planes, the checker's rows are dealt into a few images of this size."""
        if not self.workload.planar:
            return 0
        return next((rows // n for n in (3, 2, 5, 7) if rows % n == 0 and rows // n >= SMALLEST_PLANE), rows)

    def plan_for(self, rows: int, plane: int = 0) -> AscendPlan:
        if self.plan.sharing is None and rows != self.workload.rows:
            raise InputError(f"this kernel takes {self.workload.rows} rows, not {rows}")
        if self.plan.sharing and (reason := self.plan.sharing.refusal(rows, self.workload.classes, plane)):
            raise InputError(reason)
        return self.plan.for_rows(rows, plane)


def _transpose_in_place(array: np.ndarray, rows: int, columns: int) -> None:
    """Each matrix of that shape in the array."""
    array[...] = array.reshape(-1, rows, columns).swapaxes(1, 2).reshape(array.shape)
