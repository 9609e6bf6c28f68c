"""The table of operations: the axes and type of each one's result, its NumPy meaning and its derivative.

To add one, give it a row here. Then give it a cost and an instruction in each lowering that has it, or a rule in
`rules/` that lowers it to others.
"""

import enum
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np


class Extent(enum.Flag):
    """The axes along which a value varies. Values broadcast along the axes they lack."""

    SCALAR = 0
    ROWS = 1
    CLASSES = 2
    FULL = 3


def joint_extent(extents: Iterable[Extent]) -> Extent:
    return reduce(Extent.__or__, extents, Extent.SCALAR)


class Type(enum.Enum):
    NUMBER = "a number"
    CONDITION = "a condition"
    BITS = "a mask"  # all bits set, or none


NUMBER, CONDITION, BITS = Type


@dataclass(frozen=True)
class Operation:
    """`meaning` takes two-dimensional arrays, and then the node's detail if it has one.

    `derivative(f, d, y, *args)` is the vector-Jacobian product: each argument's gradient, or None, given the
    gradient `d` of the result `y`. `f` makes a node.
    The result has its arguments' axes together, unless `extent` names them.
    """

    meaning: Callable[..., Any]
    derivative: Callable[..., tuple[Any, ...]] | None = None
    takes: tuple[Type, ...] | None = (NUMBER,)  # None is any count of numbers
    gives: Type = NUMBER
    extent: Extent | None = None
    needs_whole_rows: bool = False


_TWO, _THREE = (NUMBER,) * 2, (NUMBER,) * 3


def _row_max(x: Any, _taken_in: str | None = None) -> Any:
    return x.max(axis=1, keepdims=True)


def _power(x: Any, exponent: float) -> Any:
    return np.where((x <= 0) & (exponent % 1 != 0), 0, x**exponent)


def _abs_derivative(f: Any, d: Any, y: Any, x: Any) -> tuple[Any, ...]:
    return (f("where", x < 0, -d, f("where", x > 0, d, 0.0)),)


def _to_one_of_two(f: Any, d: Any, to_second: Any) -> tuple[Any, ...]:
    return f("where", to_second, 0.0, d), f("where", to_second, d, 0.0)


def _max_derivative(f: Any, d: Any, top: Any, x: Any) -> tuple[Any, ...]:
    """Ties share it equally."""
    ties = f("where", f("equal", x, top), 1.0, 0.0)
    return (ties / f("sum", ties) * d,)


def _placed(*operands: Any) -> Any:
    """The last operand is the number of classes."""
    *columns, places, classes = operands
    row = np.zeros((max(map(len, columns)), classes), np.result_type(*columns))
    for at, column in zip(places.split(), columns, strict=True):
        row[:, int(at)] = column[:, 0]
    return row


def _placed_derivative(f: Any, d: Any, y: Any, *_: Any) -> tuple[Any, ...]:
    return tuple(f("pick", d, detail=float(at)) for at in y.detail.split())


def _no_meaning(*_: Any) -> Any:
    raise TypeError("resolve the gradients and the parts of a graph before it is evaluated")


