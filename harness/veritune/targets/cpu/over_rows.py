"""Lanes over rows, for few classes: transpose in registers, then run the whole program with no loop over classes."""

import itertools
from collections.abc import Iterator
from functools import cache, partial, reduce

from tvm import tirx

from veritune.lang.class_passes import ClassPass, class_passes, per_row_operands
from veritune.lang.graph import Value, as_value, columns_of
from veritune.lang.operations import Extent
from veritune.targets.cpu import machine, transpose
from veritune.targets.cpu.block import RowBlock
from veritune.targets.cpu.emitter import Expr, OpenLoop, index, spread
from veritune.targets.cpu.maths import Maths
from veritune.targets.cpu.scope import Scope
from veritune.targets.cpu.writer import KernelWriter

_PREFETCH_ELEMENTS = 1024


def emit(kernel: KernelWriter) -> int:
    """Emit the loop over blocks, and return the rows in a block.

    A block's work is one long chain, and the processor cannot look far enough ahead to start on the next. So with
    `batch`, each stage of the program is a loop of its own over that many blocks, which hands values on in memory.
    """
    batch, rows = int(kernel.config["batch"]), int(kernel.config["lanes"]) * int(kernel.config["groups"])
    passes = class_passes(kernel.outputs)
    stages = machine.stages(kernel.outputs) if batch > 1 else [passes]
    with kernel.loop(tirx.Div(kernel.blocks + (batch - 1), index(batch))) as turn:
        first = kernel.let(turn * batch)
        count = kernel.let(tirx.Min(kernel.blocks - first, index(batch))) if batch > 1 else 1
        blocks: list[_RowsBlock] = []
        for stage, following in itertools.zip_longest(stages, stages[1:]):
            loop = kernel.open_loop(count)
            with kernel.inside(loop.body):
                block = _RowsBlock(kernel, rows, kernel.let((first + loop.counter) * rows), loop, list(blocks))
                for class_pass in stage:
                    block.emit_pass(class_pass, passes.index(class_pass), len(passes))
                for value in per_row_operands(following[0].roots) if following else ():
                    block.rows[value]
                if not following:
                    block.write_rows()
            blocks.append(block)
        for block in blocks:
            kernel.close(block.loop)
    return rows


