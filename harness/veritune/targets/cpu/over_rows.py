"""Lanes over rows, for few classes: transpose in registers, then run the whole program with no loop over classes."""

import itertools
from collections.abc import Iterator
from functools import cache, partial, reduce

from tvm import tirx

from veritune.lang import graph
from veritune.lang.class_passes import ClassPass, class_passes, per_row_operands
from veritune.lang.graph import Value, as_value
from veritune.lang.operations import Extent
from veritune.targets.cpu import machine, transpose
from veritune.targets.cpu.block import RowBlock
from veritune.targets.cpu.column_sums import ColumnSums
from veritune.targets.cpu.emitter import Expr, OpenLoop, index, spread
from veritune.targets.cpu.maths import Maths
from veritune.targets.cpu.scope import KernelWriter, Scope, fold

_PREFETCH_ELEMENTS = 1024


def emit(kernel: KernelWriter, sums: ColumnSums) -> int:
    """Emit the loop over blocks, and return the rows in a block.

    A block's work is one long chain, and the processor cannot look far enough ahead to start on the next. So with
    `batch`, each stage of the program is a loop of its own over that many blocks, which hands values on in memory.
    """
    emitter, batch = kernel.emitter, int(kernel.config["batch"])
    passes, rows = class_passes(kernel.outputs), int(kernel.config["lanes"]) * int(kernel.config["groups"])
    stages = machine.stages(kernel.outputs) if batch > 1 else [passes]
    with emitter.loop(tirx.Div(kernel.blocks + (batch - 1), index(batch))) as turn:
        first = emitter.let(turn * batch)
        count = emitter.let(tirx.Min(kernel.blocks - first, index(batch))) if batch > 1 else 1
        blocks: list[_RowsBlock] = []
        for stage, following in itertools.zip_longest(stages, stages[1:]):
            loop = emitter.open_loop(count)
            with emitter.inside(loop):
                block = _RowsBlock(kernel, sums, loop, emitter.let((first + loop.counter) * rows), list(blocks))
                for class_pass in stage:
                    block.emit_pass(class_pass, passes.index(class_pass), len(passes))
                for value in per_row_operands(following[0].roots) if following else ():
                    block.rows[value]
                if not following:
                    block.write_rows()
            blocks.append(block)
        for block in blocks:
            emitter.close(block.loop)
    return rows


