"""Rules that lower a choice, for lowerings that have no select, and that reach a single class by a choice."""

from veritune.lang.functions import equal, maximum, minimum, row_sum, where
from veritune.lang.graph import CLASS_NUMBERS, Value, columns_of, full, node
from veritune.lang.operations import Extent
from veritune.lang.rules.rule import RuleContext

_STEEP = 2.0**100


def negative(x: Value) -> Value:
    """A mask that has all bits set where x < 0."""
    return node("floor_bits", maximum(minimum(x, 0.0), -1.0))


def nonzero(x: Value) -> Value:
    return node("floor_bits", maximum(-abs(x), -1.0))


def keep(x: Value, bits: Value) -> Value:
    return node("keep", x, bits)


def step(x: Value) -> Value:
    """1 where x is positive, else 0."""
    return node("frozen", minimum(maximum(x * _STEEP, 0.0), 1.0))


def select_by_mask(value: Value, _: RuleContext) -> Value:
    """The choice is bitwise, so whatever the other branch holds, even NaN, is dropped."""
    condition, chosen, otherwise = value.args
    if chosen is otherwise and value.extent == Extent.FULL:
        return node("spread", chosen)
    a, b = condition.args
    if condition.op == "less":
        bits = negative(a - b)
    else:
        bits = negative(b - a) if condition.op == "less_equal" else nonzero(a - b)
        chosen, otherwise = otherwise, chosen
    if otherwise.is_constant(0):
        return keep(chosen, bits)
    other = keep(otherwise, node("inverted", bits))
    return other if chosen.is_constant(0) else keep(chosen, bits) + other


def select_by_blending(value: Value, _: RuleContext) -> Value:
    """Both branches must be finite. AKG vectorises this far better than `vcmp` and `vsel`."""
    condition, chosen, otherwise = value.args
    a, b = condition.args
    mask = step({"less": b - a, "less_equal": a - b, "equal": abs(a - b)}[condition.op])
    if condition.op != "less":
        chosen, otherwise = otherwise, chosen
    terms = [share * term for share, term in ((mask, chosen), (1 - mask, otherwise)) if not term.is_constant(0)]
    return sum(terms[1:], terms[0]) if terms else mask * 0.0


def without_the_witness(value: Value, _: RuleContext) -> Value:
    """NaN lies outside the domain of a lowering that cannot test for it. The result keeps the witness's axes."""
    witness, x = value.args
    return x if witness.extent in x.extent else x + minimum(abs(witness), 0.0)


def pick_by_sum(value: Value, _: RuleContext) -> Value:
    return row_sum(where(equal(CLASS_NUMBERS, value.number), value.args[0], 0.0))


def place_by_selects(value: Value, _: RuleContext) -> Value:
    terms = [where(equal(CLASS_NUMBERS, at), column, 0.0) for at, column in columns_of(value).items()]
    return full(sum(terms[1:], terms[0]))
