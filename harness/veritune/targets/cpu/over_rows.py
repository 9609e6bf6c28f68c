"""Lanes over rows, for few classes: transpose in registers, then run the whole program with no loop over classes."""

from functools import cache, partial

from veritune.lang.graph import Extent, Value
from veritune.lang.sweeps import sweeps
from veritune.targets.cpu import transpose
from veritune.targets.cpu.emitter import Expr, spread
from veritune.targets.cpu.maths import Maths
from veritune.targets.cpu.scope import Kernel, Scope, fold

_PREFETCH_ELEMENTS = 1024


def emit(kernel: Kernel) -> int:
    """Emit the loop over blocks, and return the rows in a block."""
    lanes, groups = int(kernel.config["lanes"]), int(kernel.config["groups"])
    with kernel.emitter.loop(kernel.blocks) as block:
        _Block(kernel, lanes, groups, kernel.emitter.let(block * (lanes * groups))).emit()
    return lanes * groups


class _Block:
    """`groups` vectors of rows are joined into one wide one, which LLVM splits into independent instructions."""

    def __init__(self, kernel: Kernel, lanes: int, groups: int, first_row: Expr) -> None:
        self.kernel, self.lanes, self.groups, self.first_row = kernel, lanes, groups, first_row
        self.emitter = kernel.emitter
        self.start = self.emitter.let(first_row * kernel.classes)
        self.native, self.wide = Maths(self.emitter, lanes), Maths(self.emitter, lanes * groups)
        self.rows = Scope(kernel, self.wide, self._fetch_row)
        self.columns = [
            Scope(kernel, self.wide, partial(self._fetch_column, number), self.wide.constant(number, "int32"))
            for number in range(kernel.classes)
        ]
        self._read = cache(self._read_columns)

    def emit(self) -> None:
        kernel = self.kernel
        for name, tensor in kernel.tensors.items():
            streamed = name in kernel.outputs and kernel.config["streaming"]
            if kernel.config["prefetch"] != "none" and tensor.extent == Extent.FULL and not streamed:
                kernel.prefetch(name, self.start + _PREFETCH_ELEMENTS, range(self.wide.lanes * kernel.classes))
        for sweep in sweeps(kernel.outputs):
            for reduction in sweep.reductions:
                terms = [column[reduction.args[0]] for column in self.columns]
                self.rows.known[reduction] = fold(self.wide, reduction, terms)
            for name, value in sweep.outputs.items():
                self._write_columns(name, [column[value] for column in self.columns])
        for name, value in kernel.outputs.items():
            if value.extent == Extent.ROWS:
                kernel.write(name, self.first_row, self.wide, self.rows[value])

    def _fetch_row(self, value: Value) -> Expr | None:
        return self.kernel.read(str(value.detail), self.first_row, self.wide) if value.op == "input" else None

    def _fetch_column(self, number: int, value: Value) -> Expr | None:
        if Extent.CLASSES not in value.extent:
            return self.rows[value]
        if value.op != "input":
            return None
        if value.extent == Extent.CLASSES:
            return spread(self.kernel.read(str(value.detail), number, Maths(self.emitter, 1)), self.wide.lanes)
        return self._read(str(value.detail))[number]

    def _place(self, group: int, vector: int) -> Expr:
        return self.start + (group * self.kernel.classes + vector) * self.lanes

    def _read_columns(self, name: str) -> list[Expr]:
        parts = []
        for group in range(self.groups):
            stored = [self.kernel.read(name, self._place(group, at), self.native) for at in range(self.kernel.classes)]
            parts.append(transpose.to_columns(self.emitter, stored, self.lanes))
        if self.groups == 1:
            return parts[0]
        return [self.emitter.shuffle(column, range(self.wide.lanes)) for column in zip(*parts, strict=True)]

    def _write_columns(self, name: str, columns: list[Expr]) -> None:
        for group in range(self.groups):
            own = range(group * self.lanes, (group + 1) * self.lanes)
            part = columns if self.groups == 1 else [self.emitter.shuffle([column], own) for column in columns]
            for at, vector in enumerate(transpose.to_memory(self.emitter, part, self.lanes)):
                self.kernel.write(name, self._place(group, at), self.native, vector)
