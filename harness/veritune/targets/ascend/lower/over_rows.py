"""Lanes over rows, for few classes: a tile is transposed into a plane per class, which a reduction folds.

With one class there is nothing to transpose, so this also serves an elementwise op, whose elements are then the rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from veritune.lang.graph import CLASS_NUMBERS, Value, places
from veritune.lang.operations import Extent
from veritune.targets.ascend.kernel.numbers import BLOCK_INDEX, Number, choose, less, rounded_up
from veritune.targets.ascend.kernel.records import LANES, Address, size_of
from veritune.targets.ascend.lower import constants, dma, tiling, vector
from veritune.targets.ascend.lower.spec import KernelSpec, address, words
from veritune.targets.ascend.lower.tile import COMBINES, Sink, VectorTile
from veritune.targets.ascend.lower.tiling import LayoutOptions, Span
from veritune.targets.ascend.lower.transpose import Transposer, square_rows
from veritune.targets.ascend.lower.vector import View
from veritune.targets.ascend.lower.writer import RecordWriter
from veritune.workloads.op import Tensor


class OverRows:
    """`once` transposes only once, which needs every tensor with rows to have a 16-bit type."""

    partial_pitch = LANES
    is_always_padded = False  # whether even a whole tile may end inside a repeat

    def __init__(self, spec: KernelSpec, options: LayoutOptions, height: int, once: bool = False) -> None:
        self.spec, self.options, self.code, self.once = spec, options, RecordWriter(options.chip, options.order), once
        self._inputs = [
            tensor for extent in (Extent.ROWS, Extent.FULL) for tensor in spec.read if tensor.extent == extent
        ]
        self.multiple = self.row_multiple()
        self.height = rounded_up(height, self.multiple)
        self.fewest = dma.fewest(options.chip, [address(tensor).dtype for tensor in self._inputs + spec.written])
        self.divide()
        self.staged = {
            tensor.name: self.code.allocate(tensor.name, self._staged_elements(tensor) * size_of(dtype), dtype)
            for tensor in self._inputs + spec.written
            for dtype in [address(tensor).dtype]
        }

    def divide(self) -> None:
        """Split the rows among the blocks."""
        self.sharing = replace(self.options.sharing, multiple=self.multiple, fewest=self.fewest)
        self.blocks, self.share = tiling.share_of(self.spec.rows, self.sharing)
        self.longest = tiling.longest_tile(self.share.size, self.height, self.multiple)

    def tiles(self) -> Iterator[Span]:
        return tiling.tiles(self.code, self.share.size, self.height, self.multiple, self.options.ends)

    def row_multiple(self) -> int:
        return max(square_rows(dtype) for dtype in ["float32", *(t.dtype for t in self._inputs + self.spec.written)])

    def tile(self, rows: Span) -> "Planes":
        return Planes(self, rows)

    def width(self, tensor: Tensor) -> int:
        return self.spec.classes if tensor.extent == Extent.FULL else words(tensor)

    def transposer(self, tensor: Tensor, rows: Number) -> Transposer:
        return Transposer(self.code, rows, self.width(tensor), self.once)

    @property
    def is_tiny(self) -> Number:
        """Whether the whole batch is too short for a DMA. It is then a single tile, whose last bytes move apart."""
        return self.fewest > 1 and less(self.spec.rows, self.fewest)

    def write(self) -> None:
        code, spec = self.code, self.spec
        with code.phase("load"):
            for tensor in self._inputs:
                staged, elements = self.staged[tensor.name], spec.rows * self.width(tensor)
                for _ in code.when(self.is_always_padded or less(0, self.share.size % self.multiple)):
                    vector.fill(code, staged.typed("float32"), self._staged_words(tensor), 0.0)
                for _ in code.when(self.is_tiny):
                    whole = dma.whole_blocks(elements, staged.dtype)
                    dma.load_edge(code, staged.plus(whole), address(tensor), whole, elements - whole, elements)
        per_class = self._per_class()
        totals = {name: code.allocate("total", 4 * spec.classes * LANES) for name in spec.partials}
        for total in totals.values():
            vector.fill(code, total, spec.classes * LANES, 0.0)
        for rows in self.tiles():
            with code.phase("load"):
                for tensor in self._inputs:
                    self.move(True, tensor, rows)
            tile = self.tile(rows)
            sinks: list[tuple[Value, Sink]] = [(spec.results[t.name], partial(tile.store, t)) for t in spec.written]
            sinks += [(value.args[0], partial(tile.add_rows, totals[name])) for name, value in spec.partials.items()]
            tile.evaluate(sinks, per_class)
        for _ in code.when(self.is_tiny):
            for tensor in spec.written:
                dma.store_edge(code, self.staged[tensor.name], address(tensor), spec.rows * self.width(tensor))
        for name, total in totals.items():
            sums = code.allocate("sums", 4 * LANES, zeroed=True)
            vector.reduce(code, "vcadd", sums, total, spec.classes)
            with code.phase("store"):
                dma.move(code, False, sums, Address(name).plus(BLOCK_INDEX * LANES), LANES)

    def move(self, inward: bool, tensor: Tensor, rows: Span) -> None:
        code, width, staged = self.code, self.width(tensor), self.staged[tensor.name]
        first = address(tensor).plus((self.share.start + rows.start) * width)
        with code.group():
            for _ in code.when(self.is_tiny):
                dma.move(code, inward, staged, first, dma.whole_blocks(self.spec.rows * width, staged.dtype))
            for _ in code.when(less(self.is_tiny, 1)):
                for here, there, count in dma.whole_parts(code, inward, rows.size, self.fewest):
                    dma.move(code, inward, staged.plus(here * width), first.plus(there * width), count * width)

    def _staged_elements(self, tensor: Tensor) -> Number:
        whole = self.transposer(tensor, self.longest)
        return rounded_up(whole.rows * whole.classes, LANES)

    def _staged_words(self, tensor: Tensor) -> Number:
        return self._staged_elements(tensor) * size_of(address(tensor).dtype) // 4

    def _per_class(self) -> dict[Value, Address]:
        """Return per-class inputs and the class numbers, with each value repeated to fill a block."""
        code, classes, found = self.code, self.spec.classes, {}
        for value in self.spec.leaves(Extent.CLASSES):
            if value is CLASS_NUMBERS:
                compact = constants.lane_numbers(code)
                if classes > LANES:
                    compact = constants.class_numbers(code, rounded_up(classes, LANES), LANES)
            else:
                tensor = self.spec.tensor(value.detail)
                raw = code.allocate(tensor.name, 4 * classes, tensor.dtype, zeroed=True)
                with code.phase("load"):
                    dma.load_run(code, raw, address(tensor), 0, classes, classes)
                compact = code.allocate(tensor.name, 4 * classes)
                vector.convert(code, compact, raw, classes)
            found[value] = code.allocate("blocks", 32 * classes, zeroed=True)
            vector.to_blocks(code, found[value], compact, classes)
        return found


class Planes(VectorTile):
    def __init__(self, kernel: OverRows, span: Span) -> None:
        self.kernel, self.span, self.rows, self.classes = kernel, span, span.padded, kernel.spec.classes
        super().__init__(kernel.code, (self.rows // LANES, self.classes))

    def elements(self, extent: Extent) -> Number:
        sizes = {Extent.FULL: self.rows * self.classes, Extent.ROWS: self.rows, Extent.CLASSES: 8 * self.classes}
        return sizes.get(extent, 1)

    def view(self, place: Address, extent: Extent) -> View:
        if extent == Extent.CLASSES:
            return View(place, (0, 1), gap=0)
        return View(place, (8, self.rows // 8 if extent == Extent.FULL else 0))

    def special(self, value: Value, operands: list[Address]) -> Address | None:
        if value.op == "input":
            return self._load(value)
        if value.op == "pick":
            return operands[0].plus(self.rows * int(value.number))
        if value.op == "placed":
            return self._placed(value, operands)
        if value.op == "max" and value.args[0] in self.halves:
            return self.kernel.transposer(self.kernel.spec.tensor(value.args[0].detail), self.rows).maximum(
                self.halves[value.args[0]]
            )
        if value.op in COMBINES:
            total = self.allocate(Extent.ROWS, value.op)
            views = self.view(total, Extent.ROWS), self.view(operands[0], Extent.FULL)
            vector.fold(self.code, COMBINES[value.op], self.grid, *views, fresh=True)
            return total
        return None

    def store(self, tensor: Tensor, planes: Address, owned: bool) -> None:
        self.kernel.transposer(tensor, self.rows).to_memory(self.kernel.staged[tensor.name], planes)
        with self.code.phase("store"):
            self.kernel.move(False, tensor, self.span)

    def add_rows(self, total: Address, planes: Address, owned: bool) -> None:
        """Add to each class's total, leaving out the rows that are there twice or lie past the last."""
        code, size, unit = self.code, self.span.size, self.kernel.fewest
        terms = planes
        if size != self.rows:
            counted, terms = self.allocate(Extent.ROWS).typed("int32"), planes if owned else self.allocate(Extent.FULL)
            vector.issue(code, "vector_dup", vector.repeats(self.rows), vector.dense(counted), scalar=-1)  # all bits
            end = choose(self.kernel.is_tiny, size, rounded_up(size, unit))
            for _ in code.when(less(size, self.rows)):
                with code.group():
                    for first, count in ((size // unit * unit, end - size), (end, self.rows - end)):
                        for row in code.loop(count):
                            code.scalar_store(counted.plus(first + row), 0)
            self.apply("vand", Extent.FULL, terms, (planes, Extent.FULL), (counted, Extent.ROWS))
        vector.fold(code, "vadd", self.grid[::-1], View(total, (8, 0)), View(terms, (self.rows // 8, 8)), fresh=False)

    def _placed(self, value: Value, operands: list[Address]) -> Address:
        planes = self.allocate(Extent.FULL, value.op)
        columns = dict(zip(places(value), zip(operands, (arg.extent for arg in value.args), strict=True), strict=True))
        with self.code.group():
            for number in range(self.classes):
                plane = planes.plus(number * self.rows)
                if number in columns:
                    self.apply("vmuls", Extent.ROWS, plane, columns[number], scalar=1.0)
                else:
                    vector.fill(self.code, plane, self.rows, 0.0)
        return planes

    def _load(self, value: Value) -> Address:
        tensor = self.kernel.spec.tensor(value.detail)
        staged, transposer = self.kernel.staged[tensor.name], self.kernel.transposer(tensor, self.rows)
        is_ready = tensor.dtype == "float32" and tensor.extent == Extent.FULL and transposer.classes == 1
        # A value that is needed again later is copied, or its buffer could not be refilled until then.
        if is_ready and self.kernel.options.depth == 1 and self.kernel.spec.uses(value) == 1:
            self.landed.add(value)
            return staged
        turned = transposer.turned(staged)
        if tensor.dtype == "float16" and transposer.classes > 1:
            self.halves[value] = turned
        return transposer.to_planes(staged, turned)
