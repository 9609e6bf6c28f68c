"""Stable programs with narrow samplers. Release 653bd25 saved a form of each that fails beyond them."""

import numpy as np
from scipy import special

import veritune as vt


def stable_softmax(x):
    e = vt.exp(x - vt.row_max(x))
    return e / vt.row_sum(e)


PROBABILITIES = vt.per_element(lambda rng, shape: rng.uniform(0.001, 1, shape))
softmax = vt.Op(
    program=stable_softmax,
    reference=lambda x: special.softmax(x, axis=-1),
    inputs={"x": vt.per_element(lambda rng, shape: 3 * rng.standard_normal(shape))},
)
log_likelihood = vt.Op(
    program=lambda p, q: vt.row_sum(vt.log(p) + vt.log(q)),
    reference=lambda p, q: (np.log(p) + np.log(q)).sum(-1),
    inputs={"p": PROBABILITIES, "q": PROBABILITIES},
)
