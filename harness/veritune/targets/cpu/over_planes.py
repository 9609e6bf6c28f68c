"""Lanes over rows that lie side by side in memory, as the pixels of (N, C, H, W) do. Nothing is transposed.

A row's classes are `plane` elements apart, which is a run-time argument. Each round of reductions loops over them.
"""

from functools import partial

from tvm import tirx

from veritune.lang.class_passes import ClassPass, class_passes, per_class, per_row_operands
from veritune.lang.graph import Value
from veritune.lang.operations import Extent
from veritune.targets.cpu import machine
from veritune.targets.cpu.block import RowBlock
from veritune.targets.cpu.column_sums import ColumnSums
from veritune.targets.cpu.emitter import Expr, index, spread
from veritune.targets.cpu.maths import Maths
from veritune.targets.cpu.scope import KernelWriter, Scope, combine, identity

_CHUNK_CLASSES = 128  # sums are gathered chunk by chunk, which bounds their rounding error
_MOST_KEPT_FLOATS = 2**16


def emit(kernel: KernelWriter, sums: ColumnSums) -> int:
    """Emit the loop over blocks, and return the rows in a block."""
    rows = int(kernel.config["lanes"]) * int(kernel.config["groups"])
    with kernel.emitter.loop(kernel.blocks) as block:
        _PlanesBlock(kernel, sums, rows, kernel.emitter.let(block * rows)).emit()
    return rows


class _PlanesBlock(RowBlock):
    def __init__(self, kernel: KernelWriter, sums: ColumnSums, rows: int, first_row: Expr) -> None:
        super().__init__(kernel, sums, rows, first_row)
        self.maths = self.rows.maths
        self.passes = class_passes(kernel.outputs)
        self.kept = self._plan_keeping() if rows * kernel.classes <= _MOST_KEPT_FLOATS else {}
        self.heaviest = max(range(len(self.passes)), key=self._cost, default=None)

    def emit(self) -> None:
        for number, class_pass in enumerate(self.passes):
            self._emit_pass(number, class_pass)
        self.write_rows()

    def _plan_keeping(self) -> dict[Value, tuple[int, int]]:
        """Choose what a loop stores for later ones: for each value, the loop that makes it and its place.

        Inputs are kept too. Planes are often a power of two apart, and then they evict each other from the cache.
        """
        kept: dict[Value, tuple[int, int]] = {}
        made: dict[Value, int] = {}
        for number, class_pass in enumerate(self.passes):
            for value in per_class(class_pass.roots, list(kept)):
                if value in made and value.op in ("exp", "input") and value.extent == Extent.FULL:
                    kept[value] = made[value], self.kernel.reserve(self.maths.lanes * self.kernel.classes)
                made.setdefault(value, number)
        return kept

    def _stored_before(self, number: int) -> dict[Value, int]:
        return {value: place for value, (made, place) in self.kept.items() if made < number}

    def _cost(self, number: int) -> int:
        return machine.cost(self.passes[number].roots, list(self._stored_before(number)))

    def _emit_pass(self, number: int, class_pass: ClassPass) -> None:
        kernel, emitter, maths = self.kernel, self.emitter, self.maths
        stored = self._stored_before(number)
        shared = {value: self.rows[value] for value in per_row_operands(class_pass.roots, list(stored))}
        identities = {value: identity(maths, value) for value in class_pass.reductions}
        totals = {value: emitter.cell(initial) for value, initial in identities.items()}
        for first, length in self._chunks(_CHUNK_CLASSES):
            partials = {value: emitter.cell(initial) for value, initial in identities.items()}
            with emitter.loop(length) as step:
                column = emitter.let(first + step)
                fetch = partial(self._fetch, column, stored)
                scope = Scope(kernel, maths, fetch, spread(tirx.Cast("int32", column), maths.lanes), known=dict(shared))
                if number == self.heaviest and kernel.config["prefetch"] != "none":
                    self._prefetch(column)
                for value, (made, place) in self.kept.items():
                    if made == number:
                        emitter.store(kernel.scratch, column * maths.lanes + place, maths.lanes, scope[value])
                for value, cell in partials.items():
                    cell.set(combine(maths, value, cell.get(), scope[value.args[0]]))
                for name, value in class_pass.outputs.items():
                    if name in self.sums.places:
                        self.sums.add(name, column, maths, kernel.unless_padded(self.first_row, maths, scope[value]))
                    else:
                        kernel.write(name, self._place(column), maths, scope[value])
            for value, total in totals.items():
                total.set(combine(maths, value, total.get(), partials[value].get()))
        self.rows.known.update({value: total.get() for value, total in totals.items()})

    def _place(self, column: Expr) -> Expr:
        return column * self.kernel.plane + self.first_row

    def _fetch(self, column: Expr, stored: dict[Value, int], value: Value) -> Expr | None:
        kernel, lanes = self.kernel, self.maths.lanes
        if value in stored:
            return self.emitter.load(kernel.scratch, column * lanes + stored[value], lanes)
        if value.op != "input":
            return None
        if value.extent == Extent.FULL:
            return kernel.read(str(value.detail), self._place(column), self.maths)
        return spread(kernel.read(str(value.detail), column, Maths(self.emitter, 1)), lanes)

    def _prefetch(self, column: Expr) -> None:
        """While one run of blocks computes, fetch the next, a plane at a time.

        Memory serves a long stretch of one plane much faster than a little of each, which is what a block reads.
        """
        kernel, width = self.kernel, self.maths.lanes
        run = int(kernel.config["run"])
        in_run = self.emitter.let(tirx.truncmod(tirx.truncdiv(self.first_row, index(width)), index(run)))
        turn = self.emitter.let(in_run * kernel.classes + column)
        first_row = self.first_row + (tirx.truncmod(turn, index(run)) - in_run + run) * width
        start = self.emitter.let(tirx.truncdiv(turn, index(run)) * kernel.plane + first_row)
        for name in self._prefetched():
            kernel.prefetch(name, start, range(width))
