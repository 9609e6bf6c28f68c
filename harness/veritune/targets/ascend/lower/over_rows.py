"""Lanes over rows, for few classes: a tile is transposed into a plane per class, which a reduction folds.

With one class there is nothing to transpose, so this also serves an elementwise op, whose elements are then the rows.
"""

from functools import partial

from veritune.lang.graph import CLASS_NUMBERS, Value, places
from veritune.lang.operations import Extent
from veritune.targets.ascend.lower import constants, dma, vector
from veritune.targets.ascend.lower.code import LANES, Code, Place, constant, size_of
from veritune.targets.ascend.lower.numbers import Number, greater, less, lesser, rounded_up
from veritune.targets.ascend.lower.pieces import OpenWalk, Piece, Pieces, Shares, walk_over
from veritune.targets.ascend.lower.stage import Stage, address, parameter, words
from veritune.targets.ascend.lower.tile import COMBINES, KINDS, Sink, Tile
from veritune.targets.ascend.lower.transpose import Transpose, granule
from veritune.targets.ascend.lower.vector import View
from veritune.targets.ascend.sharing import Sharing
from veritune.workloads.op import Tensor


class OverRows:
    """`once` transposes only once, which needs every tensor with rows to have a 16-bit type."""

    def __init__(self, stage: Stage, cores: int, height: int, once: bool, prefetch: bool) -> None:
        self.stage, self.once, self.prefetch = stage, once, prefetch
        self._tensors = [tensor for tensor in stage.read + stage.written if tensor.extent != Extent.CLASSES]
        self.divide(cores, height)
        self.staged = {tensor.name: self._take_staged(tensor) for tensor in self._tensors}
        self.partial_pitch = LANES

    def divide(self, cores: int, height: int) -> None:
        """Share the rows among the blocks, and cut each share into tiles."""
        self.granule = self.row_granule()
        self.sharing, self.shares = Sharing(cores, self.granule), Shares.of(self.stage.rows, cores, self.granule)
        self.code = code = Code(self.shares.count)
        first_row, height = code.let(self.shares.start(code.block)), rounded_up(height, self.granule)
        self.walk: Pieces = walk_over(code, first_row, self.shares.size, height, self.granule)

    def row_granule(self) -> int:
        return max([granule(tensor.dtype) for tensor in self._tensors], default=128)

    def tile(self, piece: Piece) -> "Planes":
        return Planes(self, piece)

    def width(self, tensor: Tensor) -> int:
        return self.stage.classes if tensor.extent == Extent.FULL else words(tensor)

    def emit(self) -> Code:
        code, stage = self.code, self.stage
        streamed = [tensor for extent in (Extent.ROWS, Extent.FULL) for tensor in stage.read if tensor.extent == extent]
        self.move_edges(True, streamed)
        # AKG waits for all the loads before a loop at once. Inside it, each is awaited only where it is needed.
        # That delays the later loads a little, so it pays only where inputs have transposes to get on with.
        transposed = [t for t in streamed if t.extent == Extent.FULL and self.transpose(t, self.granule).classes > 1]
        starts_in_loop = isinstance(self.walk, OpenWalk) and len(transposed) > 1
        for tensor in streamed if self.prefetch and not starts_in_loop else ():
            self.move(True, tensor, self.walk.first)
        code.opened()
        per_class = self._per_class()
        totals = {name: code.take("total", 4 * stage.classes * LANES) for name in stage.partials}
        for total in totals.values():
            vector.fill(code, total, stage.classes * LANES, 0.0)
        for piece in self.walk.pieces(code):
            for tensor in streamed:
                for _ in code.when(not self.prefetch or (starts_in_loop and piece.is_first)):
                    self.move(True, tensor, piece)
            tile = self.tile(piece)
            sinks: list[tuple[Value, Sink]] = [
                (stage.results[tensor.name], partial(tile.store, tensor)) for tensor in stage.written
            ]
            sinks += [(value.args[0], partial(tile.add_rows, totals[name])) for name, value in stage.partials.items()]
            tile.evaluate(sinks, per_class)
        self.move_edges(False, stage.written)
        for name, total in totals.items():
            sums = code.take("total", 4 * LANES)
            vector.reduce(code, "vcadd", sums, total, stage.classes)
            dma.move_run(code, False, sums, Place(parameter(name)).plus(code.block * LANES), LANES)
        return code

    def move(self, inward: bool, tensor: Tensor, piece: Piece) -> None:
        width = self.width(tensor)
        there = address(tensor).plus(piece.start * width)
        dma.move_blocks(self.code, inward, self.staged[tensor.name], there, lesser(piece.size, self.stage.rows) * width)

    def move_edges(self, inward: bool, tensors: list[Tensor]) -> None:
        """Only a batch of less than one granule can end inside a block, and that is a single tile."""
        for _ in self.code.when(less(self.stage.rows, self.granule)):
            for tensor in tensors:
                elements = self.stage.rows * self.width(tensor)
                dma.move_edge(self.code, inward, self.staged[tensor.name], address(tensor), elements)

    def transpose(self, tensor: Tensor, rows: Number) -> Transpose:
        kind = KINDS[Extent.FULL if tensor.extent == Extent.FULL else Extent.ROWS]
        return Transpose(self.code, rows, self.width(tensor), kind, self.once)

    def _take_staged(self, tensor: Tensor) -> Place:
        dtype, whole = address(tensor).dtype, self.transpose(tensor, rounded_up(self.walk.largest, self.granule))
        return self.code.take("staged", whole.rows * whole.classes * size_of(dtype), dtype)

    def _per_class(self) -> dict[Value, Place]:
        """Per-class inputs and the class numbers, with each value repeated to fill a block."""
        code, classes, found = self.code, self.stage.classes, {}
        for value in self.stage.leaves(Extent.CLASSES):
            if value is CLASS_NUMBERS:
                compact = constants.lane_numbers(code)
                if classes > LANES:
                    compact = constants.class_numbers(code, rounded_up(classes, LANES), LANES)
            else:
                tensor = self.stage.tensor(value.detail)
                raw, compact = code.take("edge", 4 * classes, tensor.dtype), code.take("edge", 4 * classes)
                dma.move_run(code, True, raw, address(tensor), classes)
                vector.convert(code, compact, raw, classes)
            found[value] = code.take("classes", 4 * (8 * classes + LANES))
            vector.to_blocks(code, found[value], compact, classes)
        return found


