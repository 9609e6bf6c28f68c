"""Reverse mode over the graph, for targets whose compiler has none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from veritune.lang.functions import equal, exp, row_sum, weighted, where
from veritune.lang.graph import COMPARISONS, Extent, Value, as_value, ordered, rewrite

# A sum of terms, by the labels that weight them (None for none). Holding the weight back until the end lets terms
# merge, keeps 0 * inf out of the result, and leaves one `weighted` whose work a target can skip.
_Adjoint = dict[Value | None, Value]


def resolve_gradients(roots: Sequence[Value]) -> list[Value]:
    """Replace every `gradient` node by the computation that it stands for, and drop the hints that guided it."""
    derived = rewrite(roots, lambda value: _reverse(*value.args) if value.op == "gradient" else value)
    return rewrite(derived, lambda value: value.args[0] if value.op == "with_slope" else value)


def differentiable_args(value: Value) -> tuple[Value, ...]:
    if value.op in ("with_slope", "nan_where"):
        return value.args[1:2]
    return () if value.op in (*COMPARISONS, "one_hot") else value.args


def dependants(result: Value, x: Value) -> set[Value]:
    """Return the nodes under `result` that have a derivative with respect to `x`."""
    found = {x}
    for value in ordered([result]):
        if not found.isdisjoint(differentiable_args(value)):
            found.add(value)
    return found


def _reverse(result: Value, x: Value, upstream: Value) -> Value:
    """Nothing is summed over the rows here: a per-class `x` gets each row's share of its gradient."""
    # Rows are independent, so a per-row upstream gradient can be applied once, at the end.
    per_row = result.extent == Extent.ROWS
    active = dependants(result, x)
    adjoints: dict[Value, _Adjoint] = defaultdict(dict)
    adjoints[result][None] = as_value(1.0) if per_row else upstream
    for value in reversed(ordered([result])):
        for weight, adjoint in adjoints[value].items() if value in active else ():
            for arg, arg_weight, term in _terms(value, weight, adjoint):
                if arg not in active:
                    continue
                if Extent.CLASSES in value.extent and Extent.CLASSES not in arg.extent:
                    arg_weight, term = None, _sum_over_classes(arg_weight, term, value)
                terms = adjoints[arg]
                terms[arg_weight] = terms[arg_weight] + term if arg_weight in terms else term
    total = as_value(0.0)
    for weight, term in adjoints[x].items():
        total = total + _apply(weight, term)
    total = total * upstream if per_row else total
    like = x if Extent.ROWS in x.extent else x + upstream
    return total if total.extent == like.extent else _repeated(total, like)


def _apply(weight: Value | None, term: Value) -> Value:
    if weight is None:
        return term
    # With the sign outside, both branches of a subtraction share one weighted term.
    return -weighted(weight, term.args[0]) if term.op == "neg" else weighted(weight, term)


def _sum_over_classes(weight: Value | None, term: Value, like: Value) -> Value:
    summand = _apply(weight, term)
    if summand.op == "neg":
        return -_sum_over_classes(None, summand.args[0], like)
    return row_sum(summand if summand.extent == Extent.FULL else _repeated(summand, like))


def _repeated(value: Value, like: Value) -> Value:
    """`value` at every position of `like`. A select has its condition's shape, and either branch will do."""
    condition_of_that_shape = equal(like, like)
    return where(condition_of_that_shape, value, value)


def _terms(value: Value, weight: Value | None, adjoint: Value) -> Iterator[tuple[Value, Value | None, Value]]:
    """Yield (argument, weight, term) for each path from `value` to an argument."""
    if value.op == "weighted":
        labels, x = value.args
        yield labels, weight, adjoint * x
        yield x, labels, _apply(weight, adjoint)
    else:
        for arg, term in _plain_terms(value, adjoint):
            yield arg, weight, term


def _plain_terms(value: Value, d: Value) -> list[tuple[Value, Value]]:
    match value.op, value.args:
        case "add", (a, b):
            return [(a, d), (b, d)]
        case "sub", (a, b):
            return [(a, d), (b, -d)]
        case "mul", (a, b):
            return [(a, d * b), (b, d * a)]
        case "div", (a, b):
            return [(a, d / b), (b, -(d * value / b))]
        case "neg", (a,):
            return [(a, -d)]
        case "abs", (a,):
            return [(a, where(a < 0, -d, where(a > 0, d, 0.0)))]
        case "exp" | "expm1", (a,):
            return [(a, d * exp(a))]
        case "log", (a,):
            return [(a, d / a)]
        case "log1p", (a,):
            return [(a, d / (1 + a))]
        case "sqrt", (a,):
            return [(a, d * 0.5 / value)]
        case "power", (a,):
            return [(a, d * value.number * a ** (value.number - 1))]
        case "maximum" | "minimum", (a, b):
            second = a < b if value.op == "maximum" else b < a
            return [(a, where(second, 0.0, d)), (b, where(second, d, 0.0))]
        case "where", (condition, a, b):
            return [(a, where(condition, d, 0.0)), (b, where(condition, 0.0, d))]
        case "max", (a,):
            return [(a, max_slope(value) * d)]
        case ("sum" | "shifted", (a,)) | ("nan_where", (_, a)):
            return [(a, d)]
        case "with_slope", (_, a, slope):
            return [(a, d * slope)]
    return []


def max_slope(top: Value) -> Value:
    """The derivative of a row's maximum, shared equally among ties."""
    ties = where(equal(top.args[0], top), 1.0, 0.0)
    return ties / row_sum(ties)
