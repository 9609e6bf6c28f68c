"""A simulator's estimates and counts, as a first guess at the speeds on a device and as features."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from veritune.search.features import Encoder
from veritune.search.knob import Point
from veritune.search.models import boosted_trees


class Estimated(NamedTuple):
    merit: float  # 0 if the config failed in the simulator
    counts: Mapping[str, float]


def guess_from_estimates(
    estimates: Mapping[Point, Estimated],
    encoder: Encoder,
    points: Sequence[Point],
    measured: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a guess at each point's merit, and a column from 0 to 1 for the estimate and for each count.

    `measured` are the merits of the first points, and set the guess's unit. Simulating a config takes a build, so
    the figures of those that were not simulated are predicted from those that were.
    """
    features = encoder.features(points)

    def extend(figures: Mapping[Point, float]) -> np.ndarray:
        values = np.array(list(figures.values()))
        predicted = boosted_trees(encoder.features(list(figures)), values, np.ones(len(values)), features, rng).mean
        return np.array([figures.get(point, guess) for point, guess in zip(points, predicted, strict=True)])

    fastest = max(estimate.merit for estimate in estimates.values()) or 1
    merit = extend({point: estimate.merit / fastest for point, estimate in estimates.items()})
    columns = [merit]
    for name in sorted({name for estimate in estimates.values() for name in estimate.counts}):
        sizes = {point: np.arcsinh(counts[name]) for point, (_, counts) in estimates.items() if name in counts}
        if len(set(sizes.values())) > 1:
            columns.append(extend(sizes))
    table = np.column_stack(columns)
    figures = (table - table.min(axis=0)) / (np.ptp(table, axis=0) + 1e-9)

    expected = merit[: len(measured)][measured > 0].sum()
    unit = measured.sum() / expected if expected > 0 else 1.0
    return unit * merit, figures
