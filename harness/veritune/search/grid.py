"""Count, list and draw the combinations of a space's knobs, without multiplying out the knobs that rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from veritune.search.expression import Scope
from veritune.search.knob import Knob, Point, Setting


@dataclass(frozen=True, eq=False)
class _Fork:
    """The values that a knob can take after some choices above it, and the fork that each leads to."""

    values: tuple[Setting, ...]
    onward: tuple["_Fork", ...]
    size: int


_END = _Fork((), (), 1)


class Grid:
    """Every combination, before any constraint. Choices that no later `when` can tell apart share their forks."""

    def __init__(self, knobs: Sequence[Knob], facts: Scope) -> None:
        self._knobs, self._facts = knobs, facts
        self._names_read_from = [
            {name for knob in knobs[axis:] if knob.when for name in knob.when.names} for axis in range(len(knobs))
        ]
        self._forks: dict[tuple[int, Point], _Fork] = {}
        self._root = self._fork({})
        self.size = self._root.size

    def __iter__(self) -> Iterator[Point]:
        return _walk(self._root, ())

    def draw(self, rng: np.random.Generator, count: int) -> list[Point]:
        """Draw with replacement. Every combination is equally likely."""
        table = np.empty((count, len(self._knobs)), object)
        fork_of_row = [self._root] * count
        for axis in range(len(self._knobs)):
            rows_at: dict[_Fork, list[int]] = {}
            for row, fork in enumerate(fork_of_row):
                rows_at.setdefault(fork, []).append(row)
            for fork, rows in rows_at.items():
                shares = [onward.size / fork.size for onward in fork.onward]
                for row, choice in zip(rows, rng.choice(len(shares), len(rows), p=shares).tolist(), strict=True):
                    table[row, axis], fork_of_row[row] = fork.values[choice], fork.onward[choice]
        return list(map(tuple, table.tolist()))

    def _fork(self, above: dict[str, Setting]) -> _Fork:
        axis = len(above)
        if axis == len(self._knobs):
            return _END
        key = (axis, tuple(value for name, value in above.items() if name in self._names_read_from[axis]))
        if key not in self._forks:
            knob, scope = self._knobs[axis], {**self._facts, **above}
            # A `when` that reads a knob further down cannot be decided yet, so `Space.admit` settles it later.
            rests = knob.when and knob.when.names <= scope.keys() and not knob.when.holds(scope)
            values = knob.values[:1] if rests else knob.values
            onward = tuple(self._fork(above | {knob.name: value}) for value in values)
            self._forks[key] = _Fork(values, onward, sum(fork.size for fork in onward))
        return self._forks[key]


def _walk(fork: _Fork, above: Point) -> Iterator[Point]:
    if fork is _END:
        yield above
    for value, onward in zip(fork.values, fork.onward, strict=True):
        yield from _walk(onward, (*above, value))
