"""Lanes over classes. A tile is whole rows or, where those exceed UB, one chunk in a pass along them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from veritune.lang.class_passes import class_passes, per_class
from veritune.lang.graph import CLASS_NUMBERS, Value
from veritune.lang.operations import Extent
from veritune.targets.ascend.kernel.numbers import (
    BLOCK_INDEX,
    Number,
    argument,
    ceil_div,
    less,
    most,
    named,
    rounded_up,
)
from veritune.targets.ascend.kernel.records import LANES, Address, size_of
from veritune.targets.ascend.lower import constants, dma, strip, tiling, vector
from veritune.targets.ascend.lower.per_row import PerRow
from veritune.targets.ascend.lower.running import Totals
from veritune.targets.ascend.lower.spec import KernelSpec, address
from veritune.targets.ascend.lower.strip import RepeatShape, Strip
from veritune.targets.ascend.lower.tile import Sink
from veritune.targets.ascend.lower.tiling import Ends, LayoutOptions, Span
from veritune.targets.ascend.lower.writer import RecordWriter
from veritune.targets.ascend.sharing import Sharing
from veritune.workloads.op import Tensor

_MOST_ROWS = 1024  # of a block, whose per-row values stay in UB
_CHUNK_UNIT = 2 * LANES  # classes; a repeat of a 16-bit type


def slices_of(rows: Number, sharing: Sharing) -> Number:
    """Return how many blocks share a row."""
    if isinstance(rows, int) or sharing.slices == 1:
        return sharing.launch(rows)[1].get("slices", 1) if isinstance(rows, int) else 1
    return replace(argument("slices"), limit=sharing.slices)


def split_row(classes: int, slices: Number, number: Number) -> tuple[int, Span]:
    """Return a row's odd classes, which come first and are none or at least a repeat, and a slice of the even rest."""
    odd = classes % _CHUNK_UNIT + _CHUNK_UNIT * (0 < classes % _CHUNK_UNIT < LANES)
    units = (classes - odd) // _CHUNK_UNIT
    start = named("slice", number * units // slices)
    size = (
        units
        if slices == 1
        else named(
            "width",
            (number + 1) * units // slices - start,
            ceil_div(units, slices) if isinstance(slices, int) else units,
        )
    )
    return odd, Span(start * _CHUNK_UNIT + odd, size * _CHUNK_UNIT)


class OverClasses:
    """A `chunk` of 0 keeps whole rows. Otherwise a row may be divided among several blocks, which each take a slice."""

    def __init__(
        self, spec: KernelSpec, options: LayoutOptions, form: RepeatShape, height: int, chunk: int = 0
    ) -> None:
        self.spec, self.options, self.form, self.chunk = spec, options, form, rounded_up(chunk, _CHUNK_UNIT)
        self.code, self.height = RecordWriter(options.chip, options.order), rounded_up(height, form.group)
        self.partial_pitch, self.classes = spec.classes, spec.row_length or spec.classes
        fewest = dma.fewest(options.chip, [tensor.dtype for tensor in spec.written if tensor.extent == Extent.ROWS])
        multiple = max(form.group, fewest)
        # Room for a block's per-row values is cleared at each launch, so a kernel for few rows keeps little.
        room = rounded_up(self.height, multiple) if options.sharing.is_for_few and not chunk else _MOST_ROWS
        self.sharing = replace(options.sharing, multiple=multiple, fewest=fewest, most=room)
        self.slices = slices_of(spec.rows, self.sharing)
        self.blocks, self.share = tiling.share_of(spec.rows, self.sharing, BLOCK_INDEX // self.slices)
        self.slice = BLOCK_INDEX % self.slices
        self.odd, self.even = split_row(spec.classes, self.slices, self.slice)
        self.multiple = 8 if self.height % 8 == 0 else 1  # then each tile's per-row values start on a block
        rows = tiling.longest_tile(self.share.size, self.height, form.group)
        widest = max(self.odd, min(self.chunk, most(self.even.size))) if chunk else spec.classes
        self.largest = Strip(self.code, form, rows, widest)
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
                has_gaps = tensor.extent == Extent.CLASSES or largest.pitch != largest.width
                for _ in code.when(has_gaps or less(0, self.share.size % self.form.group)):
                    vector.fill(code, self.staged[tensor.name].typed("float32"), self._staged_bytes(tensor) // 4, 0.0)
        rows, ends = most(self.share.size), self.options.ends
        is_one_tile = rows <= self.height and not (ends.first or ends.last or 0 < ends.long <= rows)
        aligned = self.multiple > 1 or rows == 1 or is_one_tile
        self.per_row = PerRow(code, self.spec, self.share, aligned)
        if self.chunk:
            for tile in tiling.tiles(code, self.share.size, self.height, self.multiple):
                self._in_chunks(tile)
        else:
            self._whole_rows([tensor for tensor in inputs if tensor.extent == Extent.CLASSES])
        self.per_row.store()

    def _staged_bytes(self, tensor: Tensor) -> Number:
        return rounded_up(self.largest.elements(tensor.extent or Extent.FULL), LANES) * size_of(tensor.dtype)

    def _whole_rows(self, per_class_inputs: list[Tensor]) -> None:
        code, spec, columns = self.code, self.spec, Span(0, self.classes)
        for tensor in per_class_inputs:
            self._move(True, tensor, Span(0, 1), columns)
        known = {}
        if CLASS_NUMBERS in spec.leaves(Extent.CLASSES):
            known[CLASS_NUMBERS] = constants.class_numbers(code, spec.classes, self.form.unit)
        one_row = Strip(code, self.form, 1, spec.classes)
        totals = {name: code.allocate("total", 4 * one_row.pitch) for name in spec.partials}
        for total in totals.values():
            vector.fill(code, total, one_row.pitch, 0.0)
        for rows in tiling.tiles(code, self.share.size, self.height, self.multiple, self.options.ends):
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
        passes, ends = class_passes(spec.results | spec.partials), self.options.ends
        for class_pass in passes:
            operands = [operand for value in per_class(class_pass.roots) for operand in strip.operands(value)]
            factors = between.keep([operand for operand in operands if operand.extent == Extent.ROWS], known)
            totals = Totals(between, class_pass.reductions)
            for columns in self._chunks(
                Ends(ends.first * (class_pass is passes[0]), ends.last * (class_pass is passes[-1]))
            ):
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

    def _chunks(self, ends: Ends) -> Iterator[Span]:
        if self.odd:
            with self.code.tile():
                yield Span(0, self.odd)
        for chunk in tiling.tiles(self.code, self.even.size, self.chunk, _CHUNK_UNIT, ends):
            yield Span(self.even.start + chunk.start, chunk.size)

    def _is_anothers(self, columns: Span) -> Number:
        """Every slice computes the odd chunk, but only the first counts and stores it."""
        return less(0, self.slice) if self.odd and columns.start == 0 else False

    def _tile(self, rows: Span, columns: Span) -> Strip:
        tile = Strip(self.code, self.form, rows.size, columns.size)
        tile.class_id = lambda row: self.per_row.class_id(rows.start + row) - columns.start
        tile.fetch = partial(self._fetch, tile, rows, columns)
        return tile

    def _fetch(self, tile: Strip, rows: Span, columns: Span, value: Value) -> Address:
        if value is CLASS_NUMBERS:
            return self._class_numbers(tile, columns)
        tensor = self.spec.tensor(value.detail)
        if tensor.extent == Extent.ROWS:
            return self.per_row.read(tensor, rows, tile.allocate(Extent.ROWS, tensor.name))
        is_streamed = tensor.extent == Extent.FULL or self.chunk
        if is_streamed:
            self._move(True, tensor, rows, columns)
        if tensor.dtype == "float32" and (self.options.depth == 1 or not is_streamed):
            tile.landed.add(value)
            return self.staged[tensor.name]
        if tensor.dtype == "float16":
            tile.halves[value] = self.staged[tensor.name]
        place = self.code.allocate(tensor.name, 4 * tile.elements(value.extent))
        vector.convert(self.code, place, self.staged[tensor.name], tile.elements(value.extent))
        return place

    def _class_numbers(self, tile: Strip, columns: Span) -> Address:
        """Those of a chunk. Its start is known only at run time, as an integer, which the vector unit converts."""
        code, numbers = self.code, tile.allocate(Extent.CLASSES)
        whole, start = tile.allocate(Extent.SCALAR).typed("int32"), tile.allocate(Extent.SCALAR)
        vector.issue(code, "vector_dup", (1,), vector.dense(whole), scalar=columns.start)
        vector.convert(code, start, whole, LANES)
        within = constants.class_numbers(code, most(tile.classes), self.form.unit)
        tile.apply("vadd", Extent.CLASSES, numbers, (within, Extent.CLASSES), (start, Extent.SCALAR))
        return numbers

    def _move(self, inward: bool, tensor: Tensor, rows: Span, columns: Span) -> None:
        code, classes, is_full = self.code, self.classes, tensor.extent == Extent.FULL
        first = address(tensor).plus((self.share.start + rows.start) * classes * is_full + columns.start)
        tile = Strip(code, self.form, rows.size, columns.size)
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
