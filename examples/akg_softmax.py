"""A plain AKG DSL function with its NumPy reference: veritune tune examples/akg_softmax.py --shape 512,128"""

import numpy as np
from akg import tvm


def compute(x):
    rows, classes = x.shape
    j, k = tvm.reduce_axis((0, classes), "j"), tvm.reduce_axis((0, classes), "k")
    top = tvm.compute((rows, 1), lambda r, _: tvm.max(x[r, j], axis=j), "top")
    shift = tvm.compute((rows, 1), lambda r, c: top[r, c].astype("float32"), "shift")
    e = tvm.compute(x.shape, lambda r, c: tvm.exp(x[r, c].astype("float32") - shift[r, 0]), "e")
    total = tvm.compute((rows, 1), lambda r, _: tvm.sum(e[r, k], axis=k), "total")
    out = tvm.compute(x.shape, lambda r, c: (e[r, c] / total[r, 0]).astype(x.dtype), "out")
    return out, {"enable_auto_inline": False}


def reference(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)
