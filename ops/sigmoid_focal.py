"""Sigmoid focal loss as torchvision defines it. A negative alpha turns the weighting off.

`sigmoid_focal_loss` sums each row. `sigmoid_focal_terms` leaves one loss per element, as torchvision does.
"""

import numpy as np

import veritune as vt
from veritune import Value
from veritune.workloads.loss import Loss, Result

# With labels in [0, 1] the factor is at most 1. Far outside, a high gamma takes it past what float32 can work with.
LARGEST_FACTOR = 1e12


def cross_entropy(x: Value, y: Value) -> tuple[Value, Value]:
    """Return the binary cross entropy and its derivative, each formed so that nothing cancels."""
    # Two softpluses, weighted by 1 - y and y, would cancel for a label far outside [0, 1]. Their curved part is shared.
    entropy = vt.log1p(vt.exp(-abs(x))) + (vt.maximum(x, 0.0) * (1 - y) + vt.maximum(-x, 0.0) * y)
    derivative = vt.sigmoid(x) * (1 - y) - vt.sigmoid(-x) * y
    return vt.with_slope(entropy, x, derivative), derivative


def miss_power(x: Value, y: Value, exponent: Value | float) -> Value:
    """`(1 - p_t) ** exponent`. A label outside [0, 1] can make the base negative, which has only whole powers."""
    if not isinstance(exponent, Value):
        miss = vt.sigmoid(x) * (1 - y) + vt.sigmoid(-x) * y
        return miss**exponent if exponent % 1 == 0 else vt.nan_where(vt.sqrt(miss), miss**exponent)
    # That sum cancels a little for a label far outside [0, 1], which the highest exponents would magnify.
    gap = -vt.expm1(-abs(x)) / (1 + vt.exp(-abs(x)))  # between the two sigmoids
    miss = vt.exp(-abs(x)) / (1 + vt.exp(-abs(x))) + gap * vt.where(x > 0, 1 - y, y)
    is_odd, nan_unless_whole = exponent - 2 * vt.floor(exponent / 2), vt.sqrt(vt.floor(exponent) - exponent)
    sign = vt.where(miss < 0, 1 - 2 * is_odd + nan_unless_whole, 1.0)
    return sign * vt.exp(vt.log(vt.maximum(abs(miss), 1e-37)) * exponent)


def balance(y: Value, alpha: Value | float) -> Value | float:
    if isinstance(alpha, Value):  # the shorter form below would cancel for an alpha near 0
        return alpha * y + (1 - alpha) * (1 - y)
    return y * (2 * alpha - 1) + (1 - alpha) if alpha >= 0 else 1.0


def terms(logits: Value, labels: Value, alpha: float, gamma: float) -> Value:
    entropy, _ = cross_entropy(logits, labels)
    return miss_power(logits, labels, gamma) * entropy * balance(labels, alpha)


def by_hand(logits: Value, labels: Value, grad: Value, alpha: float, gamma: float) -> Value:
    entropy, entropy_derivative = cross_entropy(logits, labels)
    derivative = miss_power(logits, labels, gamma) * entropy_derivative
    if isinstance(gamma, Value) or gamma:
        sigmoid_derivative = vt.sigmoid(logits) * vt.sigmoid(-logits)
        derivative += (
            miss_power(logits, labels, gamma - 1) * entropy * sigmoid_derivative * (gamma - 2 * gamma * labels)
        )
    return derivative * balance(labels, alpha) * grad


def exact(x: np.ndarray, y: np.ndarray, alpha: float, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each element's loss and its derivative."""
    log_p, log_q = -np.logaddexp(0, -x), -np.logaddexp(0, x)
    p, q = np.exp(log_p), np.exp(log_q)
    entropy, miss = -(y * log_p + (1 - y) * log_q), p * (1 - y) + q * y
    factor = miss**gamma * (alpha * y + (1 - alpha) * (1 - y) if np.all(alpha >= 0) else 1)
    factor = np.where(np.abs(miss) ** gamma > LARGEST_FACTOR, np.nan, factor)
    miss_derivative = np.where(miss != 0, p * q * (1 - 2 * y) / miss, 0)
    return factor * entropy, factor * (p * (1 - y) - q * y + gamma * entropy * miss_derivative)


def grad_reference(logits: np.ndarray, labels: np.ndarray, grad: np.ndarray, **attributes: float) -> np.ndarray:
    return exact(logits, labels, **attributes)[1] * grad.reshape(len(grad), -1)


PER_ELEMENT = Loss(
    inputs={"logits": vt.logits(maskable=False), "labels": vt.labels()},
    attributes={
        "alpha": vt.Attribute(0.25, maximum=1, run_time=(0, 1)),
        "gamma": vt.Attribute(2.0, 0, 32, run_time=(0, 32)),
    },
    is_per_element=True,
    value=Result(
        terms,
        reference=lambda logits, labels, **attributes: exact(logits, labels, **attributes)[0],
        scale=lambda **_: 1.0,
    ),
    gradient=Result(by_hand, grad_reference, scale=lambda grad, **_: np.abs(grad).reshape(len(grad), -1)),
)
PER_ROW = PER_ELEMENT.summed()

sigmoid_focal_loss = PER_ROW.forward()
sigmoid_focal_grad = PER_ROW.by_hand()
sigmoid_focal_ad = PER_ROW.by_autodiff()
sigmoid_focal_step = PER_ROW.step()
sigmoid_focal_terms = PER_ELEMENT.forward()
sigmoid_focal_terms_grad = PER_ELEMENT.by_hand()
