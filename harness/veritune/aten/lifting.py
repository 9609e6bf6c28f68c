"""Turn nodes of an ATen graph into steps, within one frame. What does not fit the frame becomes an input."""

import inspect
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import fx

from veritune.aten import meanings
from veritune.aten.nodes import (
    ALONG_AN_AXIS,
    CONSTANTS,
    ELEMENTWISE,
    FLOATS,
    RESHAPES,
    arguments,
    can_lift,
    frames,
    has_our_types,
    is_wide_integer,
    name_of,
    reduced_axes,
)
from veritune.aten.shapes import (
    ONE,
    PER_ROW,
    SCALAR,
    Frame,
    Kind,
    Shape,
    Size,
    around,
    class_axes,
    count,
    is_tensor,
    padded,
    shape_of,
    size_of,
)
from veritune.aten.terms import LARGEST_EXACT, Lifted, Term, guarded, is_small, no_class, outside

_CHOOSING = {"where", "clamp", "maximum", "minimum", "detach"}
_MOST_SLICED = 32  # classes; a part of a wider row is cheaper as a view, outside the kernel


class MisfitError(Exception):
    """A node cannot be computed in this frame."""


class Lifter:
    """With `rows`, the symbol for their count, the whole function is one kernel, and sums over the rows are steps."""

    def __init__(self, frame: Frame, rows: Size | None = None) -> None:
        self.frame, self.rows = frame, rows
        self._known: dict[tuple[object, ...], Lifted] = {}
        self.full = Kind(True, frame.classes)

    def kind_by_size(self, node: fx.Node) -> Kind:
        width = count(shape_of(node)) / self.frame.rows
        if width != self.frame.classes and not (width.is_Integer and width <= _MOST_SLICED):
            raise MisfitError
        return Kind(True, width)

    def value(self, node: Any, kind: Kind) -> Lifted:
        if not isinstance(node, fx.Node):
            return _constant(node)
        if (node, kind) not in self._known:
            try:
                self._known[node, kind] = self.computed(node, kind)
            except MisfitError:
                self._known[node, kind] = self._input(node, kind)
        return self._known[node, kind]

    def over_rows(self, node: fx.Node) -> Term:
        """A sum over the rows: a `column_sum`, or else a `total` of one value per row."""
        x = arguments(node)["self"]
        if node.meta["val"].dtype not in FLOATS and x.meta["val"].dtype != torch.bool:
            raise MisfitError
        if count(shape_of(node)) == 1:
            kind = self.kind_by_size(x)
            return Term("total", [self.summed(self.value(x, kind), kind)], node=node)
        if next(frames(node)) != self.frame:
            raise MisfitError
        return Term("column_sum", [self._along(x, self.full)], node=node)

    def summed(self, x: Lifted, kind: Kind) -> Lifted:
        return x if kind.width == 1 else Term("sum", [Term("widened", [x], {"width": kind.width})])

    def computed(self, node: fx.Node, kind: Kind) -> Lifted:
        if not is_tensor(node):
            return self._size(node)
        name = name_of(node)
        if not can_lift(node) or not has_our_types(node):
            raise MisfitError
        given = arguments(node)
        if name in CONSTANTS:
            return self.value(given[CONSTANTS[name]], SCALAR)
        if name in RESHAPES or (name == "permute" and _keeps_order(shape_of(given["self"]), given["dims"])):
            return self.value(given["self"], kind)
        if name == "expand":
            return self._operand(given["self"], node, kind)
        if kind == SCALAR and self.rows is None and name != "_to_copy":  # once is enough, so PyTorch does it
            raise MisfitError
        if name == "_to_copy":
            return self._converted(node, given["self"], kind)
        if name in ELEMENTWISE:
            return self._elementwise(node, name, given, kind)
        if name == "arange" and not kind.has_rows and given.get("start", 0) == 0 and given.get("step", 1) == 1:
            return Term("class_index", options={"width": self._within_a_row(kind.width)})
        if name in ("index", "gather") and kind == PER_ROW and shape_of(given["self"]) == (self.frame.classes,):
            table = self._along(given["self"], Kind(False, self.frame.classes))
            return self._gather(node, table, node.all_input_nodes[-1])
        if (
            name == "sum"
            and self.rows is not None
            and not kind.has_rows
            and count(shape_of(given["self"])).free_symbols
        ):
            return self.over_rows(node)
        if name in ALONG_AN_AXIS:
            return self._along_an_axis(node, name, given, kind)
        raise MisfitError

    def _input(self, node: fx.Node, kind: Kind, shape: Shape | None = None) -> Term:
        if kind.width not in (ONE, self.frame.classes):
            raise MisfitError
        key = node, kind, shape
        return self._known.setdefault(key, Term("input", node=node, kind=kind, shape=shape))  # type: ignore[return-value]

    def _size(self, node: fx.Node) -> Lifted:
        """A multiple of the row count."""
        size = node.meta.get("val")
        if self.rows is None or not isinstance(size, torch.SymInt):
            raise MisfitError
        offset, factor = size_of(size).subs(self.rows, 0), size_of(size).coeff(self.rows)
        if size_of(size) != factor * self.rows + offset:
            raise MisfitError
        return Term("add", [float(offset), Term("total", [1.0])], {"alpha": float(factor)})

    def _operand(self, operand: Any, user: fx.Node, kind: Kind) -> Lifted:
        """An operand that is broadcast to its user's shape."""
        shape = shape_of(user)
        own = padded(shape_of(operand), shape) if isinstance(operand, fx.Node) else ()
        if count(own) == count(shape) and is_tensor(operand):
            return self.value(operand, kind)
        if count(own) == 1:
            is_the_only_row = self.frame.rows == 1 and kind.has_rows and shape_of(operand)
            return self.value(operand, PER_ROW if is_the_only_row else SCALAR)
        axes = class_axes(shape, self._frame_of(kind)) if kind.width != 1 else range(0)
        without_classes = tuple(ONE if axis in (axes or ()) else size for axis, size in enumerate(shape))
        if axes is not None and all(own[axis] == 1 for axis in axes):
            if own == without_classes:
                return self.value(operand, Kind(kind.has_rows, ONE))
            return self._input(operand, Kind(kind.has_rows, ONE), without_classes)
        if axes and count(own) == count([own[axis] for axis in axes]) == kind.width:
            return self.value(operand, Kind(False, kind.width))
        return self._input(operand, kind, shape)

    def _frame_of(self, kind: Kind) -> Frame:
        return self.frame._replace(classes=kind.width) if kind.has_rows else Frame(ONE, kind.width, ONE)

    def _converted(self, node: fx.Node, x: fx.Node, kind: Kind) -> Lifted:
        """A kernel computes in float32, so only a change to whole numbers or flags changes a value."""
        old, new, value = x.meta["val"], node.meta["val"], self.value(x, kind)
        if old.device != new.device:
            raise MisfitError
        if new.dtype == torch.bool:
            return Term("ne", [value, 0.0], node=node)
        if new.dtype in FLOATS or old.dtype == torch.bool:
            return value
        return guarded(Term("trunc", [value], node=node), new.dtype)

    def _elementwise(self, node: fx.Node, name: str, given: dict[str, Any], kind: Kind) -> Term:
        operand_count, option_names = _parameters(name)
        rest = dict(list(given.items())[operand_count:])
        options = {key: _fixed(rest.pop(key)) for key in option_names if key in rest}
        if any(value for key, value in rest.items() if key != "alpha"):  # such as the decimals of `round`
            raise MisfitError
        sources = list(given.values())[:operand_count]
        operands = [None if x is None else self._operand(x, node, kind) for x in sources]
        if name == "pow" and not is_tensor(sources[1]):
            operands[1] = float(_fixed(sources[1]))
        term, dtype = Term(name, operands, options, node), node.meta["val"].dtype
        if name == "binary_cross_entropy":
            term.doubts = [outside(x, 0.0, 1.0) for x in operands if x is not None]
        wide = [x for x, source in zip(operands, sources, strict=True) if is_wide_integer(source) and x is not None]
        if dtype in FLOATS or (dtype == torch.bool and len(wide) < 2):
            return term
        if dtype != torch.bool and name not in (*_CHOOSING, "add", "sub", "mul", "neg", "abs", "sign"):
            raise MisfitError
        term.doubts = [outside(x, -LARGEST_EXACT, LARGEST_EXACT) for x in wide if not is_small(x)]
        return term if dtype == torch.bool or name in _CHOOSING else guarded(term, dtype)

    def _along_an_axis(self, node: fx.Node, name: str, given: dict[str, Any], kind: Kind) -> Lifted:
        source = node if name == "cat" else given["self"]
        axes = reduced_axes(node) if name in meanings.ROW_REDUCTIONS else [given["dim"]]
        if name == "slice" and shape_of(source) == shape_of(node):
            return self.value(source, kind)
        found = around(shape_of(source), axes)
        if found is None or not (kind.has_rows or self.rows is not None or name in ("select", "slice")):
            raise MisfitError
        along = Kind(kind.has_rows, found.classes)
        if found != self._frame_of(along):
            raise MisfitError
        if name in ("select", "slice", "cat"):
            return self._parts(node, name, given, along)
        x = self._along(source, along)
        if name in meanings.ALONG_ROWS:
            return Term(name, [x], node=node)
        if name == "gather" and kind == PER_ROW:
            return self._gather(node, x, given["index"], along.width)
        if name == "scatter" and "reduce" not in given and count(shape_of(given["index"])) == self.frame.rows:
            ids, new = self.value(given["index"], PER_ROW), given.get("value", given.get("src"))
            if around(shape_of(given["index"]), axes) != self._frame_of(PER_ROW) or shape_of(new) not in (
                (),
                shape_of(given["index"]),
            ):
                raise MisfitError
            is_chosen = Term("eq", [Term("class_index", options={"width": along.width}), ids])
            chosen = self.value(new, PER_ROW if shape_of(new) else SCALAR)
            return Term("where", [is_chosen, chosen, x], node=node, doubts=[no_class(ids, along.width)])
        is_exact = source.meta["val"].dtype in FLOATS or (name == "sum" and source.meta["val"].dtype == torch.bool)
        options = {"ord": float(given["ord"])} if "ord" in given else {}
        if name not in meanings.ROW_REDUCTIONS or not is_exact or not 1 <= options.get("ord", 1) < math.inf:
            raise MisfitError
        return Term(name, [x], options, node)

    def _along(self, node: fx.Node, kind: Kind) -> Term:
        return Term("widened", [self.value(node, kind)], {"width": self._within_a_row(kind.width)})

    def _within_a_row(self, width: Size) -> Size:
        if width != self.frame.classes and not (width.is_Integer and self._has_parts and width < self.frame.classes):
            raise MisfitError
        return width

    @property
    def _has_parts(self) -> bool:
        return bool(self.frame.classes.is_Integer) and (self.frame.classes <= _MOST_SLICED or self.rows is not None)

    def _parts(self, node: fx.Node, name: str, given: dict[str, Any], along: Kind) -> Lifted:
        if not self._has_parts or not along.width.is_Integer:
            raise MisfitError
        if name == "cat":
            kinds = [Kind(along.has_rows, shape_of(x)[given["dim"]]) for x in given["tensors"]]
            pairs = zip(given["tensors"], kinds, strict=True)
            parts = [self.value(x, kind) if kind.width == 1 else self._along(x, kind) for x, kind in pairs]
            self._within_a_row(along.width)
            return Term("cat", parts, node=node)
        if along.width == 1:
            return self.value(given["self"], along)
        every = range(int(along.width))
        if name == "select":
            chosen = every[_fixed(given["index"]) :][:1]
        else:
            chosen = every[_fixed(given["start"]) : _fixed(given["end"]) : _fixed(given["step"])]
        options = {"start": chosen.start, "stop": chosen.stop, "step": chosen.step}
        return Term("slice", [self._along(given["self"], along)], options, node)

    def _gather(self, node: fx.Node, x: Term, index: fx.Node, width: Size | None = None) -> Term:
        if not is_wide_integer(index) or node.meta["val"].dtype not in FLOATS:
            raise MisfitError
        ids = self.value(index, PER_ROW)
        doubts = [] if is_small(ids) else [no_class(ids, width or self.frame.classes)]
        return Term("gather", [x, ids], node=node, doubts=doubts)


@cache
def _parameters(name: str) -> tuple[int, list[str]]:
    parameters = inspect.signature(ELEMENTWISE[name]).parameters.values()
    options = [parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]
    return len(parameters) - len(options), options


def _fixed(option: Any) -> Any:
    """An option that is compiled in. Reading a symbol's value makes PyTorch trace again when that changes."""
    if not isinstance(option, fx.Node):
        return option
    symbol = option.meta["val"]
    if not isinstance(symbol, torch.SymInt | torch.SymFloat) or not symbol.node.has_hint():
        raise MisfitError
    return int(symbol) if isinstance(symbol, torch.SymInt) else float(symbol)


def _constant(number: Any) -> float:
    """As float32 has it, so that a tie with it is one in the reference too."""
    if not isinstance(number, int | float):
        raise MisfitError
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def _keeps_order(shape: Shape, axes: Sequence[int]) -> bool:
    moved = [axis % len(shape) for axis in axes if shape[axis] != 1]
    return moved == sorted(moved)
