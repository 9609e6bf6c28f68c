"""Cross entropy from logits: `-sum(labels * log softmax(logits))` per row, and its gradient."""

from functools import partial

import numpy as np

import veritune as vt
from veritune import Value
from veritune import reference as ref


def loss(logits: Value, labels: Value) -> Value:
    return vt.nan_where(vt.softmax_total(logits), -vt.row_sum(vt.weighted(labels, vt.log_softmax(logits))))


def by_hand(logits: Value, labels: Value, grad: Value) -> Value:
    return (vt.exp(vt.log_softmax(logits)) * vt.row_sum(labels) - labels) * grad


def by_autodiff(logits: Value, labels: Value, grad: Value) -> Value:
    return vt.gradient(loss(logits, labels), logits, grad)


def grad_reference(logits: np.ndarray, labels: np.ndarray, grad: np.ndarray) -> np.ndarray:
    return grad[:, None] * (np.exp(ref.log_probabilities(logits)) * labels.sum(axis=-1, keepdims=True) - labels)


FORWARD = {"logits": vt.logits(), "labels": vt.labels()}
Backward = partial(
    vt.Op,
    inputs={**FORWARD, "grad": vt.per_row()},
    outputs=["d_logits"],
    reference=grad_reference,
    scale=ref.softmax_gradient_scale,
)

softmax_xent = vt.Op(
    program=loss,
    inputs=FORWARD,
    outputs=["loss"],
    reference=lambda logits, labels: ref.focal_loss(logits, labels, gamma=0),
    scale=lambda logits, labels: np.abs(labels).sum(axis=-1),
)
softmax_xent_grad = Backward(program=by_hand)
softmax_xent_ad = Backward(program=by_autodiff)
