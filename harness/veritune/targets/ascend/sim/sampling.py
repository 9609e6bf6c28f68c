"""Simulate a batch that is too large to hold, by running some blocks of each kind at their true offsets.

A dry run, with no arithmetic, sorts all blocks into kinds and finds the rows that each stores. A block that is then
skipped takes the time of another of its kind.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from veritune.checking.large_batch import HeldRows
from veritune.checking.rows import has_rows
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim.simulator import Report
from veritune.workloads.workload import Workload


class _Sampling(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("row_bytes", "first_rows", "edges")),
        ("edge_count", ctypes.c_int64),
        *((name, ctypes.c_void_p) for name in ("skipped", "repeats", "footprints")),
        *((name, ctypes.c_int64) for name in ("unwritten_row", "joins_cores")),
    )


Launch = Callable[..., Report]  # its `sampling` is the address of a `_Sampling`


class SampledKernel:
    """One kernel of a plan. Making it is the dry run."""

    def __init__(
        self, workload: Workload, step: KernelLaunch, buffers: Mapping[str, np.ndarray], launch: Launch
    ) -> None:
        sizes = {t.name: buffers[t.name].nbytes // workload.rows for t in workload.signature.tensors if has_rows(t)}
        self._row_bytes = np.array([sizes.get(name, 0) for name in step.arguments], np.int64)
        self._first_rows = np.array(step.byte_offsets, np.int64) // np.maximum(self._row_bytes, 1)
        self._repeats = np.zeros(step.block_dim, np.int64)
        footprints = np.tile(np.array([0, workload.rows, 0], np.int64), (step.block_dim, 1))
        self._dry, found = self._launch(
            partial(launch, False, False), np.zeros(0, np.int64), np.zeros(step.block_dim, bool), footprints
        )
        hashes, self._starts, self._stops = footprints.T
        _, self._firsts, self._kinds = np.unique(hashes, return_index=True, return_inverse=True)
        self._joins_cores = bool(found.joins_cores)
        self.marks = [found.unwritten_row] if found.unwritten_row >= 0 else []

    def stretches(self) -> list[range]:
        """The rows of the first block of each kind, and of the middle one."""
        blocks = [*self._firsts, len(self._kinds) // 2]
        return [rows for block in blocks if (rows := range(self._starts[block], self._stops[block]))]

    def chosen(self, held: HeldRows) -> np.ndarray:
        """Whether each block is run. One whose rows are not known is, and so are all that wait for each other."""
        has_held_rows = np.searchsorted(held.rows, self._starts) < np.searchsorted(held.rows, self._stops)
        chosen = has_held_rows | (self._stops == 0) | self._joins_cores
        chosen[[*self._firsts, len(self._dry.blocks) - 1]] = True  # the last is where a fault stopped the dry run
        return chosen

    def run(self, launch: Launch, held: HeldRows) -> Report:
        """Report on the launch as if every block had run."""
        chosen = self.chosen(held)
        report, _ = self._launch(launch, held.edges, ~chosen)
        if report.stopped:
            return report
        stand_ins = np.where(chosen, np.arange(len(chosen)), self._firsts[self._kinds])
        blocks = [report.blocks[block] for block in stand_ins]
        # A dry run that stopped has not counted the blocks after, which all ran now.
        counts = {name: max(count, self._dry.counts[name]) for name, count in report.counts.items()}
        counts["repeats"] = report.counts["repeats"] + int(self._repeats[stand_ins[~chosen]].sum())
        loads = counts["bytes_loaded"] / max(report.counts["bytes_loaded"], 1)
        fetched, found = round(report.bytes_fetched * loads), round(report.bytes_found * loads)
        return replace(report, blocks=blocks, counts=counts, bytes_fetched=fetched, bytes_found=found)

    def describe(self, held: HeldRows) -> str:
        ran, kinds = self.chosen(held).sum(), len(self._firsts)
        return f"{ran} of {len(self._kinds)} blocks ({'all are alike' if kinds == 1 else f'of all {kinds} kinds'})"

    def _launch(
        self, launch: Launch, edges: np.ndarray, skipped: np.ndarray, footprints: np.ndarray | None = None
    ) -> tuple[Report, _Sampling]:
        addresses = [array.ctypes.data for array in (self._row_bytes, self._first_rows, edges)]
        dry = None if footprints is None else footprints.ctypes.data
        sampling = _Sampling(*addresses, edges.size, skipped.ctypes.data, self._repeats.ctypes.data, dry, -1)
        return launch(sampling=ctypes.addressof(sampling)), sampling


def rows_to_hold(workload: Workload, kernels: Sequence[SampledKernel]) -> HeldRows:
    stretches = [rows for kernel in kernels for rows in kernel.stretches()]
    held = HeldRows.within(workload, stretches, [mark for kernel in kernels for mark in kernel.marks])
    blocks = ", then ".join(kernel.describe(held) for kernel in kernels)
    return replace(held, how=f"{blocks} ran in full, and the others without their arithmetic")
