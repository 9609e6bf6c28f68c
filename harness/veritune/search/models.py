"""The XGBoost cost model, and the prior that it makes of a simulator's estimates for the speeds on a device."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from veritune.search.features import Encoder
from veritune.search.gaussian_process import EPSILON
from veritune.search.knob import Point

_MEMBERS = 2
_ROUNDS = 10
_LEAST_WEIGHT = 0.1  # no member ignores a trial
_TREES = {
    "max_depth": 5,
    "eta": 0.4,
    "colsample_bylevel": 0.4,
    "min_child_weight": 0.1,
    "reg_lambda": 0.3,
    "tree_method": "exact",
    "nthread": 1,  # the data are tiny, and one thread gives the same trees on every machine
}


class Prediction(NamedTuple):
    mean: np.ndarray
    std: np.ndarray


def boosted_trees(
    features: np.ndarray, speeds: np.ndarray, weights: np.ndarray, asked: np.ndarray, rng: np.random.Generator
) -> Prediction:
    """Fit a Bayesian bootstrap of XGBoost models and predict `asked`. Their disagreement is the uncertainty."""
    import xgboost  # slow to import, and `load` never searches

    data = xgboost.DMatrix(features, speeds, nthread=1)
    votes = []
    for _ in range(_MEMBERS):
        data.set_weight((rng.exponential(size=len(speeds)) + _LEAST_WEIGHT) * weights)
        settings = _TREES | {"seed": int(rng.integers(2**30)), "base_score": float(speeds.mean())}
        votes.append(xgboost.train(settings, data, _ROUNDS, verbose_eval=False).inplace_predict(asked))
    return Prediction(np.mean(votes, axis=0), np.std(votes, axis=0))


class Estimated(NamedTuple):
    score: float  # 0 if the config failed in the simulator
    counts: Mapping[str, float]


def prior_from_estimates(
    estimates: Mapping[Point, Estimated],
    encoder: Encoder,
    points: Sequence[Point],
    measured: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a prior for each point's score, and a column from 0 to 1 for the estimate and for each count.

    `measured` are the scores of the first points, and set the prior's unit. Simulating a config takes a build, so
    the figures of those that were not simulated are predicted from those that were.
    """
    features = encoder.features(points)

    def extend(figures: Mapping[Point, float]) -> np.ndarray:
        values = np.array(list(figures.values()))
        predicted = boosted_trees(encoder.features(list(figures)), values, np.ones(len(values)), features, rng).mean
        return np.array([figures.get(point, guess) for point, guess in zip(points, predicted, strict=True)])

    fastest = max(estimate.score for estimate in estimates.values()) or 1
    score = extend({point: estimate.score / fastest for point, estimate in estimates.items()})
    columns = [score]
    for name in sorted({name for estimate in estimates.values() for name in estimate.counts}):
        sizes = {point: np.arcsinh(counts[name]) for point, (_, counts) in estimates.items() if name in counts}
        if len(set(sizes.values())) > 1:
            columns.append(extend(sizes))
    table = np.column_stack(columns)
    figures = (table - table.min(axis=0)) / (np.ptp(table, axis=0) + EPSILON)

    expected = score[: len(measured)][measured > 0].sum()
    unit = measured.sum() / expected if expected > 0 else 1.0
    return unit * score, figures
