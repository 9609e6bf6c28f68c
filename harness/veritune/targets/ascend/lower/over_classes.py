"""Lanes over classes. A tile is whole rows or, where those exceed UB, a chunk of a walk along them."""

from dataclasses import replace
from functools import partial

from veritune.lang.class_passes import ClassPass, class_passes, per_class
from veritune.lang.graph import CLASS_NUMBERS, Value
from veritune.lang.operations import Extent
from veritune.targets.ascend.lower import constants, strip, vector
from veritune.targets.ascend.lower.code import LANES, Code, Place, size_of
from veritune.targets.ascend.lower.numbers import Number, Size, greater, less, most, negated, rounded_up
from veritune.targets.ascend.lower.per_row import PerRow
from veritune.targets.ascend.lower.pieces import Piece, Shares, Walk, walk_over
from veritune.targets.ascend.lower.running import Totals
from veritune.targets.ascend.lower.stage import Stage, address, parameter
from veritune.targets.ascend.lower.strip import Form, Strip
from veritune.targets.ascend.lower.tile import Sink
from veritune.targets.ascend.lower.vector import View
from veritune.targets.ascend.sharing import Sharing
from veritune.workloads.op import Tensor

_MOST_ROWS = 1024  # of a block, whose per-row values stay in UB


class OverClasses:
    """A `chunk` of 0 keeps whole rows. Each row is divided among `slices` blocks."""

    def __init__(
        self, stage: Stage, cores: int, form: Form, height: int, chunk: int, slices: int, prefetch: bool
    ) -> None:
        self.stage, self.form, self.slices, self.prefetch, self.chunked = stage, form, slices, prefetch, chunk > 0
        # No two blocks may share 32 bytes of a per-row output.
        fewest = [32 // size_of(tensor.dtype) for tensor in stage.written if tensor.extent == Extent.ROWS]
        granule, height = max([form.group, *fewest]), rounded_up(height, form.group)
        self.sharing = Sharing(max(1, cores // slices), granule, _MOST_ROWS)
        self.shares = Shares.of(stage.rows, self.sharing.cores, granule, _MOST_ROWS)
        self.code = code = Code(self.shares.count * slices)
        self.share, self.slice = code.block // slices, code.block % slices
        # A leading odd tile must not move the others off whole blocks. A batch under one granule can have any size.
        odd_leads = height % 8 != 0 or (granule % 8 == 0 and height >= granule)
        self.tiles = walk_over(code, 0, self.shares.size, height, odd_leads=odd_leads)
        self.first_row = code.let(self.shares.start(self.share))
        self.chunks = even_chunks(stage.classes, chunk or stage.classes, slices, self.slice)
        largest = Strip(code, form, self.tiles.largest, self.chunks.largest)
        self.staged = {
            tensor.name: code.take(
                "staged", size_of(tensor.dtype) * rounded_up(largest.elements(tensor.extent), LANES), tensor.dtype
            )
            for tensor in stage.read + stage.written
            if tensor.extent and Extent.CLASSES in tensor.extent
        }
        self.per_row = PerRow(code, stage, self.first_row, self.shares.size, self.tiles.starts_on_multiples_of(8))
        self.partial_pitch = stage.classes

    def emit(self) -> Code:
        self.per_row.load()
        for tensor in self.stage.read if self.prefetch else ():
            if tensor.extent != Extent.ROWS:
                self._move(True, tensor, self.tiles.first, self.chunks.first)
        self.code.opened()
        self.per_row.widen()
        if self.chunked:
            for rows in self.tiles.pieces(self.code):
                self._in_chunks(rows)
        else:
            self._whole_rows()
        self.per_row.store()
        return self.code

    def _whole_rows(self) -> None:
        code, stage, columns = self.code, self.stage, self.chunks.first
        known = {}
        if CLASS_NUMBERS in stage.leaves(Extent.CLASSES):
            known[CLASS_NUMBERS] = constants.class_numbers(code, stage.classes, self.form.unit)
        one_row = Strip(code, self.form, 1, stage.classes)
        totals = {name: code.take("total", 4 * one_row.pitch) for name in stage.partials}
        for total in totals.values():
            vector.fill(code, total, one_row.pitch, 0.0)
        for rows in self.tiles.pieces(code):
            tile = self._tile(rows, columns, set())
            sinks = self._stores(tile, stage.results, rows, columns)
            sinks += [
                (value.args[0], partial(self._add_rows, tile, rows, totals[name]))
                for name, value in stage.partials.items()
            ]
            tile.evaluate(sinks, known)
        for name, total in totals.items():
            one_row.move(False, total, Place(parameter(name)).plus(code.block * stage.classes), stage.classes, 1)

    def _in_chunks(self, rows: Piece) -> None:
        code, stage = self.code, self.stage
        walks = class_passes(stage.results | stage.partials)
        between = self._tile(rows, Piece(0, LANES), set())  # where per-row values are computed, and lanes are joined
        known: dict[Value, Place] = {}
        for number, sweep in enumerate(walks):
            needed = [x for value in per_class(sweep.roots) for x in strip.operands(value) if x.extent == Extent.ROWS]
            factors = between.keep(needed, known)
            totals = Totals(between, sweep.reductions)
            later = {name for walk in walks[number + 1 :] for name in _inputs(walk)}
            for columns in self.chunks.pieces(code):
                tile = self._tile(rows, columns, later)
                tile.evaluate([*totals.sinks(tile), *self._stores(tile, sweep.outputs, rows, columns)], known | factors)
                if self.chunks.odd and columns.start == self.chunks.odd_start:
                    for _ in code.when(less(0, self.slice)):  # every slice does the odd chunk, and the first counts it
                        totals.clear_sums()
            code.give_back(*factors.values())
            for name, reduction in stage.partials.items():
                there = Place(parameter(name)).plus(((self.first_row + rows.start) * self.slices + self.slice) * LANES)
                between.move(False, totals.lanes[reduction], there, self.slices * LANES, rows.size)
            if not stage.partials:
                known |= totals.joined()
            code.give_back(*totals.lanes.values())
        per_row = {name: value for name, value in stage.results.items() if value.extent == Extent.ROWS}
        between.evaluate(self._stores(between, per_row, rows, Piece(0, 0)), known)
        code.give_back(*known.values())

    def _tile(self, rows: Piece, columns: Piece, later: set[object]) -> Strip:
        """`later` names the inputs that a later walk over these rows reads."""
        tile = Strip(self.code, self.form, rows.size, most(columns.size))
        tile.class_id = lambda row: self.per_row.class_id(rows.start + row) - columns.start
        tile.fetch = partial(self._fetch, tile, rows, columns, later)
        return tile

    def _fetch(self, tile: Strip, rows: Piece, columns: Piece, later: set[object], value: Value) -> Place:
        if value is CLASS_NUMBERS:
            return self._class_numbers(tile, columns)
        tensor = self.stage.tensor(value.detail)
        if tensor.extent == Extent.ROWS:
            return self.per_row.read(tensor, rows, tile.take(Extent.ROWS))
        if not self.prefetch:
            self._move(True, tensor, rows, columns)
        free = partial(self._load_next, tensor, rows, columns, tensor.name in later)
        if tensor.dtype == "float32":
            tile.fetched[value] = free
            return self.staged[tensor.name]
        place = tile.take(value.extent)
        vector.convert(self.code, place, self.staged[tensor.name], tile.elements(value.extent))
        free()
        return place

    def _class_numbers(self, tile: Strip, columns: Piece) -> Place:
        """Those of a chunk. Its start is known only at run time, as an integer, which the vector unit converts."""
        code, numbers = self.code, tile.take(Extent.CLASSES)
        whole, start = tile.take(Extent.SCALAR).typed("int32"), tile.take(Extent.SCALAR)
        vector.issue(code, "vector_dup", (1,), vector.dense(whole), scalar=columns.start)
        vector.convert(code, start, whole, LANES)
        within = constants.class_numbers(code, tile.classes, self.form.unit)
        tile.apply("vadd", Extent.CLASSES, numbers, (within, Extent.CLASSES), (start, Extent.SCALAR))
        code.give_back(whole, start)
        return numbers

    def _load_next(self, tensor: Tensor, rows: Piece, columns: Piece, walked_again: bool) -> None:
        """Refill an input's buffer as soon as it has been read, so that the load runs beside the rest of the tile."""
        code = self.code
        if not self.prefetch or (tensor.extent == Extent.CLASSES and not self.chunked):
            return
        for _ in code.when(columns.has_following):
            self._move(True, tensor, rows, columns.following or columns)
        for _ in code.when(negated(columns.has_following)):
            for _ in code.when(walked_again or rows.has_following):
                self._move(True, tensor, rows if walked_again else rows.following or rows, self.chunks.first)

    def _move(self, inward: bool, tensor: Tensor, rows: Piece, columns: Piece) -> None:
        first: Number = (self.first_row + rows.start) * self.stage.classes if tensor.extent == Extent.FULL else 0
        tile = Strip(self.code, self.form, rows.size, most(columns.size))
        count = rows.size if tensor.extent == Extent.FULL else 1
        tile.move(
            inward, self.staged[tensor.name], address(tensor).plus(first + columns.start), self.stage.classes, count
        )

    def _stores(self, tile: Strip, results: dict[str, Value], rows: Piece, columns: Piece) -> list[tuple[Value, Sink]]:
        def store(tensor: Tensor, place: Place, owned: bool) -> None:
            if tensor.extent == Extent.ROWS:
                self.per_row.write(tensor, rows, place)
            else:
                vector.convert(self.code, self.staged[tensor.name], place, tile.elements(Extent.FULL))
                self._move(False, tensor, rows, columns)
            if owned:
                self.code.give_back(place)

        return [(value, partial(store, self.stage.tensor(name))) for name, value in results.items()]

    def _add_rows(self, tile: Strip, rows: Piece, total: Place, terms: Place, owned: bool) -> None:
        """Add to each class's total, leaving out the rows that are another block's."""
        code, pitch = self.code, tile.pitch
        grid, sums, by_row = vector.repeats(pitch), View(total, (8, 0)), View(terms, (8, pitch // 8))
        code.grown(terms, 4 * (most(tile.elements(Extent.FULL)) + LANES))  # the last row's last repeat
        repeated = code.let(greater(self.share * self.shares.size - self.first_row - rows.start, 0))
        for _ in code.when(less(repeated, rows.size)):
            own = Size.of(rows.size - repeated, most(rows.size))
            vector.fold(code, "vadd", (*grid, own), sums, by_row.moved(1, repeated), fresh=False)
        if owned:
            code.give_back(terms)


def even_chunks(classes: int, most: int, slices: int, number: Number) -> Walk:
    """Even chunks of whole repeats, after an odd one that holds what is left: nothing, or at least one repeat.

    The even ones are those of slice `number`.
    """
    if slices == 1:
        size = min(classes, rounded_up(-(-classes // -(-classes // most)), LANES))
        walk = Walk.over(0, classes, size)
        if 0 < walk.odd < LANES:
            return replace(walk, odd=walk.odd + size, start=walk.start + size, count=walk.count - 1)
        return walk
    count = -(-classes // (most * slices))
    even = classes if classes % (count * slices * LANES) == 0 else classes - LANES
    size = even // (count * slices * LANES) * LANES
    odd = classes - count * slices * size
    return Walk(0, odd, number * (count * size) + odd, size, count)


def _inputs(sweep: ClassPass) -> set[object]:
    return {value.detail for value in per_class(sweep.roots) if value.op == "input"}
