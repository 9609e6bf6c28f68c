"""tanh, erf and rounding, built from what every target has. benchmarks/language/errors.py measures their error."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from veritune.lang.functions import equal, exp, floor, maximum, minimum, where, with_slope
from veritune.lang.graph import Operand, Value, as_value

# All coefficients are minimax fits of the relative error, in powers of x * x, highest first.
_TANH_SERIES = (-0.04779392, 0.13277623, -0.33331882, 1.0)  # tanh(x) / x
_TANH_SERIES_REACH = 0.4
_TANH_LIMIT = 40.0  # exp(2 * x) stays within float32


class _Ratio(NamedTuple):
    """erf(x) / x as `factor * numerator / denominator`, up to `reach`. Leading ones save a multiplication each."""

    reach: float
    factor: float
    numerator: tuple[float, ...]
    denominator: tuple[float, ...]


_ERF_FOR_16_BITS = _Ratio(
    reach=3.4,
    factor=0.0798302115,
    numerator=(1.0, 58.8097892, 214.064990, 1548.53080),
    denominator=(1.0, 10.4224817, 51.6611049, 109.555350),
)
_ERF_FOR_FLOAT32 = _Ratio(
    reach=3.8,
    factor=16.7353969,
    numerator=(1.0, 27.4957073, 235.035742, 1065.94771, 4156.76664),
    denominator=(1.0, 115.939274, 1383.45029, 9442.52198, 36359.2448, 61650.5118),
)


def tanh(x: Operand) -> Value:
    bounded = clamp(as_value(x), _TANH_LIMIT)
    growth = exp(bounded * 2)
    below_one = 2 / (growth + 1)
    square = bounded * bounded
    # Near 0, `1 - below_one` would cancel.
    value = where(square < _TANH_SERIES_REACH**2, bounded * polynomial(square, _TANH_SERIES), 1 - below_one)
    return _with_slope_if_traced(value, x, below_one * (below_one * growth))


def erf(x: Operand) -> Value:
    """The error function, to float32's accuracy. The shorter fit is only ever a form, which has to pass the check."""
    return erf_by_ratio(x, for_float32=True)


def erf_by_ratio(x: Operand, for_float32: bool) -> Value:
    ratio = _ERF_FOR_FLOAT32 if for_float32 else _ERF_FOR_16_BITS
    square = as_value(x) * x
    bounded = minimum(square, ratio.reach**2)
    quotient = polynomial(bounded, ratio.numerator) / polynomial(bounded, ratio.denominator)
    # Past its reach the product goes on growing, so the clamp makes it exactly 1.
    value = clamp(quotient * ratio.factor * x, 1.0)
    return _with_slope_if_traced(value, x, exp(-square) * (2 / math.sqrt(math.pi)))


def _with_slope_if_traced(value: Value, x: Operand, slope: Value) -> Value:
    return with_slope(value, x, slope) if isinstance(x, Value) else value


def truncated(x: Value) -> Value:
    """Round toward zero."""
    if x.op == "floor" or (x.op == "constant" and x.number.is_integer()):
        return x
    return where(x < 0, -floor(-x), floor(x))


def rounded(x: Value) -> Value:
    """Round to the nearest whole number, and a half to the even one."""
    below = floor(x)
    rest, parity = x - below, below - floor(below * 0.5) * 2
    return below + where(equal(rest, 0.5), parity, where(rest > 0.5, 1.0, 0.0))


def clamp(x: Value, limit: float) -> Value:
    return maximum(minimum(x, limit), -limit)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = as_value(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total
