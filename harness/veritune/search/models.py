"""The XGBoost cost model."""

from typing import NamedTuple

import numpy as np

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
