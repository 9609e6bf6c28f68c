"""Each ATen operation in the op language, with PyTorch's own choices at ties and kinks.

A function's positional parameters are the operation's first arguments, and its keyword ones are those of that name.
"""

import math
from collections.abc import Callable

from veritune.aten.steps import Step
from veritune.lang import functions as f
from veritune.lang.bounds import bounds
from veritune.lang.functions import detach, equal, where
from veritune.lang.graph import CLASS_NUMBERS, Value, as_value, full, node, per_row, topological_order
from veritune.lang.operations import Extent
from veritune.lang.special import erf, rounded, tanh, truncated
from veritune.lang.tracing import made_from, traced_classes

Meaning = Callable[..., Value]


def _number(condition: Value) -> Value:
    return where(condition, 1.0, 0.0)


def _truth(x: Value) -> Value:
    match x:
        case Value("where", (condition, Value("constant", _, 1), Value("constant", _, 0))):
            return condition
        case Value("where", (condition, Value("constant", _, 0), Value("constant", _, 1))):
            return ~condition
    return ~equal(x, 0.0)


def _like(value: Value, surrogate: Value) -> Value:
    """`value`, with the derivatives of `surrogate`."""
    return f.with_slope(value, surrogate, 1.0)


def _maximum(a: Value, b: Value) -> Value:
    return _like(_unless_nan(b, f.maximum(a, b)), where(a < b, b, where(b < a, a, (a + b) * 0.5)))


def _minimum(a: Value, b: Value) -> Value:
    return _like(_unless_nan(b, f.minimum(a, b)), where(b < a, b, where(a < b, a, (a + b) * 0.5)))


def _unless_nan(witness: Value, x: Value) -> Value:
    return x if witness.op == "constant" else f.nan_where(witness, x)


def _clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    x = x if low is None else _unless_nan(low, f.maximum(x, low))
    return x if high is None else _unless_nan(high, f.minimum(x, high))


def _between(x: Value, low: float, high: float) -> Value:
    """A clamp whose slope at its ends is 0."""
    return _like(f.minimum(f.maximum(x, low), high), where((x > low) & (x < high), x, 0.0))


def _power(base: Value, exponent: Value) -> Value:
    if exponent.op == "constant":
        if abs(exponent.number) == 0.5:
            return f.sqrt(base) if exponent.number > 0 else f.rsqrt(base)
        k = exponent.number
        return f.with_slope(_root(base, k), base, _root(base, k - 1) * k) if k % 1 else base**k
    if base.op == "constant" and base.number > 0:
        return f.exp(exponent * math.log(base.number))

    def plain(power: Value) -> Value:
        size = f.exp(power * f.log(where(equal(f.floor(power), power), abs(base), base)))
        return where(equal(power, 0.0), 1.0, where((base < 0) & _is_odd(power), -size, size))

    by_base = where(equal(exponent, 0.0), 0.0, exponent * plain(exponent - 1))
    by_exponent = where(equal(base, 0.0) & (exponent >= 0), 0.0, plain(exponent) * f.log(base))
    return _like(plain(exponent), base * detach(by_base) + exponent * detach(by_exponent))


def _root(base: Value, k: float) -> Value:
    """A fractional power. The language's own is 0 wherever its base is not positive."""
    if k < 0:
        return 1 / _root(base, -k)
    return base**k if bounds(base)[0] >= 0 else f.nan_where(f.sqrt(base), base**k)


def _xlogy(x: Value, y: Value) -> Value:
    by_x = where(equal(x, 0.0) & (y <= 0), 0.0, f.log(y))
    return _like(f.nan_where(y, f.weighted(x, f.log(y))), x * detach(by_x) + y * detach(x / y))


def _is_odd(x: Value) -> Value:
    return f.floor(x * 0.5) < x * 0.5


