"""Replace formulas that a program writes out, such as a softmax or a sigmoid, by the language's stable functions.

Every program passes through here once, whether it was written in the language, in AKG or in PyTorch. A replacement is
right wherever the written formula is, and NaN wherever that is undefined. What cannot overflow is left as it is.
"""

import math
from collections.abc import Sequence

import numpy as np

from veritune.lang import functions as f
from veritune.lang.bounds import bounds, is_shifted
from veritune.lang.graph import Value, node, rewrite, topological_order

_SAFE_EXPONENT = 80  # the exponential of up to this size, and its reciprocal, are normal float32 numbers


def recognised(results: Sequence[Value]) -> list[Value]:
    shifts = [value for value in topological_order(results) if value.op == "sub" and is_shifted(value)]
    harmless = {shift for shift in shifts if _is_shift_invariant(results, shift)}
    results = rewrite(results, _as_shifted, only=harmless)
    return with_exact_quotients(rewrite(results, _stable))


def _as_shifted(shift: Value) -> Value | None:
    """A maximum that is NaN for a reason of its own has to stay."""
    row, top = shift.args
    return f.shifted(row) if top in (f.row_max(row), f.detach(f.row_max(row))) else None


def _stable(value: Value) -> Value | None:
    """Return the stable form of a node that has one."""
    match value:
        case Value("log", (x,)):
            return _logarithm(x)
        case Value("log1p", (Value("exp", (z,)),)) if _can_overflow(z):
            return f.softplus(z)
        case Value("exp", (exponent,)):
            return _power(exponent)
        case Value("div", (a, Value("add", (Value("exp", (z,)), Value("constant", _, 1))))):
            return _times_sigmoid(a, z) if _can_overflow(z) else None
    logits = _softmax_of(value)
    return f.exp(f.log_softmax(logits)) if logits is not None and _needs_shift(logits) else None


def _logarithm(x: Value) -> Value | None:
    """`x` may overflow or vanish where its logarithm does not."""
    match x:
        case Value("exp", (z,)):
            return z
        case Value("add", (Value("exp", (z,)), Value("constant", _, 1))) if _can_overflow(z):
            return f.softplus(z)
        case Value("sum", (Value("exp", (z,)),)) if _needs_shift(z):
            return f.logsumexp(z)
        case Value("with_slope", (_, z, _)) if x is f.sigmoid(z):
            return -f.softplus(-z)
        case Value("sub", (Value("constant", _, 1), Value("with_slope", (_, z, _)) as p)) if p is f.sigmoid(z):
            return -f.softplus(z)
    logits = _softmax_of(x)
    if logits is None:
        return None
    return logits - f.log(f.row_sum(f.exp(logits))) if is_shifted(logits) else f.log_softmax(logits)


def _power(exponent: Value) -> Value | None:
    """`exp(log(x) * k)` is `x ** k`, unless `x` can be negative. The power has a derivative at 0 too."""
    match exponent:
        case Value("log", (x,)):
            k = 1.0
        case Value("neg", (Value("log", (x,)),)):
            k = -1.0
        case Value("mul", (Value("log", (x,)), Value("constant") as factor)):
            k = factor.number
        case _:
            return None
    least, _ = bounds(x)
    if k.is_integer():
        return x**k if k and least >= 0 else None
    return x**k if k > 0 and least == 0 else None  # away from 0, a fractional power is computed as it was written


def _can_overflow(exponent: Value) -> bool:
    return bounds(exponent)[1] > _SAFE_EXPONENT


def _needs_shift(logits: Value) -> bool:
    """Whether the sum of a row's exponentials can overflow or vanish."""
    return not is_shifted(logits) and max(map(abs, bounds(logits))) > _SAFE_EXPONENT


def _softmax_of(value: Value) -> Value | None:
    """Return `z` if the value is `exp(z) / row_sum(exp(z))`, which is traced as a product with the reciprocal."""
    match _as_division(value) if value.op == "mul" else None:
        case Value("div", (Value("exp", (z,)) as terms, Value("sum", (summed,)))) if summed is terms:
            return z
    return None


def _times_sigmoid(a: Value, z: Value) -> Value:
    """`a / (exp(z) + 1)`."""
    if a.is_constant(1):
        return f.sigmoid(-z)
    if a is f.exp(z):
        return f.sigmoid(z)
    # The sigmoid alone vanishes before its product with a large `a` does, so `a` meets it one square root at a time.
    root = f.exp(abs(z) * -0.5)
    product = f.where(z > 0, a * root * root, a) / (root * root + 1)
    return f.with_slope(product, a * f.sigmoid(-z), 1.0)


def _is_shift_invariant(results: Sequence[Value], shift: Value) -> bool:
    """Prove that the results stay the same if any number `s` is added to `shift`, as `shifted` requires.

    A node then becomes `node + k * s`, or `node * exp(m * s)`. It has the pair (k, m), or None if it is neither.
    """
    moves: dict[Value, tuple[float, float] | None] = {}
    for value in topological_order(results):
        args = [moves[arg] for arg in value.args]
        known = [move for move in args if move is not None]
        moves[value] = (1, 0) if value is shift else _movement(value, known) if known == args else None
    return all(moves[result] == (0, 0) for result in results)


def _movement(value: Value, args: list[tuple[float, float]]) -> tuple[float, float] | None:
    if all(move == (0, 0) for move in args):
        return 0, 0
    (k, m), (other_k, other_m) = args[0], args[-1]
    only_adds, only_scales = m == other_m == 0, k == other_k == 0
    sign = -1 if value.op in ("sub", "div") else 1
    match value.op:
        case "add" | "sub" if only_adds:
            return k + sign * other_k, 0
        case "mul" if only_adds and value.args[1].op == "constant":
            return k * value.args[1].number, 0
        case "mul" | "weighted" | "div" if only_scales:
            return 0, m + sign * other_m
        case "neg":
            return -k, m
        case "exp" if only_adds:
            return 0, k
        case "log" if only_scales:
            return m, 0
        case "sum" if only_scales:
            return 0, m
    return None


def with_exact_quotients(results: Sequence[Value]) -> list[Value]:
    """Divide truly where a quotient is rounded to a whole number: `41 * (1 / 41)` is under 1, so its floor is 0."""
    rounded = [value.args[0] for value in topological_order(results) if value.op == "floor"]
    terms = topological_order(rounded, stop=lambda value: value.op not in ("add", "sub", "neg", "abs"))
    return rewrite(results, _as_division, only=set(terms))


def _as_division(value: Value) -> Value:
    for a, reciprocal in (value.args, value.args[::-1]) if value.op == "mul" else ():
        match reciprocal:
            case Value("div", (Value("constant", _, 1), b)):
                return node("div", a, b)
            case Value("constant", _, float(number)) if (divisor := _inexact_reciprocal_of(number)) is not None:
                return node("div", a, divisor)
    return value


def _inexact_reciprocal_of(number: float) -> float | None:
    """Return the float32 whose reciprocal `number` is, unless float32 holds `number` itself."""
    with np.errstate(all="ignore"):
        single, divisor = float(np.float32(number)), float(np.float32(np.divide(1, number)))
    return divisor if single != number and math.isclose(divisor * number, 1, rel_tol=1e-15) else None
