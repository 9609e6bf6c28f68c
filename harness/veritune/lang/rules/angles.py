"""Rules that lower `sin`, `cos` and `atan` to polynomials, and `floor` where it takes only small numbers."""

import math

from veritune.lang.functions import floor, maximum, where
from veritune.lang.graph import Value, node
from veritune.lang.rules.rule import RuleContext
from veritune.lang.special import clamp, polynomial

# Their sum is pi. All but the last have 7 bits, so their products with up to 2**16 half turns are exact.
_PI_IN_PIECES = (3.15625, -0.0146484375, -8.940696716308594e-06, 3.1786509424591713e-08)
_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(6)))  # sin(x) / x
_SINE_REACH = 1.65  # pi / 2, and what a rounded count of half turns may add
# A minimax fit of atan(x) / x up to 1, in powers of x * x, highest first.
_ATAN_SERIES = (
    *(-0.00482252327, 0.0247340278, -0.0602030855, 0.0996847035),
    *(-0.140413269, 0.19974214, -0.333323916, 1.0),
)
_WITHIN_INT32 = 2.0**30


def sine_by_series(value: Value, _: RuleContext) -> Value:
    x = value.args[0]
    half_turns = floor(x * (1 / math.pi) + 0.5)
    return _sine_of_the_rest(x, half_turns) * _alternating_sign(half_turns)


def cosine_by_series(value: Value, _: RuleContext) -> Value:
    x = value.args[0]
    half_turns = floor(x * (1 / math.pi))
    return -(_sine_of_the_rest(x, half_turns + 0.5) * _alternating_sign(half_turns))


def _sine_of_the_rest(x: Value, half_turns: Value) -> Value:
    for piece in _PI_IN_PIECES:
        x = x - half_turns * piece
    rest = clamp(x, _SINE_REACH)
    return rest * polynomial(rest * rest, _SINE_SERIES)


def _alternating_sign(count: Value) -> Value:
    half = count * 0.5
    return (floor(half) - half) * 4 + 1


def arctangent_by_series(value: Value, _: RuleContext) -> Value:
    """Beyond 1, it is a right angle less that of the reciprocal."""
    x = value.args[0]
    bounded = clamp(x, 1.0)
    small = bounded / maximum(abs(x), 1.0)
    angle = small * polynomial(small * small, _ATAN_SERIES)
    return where(abs(x) > 1, bounded * (math.pi / 2) - angle, angle)


def floor_through_int32(value: Value, _: RuleContext) -> Value:
    """What the clamp takes off a larger number is whole already."""
    x = value.args[0]
    small = clamp(x, _WITHIN_INT32)
    return node("small_floor", small) + (x - small)
