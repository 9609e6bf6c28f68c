"""The per-row tensors of a kernel with lanes over classes. A block moves its whole share of each at once."""

from veritune.lang.operations import Extent
from veritune.targets.ascend.kernel.numbers import Number, most, rounded_up
from veritune.targets.ascend.kernel.records import LANES, Address, size_of
from veritune.targets.ascend.lower import dma, vector
from veritune.targets.ascend.lower.spec import KernelSpec, address, words
from veritune.targets.ascend.lower.tiling import Span
from veritune.targets.ascend.lower.transpose import Transposer, square_rows
from veritune.targets.ascend.lower.writer import RecordWriter
from veritune.workloads.op import Tensor

_ROWS_WORTH_A_TRANSPOSE = 12


class PerRow:
    def __init__(self, code: RecordWriter, spec: KernelSpec, share: Span, aligned: bool) -> None:
        """Load the inputs. `aligned` says that each tile's rows start on a block."""
        self._code, self._share, self._aligned = code, share, aligned
        self._outputs = [tensor for tensor in spec.written if tensor.extent == Extent.ROWS]
        inputs = [tensor for tensor in spec.read if tensor.extent == Extent.ROWS]
        self._floats = {tensor.name: self._allocate(tensor.name, "float32") for tensor in inputs + self._outputs}
        for tensor in inputs:
            source, width = address(tensor), words(tensor)
            raw = self._allocate(tensor.name, source.dtype, width)
            with code.phase("load"):
                dma.load_run(code, raw, source, share.start * width, share.size * width, spec.rows * width)
            if width > 1:
                raw = self._low_halves(raw)
            vector.convert(code, self._floats[tensor.name], raw, share.size)
            if tensor.name == spec.class_ids:
                self._ids = raw

    def store(self) -> None:
        for tensor in self._outputs:
            raw = self._allocate(tensor.name, tensor.dtype)
            vector.convert(self._code, raw, self._floats[tensor.name], self._share.size)
            with self._code.phase("store"):
                dma.store_run(self._code, raw, address(tensor).plus(self._share.start), self._share.size)

    def class_id(self, row: Number) -> Number:
        return self._code.scalar_load(self._ids.plus(row))

    def read(self, tensor: Tensor, rows: Span, to: Address) -> Address:
        self._copy(to, self._floats[tensor.name].plus(rows.start), rows.size)
        return to

    def write(self, tensor: Tensor, rows: Span, source: Address) -> None:
        """An aligned copy also spoils the rows after these, which a later tile writes."""
        self._copy(self._floats[tensor.name].plus(rows.start), source, rows.size)

    def _allocate(self, name: str, dtype: str, width: int = 1) -> Address:
        return self._code.allocate(name, size_of(dtype) * (most(self._share.size) * width + LANES), dtype, zeroed=True)

    def _copy(self, to: Address, source: Address, count: Number) -> None:
        if self._aligned:
            vector.convert(self._code, to, source, count)
        else:
            dma.copy_scalars(self._code, to, source, count)

    def _low_halves(self, pairs: Address) -> Address:
        rows = self._share.size
        if most(rows) > _ROWS_WORTH_A_TRANSPOSE:
            padded = rounded_up(rows, square_rows(pairs.dtype))
            bits = self._code.padded(pairs, 8 * padded).typed("float32")  # so that they cross as they are
            return Transposer(self._code, padded, 2).to_planes(bits).typed(pairs.dtype)
        compact = self._allocate("ids", pairs.dtype)
        dma.copy_scalars(self._code, compact, pairs, rows, 2)
        return compact
