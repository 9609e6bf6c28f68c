"""Check a batch that is too large to hold. The kernel gets all of it, but only some rows have data and are compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from veritune.checking.rows import has_rows, has_sums
from veritune.errors import InputError
from veritune.workloads.workload import Workload

_LARGE_ELEMENTS = 2**26  # a whole check of so many takes 3 GB
_HELD_ELEMENTS, _FEWEST_HELD_ROWS = 2**22, 32
_OVERFLOWING_OFFSETS = (2**31, 2**32)  # in bytes, of 32-bit arithmetic
_RANGES_SHOWN = 16


def held_part(workload: Workload) -> Workload:
    """As many rows as a check holds. That is all of a small batch, and of one whose rows cannot be judged apart."""
    rows = max(_HELD_ELEMENTS // workload.classes, _FEWEST_HELD_ROWS)
    is_large = math.prod(workload.shape) > _LARGE_ELEMENTS and workload.rows > rows
    if is_large and workload.op.arguments and not workload.planar and not has_sums(workload):
        return workload.with_rows(rows)
    return workload


def require_bytes(workload: Workload, needed: int) -> None:
    available = psutil.virtual_memory().available
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        available = min(available, int(limit.read_text()))
    if needed > available:
        raise InputError(
            f"shape {workload.shape} is too large: checking it needs about {needed / 2**30:,.1f} GiB of memory, "
            f"and {available / 2**30:,.1f} GiB is available"
        )


@dataclass(frozen=True)
class HeldRows:
    """Where the rows of a check's sets lie in the whole batch, in rising order. `how` says what is run."""

    workload: Workload
    rows: np.ndarray
    how: str = "the kernel ran on all rows"

    @staticmethod
    def within(workload: Workload, stretches: Sequence[range], marks: Sequence[int] = ()) -> "HeldRows":
        """Choose the first, middle and last rows of each stretch, and those around each mark and overflowing offset."""
        count, total = held_part(workload).rows, workload.rows
        sizes = {tensor.nbytes // total for tensor in workload.signature.tensors if has_rows(tensor)}
        marks = [
            *marks,
            *(offset // size for offset in _OVERFLOWING_OFFSETS for size in sizes if offset < size * total),
        ]
        runs = [(total - 1, -1), (0, 1), *((mark, way) for mark in marks for way in (1, -1))]
        for stretch in stretches:
            runs += [(stretch[-1], -1), (stretch[0], 1), (stretch[len(stretch) // 2], 1)]
        starts, ways = np.array(list(dict.fromkeys(runs)), np.int64).T
        nearest_first = (starts + ways * np.arange(count)[:, None]).ravel()
        rows, places = np.unique(nearest_first[(nearest_first >= 0) & (nearest_first < total)], return_index=True)
        return HeldRows(workload, np.sort(rows[np.argsort(places)[:count]]))

    @property
    def edges(self) -> np.ndarray:
        """The start and the stop of each run of rows."""
        breaks = np.flatnonzero(np.diff(self.rows) > 1)
        return np.column_stack([self.rows[np.r_[0, breaks + 1]], self.rows[np.r_[breaks, -1]] + 1])

    def true_index(self, index: tuple[int, ...]) -> tuple[int, ...]:
        return (*map(int, np.unravel_index(self.rows[index[0]], self.workload.shape[:-1])), *index[1:])

    def __str__(self) -> str:
        ranges = [f"{start}-{stop - 1}" for start, stop in self.edges]
        ranges[_RANGES_SHOWN - 1 : -1] = ["..."] if len(ranges) > _RANGES_SHOWN else []
        count = f"{len(self.rows):,} of {self.workload.rows:,} rows"
        return f"{count} were compared, at their true offsets ({', '.join(ranges)}); {self.how}"
