"""Softmax focal loss: `-sum(labels * (1 - p) ** gamma * log p)` per row, and its gradients."""

from functools import partial

import numpy as np

import veritune as vt
from veritune import Value
from veritune import reference as ref


def loss(logits: Value, labels: Value, *, gamma: float) -> Value:
    return vt.nan_where(vt.softmax_total(logits), vt.row_sum(vt.weighted(labels, vt.focal_term(logits, gamma))))


def by_hand(logits: Value, labels: Value, grad: Value, *, gamma: float) -> Value:
    w = vt.weighted(labels, vt.focal_slope(logits, gamma))
    return (w - vt.exp(vt.log_softmax(logits)) * vt.row_sum(w)) * grad


def by_autodiff(logits: Value, labels: Value, grad: Value, *, gamma: float) -> Value:
    return vt.gradient(loss(logits, labels, gamma=gamma), logits, grad)


def labels_by_hand(logits: Value, labels: Value, grad: Value, *, gamma: float) -> Value:
    return vt.focal_term(logits, gamma) * grad


def labels_by_autodiff(logits: Value, labels: Value, grad: Value, *, gamma: float) -> Value:
    return vt.gradient(loss(logits, labels, gamma=gamma), labels, grad)


def labels_reference(logits: np.ndarray, labels: np.ndarray, grad: np.ndarray, *, gamma: float) -> np.ndarray:
    log_p = ref.log_probabilities(logits)
    return -grad[:, None] * ref.focal_factor(log_p, gamma) * log_p


Focal = partial(vt.Op, attributes={"gamma": vt.GAMMA})
FORWARD = {"logits": vt.logits(), "labels": vt.labels()}
Backward = partial(Focal, inputs={**FORWARD, "grad": vt.per_row()})
ForLogits = partial(
    Backward,
    outputs=["d_logits"],
    reference=ref.focal_gradient,
    scale=lambda logits, labels, grad, gamma: ref.softmax_gradient_scale(logits, labels, grad),
)
ForLabels = partial(
    Backward,
    outputs=["d_labels"],
    reference=labels_reference,
    scale=lambda logits, labels, grad, gamma: np.abs(grad)[:, None],
)

focal_loss = Focal(
    program=loss,
    inputs=FORWARD,
    outputs=["loss"],
    reference=ref.focal_loss,
    scale=lambda logits, labels, gamma: np.abs(labels).sum(axis=-1),
)
focalloss_grad = ForLogits(program=by_hand)
focalloss_ad = ForLogits(program=by_autodiff)
focalloss_labels_grad = ForLabels(program=labels_by_hand)
focalloss_labels_ad = ForLabels(program=labels_by_autodiff)
