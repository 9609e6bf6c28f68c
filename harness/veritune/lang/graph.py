"""The graph that a program is traced into."""

from __future__ import annotations

import numbers
import threading
import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from veritune.errors import InputError
from veritune.lang.operations import CONDITION, NUMBER, OPERATIONS, Extent, Type, joint_extent
from veritune.lang.tracing import Origin, current_origin, made_from, traced_classes

_SAFE_DIVISOR = 1e37  # float32 holds its reciprocal
Node = TypeVar("Node")


def _operator(op: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: node(op, self, other)


def _reflected(op: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: node(op, other, self)


@dataclass(eq=False, repr=False)
class Value:
    """One node. Equal computations are the same object, so common subexpressions are shared as they are traced.

    `op` names a row of the table of operations, a kind of leaf, or an instruction of a lowering.
    """

    op: str
    args: tuple[Value, ...]
    detail: float | str | None
    extent: Extent
    type: Type = NUMBER
    origin: Origin | None = None  # the line of the user's program that it came from
    width: int | None = None  # the classes in a part of a row; None for a whole row, and for what has no classes
    __array_ufunc__ = None  # makes NumPy's functions refuse a traced value, and its scalars defer to it

    def __reduce__(self) -> tuple[object, ...]:
        """Unpickle as the one node that stands for this computation. Pickle a deep graph in topological order."""
        return _intern, (self.op, self.args, self.detail, self.extent, self.type, self.width)

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __and__, __rand__ = _operator("and"), _reflected("and")
    __or__, __ror__ = _operator("or"), _reflected("or")
    __lt__, __gt__ = _operator("less"), _reflected("less")
    __le__, __ge__ = _operator("less_equal"), _reflected("less_equal")
    __rtruediv__ = _reflected("div")

    def __truediv__(self, other: Operand) -> Value:
        divisor = as_value(other)
        if divisor.op == "constant" and 1 / _SAFE_DIVISOR < abs(divisor.number) < _SAFE_DIVISOR:
            return self * (1 / divisor.number)
        if self.extent not in divisor.extent and divisor.extent:
            return self * node("div", 1.0, divisor)  # one division per row instead of one per element
        return node("div", self, divisor)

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

    def __invert__(self) -> Value:
        return node("not", self)

    def __getitem__(self, index: object) -> Value:
        """`x[:, k]` is one class, as a value per row, and `x[:, a:b:c]` some classes. Per-class values take `w[k]`."""
        *rows, chosen = index if isinstance(index, tuple) and index else (index,)
        if Extent.CLASSES not in self.extent:
            raise InputError("only a value of shape (rows, classes) or (classes,) can be indexed")
        has_all_rows = len(rows) == 1 and (rows[0] is Ellipsis or rows[0] == slice(None))
        if not has_all_rows and (rows or Extent.ROWS in self.extent):
            raise InputError("an index chooses classes, of all rows: x[:, k] or x[:, a:b]")
        width = self.width or traced_classes()
        try:
            classes = range(width)[chosen]
        except IndexError:
            raise InputError(f"there is no class {chosen} in a row of {width}") from None
        except (TypeError, ValueError):
            raise InputError(
                "classes are chosen by a whole number or a slice; for a traced one, see class_index"
            ) from None
        if isinstance(classes, int):
            return node("pick", self, detail=float(classes))
        if not classes:
            raise InputError(f"the slice takes none of the {width} classes")
        return self if classes == range(width) else node("part", self, detail=" ".join(map(str, classes)))

    def __bool__(self) -> bool:
        raise InputError(
            "a traced value cannot decide an `if`; use where(condition, a, b), equal(a, b) for ==, "
            "and & | ~ for and, or, not"
        )

    @property
    def number(self) -> float:
        """A constant's value, or a power's exponent."""
        assert isinstance(self.detail, float)
        return self.detail

    def is_constant(self, number: float) -> bool:
        return self.op == "constant" and self.detail == number

    def with_args(self, args: Sequence[Value]) -> Value:
        """The same operation on other arguments."""
        if tuple(args) == self.args:
            return self
        if self.op in ("part", "concat"):  # only a program that is being traced knows how wide a row is
            return _intern(self.op, tuple(args), self.detail, self.extent, width=self.width)
        make = node if self.op in OPERATIONS else instruction
        return make(self.op, *args, detail=self.detail)


Operand = Value | float
_interned: weakref.WeakValueDictionary[tuple[object, ...], Value] = weakref.WeakValueDictionary()
_interning = threading.Lock()


def leaf(op: str, detail: float | str, extent: Extent, width: int | None = None) -> Value:
    return _intern(op, (), detail, extent, width=width)


def places(value: Value) -> list[int]:
    """The classes that a `part` takes, or that a `placed` fills."""
    return [int(word) for word in str(value.detail).split()]


def columns_of(row: Value) -> dict[int, Value]:
    """The per-row value that a `placed` has at each class that it fills."""
    return dict(zip(places(row), row.args, strict=True))


def placed(columns: Mapping[int, Value]) -> Value:
    """A row that has these per-row values at their classes, and 0 elsewhere."""
    return node("placed", *columns.values(), detail=" ".join(map(str, columns)))


def full(x: Value) -> Value:
    """`x` at every row and class. A part of a row stays one."""
    if x.width is None:
        return x if x.extent == Extent.FULL else node("spread", x)
    return x if Extent.ROWS in x.extent else x + node("spread", 0.0)[:, : x.width]


def per_row(x: Value) -> Value:
    """`x` at every row. If it has classes, they are all alike."""
    return x if x.extent == Extent.ROWS else node("pick", full(x), detail=0.0)


def as_value(operand: Operand) -> Value:
    if isinstance(operand, Value):
        return operand
    if not isinstance(operand, numbers.Real):
        raise InputError(f"a program computes with its arguments and plain numbers, not with {type(operand).__name__}")
    # Adding 0 turns -0 into 0. They would share one node, whose sign would depend on which was made first.
    return leaf("constant", float(operand) + 0.0, Extent.SCALAR)


def node(op: str, *operands: Operand, detail: float | str | None = None) -> Value:
    """Return the node for an operation of the table, folding constants and identities."""
    operation, args = OPERATIONS[op], tuple(map(as_value, operands))
    types = tuple(arg.type for arg in args)
    takes = operation.takes or (NUMBER,) * len(args)
    if types != takes:
        if op in ("and", "or", "not"):
            raise InputError("& | and ~ take conditions. Put each comparison in brackets: (x > 0) & (x < 1)")
        if CONDITION in types + takes:
            raise InputError("a comparison can only be, and must be, the first argument of where(condition, a, b)")
        raise TypeError(f"{op} takes {takes}, not {types}")
    width = _width(op, args, detail)
    if _is_linear_in_column_sums(op, args):
        return node("column_sum", node(op, *(arg.args[0] if arg.op == "column_sum" else arg for arg in args)))
    if op == "pick" and (column := _picked(args[0], int(detail or 0))) is not None:
        return column
    if op in ("add", "mul") and args[0].op == "constant":
        args = args[::-1]
    if (simpler := _folded(op, args)) is not None:
        return simpler
    extent = joint_extent(arg.extent for arg in args)
    if extent == Extent.CLASSES and op in ("sum", "max"):
        return node(f"class_{op}", *args)
    if extent == Extent.CLASSES and op == "shifted":
        return args[0] - node("frozen", node("max", *args))
    if operation.needs_whole_rows and extent != Extent.FULL:
        name = "column_sum" if op == "column_sum" else "a row reduction"
        raise InputError(f"{name} needs a value of shape (rows, classes)")
    if op == "gradient":  # with respect to a per-class argument, it is each row's share
        extent = args[1].extent | Extent.ROWS
    elif op == "whole_gradient":
        extent = args[1].extent
    elif op == "concat":
        extent |= Extent.CLASSES
    elif op == "pick" or (op == "with_slope" and args[0].op == "max"):
        extent &= Extent.ROWS
    elif operation.extent is not None:
        extent = operation.extent
    return _intern(op, args, detail, extent, operation.gives, width if Extent.CLASSES in extent else None)


def instruction(name: str, *args: Value, detail: float | str | None = None) -> Value:
    """Return a node that only one lowering knows. It works element by element, and nothing is folded."""
    return _intern(name, args, detail, joint_extent(arg.extent for arg in args))


def _width(op: str, args: Sequence[Value], detail: float | str | None) -> int | None:
    if op in ("part", "concat"):
        classes = traced_classes()
        counts = [arg.width or classes if Extent.CLASSES in arg.extent else 1 for arg in args]
        width = sum(counts) if op == "concat" else len(str(detail).split())
        return None if width == classes else width
    widths = list(dict.fromkeys(arg.width for arg in args if Extent.CLASSES in arg.extent))
    if len(widths) > 1:
        first, second = (f"{width} classes" if width else "a whole row" for width in widths[:2])
        raise InputError(f"{first} and {second} do not line up; x[:, k] gives one class as a value per row")
    return widths[0] if widths else None


def _picked(row: Value, at: int) -> Value | None:
    if Extent.CLASSES not in row.extent:
        return row
    if row.op == "placed":
        return columns_of(row).get(at, as_value(0.0))
    if row is CLASS_NUMBERS:
        return as_value(at)
    if row.extent == Extent.CLASSES and row.width is None:
        return node("class_sum", node("where", node("equal", CLASS_NUMBERS, at), row, 0.0))
    return None


def _merged(op: str, a: Value, b: Value) -> Value:
    """The sum or the difference of two `placed` rows, class by class."""
    columns = columns_of(a)
    for at, column in columns_of(b).items():
        columns[at] = node(op, columns[at], column) if at in columns else column if op == "add" else -column
    return placed(dict(sorted(columns.items())))


def _folded(op: str, args: tuple[Value, ...]) -> Value | None:
    """Return a simpler node that is exactly equal, if there is one. A sign moves outwards, until a sum absorbs it."""
    if op in ("add", "sub", "mul", "neg") and all(arg.op == "constant" for arg in args):
        return as_value(OPERATIONS[op].meaning(*(arg.number for arg in args)))
    match op, args:
        case ("add" | "sub", (x, Value("constant", _, 0))) | ("mul" | "div", (x, Value("constant", _, 1))):
            return x
        case "neg", (Value("neg", (x,)),):
            return x
        case "abs", (Value("neg", (x,)),):
            return abs(x)
        case "mul", (x, Value("constant", _, -1)):
            return -x
        case ("mul", (Value("neg", (a,)), b)) | ("mul", (a, Value("neg", (b,)))):
            return -(a * b)
        case "sub", (a, Value("neg", (b,))):
            return a + b
        case ("add", (a, Value("neg", (b,)))) | ("add", (Value("neg", (b,)), a)):
            return a - b
        case "add" | "sub", (Value("placed") as a, Value("placed") as b):
            return _merged(op, a, b)
        case "where", (Value("not", (condition,)), a, b):
            return node("where", condition, b, a)
        case "where", (Value("and", (first, second)), a, b):
            return node("where", first, node("where", second, a, b), b)
        case "where", (Value("or", (first, second)), a, b):
            return node("where", first, a, node("where", second, a, b))
    return None


def _is_linear_in_column_sums(op: str, args: tuple[Value, ...]) -> bool:
    """Such an operation can go inside the sum, which saves a pass after the last row."""
    summed = [arg.op == "column_sum" for arg in args]
    match op, summed:
        case ("neg", [True]) | ("add" | "sub", [True, True]):
            return True
        case ("mul" | "div", [True, False]) | ("mul", [False, True]):
            return not any(Extent.ROWS in value.extent for value in topological_order([args[summed.index(False)]]))
    return False


def _intern(
    op: str,
    args: tuple[Value, ...],
    detail: float | str | None,
    extent: Extent,
    type: Type = NUMBER,
    width: int | None = None,
) -> Value:
    with _interning:
        key = (op, *map(id, args), detail, extent, width)
        if (value := _interned.get(key)) is None:
            value = _interned[key] = Value(op, args, detail, extent, type, width=width)
    # Within a program, the first line to compute a value keeps it. Another program that shares the node takes it over.
    old, new = value.origin, current_origin()
    if old is None or (new and new.trace not in (0, old.trace)):
        value.origin = new or next((arg.origin for arg in args if arg.args and arg.origin), None)
    return value


CLASS_NUMBERS = leaf("class_numbers", "", Extent.CLASSES)


def topological_order(
    roots: Iterable[Node],
    stop: Callable[[Node], bool] = lambda _: False,
    operands: Callable[[Any], Sequence[Node]] = lambda value: value.args,
) -> list[Node]:
    """Return everything that `roots` need, operands first. It does not go below a node that `stop` names.

    Given `operands`, it walks any kind of graph.
    """
    seen: dict[Node, None] = {}
    waiting = [(root, False) for root in reversed(list(roots))]
    while waiting:
        value, is_ready = waiting.pop()
        if value in seen:
            continue
        if is_ready or stop(value):
            seen[value] = None
        else:
            waiting.append((value, True))
            waiting += [(operand, False) for operand in reversed(operands(value))]
    return list(seen)


def rewrite(
    roots: Sequence[Value],
    rule: Callable[[Value], Value | None],
    stop: Callable[[Value], bool] = lambda _: False,
    only: Container[Value] | None = None,
) -> list[Value]:
    """Rebuild the graph from its leaves up. `rule` is given each rebuilt node, and may return another for it.

    A node that `stop` names is given as it is. With `only`, the rule is given just the nodes that come from those.
    """
    new: dict[Value, Value] = {}
    for value in topological_order(roots, stop):
        with made_from(value.origin):
            rebuilt = value if stop(value) else value.with_args([new[arg] for arg in value.args])
            replacement = rule(rebuilt) if only is None or value in only else None
        new[value] = rebuilt if replacement is None else replacement
    return [new[root] for root in roots]


def substitute(root: Value, replacements: Mapping[Value, Value]) -> Value:
    return rewrite([root], replacements.get, stop=replacements.__contains__, only=replacements)[0]
