"""Interval arithmetic: the least and the greatest value that a node can have over the reals, whatever the inputs."""

import math
from weakref import WeakKeyDictionary

import numpy as np

from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import OPERATIONS

Bounds = tuple[float, float]
_ANY: Bounds = (-math.inf, math.inf)
_MONOTONIC = ("add", "sub", "mul", "neg", "exp", "maximum", "minimum")  # in each argument, while the others are fixed
_known: WeakKeyDictionary[Value, Bounds] = WeakKeyDictionary()


def bounds(root: Value) -> Bounds:
    """Return bounds that hold, though they may be loose."""
    for value in topological_order([root], stop=_known.__contains__):
        if value not in _known:
            _known[value] = _of_operation(value, [_known[arg] for arg in value.args])
    return _known[root]


def _of_operation(value: Value, args: list[Bounds]) -> Bounds:
    match value:
        case Value("constant") if not math.isnan(value.number):
            return value.number, value.number
        case Value("with_slope" | "frozen" | "spread" | "max" | "pick"):
            return args[0]
        case Value("sum", (Value("exp", (z,)),)) if is_shifted(z):
            return 1, math.inf
        case Value("mul", (a, b)) if a is b:
            return 0, math.inf
        case Value(op) if op in ("abs", "sqrt") or (op in ("sum", "power") and args[0][0] >= 0):
            return 0, math.inf
        case Value() if is_shifted(value):
            return -math.inf, 0
        case Value(op) if op in _MONOTONIC or (op in ("log", "div") and args[-1][0] > 0):
            with np.errstate(all="ignore"):
                corners = OPERATIONS[op].meaning(*np.meshgrid(*np.array(args, float)))
            corners = corners[~np.isnan(corners)]  # such as 0 * inf, which lies between the other corners
            return (corners.min(), corners.max()) if corners.size else _ANY
    return _ANY


def is_shifted(value: Value) -> bool:
    """Whether the value is a row less its maximum."""
    if value.op != "sub":
        return value.op == "shifted"
    row, top = value.args
    while top.op in ("frozen", "nan_where"):  # PyTorch's maximum comes wrapped in these
        top = top.args[-1]
    return top.op == "max" and top.args[0] is row
