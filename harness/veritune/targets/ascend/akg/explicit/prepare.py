"""Rewrite a traced program into the few operations that the vector unit has.

A select is bitwise, so whatever the other branch holds, even NaN, is dropped. `negative(x)` has all bits set where
x < 0, and `keep(x, bits)` is x there and 0 elsewhere. `decay(a, b)` is a product that is known to lie in [0, 1].
"""

from collections import Counter
from dataclasses import dataclass
from functools import cache, partial

from veritune.lang import rewrites
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.functions import exp, log, maximum, minimum, row_max, row_sum
from veritune.lang.graph import Extent, Value, as_value, leaf, node, ordered, rewrite
from veritune.workloads.op import Program

CLASS_NUMBERS = leaf("class_numbers", "", Extent.CLASSES)
_TINY = 1e-37
_FAR_BELOW = -1e20  # under any difference of float16 values, and small enough to multiply


@dataclass(frozen=True)
class Formulation:
    """The choices that change the arithmetic. With `scatter`, the scalar unit writes what a class id selects."""

    share_exp: bool
    clamp: bool
    scatter: bool
    one_pass: bool
    scalar_bounds: bool
    ignore_index: int | None


def prepare(program: Program, how: Formulation) -> dict[str, Value]:
    roots = resolve_gradients(list(program.outputs.values()))
    if program.one_hot is not None:
        roots = rewrites.pick_labelled_class(roots, program.one_hot)
        roots = rewrite(roots, partial(_without_unlabelled_rows, labels=program.one_hot))
    if how.share_exp:
        roots = rewrites.share_exponentials(roots)
    roots = _share_work(roots)
    can_ignore = any(value.op == "unless_ignored" for value in ordered(roots))
    roots = rewrite(roots, partial(_class_ids, how=how, can_ignore=can_ignore))
    if how.scatter:
        roots = rewrite(roots, _scale_before_scattering)
    roots = rewrite(roots, partial(_weighted, clamp=how.clamp, logits=program.logits))
    roots = rewrite(roots, partial(_expand, scatter=how.scatter))
    return dict(zip(program.outputs, rewrites.hoist_row_factors(roots), strict=True))


def _share_work(roots: list[Value]) -> list[Value]:
    """Replace a division or an exponential by a product, where the graph has what that needs anyway."""
    values = ordered(roots)
    divisors = Counter(value.args[1] for value in values if value.op == "div")

    def rule(value: Value) -> Value:
        match value:
            case Value("div", (x, divisor)) if divisors[divisor] > 1 and _is_at_least_one(divisor):
                return x * (1 / divisor)
        return value

    roots = rewrite(roots, rule)
    for value in values:
        match value:
            case Value("exp", (Value("neg", (Value("abs", (x,)),)),)):
                rising, falling = exp(minimum(x, 0.0)), exp(minimum(-x, 0.0))
                if rising in values and falling in values:  # one of the two is 1, so their product is exact
                    roots = [rewrites.substitute(root, {value: node("decay", rising, falling)}) for root in roots]
    return roots


def _is_at_most_one(value: Value) -> bool:
    match value:
        case Value("decay") | Value("exp", (Value("neg", (Value("abs"),)),)):
            return True
    return False


def _is_at_least_one(value: Value) -> bool:
    """Its reciprocal then cannot overflow."""
    return value.op == "add" and value.args[0].op == "exp" and value.args[1].is_constant(1)


def _select(bits: Value, chosen: Value, otherwise: Value) -> Value:
    if otherwise.is_constant(0):
        return node("keep", chosen, bits)
    other = node("keep", otherwise, node("inverted", bits))
    return other if chosen.is_constant(0) else node("keep", chosen, bits) + other


def _negative(x: Value) -> Value:
    return node("floor", maximum(minimum(x, 0.0), -1.0))  # -1 as an integer has all bits set


def _nonzero(x: Value) -> Value:
    return node("floor", maximum(-abs(x), -1.0))


def _without_unlabelled_rows(value: Value, labels: Value) -> Value:
    """In a row with no label, an input is 0 at the labelled class, and what is computed from that may not be finite."""
    if value.op != "weighted" or Extent.CLASSES in value.args[1].extent:
        return value
    weight, x = value.args
    picks = [part for part in ordered([x]) if part.op == "weighted" and part.args[0] is labels]
    if not any(part.args[1].op == "input" for part in picks):
        return value
    return node("weighted", weight, node("keep", x, _nonzero(row_sum(labels))))


