"""The `cpu` target for arrays laid out as (images, classes, plane), which is how PyTorch's losses take them.

It has no name on the command line. `veritune.torch.nn` loads its kernels, through the same check as any other.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from veritune.checking.buffers import Guarded
from veritune.lang.operations import Extent
from veritune.search.space import Config, Knob, Space
from veritune.support.allocator import address
from veritune.targets.base import Built, Launcher, Run
from veritune.targets.cpu.launcher import CpuLauncher
from veritune.targets.cpu.target import Cpu
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_CHECKED_IMAGES = 3
_BLOCK_ROWS = 32
_RUN_ELEMENTS = 2**15
_STREAMED_BYTES = 2**23


def is_worth_streaming(result_bytes: int, plane: int) -> bool:
    """A smaller result is better left in the cache, for whatever reads it next."""
    return result_bytes >= _STREAMED_BYTES and plane % _BLOCK_ROWS == 0


@dataclass(frozen=True)
class CpuPlanes(Cpu):
    """With `streams`, results go past the caches wherever a plane is whole blocks."""

    name = family = "cpu-planes"

    streams: bool = False

    def space(self, workload: Workload, workers: Workers | None = None, file: Path | None = None) -> Space:
        """One config. `run` is the blocks that are prefetched together, as many as lie easily in the L2 cache."""
        run = next((run for run in (16, 8, 4, 2) if run * _BLOCK_ROWS * workload.classes <= _RUN_ELEMENTS), 1)
        config: Config = {"layout": "planes", "lanes": self.lanes, "groups": _BLOCK_ROWS // self.lanes, "run": run}
        config |= {"streaming": self.streams, "prefetch": "l2", "threads": 0, "tile": 0}
        return Space([Knob(name, (value,)) for name, value in config.items()], defaults=[config])

    def launcher(self, workload: Workload, config: Config, built: Built) -> Launcher:
        return _PlanesLauncher(workload, config, built, self.cores)


class _PlanesLauncher(CpuLauncher):
    def call(self, rows: int, arrays: Sequence[np.ndarray], threads: int | None = None) -> None:
        raise TypeError("a kernel over planes is launched on addresses, with the size of a plane")

    def check(self, rows: int, buffers: Sequence[Guarded], analyse: bool = False, timeline: bool = False) -> Run:
        """Deal the checker's rows into a few images, so that some blocks lie within one and some across two.

        The rows that are left over are a last image, in a launch of its own.
        """
        plane = max(1, rows // _CHECKED_IMAGES)
        if self._config["streaming"] and plane > _BLOCK_ROWS:  # or the check would not meet the streaming stores
            plane -= plane % _BLOCK_ROWS
        whole = rows - rows % plane
        faults = self._check_images(buffers, slice(0, whole), plane)
        if whole < rows:
            faults += self._check_images(buffers, slice(whole, rows), rows - whole)
        return Run(faults)

    def _check_images(self, buffers: Sequence[Guarded], rows: slice, plane: int) -> list[str]:
        inputs = len(self._workload.signature.inputs)
        views = [self._as_images(buffer, rows, plane) for buffer in buffers]
        copies = [
            Guarded(replace(buffer.tensor, shape=view.shape), view.copy() if number < inputs else None, flush=True)
            for number, (buffer, view) in enumerate(zip(buffers, views, strict=True))
        ]
        self.launch(rows.stop - rows.start, [address(copy.bytes) for copy in copies], plane=plane)
        for view, copy in zip(views[inputs:], copies[inputs:], strict=True):
            is_rest_of_a_sum = rows.start > 0 and copy.tensor.extent == Extent.CLASSES
            view[...] = view + copy.array if is_rest_of_a_sum else copy.array
        return [fault for copy in copies for fault in copy.faults()]

    def _as_images(self, buffer: Guarded, rows: slice, plane: int) -> np.ndarray:
        classes = self._workload.classes
        if buffer.tensor.extent == Extent.FULL:
            return buffer.array.reshape(-1, classes)[rows].reshape(-1, plane, classes).swapaxes(1, 2)
        return buffer.array.reshape(-1)[rows] if buffer.tensor.extent == Extent.ROWS else buffer.array
