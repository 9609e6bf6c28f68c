"""KL divergence from log-probabilities: `sum(labels * (log labels - log_probs))` per row, and its gradient."""

from functools import partial

import numpy as np

import veritune as vt
from veritune import Value
from veritune import reference as ref


def loss(log_probs: Value, labels: Value) -> Value:
    # The floor keeps the logarithm finite on targets that multiply by a label of 0 instead of skipping it.
    return vt.row_sum(vt.weighted(labels, vt.log(vt.maximum(labels, 1e-37)) - log_probs))


def by_hand(log_probs: Value, labels: Value, grad: Value) -> Value:
    return labels * -grad


def by_autodiff(log_probs: Value, labels: Value, grad: Value) -> Value:
    return vt.gradient(loss(log_probs, labels), log_probs, grad)


def loss_scale(log_probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return ref.times_labels(np.abs(labels), np.abs(np.log(labels)) + np.abs(log_probs)).sum(axis=-1)


FORWARD = {"log_probs": vt.per_element(lambda logits_like: ref.log_probabilities(logits_like)), "labels": vt.labels()}
Backward = partial(
    vt.Op,
    inputs={**FORWARD, "grad": vt.per_row()},
    outputs=["d_log_probs"],
    reference=lambda log_probs, labels, grad: -labels * grad[:, None],
    scale=lambda log_probs, labels, grad: 0.0,  # nothing cancels, so the relative tolerance is enough
)

kl_div = vt.Op(
    program=loss,
    inputs=FORWARD,
    outputs=["loss"],
    reference=lambda log_probs, labels: ref.times_labels(labels, np.log(labels) - log_probs).sum(axis=-1),
    scale=loss_scale,
)
kl_div_grad = Backward(program=by_hand)
kl_div_ad = Backward(program=by_autodiff)