class _RowsBlock(RowBlock):
    """A column is one class of `groups` vectors of rows, and a bundle is a few columns.

    Both are joined into one wide vector, which LLVM splits into independent instructions that lie side by side. That
    keeps the processor busy while each waits for the step before it. `earlier` are the same rows in earlier stages.
    """

    def __init__(
        self, kernel: KernelWriter, rows: int, first_row: Expr, loop: OpenLoop, earlier: list["_RowsBlock"]
    ) -> None:
        super().__init__(kernel, rows, first_row)
        self.loop, self.earlier, self.lanes = loop, earlier, int(kernel.config["lanes"])
        self.start = kernel.let(first_row * kernel.classes)
        self.bundles = dict(self._bundles())
        self._read = cache(self._read_squares if self.config["squares"] else self._read_columns)
        self._write = self._write_squares if self.config["squares"] else self._write_columns
        self._hand_on = cache(self._store)

    def emit_pass(self, class_pass: ClassPass, turn: int, pass_count: int) -> None:
        for numbers, bundle in self.bundles.items():
            self._prefetch(turn * self.kernel.classes + numbers.start, len(numbers), pass_count)
            for root in class_pass.roots:
                bundle[root]
        for value in class_pass.reductions:
            columns, maths = self._columns(value.args[0]), self.rows.maths
            self.rows.known[value] = columns[int(value.number)] if value.op == "pick" else maths.fold(value.op, columns)
        for name, value in class_pass.outputs.items():
            (self._add_columns if name in self.kernel.sums else self._write)(name, self._columns(value))

    def _bundles(self) -> Iterator[tuple[range, Scope]]:
        """Yield each bundle's classes and values. The last classes go into ever smaller ones."""
        first, size = 0, int(self.config["columns"])
        while size:
            while first + size <= self.kernel.classes:
                numbers = range(first, first + size)
                class_numbers = self.kernel.join([self.rows.maths.constant(number, "int32") for number in numbers])
                yield numbers, Scope(self.kernel, self.count * size, partial(self._fetch, numbers), class_numbers)
                first += size
            size //= 2

    def _columns(self, value: Value) -> list[Expr]:
        return [column for bundle in self.bundles.values() for column in self.kernel.split(bundle[value], self.count)]

    def _prefetch(self, first: int, count: int, pass_count: int) -> None:
        """Issue this step's share of the block's prefetches: all at once, they would queue behind each other."""
        share = range(first * self.count // pass_count, (first + count) * self.count // pass_count)
        for name in self.prefetched:
            self.kernel.prefetch(name, self.start + max(_PREFETCH_ELEMENTS, self.count * self.kernel.classes), share)

    def _scope(self, numbers: range | None) -> Scope:
        return self.rows if numbers is None else self.bundles[numbers]

    def _store(self, numbers: range | None, value: Value) -> int:
        """Make this stage leave a value in scratch memory, and return where."""
        kernel, scope = self.kernel, self._scope(numbers)
        place = kernel.reserve(int(self.config["batch"]) * scope.lanes)
        with kernel.inside(self.loop.body):
            kernel.store(kernel.scratch, self.loop.counter * scope.lanes + place, scope.known[value])
        return place

    def _handed_on(self, numbers: range | None, value: Value) -> Expr | None:
        """What an earlier stage has computed. An input is read again, unless it had to be transposed."""
        for block in self.earlier if value.args or value.extent == Extent.FULL else ():
            if value in block._scope(numbers).known:
                lanes = self._scope(numbers).lanes
                place = self.loop.counter * lanes + block._hand_on(numbers, value)
                return self.kernel.load(self.kernel.scratch, place, lanes)
        return None

    def _fetch_row(self, value: Value) -> Expr | None:
        return super()._fetch_row(value) if value.op == "input" else self._handed_on(None, value)

    def _fetch(self, numbers: range, value: Value) -> Expr | None:
        kernel, name = self.kernel, str(value.detail)
        if Extent.CLASSES not in value.extent:
            return kernel.join([self.rows[value]] * len(numbers))
        if (found := self._handed_on(numbers, value)) is not None:
            return found
        if value.op == "placed":
            columns, zero = columns_of(value), as_value(0.0)
            return kernel.join([self.rows[columns.get(number, zero)] for number in numbers])
        if value.op != "input":
            return None
        if value.extent == Extent.FULL:
            return kernel.join(self._read(name)[numbers.start : numbers.stop])
        return kernel.join([spread(kernel.read(name, number), self.count) for number in numbers])

    def _add_columns(self, name: str, columns: list[Expr]) -> None:
        for number, column in enumerate(columns):
            groups = self.kernel.split(self._unless_padded(column), self.lanes)
            self.kernel.add_to_sum(name, index(number), reduce(Maths(self.kernel, self.lanes).add, groups))

    def _stored_vectors(self, name: str) -> tuple[int, str, list[list[Expr]]]:
        """How a tensor crosses the transpose: the lanes, the type, and each group's places in memory."""
        stored, classes = self.kernel.tensors[name].dtype, self.kernel.classes
        narrow = self.config["narrow"] and stored in ("float16", "bfloat16")
        lanes, dtype = (2 * self.lanes, stored) if narrow else (self.lanes, "float32")
        groups = range(self.count // lanes)
        return (
            lanes,
            dtype,
            [[self.start + (group * classes + at) * lanes for at in range(classes)] for group in groups],
        )

    def _read_columns(self, name: str) -> list[Expr]:
        lanes, dtype, places = self._stored_vectors(name)
        stored = [[self.kernel.read(name, place, lanes, dtype) for place in group] for group in places]
        groups = [transpose.to_columns(self.kernel, vectors, lanes) for vectors in stored]
        return [self.rows.maths.cast(self.kernel.join(parts), "float32") for parts in zip(*groups, strict=True)]

    def _write_columns(self, name: str, columns: list[Expr]) -> None:
        lanes, dtype, places = self._stored_vectors(name)
        parts = [self.kernel.split(self.rows.maths.cast(column, dtype), lanes) for column in columns]
        for group, part in zip(places, zip(*parts, strict=True), strict=True):
            for place, vector in zip(group, transpose.to_memory(self.kernel, list(part), lanes), strict=True):
                self.kernel.write(name, place, vector)

    def _squares(self, first_class: int) -> Iterator[list[list[Expr]]]:
        """For each group, where four vectors lie that each hold four classes of every fourth row."""
        for group in range(0, self.count, self.lanes):
            rows = [range(group + row, group + self.lanes, 4) for row in range(4)]
            yield [[self.start + (row * self.kernel.classes + first_class) for row in every] for every in rows]

    def _first_classes_of_squares(self) -> list[int]:
        """The last square ends with the row, so it may overlap the one before."""
        return [min(first, self.kernel.classes - 4) for first in range(0, self.kernel.classes, 4)]

    def _read_squares(self, name: str) -> list[Expr]:
        kernel, columns = self.kernel, dict[int, Expr]()
        for first in self._first_classes_of_squares():
            groups = []
            for square in self._squares(first):
                vectors = [kernel.join([kernel.read(name, at, 4) for at in places]) for places in square]
                groups.append(transpose.flip_quads(kernel, vectors))
            for number, parts in enumerate(zip(*groups, strict=True), first):
                columns.setdefault(number, kernel.join(parts))
        return list(columns.values())

    def _write_squares(self, name: str, columns: list[Expr]) -> None:
        parts = [self.kernel.split(column, self.lanes) for column in columns]
        for first in self._first_classes_of_squares():
            for square, group in zip(self._squares(first), zip(*parts[first : first + 4], strict=True), strict=True):
                for places, vector in zip(square, transpose.flip_quads(self.kernel, group), strict=True):
                    for place, row in zip(places, self.kernel.split(vector, 4), strict=True):
                        self.kernel.write(name, place, row)
