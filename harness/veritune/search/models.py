"""The cost models. Both predict a config's speed relative to the best so far, with an uncertainty."""

from typing import NamedTuple

import numpy as np

_MEMBERS = 3
_ROUNDS = 10
_TREES = {
    "max_depth": 5,
    "eta": 0.4,
    "colsample_bylevel": 0.4,
    "min_child_weight": 0.1,
    "reg_lambda": 0.3,
    "tree_method": "exact",
    "nthread": 1,  # the data are tiny, and one thread gives the same trees on every machine
}
_ANY_CHANGE = 0.35  # the share of a knob's distance that any change of value costs
_NOISE = 0.02
_MAX_PROCESS_POINTS = 256


class Prediction(NamedTuple):
    mean: np.ndarray
    spread: np.ndarray

    def optimistic(self, confidence: float) -> np.ndarray:
        return self.mean + confidence * self.spread


def boosted_trees(
    features: np.ndarray, speeds: np.ndarray, weights: np.ndarray, asked: np.ndarray, rng: np.random.Generator
) -> Prediction:
    """An XGBoost ensemble. Each member weighs the trials at random, and their disagreement is the uncertainty."""
    import xgboost  # slow to import, and `load` never searches

    data = xgboost.DMatrix(features, speeds, nthread=1)
    votes = []
    for _ in range(_MEMBERS):
        data.set_weight((rng.exponential(size=len(speeds)) + 0.1) * weights)
        settings = _TREES | {"seed": int(rng.integers(2**30)), "base_score": float(speeds.mean())}
        votes.append(xgboost.train(settings, data, _ROUNDS).inplace_predict(asked))
    return Prediction(np.mean(votes, axis=0), np.std(votes, axis=0))


def gaussian_process(known: np.ndarray, speeds: np.ndarray, asked: np.ndarray) -> Prediction:
    """Unlike trees, it knows how far a config is from every trial. It learns how much each knob matters."""
    kept = np.sort(np.argsort(-speeds, kind="stable")[:_MAX_PROCESS_POINTS])
    known, speeds = known[kept], speeds[kept]
    centre, unit = speeds.mean(), speeds.std() + 1e-9
    target, distances = (speeds - centre) / unit, _distances(known, known)
    prior = np.full(known.shape[1], np.log(0.35))
    log_weights, momentum, energy = prior.copy(), np.zeros_like(prior), np.zeros_like(prior)
    for _ in range(25):  # Adam steps on the marginal likelihood
        weights = np.exp(log_weights)
        kernel = np.exp(-np.einsum("ijk,k->ij", distances, weights))
        inverse = np.linalg.inv(kernel + _NOISE * np.eye(len(known)))
        solved = inverse @ target
        variance = target @ solved / len(known) + 1e-12
        pull = np.einsum("ij,ijk->k", (np.outer(solved, solved) / variance - inverse) * kernel, distances)
        slope = -0.5 * pull * weights - (log_weights - prior)
        momentum, energy = 0.8 * momentum + 0.2 * slope, 0.9 * energy + 0.1 * slope**2
        log_weights += 0.2 * momentum / (np.sqrt(energy) + 1e-6)
    likeness = np.exp(-_distances(asked, known) @ weights.astype(np.float32))
    unexplained = np.maximum(1 - ((likeness @ inverse) * likeness).sum(axis=1), 1e-6)
    return Prediction(centre + unit * (likeness @ solved), unit * np.sqrt(variance * unexplained))


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    gaps = np.abs(a.astype(np.float32)[:, None] - b.astype(np.float32))
    return (gaps > 0) * np.float32(_ANY_CHANGE) + gaps * np.float32(1 - _ANY_CHANGE)
