"""Lanes over rows that lie side by side in memory, as the pixels of (N, C, H, W) do. Nothing is transposed.

A row's classes are `plane` elements apart, which is a run-time argument. Each round of reductions loops over them.
"""

from collections.abc import Iterator

from tvm import tirx

from veritune.lang.class_passes import class_passes, per_row_operands
from veritune.lang.graph import Value
from veritune.lang.operations import Extent
from veritune.targets.cpu.block import ClassStep, LoopingBlock
from veritune.targets.cpu.emitter import Expr, index, spread
from veritune.targets.cpu.writer import KernelWriter

_MOST_KEPT_FLOATS = 2**16


def emit(kernel: KernelWriter) -> int:
    """Emit the loop over blocks, and return the rows in a block."""
    rows = int(kernel.config["lanes"]) * int(kernel.config["groups"])
    with kernel.loop(kernel.blocks) as block:
        _PlanesBlock(kernel, rows, kernel.let(block * rows)).emit()
    return rows


class _PlanesBlock(LoopingBlock):
    chunk = 128

    def emit(self) -> None:
        self.plan(class_passes(self.kernel.outputs), self.count, self.count * self.kernel.classes)
        for number, class_pass in enumerate(self.passes):
            operands = per_row_operands(class_pass.roots, self._stored_before(number))
            self.rows.known |= self._along_classes(number, {value: self.rows[value] for value in operands})
        self.write_rows()

    def _is_worth_keeping(self, value: Value) -> bool:
        """Inputs are kept too. Planes are often a power of two apart, and then they evict each other from the cache."""
        has_room = self.count * self.kernel.classes <= _MOST_KEPT_FLOATS
        return has_room and value.op in ("exp", "input") and value.extent == Extent.FULL

    def _steps(self, base: Expr, length: int) -> Iterator[ClassStep]:
        with self.kernel.loop(length) as step:
            yield ClassStep(self.kernel.let(base + step))

    def _locate(self, step: ClassStep) -> tuple[Expr, Expr]:
        return spread(tirx.Cast("int32", step.column), self.lanes), step.column * self.lanes

    def _read(self, value: Value, step: ClassStep) -> Expr:
        if value.extent == Extent.FULL:
            return self.kernel.read(str(value.detail), step.column * self.kernel.plane + self.first_row, self.lanes)
        return spread(self.kernel.read(str(value.detail), step.column), self.lanes)

    def _write(self, name: str, step: ClassStep, value: Expr) -> None:
        if name in self.kernel.sums:
            self.kernel.add_to_sum(name, step.column, self._unless_padded(value))
        else:
            self.kernel.write(name, step.column * self.kernel.plane + self.first_row, value)

    def _prefetch(self, number: int, step: ClassStep) -> None:
        """While one run of blocks computes, fetch the next, a plane at a time.

        Memory serves a long stretch of one plane much faster than a little of each, which is what a block reads.
        """
        kernel, run = self.kernel, int(self.config.get("run", 1))
        in_run = kernel.let(tirx.truncmod(tirx.truncdiv(self.first_row, index(self.lanes)), index(run)))
        turn = kernel.let(in_run * kernel.classes + step.column)
        first_row = self.first_row + (tirx.truncmod(turn, index(run)) - in_run + run) * self.lanes
        start = kernel.let(tirx.truncdiv(turn, index(run)) * kernel.plane + first_row)
        for name in self.prefetched:
            kernel.prefetch(name, start, range(self.lanes))
