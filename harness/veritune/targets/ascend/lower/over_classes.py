"""Lanes over classes. A tile is whole rows or, where those exceed UB, one chunk in a pass along them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from veritune.lang.class_passes import class_passes, per_class
from veritune.lang.graph import CLASS_NUMBERS, Value
from veritune.lang.operations import Extent
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel.numbers import BLOCK_INDEX, Number, ceil_div, less, most, rounded_up
from veritune.targets.ascend.kernel.records import LANES, Address, size_of
from veritune.targets.ascend.lower import constants, dma, strip, tiling, vector
from veritune.targets.ascend.lower.per_row import PerRow
from veritune.targets.ascend.lower.running import Totals
from veritune.targets.ascend.lower.spec import KernelSpec, address
from veritune.targets.ascend.lower.strip import RepeatShape, Strip
from veritune.targets.ascend.lower.tile import Sink
from veritune.targets.ascend.lower.tiling import Span
from veritune.targets.ascend.lower.writer import RecordWriter
from veritune.targets.ascend.sharing import Sharing
from veritune.workloads.op import Tensor

_MOST_ROWS = 1024  # of a block, whose per-row values stay in UB


@dataclass(frozen=True)
class Chunks:
    """A row's first `odd` classes, and then `count` chunks of `size` from `start`."""

    odd: int
    start: Number
    size: int
    count: int

    @staticmethod
    def of(classes: int, widest: int, slices: int, number: Number) -> "Chunks":
        """The even chunks are whole repeats, of slice `number`. The odd one has nothing, or at least one repeat."""
        if slices == 1:
            size = min(classes, rounded_up(ceil_div(classes, ceil_div(classes, widest)), LANES))
            count = classes // size - (0 < classes % size < LANES)
        else:
            count = ceil_div(classes, widest * slices)
            even = classes if classes % (count * slices * LANES) == 0 else classes - LANES
            size = even // (count * slices * LANES) * LANES
        odd = classes - count * slices * size
        return Chunks(odd, number * (count * size) + odd, size, count)

    def spans(self, code: RecordWriter) -> Iterator[Span]:
        if self.odd:
            with code.tile():
                yield Span(0, self.odd)
        for turn in code.loop(self.count, "chunk"):
            with code.tile():
                yield Span(self.start + turn * self.size, self.size)


