"""Evaluate the graph at one vector of positions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tvm import tirx

from veritune.lang.graph import Value
from veritune.lang.operations import NUMBER, Extent
from veritune.targets.cpu.emitter import Expr, spread
from veritune.targets.cpu.maths import Maths
from veritune.targets.cpu.writer import KernelWriter

_Recipe = tuple[Sequence[Value], Callable[..., Expr]]  # what a value needs first, and how it follows from that


@dataclass
class Scope:
    """Values at `lanes` positions. `fetch` supplies those that are not computed here, and None for the rest.

    If `unlabelled`, they are the values of a row that is not ignored, and whose class id lies elsewhere.
    """

    kernel: KernelWriter
    lanes: int
    fetch: Callable[[Value], Expr | None]
    class_number: Expr = None
    skips: Callable[[Value], bool] = lambda _: False
    known: dict[Value, Expr] = field(default_factory=dict)
    unlabelled: bool = False

    def __post_init__(self) -> None:
        self.maths = Maths(self.kernel, self.lanes)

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
            self.known[value] = spread(self.kernel.read(str(value.detail), 0), self.lanes)
        elif value.type == NUMBER and (found := self.fetch(value)) is not None:
            self.known[value] = found
        return value in self.known

    def _recipe(self, value: Value) -> _Recipe:
        maths = self.maths

        def is_computed_here(part: Value) -> bool:
            """A pattern may look inside only such a part: one that is per row comes from the rows' scope."""
            return (Extent.CLASSES in part.extent) == (Extent.CLASSES in value.extent)

        match value:
            case Value("one_hot") | Value("weighted", (Value("one_hot"), _)) if self.unlabelled:
                return (), lambda: maths.constant(0.0)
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
                return value.args, lambda _: maths.where(self._present(value), 1.0, 0.0)
            case Value("is_class"):
                first, end = maths.constant(0, "int32"), maths.constant(self.kernel.classes, "int32")
                return value.args, lambda ids: maths.where(tirx.And(tirx.GE(ids, first), tirx.LT(ids, end)), 1.0, 0.0)
            case Value("unless_ignored"):
                ignored = maths.constant(int(value.number), "int32")
                return value.args, lambda ids, x: maths.where(tirx.EQ(ids, ignored), 0.0, x)
        return value.args, getattr(maths, value.op)

    def _weighted(self, labels: Value, x: Value) -> Expr:
        term = self[x] if labels.op == "one_hot" else self.maths.mul(self[labels], self[x])
        return self.maths.where(self._present(labels), term, 0.0)

    def _where_labelled(self, labels: Value, x: Value) -> Expr:
        """The same, but `x` is not computed for a vector that has no label."""
        result = self.kernel.let(self.maths.constant(0.0))
        with self.kernel.when(self.maths.any(self._present(labels))):
            inside = Scope(self.kernel, self.lanes, self.fetch, self.class_number, known=dict(self.known))
            self.kernel.assign(result, inside._weighted(labels, x))
        return result

    def _present(self, labels: Value) -> Expr:
        if labels.op == "one_hot":
            return tirx.EQ(self[labels.args[0]], self.class_number)
        return tirx.Not(self.maths.equal(self[labels], 0.0))  # true for a NaN label, which must show
