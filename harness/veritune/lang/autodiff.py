"""Reverse mode over the graph, for targets whose compiler has none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from veritune.lang.functions import column_sum, equal, row_sum, total, weighted, where
from veritune.lang.graph import Value, as_value, full, node, per_row, rewrite, topological_order
from veritune.lang.operations import OPERATIONS, Extent
from veritune.lang.tracing import made_from

# A sum of terms, by the labels that weight them (None for none). Holding the weight back until the end lets terms
# merge, keeps 0 * inf out of the result, and leaves one `weighted` whose work a target can skip.
_Adjoint = dict[Value | None, Value]


def resolve_gradients(roots: Sequence[Value]) -> list[Value]:
    """Replace every `gradient` node by the computation that it stands for, and drop the hints that guided it."""
    derived = rewrite(roots, lambda value: _reverse(value) if value.op in ("gradient", "whole_gradient") else value)
    return rewrite(derived, lambda value: value.args[0] if value.op == "with_slope" else value)


def argument_gradients(value: Value, derivative: Value) -> list[tuple[Value, Value]]:
    """Return each argument that has a share of the result's `derivative`, with that share."""
    rule = OPERATIONS[value.op].derivative if value.args else None
    if rule is None:
        return []
    shares = zip(value.args, rule(node, derivative, value, *value.args), strict=True)
    return [(arg, share) for arg, share in shares if share is not None]


def _dependants(result: Value, x: Value) -> set[Value]:
    """Return the nodes under `result` that have a derivative with respect to `x`."""
    found = {x}
    for value in topological_order([result]):
        if any(arg in found for arg, _ in argument_gradients(value, as_value(1.0))):
            found.add(value)
    return found


def _reverse(gradient: Value) -> Value:
    """A plain `gradient` sums nothing over the rows: a per-class `x` gets each row's share of its gradient."""
    (result, x, upstream), is_whole = gradient.args, gradient.op == "whole_gradient"
    # Where rows are independent, a per-row upstream gradient can be applied once, at the end.
    is_by_row = result.extent == Extent.ROWS and not is_whole
    active = _dependants(result, x)
    adjoints: dict[Value, _Adjoint] = defaultdict(dict)
    adjoints[result][None] = as_value(1.0) if is_by_row else upstream
    for value in reversed(topological_order([result])):
        if value not in active:
            continue
        with made_from(value.origin):
            for arg, weight, term in _terms(value, adjoints[value]):
                if arg not in active:
                    continue
                lost = value.extent & ~arg.extent & (Extent.ROWS if value.op == "placed" else Extent.FULL)
                if is_whole and Extent.ROWS in lost:
                    weight, term = None, _sum_over_rows(_apply(weight, term), arg, lost)
                elif Extent.CLASSES in lost:
                    weight, term = None, _sum_over_classes(weight, term, value)
                terms = adjoints[arg]
                terms[weight] = terms[weight] + term if weight in terms else term
    derivative = sum((_apply(weight, term) for weight, term in adjoints[x].items()), as_value(0.0))
    derivative = derivative * upstream if is_by_row else derivative
    like = x if x.extent == gradient.extent else x + (upstream if Extent.ROWS in upstream.extent else result)
    return derivative if derivative.extent == like.extent else repeated(derivative, like)


def _apply(weight: Value | None, term: Value) -> Value:
    if weight is None:
        return term
    # With the sign outside, both branches of a subtraction share one weighted term.
    return -weighted(weight, term.args[0]) if term.op == "neg" else weighted(weight, term)


def _sum_over_classes(weight: Value | None, term: Value, like: Value) -> Value:
    summand = _apply(weight, term)
    if summand.op == "neg":
        return -_sum_over_classes(None, summand.args[0], like)
    is_complete = like.extent in summand.extent
    return row_sum(summand if is_complete else repeated(summand, like))


def _sum_over_rows(term: Value, arg: Value, lost: Extent) -> Value:
    """Add up the shares of an `arg` that was broadcast along the axes `lost`."""
    if Extent.CLASSES in arg.extent:
        return column_sum(full(term))
    if Extent.CLASSES in lost:
        return total(full(term))
    return total(term if Extent.ROWS in term.extent else per_row(term))


def repeated(value: Value, like: Value) -> Value:
    """`value` at every position of `like`. A select has its condition's shape, and either branch will do."""
    condition_of_that_shape = equal(like, like)
    return where(condition_of_that_shape, value, value)


def _terms(value: Value, adjoint: _Adjoint) -> Iterator[tuple[Value, Value | None, Value]]:
    """Yield (argument, weight, term) for each path from `value` to an argument."""
    for weight, derivative in adjoint.items():
        if value.op == "weighted":
            labels, x = value.args
            yield labels, weight, derivative * x
            yield x, labels, _apply(weight, derivative)
        elif value.op in ("pick", "placed", "column_sum"):  # the weight does not line up with their arguments
            yield from ((arg, None, term) for arg, term in argument_gradients(value, _apply(weight, derivative)))
        else:
            for arg, term in argument_gradients(value, derivative):
                yield arg, weight, term
