"""Give a lifted graph the names that the op language has for what AKG's DSL must spell out.

The rules that save most work match on these: a power, a softmax's shift, and a term that labels weight.
"""

from collections.abc import Sequence

import numpy as np

from veritune.lang import functions as f
from veritune.lang.evaluate import evaluate
from veritune.lang.graph import Value, rewrite, topological_order
from veritune.lang.operations import Extent

_TRIAL_ROWS = 16


def recognised(results: Sequence[Value], labels: Value | None, classes: int) -> list[Value]:
    results = rewrite(results, _power)
    results = rewrite(results, lambda value: _weighted(value, labels)) if labels is not None else results
    shifted = rewrite(results, _shift)
    return shifted if shifted != results and _is_blind_to_its_shifts(shifted, classes) else results


def _power(value: Value) -> Value | None:
    match value:
        case Value("exp", (Value("log", (x,)),)):
            return x
        case Value("exp", (Value("neg", (Value("log", (x,)),)),)):
            return 1 / x
        case Value("exp", (Value("mul", (Value("log", (x,)), Value("constant") as exponent)),)):
            return x**exponent.number if exponent.number > 0 or exponent.number.is_integer() else None
    return None


def _weighted(value: Value, labels: Value) -> Value | None:
    if value.op == "sum" and value.args[0].op == "neg":
        return -f.row_sum(value.args[0].args[0])
    for factor, other in (value.args, value.args[::-1]) if value.op == "mul" else ():
        if factor is labels:
            return f.weighted(labels, other)
        if factor.op == "weighted" and factor.args[0] is labels:
            return f.weighted(labels, factor.args[1] * other)
    return None


def _shift(value: Value) -> Value | None:
    match value:
        case Value("sub", (x, Value("max", (same,)))) if same is x:
            return f.shifted(x)
    return None


def _is_blind_to_its_shifts(results: Sequence[Value], classes: int) -> bool:
    """Whether any other number would do as well as a row's maximum, as `shifted` requires. Tried on random rows."""
    forward = rewrite(results, lambda value: value.args[0] if value.op == "gradient" else None)
    values, rng = topological_order(forward), np.random.default_rng(0)
    shapes = {Extent.FULL: (_TRIAL_ROWS, classes), Extent.ROWS: (_TRIAL_ROWS,), Extent.CLASSES: (classes,)}
    inputs: dict[str, np.ndarray] = {
        str(x.detail): rng.uniform(0.1, 0.9, shapes.get(x.extent, (1,))) for x in values if x.op == "input"
    }
    inputs |= {str(x.args[0].detail): rng.integers(classes, size=_TRIAL_ROWS) for x in values if x.op == "one_hot"}
    further = {value: lambda x: x - x.max(axis=1, keepdims=True) - 0.25 for value in values if value.op == "shifted"}
    usual, moved = evaluate(forward, inputs), evaluate(forward, inputs, overrides=further)
    return all(np.allclose(usual[result], moved[result], rtol=1e-9, atol=1e-12) for result in forward)
