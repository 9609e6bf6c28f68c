"""Arrays with guard zones, for finding a kernel that strays outside its arguments."""

import ctypes
import mmap

import numpy as np

from veritune.checking.large_batch import HeldRows
from veritune.checking.rows import as_rows, has_rows
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import Tensor

GUARD_BYTES = 512
_AROUND_INPUTS = 0xFF  # NaN in every float type, so that a stray read spoils the result
_AROUND_OUTPUTS = 0xA5  # not NaN, so that a stray NaN shows
_LAZY = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000  # MAP_NORESERVE: a page takes memory once it is written
_libc = ctypes.CDLL(None, use_errno=True)


class Guarded:
    """Laid out as: an unreadable page, a guard, the array, the target's `slack`, a guard, an unreadable page.

    With `flush`, the last guard is left out, so that even a read past the end stops the kernel. With `held`, only
    those rows are filled and watched, and the others are zeros that take no memory.
    """

    def __init__(
        self,
        tensor: Tensor,
        content: np.ndarray | None,
        slack: int = 0,
        flush: bool = False,
        held: HeldRows | None = None,
    ) -> None:
        self.tensor, self.held = tensor, held
        self._rows = held.rows if held and has_rows(tensor) else ...
        self._fill = _AROUND_OUTPUTS if content is None else _AROUND_INPUTS
        self._guard_after = GUARD_BYTES + tensor.nbytes + slack
        size = self._guard_after + (0 if flush else GUARD_BYTES + -self._guard_after % 64)
        inner = size + -size % mmap.PAGESIZE
        pages = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE, _LAZY)
        memory = np.frombuffer(pages, np.uint8)
        for offset in (0, mmap.PAGESIZE + inner):
            if _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(mmap.PAGESIZE), 0):
                raise OSError(ctypes.get_errno(), "cannot protect a guard page")
        self.whole = memory[mmap.PAGESIZE + inner - size : mmap.PAGESIZE + inner]
        self.whole[:GUARD_BYTES] = self.whole[GUARD_BYTES + tensor.nbytes :] = self._fill
        self.bytes = self.whole[GUARD_BYTES : GUARD_BYTES + tensor.nbytes]
        self.array = self.bytes.view(tensor.dtype).reshape(tensor.shape)
        self._content = content
        unwritten = np.nan if tensor.dtype in FLOATS else np.full(8, _AROUND_OUTPUTS, np.uint8).view(tensor.dtype)[0]
        as_rows(self.array, tensor)[self._rows] = unwritten if content is None else as_rows(content, tensor)

    @property
    def values(self) -> np.ndarray:
        """The array, or those rows of it that are held."""
        return self.array if self._rows is ... else as_rows(self.array, self.tensor)[self._rows]

    def overwritten(self) -> "Guarded":
        """Return this input as an output, for a kernel that writes its result over it."""
        self._content = None
        return self

    def faults(self) -> list[str]:
        name, found = self.tensor.name, []
        for side, guard in (("before", self.whole[:GUARD_BYTES]), ("after", self.whole[self._guard_after :])):
            if changed := np.count_nonzero(guard != self._fill):
                found.append(f"guard zone: {changed} bytes were written {side} {name}")
        if self._content is not None and not np.array_equal(_bytes(self.values), _bytes(self._content)):
            found.append(f"input changed: the kernel wrote to {name}")
        return found


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)
