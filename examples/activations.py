"""SwiGLU and exact GELU, each with its gradient."""

import numpy as np
from scipy.special import expit, ndtr

import veritune as vt


def gated(gate, up):
    return gate * vt.sigmoid(gate) * up


def gated_slopes(gate, up, grad):
    return grad * up * expit(gate) * (1 + gate * expit(-gate)), grad * gate * expit(gate)


def exact_gelu(x):
    return x * (0.5 + 0.5 * vt.erf(x * 0.5**0.5))


SCORES = vt.logits(maskable=False)  # reaches far into both tails

swiglu = vt.Op(
    program=gated,
    reference=lambda gate, up: gate * expit(gate) * up,
    inputs={"gate": SCORES, "up": vt.per_element()},
    outputs=["y"],
)
swiglu_grad = vt.Op(
    program=lambda gate, up, grad: tuple(vt.gradient(gated(gate, up), x, grad) for x in (gate, up)),
    reference=gated_slopes,
    inputs={"gate": SCORES, "up": vt.per_element(), "grad": vt.per_element()},
    outputs=["d_gate", "d_up"],
)
gelu = vt.Op(
    program=exact_gelu,
    reference=lambda x: x * ndtr(x),
    scale=lambda x: np.minimum(np.abs(x), 1),
    inputs={"x": SCORES},
    outputs=["y"],
)
gelu_grad = vt.Op(
    program=lambda x, grad: vt.gradient(exact_gelu(x), x, grad),
    reference=lambda x, grad: grad * (ndtr(x) + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)),
    scale=lambda x, grad: np.abs(grad),
    inputs={"x": SCORES, "grad": vt.per_element()},
    outputs=["dx"],
)
