"""Sigmoid focal loss as torchvision defines it, with its gradient. A negative alpha turns the weighting off.

`sigmoid_focal_loss` sums each row. `sigmoid_focal_terms` leaves one loss per element, as torchvision does.
"""

from functools import partial

import numpy as np

import veritune as vt
from veritune import Value

# With labels in [0, 1] the factor is at most 1. Far outside, a high gamma takes it past what float32 can work with.
LARGEST_FACTOR = 1e12


def parts(x: Value, y: Value, alpha: float) -> tuple[Value, Value, Value | float]:
    """Return the cross entropy, `1 - p_t` and the weight, each formed so that nothing cancels."""
    # Two softpluses, weighted by 1 - y and y, would cancel for a label far outside [0, 1]. Their curved part is shared.
    entropy = vt.log1p(vt.exp(-abs(x))) + (vt.maximum(x, 0.0) * (1 - y) + vt.maximum(-x, 0.0) * y)
    entropy = vt.with_slope(entropy, x, vt.sigmoid(x) * (1 - y) - vt.sigmoid(-x) * y)
    miss = vt.sigmoid(x) * (1 - y) + vt.sigmoid(-x) * y
    return entropy, miss, y * (2 * alpha - 1) + (1 - alpha) if alpha >= 0 else 1.0


def terms(logits: Value, labels: Value, *, alpha: float, gamma: float) -> Value:
    entropy, miss, weight = parts(logits, labels, alpha)
    return miss**gamma * entropy * weight


def loss(logits: Value, labels: Value, **attributes: float) -> Value:
    return vt.row_sum(terms(logits, labels, **attributes))


def by_hand(logits: Value, labels: Value, grad: Value, *, alpha: float, gamma: float) -> Value:
    entropy, miss, weight = parts(logits, labels, alpha)
    p, q = vt.sigmoid(logits), vt.sigmoid(-logits)
    slope = miss**gamma * (p * (1 - labels) - q * labels)
    if gamma:
        slope += miss ** (gamma - 1) * entropy * (p * q) * (gamma - 2 * gamma * labels)
    return slope * weight * grad


def by_autodiff(logits: Value, labels: Value, grad: Value, **attributes: float) -> Value:
    return vt.gradient(loss(logits, labels, **attributes), logits, grad)


def exact(x: np.ndarray, y: np.ndarray, alpha: float, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each element's loss and its derivative."""
    log_p, log_q = -np.logaddexp(0, -x), -np.logaddexp(0, x)
    p, q = np.exp(log_p), np.exp(log_q)
    entropy, miss = -(y * log_p + (1 - y) * log_q), p * (1 - y) + q * y
    factor = miss**gamma * (alpha * y + (1 - alpha) * (1 - y) if alpha >= 0 else 1)
    factor = np.where(np.abs(miss) ** gamma > LARGEST_FACTOR, np.nan, factor)
    miss_slope = np.where(miss != 0, p * q * (1 - 2 * y) / miss, 0)
    return factor * entropy, factor * (p * (1 - y) - q * y + gamma * entropy * miss_slope)


def grad_reference(logits: np.ndarray, labels: np.ndarray, grad: np.ndarray, **attributes: float) -> np.ndarray:
    return exact(logits, labels, **attributes)[1] * grad.reshape(len(grad), -1)


def grad_scale(logits: np.ndarray, labels: np.ndarray, grad: np.ndarray, **_: float) -> np.ndarray:
    return np.abs(grad).reshape(len(grad), -1)


FORWARD = {"logits": vt.logits(maskable=False), "labels": vt.labels()}
Sigmoid = partial(vt.Op, attributes={"alpha": vt.Attribute(0.25, maximum=1), "gamma": vt.Attribute(2.0, 0, 32)})
Forward = partial(Sigmoid, inputs=FORWARD, outputs=["loss"], scale=lambda logits, labels, **_: 1.0)
Backward = partial(Sigmoid, outputs=["d_logits"], reference=grad_reference, scale=grad_scale)

sigmoid_focal_loss = Forward(
    program=loss, reference=lambda x, y, **attributes: exact(x, y, **attributes)[0].sum(axis=-1)
)
sigmoid_focal_grad = Backward(program=by_hand, inputs={**FORWARD, "grad": vt.per_row()})
sigmoid_focal_ad = Backward(program=by_autodiff, inputs={**FORWARD, "grad": vt.per_row()})
sigmoid_focal_terms = Forward(program=terms, reference=lambda x, y, **attributes: exact(x, y, **attributes)[0])
sigmoid_focal_terms_grad = Backward(program=by_hand, inputs={**FORWARD, "grad": vt.per_element()})
sigmoid_focal_step = Backward(
    program=lambda x, y, grad, **attributes: (loss(x, y, **attributes), by_hand(x, y, grad, **attributes)),
    inputs={**FORWARD, "grad": vt.per_row()},
    outputs=["loss", "d_logits"],
    reference=lambda x, y, grad, **attributes: (
        exact(x, y, **attributes)[0].sum(axis=-1),
        grad_reference(x, y, grad, **attributes),
    ),
    scale=lambda x, y, grad, **_: (1.0, grad_scale(x, y, grad)),
)