def _class_ids(value: Value, how: Formulation, can_ignore: bool) -> Value:
    def counts(ids: Value) -> Value:
        """1 for a row that has a label, else 0. In a slice of the classes, -1 stands for a class elsewhere."""
        return minimum(abs(ids - (how.ignore_index or 0)) if can_ignore else ids + 1, 1.0)

    match value:
        case Value("sum", (Value("one_hot", (ids,)),)):
            return counts(ids)
        case Value("unless_ignored", (ids, x)) if x.extent == Extent.ROWS:
            return node("keep", x, _nonzero(counts(ids)))
        case Value("unless_ignored", (ids, x)):
            return x * counts(ids)
        case Value("sum", (Value("weighted", (Value("one_hot", (ids,)) as hot, Value("shifted", (x,)))),)):
            if how.one_pass:  # the labelled logit is then found in the same walk as the maximum
                return node("keep", row_sum(node("weighted", hot, x)) - row_max(x), _nonzero(counts(ids)))
    return value


def _at_label(value: Value) -> tuple[Value, Value] | None:
    """If `value` is 0 but for one class of each row, return the one-hot labels and what it is there."""
    match value:
        case Value("one_hot"):
            return value, as_value(1.0)
        case Value("weighted", (Value("one_hot") as hot, x)) if Extent.CLASSES not in x.extent:
            return hot, x
    return None


def _scale_before_scattering(value: Value) -> Value:
    """Move a per-row factor into both terms of a sum, where one of them has a single element in each row."""
    match value:
        case Value("neg", (Value("mul") as product,)):
            scaled = _scale_before_scattering(node("scaled", product.args[0], -product.args[1]))
            return value if scaled.op == "scaled" else scaled
        case Value("mul" | "scaled", (Value("add" | "sub", (a, b)) as both, factor)) if factor.extent in Extent.ROWS:
            factors = [factor, factor if both.op == "add" else -factor]
            for sparse, dense in ((0, 1), (1, 0)):
                if found := _at_label((a, b)[sparse]):
                    hot, x = found
                    return node("weighted", hot, x * factors[sparse]) + (a, b)[dense] * factors[dense]
    return value


def _weighted(value: Value, clamp: bool, logits: frozenset[str]) -> Value:
    """A label of 0 must silence a term that a masked logit has made infinite."""
    if value.op != "weighted" or _at_label(value):
        return value
    labels, x = value.args
    if Extent.CLASSES not in x.extent:
        return labels * x
    if not clamp:
        return node("keep", x if labels.op == "one_hot" else labels * x, _nonzero(labels))

    @cache
    def bounded(term: Value) -> Value:
        if term.op == "shifted" or (term.op == "input" and term.detail in logits):
            return maximum(term, _FAR_BELOW)
        if term.extent != Extent.FULL or term.op == "exp" or not term.args:
            return term
        return node(term.op, *map(bounded, term.args), detail=term.detail)

    return labels * bounded(x)


def _expand(value: Value, scatter: bool) -> Value:
    match value:
        case Value("shifted", (x,)):
            return node("below", x, row_max(x))
        case Value("max", (Value("below"),)):
            return as_value(0.0)
        case Value("nan_where", (_, x)):
            return x
        case Value("one_hot", (ids,)) if not scatter:
            return 1 - minimum(abs(CLASS_NUMBERS - ids), 1.0)
        case Value("weighted", (hot, x)):
            return node("scatter", hot, x) if scatter else hot * x
        case Value("where", (_, chosen, otherwise)) if chosen is otherwise and value.extent == Extent.FULL:
            return node("spread", chosen)
        case Value("where", (Value("less", (a, b)), chosen, otherwise)):
            return _select(_negative(a - b), chosen, otherwise)
        case Value("where", (Value("less_equal", (a, b)), chosen, otherwise)):
            return _select(_negative(b - a), otherwise, chosen)
        case Value("where", (Value("equal", (a, b)), chosen, otherwise)):
            return _select(_nonzero(a - b), otherwise, chosen)
        case Value("power", (base,)):
            return _power(base, value.number)
        case Value("expm1", (x,)):
            return _select(_negative(abs(x) - 0.25), rewrites.expm1_near_zero(x), exp(x) - 1)
        case Value("log1p", (x,)):
            rounded = x + 1
            lost = x - (rounded - 1)
            return log(rounded) + (lost if _is_at_most_one(x) else lost / maximum(rounded, _TINY))
    return value


def _power(base: Value, exponent: float) -> Value:
    if exponent % 1 == 0:
        return rewrites.whole_power(base, exponent)
    result = exp(log(maximum(base, _TINY)) * exponent)
    return result if exponent > 1 else node("keep", result, _negative(-base))
