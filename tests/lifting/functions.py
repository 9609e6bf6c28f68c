"""AKG functions as a team writes them, with their declarations."""

import akg
import numpy as np
from akg import topi, tvm
from akg.ops.math.ascend import floordiv

import veritune as vt
from veritune import reference as ref


def focal(prediction, labels, gamma, name="loss"):
    """Three axes, a reshape and back, casts, and a power spelled with exp and log."""
    batch, boxes, classes = map(int, prediction.shape)
    x = topi.reshape(topi.cast(prediction, "float32"), (batch * boxes, classes))
    z = topi.subtract(x, topi.max(x, axis=1, keepdims=True))
    log_p = topi.reshape(topi.subtract(z, topi.log(topi.sum(topi.exp(z), axis=1, keepdims=True))), prediction.shape)
    weight = tvm.compute(log_p.shape, lambda *i: tvm.exp(tvm.log(1 - tvm.exp(log_p(*i))) * gamma))
    terms = tvm.compute(log_p.shape, lambda *i: -1 * labels(*i).astype("float32") * weight(*i) * log_p(*i))
    return topi.cast(topi.sum(terms, axis=-1), prediction.dtype), {"enable_auto_inline": False}


def focal_derived(head, prediction, labels, gamma):
    return akg.differentiate(focal(prediction, labels, gamma)[0], [prediction], head)[0]


def _picked(x, ids):
    k = tvm.reduce_axis((0, x.shape[1]), "k")
    top = topi.max(x, axis=1)
    total = tvm.compute(ids.shape, lambda r: tvm.sum(tvm.exp(x[r, k] - top[r]), axis=k))
    loss = tvm.compute(ids.shape, lambda r: tvm.log(total[r]) + (top[r] - x[r, ids[r]]))
    hit = tvm.compute(x.shape, lambda r, c: (ids[r] == c).astype(x.dtype))
    return loss, tvm.compute(x.shape, lambda r, c: tvm.exp(x[r, c] - top[r]) / total[r] - hit[r, c])


def _mixed(x, scale, bias):
    """Per-row and per-class inputs of one length, a transpose and back, selects, rounding, and sums both ways."""
    across = tvm.compute((x.shape[1], x.shape[0]), lambda c, r: x[r, c] * scale[r] + bias[c] * c)
    inside = tvm.compute(x.shape, lambda r, c: tvm.all(across[c, r] > -1, tvm.any(x[r, c] < 0, x[r, c] >= 1)))
    y = tvm.compute(x.shape, lambda r, c: tvm.expr.Select(inside[r, c], across[c, r], tvm.round(x[r, c] * 2)))
    return y, topi.min(y, axis=1, keepdims=True), topi.sum(topi.abs(y), axis=0)


def _mixed_reference(x, scale, bias):
    across = x * scale[:, None] + bias * np.arange(len(bias))
    y = np.where((across > -1) & ((x < 0) | (x >= 1)), across, np.round(x * 2))
    return y, y.min(axis=1, keepdims=True), np.abs(y).sum(axis=0)


def _quarters(rng, shape):
    return [rng.integers(-8, 8, size) / 4 for size in (shape, shape[0], shape[1])]


def _step(weight, grad, rate):
    """An optimiser's update, with a rate that is a tensor of one element."""
    return tvm.compute(weight.shape, lambda *i: weight(*i) - rate[0] * grad(*i), "updated")


def _tests(x, chosen):
    return (
        tvm.compute(x.shape, lambda *i: tvm.all(chosen(*i), x(*i) < 1)),
        tvm.compute(x.shape, lambda *i: tvm.floor(x(*i) * 4).astype("int32")),
    )


def _centred(x):
    """Sums over the rows that are computed with, and one class of a row."""
    centred = topi.subtract(x, topi.divide(topi.sum(x, axis=0), x.shape[0].astype(x.dtype)))
    spans = tvm.compute((x.shape[0],), lambda r: tvm.abs(x[r, 2] - x[r, 0]))
    return centred, topi.sum(spans, keepdims=True)


def _bias_gradient(head):
    x, bias = tvm.placeholder(head.shape, head.dtype), tvm.placeholder((head.shape[1],), head.dtype)
    return akg.differentiate(topi.add(x, bias), [bias], head)[0]


def _log_sum_exp(x):
    top = topi.max(x, axis=1, keepdims=True)
    return topi.add(top, topi.log(topi.sum(topi.exp(topi.subtract(x, top)), axis=1, keepdims=True)))


def _decayed(x):
    """`akg.lang` asks which chip it writes for, and some have no float32 exp."""
    return topi.multiply(akg.lang.ascend.vexp(x), x)