OPERATIONS = {
    "add": Operation(np.add, lambda f, d, y, a, b: (d, d), _TWO),
    "sub": Operation(np.subtract, lambda f, d, y, a, b: (d, -d), _TWO),
    "mul": Operation(np.multiply, lambda f, d, y, a, b: (d * b, d * a), _TWO),
    "div": Operation(np.divide, lambda f, d, y, a, b: (d / b, -(d * y / b)), _TWO),
    "neg": Operation(np.negative, lambda f, d, y, x: (-d,)),
    "abs": Operation(np.abs, _abs_derivative),
    "exp": Operation(np.exp, lambda f, d, y, x: (d * y,)),
    "expm1": Operation(np.expm1, lambda f, d, y, x: (d * f("exp", x),)),
    "log": Operation(np.log, lambda f, d, y, x: (d / x,)),
    "log1p": Operation(np.log1p, lambda f, d, y, x: (d / (1 + x),)),
    "sqrt": Operation(np.sqrt, lambda f, d, y, x: (d * 0.5 / y,)),
    "floor": Operation(np.floor),
    "sin": Operation(np.sin, lambda f, d, y, x: (d * f("cos", x),)),
    "cos": Operation(np.cos, lambda f, d, y, x: (-(d * f("sin", x)),)),
    "atan": Operation(np.arctan, lambda f, d, y, x: (d / (x * x + 1),)),
    "power": Operation(_power, lambda f, d, y, x: (d * y.number * x ** (y.number - 1),)),
    "maximum": Operation(np.maximum, lambda f, d, y, a, b: _to_one_of_two(f, d, a < b), _TWO),
    "minimum": Operation(np.minimum, lambda f, d, y, a, b: _to_one_of_two(f, d, b < a), _TWO),
    # Choices.
    "less": Operation(np.less, takes=_TWO, gives=CONDITION),
    "less_equal": Operation(np.less_equal, takes=_TWO, gives=CONDITION),
    "equal": Operation(np.equal, takes=_TWO, gives=CONDITION),
    # A `where` on one of these three becomes choices within choices, so no graph holds them.
    "and": Operation(np.logical_and, takes=(CONDITION, CONDITION), gives=CONDITION),
    "or": Operation(np.logical_or, takes=(CONDITION, CONDITION), gives=CONDITION),
    "not": Operation(np.logical_not, takes=(CONDITION,), gives=CONDITION),
    "where": Operation(
        np.where,
        lambda f, d, y, condition, a, b: (None, f("where", condition, d, 0.0), f("where", condition, 0.0, d)),
        takes=(CONDITION, NUMBER, NUMBER),
    ),
    "nan_where": Operation(
        lambda witness, x: np.where(np.isnan(witness), witness, x), lambda f, d, y, witness, x: (None, d), _TWO
    ),
    # Along an axis.
    "sum": Operation(
        lambda x: x.sum(axis=1, keepdims=True), lambda f, d, y, x: (d,), extent=Extent.ROWS, needs_whole_rows=True
    ),
    "max": Operation(_row_max, _max_derivative, extent=Extent.ROWS, needs_whole_rows=True),
    "shifted": Operation(lambda x: x - _row_max(x), lambda f, d, y, x: (d,), needs_whole_rows=True),
    "column_sum": Operation(
        lambda x: x.sum(axis=0, keepdims=True), lambda f, d, y, x: (d,), extent=Extent.CLASSES, needs_whole_rows=True
    ),
    "total": Operation(lambda x: x.sum(keepdims=True), lambda f, d, y, x: (d,), extent=Extent.SCALAR),
    "class_sum": Operation(lambda x: x.sum(keepdims=True), lambda f, d, y, x: (d,), extent=Extent.SCALAR),
    "class_max": Operation(_row_max, _max_derivative, extent=Extent.SCALAR),
    # Single classes. `placed` is a row of zeros, but for its arguments at the classes that its detail lists.
    "pick": Operation(
        lambda x, at: x[:, [int(at)]],
        lambda f, d, y, x: (f("placed", d, detail=str(int(y.number))),),
        extent=Extent.ROWS,
    ),
    "placed": Operation(_placed, _placed_derivative, takes=None, extent=Extent.FULL),
    # Parts of a row, which parts.py rewrites once a program has been traced.
    "part": Operation(_no_meaning),
    "concat": Operation(_no_meaning, takes=None),
    # Labels. The detail of `one_hot` and `is_class` is the number of classes, and that of `unless_ignored` the id.
    "weighted": Operation(
        lambda labels, x: np.where(labels == 0, 0, labels * x), lambda f, d, y, labels, x: (d * x, d * labels), _TWO
    ),
    "one_hot": Operation(lambda ids, classes: ids == np.arange(classes), extent=Extent.FULL),
    "unless_ignored": Operation(lambda ids, x, ignored: np.where(ids == ignored, 0, x), takes=_TWO),
    # Derivatives.
    "gradient": Operation(_no_meaning, takes=_THREE),
    "whole_gradient": Operation(_no_meaning, takes=_THREE),  # through a sum over the rows
    "with_slope": Operation(lambda y, x, slope: y, lambda f, d, y, value, x, slope: (None, d * slope, None), _THREE),
    "frozen": Operation(lambda x: x),  # `detach`: it has no derivative
    # The search over formulas reasons with these, and writes each out before any lowering sees it.
    "sigmoid": Operation(lambda x: np.exp(-np.logaddexp(0, -x)), lambda f, d, y, x: (d * (y * f("sigmoid", -x)),)),
    "softplus": Operation(lambda x: np.logaddexp(0, x), lambda f, d, y, x: (d * f("sigmoid", x),)),
    "tanh": Operation(np.tanh, lambda f, d, y, x: (d * (f("sigmoid", x * 2) * f("sigmoid", x * -2) * 4),)),
    "erf": Operation(np.vectorize(math.erf), lambda f, d, y, x: (d * (f("exp", -(x * x)) * (2 / math.sqrt(math.pi))),)),
    "erf_tail": Operation(np.vectorize(lambda x: abs(x) * math.erfc(abs(x)))),  # made after any derivative
    "logsumexp": Operation(
        lambda x: np.logaddexp.reduce(x, axis=1, keepdims=True),
        lambda f, d, y, x: (d * (f("exp", f("shifted", x)) / f("sum", f("exp", f("shifted", x)))),),
        extent=Extent.ROWS,
        needs_whole_rows=True,
    ),
    # Only rules make the rest, for the lowerings that have them.
    "spread": Operation(lambda x: x, lambda f, d, y, x: (d,), extent=Extent.FULL),
    "below": Operation(np.subtract, takes=_TWO),  # a difference that is known not to be positive
    "decay": Operation(np.multiply, takes=_TWO),  # a product that is known to lie in [0, 1]
    "is_class": Operation(lambda ids, classes: (ids >= 0) & (ids < classes)),
    "scatter": Operation(lambda one_hot, x: np.where(one_hot == 0, 0, x), takes=_TWO),
    "small_floor": Operation(np.floor),  # of x that int32 holds
    "floor_bits": Operation(lambda x: x < 0, gives=BITS),  # of x in [-1, 0]; the integer -1 has all bits set
    "inverted": Operation(np.logical_not, takes=(BITS,), gives=BITS),
    "keep": Operation(lambda x, bits: np.where(bits, x, 0), takes=(NUMBER, BITS)),
}
COMPARISONS = tuple(name for name, row in OPERATIONS.items() if row.gives == CONDITION and row.takes == _TWO)
REDUCTIONS = ("sum", "max", "pick")
