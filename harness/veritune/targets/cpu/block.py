"""What the layouts share in emitting one block of rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from tvm import tirx

from veritune.lang.class_passes import ClassPass, per_class
from veritune.lang.graph import Value
from veritune.lang.operations import Extent
from veritune.targets.cpu import machine
from veritune.targets.cpu.emitter import Expr, index, spread
from veritune.targets.cpu.maths import Maths
from veritune.targets.cpu.scope import Scope
from veritune.targets.cpu.writer import KernelWriter


class RowBlock:
    """`count` rows from `first_row`. `rows` holds their per-row values, as one vector with a lane for each row."""

    def __init__(self, kernel: KernelWriter, count: int, first_row: Expr) -> None:
        self.kernel, self.config, self.count, self.first_row = kernel, kernel.config, count, first_row
        self.rows = Scope(kernel, count, self._fetch_row)
        streamed = kernel.outputs if self.config["streaming"] else {}
        wide = [name for name, tensor in kernel.tensors.items() if tensor.extent == Extent.FULL]
        self.prefetched = [name for name in wide if name not in streamed]

    def write_rows(self) -> None:
        for name, value in self.kernel.outputs.items():
            if value.extent == Extent.ROWS:
                self.kernel.write(name, self.first_row, self.rows[value])

    def _fetch_row(self, value: Value) -> Expr | None:
        return self.kernel.read(str(value.detail), self.first_row, self.count) if value.op == "input" else None

    def _unless_padded(self, terms: Expr) -> Expr:
        """With a lane for each row: 0 in those that lie past the last row."""
        maths, left = (
            self.rows.maths,
            tirx.Cast("int32", tirx.Min(self.kernel.rows - self.first_row, index(self.count))),
        )
        return maths.where(tirx.LT(maths.lane_numbers(0), spread(left, self.count)), terms, 0.0)


@dataclass(frozen=True)
class ClassStep:
    """One vector of a pass, `offset` classes after `base`. Its terms go to the partial results of `chain`.

    The last along a row ends with the row, so its first `repeated` lanes have been seen before.
    """

    base: Expr
    offset: int = 0
    chain: int = 0
    repeated: int = 0
    holds_label: bool = False

    @property
    def column(self) -> Expr:
        return self.base + self.offset


class LoopingBlock(RowBlock, ABC):
    """A block whose every pass is a loop over the classes, with `lanes` elements in a step.

    `kept` has each value that a pass stores for later ones, with the number of that pass and its place.
    """

    chunk: int  # sums are gathered over this many classes at a time, which bounds their rounding error
    chains = 1  # independent partial results

    def plan(self, passes: list[ClassPass], lanes: int, kept_floats: int) -> None:
        self.passes, self.lanes, self.maths = passes, lanes, Maths(self.kernel, lanes)
        self.kept: dict[Value, tuple[int, int]] = {}
        made: dict[Value, int] = {}
        for number, class_pass in enumerate(passes):
            for value in per_class(class_pass.roots, list(self.kept)):
                if value in made and self._is_worth_keeping(value):
                    self.kept[value] = made[value], self.kernel.reserve(kept_floats)
            skipped = list(filter(self._skips, per_class(class_pass.roots, list(self.kept))))
            always_computed = per_class(class_pass.roots, [*self.kept, *skipped]) + skipped
            made = dict.fromkeys(always_computed, number) | made
        self.heaviest = max(range(len(passes)), key=self._steady_cost, default=None)

    @abstractmethod
    def _is_worth_keeping(self, value: Value) -> bool: ...

    @abstractmethod
    def _steps(self, base: Expr, length: int) -> Iterator[ClassStep]:
        """Loop over a chunk."""

    @abstractmethod
    def _locate(self, step: ClassStep) -> tuple[Expr, Expr]:
        """Return a step's class numbers, and where its lanes lie within a kept value."""

    @abstractmethod
    def _read(self, value: Value, step: ClassStep) -> Expr: ...

    @abstractmethod
    def _write(self, name: str, step: ClassStep, value: Expr) -> None: ...

    @abstractmethod
    def _prefetch(self, number: int, step: ClassStep) -> None:
        """The heaviest pass does this, since it has the most work to hide the wait behind."""

    def _skips(self, value: Value) -> bool:
        """Whether this product is left out where its labels are all 0."""
        return False

    def _stored_before(self, number: int) -> list[Value]:
        return [value for value, (made, _) in self.kept.items() if made < number]

    def _steady_cost(self, number: int) -> int:
        roots = self.passes[number].roots
        return machine.cost(roots, [*self._stored_before(number), *filter(self._skips, per_class(roots))])

    def _along_classes(self, number: int, per_row: dict[Value, Expr], unlabelled: bool = False) -> dict[Value, Expr]:
        """Emit a pass, given the values that it takes from the rows. Return what each lane has of its reductions."""
        kernel, class_pass = self.kernel, self.passes[number]
        totals = {value: kernel.let(self.maths.identity(value.op)) for value in class_pass.reductions}
        for chunk in self._chunks():
            partials = {value: self._chains(self.maths.identity(value.op)) for value in totals}
            for step in self._steps(*chunk):
                scope = self._scope(number, step, per_row, unlabelled)
                if number == self.heaviest:
                    self._prefetch(number, step)
                for value, (made, place) in self.kept.items():
                    if made == number:
                        kernel.store(kernel.scratch, self._locate(step)[1] + place, scope[value])
                for value in totals:
                    self._accumulate(value.op, partials[value], scope[value.args[0]], step)
                for name, value in class_pass.outputs.items():
                    self._write(name, step, scope[value])
            for value, total in totals.items():
                kernel.assign(total, self.maths.fold(value.op, [*partials[value], total]))
        return totals

    def _chunks(self) -> Iterator[tuple[Expr, int]]:
        """Loop over the classes, giving the first class and the length of each chunk."""
        chunks, rest = divmod(self.kernel.classes, self.chunk)
        if chunks:
            with self.kernel.loop(chunks) as chunk:
                yield self.kernel.let(chunk * self.chunk), self.chunk
        if rest:
            yield index(chunks * self.chunk), rest

    def _scope(self, number: int, step: ClassStep, per_row: dict[Value, Expr], unlabelled: bool = False) -> Scope:
        fetch = partial(self._fetch, self._stored_before(number), step)
        return Scope(self.kernel, self.lanes, fetch, self._locate(step)[0], self._skips, dict(per_row), unlabelled)

    def _fetch(self, stored: list[Value], step: ClassStep, value: Value) -> Expr | None:
        if value in stored:
            return self.kernel.load(self.kernel.scratch, self._locate(step)[1] + self.kept[value][1], self.lanes)
        assert value.extent != Extent.ROWS, "per-row values are worked out before the pass"
        return self._read(value, step) if value.op == "input" else None

    def _chains(self, initial: Expr) -> list[Expr]:
        return [self.kernel.let(initial) for _ in range(self.chains)]

    def _accumulate(self, reduction: str, chains: list[Expr], term: Expr, step: ClassStep) -> None:
        term = self._once(term, step) if reduction == "sum" else term
        self.kernel.assign(chains[step.chain], self.maths.combine(reduction, chains[step.chain], term))

    def _once(self, term: Expr, step: ClassStep) -> Expr:
        """Keep out of a sum the lanes that it has had already."""
        if not step.repeated:
            return term
        fresh = tirx.GE(self.maths.lane_numbers(0), self.maths.constant(step.repeated, "int32"))
        return self.maths.where(fresh, term, -0.0)
