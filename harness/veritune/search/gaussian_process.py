"""A Gaussian process with an RBF kernel. Unlike trees, it knows how far a config is from every trial."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

EPSILON = 1e-9  # keeps a division by a spread of 0 finite
_NOISE = 0.02
_PRIOR_STD = 0.05  # before any trial
_LEAST_VARIANCE = 1e-6  # as a fraction of the prior's
_MAX_TRIALS = 256  # the fastest are kept
_CONTINUOUS_WEIGHT, _CATEGORICAL_WEIGHT = 0.35, 0.15  # the medians of the columns' inverse squared length scales
_FIRST_STEPS, _LATER_STEPS = 10, 3
_LEARNING_RATE, _BETA1, _BETA2, _ADAM_EPSILON = 0.2, 0.6, 0.9, 1e-6


class Embedding(NamedTuple):
    """Points, a row each. Their distance sums the squared gaps of continuous columns, and the unequal categories."""

    continuous: np.ndarray
    categorical: np.ndarray

    def rows(self, which: slice | np.ndarray) -> "Embedding":
        return Embedding(self.continuous[which], self.categorical[which])


@dataclass
class Posterior:
    """What the process expects of the `candidates`."""

    mean: np.ndarray
    candidates: Embedding
    weights: np.ndarray
    variance: float
    explained: np.ndarray  # a row per point; the dot product of two rows is the covariance that the trials remove

    @staticmethod
    def without_trials(mean: np.ndarray, candidates: Embedding) -> "Posterior":
        return Posterior(mean, candidates, _prior_weights(candidates), _PRIOR_STD**2, np.zeros((len(mean), 0)))

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.variance * np.maximum(1 - (self.explained**2).sum(axis=1), _LEAST_VARIANCE))

    def assume_tried(self, at: int) -> None:
        """Shrink the variance around a point that is in the batch, so that the rest of the batch looks elsewhere."""
        similarity = _rbf(self.candidates, self.candidates.rows(slice(at, at + 1)), self.weights)[:, 0]
        covariance = similarity - self.explained @ self.explained[at]
        self.explained = np.column_stack([self.explained, covariance / np.sqrt(max(covariance[at], 0) + _NOISE)])


class GaussianProcess:
    """Learns a length scale for each column, carrying on from its last fit."""

    def __init__(self) -> None:
        self._log_weights = self._first_moment = self._second_moment = np.zeros(0)

    def predict(self, trials: Embedding, values: np.ndarray, candidates: Embedding) -> Posterior:
        kept = np.sort(np.argsort(-values, kind="stable")[:_MAX_TRIALS])
        trials, mean, scale = trials.rows(kept), values[kept].mean(), values[kept].std() + EPSILON
        target = (values[kept] - mean) / scale
        weights = self._fit(trials, target)
        whiten = np.linalg.inv(np.linalg.cholesky(_rbf(trials, trials, weights) + _NOISE * np.eye(len(kept))))
        explained, white_target = _rbf(candidates, trials, weights) @ whiten.T, whiten @ target
        variance = scale**2 * (white_target @ white_target / len(kept) + EPSILON)
        return Posterior(mean + scale * (explained @ white_target), candidates, weights, variance, explained)

    def _fit(self, trials: Embedding, target: np.ndarray) -> np.ndarray:
        """Take a few Adam steps on the marginal likelihood, with a log-normal prior on each weight."""
        prior = np.log(_prior_weights(trials))
        is_first = len(self._log_weights) != len(prior)
        if is_first:
            self._log_weights = prior
            self._first_moment = self._second_moment = np.zeros_like(prior)
        continuous, categorical = trials
        distances = np.concatenate([(continuous[:, None] - continuous) ** 2, categorical[:, None] != categorical], 2)
        for _ in range(_FIRST_STEPS if is_first else _LATER_STEPS):
            weights = np.exp(self._log_weights)
            covariance = np.exp(-distances @ weights)
            inverse = np.linalg.inv(covariance + _NOISE * np.eye(len(target)))
            solved = inverse @ target
            variance = target @ solved / len(target) + EPSILON
            by_distance = np.tensordot((np.outer(solved, solved) / variance - inverse) * covariance, distances)
            gradient = -0.5 * by_distance * weights - (self._log_weights - prior)
            self._first_moment = _BETA1 * self._first_moment + (1 - _BETA1) * gradient
            self._second_moment = _BETA2 * self._second_moment + (1 - _BETA2) * gradient**2
            step = _LEARNING_RATE * self._first_moment / (np.sqrt(self._second_moment) + _ADAM_EPSILON)
            self._log_weights = self._log_weights + step
        return np.exp(self._log_weights)


def _prior_weights(points: Embedding) -> np.ndarray:
    return np.repeat([_CONTINUOUS_WEIGHT, _CATEGORICAL_WEIGHT], [columns.shape[1] for columns in points])


def _rbf(a: Embedding, b: Embedding, weights: np.ndarray) -> np.ndarray:
    continuous_weights, categorical_weights = np.split(weights, [a.continuous.shape[1]])
    a_scaled, b_scaled = (points.continuous * np.sqrt(continuous_weights) for points in (a, b))
    distances = (a_scaled**2).sum(axis=1)[:, None] + (b_scaled**2).sum(axis=1) - 2 * a_scaled @ b_scaled.T
    for column, weight in enumerate(categorical_weights):
        distances += weight * (a.categorical[:, column, None] != b.categorical[:, column])
    return np.exp(-distances)
