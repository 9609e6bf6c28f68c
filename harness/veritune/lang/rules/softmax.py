"""Rules about a row's maximum and its softmax."""

from veritune.lang.autodiff import argument_gradients
from veritune.lang.functions import exp, row_max, row_sum, with_slope
from veritune.lang.graph import Value, as_value, node
from veritune.lang.rules.rule import RuleContext


def exponential_of_log_softmax(value: Value, _: RuleContext) -> Value | None:
    """`exp(z - log(sum(exp(z))))` is `exp(z) / sum(exp(z))`, which saves an exponential per element."""
    match value.args[0]:
        case Value("sub", (Value("shifted") as z, Value("log", (total,)))) if total is row_sum(exp(z)):
            return exp(z) / total
    return None


def shift_below_the_maximum(value: Value, _: RuleContext) -> Value:
    return node("below", value.args[0], row_max(value.args[0]))


def shift_in_float16(value: Value, _: RuleContext) -> Value:
    """That is the only type in which AKG schedules a maximum along the last axis."""
    x = value.args[0]
    return x - node("frozen", node("max", x, detail="float16"))


def maximum_after_the_shift(value: Value, _: RuleContext) -> Value | None:
    """It is 0, so subtracting it changes nothing, unless it is what gives the difference its rows."""
    match value.args:
        case x, Value("max", (Value("below"),)) if x.extent == value.extent:
            return x
    return None


def maximum_with_its_slope(value: Value, context: RuleContext) -> Value | None:
    """akg.differentiate gives every tie the whole derivative."""
    if "gradient" not in context.ops:
        return None
    [(x, slope)] = argument_gradients(value, as_value(1.0))
    return with_slope(value, x, slope)
