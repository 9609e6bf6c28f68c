"""Turn configs into numbers for the models."""

import itertools
from collections.abc import Sequence

import numpy as np

from veritune.search.space import Knob, Point

_MAX_PAIRED_KNOBS = 12


class Encoder:
    """Describes points of one space. Points from other workloads, with unlisted values, are welcome."""

    def __init__(self, knobs: Sequence[Knob]) -> None:
        self._knobs = [(axis, knob) for axis, knob in enumerate(knobs) if len(knob.values) > 1]

    def coordinates(self, points: Sequence[Point]) -> np.ndarray:
        """One column per knob, from 0 to 1 by the rank of its value."""
        columns = [np.zeros(len(points))] if not self._knobs else []
        for axis, knob in self._knobs:
            if knob.numeric:
                known = np.sort(np.array(knob.values, float))
                columns.append(np.interp(self._numbers(points, axis), known, np.linspace(0, 1, len(known))))
            else:
                ranks = {value: rank / (len(knob.values) - 1) for rank, value in enumerate(knob.values)}
                columns.append(np.array([ranks.get(point[axis], 0.0) for point in points]))
        return np.column_stack(columns)

    def landmarks(self, points: Sequence[Point]) -> np.ndarray:
        """The coordinates, and for each size with many values, whether it is a power of two."""
        columns = list(self.coordinates(points).T)
        for axis, knob in self._knobs:
            if knob.numeric and len(knob.values) > 4 and not _is_power_of_two(np.array(knob.values)).all():
                columns.append(_is_power_of_two(self._numbers(points, axis)))
        return np.column_stack(columns)

    def features(self, points: Sequence[Point]) -> np.ndarray:
        """The knobs, and what hardware cares about: powers of two, and the products and ratios of sizes."""
        columns = list(self.coordinates(points).T)
        sizes = []
        for axis, knob in self._knobs:
            if not knob.numeric:
                columns += [np.array([point[axis] == value for point in points]) for value in knob.values[1:-1]]
            elif max(map(float, knob.values)) > 1:
                whole = np.maximum(self._numbers(points, axis), 1).astype(np.int64)
                size, twos = np.log2(whole), np.log2(whole & -whole)
                sizes.append((size, twos))
                columns += [twos, size - twos]
        for (size_a, twos_a), (size_b, twos_b) in itertools.combinations(sizes[:_MAX_PAIRED_KNOBS], 2):
            columns += [size_a + size_b, size_a - size_b, twos_a + twos_b]
        return np.column_stack(columns).astype(np.float32)

    @staticmethod
    def _numbers(points: Sequence[Point], axis: int) -> np.ndarray:
        return np.array([point[axis] for point in points], float)


def _is_power_of_two(numbers: np.ndarray) -> np.ndarray:
    whole = np.maximum(numbers, 1).astype(np.int64)
    return whole & -whole == whole
