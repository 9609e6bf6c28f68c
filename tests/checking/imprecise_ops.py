"""Ops that are right over the reals and fail in a kernel's arithmetic, each beside a form that holds."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logsumexp, ndtr

import veritune as vt
from veritune import reference as ref

ANY = {"x": vt.per_element()}
PAIR = {"a": vt.per_element(), "b": vt.per_element()}


def one_pass_variance(x):
    mean = vt.row_mean(x)
    return vt.row_mean(x * x) - mean * mean


def two_pass_variance(x):
    return vt.row_mean((x - vt.row_mean(x)) ** 2)


def short_erf(x):
    """Its error is 4e-6."""
    square = vt.minimum(x * x, 3.4**2)
    above = ((square + 58.8097892) * square + 214.064990) * square + 1548.53080
    below = ((square + 10.4224817) * square + 51.6611049) * square + 109.555350
    return vt.maximum(vt.minimum(above / below * 0.0798302115 * x, 1), -1)


def norm(variance):
    return lambda x: (x - vt.row_mean(x)) / vt.sqrt(variance(x) + 1e-5)


def deviation(x):
    return np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) / deviation(x)


def norm_gradient(x, g):
    unit = normalised(x)
    return (g - g.mean(-1, keepdims=True) - unit * (g * unit).mean(-1, keepdims=True)) / deviation(x)


two_pass_norm = vt.Op(program=norm(two_pass_variance), reference=normalised, inputs=ANY)
one_pass_norm = replace(two_pass_norm, program=norm(one_pass_variance))
one_pass_norm_of_scores = replace(one_pass_norm, inputs={"x": vt.logits(maskable=False)})
two_pass_norm_grad = vt.Op(
    program=lambda x, g: vt.gradient(norm(two_pass_variance)(x), x, g),
    reference=norm_gradient,
    inputs=ANY | {"g": vt.per_element()},
)
as_careless_as_its_reference = vt.Op(
    program=one_pass_variance, reference=lambda x: (x * x).mean(-1) - x.mean(-1) ** 2, inputs=ANY
)
expanded_square = vt.Op(
    program=lambda a, b: a * a - 2 * a * b + b * b, reference=lambda a, b: (a - b) ** 2, inputs=PAIR
)
naive_logsumexp = vt.Op(
    program=lambda x: vt.log(vt.row_sum(vt.exp(x)) * 2), reference=lambda x: logsumexp(x, -1, b=2), inputs=ANY
)
cosine_distance = vt.Op(
    program=lambda a, b: 1 - vt.row_sum(a * b) / vt.sqrt((vt.row_sum(a * a) + 1e-8) * (vt.row_sum(b * b) + 1e-8)),
    reference=lambda a, b: 1 - (a * b).sum(-1) / np.sqrt(((a * a).sum(-1) + 1e-8) * ((b * b).sum(-1) + 1e-8)),
    inputs=PAIR,
)
gelu_with_no_scale = vt.Op(
    program=lambda x: x * (0.5 + 0.5 * vt.erf(x * 0.5**0.5)), reference=lambda x: x * ndtr(x), inputs=ANY
)
gelu_with_a_short_erf = replace(gelu_with_no_scale, program=lambda x: x * (0.5 + 0.5 * short_erf(x * 0.5**0.5)))
# No drawn row has a near 3 * b, where this cancels.
cancels_off_the_diagonal = vt.Op(
    program=lambda a, b: vt.row_sum(a * a - 6 * a * b + 9 * b * b),
    reference=lambda a, b: ((a - 3 * b) ** 2).sum(-1),
    inputs=PAIR,
)
class_totals = vt.Op(program=lambda x: vt.column_sum(vt.sigmoid(x)), reference=lambda x: expit(x).sum(0), inputs=ANY)
wide_class_totals = replace(class_totals, output_dtype="float32")
row_totals = vt.Op(program=lambda x: vt.row_sum(vt.sigmoid(x)), reference=lambda x: expit(x).sum(-1), inputs=ANY)


def clamped_gradient(x, y, grad):
    return (vt.exp(vt.maximum(vt.log_softmax(x), -30.0)) * vt.row_sum(y) - y) * grad


clamps_log_p = vt.Op(
    program=clamped_gradient,
    reference=lambda x, y, grad: ref.focal_gradient(x, y, grad, 0),
    inputs={"logits": vt.logits(), "labels": vt.labels(), "grad": vt.per_row()},
)
