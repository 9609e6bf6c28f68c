"""Turn nodes of an ATen graph into steps, within one frame. What does not fit the frame becomes an input."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import torch
from torch import fx

from veritune.aten import meanings, nodes, shapes
from veritune.aten.exactness import COMPARISONS
from veritune.aten.nodes import FLOATS, arguments, axes_of, dtype_of, name_of
from veritune.aten.ranges import LARGEST_EXACT
from veritune.aten.shapes import ONE, PER_ROW, SCALAR, Frame, Role, Shape, Size, around, count, is_tensor, shape_of
from veritune.aten.steps import Step, in_order, outside

Lifted = Step | float
_CHOOSING = {"where", "clamp", "maximum", "minimum", "detach"}
_ON_INTEGERS = {*_CHOOSING, "add", "sub", "mul", "neg", "abs", "sign"}
_EXPONENTIALS = {"exp", "sigmoid", "_softmax"}
_SINGULAR_AT_ZERO = {"log", "log2", "log10", "sqrt", "rsqrt"}
_LEAST_ROOT = 2.0**-50  # of a sum of squares whose largest terms are far from subnormal
_MOST_SLICED = 32  # classes; a part of a wider row is cheaper as a view, outside the kernel
_LARGEST_ANGLE = 2.0**17  # a kernel takes whole turns off an angle exactly up to here


class MisfitError(Exception):
    """A node cannot be computed in this frame."""


class Lifter:
    """Lifts nodes in one frame. An "input" step has a `role`, and a `shape` if it must be expanded to one.

    `measure` gives the value of a size. With `rows`, the symbol for their count, the whole function is one kernel, and
    sums over the rows are steps.
    """

    def __init__(self, frame: Frame, measure: Callable[[Size], float] = int, rows: Size | None = None) -> None:
        self.frame, self.measure, self.rows = frame, measure, rows
        self.full = Role(True, frame.classes)
        self._has_parts = bool(frame.classes.is_Integer) and (frame.classes <= _MOST_SLICED or rows is not None)
        self._known: dict[tuple[object, ...], Any] = {}

    def role_by_size(self, node: fx.Node) -> Role:
        width = count(shape_of(node)) / self.frame.rows
        if width != self.frame.classes and not (width.is_Integer and width <= _MOST_SLICED):
            raise MisfitError
        return Role(True, width)

    def value(self, node: Any, role: Role) -> Lifted:
        if not isinstance(node, fx.Node):
            return _constant(node, torch.float32)
        if (node, role) not in self._known:
            try:
                lifted = self._input(node, role) if node.meta.get("is_stored") else self.computed(node, role)
            except MisfitError:
                lifted = self._input(node, role)
            self._known[node, role] = lifted
        return self._known[node, role]

    def summed(self, node: fx.Node, by_class: bool) -> Lifted:
        """Lift a sum over the rows: as a `column_sum`, or else as the value for each row that is still to be added."""
        x = arguments(node)["self"]
        if dtype_of(node) not in FLOATS and not _is_a_count(x):
            raise MisfitError
        if by_class:
            return Step("column_sum", [self._along(x, self.full)], node=node)
        role = self.role_by_size(x)
        return self.value(x, role) if role.width == 1 else Step("sum", [self._along(x, role)])

    def computed(self, node: fx.Node, role: Role) -> Lifted:
        if not is_tensor(node):
            return self._size(node)
        if nodes.why_not_lifted(node):
            raise MisfitError
        name, given = name_of(node), arguments(node)
        if name in nodes.CONSTANTS:
            filling = given[nodes.CONSTANTS[name]]
            if isinstance(filling, fx.Node) and dtype_of(node) == torch.float32:
                return self.value(filling, SCALAR)
            return _constant(filling, dtype_of(node))
        if name in nodes.RESHAPES or (name == "permute" and _keeps_order(shape_of(given["self"]), given["dims"])):
            return self.value(given["self"], role)
        if name == "expand":
            return self._operand(given["self"], node, role)
        if role == SCALAR and self.rows is None:  # once is enough, so PyTorch does it
            raise MisfitError
        if name == "_to_copy":
            return self._converted(node, given["self"], role)
        if name in nodes.ELEMENTWISE:
            return self._elementwise(node, name, given, role)
        if name == "arange" and not role.has_rows and given.get("start", 0) == 0 and given.get("step", 1) == 1:
            if dtype_of(node).itemsize < 4 or isinstance(given["end"], float):
                raise MisfitError
            return Step("class_index", options={"width": self._width(role.width)})
        if name in ("index", "gather") and role == PER_ROW and shape_of(given["self"]) == (self.frame.classes,):
            table = self._along(given["self"], Role(False, self.frame.classes))
            return self._gather(node, table, node.all_input_nodes[-1])
        if name == "sum" and self.rows is not None and not role.has_rows and self.rows in shape_of(given["self"]):
            by_class = count(shape_of(node)) != 1
            return self.summed(node, by_class) if by_class else Step("total", [self.summed(node, by_class)], node=node)
        if name in nodes.ALONG_AN_AXIS:
            return self._along_an_axis(node, name, given, role)
        raise MisfitError

    def _input(self, node: fx.Node, role: Role, shape: Shape | None = None) -> Step:
        if role.width not in (ONE, self.frame.classes):
            raise MisfitError
        return self._known.setdefault((node, role, shape), Step("input", (), {"role": role, "shape": shape}, node))

    def _size(self, node: fx.Node) -> Lifted:
        """Lift a multiple of the row count."""
        if self.rows is None or not isinstance(node.meta.get("val"), torch.SymInt):
            raise MisfitError
        size = shapes.size_of(node.meta["val"])
        offset, factor = size.subs(self.rows, 0), size.coeff(self.rows)
        if size != factor * self.rows + offset:
            raise MisfitError
        return Step("add", [float(offset), Step("total", [1.0])], {"alpha": float(factor)})

    def _operand(self, operand: Any, user: fx.Node, role: Role) -> Lifted:
        """Lift an operand that is broadcast to its user's shape."""
        shape = shape_of(user)
        own = shapes.padded(shape_of(operand), shape) if isinstance(operand, fx.Node) else ()
        if count(own) == count(shape) and is_tensor(operand):
            return self.value(operand, role)
        if count(own) == 1:
            is_the_only_row = self.frame.rows == 1 and role.has_rows and shape_of(operand)
            return self.value(operand, PER_ROW if is_the_only_row else SCALAR)
        axes = shapes.class_axes(shape, self._frame_of(role)) if role.width != 1 else range(0)
        without_classes = tuple(ONE if axis in (axes or ()) else size for axis, size in enumerate(shape))
        if axes is not None and all(own[axis] == 1 for axis in axes):
            if own == without_classes:
                return self.value(operand, Role(role.has_rows, ONE))
            return self._input(operand, Role(role.has_rows, ONE), without_classes)
        if axes and count(own) == count([own[axis] for axis in axes]) == role.width:
            return self.value(operand, Role(False, role.width))
        return self._input(operand, role, shape)

    def _frame_of(self, role: Role) -> Frame:
        return self.frame._replace(classes=role.width) if role.has_rows else Frame(ONE, role.width, ONE)

    def _converted(self, node: fx.Node, x: fx.Node, role: Role) -> Lifted:
        """A kernel computes in float32, so only a change to whole numbers or flags changes a value."""
        if x.meta["val"].device != node.meta["val"].device:
            raise MisfitError
        value = self.value(x, role)
        if dtype_of(node) == torch.bool:
            return Step("ne", [value, 0.0], node=node)
        if dtype_of(node) in FLOATS or dtype_of(x) == torch.bool:
            return value
        return _as_integer(Step("trunc", [value], node=node))

    def _elementwise(self, node: fx.Node, name: str, given: dict[str, Any], role: Role) -> Step:
        operand_count, option_names = _parameters(name)
        sources, rest = list(given.values())[:operand_count], dict(list(given.items())[operand_count:])
        options = {key: _fixed(rest.pop(key)) for key in option_names if key in rest}
        if any(value for key, value in rest.items() if key != "alpha"):  # such as the decimals of `round`
            raise MisfitError
        dtype, operands = dtype_of(node), [None if x is None else self._operand(x, node, role) for x in sources]
        if name in COMPARISONS or name in _CHOOSING:
            common = _common_type(sources) if name in COMPARISONS else dtype
            operands = [_in_type(common, *pair) for pair in zip(sources, operands, strict=True)]
        if name == "hardtanh":
            options = {key: _constant(number, dtype) for key, number in options.items()}
        if name == "pow" and not is_tensor(sources[1]):
            operands[1] = float(_fixed(sources[1]))
        if name == "div" and node.meta.get("divides_truly") and not options.get("rounding_mode"):
            name, options = "true_div", {}
        step = Step(name, operands, options, node, _doubt(name, operands, node.meta.get("is_learned", False)))
        if dtype in FLOATS or dtype == torch.bool or name in _CHOOSING:
            return step
        if name not in _ON_INTEGERS:
            raise MisfitError
        return _as_integer(step)

    def _along_an_axis(self, node: fx.Node, name: str, given: dict[str, Any], role: Role) -> Lifted:
        source, axes = given.get("self", node), axes_of(node)
        if name == "slice" and shape_of(source) == shape_of(node):
            return self.value(source, role)
        found = around(shape_of(source), axes)
        if found is None or not (role.has_rows or self.rows is not None or name in ("select", "slice")):
            raise MisfitError
        along = Role(role.has_rows, found.classes)
        if found != self._frame_of(along):
            raise MisfitError
        if name in ("select", "slice", "cat"):
            return self._parts(node, name, given, along)
        x = self._along(source, along)
        if name in meanings.ALONG_ROWS:
            return Step(name, [x], node=node)
        if name in ("gather", "scatter") and around(shape_of(given["index"]), axes) != self._frame_of(PER_ROW):
            raise MisfitError
        if name == "gather":
            return self._gather(node, x, given["index"])
        if name == "scatter":
            return self._scatter(node, x, given)
        is_exact = dtype_of(source) in FLOATS or (name == "sum" and _is_a_count(source))
        options = {"ord": float(given["ord"])} if "ord" in given else {}
        if not is_exact or not 1 <= options.get("ord", 1) < math.inf:
            raise MisfitError
        if name == "prod" and x.options["width"] <= _MOST_SLICED:  # a wider one goes through logarithms
            factors = [_slice(x, range(at, at + 1)) for at in range(x.options["width"])]
            return reduce(lambda a, b: Step("mul", [a, b], node=node), factors)
        step = Step(name, [x], options, node)
        if name == "linalg_vector_norm":  # the squares of a tiny row vanish
            step.doubt = Step("logical_and", [Step("lt", [step, _LEAST_ROOT]), Step("sum", [Step("abs", [x])])])
        return step

    def _along(self, node: fx.Node, role: Role) -> Step:
        return Step("widened", [self.value(node, role)], {"width": self._width(role.width)})

    def _width(self, width: Size) -> int:
        if width != self.frame.classes and not (width.is_Integer and self._has_parts and width < self.frame.classes):
            raise MisfitError
        return int(self.measure(width))

    def _parts(self, node: fx.Node, name: str, given: dict[str, Any], along: Role) -> Lifted:
        if not self._has_parts or not along.width.is_Integer or not count(shape_of(node)):
            raise MisfitError
        every = range(self._width(along.width))
        if name == "cat":
            tensors = [x for x in given["tensors"] if count(shape_of(x))]
            pairs = [(x, along._replace(width=shape_of(x)[given["dim"]])) for x in tensors]
            parts = [self.value(x, role) if role.width == 1 else self._along(x, role) for x, role in pairs]
            return Step("cat", parts, node=node)
        if along.width == 1:
            return self.value(given["self"], along)
        if name == "select":
            return _slice(self._along(given["self"], along), every[_fixed(given["index"]) :][:1])
        chosen = every[_fixed(given["start"]) : _fixed(given["end"]) : _fixed(given["step"])]
        return _slice(self._along(given["self"], along), chosen)

    def _gather(self, node: fx.Node, x: Step, index: fx.Node) -> Step:
        if dtype_of(index) not in nodes.WIDE_INTEGERS or dtype_of(node) not in FLOATS:
            raise MisfitError
        ids = self.value(index, PER_ROW)
        return Step("gather", [x, ids], node=node, doubt=outside(ids, 0.0, x.options["width"] - 1.0))

    def _scatter(self, node: fx.Node, x: Step, given: dict[str, Any]) -> Step:
        ids, new = self.value(given["index"], PER_ROW), given.get("value", given.get("src"))
        if "reduce" in given or shape_of(new) not in ((), shape_of(given["index"])):
            raise MisfitError
        is_chosen = Step("eq", [Step("class_index", options=x.options), ids])
        chosen = _in_type(dtype_of(node), new, self.value(new, PER_ROW if shape_of(new) else SCALAR))
        return Step("where", [is_chosen, chosen, x], node=node, doubt=outside(ids, 0.0, x.options["width"] - 1.0))


