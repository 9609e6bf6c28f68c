"""Guess a loss's upstream gradient, so that the forward pass can make the gradient too.

An upstream gradient is split into a scale, which the kernel applies, and a factor, which is multiplied in afterwards.
The split depends on that gradient alone. So a wrong guess of the scale costs time, and never changes a bit.
"""

import math
from collections.abc import Hashable

_ROUNDING = 1e-6  # how far the order of a few float32 products may move an upstream gradient from a power of two
last_scales: dict[Hashable, float] = {}  # the guess for the next call is the scale of the last


def split(upstream: float, is_float16: bool) -> tuple[float, float]:
    """Return the scale and the factor.

    A power of two, such as 1 or a loss scale, is all scale. Any other number, such as one over a detector's positives,
    may change at every step, so it is all factor, but for float16, whose gradients would underflow without it.
    """
    mantissa, exponent = math.frexp(upstream * (1 + _ROUNDING))
    if 0 < abs(mantissa) <= 0.5 + _ROUNDING:
        return math.copysign(math.ldexp(0.5, exponent), upstream), 1.0
    return (upstream, 1.0) if is_float16 else (1.0, upstream)
