"""The softmax focal term and its slope, in the op language, for the ops that are built on them."""

from veritune.lang.functions import exp, expm1, log, log1p, log_softmax, maximum, minimum, row_sum, where, with_slope
from veritune.lang.graph import Operand, Value, as_value

_LARGE_GAMMA = 32  # above it, the rounding of `1 - p` would grow too much under the power
_NEARLY_CERTAIN = 15 / 16
_TINY = 1e-37


def focal_term(logits: Value, gamma: Operand) -> Value:
    """`-(1 - p) ** gamma * log p` for each class, where p is the softmax of `logits`."""
    return term_at(log_softmax(logits), gamma)


def focal_slope(logits: Value, gamma: Operand) -> Value:
    """The derivative of `focal_term` with respect to `log p`, by hand."""
    return derivative_at(log_softmax(logits), gamma)


def term_at(log_p: Value, gamma: Operand, is_whole_row: bool = True) -> Value:
    if isinstance(gamma, Value) or 0 < gamma < 1:
        exact_log_p, miss = _exact_near_one(log_p, is_whole_row)
        factor = exp(log(miss) * gamma)
        return -(with_slope(factor, log_p, factor / miss * exp(log_p) * -gamma) * with_slope(exact_log_p, log_p, 1.0))
    factor = _miss_power(log_p, gamma, gamma)
    if gamma > _LARGE_GAMMA:  # gamma must meet p before it meets log p, or their product overflows
        factor = with_slope(factor, log_p, exp(log_p) * -gamma * _miss_power(log_p, gamma, gamma - 1))
    return -(factor * log_p)


def derivative_at(log_p: Value, gamma: Operand, is_whole_row: bool = True) -> Value:
    p = exp(log_p)
    if isinstance(gamma, Value) or 0 < gamma < 1:
        exact_log_p, miss = _exact_near_one(log_p, is_whole_row)
        return exp(log(miss) * gamma) * (exact_log_p / miss * p * gamma - 1)
    if gamma == 0:
        return as_value(-1.0)
    return _miss_power(log_p, gamma, gamma - 1) * (gamma * p * log_p - (1 - p))


def _miss_power(log_p: Value, gamma: float, exponent: float) -> Value:
    if gamma > _LARGE_GAMMA:
        return exp(exponent * log1p(-minimum(exp(log_p), 0.999)))
    return (1 - exp(log_p)) ** exponent


def _exact_near_one(log_p: Value, is_whole_row: bool) -> tuple[Value, Value]:
    """Return `log p` and `1 - p`, with their relative accuracy kept where p rounds to 1.

    Below gamma 1 the power is steep at 0, so that rounding would show. A nearly certain class takes `1 - p` from
    the sum of the other classes instead, if they are all here.
    """
    if not is_whole_row:
        return log_p, maximum(-expm1(log_p), _TINY)
    p = exp(log_p)
    certain = p > _NEARLY_CERTAIN
    rest = row_sum(where(certain, 0.0, p))
    series = rest * (-1 + rest * (-1 / 2 + rest * (-1 / 3 + rest * (-1 / 4))))  # log(1 - rest)
    return where(certain, series, log_p), maximum(where(certain, rest, 1 - p), _TINY)