def _div(a: Value, b: Value, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None and a.op == "total" and all(x.op != "input" for x in topological_order([b])):
        return f.total(a.args[0] / b)  # so a mean waits for the row count, and shares a pass with its gradient
    if rounding_mode is None:
        return a / b if Extent.CLASSES in a.extent else node("div", a, b)  # so a flat row's mean is exact
    return f.floor(node("div", a, b)) if rounding_mode == "floor" else truncated(node("div", a, b))


def _has_sign(x: Value) -> Value:
    """Also of -0."""
    return (x < 0) | (1 / x < 0)


def _atan2(y: Value, x: Value) -> Value:
    quarter_turn = where(_has_sign(y), -math.pi / 2, math.pi / 2)
    is_steep = abs(y) > abs(x)
    rise, run = where(is_steep, x, y), where(is_steep, y, x)
    angle = f.atan(node("div", where(equal(run, 0.0), detach(rise), rise), where(equal(run, 0.0), 1.0, run)))
    return where(is_steep, quarter_turn - angle, where(_has_sign(x), angle + quarter_turn * 2, angle))


def _softplus(x: Value, *, beta: float, threshold: float) -> Value:
    smooth = f.softplus(x * beta) * (1 / beta)
    return smooth if threshold >= 20 else where(x * beta > threshold, x, smooth)  # from 20 on, float32 sees no step


def _elu(x: Value, *, alpha: float, scale: float, input_scale: float) -> Value:
    return where(x > 0, x * scale, f.expm1(f.minimum(x, 0.0) * input_scale) * (alpha * scale))


def _entropy_of_logits(x: Value, target: Value) -> Value:
    """The first form never cancels for targets of 0 and 1, and the second has no kink."""
    return _like(f.maximum(x, 0.0) - x * target + f.log1p(f.exp(-abs(x))), f.softplus(x) - x * target)


def _entropy(p: Value, target: Value) -> Value:
    log_p, log_miss = f.maximum(f.log(p), -100.0), f.maximum(f.log1p(-p), -100.0)
    by_p = (p - target) / f.maximum((1 - p) * p, 1e-12)
    by_target = f.log1p(-p) - f.log(p)
    return _like((target - 1) * log_miss - target * log_p, p * detach(by_p) + target * detach(by_target))


def _amax(x: Value) -> Value:
    return f.nan_where(f.row_sum(where(equal(x, x), 0.0, detach(x))), f.row_max(x))


def _argmax(x: Value) -> Value:
    is_top = equal(x, _amax(x)) | ~equal(x, x)
    return -f.row_max(where(is_top, -f.class_index(x), -float(f.class_count(x))))


def _prod(x: Value) -> Value:
    """Through logarithms. One zero is kept as a factor, since the product has a slope there."""
    is_zero = equal(x, 0.0)
    size = f.exp(f.row_sum(f.log(where(is_zero, 1.0, abs(x)))))
    others, zeros = where(_is_odd(f.row_sum(_number(x < 0))), -size, size), f.row_sum(_number(is_zero))
    return where(zeros < 1, others, where(zeros < 2, others * f.row_sum(where(is_zero, x, 0.0)), 0.0))


def _norm(x: Value, *, ord: float) -> Value:
    """A fractional power has the slope 0 at 0, as PyTorch's norms do."""
    return f.row_sum(x * x if ord == 2 else abs(x) ** ord) ** (1 / ord)


def _gather(x: Value, ids: Value, *, in_parts: bool = True) -> Value:
    """An id that is out of range takes the nearest class."""
    match x:
        case Value("sub", (along, per_row)) if in_parts and Extent.CLASSES not in per_row.extent:  # a log-softmax
            return _gather(along, ids) - per_row
    nearest = f.minimum(f.maximum(ids, 0.0), f.class_count(x) - 1.0)
    return f.row_sum(where(equal(f.class_index(x), nearest), x, 0.0))


def _widened(x: Value, *, width: int) -> Value:
    """A value that was broadcast along the classes, for an operation that goes along them."""
    if Extent.CLASSES in x.extent:
        return x
    return full(x) if width == traced_classes() else f.concat([x] * width)


ELEMENTWISE: dict[str, Meaning] = {
    "add": lambda a, b, *, alpha: a + b * alpha,
    "sub": lambda a, b, *, alpha: a - b * alpha,
    "mul": lambda a, b: a * b,
    "div": _div,
    "neg": lambda x: -x,
    "abs": lambda x: abs(x),
    "reciprocal": lambda x: 1 / x,
    "pow": _power,
    "sqrt": f.sqrt,
    "rsqrt": f.rsqrt,
    "exp": f.exp,
    "expm1": f.expm1,
    "log": f.log,
    "log1p": f.log1p,
    "log2": lambda x: f.log(x) * (1 / math.log(2)),
    "log10": lambda x: f.log(x) * (1 / math.log(10)),
    "xlogy": _xlogy,
    "sin": f.sin,
    "cos": f.cos,
    "tan": lambda x: f.sin(x) / f.cos(x),
    "atan": f.atan,
    "atan2": _atan2,
    "tanh": tanh,
    "erf": erf,
    "sigmoid": f.sigmoid,
    "log_sigmoid": lambda x: -f.softplus(-x),
    "softplus": _softplus,
    "relu": lambda x: _like(f.maximum(x, 0.0), where(x > 0, x, 0.0)),
    "elu": _elu,
    "hardtanh": lambda x, *, min_val, max_val: _between(x, min_val, max_val),
    "hardsigmoid": lambda x: (_between(x, -3.0, 3.0) + 3) * (1 / 6),
    "maximum": _maximum,
    "minimum": _minimum,
    "clamp": _clamp,
    "where": lambda condition, a, b: where(_truth(condition), a, b),
    "binary_cross_entropy_with_logits": _entropy_of_logits,
    "binary_cross_entropy": _entropy,
}
# These pass no gradient on.
STEPWISE: dict[str, Meaning] = {
    "detach": detach,
    "floor": f.floor,
    "ceil": lambda x: -f.floor(-x),
    "trunc": truncated,
    "round": rounded,
    "sign": lambda x: where(x > 0, 1.0, where(x < 0, -1.0, 0.0)),
    "lt": lambda a, b: _number(a < b),
    "le": lambda a, b: _number(a <= b),
    "gt": lambda a, b: _number(a > b),
    "ge": lambda a, b: _number(a >= b),
    "eq": lambda a, b: _number(equal(a, b)),
    "ne": lambda a, b: _number(~equal(a, b)),
    "isnan": lambda x: _number(~equal(x, x)),
    "isinf": lambda x: _number(equal(abs(x), math.inf)),
    "logical_not": lambda x: _number(~_truth(x)),
    "logical_and": lambda a, b: _number(_truth(a) & _truth(b)),
    "logical_or": lambda a, b: _number(_truth(a) | _truth(b)),
    "logical_xor": lambda a, b: _number((_truth(a) & ~_truth(b)) | (~_truth(a) & _truth(b))),
}
ROW_REDUCTIONS: dict[str, Meaning] = {
    "sum": f.row_sum,
    "amax": _amax,
    "amin": lambda x: -_amax(-x),
    "argmax": _argmax,
    "argmin": lambda x: _argmax(-x),
    "prod": _prod,
    "logsumexp": f.logsumexp,
    "linalg_vector_norm": _norm,
}
ALONG_ROWS: dict[str, Meaning] = {"_log_softmax": f.log_softmax, "_softmax": lambda x: f.exp(f.log_softmax(x))}
# The lifter makes these of operations that name an axis or a shape.
_OWN: dict[str, Meaning] = {
    "true_div": lambda a, b: node("div", a, b),
    "widened": _widened,
    "class_index": lambda *, width: CLASS_NUMBERS[:width],
    "slice": lambda x, *, start, stop, step: x[..., start] if start + step >= stop else x[..., start:stop:step],
    "cat": lambda *parts: f.concat(parts),
    "gather": _gather,
    "labelled": lambda x, ids: f.row_sum(f.weighted(node("one_hot", ids, detail=float(traced_classes())), x)),
    "count": lambda x: f.row_sum(full(x)) if Extent.CLASSES in x.extent else x,
    "column_sum": lambda x: f.column_sum(full(x)),
    "total": lambda x: f.total(x if Extent.ROWS in x.extent else per_row(x)),
}
_ALL = ELEMENTWISE | STEPWISE | ROW_REDUCTIONS | ALONG_ROWS | _OWN


def apply(step: Step, *operands: Value | None) -> Value:
    with made_from(step.node and step.node.meta.get("origin")):
        return as_value(_ALL[step.op](*operands, **step.options))
