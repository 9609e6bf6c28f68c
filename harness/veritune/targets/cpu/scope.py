"""Evaluate the graph at one position, and what the two layouts share in reading and writing arguments."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from tvm import tirx

from veritune.lang.graph import Extent, Value
from veritune.search.space import Config
from veritune.targets.cpu.emitter import Emitter, Expr, spread
from veritune.targets.cpu.maths import Maths
from veritune.workloads.op import Tensor

CACHE_LINE = 64
LOCALITY = {"l1": 3, "l2": 2}


@dataclass
class KernelWriter:
    """The function under construction. `outputs` are those that have rows, and the terms of each column sum."""

    emitter: Emitter
    config: Config
    classes: int
    ignore_index: int | None
    class_ids: str | None
    tensors: dict[str, Tensor]
    buffers: dict[str, Expr]
    outputs: dict[str, Value]
    blocks: Expr
    scratch: Expr
    aligned: Expr
    rows: Expr
    plane: Expr
    scratch_floats: int = 0

    def reserve(self, floats: int) -> int:
        """Return the offset of a new stretch of the thread's scratch memory."""
        start = self.scratch_floats
        self.scratch_floats += floats + -floats % 16
        return start

    def read(self, name: str, start: Expr, maths: Maths, dtype: str = "float32") -> Expr:
        raw = self.emitter.load(self.buffers[name], start, maths.lanes)
        return maths.cast(raw, "int32" if name == self.class_ids else dtype)

    def write(self, name: str, start: Expr, maths: Maths, value: Expr) -> None:
        tensor = self.tensors[name]
        value = maths.cast(value, tensor.dtype)
        if self.config["streaming"] and tensor.extent == Extent.FULL:
            self.emitter.stream(self.buffers[name], start, maths.lanes, value, tensor.dtype, self.aligned)
        else:
            self.emitter.store(self.buffers[name], start, maths.lanes, value)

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

    def __getitem__(self, value: Value) -> Expr:
        if value not in self.known:
            found = self.maths.constant(value.number) if value.op == "constant" else self.fetch(value)
            self.known[value] = self._compute(value) if found is None else found
        return self.known[value]

    def _compute(self, value: Value) -> Expr:
        maths = self.maths
        match value:
            case Value("one_hot") | Value("weighted", (Value("one_hot"), _)) if self.unlabelled:
                return maths.constant(0.0)
            case Value("unless_ignored", (_, x)) if self.unlabelled:
                return self[x]
            case Value("add", (Value("mul", (a, b)), c)) | Value("add", (c, Value("mul", (a, b)))):
                return maths.fma(self[a], self[b], self[c])
            case Value("sub", (c, Value("mul", (a, b)) as product)) if product not in self.known:
                return maths.fma(maths.neg(self[a]), self[b], self[c])
            case Value("below", (x, top)):
                return maths.sub(self[x], self[top])
            case Value("exp", (Value("below") | Value("neg", (Value("abs"),)) as x,)):
                return maths.exp_of_negative(self[x])
            case Value("log", (Value("sum", (Value("exp", (Value("below"),)),)) as total,)):
                return maths.log_of_positive(self[total])
            case Value("weighted", (labels, x)):
                return self._weighted(value, labels, x)
            case Value("one_hot"):
                return maths.where(self._present(value), maths.constant(1.0), maths.constant(0.0))
            case Value("is_class", (ids,)):
                inside = tirx.And(
                    tirx.GE(self[ids], self._whole(0)), tirx.LT(self[ids], self._whole(self.kernel.classes))
                )
                return maths.where(inside, maths.constant(1.0), maths.constant(0.0))
            case Value("unless_ignored", (ids, x)):
                ignored = tirx.EQ(self[ids], self._whole(self.kernel.ignore_index or 0))
                return maths.where(ignored, maths.constant(0.0), self[x])
        return getattr(maths, value.op)(*(self[arg] for arg in value.args))

    def _weighted(self, value: Value, labels: Value, x: Value) -> Expr:
        maths, present = self.maths, self._present(labels)

        def product(scope: Scope) -> Expr:
            term = scope[x] if labels.op == "one_hot" else maths.mul(scope[labels], scope[x])
            return maths.where(present, term, maths.constant(0.0))

        if not self.skips(value):
            return product(self)
        result = maths.emitter.cell(maths.constant(0.0))
        with maths.emitter.when(maths.any(present)):
            result.set(product(Scope(self.kernel, maths, self.fetch, self.class_number, known=dict(self.known))))
        return result.get()

    def _present(self, labels: Value) -> Expr:
        if labels.op == "one_hot":
            return tirx.EQ(self[labels.args[0]], self.class_number)
        return tirx.Not(tirx.EQ(self[labels], self.maths.constant(0.0)))  # true for a NaN label, which must show

    def _whole(self, number: int) -> Expr:
        return spread(tirx.const(number, "int32"), self.maths.lanes)


def combine(maths: Maths, reduction: Value, a: Expr, b: Expr) -> Expr:
    return maths.maximum(a, b) if reduction.op == "max" else maths.add(a, b)


def fold(maths: Maths, reduction: Value, terms: list[Expr]) -> Expr:
    """Reduce as a tree, whose chain of dependencies is short."""
    while len(terms) > 1:
        paired = [combine(maths, reduction, a, b) for a, b in zip(terms[::2], terms[1::2], strict=False)]
        terms = paired + terms[2 * len(paired) :]
    return terms[0]
