"""Cross entropy from probabilities: `-sum(labels * log probs)` per row, and its gradient."""

from functools import partial

import numpy as np

import veritune as vt
from veritune import Value
from veritune import reference as ref


def loss(probs: Value, labels: Value) -> Value:
    return -vt.row_sum(vt.weighted(labels, vt.log(probs)))


def by_hand(probs: Value, labels: Value, grad: Value) -> Value:
    return vt.weighted(labels, -grad / probs)


def by_autodiff(probs: Value, labels: Value, grad: Value) -> Value:
    return vt.gradient(loss(probs, labels), probs, grad)


def probabilities(logits_like: np.ndarray) -> np.ndarray:
    """Positive, and large enough that the gradient fits float16."""
    return np.maximum(np.exp(ref.log_probabilities(logits_like)), 1e-4)


FORWARD = {"probs": vt.per_element(probabilities), "labels": vt.labels()}
Backward = partial(
    vt.Op,
    inputs={**FORWARD, "grad": vt.per_row()},
    outputs=["d_probs"],
    reference=lambda probs, labels, grad: ref.times_labels(labels, -grad[:, None] / probs),
    scale=lambda probs, labels, grad: 0.0,  # nothing cancels, so the relative tolerance is enough
)

prob_xent = vt.Op(
    program=loss,
    inputs=FORWARD,
    outputs=["loss"],
    reference=lambda probs, labels: -ref.times_labels(labels, np.log(probs)).sum(axis=-1),
    scale=lambda probs, labels: np.abs(labels).sum(axis=-1),
)
prob_xent_grad = Backward(program=by_hand)
prob_xent_ad = Backward(program=by_autodiff)
