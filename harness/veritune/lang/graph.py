"""The graph that a program is traced into."""

from __future__ import annotations

import enum
import numbers
import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from veritune.errors import InputError


class Extent(enum.Flag):
    """The axes along which a value varies. Values broadcast along the axes they lack."""

    SCALAR = 0
    ROWS = 1
    CLASSES = 2
    FULL = 3


REDUCTIONS = ("sum", "max")
COMPARISONS = ("less", "less_equal", "equal")
_WIDENING = ("one_hot", "spread")
_FOLDED: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
}


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """One node. Equal computations are the same object, so common subexpressions are shared as they are traced."""

    op: str
    args: tuple[Value, ...]
    detail: float | str | None
    extent: Extent
    __array_ufunc__ = None  # makes NumPy's functions refuse a traced value, and its scalars defer to it

    def __add__(self, other: Operand) -> Value:
        return node("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return node("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return node("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return node("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return node("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return node("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        divisor = as_value(other)
        if self.extent not in divisor.extent and divisor.extent:
            return self * node("div", 1.0, divisor)  # one division per row instead of one per element
        return node("div", self, divisor)

    def __rtruediv__(self, other: Operand) -> Value:
        return node("div", other, self)

    def __neg__(self) -> Value:
        return node("neg", self)

    def __abs__(self) -> Value:
        return node("abs", self)

    def __pow__(self, exponent: float) -> Value:
        """A fractional power is 0 wherever the base is not positive, so that it and its derivative are safe at 0."""
        if not isinstance(exponent, numbers.Real):
            raise InputError("an exponent must be a plain number; write exp(y * log(x)) for a traced one")
        if exponent in (0, 1):
            return self if exponent else as_value(1.0)
        return node("power", self, detail=float(exponent))

    def __lt__(self, other: Operand) -> Value:
        return node("less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return node("less", other, self)

    def __le__(self, other: Operand) -> Value:
        return node("less_equal", self, other)

    def __ge__(self, other: Operand) -> Value:
        return node("less_equal", other, self)

    def __bool__(self) -> bool:
        raise InputError("a traced value cannot decide an `if`; use where(condition, a, b), and equal(a, b) for ==")

    @property
    def number(self) -> float:
        """A constant's value, or a power's exponent."""
        assert isinstance(self.detail, float)
        return self.detail

    def is_constant(self, number: float) -> bool:
        return self.op == "constant" and self.detail == number


Operand = Value | float
_interned: weakref.WeakValueDictionary[tuple[object, ...], Value] = weakref.WeakValueDictionary()
_interning = threading.Lock()


def leaf(op: str, detail: float | str, extent: Extent) -> Value:
    return _intern(op, (), detail, extent)


def as_value(operand: Operand) -> Value:
    if isinstance(operand, Value):
        return operand
    if not isinstance(operand, numbers.Real):
        raise InputError(f"a program computes with its arguments and plain numbers, not with {type(operand).__name__}")
    return leaf("constant", float(operand), Extent.SCALAR)


def node(op: str, *operands: Operand, detail: float | str | None = None) -> Value:
    """Return the node for `op`, folding constants and identities."""
    args = tuple(map(as_value, operands))
    for position, arg in enumerate(args):
        if (arg.op in COMPARISONS) != (op == "where" and position == 0):
            raise InputError("a comparison can only be, and must be, the first argument of where(condition, a, b)")
    if any(arg.op == "column_sum" for arg in args):
        return _move_inside_column_sum(op, args)
    if op in _FOLDED and all(arg.op == "constant" for arg in args):
        return as_value(_FOLDED[op](*(arg.number for arg in args)))
    if op in ("add", "mul") and args[0].op == "constant":
        args = args[::-1]
    if op in ("add", "sub", "mul", "div") and args[1].is_constant(0 if op in ("add", "sub") else 1):
        return args[0]
    if op == "neg" and args[0].op == "neg":
        return args[0].args[0]
    if op == "abs" and args[0].op == "neg":
        return abs(args[0].args[0])
    if op == "mul" and args[1].is_constant(-1):
        return -args[0]
    if op == "mul" and "neg" in (args[0].op, args[1].op):  # a sign moves outwards, until a sum absorbs it
        return -(-args[0] * args[1]) if args[0].op == "neg" else -(args[0] * -args[1])
    if op in ("add", "sub") and args[1].op == "neg":
        return node("sub" if op == "add" else "add", args[0], args[1].args[0])
    if op == "add" and args[0].op == "neg":
        return args[1] - args[0].args[0]
    extent = Extent.SCALAR
    for arg in args:
        extent |= arg.extent
    if op in (*REDUCTIONS, "shifted") and extent != Extent.FULL:
        raise InputError("a row reduction needs a value of shape (rows, classes)")
    if op == "column_sum":
        if extent != Extent.FULL:
            raise InputError("column_sum needs a value of shape (rows, classes)")
        extent = Extent.CLASSES
    if op == "gradient":  # with respect to a per-class argument, it is each row's share
        extent = args[1].extent | Extent.ROWS
    return _intern(op, args, detail, Extent.ROWS if op in REDUCTIONS else Extent.FULL if op in _WIDENING else extent)


def _move_inside_column_sum(op: str, args: tuple[Value, ...]) -> Value:
    """A column sum is known only after the last row, so it stays outermost. What is linear in it can go inside."""
    summed = [arg.op == "column_sum" for arg in args]
    is_linear = {
        "neg": True,
        "add": all(summed),
        "sub": all(summed),
        "mul": not all(summed),
        "div": summed == [True, False],
    }.get(op, False)
    if not is_linear or any(Extent.ROWS in arg.extent for arg in args):
        raise InputError(
            "a column_sum, or the gradient of a per-class input, is known only after the last row, so it must be a "
            "result. It may be added to another, or scaled by numbers and per-class values; for more, use a second op"
        )
    return node("column_sum", node(op, *(arg.args[0] if arg.op == "column_sum" else arg for arg in args)))


def _intern(op: str, args: tuple[Value, ...], detail: float | str | None, extent: Extent) -> Value:
    with _interning:
        return _interned.setdefault((op, *map(id, args), detail, extent), Value(op, args, detail, extent))


def ordered(roots: Iterable[Value], stop: Callable[[Value], bool] = lambda _: False) -> list[Value]:
    """Return everything that `roots` need, arguments first. The walk does not go below a node that `stop` names."""
    seen: dict[Value, None] = {}

    def visit(value: Value) -> None:
        if value not in seen:
            for arg in () if stop(value) else value.args:
                visit(arg)
            seen[value] = None

    for root in roots:
        visit(root)
    return list(seen)


def rewrite(roots: Sequence[Value], rule: Callable[[Value], Value]) -> list[Value]:
    """Rebuild the graph from its leaves up, passing each rebuilt node through `rule`."""
    new: dict[Value, Value] = {}
    for value in ordered(roots):
        rebuilt = node(value.op, *(new[arg] for arg in value.args), detail=value.detail) if value.args else value
        new[value] = rule(rebuilt)
    return [new[root] for root in roots]


def listing(outputs: dict[str, Value]) -> str:
    """Print a graph, one node to a line."""
    axes = {Extent.FULL: "[rows, classes]", Extent.ROWS: "[rows]", Extent.CLASSES: "[classes]", Extent.SCALAR: ""}
    names: dict[Value, str] = {}
    lines: list[str] = []
    for value in ordered(outputs.values()):
        names[value] = f"t{len(lines)}" if value.args else str(value.detail)
        if value.args:
            operands = [names[arg] for arg in value.args] + ([] if value.detail is None else [str(value.detail)])
            lines.append(f"{names[value]}{axes[value.extent]} = {value.op}({', '.join(operands)})")
    return "\n".join([*lines, *(f"{name} = {names[value]}" for name, value in outputs.items())])
