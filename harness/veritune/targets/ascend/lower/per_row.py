"""The per-row tensors of a kernel with lanes over classes. A block moves its whole share of each at once."""

from veritune.lang.operations import Extent
from veritune.targets.ascend.lower import dma, vector
from veritune.targets.ascend.lower.code import LANES, Code, Place, per_block
from veritune.targets.ascend.lower.numbers import Number, greater, less, most, rounded_up
from veritune.targets.ascend.lower.pieces import Piece
from veritune.targets.ascend.lower.stage import Stage, address, words
from veritune.targets.ascend.lower.transpose import Transpose, granule
from veritune.workloads.op import Tensor

_ROWS_WORTH_A_TRANSPOSE = 12


class PerRow:
    def __init__(self, code: Code, stage: Stage, first_row: Number, rows: Number, aligned: bool) -> None:
        """`aligned` says that each tile's rows start on a block."""
        self._code, self._stage, self._first_row, self._rows = code, stage, first_row, rows
        self._aligned = aligned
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
            for _ in self._code.when(less(0, before)):
                dma.copy_scalars(self._code, raw, raw.plus(before), self._rows * words(tensor))
            if words(tensor) > 1:
                raw = self._low_halves(raw)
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
        return self._code.take("share", 4 * (most(self._rows) * width + LANES), dtype)

    def _copy(self, to: Place, source: Place, count: Number) -> None:
        if self._aligned:
            vector.convert(self._code, to, source, count)
        else:
            dma.copy_scalars(self._code, to, source, count)

    def _load(self, tensor: Tensor) -> tuple[Place, Number]:
        """Return where the share lands, and how many elements come before it there."""
        code, source, width = self._code, address(tensor), words(tensor)
        first, count, unit = self._first_row * width, self._rows * width, per_block(source.dtype)
        raw = self._take(source.dtype, width)
        # A share of less than a block reads a whole one, which must not pass the tensor's end.
        is_whole = isinstance(count, int) and count >= unit
        before = 0 if is_whole else code.let(greater(first + unit - greater(self._stage.rows * width, unit), 0))
        dma.move_run(code, True, raw, source.plus(first - before), count)
        return raw, before

    def _low_halves(self, pairs: Place) -> Place:
        if most(self._rows) > _ROWS_WORTH_A_TRANSPOSE:
            padded = rounded_up(self._rows, granule(pairs.dtype))
            bits = self._code.grown(pairs, 8 * padded).typed("float32")  # so that they cross as they are
            return Transpose(self._code, padded, 2, "share").to_planes(bits).typed(pairs.dtype)
        compact = self._take(pairs.dtype)
        dma.copy_scalars(self._code, compact, pairs, self._rows, 2)
        return compact