class OverClasses:
    """A `chunk` of 0 keeps whole rows. Each row is divided among `slices` blocks."""

    def __init__(
        self, spec: KernelSpec, chip: Chip, cores: int, form: RepeatShape, height: int, chunk: int = 0, slices: int = 1
    ) -> None:
        self.spec, self.form, self.slices, self.chunked = spec, form, slices, chunk > 0
        self.code, self.height, self.partial_pitch = RecordWriter(chip), rounded_up(height, form.group), spec.classes
        fewest = dma.fewest(chip, [tensor.dtype for tensor in spec.written if tensor.extent == Extent.ROWS])
        self.sharing = Sharing(max(1, cores // slices), max(form.group, fewest), fewest, _MOST_ROWS)
        shares, self.share = tiling.share_of(spec.rows, self.sharing, BLOCK_INDEX // slices)
        self.blocks, self.slice = shares * slices, BLOCK_INDEX % slices
        self.chunks = Chunks.of(spec.classes, chunk or spec.classes, slices, self.slice)
        self.multiple = 8 if self.height % 8 == 0 else 1  # then each tile's per-row values start on a block
        rows = tiling.longest_tile(self.share.size, self.height, form.group)
        self.largest = Strip(self.code, form, rows, max(self.chunks.odd, self.chunks.size if self.chunks.count else 0))
        self.staged = {
            tensor.name: self.code.allocate(tensor.name, self._staged_bytes(tensor), tensor.dtype)
            for tensor in spec.read + spec.written
            if tensor.extent and Extent.CLASSES in tensor.extent
        }

    def write(self) -> None:
        code, largest = self.code, self.largest
        inputs = [tensor for tensor in self.spec.read if tensor.name in self.staged]
        with code.phase("load"):
            for tensor in inputs if self.form.group > 1 else ():
                has_gaps = tensor.extent == Extent.CLASSES or largest.pitch > largest.width
                for _ in code.when(has_gaps or less(0, self.share.size % self.form.group)):
                    vector.fill(code, self.staged[tensor.name].typed("float32"), self._staged_bytes(tensor) // 4, 0.0)
        aligned = self.multiple > 1 or most(self.share.size) <= self.height
        self.per_row = PerRow(code, self.spec, self.share, aligned)
        if self.chunked:
            for rows in tiling.tiles(code, self.share.size, self.height, self.multiple):
                self._in_chunks(rows)
        else:
            self._whole_rows([tensor for tensor in inputs if tensor.extent == Extent.CLASSES])
        self.per_row.store()

    def _staged_bytes(self, tensor: Tensor) -> Number:
        return rounded_up(self.largest.elements(tensor.extent or Extent.FULL), LANES) * size_of(tensor.dtype)

    def _whole_rows(self, per_class_inputs: list[Tensor]) -> None:
        code, spec, columns = self.code, self.spec, Span(0, self.spec.classes)
        for tensor in per_class_inputs:
            self._move(True, tensor, Span(0, 1), columns)
        known = {}
        if CLASS_NUMBERS in spec.leaves(Extent.CLASSES):
            known[CLASS_NUMBERS] = constants.class_numbers(code, spec.classes, self.form.unit)
        one_row = Strip(code, self.form, 1, spec.classes)
        totals = {name: code.allocate("total", 4 * one_row.pitch) for name in spec.partials}
        for total in totals.values():
            vector.fill(code, total, one_row.pitch, 0.0)
        for rows in tiling.tiles(code, self.share.size, self.height, self.multiple):
            tile = self._tile(rows, columns)
            sinks = self._stores(tile, spec.results, rows, columns)
            sinks += [(value.args[0], partial(tile.add_rows, totals[name])) for name, value in spec.partials.items()]
            tile.evaluate(sinks, known)
        with code.phase("store"):
            for name, total in totals.items():
                one_row.move(False, total, Address(name).plus(BLOCK_INDEX * spec.classes), spec.classes, 1)

    def _in_chunks(self, rows: Span) -> None:
        code, spec = self.code, self.spec
        between = self._tile(rows, Span(0, LANES))  # where per-row values are computed, and lanes are joined
        known: dict[Value, Address] = {}
        for class_pass in class_passes(spec.results | spec.partials):
            operands = [operand for value in per_class(class_pass.roots) for operand in strip.operands(value)]
            factors = between.keep([operand for operand in operands if operand.extent == Extent.ROWS], known)
            totals = Totals(between, class_pass.reductions)
            for columns in self.chunks.spans(code):
                tile = self._tile(rows, columns)
                stores = self._stores(tile, class_pass.outputs, rows, columns)
                tile.evaluate([*totals.sinks(tile), *stores], known | factors)
                for _ in code.when(self._is_anothers(columns)):
                    totals.clear_sums()
            for name, reduction in spec.partials.items():
                there = Address(name).plus(((self.share.start + rows.start) * self.slices + self.slice) * LANES)
                with code.phase("store"):
                    between.move(False, totals.lanes[reduction], there, self.slices * LANES, rows.size)
            if not spec.partials:
                known |= totals.joined()
        per_row = {name: value for name, value in spec.results.items() if value.extent == Extent.ROWS}
        between.evaluate(self._stores(between, per_row, rows, Span(0, 0)), known)

    def _is_anothers(self, columns: Span) -> Number:
        """Every slice computes the odd chunk, but only the first counts and stores it."""
        return less(0, self.slice) if self.chunks.odd and columns.start == 0 else False

    def _tile(self, rows: Span, columns: Span) -> Strip:
        tile = Strip(self.code, self.form, rows.size, most(columns.size))
        tile.class_id = lambda row: self.per_row.class_id(rows.start + row) - columns.start
        tile.fetch = partial(self._fetch, tile, rows, columns)
        return tile

    def _fetch(self, tile: Strip, rows: Span, columns: Span, value: Value) -> Address:
        if value is CLASS_NUMBERS:
            return self._class_numbers(tile, columns)
        tensor = self.spec.tensor(value.detail)
        if tensor.extent == Extent.ROWS:
            return self.per_row.read(tensor, rows, tile.allocate(Extent.ROWS, tensor.name))
        if tensor.extent == Extent.FULL or self.chunked:
            self._move(True, tensor, rows, columns)
        if tensor.dtype == "float32":
            tile.landed.add(value)
            return self.staged[tensor.name]
        place = self.code.allocate(tensor.name, 4 * tile.elements(value.extent))
        vector.convert(self.code, place, self.staged[tensor.name], tile.elements(value.extent))
        return place

    def _class_numbers(self, tile: Strip, columns: Span) -> Address:
        """Those of a chunk. Its start is known only at run time, as an integer, which the vector unit converts."""
        code, numbers = self.code, tile.allocate(Extent.CLASSES)
        whole, start = tile.allocate(Extent.SCALAR).typed("int32"), tile.allocate(Extent.SCALAR)
        vector.issue(code, "vector_dup", (1,), vector.dense(whole), scalar=columns.start)
        vector.convert(code, start, whole, LANES)
        within = constants.class_numbers(code, tile.classes, self.form.unit)
        tile.apply("vadd", Extent.CLASSES, numbers, (within, Extent.CLASSES), (start, Extent.SCALAR))
        return numbers

    def _move(self, inward: bool, tensor: Tensor, rows: Span, columns: Span) -> None:
        code, classes, is_full = self.code, self.spec.classes, tensor.extent == Extent.FULL
        first = address(tensor).plus((self.share.start + rows.start) * classes * is_full + columns.start)
        tile = Strip(code, self.form, rows.size, most(columns.size))
        with code.phase("load" if inward else "store"):
            for _ in code.when(inward or less(self._is_anothers(columns), 1)):
                tile.move(inward, self.staged[tensor.name], first, classes, rows.size if is_full else 1)

    def _stores(self, tile: Strip, results: dict[str, Value], rows: Span, columns: Span) -> list[tuple[Value, Sink]]:
        def store(tensor: Tensor, place: Address, owned: bool) -> None:
            if tensor.extent == Extent.ROWS:
                self.per_row.write(tensor, rows, place)
            else:
                vector.convert(self.code, self.staged[tensor.name], place, tile.elements(Extent.FULL))
                self._move(False, tensor, rows, columns)

        return [(value, partial(store, self.spec.tensor(name))) for name, value in results.items()]