def _slice(x: Step, classes: range) -> Step:
    return Step("slice", [x], {"start": classes.start, "stop": classes.stop, "step": classes.step})


def _doubt(name: str, operands: Sequence[Any], is_learned: bool) -> Step | None:
    if name == "binary_cross_entropy":  # PyTorch raises an error
        return Step("logical_or", [outside(x, 0.0, 1.0) for x in operands])
    if name in ("sin", "cos", "tan"):
        return outside(operands[0], -_LARGEST_ANGLE, _LARGEST_ANGLE)
    # A kernel reads a subnormal number as 0. What is made of exponentials is computed in another way.
    if name in _SINGULAR_AT_ZERO and not any(step.op in _EXPONENTIALS for step in in_order(operands)):
        if name.startswith("log"):
            return Step("le", [operands[0], 0.0])
        if is_learned:  # only the derivative of so small a root matters
            return Step("lt", [operands[0], _LEAST_ROOT**2])
    if name == "pow" and all(isinstance(x, Step) for x in operands):  # NaN, where its derivative need not be
        is_fractional = Step("ne", [Step("floor", operands[1:]), operands[1]])
        return Step("logical_and", [Step("lt", [operands[0], 0.0]), is_fractional])
    if name == "xlogy" and operands[0] is not operands[1]:
        return Step("logical_and", [operands[0], Step("le", [operands[1], 0.0])])
    return None


