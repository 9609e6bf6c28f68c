"""Evaluate the graph at one position, and read and write the kernel's arguments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from tvm import tirx

from veritune.lang.graph import Value
from veritune.lang.operations import NUMBER, Extent
from veritune.search.space import Config
from veritune.targets.cpu.emitter import Emitter, Expr, index, spread
from veritune.targets.cpu.maths import Maths
from veritune.workloads.workload import Workload

CACHE_LINE = 64
LOCALITY = {"l1": 3, "l2": 2}
_Recipe = tuple[Sequence[Value], Callable[..., Expr]]  # what a value needs first, and how it follows from that


@dataclass
class KernelWriter:
    """The function under construction. `outputs` are those that have rows, and the terms of each column sum."""

    emitter: Emitter
    config: Config
    workload: Workload
    class_ids: str | None
    buffers: dict[str, Expr]
    blocks: Expr
    scratch: Expr
    aligned: Expr
    rows: Expr
    plane: Expr
    outputs: dict[str, Value] = field(default_factory=dict)
    scratch_floats: int = 0
    kept_at: dict[str, int] = field(default_factory=dict)  # where each array between passes starts, in their buffer

    def __post_init__(self) -> None:
        self.classes = self.workload.classes
        self.tensors = {tensor.name: tensor for tensor in self.workload.signature.tensors}
        self.overwritten = next(iter(self.tensors)) if self.workload.in_place else None  # by the last output

    def reserve(self, floats: int) -> int:
        """Return the offset of a new stretch of the thread's scratch memory."""
        start = self.scratch_floats
        self.scratch_floats += floats + -floats % 16
        return start

    def read(self, name: str, start: Expr, maths: Maths, dtype: str = "float32") -> Expr:
        start = start + self.kept_at[name] if name in self.kept_at else start
        raw = self.emitter.load(self.buffers[name], start, maths.lanes)
        return maths.cast(raw, "int32" if name == self.class_ids else dtype)

    def write(self, name: str, start: Expr, maths: Maths, value: Expr) -> None:
        if name in self.kept_at:
            return self.emitter.store(self.buffers[name], start + self.kept_at[name], maths.lanes, value)
        tensor = self.tensors[name]
        value = maths.cast(value, tensor.dtype)
        if self.config["streaming"] and tensor.extent == Extent.FULL:
            self.emitter.stream(self.buffers[name], start, maths.lanes, value, tensor.dtype, self.aligned)
        else:
            self.emitter.store(self.buffers[name], start, maths.lanes, value)

    def unless_padded(self, first_row: Expr, maths: Maths, terms: Expr) -> Expr:
        """With lanes over rows: 0 in those that lie past the last row."""
        left = tirx.Cast("int32", tirx.Min(self.rows - first_row, index(maths.lanes)))
        return maths.where(tirx.LT(maths.lane_numbers(0), spread(left, maths.lanes)), terms, maths.constant(0.0))

    def prefetch(self, name: str, start: Expr, offsets: range) -> None:
        """Fetch the cache lines that begin among the elements at `offsets` from `start`."""
        per_line = CACHE_LINE // np.dtype(self.tensors[name].dtype).itemsize
        for offset in offsets:
            if offset % per_line == 0:
                self.emitter.prefetch(self.buffers[name], start + offset, LOCALITY[str(self.config["prefetch"])])


