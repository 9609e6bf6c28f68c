"""Check and count class ids natively. NumPy's passes over them take as long as a small loss."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path

from veritune.support import native


def tally(ids: int, id_bytes: int, count: int, limit: int, ignored: int, weights: int | None) -> float | None:
    """Return the summed weight of the ids that are not ignored, or None if one of them is outside [0, limit).

    `ids` and `weights` are addresses. The weights are float32, and all 1 if there are none.
    """
    total = ctypes.c_double()
    return total.value if _native()(ids, id_bytes, count, limit, ignored, weights, total) else None


@cache
def _native() -> Callable[..., bool]:
    source, flags = Path(__file__).with_suffix(".cc"), ["-O3", "-fopenmp-simd", "-march=native"]
    function = ctypes.CDLL(str(native.cached_library("class-ids", [source], flags))).veritune_tally
    function.argtypes = (ctypes.c_void_p, *[ctypes.c_int64] * 4, ctypes.c_void_p, ctypes.POINTER(ctypes.c_double))
    function.restype = ctypes.c_bool
    return function