def _as_integer(step: Step) -> Step:
    limits = torch.iinfo(dtype_of(step.node))
    step.doubt = outside(step, max(float(limits.min), -LARGEST_EXACT), min(float(limits.max), LARGEST_EXACT))
    return step


def _is_a_count(node: fx.Node) -> bool:
    """Whether it holds only flags, whose sum is exact."""
    return dtype_of(node) == torch.bool or (name_of(node) == "_to_copy" and dtype_of(node.args[0]) == torch.bool)


def _common_type(operands: Sequence[Any]) -> torch.dtype:
    def example(x: Any) -> Any:
        if is_tensor(x):
            return torch.empty([1] * len(shape_of(x)), dtype=dtype_of(x), device="meta")
        return x if not isinstance(x, fx.Node) else 0.0 if isinstance(x.meta["val"], torch.SymFloat) else 0

    return torch.result_type(*map(example, operands))


def _in_type(dtype: torch.dtype, source: Any, lifted: Any) -> Any:
    """Convert an operand as PyTorch does before it compares or chooses. Only a constant can be rounded here."""
    if isinstance(lifted, float):
        return _constant(source if isinstance(source, int | float) else lifted, dtype)
    if source is not None and dtype.itemsize < 4 and dtype_of(source) not in (dtype, torch.bool):
        raise MisfitError
    return lifted


def _constant(number: Any, dtype: torch.dtype) -> float:
    """Return a number as this type and then float32 have it, so that a tie with it is one in the reference too."""
    if not isinstance(number, int | float) or (not dtype.is_floating_point and abs(number) > LARGEST_EXACT):
        raise MisfitError
    return torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None).to(dtype).float().item()


@cache
def _parameters(name: str) -> tuple[int, list[str]]:
    parameters = inspect.signature(nodes.ELEMENTWISE[name]).parameters.values()
    options = [parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]
    return len(parameters) - len(options), options


def _fixed(option: Any) -> Any:
    """Return an option that is compiled in. Reading a symbol's value makes PyTorch trace again when that changes."""
    if not isinstance(option, fx.Node):
        return option
    symbol = option.meta["val"]
    if not isinstance(symbol, torch.SymInt | torch.SymFloat) or not symbol.node.has_hint():
        raise MisfitError
    return int(symbol) if isinstance(symbol, torch.SymInt) else float(symbol)


def _keeps_order(shape: Shape, axes: Sequence[int]) -> bool:
    moved = [axis % len(shape) for axis in axes if shape[axis] != 1]
    return moved == sorted(moved)
