"""Allocate results. The memory of a large one is used again once nothing refers to it.

The C library hands such blocks back to the system, and faulting their pages in again takes longer than a kernel runs.
"""

import ctypes
import math
from collections import deque
from contextlib import suppress

import numpy as np

_PAGE = 4096
_LARGE_BYTES = 2**16
_SPARE_BYTES = 2**28
# No lock guards these, since a result can be freed at any point of any thread. A deque's own steps are atomic.
_spares: deque[np.ndarray] = deque(maxlen=8)


def new_output(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """A large result starts on a page. Streaming stores need a whole cache line, and the page's next line will not do:
    malloc starts large inputs just before it, and their loads would then wait for the stores.
    """
    kind = np.dtype(dtype)
    size = math.prod(shape) * kind.itemsize
    if size < _LARGE_BYTES:
        return np.empty(shape, kind)
    array = np.asarray(_Allocation(_block(size + _PAGE), shape, kind))
    return array if array.dtype == kind else array.view(kind)  # the array interface has no name for bfloat16


def empty_cache() -> None:
    """Give back the memory of earlier results, which is otherwise kept for the next ones."""
    _spares.clear()


def address(array: np.ndarray) -> int:
    """`array.ctypes.data`, which alone would cost more than a small kernel."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):  # read-only or empty
        return array.ctypes.data


def _block(size: int) -> np.ndarray:
    with suppress(IndexError):
        for _ in range(len(_spares)):
            block = _spares.pop()
            if size <= block.size <= 2 * size:
                return block
            _spares.appendleft(block)
    return np.empty(size, np.uint8)


class _Allocation:
    """The base of a result and, through it, of every view. It dies with the last of them."""

    def __init__(self, block: np.ndarray, shape: tuple[int, ...], kind: np.dtype) -> None:
        self._block, start = block, address(block)
        data = start + -start % _PAGE, False
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": kind.str, "data": data}

    def __del__(self, spares: deque[np.ndarray] = _spares, limit: int = _SPARE_BYTES) -> None:
        # The defaults outlive the module's names at exit.
        spares.append(self._block)
        try:
            while sum([block.size for block in spares.copy()]) > limit:
                spares.popleft()
        except IndexError:  # another thread took the last
            pass
