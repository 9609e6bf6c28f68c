"""The values that an input of a fused function is checked on: like those of its first call, or wider."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

LARGEST_EXACT = 2.0**24 - 1  # the next integer may be a larger one, rounded
SMALLEST_NORMAL = 2.0**-126
_WIDE, LARGEST_SIZE = 1e4, 1e8
_SIZE_STEP = 100.0
_MASKS = (-1e9, -3e38, -math.inf)
_SPECIAL_SHARE = 0.2  # of a hard draw's rows, or of its whole numbers
# Each kind of number: its limits and its words. A kind holds all those after it, but "unit" is not within "positive".
_KINDS = {
    "real": (-math.inf, math.inf, "-{size} to {size}"),
    "non-negative": (0.0, math.inf, "0 to {size}"),
    "positive": (SMALLEST_NORMAL, math.inf, "above 0, to {size}"),
    "unit": (0.0, 1.0, "0 to 1"),
    "open unit": (SMALLEST_NORMAL, 1 - 2.0**-24, "between 0 and 1"),
}
_EXACT_KINDS = {"whole": "whole numbers below 2**24", "flags": "0 or 1"}

# Values at which PyTorch's operations make choices. Each takes a generator, a shape and the function's own numbers.
SPECIAL_VALUES: dict[str, Callable[..., np.ndarray]] = {
    "ordinary numbers": lambda rng, shape, marks: 3 * rng.standard_normal(shape),
    "flat rows": lambda rng, shape, marks: np.broadcast_to(rng.choice([1, -2, 0.1, 0.7], (shape[0], 1)), shape),
    "zeros": lambda rng, shape, marks: (
        rng.standard_normal(shape) * (rng.random(shape) < rng.random((shape[0], 1)) - 0.3)
    ),
    "ties": lambda rng, shape, marks: rng.integers(-4, 5, shape) / 2,
    "whole numbers": lambda rng, shape, marks: rng.integers(-20, 21, shape).astype(float),
    "powers of two": lambda rng, shape, marks: 2.0 ** rng.integers(-13, 7, shape) * rng.choice([1, 1, -1], shape),
    "its own thresholds": lambda rng, shape, marks: (
        rng.choice([*marks, 0, 1], shape) * rng.choice([1, 1, 1, -1, 0.99, 1.01], shape)
    ),
}


class InputRange(NamedTuple):
    """`seen` is the kind of number that the first call had, and `kind` and `size` say how far the check goes.

    A `masked` range goes on down to -inf.
    """

    seen: str
    kind: str
    size: float
    masked: bool = False

    def __str__(self) -> str:
        words = _EXACT_KINDS.get(self.kind) or _KINDS[self.kind][2].format(size=f"{self.size:g}")
        return f"{words}, and masks down to -inf" if self.masked else words

    @property
    def limits(self) -> tuple[float, float]:
        if self.kind in _EXACT_KINDS:
            return -LARGEST_EXACT, LARGEST_EXACT
        low, high, _ = _KINDS[self.kind]
        return low if self.masked else max(low, -self.size), min(high, self.size)

    @property
    def rounded(self) -> "InputRange":
        """This range at a round size, which the next run is likely to find again."""
        if self.kind in _EXACT_KINDS:
            return self
        return self._replace(size=_SIZE_STEP ** math.ceil(math.log(self.size, _SIZE_STEP)))

    def wider(self) -> list["InputRange"]:
        """Return the ranges that hold this one, the widest first."""
        (low, high), size = self.limits, max(self.rounded.size, _WIDE)
        kinds = [kind for kind, (least, most, _) in _KINDS.items() if least <= low and high <= most]
        return [*(self._replace(kind=kind, size=size) for kind in kinds), self.rounded] * (self.kind in _KINDS)

    def draw(self, marks: Sequence[float], rng: np.random.Generator, hard: bool, values_like: np.ndarray) -> np.ndarray:
        """Move the checker's values into this range. `marks` are the function's own numbers."""
        shape = values_like.shape
        if self.kind == "flags":
            return rng.random(shape) < 0.5
        if self.kind == "whole":
            special = [mark for mark in (*marks, 0, self.size) if mark % 1 == 0 and abs(mark) < LARGEST_EXACT]
            special += [-1, self.size + 1] if hard else []
            ids = rng.integers(int(self.size) + 1, size=shape)
            return np.where(rng.random(shape) < _SPECIAL_SHARE, rng.choice(special, shape), ids)
        if not hard:
            return within(self.seen, np.clip(values_like, -self.size, self.size))
        table = values_like.reshape(len(values_like), -1).astype(np.float64)
        rows = slice(None, None, round(1 / _SPECIAL_SHARE))  # the same in every input, so that they tie with each other
        table[rows] = special_values(list(SPECIAL_VALUES), rng, table[rows].shape, marks)
        table = within(self.kind, np.clip(table, -self.size, self.size))
        table[::3] = within(self.seen, table[::3])
        if self.masked:
            table[1::4, 1:] = np.where(rng.random(table[1::4, 1:].shape) < 0.5, rng.choice(_MASKS), table[1::4, 1:])
        return table.reshape(shape)


def special_values(
    names: Sequence[str], rng: np.random.Generator, shape: tuple[int, ...], marks: Sequence[float]
) -> np.ndarray:
    """Return a table whose rows have these kinds of special values, in turn."""
    table = np.empty(shape)
    for at, name in enumerate(names):
        table[at :: len(names)] = SPECIAL_VALUES[name](rng, table[at :: len(names)].shape, marks)
    return table


def range_of(values: np.ndarray, classes: int) -> InputRange:
    """Return a range that holds `values`, with room to double. Whole numbers are drawn as ids of the `classes`."""
    if values.dtype.kind == "b":
        return InputRange("flags", "flags", 1)
    if values.dtype.kind != "f":
        return InputRange("whole", "whole", classes - 1 if classes > 1 else 8)
    is_masked = bool((values < -LARGEST_SIZE).any())
    usual = values[np.abs(values) <= LARGEST_SIZE]
    low, high = (float(usual.min()), float(usual.max())) if usual.size else (-1, 1)
    holding = [kind for kind, (least, most, _) in _KINDS.items() if least <= low and high <= most]
    kind = "real" if is_masked else holding[-1]
    return InputRange(kind, kind, 2.0 ** math.ceil(math.log2(2 * max(-low, high, 1))), is_masked)


def within(kind: str, values: np.ndarray) -> np.ndarray:
    """Move values to a kind of number. Those that are of that kind stay as they are."""
    sizes = np.abs(values)
    if kind in ("unit", "open unit"):
        sizes = np.where(sizes <= 1, sizes, 1 / (1 + np.exp(-np.clip(values, -20, 20))))
    if kind == "open unit":
        return np.clip(sizes, 1e-4, 0.996)  # the ends that 16 bits tell from 0 and 1
    return values if kind == "real" else np.where(sizes > 0, sizes, 1e-4) if kind == "positive" else sizes
