"""Where an expression reads, for every row and class at once.

An index is held as its value at each point of the (rows, classes) grid, so comparing two proves that they are equal
everywhere. One that does not vary along an axis has length 1 there, which keeps most of them small.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from veritune.lang.operations import Extent, joint_extent

# By the name of AKG's node. Div and Mod round toward zero, as in C.
OPERATORS: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Min": np.minimum, "Max": np.maximum},
    **{"Div": lambda a, b: (a - np.fmod(a, b)) // b, "Mod": np.fmod, "FloorDiv": np.floor_divide, "FloorMod": np.mod},
    **{"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal},
    **{"EQ": np.equal, "NE": np.not_equal, "And": np.logical_and, "Or": np.logical_or},
}


@dataclass(frozen=True, eq=False)
class Index:
    """Equal indices are the same object."""

    values: np.ndarray

    @property
    def extent(self) -> Extent:
        rows, classes = self.values.shape
        return (Extent.ROWS if rows > 1 else Extent.SCALAR) | (Extent.CLASSES if classes > 1 else Extent.SCALAR)

    @property
    def number(self) -> int:
        """Its value, if it does not vary."""
        return int(self.values.item())


Position = tuple[Index, ...]  # an index for each axis of a tensor


def extent_of(position: Sequence[Index]) -> Extent:
    return joint_extent(index.extent for index in position)


class IndexGrid:
    def __init__(self, rows: int, classes: int) -> None:
        self.sizes = {Extent.FULL: rows * classes, Extent.ROWS: rows, Extent.CLASSES: classes, Extent.SCALAR: 1}
        self._known: dict[tuple[object, ...], Index] = {}
        self.apply = cache(self._apply)
        self.row, self.column = self._index(np.arange(rows)[:, None]), self._index(np.arange(classes)[None, :])

    def constant(self, number: int) -> Index:
        return self._index(np.full((1, 1), number))

    def _apply(self, operator: str, a: Index, b: Index) -> Index:
        return self._index(OPERATORS[operator](a.values, b.values))

    def extents_of_size(self, size: int) -> list[Extent]:
        """There are several only if the rows are as many as the classes, or there is one of either."""
        return [extent for extent, own in self.sizes.items() if own == size]

    def own_position(self, shape: Sequence[int], extent: Extent) -> Position:
        """Where a tensor of that extent holds the value of each row and class."""
        offset, position = self._own_offset(extent), list[Index]()
        for length in map(self.constant, reversed(shape[1:])):
            position.insert(0, self.apply("FloorMod", offset, length))
            offset = self.apply("FloorDiv", offset, length)
        return (offset, *position) if shape else ()

    def offset(self, shape: Sequence[int], position: Position) -> Index:
        offset = self.constant(0)
        for length, index in zip(shape, position, strict=True):
            offset = self.apply("Add", self.apply("Mul", offset, self.constant(length)), index)
        return offset

    def is_own(self, shape: Sequence[int], position: Position, extent: Extent) -> bool:
        return math.prod(shape) == self.sizes[extent] and self.offset(shape, position) is self._own_offset(extent)

    def first_stray(self, shape: Sequence[int], position: Position, extent: Extent) -> tuple[int, int, list[int]]:
        """A row and a class at which `position` is not their own, and the element that it names there."""
        differs = self.apply("NE", self.offset(shape, position), self._own_offset(extent)).values
        row, column = map(int, np.unravel_index(differs.argmax(), differs.shape))
        grid = self.sizes[Extent.ROWS], self.sizes[Extent.CLASSES]
        return row, column, [int(np.broadcast_to(index.values, grid)[row, column]) for index in position]

    def _own_offset(self, extent: Extent) -> Index:
        if extent == Extent.FULL:
            return self.offset([self.sizes[Extent.ROWS], self.sizes[Extent.CLASSES]], (self.row, self.column))
        return {Extent.ROWS: self.row, Extent.CLASSES: self.column}.get(extent) or self.constant(0)

    def _index(self, values: np.ndarray) -> Index:
        if (values == values[:1]).all():
            values = values[:1]
        if (values == values[:, :1]).all():
            values = values[:, :1]
        values = np.array(values, np.int64, order="C")
        return self._known.setdefault((values.shape, hashlib.sha1(values.data).digest()), Index(values))
