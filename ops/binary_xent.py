"""Binary cross entropy from logits: `-(pos_weight * labels * log p + (1 - labels) * log(1 - p))`, with p the sigmoid.

`binary_xent` sums each row, and `binary_xent_terms` leaves one loss per element.
"""

import numpy as np

import veritune as vt
from veritune import Value
from veritune.workloads.loss import Loss, Result


def terms(logits: Value, labels: Value, pos_weight: Value) -> Value:
    return pos_weight * labels * vt.softplus(-logits) + (1 - labels) * vt.softplus(logits)


def by_hand(logits: Value, labels: Value, pos_weight: Value, grad: Value) -> Value:
    return ((1 - labels) * vt.sigmoid(logits) - pos_weight * labels * vt.sigmoid(-logits)) * grad


def both_terms(logits: np.ndarray, labels: np.ndarray, pos_weight: np.ndarray) -> np.ndarray:
    return np.stack([pos_weight * labels * np.logaddexp(0, -logits), (1 - labels) * np.logaddexp(0, logits)])


def both_gradients(logits: np.ndarray, labels: np.ndarray, pos_weight: np.ndarray, grad: np.ndarray) -> np.ndarray:
    p, q = np.exp(-np.logaddexp(0, -logits)), np.exp(-np.logaddexp(0, logits))
    return np.stack([-pos_weight * labels * q, (1 - labels) * p]) * grad.reshape(len(grad), -1)


POS_WEIGHT = vt.per_class(lambda rng, shape: 10 ** rng.uniform(-2, 3, shape), dtype="float32")
PER_ELEMENT = Loss(
    inputs={"logits": vt.logits(maskable=False), "labels": vt.labels(), "pos_weight": POS_WEIGHT},
    is_per_element=True,
    value=Result(
        terms,
        reference=lambda **given: both_terms(**given).sum(axis=0),
        scale=lambda **given: np.abs(both_terms(**given)).sum(axis=0),
    ),
    gradient=Result(
        by_hand,
        reference=lambda **given: both_gradients(**given).sum(axis=0),
        scale=lambda **given: np.abs(both_gradients(**given)).sum(axis=0),
    ),
)

binary_xent = PER_ELEMENT.summed().forward()
binary_xent_step = PER_ELEMENT.summed().step()
binary_xent_terms = PER_ELEMENT.forward()
binary_xent_terms_grad = PER_ELEMENT.by_hand()
