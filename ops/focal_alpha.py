"""Softmax focal loss with a weight per class: `-sum(alpha * labels * (1 - p) ** gamma * log p)` per row."""

from functools import partial

import numpy as np

import veritune as vt
from veritune import Value
from veritune import reference as ref


def loss(logits: Value, labels: Value, alpha: Value, *, gamma: float) -> Value:
    terms = vt.weighted(labels, alpha * vt.focal_term(logits, gamma))
    return vt.nan_where(vt.softmax_total(logits), vt.row_sum(terms))


def by_hand(logits: Value, labels: Value, alpha: Value, grad: Value, *, gamma: float) -> Value:
    w = vt.weighted(labels, alpha * vt.focal_slope(logits, gamma))
    return (w - vt.exp(vt.log_softmax(logits)) * vt.row_sum(w)) * grad


def by_autodiff(logits: Value, labels: Value, alpha: Value, grad: Value, *, gamma: float) -> Value:
    return vt.gradient(loss(logits, labels, alpha, gamma=gamma), logits, grad)


FORWARD = {
    "logits": vt.logits(),
    "labels": vt.labels(),
    "class_alpha": vt.per_class(lambda rng, shape: rng.uniform(0.05, 2, shape), dtype="float32"),
}
Backward = partial(
    vt.Op,
    inputs={**FORWARD, "grad": vt.per_row()},
    outputs=["d_logits"],
    attributes={"gamma": vt.GAMMA},
    reference=lambda logits, labels, alpha, grad, gamma: ref.focal_gradient(logits, labels * alpha, grad, gamma),
    scale=lambda logits, labels, alpha, grad, gamma: ref.softmax_gradient_scale(logits, labels * alpha, grad),
)

focal_alpha_loss = vt.Op(
    program=loss,
    inputs=FORWARD,
    outputs=["loss"],
    attributes={"gamma": vt.GAMMA},
    reference=lambda logits, labels, alpha, gamma: ref.focal_loss(logits, labels * alpha, gamma),
    scale=lambda logits, labels, alpha, gamma: np.abs(labels * alpha).sum(axis=-1),
)
focal_alpha_grad = Backward(program=by_hand)
focal_alpha_ad = Backward(program=by_autodiff)
