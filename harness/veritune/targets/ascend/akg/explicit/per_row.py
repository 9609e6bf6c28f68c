"""The per-row tensors of a kernel with lanes over classes. A block moves its whole share of each at once."""

from veritune.lang.graph import Extent
from veritune.targets.ascend.akg.explicit import dma, vector
from veritune.targets.ascend.akg.explicit.code import LANES, Code, Number, Place, per_block, rounded_up
from veritune.targets.ascend.akg.explicit.pieces import Piece, Walk
from veritune.targets.ascend.akg.explicit.stage import Stage, address, words
from veritune.targets.ascend.akg.explicit.transpose import Transpose, granule
from veritune.workloads.op import Tensor

_ROWS_WORTH_A_TRANSPOSE = 12


class PerRow:
    def __init__(self, code: Code, stage: Stage, first_row: Number, rows: int, tiles: Walk) -> None:
        self._code, self._stage, self._first_row, self._rows = code, stage, first_row, rows
        is_one_tile = tiles.largest == rows
        self._aligned = is_one_tile or (tiles.odd % 8 == 0 and tiles.size % 8 == 0)  # each tile starts on a block
        self._inputs = [tensor for tensor in stage.read if tensor.extent == Extent.ROWS]
        self._outputs = [tensor for tensor in stage.written if tensor.extent == Extent.ROWS]
        self._floats = {tensor.name: self._take("float32") for tensor in self._inputs + self._outputs}
        self._raw: dict[str, tuple[Place, Number]] = {}
        self._ids = Place("")

    def load(self) -> None:
        self._raw = {tensor.name: self._load(tensor) for tensor in self._inputs}

    def widen(self) -> None:
        for tensor in self._inputs:
            raw, before = self._raw[tensor.name]
            if before != 0 or words(tensor) > 1:
                raw = self._compacted(raw.plus(before), words(tensor))
            vector.convert(self._code, self._floats[tensor.name], raw, self._rows)
            if tensor.name == self._stage.class_ids:
                self._ids = raw

    def store(self) -> None:
        for tensor in self._outputs:
            raw = self._take(tensor.dtype)
            vector.convert(self._code, raw, self._floats[tensor.name], self._rows)
            dma.move_run(self._code, False, raw, address(tensor).plus(self._first_row), self._rows)

    def class_id(self, row: Number) -> Number:
        return self._ids.get(row)

    def read(self, tensor: Tensor, rows: Piece, to: Place) -> Place:
        self._copy(to, self._floats[tensor.name].plus(rows.start), rows.size)
        return to

    def write(self, tensor: Tensor, rows: Piece, source: Place) -> None:
        """An aligned copy also spoils the rows after these, which a later tile writes."""
        self._copy(self._floats[tensor.name].plus(rows.start), source, rows.size)

    def _take(self, dtype: str, width: int = 1) -> Place:
        return self._code.take("share", 4 * (self._rows * width + LANES), dtype)

    def _copy(self, to: Place, source: Place, count: int) -> None:
        if self._aligned:
            vector.convert(self._code, to, source, count)
        else:
            dma.copy_scalars(self._code, to, source, count)

    def _load(self, tensor: Tensor) -> tuple[Place, Number]:
        """Return where the share lands, and how many elements come before it there."""
        code, source, width = self._code, address(tensor), words(tensor)
        first, count, unit = self._first_row * width, self._rows * width, per_block(source.dtype)
        raw = self._take(source.dtype, width)
        # A share of less than a block reads one around it. Its place in that block moves from the front, for the
        # first share, to the back, for the last.
        total = self._stage.rows * width
        spare = min(unit, total) - count
        before: Number = first * spare // (total - count) if spare > 0 else 0
        dma.move_run(code, True, raw, source.plus(first - before), count)
        return raw, before

    def _compacted(self, source: Place, step: int) -> Place:
        """Every `step`-th element, from the start of a buffer."""
        if step == 2 and source.offset == 0 and self._rows > _ROWS_WORTH_A_TRANSPOSE:
            padded = rounded_up(self._rows, granule(source.dtype))
            pairs = self._code.grown(source, 8 * padded).typed("float32")  # so that the bits cross as they are
            return Transpose(self._code, padded, 2, "share").to_planes(pairs).typed(source.dtype)
        compact = self._take(source.dtype)
        dma.copy_scalars(self._code, compact, source, self._rows, step)
        return compact
