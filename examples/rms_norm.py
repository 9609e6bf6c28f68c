"""RMSNorm, and its gradients for both the input and the per-class weight."""

import numpy as np

import veritune as vt


def forward(x, weight, *, epsilon):
    return x * (1 / vt.sqrt(vt.row_mean(x * x) + epsilon)) * weight


def backward(x, weight, grad, *, epsilon):
    y = forward(x, weight, epsilon=epsilon)
    return vt.gradient(y, x, grad), vt.gradient(y, weight, grad)


def rms(x, epsilon):
    return np.sqrt((x**2).mean(axis=-1, keepdims=True) + epsilon)


def backward_reference(x, weight, grad, *, epsilon):
    unit, pull = x / rms(x, epsilon), grad * weight
    return (pull - unit * (pull * unit).mean(axis=-1, keepdims=True)) / rms(x, epsilon), (grad * unit).sum(axis=0)


INPUTS = {"x": vt.logits(maskable=False), "weight": vt.per_class()}
EPSILON = {"epsilon": vt.Attribute(1e-6, minimum=1e-12)}

rms_norm = vt.Op(
    program=forward,
    reference=lambda x, weight, epsilon: x / rms(x, epsilon) * weight,
    inputs=INPUTS,
    outputs=["y"],
    attributes=EPSILON,
)
rms_norm_grad = vt.Op(
    program=backward,
    reference=backward_reference,
    inputs=INPUTS | {"grad": vt.per_element()},
    outputs=["dx", "d_weight"],
    attributes=EPSILON,
)
