"""For an elementwise op that also reads per-row values. Its rows stay end to end, so no lane is spent on padding.

A per-row value is spread over its row's elements instead. Eight rows are a pack, which fills a whole number of blocks.
"""

from collections.abc import Sequence

from veritune.lang.graph import Value, node
from veritune.lang.operations import Extent
from veritune.targets.ascend.kernel.numbers import Number, ceil_div
from veritune.targets.ascend.kernel.records import LANES, REPEAT, Address
from veritune.targets.ascend.lower import vector
from veritune.targets.ascend.lower.over_rows import OverRows, Planes
from veritune.targets.ascend.lower.spec import KernelSpec
from veritune.targets.ascend.lower.strip import row_blocks
from veritune.targets.ascend.lower.tiling import LayoutOptions, Span
from veritune.targets.ascend.lower.transpose import Transposer
from veritune.targets.ascend.lower.vector import View
from veritune.workloads.op import Tensor

_PACK = 8  # rows, and also the float32 values in a block
_WHOLE_BLOCKS = 16  # rows that fill whole blocks in every type


class Dense(OverRows):
    """A tile has about `width` elements. `by_blocks` uses the instruction that later chips have to fill blocks."""

    is_always_padded = True

    def __init__(self, spec: KernelSpec, options: LayoutOptions, width: int, by_blocks: bool) -> None:
        self.by_blocks = by_blocks
        super().__init__(spec, options, max(1, round(width / spec.classes / _WHOLE_BLOCKS)) * _WHOLE_BLOCKS)

    def row_multiple(self) -> int:
        return _WHOLE_BLOCKS

    def transposer(self, tensor: Tensor, rows: Number) -> Transposer:
        return Transposer(self.code, rows * self.width(tensor), 1)

    def tile(self, rows: Span) -> Planes:
        return _DenseTile(self, rows)


class _DenseTile(Planes):
    kernel: Dense

    def operands(self, value: Value) -> Sequence[Value]:
        if value.extent != Extent.FULL or value.op == "spread":
            return value.args
        return [node("spread", arg) if arg.extent == Extent.ROWS else arg for arg in value.args]

    def special(self, value: Value, operands: list[Address]) -> Address | None:
        if value.op == "spread" and value.args[0].extent == Extent.ROWS:
            return self._spread(operands[0])
        return super().special(value, operands)

    def _spread(self, values: Address) -> Address:
        """Fill the same row of every pack at once. A row's end runs on into the next, whose start is written last."""
        code, classes = self.code, self.classes
        blocks = row_blocks(code, values, self.rows, self.kernel.by_blocks)
        spread = code.allocate("spread", 4 * self.elements(Extent.FULL), zeroed=True)
        starts = [row * classes // _PACK for row in range(_PACK)]
        last_repeats = [ceil_div((row + 1) * classes, _PACK) - REPEAT for row in range(_PACK)]

        def fill(row: int, block: int) -> None:
            source = View(blocks.plus_blocks(row), (_PACK,), gap=0)
            vector.issue(
                code, "vor", (self.rows // _PACK,), View(spread.plus_blocks(block), (classes,)), source, source
            )

        with code.group():
            for row, (start, last) in enumerate(zip(starts, last_repeats, strict=True)):
                for block in range(last, start, -REPEAT):
                    fill(row, block)
        for row, start in enumerate(starts):
            first = row * classes % _PACK
            with code.masked(4 ** min(first + classes, LANES) - 4**first):  # a copy of bits has lanes of 16
                fill(row, start)
        return spread
