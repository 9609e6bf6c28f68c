"""The functions that a program may call. docs/writing-an-op.md lists them."""

from collections.abc import Sequence

from veritune.errors import InputError
from veritune.lang.graph import CLASS_NUMBERS, Operand, Value, as_value, leaf, node, topological_order
from veritune.lang.operations import Extent
from veritune.lang.tracing import traced_classes


def exp(x: Operand) -> Value:
    return node("exp", x)


def expm1(x: Operand) -> Value:
    return node("expm1", x)


def log(x: Operand) -> Value:
    return node("log", x)


def log1p(x: Operand) -> Value:
    return node("log1p", x)


def sqrt(x: Operand) -> Value:
    return node("sqrt", x)


def rsqrt(x: Operand) -> Value:
    return 1 / sqrt(x)


def floor(x: Operand) -> Value:
    return node("floor", x)


def sin(x: Operand) -> Value:
    return node("sin", x)


def cos(x: Operand) -> Value:
    return node("cos", x)


def atan(x: Operand) -> Value:
    return node("atan", x)


def maximum(a: Operand, b: Operand) -> Value:
    return node("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return node("minimum", a, b)


def equal(a: Operand, b: Operand) -> Value:
    return node("equal", a, b)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return node("where", condition, chosen, otherwise)


def row_sum(x: Value) -> Value:
    return node("sum", x)


def row_max(x: Value) -> Value:
    return node("max", x)


def class_count(x: Value) -> int:
    """The length of a row of `x`. It is a plain number, so `if` works on it."""
    if not isinstance(x, Value) or Extent.CLASSES not in x.extent:
        raise InputError("class_count needs a value of shape (rows, classes) or (classes,)")
    return x.width or traced_classes()


def class_index(x: Value) -> Value:
    """0, 1, 2 ... along a row of `x`."""
    if not isinstance(x, Value) or Extent.CLASSES not in x.extent:
        raise InputError("class_index needs a value of shape (rows, classes) or (classes,)")
    return CLASS_NUMBERS if x.width is None else leaf("part_index", "", Extent.CLASSES, x.width)


def concat(parts: Sequence[Operand]) -> Value:
    """Join parts of a row and per-row values, in this order, into a row."""
    if not isinstance(parts, list | tuple) or not parts:
        raise InputError("concat takes a list, as in concat([x[:, 1:], x[:, 0]])")
    return node("concat", *parts)


def row_mean(x: Value) -> Value:
    return row_sum(x) * (1 / class_count(x))


def column_sum(x: Value) -> Value:
    """The sum over the rows, giving one value per class."""
    return node("column_sum", x)


def total(x: Value) -> Value:
    """The sum of everything, as one number."""
    if not isinstance(x, Value) or not x.extent:
        raise InputError("total needs a value of shape (rows, classes), (rows,) or (classes,)")
    if x.width is not None or x.extent == Extent.CLASSES:
        x = row_sum(x)
    return node("total", x) if x.extent else x


def weighted(labels: Value, x: Operand) -> Value:
    """`labels * x`, but 0 wherever the label is 0, whatever `x` is there. A target may skip `x` for those."""
    return node("weighted", labels, x)


def shifted(x: Value) -> Value:
    """`x` less a number near its row's maximum, for results that do not depend on that number, such as a softmax."""
    return node("shifted", x)


def nan_where(witness: Value, x: Value) -> Value:
    """`x`, or NaN where `witness` is NaN: keeps a bad row visible when `weighted` would hide it."""
    return node("nan_where", witness, x)


def with_slope(value: Value, x: Value, slope: Operand) -> Value:
    """`value`, differentiated as a function of `x` alone, with the derivative `slope`."""
    return node("with_slope", value, x, slope)


def detach(x: Operand) -> Value:
    """`x`, with no gradient."""
    x = as_value(x)
    return x if x.op in ("constant", "frozen") else node("frozen", x)


def gradient(result: Value, x: Value, upstream: Operand = 1.0) -> Value:
    """The derivative of `sum(upstream * result)` with respect to the argument `x`, by the target's autodiff."""
    if x.op != "input":
        raise InputError("gradient() is taken with respect to a floating-point argument, or dense labels")
    upstream = as_value(upstream)
    if upstream.extent and (upstream.extent, upstream.width) != (result.extent, result.width):
        raise InputError("the upstream gradient must have the shape of the result, or be one number")
    if result.width is not None:
        return gradient(row_sum(result * detach(upstream)), x)
    if Extent.ROWS not in result.extent or any(
        value.op in ("column_sum", "total") for value in topological_order([result])
    ):
        return node("whole_gradient", result, x, upstream)
    by_row = node("gradient", result, x, upstream)
    return column_sum(by_row) if x.extent == Extent.CLASSES else by_row


def softmax_total(logits: Value) -> Value:
    """The softmax's denominator, up to the shift. It is NaN for a row that holds NaN."""
    return row_sum(exp(shifted(logits)))


def log_softmax(logits: Value) -> Value:
    return shifted(logits) - log(softmax_total(logits))


def logsumexp(x: Value) -> Value:
    """`log(row_sum(exp(x)))` without overflow. It shares its exponentials with `log_softmax(x)`."""
    top, log_total = row_max(x), log(softmax_total(x))
    shift = top - row_max(shifted(x))
    is_finite = equal(top * 0.0, 0.0)
    return with_slope(where(is_finite, shift + log_total, top), log_total, 1.0)


def sigmoid(x: Value) -> Value:
    value = exp(minimum(x, 0.0)) / (1 + exp(-abs(x)))
    return with_slope(value, x, value * (exp(minimum(-x, 0.0)) / (1 + exp(-abs(x)))))


def softplus(x: Value) -> Value:
    return with_slope(maximum(x, 0.0) + log1p(exp(-abs(x))), x, sigmoid(x))
