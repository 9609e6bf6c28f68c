"""Right ops with samplers. Their references refuse any value that the sampler does not draw."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

import veritune as vt
from veritune.reference import log_probabilities

SCORES = vt.logits(maskable=False)


def bins_reference(pred, target):
    assert target.min() >= 0 and target.max() <= 14.99 + 1e-6
    left, log_p, rows = target.astype(int), log_probabilities(pred), np.arange(len(pred))
    return -(log_p[rows, left] * (left + 1 - target) + log_p[rows, left + 1] * (target - left))


bins = vt.Op(
    program=lambda x, target: -vt.row_sum(vt.maximum(1 - abs(vt.class_index(x) - target), 0) * vt.log_softmax(x)),
    reference=bins_reference,
    inputs={"pred": SCORES, "target": vt.per_row(lambda rng, shape: rng.uniform(0, 14.99, shape))},
)


def entropy_reference(p, mask):
    assert p.min() > 0 and np.allclose(p.sum(1), 1, atol=1e-2) and set(mask) <= {0, 0.5}
    return -(p * np.log(p)).sum(1) * mask


entropy = vt.Op(
    program=lambda p, mask: -vt.row_sum(p * vt.log(p)) * mask,
    reference=entropy_reference,
    inputs={
        "p": vt.per_element(lambda rng, shape: rng.dirichlet(np.full(shape[1], 3.0), shape[0])),
        "mask": vt.per_row(lambda rng, shape: rng.choice([0, 0.5], shape)),
    },
)


def miss_reference(x):
    assert np.abs(x).max() <= 1
    return -np.expm1(log_probabilities(x * 20))


# 1 - p cancels, at a temperature that no value of the sampler's would show.
sharp_miss = vt.Op(
    program=lambda x: 1 - vt.exp(vt.log_softmax(x * 20)),
    reference=miss_reference,
    inputs={"x": vt.per_element(lambda rng, shape: rng.uniform(-1, 1, shape))},
)
has_a_pole = vt.Op(
    program=lambda p: 1 / (p * (1 - p)),
    reference=lambda p: 1 / (p * (1 - p)),
    inputs={"p": vt.per_element(lambda rng, shape: rng.uniform(0.02, 0.98, shape))},
)
gelu = vt.Op(
    program=lambda x: x * (0.5 + 0.5 * vt.erf(x * 0.5**0.5)),
    reference=lambda x: x * ndtr(x),
    inputs={"x": vt.per_element(lambda rng, shape: 3 * rng.standard_normal(shape))},
)


def near_the_log_prob(rng, shape, logits, labels):
    return log_probabilities(logits)[np.arange(len(logits)), labels.clip(0)] + rng.normal(0, 0.3, shape)


def clipped(log_prob, old, advantage, xp):
    ratio = xp.exp(xp.minimum(xp.maximum(log_prob - old, -20), 20))
    return xp.maximum(-advantage * ratio, -advantage * xp.minimum(xp.maximum(ratio, 0.8), 1.28))


policy = vt.Op(
    program=lambda x, y, old, advantage: clipped(vt.row_sum(vt.weighted(y, vt.log_softmax(x))), old, advantage, vt),
    reference=lambda x, y, old, advantage: clipped((y * log_probabilities(x)).sum(1), old, advantage, np),
    inputs={
        "logits": SCORES,
        "labels": vt.labels(),
        "old": vt.per_row(near_the_log_prob, dtype="float32"),
        "advantage": vt.per_row(lambda rng, shape: rng.normal(0, 1, shape), dtype="float32"),
    },
)
steps_at_a_sum = vt.Op(
    program=lambda a, b: vt.where(a * 3 + b > 1, 1.0, 0.0),
    reference=lambda a, b: (a * 3 + b > 1) * 1.0,
    inputs={"a": vt.per_element(), "b": vt.per_element()},
)
overflows_beyond_80 = vt.Op(
    program=lambda x: vt.row_sum(vt.exp(x) * vt.exp(-x)),
    reference=lambda x: np.ones_like(x).sum(1),
    inputs={"x": SCORES},
)
meant_for_a_range = replace(overflows_beyond_80, inputs={"x": vt.logits(within=29.99)})


def chain(x, xp, links):
    for link in range(links):
        x = xp.maximum(x * 0.99 + 0.01, -1 - link / 50) - 0.02
    return x


def chain_of(links):
    return vt.Op(
        program=lambda x: chain(x, vt, links), reference=lambda x: chain(x, np, links), inputs={"x": vt.per_element()}
    )


long_chain = chain_of(30)
row_peak = vt.Op(program=vt.row_max, reference=lambda x: x.max(1), inputs={"x": vt.per_element()})