class _RowsBlock(RowBlock):
    """A column is one class of `groups` vectors of rows, and a bundle is a few columns.

    Both are joined into one wide vector, which LLVM splits into independent instructions that lie side by side. That
    keeps the processor busy while each waits for the step before it. `earlier` are the same rows in earlier stages.
    """

    def __init__(
        self, kernel: KernelWriter, sums: ColumnSums, loop: OpenLoop, first_row: Expr, earlier: list["_RowsBlock"]
    ) -> None:
        self.loop, self.earlier, self.lanes = loop, earlier, int(kernel.config["lanes"])
        super().__init__(kernel, sums, self.lanes * int(kernel.config["groups"]), first_row)
        self.start = self.emitter.let(first_row * kernel.classes)
        self.column = self.rows.maths
        self.bundles = {numbers: self._bundle(numbers) for numbers in self._bundled_classes()}
        self._read, self._hand_on = cache(self._read_columns), cache(self._store)

    def emit_pass(self, class_pass: ClassPass, turn: int, pass_count: int) -> None:
        for numbers, bundle in self.bundles.items():
            self._prefetch(turn * self.kernel.classes + numbers.start, len(numbers), pass_count)
            for root in class_pass.roots:
                bundle[root]
        for reduction in class_pass.reductions:
            columns = self._columns(reduction.args[0])
            is_pick = reduction.op == "pick"
            found = columns[int(reduction.number)] if is_pick else fold(self.column, reduction, columns)
            self.rows.known[reduction] = found
        for name, value in class_pass.outputs.items():
            (self._add_columns if name in self.sums.places else self._write_columns)(name, self._columns(value))

    def _scope(self, numbers: range | None) -> Scope:
        return self.rows if numbers is None else self.bundles[numbers]

    def _store(self, numbers: range | None, value: Value) -> int:
        """Make this stage leave a value in scratch memory, and return where."""
        scope = self._scope(numbers)
        lanes = scope.maths.lanes
        place = self.kernel.reserve(int(self.kernel.config["batch"]) * lanes)
        with self.emitter.inside(self.loop):
            self.emitter.store(self.kernel.scratch, self.loop.counter * lanes + place, lanes, scope.known[value])
        return place

    def _handed_on(self, numbers: range | None, value: Value) -> Expr | None:
        """What an earlier stage has computed. An input is read again, unless it had to be transposed."""
        for block in self.earlier if value.args or value.extent == Extent.FULL else ():
            if value in block._scope(numbers).known:
                lanes = self._scope(numbers).maths.lanes
                place = self.loop.counter * lanes + block._hand_on(numbers, value)
                return self.emitter.load(self.kernel.scratch, place, lanes)
        return None

    def _bundled_classes(self) -> Iterator[range]:
        first, size = 0, int(self.kernel.config["columns"])
        while first < self.kernel.classes:
            if first + size > self.kernel.classes:
                size //= 2
                continue
            yield range(first, first + size)
            first += size

    def _bundle(self, numbers: range) -> Scope:
        maths = Maths(self.emitter, self.column.lanes * len(numbers))
        class_numbers = self._join([self.column.constant(number, "int32") for number in numbers], self.column.lanes)
        return Scope(self.kernel, maths, partial(self._fetch, numbers), class_numbers)

    def _columns(self, value: Value) -> list[Expr]:
        return [
            part
            for numbers, bundle in self.bundles.items()
            for part in self._split(bundle[value], len(numbers), self.column.lanes)
        ]

    def _prefetch(self, first: int, count: int, pass_count: int) -> None:
        """Issue this step's share of the block's prefetches: all at once, they would queue behind each other."""
        kernel, width = self.kernel, self.column.lanes
        share = range(first * width // pass_count, (first + count) * width // pass_count)
        for name in self._prefetched():
            kernel.prefetch(name, self.start + max(_PREFETCH_ELEMENTS, width * kernel.classes), share)

    def _fetch_row(self, value: Value) -> Expr | None:
        return super()._fetch_row(value) if value.op == "input" else self._handed_on(None, value)

    def _fetch(self, numbers: range, value: Value) -> Expr | None:
        name, width = str(value.detail), self.column.lanes
        if Extent.CLASSES not in value.extent:
            return self._join([self.rows[value]] * len(numbers), width)
        if (found := self._handed_on(numbers, value)) is not None:
            return found
        if value.op == "placed":
            columns, zero = dict(zip(graph.places(value), value.args, strict=True)), as_value(0.0)
            return self._join([self.rows[columns.get(number, zero)] for number in numbers], width)
        if value.op != "input":
            return None
        if value.extent == Extent.FULL:
            return self._join(self._read(name)[numbers.start : numbers.stop], width)
        return self._join([spread(self.kernel.read(name, at, Maths(self.emitter, 1)), width) for at in numbers], width)

    def _join(self, parts: list[Expr], width: int) -> Expr:
        return parts[0] if len(parts) == 1 else self.emitter.shuffle(parts, range(len(parts) * width))

    def _split(self, joined: Expr, count: int, width: int) -> list[Expr]:
        if count == 1:
            return [joined]
        return [self.emitter.shuffle([joined], range(at * width, (at + 1) * width)) for at in range(count)]

    def _stored_vectors(self, name: str) -> tuple[Maths, str, list[list[Expr]]]:
        """How a tensor crosses the transpose: the width, the type, and each group's places in memory."""
        stored = self.kernel.tensors[name].dtype
        narrow = self.kernel.config["narrow"] and stored in ("float16", "bfloat16")
        lanes, classes = self.lanes * (2 if narrow else 1), self.kernel.classes
        groups = range(self.column.lanes // lanes)
        places = [[self.start + (group * classes + at) * lanes for at in range(classes)] for group in groups]
        return Maths(self.emitter, lanes), stored if narrow else "float32", places

    def _squares(self, first_class: int) -> Iterator[list[list[Expr]]]:
        """For each group, where four vectors lie that each hold four classes of every fourth row."""
        for group in range(0, self.column.lanes, self.lanes):
            rows = [range(group + row, group + self.lanes, 4) for row in range(4)]
            yield [[self.start + (row * self.kernel.classes + first_class) for row in every] for every in rows]

    def _first_classes_of_squares(self) -> list[int]:
        """The last square ends with the row, so it may overlap the one before."""
        return [min(first, self.kernel.classes - 4) for first in range(0, self.kernel.classes, 4)]

    def _read_squares(self, name: str) -> list[Expr]:
        quad, columns = Maths(self.emitter, 4), dict[int, Expr]()
        for first in self._first_classes_of_squares():
            groups = []
            for square in self._squares(first):
                vectors = [self._join([self.kernel.read(name, at, quad) for at in places], 4) for places in square]
                groups.append(transpose.flip_quads(self.emitter, vectors, self.lanes))
            for number, parts in enumerate(zip(*groups, strict=True), first):
                columns.setdefault(number, self._join(list(parts), self.lanes))
        return list(columns.values())

    def _write_squares(self, name: str, columns: list[Expr]) -> None:
        quad = Maths(self.emitter, 4)
        parts = [self._split(column, self.column.lanes // self.lanes, self.lanes) for column in columns]
        for first in self._first_classes_of_squares():
            for square, group in zip(self._squares(first), zip(*parts[first : first + 4], strict=True), strict=True):
                flipped = transpose.flip_quads(self.emitter, list(group), self.lanes)
                for places, vector in zip(square, flipped, strict=True):
                    for place, row in zip(places, self._split(vector, len(places), 4), strict=True):
                        self.kernel.write(name, place, quad, row)

    def _read_columns(self, name: str) -> list[Expr]:
        if self.kernel.config["squares"]:
            return self._read_squares(name)
        maths, dtype, places = self._stored_vectors(name)
        stored = [[self.kernel.read(name, place, maths, dtype) for place in group] for group in places]
        parts = [transpose.to_columns(self.emitter, vectors, maths.lanes) for vectors in stored]
        return [
            self.column.cast(self._join(list(column), maths.lanes), "float32") for column in zip(*parts, strict=True)
        ]

    def _add_columns(self, name: str, columns: list[Expr]) -> None:
        maths, width = Maths(self.emitter, self.lanes), self.column.lanes
        for number, column in enumerate(columns):
            terms = self.kernel.unless_padded(self.first_row, self.column, column)
            total = reduce(maths.add, self._split(terms, width // self.lanes, self.lanes))
            self.sums.add(name, index(number), maths, total)

    def _write_columns(self, name: str, columns: list[Expr]) -> None:
        if self.kernel.config["squares"]:
            self._write_squares(name, columns)
            return
        maths, dtype, places = self._stored_vectors(name)
        parts = [self._split(self.column.cast(column, dtype), len(places), maths.lanes) for column in columns]
        for group, part in zip(places, zip(*parts, strict=True), strict=True):
            for place, vector in zip(group, transpose.to_memory(self.emitter, list(part), maths.lanes), strict=True):
                self.kernel.write(name, place, maths, vector)
