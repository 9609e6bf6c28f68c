"""Read AKG's tensor expressions into a graph, from the results down to the inputs.

Each tensor is read at a position, so reshapes, broadcasts and transposes between the steps vanish. What counts is
where that leads in each input: to the row's own element, or the function cannot be lifted.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from veritune.errors import InputError
from veritune.lang import functions as f
from veritune.lang.autodiff import repeated
from veritune.lang.graph import CLASS_NUMBERS, Value, as_value, leaf, node
from veritune.lang.operations import Extent
from veritune.lang.special import truncated
from veritune.lang.tracing import made_from
from veritune.lifting import arithmetic, positions
from veritune.lifting.positions import Index, IndexGrid, Position, extent_of
from veritune.lifting.watch import Derivative, TensorKey, Watch, key_of
from veritune.workloads.op import Tensor

_Scope = Mapping[int, Index]  # the value of each loop variable, by its address
_NUMBERS = ("FloatImm", "IntImm", "UIntImm")


class Unliftable(InputError):
    """The message names the tensor and the reason."""


class NotByRows(Unliftable):
    """The function moves values between rows or classes, so no longer list of operations would help."""


def shape_of(tensor: Any) -> list[int]:
    return [int(length) for length in tensor.shape]


class Reader:
    """`inputs` pairs AKG's placeholders with the signature's tensors. `extents` gains those that were not declared."""

    def __init__(self, grid: IndexGrid, inputs: Sequence[tuple[Any, Tensor]], watch: Watch) -> None:
        self._grid, self._derivatives, self._origins = grid, watch.derivatives, watch.origins()
        self._inputs = {key_of(placeholder): tensor for placeholder, tensor in inputs}
        self._own_inputs = [tensor for _, tensor in inputs]
        self._values: dict[tuple[TensorKey, Position], Value] = {}
        self._reading: list[Any] = []
        self.extents = {tensor.name: tensor.extent for _, tensor in inputs if tensor.extent is not None}
        self.class_ids: str | None = None

    def result(self, tensor: Any, extent: Extent | None = None) -> tuple[Value, Extent]:
        """Return a whole tensor's value, and the extent that its size stands for."""
        refusals = []
        for each in self._grid.extents_of_size(math.prod(shape_of(tensor))) if extent is None else [extent]:
            settled = dict(self.extents), dict(self._values)
            try:
                return self._tensor(tensor, self._grid.own_position(shape_of(tensor), each)), each
            except Unliftable as refusal:
                refusals.append(refusal)
                self.extents, self._values = settled
        raise refusals[0] if refusals else NotByRows(f"{self._named(tensor)} {self._of_no_extent(tensor)}")

    def spread(self, value: Value, extent: Extent) -> Value:
        """`value` at every position of `extent`."""
        if extent in value.extent:
            return value
        wide = [each.name for each in self._own_inputs if math.prod(each.shape) == self._grid.sizes[Extent.FULL]]
        if not wide:
            raise Unliftable("no input has a value for each element, and a kernel needs one")
        everywhere = repeated(value, leaf("input", wide[0], Extent.FULL))
        return f.row_max(everywhere) if extent == Extent.ROWS else everywhere

    def _tensor(self, tensor: Any, position: Position) -> Value:
        key = key_of(tensor)
        if key in self._inputs:
            return self._input(tensor, position)
        if (key, position) not in self._values:
            with self._inside(tensor):
                self._values[key, position] = self._computed(tensor, position)
        return self._values[key, position]

    @contextmanager
    def _inside(self, tensor: Any) -> Iterator[None]:
        self._reading.append(tensor)
        try:
            with made_from(self._origins.get(key_of(tensor))):
                yield
        except Unliftable:
            raise
        except InputError as error:  # from the op language
            raise Unliftable(self._blaming(f"is beyond the op language: {error}")) from None
        finally:
            self._reading.pop()

    def _input(self, placeholder: Any, position: Position) -> Value:
        name, shape = self._inputs[key_of(placeholder)].name, shape_of(placeholder)
        extents = [self.extents[name]] if name in self.extents else self._grid.extents_of_size(math.prod(shape))
        for extent in extents:
            if self._grid.is_own(shape, position, extent):
                self.extents[name] = extent
                return leaf("input", name, extent)
        if Extent.FULL in extents and Extent.CLASSES not in extent_of(position):  # perhaps one class of the row
            first = self._grid.apply("Mul", self._grid.row, self._grid.constant(self._grid.sizes[Extent.CLASSES]))
            column = self._grid.apply("Sub", self._grid.offset(shape, position), first)
            if not column.extent and 0 <= column.number < self._grid.sizes[Extent.CLASSES]:
                self.extents[name] = Extent.FULL
                return node("pick", leaf("input", name, Extent.FULL), detail=float(column.number))
        if not extents:
            raise NotByRows(self._blaming(f"reads the input {name}, which {self._of_no_extent(placeholder)}"))
        row, number, element = self._grid.first_stray(shape, position, extents[0])
        raise NotByRows(self._blaming(f"reads {name}{element} for row {row} and class {number}, and not their own"))

    def _computed(self, tensor: Any, position: Position) -> Value:
        if derivative := self._derivatives.get(key_of(tensor)):
            return self._derivative(derivative, position)
        kind = type(tensor.op).__name__
        if kind == "PlaceholderOp":  # a function may make one to differentiate by, which then drops out
            name = f"`{tensor.op.name}` (placeholder {len(self._inputs) + 1})"
            self._inputs[key_of(tensor)] = Tensor(name, tuple(shape_of(tensor)), tensor.dtype)
            return self._input(tensor, position)
        if kind != "ComputeOp":
            raise Unliftable(self._blaming(f"is made by loops of its own (a {kind}), and not by tvm.compute"))
        body = tensor.op.body[tensor.value_index]
        scope = {hash(axis.var): index for axis, index in zip(tensor.op.axis, position, strict=True)}
        return self._reduction(body, scope) if type(body).__name__ == "Reduce" else self._expression(body, scope)

    def _reduction(self, body: Any, scope: _Scope) -> Value:
        grid, lengths = self._grid, [int(axis.dom.extent) for axis in body.axis]
        count, kept = math.prod(lengths), extent_of(list(scope.values()))
        free = [Extent.CLASSES, Extent.SCALAR, Extent.ROWS, Extent.FULL]
        along = next((each for each in free if grid.sizes[each] == count and not each & kept), None)
        if along is None:
            raise NotByRows(self._blaming(f"reduces {count} elements, which are neither one row nor one class"))
        inner = dict(scope)
        for axis, index in zip(body.axis, grid.own_position(lengths, along), strict=True):
            inner[hash(axis.var)] = grid.apply("Add", index, grid.constant(int(axis.dom.min)))
        terms = [self._expression(source, inner) for source in body.source]
        how = _combiner(body.combiner)
        if how is None or self._index(body.condition, inner) is not grid.constant(1):
            raise Unliftable(self._blaming("is a reduction other than a plain sum, maximum, minimum, all or any"))
        if along == Extent.SCALAR:
            return terms[0]
        if along == Extent.CLASSES:
            return self._along_a_row(how, terms[0])
        if how != "Add":
            raise Unliftable(self._blaming("reduces over the rows, where only a sum is possible"))
        if along == Extent.FULL or Extent.CLASSES not in terms[0].extent | kept:
            return f.total(self.spread(terms[0], along))
        return f.column_sum(self.spread(terms[0], Extent.FULL))

    def _along_a_row(self, how: str, term: Value) -> Value:
        if Extent.CLASSES not in term.extent:
            return term * self._grid.sizes[Extent.CLASSES] if how == "Add" else term
        return f.row_sum(term) if how == "Add" else f.row_max(term) if how in ("Max", "Or") else -f.row_max(-term)

    def _derivative(self, of: Derivative, position: Position) -> Value:
        x = self._tensor(of.argument, position)
        if x.op != "input" or of.head is None:
            raise Unliftable(self._blaming("is a derivative, but not with a head and with respect to an input"))
        result, extent = self.result(of.output)
        head, _ = self.result(of.head, extent)
        if result.op == "column_sum":
            result, extent = result.args[0], Extent.FULL
        if result.op == "total":
            result, extent = result.args[0], result.args[0].extent
        if Extent.ROWS not in extent:
            raise Unliftable(self._blaming("is the derivative of a tensor that has no rows"))
        return f.gradient(self.spread(result, extent), x, self.spread(head, extent))

    def _expression(self, expr: Any, scope: _Scope) -> Value:
        kind = type(expr).__name__
        if kind in _NUMBERS:
            return as_value(expr.value)
        index = self._index(expr, scope)
        if index and not index.extent:
            return as_value(index.number)
        if index is self._grid.column:
            return CLASS_NUMBERS
        if kind == "Var":
            raise NotByRows(self._blaming(f"computes with its index {expr.name}, which is not the class's number"))
        if kind == "Cast":
            value = self._expression(expr.value, scope)
            if expr.dtype == "bool":
                return arithmetic.select(value, 1.0, 0.0)
            return truncated(value) if _is_float(expr.value) and not _is_float(expr) else value
        if kind == "Not":
            return arithmetic.select(self._expression(expr.a, scope), 0.0, 1.0)
        if kind == "Select":
            return self._choice(expr.condition, expr.true_value, expr.false_value, scope)
        if kind in arithmetic.OPERATORS:
            return self._operator(expr, self._expression(expr.a, scope), self._expression(expr.b, scope))
        if kind == "Call":
            return self._call(expr, scope)
        raise Unliftable(self._blaming(f"uses {kind}, which the op language lacks"))

    def _operator(self, expr: Any, a: Value, b: Value) -> Value:
        kind = type(expr).__name__
        if kind in ("EQ", "NE") and CLASS_NUMBERS in (a, b):
            labels = self._one_hot(b if a is CLASS_NUMBERS else a)
            if labels is not None:
                return labels if kind == "EQ" else 1 - labels
        if not _is_float(expr.a):
            dtypes = {tensor.name: tensor.dtype for tensor in self._inputs.values()}
            for name in arithmetic.inexact_inputs(kind, a, b, dtypes):
                reason = f"needs an exact {kind} of integers from {name}, which float32 holds only up to 2^24"
                raise Unliftable(self._blaming(reason))
        value = arithmetic.OPERATORS[kind](a, b)
        return truncated(value) if kind == "Div" and not _is_float(expr) else value

    def _choice(self, condition: Any, chosen: Any, otherwise: Any, scope: _Scope) -> Value:
        truth = self._expression(condition, scope)
        if truth.op == "constant":  # the other branch may read anywhere
            return self._expression(chosen if truth.number else otherwise, scope)
        return arithmetic.select(truth, self._expression(chosen, scope), self._expression(otherwise, scope))

    def _call(self, expr: Any, scope: _Scope) -> Value:
        if expr.func is not None:
            return self._read(expr.func.output(expr.value_index), list(expr.args), scope)
        if expr.name == "tvm_if_then_else":
            return self._choice(expr.args[0], expr.args[1], expr.args[2], scope)
        args = [self._expression(arg, scope) for arg in expr.args]
        if expr.name not in arithmetic.INTRINSICS:
            raise Unliftable(self._blaming(f"calls {expr.name}, which the op language lacks"))
        return arithmetic.INTRINSICS[expr.name](*args)

    def _read(self, tensor: Any, args: list[Any], scope: _Scope) -> Value:
        indices = [self._index(arg, scope) for arg in args]
        known = tuple(index for index in indices if index)
        if len(known) == len(args):
            return self._tensor(tensor, known)
        # An index that is itself read from a tensor can only be the row's class id.
        axis = indices.index(None)
        is_along_a_row = shape_of(tensor)[axis] == self._grid.sizes[Extent.CLASSES] and len(known) == len(args) - 1
        if is_along_a_row and Extent.CLASSES not in extent_of(known):
            labels = self._one_hot(self._expression(args[axis], scope))
            if labels is not None:
                row = self._tensor(tensor, (*known[:axis], self._grid.column, *known[axis:]))
                return f.row_sum(f.weighted(labels, row))
        raise NotByRows(self._blaming(f"reads {self._named(tensor)} at an index from the data, and no class id"))

    def _one_hot(self, ids: Value) -> Value | None:
        is_whole = any(each.name == ids.detail and each.dtype.startswith("int") for each in self._inputs.values())
        if not (ids.op == "input" and ids.extent == Extent.ROWS and is_whole and self.class_ids in (None, ids.detail)):
            return None
        self.class_ids = str(ids.detail)
        return node("one_hot", ids, detail=float(self._grid.sizes[Extent.CLASSES]))

    def _index(self, expr: Any, scope: _Scope) -> Index | None:
        """An expression of whole numbers and loop variables alone, or else None."""
        kind = type(expr).__name__
        if _is_float(expr):
            return None
        if kind in _NUMBERS:
            return self._grid.constant(expr.value)
        if kind == "Var":
            return scope.get(hash(expr))
        if kind == "Cast" and expr.dtype in ("int32", "int64"):
            return self._index(expr.value, scope)
        if kind in positions.OPERATORS and (a := self._index(expr.a, scope)) and (b := self._index(expr.b, scope)):
            return self._grid.apply(kind, a, b)
        return None

    def _of_no_extent(self, tensor: Any) -> str:
        rows, classes = self._grid.sizes[Extent.ROWS], self._grid.sizes[Extent.CLASSES]
        return f"has the shape {shape_of(tensor)}: not a value per element, row or class of {rows} rows of {classes}"

    def _named(self, tensor: Any) -> str:
        key = key_of(tensor)
        if key in self._inputs:
            return f"the input {self._inputs[key].name}"
        return f"the tensor `{tensor.op.name}`" + (f" ({self._origins[key]})" if key in self._origins else "")

    def _blaming(self, reason: str) -> str:
        return f"{self._named(self._reading[-1]) if self._reading else 'a result'} {reason}"


def _is_float(expr: Any) -> bool:
    return "float" in expr.dtype


def _combiner(combiner: Any) -> str | None:
    """The name of the one operator that joins two terms, if that is all it does."""
    [joined, *others], start = combiner.result, combiner.identity_element[0]
    kind = type(joined).__name__
    if others or kind not in ("Add", "Max", "Min", "And", "Or") or type(start).__name__ not in _NUMBERS:
        return None
    if {hash(joined.a), hash(joined.b)} != {hash(combiner.lhs[0]), hash(combiner.rhs[0])}:
        return None
    # A maximum starts from the least value of its type, which for int8 is -128.
    is_neutral = {"Max": start.value <= -128, "Min": start.value >= 127, "And": start.value == 1}
    return kind if is_neutral.get(kind, start.value == 0) else None
