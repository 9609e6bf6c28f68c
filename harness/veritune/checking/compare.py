"""Compare every element of an output with its reference."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

SCALE_FRACTION = 1e-5
RTOL = {"float16": 2e-3, "bfloat16": 8e-3, "float32": 1e-4}
# float16: its smallest step. float32: the smallest normal number over epsilon, below which flushing an
# intermediate result to zero can cost relative accuracy.
UNDERFLOW_FLOOR = {"float16": 2.0**-24, "bfloat16": 2.0**-103, "float32": 2.0**-103}
WORST_SHOWN = 5
_CHUNK = 2**16


@dataclass(frozen=True)
class Tolerance:
    """The scaled rule, or plain `allclose` (with NumPy's default for the other) if either number is given."""

    rtol: float | None = None
    atol: float | None = None

    def allowed(self, expected: np.ndarray, scale: np.ndarray, dtype: str) -> np.ndarray:
        size = np.abs(expected.astype(np.float64))
        if self != Tolerance():
            rtol, atol = self._allclose()
            return rtol * size + atol
        if dtype not in RTOL:
            return np.zeros_like(size)
        return RTOL[dtype] * size + SCALE_FRACTION * scale + UNDERFLOW_FLOOR[dtype]

    def describe(self, dtype: str) -> str:
        if self != Tolerance():
            return "|error| <= {:g} * |reference| + {:g}".format(*self._allclose())
        return f"|error| <= {RTOL[dtype]:g} * |reference| + {SCALE_FRACTION:g} * scale + {UNDERFLOW_FLOOR[dtype]:.1e}"

    def _allclose(self) -> tuple[float, float]:
        return 1e-5 if self.rtol is None else self.rtol, 1e-8 if self.atol is None else self.atol


@dataclass
class Mismatch:
    output: str
    index: tuple[int, ...]
    got: float
    expected: float
    allowed: float

    @property
    def badness(self) -> float:
        return float(np.nan_to_num(abs(self.got - self.expected) / max(self.allowed, 1e-300), nan=np.inf))

    def to_json(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in ("got", "expected", "allowed")}
        spelled = {name: number if np.isfinite(number) else str(number) for name, number in numbers.items()}
        return {"output": self.output, "index": list(self.index), **spelled}


@dataclass
class Comparison:
    """A running tally over any number of outputs. `max_abs_error` covers the elements that are finite on both sides."""

    elements: int = 0
    mismatches: int = 0
    max_abs_error: float = 0.0
    worst: list[Mismatch] = field(default_factory=list)

    def add(self, name: str, output: np.ndarray, expected: np.ndarray, allowed: np.ndarray) -> None:
        self.elements += output.size
        flat = [np.asarray(array).reshape(-1) for array in (output, expected, allowed)]
        for start in range(0, output.size, _CHUNK):
            got, right, margin = (array[start : start + _CHUNK] for array in flat)
            with np.errstate(all="ignore"):
                error = np.abs(got.astype(np.float64) - right)
                finite = np.isfinite(error)
                self.max_abs_error = max(self.max_abs_error, float(error.max(initial=0, where=finite)))
                suspects = np.flatnonzero(~((error <= margin) & finite))
                wrong = suspects[~_same_non_finite(got[suspects], right[suspects], margin[suspects])]
                ranked = wrong[np.argsort(-np.nan_to_num(error[wrong] / margin[wrong], nan=np.inf))[:WORST_SHOWN]]
            self.mismatches += len(wrong)
            for at in ranked:
                index = tuple(map(int, np.unravel_index(start + at, output.shape)))
                self.worst.append(Mismatch(name, index, float(got[at]), float(right[at]), float(margin[at])))
            self.worst = sorted(self.worst, key=lambda mismatch: -mismatch.badness)[:WORST_SHOWN]


def _same_non_finite(got: np.ndarray, expected: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """NaN matches NaN, and an infinity matches a reference that is, or rounds to, the same infinity."""
    if got.dtype.name not in RTOL:
        return np.zeros(len(got), bool)
    outermost = (expected + np.copysign(np.nan_to_num(allowed), expected)).astype(got.dtype)
    return (np.isnan(got) & np.isnan(expected)) | (np.isinf(got) & (got == outermost))
