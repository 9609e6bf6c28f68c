"""Rules that lower powers, `expm1` and `log1p`. Where AKG differentiates, they give derivatives."""

from veritune.lang.functions import exp, log, maximum, minimum, sqrt, where, with_slope
from veritune.lang.graph import Value
from veritune.lang.rules.rule import RuleContext
from veritune.lang.rules.selects import keep, negative, step

_TINY = 1e-37
_SERIES_REACH = 0.25
_MOST_SQUARED = 64  # a larger fractional exponent goes through the logarithm whole


def whole_power(value: Value, _: RuleContext) -> Value | None:
    if value.number % 1:
        return None
    product = _by_squaring(value.args[0], int(abs(value.number)))
    return product if value.number > 0 else 1 / product


def power_with_its_slope(value: Value, _: RuleContext) -> Value:
    base, exponent = value.args[0], value.number

    def plain(power: float) -> Value:
        result = exp(log(maximum(base, _TINY)) * power)
        return result * step(base) if power < 1 else result

    return with_slope(plain(exponent), base, plain(exponent - 1) * exponent)


def power_by_mask(value: Value, _: RuleContext) -> Value:
    base, exponent = value.args[0], value.number
    result = exp(log(maximum(base, _TINY)) * exponent)
    return result if exponent > 1 else keep(result, negative(-base))


def power_by_select(value: Value, _: RuleContext) -> Value:
    base, exponent = value.args[0], value.number
    if exponent < 0 or exponent > _MOST_SQUARED:
        return where(base <= 0, 0.0, exp(log(base) * exponent))
    whole, part = divmod(exponent, 1)
    result = sqrt(maximum(base, 0.0)) if part == 0.5 else where(base <= 0, 0.0, exp(log(base) * part))
    for _factor in range(int(whole)):  # one at a time, so that `q ** gamma` reuses `q ** (gamma - 1)`
        result = result * base
    return result


def _by_squaring(base: Value, exponent: int) -> Value:
    result = base
    for bit in f"{exponent:b}"[1:]:
        result = result * result
        if bit == "1":
            result = result * base
    return result


def expm1_by_series(value: Value, context: RuleContext) -> Value:
    """Within its reach, the Taylor series is as exact as float32."""
    x = value.args[0]
    can_drop_overflow = context.machine.has("keep")
    z = x if can_drop_overflow else minimum(maximum(x, -_SERIES_REACH), _SERIES_REACH)
    series = z * (1 + z * (1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z * (1 / 720))))))
    result = where(abs(x) < _SERIES_REACH, series, exp(x) - 1)
    return with_slope(result, x, exp(x)) if context.machine.has("with_slope") else result


def log1p_by_series(value: Value, _: RuleContext) -> Value:
    x = value.args[0]
    if _is_at_most_one(x):  # a lower bound takes over where 1 + x would round, so no select is needed
        return with_slope(maximum(log(x + 1), x * (1 - x)), x, 1 / (x + 1))
    s = x / (x + 2)
    series = s * (2 + s * s * (2 / 3 + s * s * (2 / 5 + s * s * (2 / 7))))
    return with_slope(where(abs(x) < _SERIES_REACH, series, log(x + 1)), x, 1 / (x + 1))


def log1p_by_compensation(value: Value, _: RuleContext) -> Value:
    """Add back what the rounding of `1 + x` lost."""
    x = value.args[0]
    rounded = x + 1
    lost = x - (rounded - 1)
    return log(rounded) + (lost if _is_at_most_one(x) else lost / maximum(rounded, _TINY))


def _is_at_most_one(value: Value) -> bool:
    match value:
        case Value("decay") | Value("exp", (Value("neg", (Value("abs"),)),)):
            return True
    return False


def without_an_unused_hint(value: Value, context: RuleContext) -> Value | None:
    return None if "gradient" in context.ops else value.args[0]
