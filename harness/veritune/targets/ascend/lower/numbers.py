"""Whole numbers and conditions in a kernel. Each is known now, or is the text that computes it when the kernel runs."""

from dataclasses import dataclass
from typing import TypeVar


@dataclass(frozen=True)
class Runtime:
    text: str

    def __str__(self) -> str:
        return self.text

    def __add__(self, other: "Number") -> "Runtime":
        return self if other == 0 else Runtime(f"({self} + {other})")

    __radd__ = __add__

    def __sub__(self, other: "Number") -> "Number":
        return self if other == 0 else 0 if other == self else Runtime(f"({self} - {other})")

    def __rsub__(self, other: int) -> "Runtime":
        return Runtime(f"({other} - {self})")

    def __mul__(self, other: "Number") -> "Number":
        return 0 if other == 0 else self if other == 1 else Runtime(f"({self} * {other})")

    def __rmul__(self, other: int) -> "Number":
        return self * other

    def __floordiv__(self, other: "Number") -> "Number":
        return self if other == 1 else Runtime(f"tvm.truncdiv({self}, {other})")

    def __rfloordiv__(self, other: int) -> "Runtime":
        return Runtime(f"tvm.truncdiv({other}, {self})")

    def __rmod__(self, other: int) -> "Runtime":
        return Runtime(f"tvm.truncmod({other}, {self})")

    def __mod__(self, other: "Number") -> "Number":
        return 0 if other == 1 else Runtime(f"tvm.truncmod({self}, {other})")


@dataclass(frozen=True)
class Size(Runtime):
    """From 1 to `limit` `units`, each of `factor`. The limit sizes buffers, and the factor keeps divisions exact."""

    units: Runtime
    limit: int
    factor: int

    @staticmethod
    def of(units: "Number", limit: int, factor: int = 1) -> "Number":
        if isinstance(units, int) or limit == 1:
            return factor * (units if isinstance(units, int) else 1)
        return Size(str(units * factor), units, limit, factor)

    def __mul__(self, other: "Number") -> "Number":
        if isinstance(other, int) and other > 0:
            return Size.of(self.units, self.limit, self.factor * other)
        return super().__mul__(other)

    def __floordiv__(self, other: "Number") -> "Number":
        if isinstance(other, int) and self.factor % other == 0:
            return Size.of(self.units, self.limit, self.factor // other)
        return super().__floordiv__(other)

    def __mod__(self, other: "Number") -> "Number":
        return 0 if isinstance(other, int) and self.factor % other == 0 else super().__mod__(other)


Number = int | Runtime
Condition = bool | Runtime
AnyNumber = TypeVar("AnyNumber", int, Number)


def most(count: Number) -> int:
    if isinstance(count, int):
        return count
    assert isinstance(count, Size), f"{count} has no limit"
    return count.limit * count.factor


def ceil_div(count: AnyNumber, unit: int) -> AnyNumber:
    if isinstance(count, int):
        return -(-count // unit)
    if count % unit == 0:
        return count // unit
    quotient = (count + (unit - 1)) // unit
    return Size.of(quotient, ceil_div(most(count), unit)) if isinstance(count, Size) else quotient


def rounded_up(count: AnyNumber, unit: int) -> AnyNumber:
    return ceil_div(count, unit) * unit


def lesser(a: Number, b: Number) -> Number:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else Runtime(f'macro("LESSER", {a}, {b})')


def greater(a: Number, b: Number) -> Number:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else Runtime(f'macro("GREATER", {a}, {b})')


def argument(name: str) -> Runtime:
    """One of the kernel's own arguments, which `additions.complete` declares."""
    return Runtime(f'macro("ARGUMENT_{name}")')


def less(a: Number, b: Number) -> Condition:
    return a < b if isinstance(a, int) and isinstance(b, int) else Runtime(f"{a} < {b}")


def negated(condition: Condition) -> Condition:
    """AKG would write TVM's `Not` as scalar arithmetic in half, which Huawei's compiler refuses."""
    return less(count_of(condition), 1)


def count_of(condition: Condition) -> Number:
    """1 where the condition holds, else 0."""
    return int(condition) if isinstance(condition, bool) else Runtime(f'opaque("int", {condition})')
