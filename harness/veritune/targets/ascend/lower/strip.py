"""A tile whose lanes run along the classes.

DMA moves whole blocks, so a row that does not end on a `unit` of classes gets one more unit, which ends with it. Some
of its classes are then there twice. They compute the same values, and only a sum has to leave them out.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from veritune.lang.graph import Value, as_value, instruction
from veritune.lang.operations import Extent
from veritune.targets.ascend.kernel.numbers import Number, ceil_div, compute, less, most, rounded_up
from veritune.targets.ascend.kernel.records import LANES, REPEAT_BYTES, Address
from veritune.targets.ascend.lower import constants, dma, vector
from veritune.targets.ascend.lower.tile import COMBINES, VectorTile
from veritune.targets.ascend.lower.transpose import Transposer
from veritune.targets.ascend.lower.vector import View
from veritune.targets.ascend.lower.writer import RecordWriter

_TRANSPOSED_ROWS = 128
_WORTH_HALVES = 64  # repeats; on fewer, a maximum in float16 saves less than its two further barriers cost
_ROWS_WORTH_A_TRANSPOSE = 24  # fewer are quicker to fill one by one


@dataclass(frozen=True)
class RepeatShape:
    """A repeat takes 64 classes of one row, or with a `group` of 8, one block from each of 8 rows.

    `by_blocks` uses the instructions that later chips have to reduce and fill blocks.
    """

    group: int
    by_blocks: bool

    @property
    def unit(self) -> int:
        return LANES if self.group == 1 else 16

    @property
    def lanes(self) -> int:
        """The lanes of a repeat that one row has."""
        return LANES // self.group

    def pitch(self, classes: Number) -> Number:
        """Rows that lie a multiple of 8 blocks apart would put a repeat's blocks into just one or two banks."""
        units = ceil_div(classes, self.unit)
        return self.unit * (units + 1 if self.group == 8 and units % 4 == 0 else units)


