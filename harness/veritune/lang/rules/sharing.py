"""Rules that compute once what a graph computes several times."""

from veritune.lang.functions import exp, minimum, where
from veritune.lang.graph import Value, node
from veritune.lang.operations import Extent
from veritune.lang.rules.rule import RuleContext


def one_reciprocal(value: Value, context: RuleContext) -> Value | None:
    """Divisions by one `exp(z) + 1`, or by one softmax's total, become products. Neither is below 1, so its
    reciprocal cannot overflow.
    """
    x, divisor = value.args
    match divisor:
        case Value("add", (Value("exp"), Value("constant", _, 1))) | Value("sum", (Value("exp", (Value("shifted"),)),)):
            divisions = [other for other in context.values if other.op == "div" and other.args[1] is divisor]
            return x * (1 / divisor) if len(divisions) > 1 else None
    return None


def decay_as_product(value: Value, context: RuleContext) -> Value | None:
    """`exp(-|x|)` from the two exponentials of a sigmoid. One of them is 1, so their product is exact."""
    match value.args[0]:
        case Value("neg", (Value("abs", (x,)),)):
            rising, falling = exp(minimum(x, 0.0)), exp(minimum(-x, 0.0))
            if rising in context.values and falling in context.values:
                return node("decay", rising, falling)
    return None


def one_exponential_for_both_signs(value: Value, _: RuleContext) -> Value | None:
    match value.args[0]:
        case Value("minimum", (x, Value("constant", _, 0))):
            return where(x >= 0, 1.0, exp(-abs(x)))
    return None


def row_factors_first(value: Value, context: RuleContext) -> Value | None:
    """Multiply per-row factors with each other before they meet a full-sized value."""
    match value.args:
        case Value("mul", (wide, first)) as inner, second if context.uses[inner] <= 1:
            if wide.extent == Extent.FULL and (first.extent | second.extent) in Extent.ROWS:
                return wide * (first * second)
    return None
