"""Poly-1 loss, `cross entropy + epsilon * (1 - p)`, and its gradient. docs/writing-an-op.md walks through it."""

import numpy as np

import veritune as vt
from veritune.reference import log_probabilities, times_labels


def loss(logits: vt.Value, labels: vt.Value, *, epsilon: float) -> vt.Value:
    log_p = vt.log_softmax(logits)
    terms = vt.weighted(labels, epsilon * (1 - vt.exp(log_p)) - log_p)
    return vt.nan_where(vt.softmax_total(logits), vt.row_sum(terms))


def loss_reference(logits: np.ndarray, labels: np.ndarray, *, epsilon: float) -> np.ndarray:
    log_p = log_probabilities(logits)
    total = times_labels(labels, -epsilon * np.expm1(log_p) - log_p).sum(axis=-1)
    return np.where(np.isnan(log_p).any(axis=-1), np.nan, total)


def grad_reference(logits: np.ndarray, labels: np.ndarray, grad: np.ndarray, *, epsilon: float) -> np.ndarray:
    p = np.exp(log_probabilities(logits))
    w = -labels * (1 + epsilon * p)
    return grad[:, None] * (w - p * w.sum(axis=-1, keepdims=True))


poly_loss = vt.Op(
    program=loss,
    reference=loss_reference,
    inputs={"logits": vt.logits(), "labels": vt.labels()},
    outputs=["loss"],
    attributes={"epsilon": vt.Attribute(1.0, minimum=-1)},
)

poly_grad = vt.Op(
    program=lambda logits, labels, grad, epsilon: vt.gradient(loss(logits, labels, epsilon=epsilon), logits, grad),
    reference=grad_reference,
    inputs={**poly_loss.inputs, "grad": vt.per_row()},
    outputs=["d_logits"],
    attributes=poly_loss.attributes,
)
