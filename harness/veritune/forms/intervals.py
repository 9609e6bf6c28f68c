"""Prove by interval arithmetic that a graph stays finite in float32, for many boxes of inputs at once."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from veritune.lang.bounds import is_shifted
from veritune.lang.evaluate import apply
from veritune.lang.graph import Value, topological_order

Interval = tuple[np.ndarray, np.ndarray]  # the least and the greatest value, in each box
_FLOAT32 = np.finfo(np.float32)
# These are monotonic in each argument, so their extremes lie at the corners of a box.
_MONOTONIC = {"add", "sub", "mul", "neg", "exp", "expm1", "log", "log1p", "sqrt", "atan", "floor", "weighted"}
_MONOTONIC |= {"maximum", "minimum", "frozen", "with_slope"}


def largest_values(roots: Sequence[Value], boxes: Mapping[str, Interval], classes: int) -> np.ndarray:
    """Bound the magnitude of every value in the graph, in each box. The bound is infinite where none is proved."""
    known: dict[Value, Interval] = {}
    largest = np.zeros(1)
    with np.errstate(all="ignore"):
        for value in topological_order(roots):
            low, high = boxes[str(value.detail)] if value.op == "input" else _interval(value, known, classes)
            # What underflows becomes 0, so that a logarithm or a quotient of it is unbounded.
            known[value] = low * (np.abs(low) >= _FLOAT32.tiny), high * (np.abs(high) >= _FLOAT32.tiny)
            largest = np.maximum(largest, np.maximum(-low, high))
    return np.where(largest <= _FLOAT32.max, largest, np.inf)


def _interval(value: Value, known: Mapping[Value, Interval], classes: int) -> Interval:
    args = [known[arg] for arg in value.args]
    if is_shifted(value):
        return args[0][0] - args[0][1], np.zeros(1)
    match value:
        case Value("constant"):
            return _hull(value.number)
        case Value("class_numbers"):
            return _hull(0, classes)
        case Value("one_hot" | "less" | "less_equal" | "equal"):
            return _hull(0, 1)
        case Value("sin" | "cos"):
            return _hull(-1, 1)
        case Value("max" | "class_max" | "pick" | "spread" | "column_sum"):  # a sum over rows is judged by its terms
            return args[0]
        case Value("sum", (Value("exp", (exponent,)),)) if is_shifted(exponent):
            return _hull(1, classes)
        case Value("sum" | "class_sum" | "total"):
            return args[0][0] * classes, args[0][1] * classes
        case Value("where"):
            return _hull(*args[1], *args[2])
        case Value("nan_where"):
            return args[1]
        case Value("unless_ignored"):
            return _hull(0, *args[1])
        case Value("placed"):
            return _hull(0, *itertools.chain(*args))
        case Value("mul", (a, b)) if a is b:
            return _hull(*(end * end for end in _ends_and_zero(args[0])))
        case Value("abs" | "power"):
            return _hull(*(apply(value, [end], classes) for end in _ends_and_zero(args[0])))
        case Value("div", (a, b)) if _is_share(a, b, known):
            return _hull(0, 1)
        case Value("mul", (a, b)) if _is_share(a, _inverse(b), known) or _is_share(b, _inverse(a), known):
            return _hull(0, 1)
        case Value("div"):
            return _hull(*(a / b for a in args[0] for b in _ends_and_zero(args[1])))
        case Value(op) if op in _MONOTONIC:
            return _hull(*(apply(value, corner, classes) for corner in itertools.product(*args)))
    return _hull(-np.inf, np.inf)


def _is_share(part: Value, whole: Value | None, known: Mapping[Value, Interval]) -> bool:
    """Whether `whole` is `part` plus something positive, as in a sigmoid. Intervals alone lose that link."""
    if whole is None or whole.op != "add" or part not in whole.args:
        return False
    rest = whole.args[whole.args[0] is part]
    return bool((known[part][0] >= 0).all() and (known[rest][0] > 0).all())


def _inverse(value: Value) -> Value | None:
    return value.args[1] if value.op == "div" and value.args[0].is_constant(1) else None


def _ends_and_zero(interval: Interval) -> tuple[np.ndarray, ...]:
    """The ends of an interval, and its point that is nearest to 0."""
    return *interval, np.clip(0, *interval)


def _hull(*points: np.ndarray | float) -> Interval:
    stacked = np.array(np.broadcast_arrays(*map(np.atleast_1d, points)), np.float64)
    return stacked.min(axis=0), stacked.max(axis=0)
