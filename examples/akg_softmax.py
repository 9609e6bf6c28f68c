"""A plain AKG DSL function with its NumPy reference: veritune tune examples/akg_softmax.py --shape 512,128"""

import numpy as np
from akg.ops.nn.ascend.softmax import Softmax


def compute(x):
    return Softmax(x, -1)


def reference(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)
