"""A loss and its gradient from one pass over the logits, for a training step that knows its upstream gradient ahead.

Focal loss with a gamma of 0 is cross entropy. `smoothing` moves that share of each label evenly onto all classes.
"""

from functools import partial

import numpy as np

import veritune as vt
from veritune import Value
from veritune import reference as ref


def alpha_step(logits: Value, labels: Value, alpha: Value | float, grad: Value, *, gamma: float) -> tuple[Value, Value]:
    loss = vt.row_sum(vt.weighted(labels, alpha * vt.focal_term(logits, gamma)))
    w = vt.weighted(labels, alpha * vt.focal_slope(logits, gamma) * grad)
    return vt.nan_where(vt.softmax_total(logits), loss), w - vt.exp(vt.log_softmax(logits)) * vt.row_sum(w)


def step(logits: Value, labels: Value, grad: Value, *, gamma: float) -> tuple[Value, Value]:
    return alpha_step(logits, labels, 1.0, grad, gamma=gamma)


def softened(labels: Value, alpha: Value, smoothing: float) -> Value:
    return (labels * (1 - smoothing) + smoothing / vt.class_count(labels)) * alpha


def smoothed(logits: Value, labels: Value, alpha: Value, *, gamma: float, smoothing: float) -> Value:
    return vt.row_sum(softened(labels, alpha, smoothing) * vt.focal_term(logits, gamma))


def smoothed_with_gradient(
    logits: Value, labels: Value, alpha: Value, grad: Value, *, gamma: float, smoothing: float
) -> tuple[Value, Value]:
    w = softened(labels, alpha, smoothing) * vt.focal_slope(logits, gamma)
    loss = smoothed(logits, labels, alpha, gamma=gamma, smoothing=smoothing)
    return loss, (w - vt.exp(vt.log_softmax(logits)) * vt.row_sum(w)) * grad


def step_reference(logits: np.ndarray, labels: np.ndarray, grad: np.ndarray, gamma: float) -> list[np.ndarray]:
    return [ref.focal_loss(logits, labels, gamma), ref.focal_gradient(logits, labels, grad, gamma)]


def step_scale(logits: np.ndarray, labels: np.ndarray, grad: np.ndarray, gamma: float) -> list[np.ndarray]:
    return [np.abs(labels).sum(axis=-1), ref.softmax_gradient_scale(logits, labels, grad)]


def soft_labels(labels: np.ndarray, alpha: np.ndarray, smoothing: float) -> np.ndarray:
    return ((1 - smoothing) * labels + smoothing / labels.shape[-1]) * alpha


ALPHA = {"class_alpha": vt.per_class(lambda rng, shape: rng.uniform(0.05, 2, shape), dtype="float32")}
GRAD = {"grad": vt.per_row()}
MASKABLE = {"logits": vt.logits(), "labels": vt.labels()}
# Every class has a label once they are smoothed, so none may be -inf.
FINITE = {"logits": vt.logits(maskable=False), "labels": vt.labels()}
SMOOTHED = {"gamma": vt.GAMMA, "smoothing": vt.Attribute(0.1, 0, 1)}
Step = partial(vt.Op, outputs=["loss", "d_logits"], attributes={"gamma": vt.GAMMA})

focal_step = Step(program=step, inputs=MASKABLE | GRAD, reference=step_reference, scale=step_scale)
focal_alpha_step = Step(
    program=alpha_step,
    inputs=MASKABLE | ALPHA | GRAD,
    reference=lambda x, y, alpha, grad, gamma: step_reference(x, y * alpha, grad, gamma),
    scale=lambda x, y, alpha, grad, gamma: step_scale(x, y * alpha, grad, gamma),
)
smoothed_focal_loss = vt.Op(
    program=smoothed,
    inputs=FINITE | ALPHA,
    outputs=["loss"],
    attributes=SMOOTHED,
    reference=lambda x, y, alpha, gamma, smoothing: ref.focal_loss(x, soft_labels(y, alpha, smoothing), gamma),
    scale=lambda x, y, alpha, gamma, smoothing: np.abs(soft_labels(y, alpha, smoothing)).sum(axis=-1),
)
smoothed_focal_step = Step(
    program=smoothed_with_gradient,
    inputs=FINITE | ALPHA | GRAD,
    attributes=SMOOTHED,
    reference=lambda x, y, alpha, g, gamma, smoothing: step_reference(x, soft_labels(y, alpha, smoothing), g, gamma),
    scale=lambda x, y, alpha, g, gamma, smoothing: step_scale(x, soft_labels(y, alpha, smoothing), g, gamma),
)
