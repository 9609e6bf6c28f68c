"""A Gaussian process. Unlike trees, it knows how far a config is from every trial."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_NOISE = 0.02
_FIRST_SPREAD = 0.05
_MAX_TRIALS = 256  # the fastest are kept
_GRADED_WEIGHT, _LABEL_WEIGHT = 0.35, 0.15
_FIRST_STEPS, _LATER_STEPS = 10, 3


class Landmarks(NamedTuple):
    """Points, a row each. Two differ by the squared gap of each `graded` column, and by 1 for each unequal label."""

    graded: np.ndarray
    labels: np.ndarray

    def rows(self, which: slice | np.ndarray) -> "Landmarks":
        return Landmarks(self.graded[which], self.labels[which])


@dataclass
class Belief:
    """What the process expects of the points that it was asked about."""

    mean: np.ndarray
    asked: Landmarks
    weights: np.ndarray
    variance: float
    explained: np.ndarray  # a row per point; the dot product of two rows is the covariance that the trials remove

    @property
    def spread(self) -> np.ndarray:
        return np.sqrt(self.variance * np.maximum(1 - (self.explained**2).sum(axis=1), 1e-6))

    def assume_tried(self, at: int) -> None:
        """Shrink the spread around a point that is in the batch, so that the rest of the batch looks elsewhere."""
        likeness = _likeness(self.asked, self.asked.rows(slice(at, at + 1)), self.weights)[:, 0]
        covariance = likeness - self.explained @ self.explained[at]
        self.explained = np.column_stack([self.explained, covariance / np.sqrt(max(covariance[at], 0) + _NOISE)])


class GaussianProcess:
    """It learns how much each column matters, and carries on from its last fit."""

    def __init__(self) -> None:
        self._log_weights = self._momentum = self._energy = np.zeros(0)

    @staticmethod
    def before_any_trial(mean: np.ndarray, asked: Landmarks) -> Belief:
        return Belief(mean, asked, _usual_weights(asked), _FIRST_SPREAD**2, np.zeros((len(mean), 0)))

    def predict(self, known: Landmarks, values: np.ndarray, asked: Landmarks) -> Belief:
        kept = np.sort(np.argsort(-values, kind="stable")[:_MAX_TRIALS])
        known, centre, unit = known.rows(kept), values[kept].mean(), values[kept].std() + 1e-9
        target = (values[kept] - centre) / unit
        weights = self._fit(known, target)
        whiten = np.linalg.inv(np.linalg.cholesky(_likeness(known, known, weights) + _NOISE * np.eye(len(kept))))
        explained, white_target = _likeness(asked, known, weights) @ whiten.T, whiten @ target
        variance = unit**2 * (white_target @ white_target / len(kept) + 1e-9)
        return Belief(centre + unit * (explained @ white_target), asked, weights, variance, explained)

    def _fit(self, known: Landmarks, target: np.ndarray) -> np.ndarray:
        """Take a few Adam steps on the marginal likelihood, with a log-normal prior on each weight."""
        prior = np.log(_usual_weights(known))
        is_first = len(self._log_weights) != len(prior)
        if is_first:
            self._log_weights, self._momentum, self._energy = prior, np.zeros_like(prior), np.zeros_like(prior)
        gaps = [(known.graded[:, None] - known.graded) ** 2, known.labels[:, None] != known.labels]
        distances, count = np.concatenate(gaps, axis=2), len(target)
        for _ in range(_FIRST_STEPS if is_first else _LATER_STEPS):
            weights = np.exp(self._log_weights)
            likeness = np.exp(-distances @ weights)
            inverse = np.linalg.inv(likeness + _NOISE * np.eye(count))
            solved = inverse @ target
            variance = target @ solved / count + 1e-9
            pull = np.tensordot((np.outer(solved, solved) / variance - inverse) * likeness, distances)
            slope = -0.5 * pull * weights - (self._log_weights - prior)
            self._momentum = 0.6 * self._momentum + 0.4 * slope
            self._energy = 0.9 * self._energy + 0.1 * slope**2
            self._log_weights = self._log_weights + 0.2 * self._momentum / (np.sqrt(self._energy) + 1e-6)
        return np.exp(self._log_weights)


def _usual_weights(points: Landmarks) -> np.ndarray:
    return np.array([_GRADED_WEIGHT] * points.graded.shape[1] + [_LABEL_WEIGHT] * points.labels.shape[1])


def _likeness(a: Landmarks, b: Landmarks, weights: np.ndarray) -> np.ndarray:
    graded_weights, label_weights = np.split(weights, [a.graded.shape[1]])
    a_scaled, b_scaled = a.graded * np.sqrt(graded_weights), b.graded * np.sqrt(graded_weights)
    distances = (a_scaled**2).sum(axis=1)[:, None] + (b_scaled**2).sum(axis=1) - 2 * a_scaled @ b_scaled.T
    for column, weight in enumerate(label_weights):
        distances += weight * (a.labels[:, column, None] != b.labels[:, column])
    return np.exp(-distances)
