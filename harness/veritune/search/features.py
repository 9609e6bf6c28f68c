"""Turn configs into numbers for the models."""

import itertools
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from veritune.search.gaussian_process import Embedding
from veritune.search.knob import Knob, Point

_MAX_PAIRED_KNOBS = 12
_FEW_SIZES = 4  # among so few, being a power of two says nothing of its own
_ENOUGH_POWERS_OF_TWO = 3  # for the random trials to prefer them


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

    def embedding(self, points: Sequence[Point]) -> Embedding:
        """Describe points to the Gaussian process. Speed may follow a size smoothly or jump, so it is both kinds."""
        continuous, categorical = [np.zeros(len(points))] if not self._knobs else [], []
        for (axis, knob), place in zip(self._knobs, self.coordinates(points).T, strict=False):
            if len(knob.values) == 2:
                continuous.append(place)
            elif knob.numeric:
                continuous.append(place)
                categorical.append(place)
            else:  # one-hot, scaled so that any two values are 1 apart
                continuous += [(place == rank / (len(knob.values) - 1)) * 0.5**0.5 for rank in range(len(knob.values))]
            if _has_odd_sizes(knob):
                continuous.append(_is_power_of_two(self._numbers(points, axis)))
        return Embedding(np.column_stack(continuous), np.reshape(categorical, (len(categorical), len(points))).T)

    def odd_sizes(self, points: Sequence[Point]) -> np.ndarray:
        """Count each point's sizes that are not a power of two, among the knobs that offer a choice of those."""
        counts = np.zeros(len(points))
        for axis, knob in self._knobs:
            if _has_odd_sizes(knob) and _is_power_of_two(np.array(knob.values)).sum() >= _ENOUGH_POWERS_OF_TWO:
                counts += ~_is_power_of_two(self._numbers(points, axis))
        return counts

    def features(self, points: Sequence[Point]) -> np.ndarray:
        """Describe points to the trees: the knobs, powers of two, and the products and ratios of sizes."""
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
        return np.fromiter(map(itemgetter(axis), points), float, len(points))


def _has_odd_sizes(knob: Knob) -> bool:
    return knob.numeric and len(knob.values) > _FEW_SIZES and not _is_power_of_two(np.array(knob.values)).all()


def _is_power_of_two(numbers: np.ndarray) -> np.ndarray:
    whole = np.maximum(numbers, 1).astype(np.int64)
    return whole & -whole == whole
