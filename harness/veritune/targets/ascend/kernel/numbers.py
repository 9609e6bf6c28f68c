"""Integers in a kernel. Each is an `int` if it is known now, and otherwise an `Expr` that the scalar unit evaluates."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

_MEANINGS: dict[str, Callable[..., int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv, "%": operator.mod},
    **{"&": operator.and_, "<": operator.lt, "min": min, "max": max},
}


@dataclass(frozen=True)
class Expr:
    """`op` is a C operator, "min" or "max", or says what `name` names.

    That is an "argument" of the kernel, a "variable" that a statement binds, or a "named" part that is computed once.
    """

    op: str
    args: tuple["Number", ...] = ()
    name: str = ""
    limit: int | None = field(default=None, compare=False)  # an upper bound, which sizes buffers

    @cached_property
    def parts(self) -> dict["Expr", None]:
        """Every expression within this one, operands first."""
        return {part: None for arg in self.args for part in parts(arg)} | {self: None}

    @cached_property
    def _hash(self) -> int:
        return hash((self.op, self.args, self.name))

    def __hash__(self) -> int:
        """It is kept, since expressions share their parts, and the passes look up each many times."""
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        return Expr, (self.op, self.args, self.name, self.limit)  # a kept hash holds only in this process

    def __add__(self, other: "Number") -> "Number":
        return compute("+", self, other)

    def __sub__(self, other: "Number") -> "Number":
        return compute("-", self, other)

    def __rsub__(self, other: int) -> "Number":
        return compute("-", other, self)

    def __mul__(self, other: "Number") -> "Number":
        return compute("*", self, other)

    def __floordiv__(self, other: "Number") -> "Number":
        return compute("/", self, other)

    def __rfloordiv__(self, other: int) -> "Number":
        return compute("/", other, self)

    def __mod__(self, other: "Number") -> "Number":
        return compute("%", self, other)

    def __rmod__(self, other: int) -> "Number":
        return compute("%", other, self)

    __radd__, __rmul__ = __add__, __mul__


Number = int | Expr  # a condition is one too, and holds unless it is 0
AnyNumber = TypeVar("AnyNumber", int, Number)
BLOCK_INDEX = Expr("argument", name="block_idx")


def compute(op: str, *args: Number) -> Number:
    """Apply an operation, folding whatever is known now."""
    if op != "?" and all(isinstance(arg, int) for arg in args):
        return _MEANINGS[op](*args)
    match op, args:
        case "+" | "*" | "min" | "max", (int() as k, x):
            return compute(op, x, k)
        case ("+" | "-", (x, 0)) | ("*" | "/", (x, 1)):
            return x
        case ("*", (_, 0)) | ("%", (_, 1)) | ("/", (0, _)):
            return 0
        case "-", (a, b) if a == b:
            return 0
        case "+" | "*", (Expr(inner, (x, int() as j)), int() as k) if inner == op:
            return compute(op, x, compute(op, j, k))
        case "/" | "%", (Expr("*", (x, int() as j)), int() as k) if j % k == 0:
            return x * (j // k) if op == "/" else 0
        case "min" | "max", (Expr(limit=int() as limit) as x, int() as k) if limit <= k:
            return x if op == "min" else k
        case "<", (Expr("<", (a, b)), 1):
            return less(b - 1, a)
        case "?", (int() as test, a, b):
            return a if test else b
    return Expr(op, args, limit=_limit_of(op, args))


def _limit_of(op: str, args: tuple[Number, ...]) -> int | None:
    """What is subtracted, multiplied or divided by is never negative."""
    limits = [arg if isinstance(arg, int) else arg.limit for arg in args[-2:]]
    known = [limit for limit in limits if limit is not None]
    if op == "min":
        return min(known, default=None)
    if op in ("-", "/", "%") and not isinstance(args[1], int):
        return limits[0]
    if op == "%":
        return known[-1] - 1
    return None if len(known) < 2 or op in ("<", "&") else _MEANINGS["max" if op == "?" else op](*known)


def named(name: str, value: Number, limit: int | None = None) -> Number:
    """Give a number a name, and perhaps promise a `limit`."""
    if isinstance(value, int) or value.op == "named":
        return value
    return Expr("named", (value,), name, limit or value.limit)


def argument(name: str) -> Expr:
    return Expr("argument", name=name)


def most(count: Number) -> int:
    limit = count if isinstance(count, int) else count.limit
    assert limit is not None, f"{count} has no limit"
    return limit


def known_factor(count: Number) -> int:
    """Return a number that is sure to divide `count`."""
    match count:
        case (int() as factor) | Expr("*", (_, int() as factor)):
            return factor
    return 1


def ceil_div(count: AnyNumber, unit: int) -> AnyNumber:
    """A count that is not known yet must be at least 1."""
    if isinstance(count, Expr) and count.limit is not None and count.limit <= unit:
        return 1
    return count // unit if count % unit == 0 else (count + (unit - 1)) // unit


def rounded_up(count: AnyNumber, unit: int) -> AnyNumber:
    return ceil_div(count, unit) * unit


def lesser(a: Number, b: Number) -> Number:
    return compute("min", a, b)


def greater(a: Number, b: Number) -> Number:
    return compute("max", a, b)


def less(a: Number, b: Number) -> Number:
    return compute("<", a, b)


def choose(test: Number, a: Number, b: Number) -> Number:
    return compute("?", test, a, b)


def parts(number: Number) -> Iterable[Expr]:
    return number.parts if isinstance(number, Expr) else ()


def substituted(number: Number, values: Mapping[Expr, Number]) -> Number:
    if isinstance(number, int) or values.keys().isdisjoint(number.parts.keys()):
        return number
    if number in values:
        return values[number]
    args = tuple(substituted(arg, values) for arg in number.args)
    if number.op != "named":
        return compute(number.op, *args)
    return args[0] if isinstance(args[0], int) else replace(number, args=args)
