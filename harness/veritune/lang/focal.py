"""The focal term and its slope, in the op language, for the ops that are built on them."""

from veritune.lang.functions import exp, expm1, log1p, minimum
from veritune.lang.graph import Value, as_value

# Above this, the rounding of `1 - p` would grow too much under the power.
_LARGE_GAMMA = 32


def focal_term(log_p: Value, gamma: float) -> Value:
    """`-(1 - p) ** gamma * log p`. Below gamma 1, `log_p` must be exact near zero."""
    return -(_miss_power(log_p, gamma, gamma) * log_p)


def focal_slope(log_p: Value, gamma: float) -> Value:
    """The derivative of `focal_term` with respect to `log_p`, by hand."""
    if gamma == 0:
        return as_value(-1.0)
    if gamma < 1:
        return gamma * exp(log_p) * log_p * _miss_power(log_p, gamma, gamma - 1) - _miss_power(log_p, gamma, gamma)
    return _miss_power(log_p, gamma, gamma - 1) * (gamma * exp(log_p) * log_p - (1 - exp(log_p)))


def _miss_power(log_p: Value, gamma: float, exponent: float) -> Value:
    if gamma > _LARGE_GAMMA:
        return exp(exponent * log1p(-minimum(exp(log_p), 0.999)))
    # Below gamma 1 the power is steep at 0, so `1 - p` needs its relative accuracy.
    return (-expm1(log_p) if gamma < 1 else 1 - exp(log_p)) ** exponent
