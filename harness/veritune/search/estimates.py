"""A simulator's estimates and counts, as a first guess at the speeds on a device and as features."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from veritune.search.features import Encoder
from veritune.search.knob import Point
from veritune.search.models import Prediction, boosted_trees


class Estimated(NamedTuple):
    speed: float  # 0 if the config failed in the simulator
    counts: Mapping[str, float]


def guess_from_estimates(
    estimates: Mapping[Point, Estimated],
    encoder: Encoder,
    points: Sequence[Point],
    measured: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Prediction, np.ndarray]:
    """Return a guess at each point's speed, and a column from 0 to 1 for the estimate and for each count.

    `measured` are the speeds of the first points, and set the guess's unit. Simulating a config takes a build, so
    the figures of those that were not simulated are predicted from those that were.
    """
    features = encoder.features(points)

    def extend(figures: Mapping[Point, float]) -> Prediction:
        values = np.array(list(figures.values()))
        mean, spread = boosted_trees(encoder.features(list(figures)), values, np.ones(len(values)), features, rng)
        for at, point in enumerate(points):
            if point in figures:
                mean[at], spread[at] = figures[point], 0
        return Prediction(mean, spread)

    fastest = max(estimate.speed for estimate in estimates.values()) or 1
    speed = extend({point: estimate.speed / fastest for point, estimate in estimates.items()})
    columns = [speed.mean]
    for name in sorted({name for estimate in estimates.values() for name in estimate.counts}):
        sizes = {point: np.arcsinh(counts[name]) for point, (_, counts) in estimates.items() if name in counts}
        if len(set(sizes.values())) > 1:
            columns.append(extend(sizes).mean)
    table = np.column_stack(columns)
    figures = (table - table.min(axis=0)) / (np.ptp(table, axis=0) + 1e-9)

    expected = speed.mean[: len(measured)][measured > 0].sum()
    unit = measured.sum() / expected if expected > 0 else 1.0
    return Prediction(unit * speed.mean, unit * speed.spread), figures