class Planes(Tile):
    def __init__(self, kernel: OverRows, piece: Piece) -> None:
        self.kernel, self.piece = kernel, piece
        self.rows, self.classes = rounded_up(piece.size, kernel.granule), kernel.stage.classes
        super().__init__(kernel.code, (self.rows // LANES, self.classes))

    def elements(self, extent: Extent) -> Number:
        sizes = {Extent.FULL: self.rows * self.classes, Extent.ROWS: self.rows, Extent.CLASSES: 8 * self.classes}
        return sizes.get(extent, 1)

    def view(self, place: Place, extent: Extent) -> View:
        if extent == Extent.CLASSES:
            return View(place, (0, 1), gap=0)
        return View(place, (8, self.rows // 8 if extent == Extent.FULL else 0))

    def special(self, value: Value, operands: list[Place]) -> Place | None:
        if value.op == "input":
            return self._load(value)
        if value.op == "pick":
            return operands[0].plus(self.rows * int(value.number))
        if value.op == "placed":
            return self._placed(value, operands)
        if value.op in COMBINES:
            total = self.take(Extent.ROWS)
            views = self.view(total, Extent.ROWS), self.view(operands[0], Extent.FULL)
            vector.fold(self.code, COMBINES[value.op], self.grid, *views, fresh=True)
            return total
        return None

    def store(self, tensor: Tensor, planes: Place, owned: bool) -> None:
        self.kernel.transpose(tensor, self.rows).to_memory(self.kernel.staged[tensor.name], planes, keep=not owned)
        self.kernel.move(False, tensor, self.piece)

    def add_rows(self, total: Place, planes: Place, owned: bool) -> None:
        """Add to each class's total, leaving out the rows that are another block's or lie past the last."""
        code, shares = self.code, self.kernel.shares
        counted, terms = self.take(Extent.ROWS).typed("int32"), planes if owned else self.take(Extent.FULL)
        vector.issue(code, "vector_dup", vector.repeats(self.rows), vector.dense(counted), scalar=-1)  # all bits set
        repeated = lesser(greater(code.block * shares.size - self.piece.start, 0), self.rows)
        real = lesser(self.piece.size, shares.total)
        with code.on("S"):
            for first, count in ((0, repeated), (real, self.rows - real)):
                for row in code.loop(count):
                    code.put(counted, first + row, 0)
        self.apply("vand", Extent.FULL, terms, (planes, Extent.FULL), (counted, Extent.ROWS))
        by_class = View(terms, (self.rows // 8, 8))
        vector.fold(code, "vadd", self.grid[::-1], View(total, (8, 0)), by_class, fresh=False)
        code.give_back(counted, terms)

    def _placed(self, value: Value, operands: list[Place]) -> Place:
        planes = self.take(Extent.FULL)
        columns = dict(zip(places(value), zip(operands, (arg.extent for arg in value.args), strict=True), strict=True))
        with self.code.on("V"):
            for number in range(self.classes):
                plane = planes.plus(number * self.rows)
                if number in columns:
                    self.apply("vmuls", Extent.ROWS, plane, columns[number], scalar=constant(1.0))
                else:
                    vector.fill(self.code, plane, self.rows, 0.0)
        return planes

    def _load(self, value: Value) -> Place:
        tensor = self.kernel.stage.tensor(value.detail)
        staged, transpose = self.kernel.staged[tensor.name], self.kernel.transpose(tensor, self.rows)
        is_ready = tensor.dtype == "float32" and tensor.extent == Extent.FULL and transpose.classes == 1
        # A value that is needed again later is copied, or its buffer could not be refilled until then.
        if is_ready and (not self.kernel.prefetch or self.kernel.stage.uses(value) == 1):
            self.fetched[value] = partial(self._load_next, tensor)
            return staged
        planes = transpose.to_planes(staged)
        self._load_next(tensor)
        return planes

    def _load_next(self, tensor: Tensor) -> None:
        if self.kernel.prefetch and self.piece.following:
            for _ in self.code.when(self.piece.has_following):
                self.kernel.move(True, tensor, self.piece.following)
