"""Lanes over rows that lie side by side in memory, as the pixels of (N, C, H, W) do. Nothing is transposed.

A row's classes are `plane` elements apart, which is a run-time argument. Each round of reductions loops over them.
"""

import math
from collections.abc import Iterator
from functools import partial

from tvm import tirx

from veritune.lang.class_passes import ClassPass, class_passes, per_class, per_row_operands
from veritune.lang.graph import Value
from veritune.lang.operations import Extent
from veritune.targets.cpu import machine
from veritune.targets.cpu.column_sums import ColumnSums
from veritune.targets.cpu.emitter import Expr, index, spread
from veritune.targets.cpu.maths import Maths
from veritune.targets.cpu.scope import KernelWriter, Scope, combine

_CHUNK_CLASSES = 128  # sums are gathered chunk by chunk, which bounds their rounding error
_MOST_KEPT_FLOATS = 2**16


def emit(kernel: KernelWriter, sums: ColumnSums) -> int:
    """Emit the loop over blocks, and return the rows in a block."""
    rows = int(kernel.config["lanes"]) * int(kernel.config["groups"])
    with kernel.emitter.loop(kernel.blocks) as block:
        _Block(kernel, sums, rows, kernel.emitter.let(block * rows)).emit()
    return rows


class _Block:
    def __init__(self, kernel: KernelWriter, sums: ColumnSums, rows: int, first_row: Expr) -> None:
        self.kernel, self.sums, self.emitter, self.first_row = kernel, sums, kernel.emitter, first_row
        self.maths = Maths(self.emitter, rows)
        self.rows = Scope(kernel, self.maths, self._fetch_row)
        self.sweeps = class_passes(kernel.outputs)
        self.kept = self._plan_keeping() if rows * kernel.classes <= _MOST_KEPT_FLOATS else {}
        self.heaviest = max(range(len(self.sweeps)), key=self._cost, default=None)

    def emit(self) -> None:
        for number, sweep in enumerate(self.sweeps):
            self._sweep(number, sweep)
        for name, value in self.kernel.outputs.items():
            if value.extent == Extent.ROWS:
                self.kernel.write(name, self.first_row, self.maths, self.rows[value])

    def _plan_keeping(self) -> dict[Value, tuple[int, int]]:
        """Choose what a loop stores for later ones: for each value, the loop that makes it and its place.

        Inputs are kept too. Planes are often a power of two apart, and then they evict each other from the cache.
        """
        kept: dict[Value, tuple[int, int]] = {}
        made: dict[Value, int] = {}
        for number, sweep in enumerate(self.sweeps):
            for value in per_class(sweep.roots, list(kept)):
                if value in made and value.op in ("exp", "input") and value.extent == Extent.FULL:
                    kept[value] = made[value], self.kernel.reserve(self.maths.lanes * self.kernel.classes)
                made.setdefault(value, number)
        return kept

    def _stored_before(self, number: int) -> dict[Value, int]:
        return {value: place for value, (made, place) in self.kept.items() if made < number}

    def _cost(self, number: int) -> int:
        return machine.cost(self.sweeps[number].roots, list(self._stored_before(number)))

    def _fetch_row(self, value: Value) -> Expr | None:
        return self.kernel.read(str(value.detail), self.first_row, self.maths) if value.op == "input" else None

    def _each_chunk(self) -> Iterator[tuple[Expr, int]]:
        """Loop over the chunks of classes, giving the first class and the length of each."""
        chunks, rest = divmod(self.kernel.classes, _CHUNK_CLASSES)
        if chunks:
            with self.emitter.loop(chunks) as chunk:
                yield chunk * _CHUNK_CLASSES, _CHUNK_CLASSES
        if rest:
            yield index(chunks * _CHUNK_CLASSES), rest

    def _sweep(self, number: int, sweep: ClassPass) -> None:
        kernel, emitter, maths = self.kernel, self.emitter, self.maths
        stored = self._stored_before(number)
        shared = {value: self.rows[value] for value in per_row_operands(sweep.roots, list(stored))}
        identities = {value: maths.constant(-0.0 if value.op == "sum" else -math.inf) for value in sweep.reductions}
        totals = {value: emitter.cell(identity) for value, identity in identities.items()}
        for first, length in self._each_chunk():
            partials = {value: emitter.cell(identity) for value, identity in identities.items()}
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
                for name, value in sweep.outputs.items():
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
        for name, tensor in kernel.tensors.items():
            if tensor.extent == Extent.FULL and not (name in kernel.outputs and kernel.config["streaming"]):
                kernel.prefetch(name, start, range(width))