class Strip(VectorTile):
    """`rows` by `classes`. Its kernel sets `fetch`, which supplies inputs, and `class_id`, a row's id in this tile."""

    def __init__(self, code: RecordWriter, form: RepeatShape, rows: Number, classes: Number) -> None:
        self.form, self.rows, self.classes = form, rows, classes
        self.pitch, self.width = form.pitch(classes), rounded_up(classes, form.unit)
        super().__init__(code, (ceil_div(rows, form.group), self.width // form.lanes))
        self.fetch: Callable[[Value], Address]
        self.class_id: Callable[[Number], Number]

    def elements(self, extent: Extent) -> Number:
        rows = self.grid[0] * self.form.group
        sizes = {Extent.FULL: rows * self.pitch, Extent.ROWS: rows, Extent.CLASSES: self.pitch}
        return sizes.get(extent, 1)

    def is_padded(self, extent: Extent) -> bool:
        return extent == Extent.ROWS or (extent == Extent.FULL and self.pitch != self.width)

    def view(self, place: Address, extent: Extent) -> View:
        """A per-row operand has a block for each row."""
        pitch = self.pitch // 8
        eight_rows = self.form.group == 8
        if extent == Extent.FULL:
            return View(place, (8 * pitch, 1), gap=pitch) if eight_rows else View(place, (pitch, 8))
        if extent == Extent.ROWS:
            return View(place, (8, 0)) if eight_rows else View(place, (1, 0), gap=0)
        return View(place, (0, 1), gap=0) if eight_rows else View(place, (0, 8))

    def operands(self, value: Value) -> Sequence[Value]:
        return operands(value)

    def special(self, value: Value, operands: list[Address]) -> Address | None:
        if value.op in ("input", "class_numbers"):
            return self.fetch(value)
        if value.op == "blocks":
            return row_blocks(self.code, operands[0], self.rows, self.form.by_blocks)
        if is_in_lanes(value):
            return self._gather(operands[0])
        if value.op in ("one_hot", "scatter"):
            return self._scatter(operands[0], per_row=self.operands(value)[0].extent == Extent.ROWS)
        if value.op in COMBINES:
            lanes = self.allocate_lanes()
            self.reduce_to_lanes(value, lanes, operands[0])
            return self._across_lanes(value.op, lanes)
        return None

    def move(self, inward: bool, ub: Address, gm: Address, gm_pitch: Number, rows: Number) -> None:
        for here, there, classes in dma.whole_parts(self.code, inward, self.classes, self.form.unit):
            dma.move_rows(self.code, inward, ub.plus(here), gm.plus(there), rows, classes, (self.pitch, gm_pitch))

    def allocate_lanes(self) -> Address:
        """A buffer of partial results: one in each lane that a row has."""
        return self.code.allocate("lanes", 4 * rounded_up(self.rows, 8) * self.form.lanes)

    def lanes_view(self, lanes: Address) -> View:
        return View(lanes, (8, 0))

    def reduce_to_lanes(self, reduction: Value, lanes: Address, terms: Address) -> None:
        if is_in_lanes(reduction.args[0]):
            vector.convert(self.code, lanes, terms, self.rows * self.form.lanes)
        else:
            self.accumulate(reduction.op, lanes, terms, True, reduction.args[0])

    def accumulate(self, op: str, lanes: Address, terms: Address, fresh: bool, value: Value | None = None) -> None:
        """Fold `terms`, which hold `value`, into each row's lanes."""
        code, (groups, steps), total = self.code, self.grid, self.lanes_view(lanes)
        view = self.view(terms, Extent.FULL)
        if op == "max" and value in self.halves and steps % 2 == 0 and most(groups * steps) >= _WORTH_HALVES:
            view, steps = self._maximum_in_halves(self.halves[value]), 2
        repeated = most(self.width - self.classes) if op == "sum" else 0
        last = self.form.unit // self.form.lanes if repeated else 0
        vector.fold(code, COMBINES[op], (groups, steps - last), total, view, fresh)
        if repeated:
            tail = code.allocate("tail", 4 * LANES * groups * last)
            kept, bits = View(tail, (8 * last, 8)), self.view(constants.lanes_from(code, repeated), Extent.CLASSES)
            vector.issue(code, "vand", (groups, last), kept, view.moved(1, steps - last), bits)
            vector.fold(code, "vadd", (groups, last), total, kept, fresh=False)

    def _maximum_in_halves(self, halves: Address) -> View:
        """Fold float16 terms, of which a repeat takes twice as many. Return the result as two steps of float32."""
        code, (groups, steps), pitch, eight_rows = self.code, self.grid, self.pitch // 16, self.form.group == 8
        narrow, wide = (
            code.allocate("max", groups * REPEAT_BYTES, "float16"),
            code.allocate("max", 2 * groups * REPEAT_BYTES),
        )
        terms = View(halves, (8 * pitch, 1), gap=pitch) if eight_rows else View(halves, (pitch, 8))
        vector.fold(code, "vmax", (groups, steps // 2), View(narrow, (8, 0)), terms, fresh=True)
        vector.convert(code, wide, narrow, 2 * groups * LANES)
        return View(wide, (16, 1), gap=2) if eight_rows else View(wide, (16, 8))

    def add_rows(self, total: Address, terms: Address, owned: bool) -> None:
        """Add every row to each class's total."""
        whole, rest = divmod(most(self.pitch), LANES)
        for first, repeats, mask in ((0, whole, None), (whole * LANES, rest > 0, 2**rest - 1)):
            views = View(total.plus(first), (8, 0)), View(terms.plus(first), (8, self.pitch // 8))
            with self.code.masked(mask):
                for _ in self.code.when(repeats):
                    vector.fold(self.code, "vadd", (int(repeats), self.rows), *views, fresh=False)

    def _across_lanes(self, op: str, lanes: Address) -> Address:
        """Reduce each row's lanes to one value."""
        code, rows = self.code, self.rows
        result = self.allocate(Extent.ROWS)
        if self.form.group == 1 and op == "sum":
            vector.reduce(code, "vcadd", result, lanes, rows)
            return result
        within_blocks = "vcgadd" if op == "sum" else "vcgmax"
        padded = rounded_up(rows, 8 if self.form.by_blocks else _TRANSPOSED_ROWS)
        blocks = (
            code.padded(lanes, 32 * padded)
            if self.form.group == 8
            else code.allocate("lanes", 32 * padded, zeroed=True)
        )
        if self.form.group == 1 and self.form.by_blocks:
            vector.reduce(code, within_blocks, blocks, lanes, rows)
        elif self.form.group == 1:
            eights = View(code.padded(lanes, REPEAT_BYTES * rounded_up(rows, 8)), (LANES, 1), gap=8)
            vector.fold(code, COMBINES[op], (ceil_div(rows, 8), 8), View(blocks, (8, 0)), eights, fresh=True)
        if self.form.by_blocks:
            vector.reduce(code, within_blocks, result, blocks, padded // 8)
        else:  # the first 910 cannot reduce a block of float32, so its lanes become planes
            planes = Transposer(code, padded, 8).to_planes(blocks)
            grid = (ceil_div(rows, LANES), 8)
            vector.fold(code, COMBINES[op], grid, View(result, (8, 0)), View(planes, (8, padded // 8)), fresh=True)
        return result

    def _gather(self, terms: Address) -> Address:
        """Lanes of zeros, but for each row's term at its labelled class."""
        code, lanes, whole = self.code, self.allocate_lanes(), self.classes // self.form.unit * self.form.unit
        vector.fill(code, lanes, self.rows * self.form.lanes, 0.0)
        parts = [(0, whole, 0), (whole, self.classes - whole, self.width - self.classes + whole)]
        with code.group():
            for row in code.loop(self.rows):
                class_id = self.class_id(row)
                for first, count, lands_at in parts if whole != self.classes else parts[:1]:
                    for column in self._within(class_id - first, count):
                        term = code.scalar_load(terms.plus(row * self.pitch + lands_at + column))
                        code.scalar_store(lanes.plus(row * self.form.lanes), term)
        return lanes

    def _scatter(self, values: Address, per_row: bool) -> Address:
        """Zeros, with each row's value at its labelled class."""
        code, unit = self.code, self.form.unit
        place, whole = self.allocate(Extent.FULL), self.classes // unit * unit
        vector.fill(code, place, self.elements(Extent.FULL), 0.0)
        parts = [(0, whole, 0)] + ([(self.classes - unit, unit, whole)] if whole != self.classes else [])
        with code.group():
            for row in code.loop(self.rows):
                class_id = self.class_id(row)
                for first, count, lands_at in parts:
                    for column in self._within(class_id - first, count):
                        value = code.scalar_load(values.plus(row if per_row else 0))
                        code.scalar_store(place.plus(row * self.pitch + lands_at + column), value)
        return place

    def _within(self, column: Number, count: Number) -> Iterator[Number]:
        """Write a body for when the column lies from 0 to `count`."""
        for _ in self.code.when(compute("&", less(-1, column), less(column, count))):
            yield column


def is_in_lanes(value: Value) -> bool:
    """A scatter from along the classes is only ever summed, so it is kept as small as a sum's partial results."""
    return value.op == "scatter" and value.args[1].extent == Extent.FULL


def operands(value: Value) -> Sequence[Value]:
    """A value along the classes takes a per-row operand as a block for each row, unless the scalar unit places it."""
    if value.op == "one_hot":
        return [as_value(1.0)]
    if value.op == "scatter":
        return value.args[1:]
    if value.extent != Extent.FULL:
        return value.args
    return [instruction("blocks", arg) if arg.extent == Extent.ROWS else arg for arg in value.args]


def row_blocks(code: RecordWriter, values: Address, rows: Number, by_blocks: bool) -> Address:
    """Return a new buffer, with a block full of each row's value."""
    if by_blocks or most(rows) <= _ROWS_WORTH_A_TRANSPOSE:
        blocks = code.allocate("blocks", 32 * rounded_up(rows, 8), zeroed=not by_blocks and rows % 8 != 0)
        vector.to_blocks(code, blocks, values, rows, by_blocks)
        return blocks
    padded = rounded_up(rows, _TRANSPOSED_ROWS)
    blocks = code.allocate("blocks", 32 * padded)
    Transposer(code, padded, 8).repeat_plane(blocks, code.padded(values, 4 * padded))
    return blocks
