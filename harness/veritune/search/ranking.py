"""Rank candidates before they are built, from features that the target reads off their kernels.

One feature is a roofline: a rough time. XGBoost learns the ratio of the real time to it, which depends little on the
op, so the trials of other ops teach it as well.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from veritune.search.features import Encoder
from veritune.search.models import boosted_trees
from veritune.search.space import Config, Features, Point, Space

ROOFLINE = "roofline_us"
_NEW_NEIGHBOURS, _NEW_AT_RANDOM = 16, 6  # the kernels that are lowered in each round, which is far from free
_WEIGHT_OF_OTHER_OPS = 0.3


@dataclass(frozen=True)
class Experience:
    """A trial of another workload: its speed relative to that workload's best, and how alike the workloads are."""

    config: Config
    speed: float
    weight: float
    time: float | None = None
    features: Features | None = None


class Ranker:
    """Keeps a growing pool of described candidates, around those that it expects to be fastest."""

    def __init__(self, space: Space, encoder: Encoder, experience: Sequence[Experience]) -> None:
        self._space, self._encoder, self._unchecked = space, encoder, space.without_requirement()
        self._past = [each for each in experience if each.features and each.time]
        self._pool: dict[Point, Features | None] = {}

    def best_first(
        self, times: Mapping[Point, float | None], drawn: Sequence[Point], rng: np.random.Generator
    ) -> list[Point]:
        """Return the pool's untried points by their predicted time. `drawn` are further candidates, the best first."""
        if self._space.features is None:
            return []
        self._describe(times, len(times))
        self._describe(drawn, _NEW_AT_RANDOM)
        for _ in range(2):  # so that a promising newcomer gets neighbours in the same round
            around = (list(self._unchecked.neighbours(point)) for point in self._ranked(times, rng))
            shuffled = (points[at] for points in around for at in rng.permutation(len(points)))
            self._describe(shuffled, _NEW_NEIGHBOURS // 2)
        return [point for point in self._ranked(times, rng) if point not in times]

    def _describe(self, points: Iterable[Point], count: int) -> None:
        space = self._space
        new = (point for point in points if point not in self._pool and not space.is_costly(point))
        for point in itertools.islice(new, count):
            fits = space.meets_requirement(point)
            self._pool[point] = space.features(space.config(point)) if fits and space.features else None

    def _ranked(self, times: Mapping[Point, float | None], rng: np.random.Generator) -> list[Point]:
        """The pool without its failures, by real times where those are known, and otherwise by optimistic ones."""
        pool = {point: found for point, found in self._pool.items() if found and times.get(point, True)}
        if not pool:
            return []
        known = [(point, pool[point], time, 1.0) for point, time in times.items() if time and point in pool]
        for each in self._past:
            assert each.features and each.time
            known.append((self._space.point(each.config), each.features, each.time, each.weight * _WEIGHT_OF_OTHER_OPS))
        predicted = np.array([found[ROOFLINE] for found in pool.values()])
        if known:
            names = sorted(next(iter(pool.values())).keys() - {ROOFLINE})

            def table(points: Sequence[Point], described: Iterable[Features]) -> np.ndarray:
                figures = [[found.get(name, math.nan) for name in names] for found in described]
                return np.hstack([figures, self._encoder.features(points)])

            points, described, real, weights = zip(*known, strict=True)
            ratios = np.log(np.divide(real, [found[ROOFLINE] for found in described]))
            asked = table(list(pool), pool.values())
            trees = boosted_trees(table(points, described), ratios, np.array(weights), asked, rng)
            predicted *= np.exp(trees.mean - trees.std)
        expected = {point: times.get(point) or guess for point, guess in zip(pool, predicted, strict=True)}
        return sorted(expected, key=expected.__getitem__)