@dataclass
class Scope:
    """Values at one vector of positions. `fetch` supplies those that are not computed here, and None for the rest.

    If `unlabelled`, they are the values of a row that is not ignored, and whose class id lies elsewhere.
    """

    kernel: KernelWriter
    maths: Maths
    fetch: Callable[[Value], Expr | None]
    class_number: Expr = None
    skips: Callable[[Value], bool] = lambda _: False
    known: dict[Value, Expr] = field(default_factory=dict)
    unlabelled: bool = False

    def __getitem__(self, root: Value) -> Expr:
        waiting: list[tuple[Value, _Recipe | None]] = [(root, None)]
        while waiting:
            value, recipe = waiting.pop()
            if recipe is not None:
                operands, compute = recipe
                self.known[value] = compute(*(self.known[operand] for operand in operands))
            elif value not in self.known and not self._supply(value):
                recipe = self._recipe(value)
                waiting += [(value, recipe), *((operand, None) for operand in reversed(recipe[0]))]
        return self.known[root]

    def _supply(self, value: Value) -> bool:
        """Only numbers come from elsewhere. A condition is worked out in each scope that needs it."""
        if value.op == "constant":
            self.known[value] = self.maths.constant(value.number)
        elif value.op == "input" and not value.extent:
            number = self.kernel.read(str(value.detail), index(0), Maths(self.maths.emitter, 1))
            self.known[value] = spread(number, self.maths.lanes)
        elif value.type == NUMBER and (found := self.fetch(value)) is not None:
            self.known[value] = found
        return value in self.known

    def _recipe(self, value: Value) -> _Recipe:
        maths, zero, one = self.maths, self.maths.constant(0.0), self.maths.constant(1.0)

        def is_computed_here(part: Value) -> bool:
            """A pattern may look inside only such a part: one that is per row comes from the rows' scope."""
            return (Extent.CLASSES in part.extent) == (Extent.CLASSES in value.extent)

        match value:
            case Value("one_hot") | Value("weighted", (Value("one_hot"), _)) if self.unlabelled:
                return (), lambda: zero
            case Value("unless_ignored", (_, x)) if self.unlabelled:
                return (x,), lambda x: x
            case Value("add", (Value("mul", (a, b)) as product, c)) if is_computed_here(product):
                return (a, b, c), maths.fma
            case Value("add", (c, Value("mul", (a, b)) as product)) if is_computed_here(product):
                return (a, b, c), maths.fma
            case Value("sub", (c, Value("mul", (a, b)) as product)) if is_computed_here(product):
                if product not in self.known:
                    return (a, b, c), lambda a, b, c: maths.fma(maths.neg(a), b, c)
            case Value("class_numbers"):
                return (), lambda: maths.cast(self.class_number, "float32")
            case Value("spread"):
                return value.args, lambda x: x
            case Value("below"):
                return value.args, maths.sub
            case Value("exp", (Value("below") | Value("neg", (Value("abs"),)),)):
                return value.args, maths.exp_of_negative
            case Value("log", (Value("sum", (Value("exp", (Value("below"),)),)),)):
                return value.args, maths.log_of_positive
            case Value("weighted", (labels, x)):
                test = labels.args[0] if labels.op == "one_hot" else labels
                if self.skips(value):
                    return (test,), lambda _: self._where_labelled(labels, x)
                return (test, x), lambda *_: self._weighted(labels, x)
            case Value("one_hot"):
                return value.args, lambda _: maths.where(self._present(value), one, zero)
            case Value("is_class"):
                return value.args, lambda ids: maths.where(self._is_class(ids), one, zero)
            case Value("unless_ignored"):
                return value.args, lambda ids, x: maths.where(tirx.EQ(ids, self._whole(int(value.number))), zero, x)
        return value.args, getattr(maths, value.op)

    def _weighted(self, labels: Value, x: Value) -> Expr:
        term = self[x] if labels.op == "one_hot" else self.maths.mul(self[labels], self[x])
        return self.maths.where(self._present(labels), term, self.maths.constant(0.0))

    def _where_labelled(self, labels: Value, x: Value) -> Expr:
        """The same, but `x` is not computed for a vector that has no label."""
        maths = self.maths
        result = maths.emitter.cell(maths.constant(0.0))
        with maths.emitter.when(maths.any(self._present(labels))):
            inside = Scope(self.kernel, maths, self.fetch, self.class_number, known=dict(self.known))
            result.set(inside._weighted(labels, x))
        return result.get()

    def _present(self, labels: Value) -> Expr:
        if labels.op == "one_hot":
            return tirx.EQ(self[labels.args[0]], self.class_number)
        return tirx.Not(tirx.EQ(self[labels], self.maths.constant(0.0)))  # true for a NaN label, which must show

    def _is_class(self, ids: Expr) -> Expr:
        return tirx.And(tirx.GE(ids, self._whole(0)), tirx.LT(ids, self._whole(self.kernel.classes)))

    def _whole(self, number: int) -> Expr:
        return spread(tirx.const(number, "int32"), self.maths.lanes)


def identity(maths: Maths, reduction: Value) -> Expr:
    return maths.constant(-math.inf if reduction.op == "max" else -0.0)


def combine(maths: Maths, reduction: Value, a: Expr, b: Expr) -> Expr:
    return maths.maximum(a, b) if reduction.op == "max" else maths.add(a, b)


def fold(maths: Maths, reduction: Value, terms: list[Expr]) -> Expr:
    """Reduce as a tree, whose chain of dependencies is short."""
    while len(terms) > 1:
        paired = [combine(maths, reduction, a, b) for a, b in zip(terms[::2], terms[1::2], strict=False)]
        terms = paired + terms[2 * len(paired) :]
    return terms[0]
