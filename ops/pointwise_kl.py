"""KL divergence as PyTorch defines it, term by term. With `log_target`, the target is log-probabilities too."""

from functools import partial

import numpy as np

import veritune as vt
from veritune import Value


def loss(log_probs: Value, target: Value, *, log_target: float) -> Value:
    if log_target:
        return vt.row_sum(vt.exp(target) * (target - log_probs))
    return vt.row_sum(target * (vt.log(vt.where(vt.equal(target, 0.0), 1.0, target)) - log_probs))


def step(log_probs: Value, target: Value, grad: Value, *, log_target: float) -> tuple[Value, Value]:
    return loss(log_probs, target, log_target=log_target), (vt.exp(target) if log_target else target) * -grad


def both_forms(target: np.ndarray, log_target: float) -> tuple[np.ndarray, np.ndarray]:
    """The target's probabilities and their logs, which are taken as 0 where the probability is."""
    return (np.exp(target), target) if log_target else (target, np.log(np.where(target == 0, 1, target)))


def loss_reference(log_probs: np.ndarray, target: np.ndarray, log_target: float) -> np.ndarray:
    p, log_p = both_forms(target, log_target)
    return (p * (log_p - log_probs)).sum(axis=-1)


def loss_scale(log_probs: np.ndarray, target: np.ndarray, log_target: float) -> np.ndarray:
    p, log_p = both_forms(target, log_target)
    return (np.abs(p) * (np.abs(log_p) + np.abs(log_probs))).sum(axis=-1)


def targets(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """A mix of probabilities, some of them 0, and of their logs. A negative probability must give NaN."""
    logs = -np.exp(rng.uniform(-8, 4, shape))
    form = rng.choice(3, shape[:1], p=[0.5, 0.4, 0.1])[:, None]
    return np.choose(form, [np.exp(logs), logs, np.where(logs < -1, 0, np.exp(logs))])


FORWARD = {
    "log_probs": vt.per_element(lambda rng, shape: -np.exp(rng.uniform(-8, 5, shape))),
    "target": vt.per_element(targets),
}
Pointwise = partial(vt.Op, attributes={"log_target": vt.Attribute(1, 0, 1)})

pointwise_kl_loss = Pointwise(
    program=loss, inputs=FORWARD, outputs=["loss"], reference=loss_reference, scale=loss_scale
)
pointwise_kl_step = Pointwise(
    program=step,
    inputs=FORWARD | {"grad": vt.per_row()},
    outputs=["loss", "d_log_probs"],
    reference=lambda x, target, grad, log_target: (
        loss_reference(x, target, log_target),
        -both_forms(target, log_target)[0] * grad[:, None],
    ),
    scale=lambda x, target, grad, log_target: (loss_scale(x, target, log_target), 0.0),
)