def _quotients(x, divisor):
    """AKG's own, by a value per row, whose reciprocal would be cheaper but not exact."""
    return floordiv.floor_div(x, topi.reshape(divisor, (divisor.shape[0], 1)))


def _multiples(rng, shape):
    divisor = np.arange(1.0, shape[0] + 1)
    return divisor[:, None] * rng.integers(-9, 9, shape), divisor


def _roots(x):
    return tvm.compute(x.shape, lambda *i: tvm.power(x(*i), tvm.const(-0.5, x.dtype)))


def _long(x):
    for _ in range(600):
        x = tvm.compute(x.shape, lambda *i, x=x: tvm.abs(x(*i)))
    return x


def _elementwise(read):
    return vt.AkgOp(compute=lambda x: tvm.compute(x.shape, lambda r, c: read(x, r, c), "moved"), reference=lambda x: x)


_LOSS = {"x": vt.logits(), "y": vt.labels()}
loss = vt.AkgOp(compute=focal, reference=ref.focal_loss, inputs=_LOSS, attributes={"gamma": vt.GAMMA})
derived = vt.AkgOp(
    compute=focal_derived,
    reference=lambda grad, x, y, gamma: ref.focal_gradient(x, y, grad, gamma),
    inputs={"grad": vt.per_row(lambda rng, shape: rng.uniform(-1, 1, shape)), **_LOSS},
    attributes={"gamma": vt.GAMMA},
)
picked = vt.AkgOp(
    compute=_picked,
    reference=lambda x, y: (-(y * ref.log_probabilities(x)).sum(axis=1), np.exp(ref.log_probabilities(x)) - y),
    inputs=_LOSS,
)
mixed = vt.AkgOp(compute=_mixed, reference=_mixed_reference, inputs=_quarters)
step = vt.AkgOp(
    compute=_step,
    reference=lambda weight, grad, rate: weight - rate * grad,
    inputs=lambda rng, shape: (rng.normal(size=shape), rng.normal(size=shape), rng.uniform(size=1)),
)
tests = vt.AkgOp(
    compute=_tests,
    reference=lambda x, chosen: (chosen & (x < 1), np.floor(x * 4).astype(int)),
    inputs=lambda rng, shape: (rng.normal(size=shape), rng.normal(size=shape) > 0),
)
centred = vt.AkgOp(
    compute=_centred, reference=lambda x: (x - x.mean(axis=0), np.abs(x[:, 2] - x[:, 0]).sum(keepdims=True))
)
bias_gradient = vt.AkgOp(compute=_bias_gradient, reference=lambda head: head.sum(axis=0))
log_sum_exp = vt.AkgOp(compute=_log_sum_exp, reference=lambda x: np.log(np.exp(x).sum(axis=1)))
decayed = vt.AkgOp(compute=_decayed, reference=lambda x: np.exp(x) * x)
floor_div = vt.AkgOp(compute=_quotients, reference=lambda x, d: (x // d[:, None]).astype(int), inputs=_multiples)
roots = vt.AkgOp(compute=_roots, reference=lambda x: x**-0.5)
long = vt.AkgOp(compute=_long, reference=lambda x: np.abs(x))
doubled = _elementwise(lambda x, r, c: x[r, c] * 2)

mirrored = _elementwise(lambda x, r, c: x[r, x.shape[1] - 1 - c])
one_stray = _elementwise(lambda x, r, c: x[r - (r * 8 + c) % 4000 // 3999, c])
by_row_number = _elementwise(lambda x, r, c: x[r, c] * r)
counted = _elementwise(lambda x, r, c: tvm.popcount(x[r, c].astype("uint32")).astype(x.dtype))
column_maximum = vt.AkgOp(compute=lambda x: topi.max(x, axis=0), reference=lambda x: x.max(axis=0))


def _of_integers(formula):
    """Its own draws are small, so no check would see that a large integer is rounded."""
    return vt.AkgOp(
        compute=lambda x, y: tvm.compute(x.shape, lambda *i: formula(x(*i), y(*i)).astype("float16")),
        reference=lambda x, y: x * 1.0,
        inputs=lambda rng, shape: list(rng.integers(1, 99, (2, *shape), "int32")),
    )


remainder = _of_integers(lambda x, y: x % 7)
quotient = _of_integers(lambda x, y: x // y)
difference = _of_integers(lambda x, y: x * 2 - y)
late = _of_integers(lambda x, y: x > 2**30)
only_rounded = _of_integers(lambda x, y: tvm.max(x * y + 1, (x > 5).astype("int32") + (y > 5).astype("int32") % 2))
