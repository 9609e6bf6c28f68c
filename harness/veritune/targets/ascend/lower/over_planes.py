"""For tensors that lie as (images, classes, positions), as PyTorch's losses take them. Those are planes already.

A tile is some positions of one image. Every tile is as long as the others, so an image's last overlaps the one before.
"""

from collections.abc import Iterator

from veritune.lang.operations import Extent
from veritune.targets.ascend.lower import dma
from veritune.targets.ascend.lower.code import LANES, Code, per_block
from veritune.targets.ascend.lower.numbers import Number, Size, argument, count_of, less, lesser, rounded_up
from veritune.targets.ascend.lower.over_rows import OverRows
from veritune.targets.ascend.lower.pieces import Piece
from veritune.targets.ascend.lower.stage import address, words
from veritune.targets.ascend.lower.tile import KINDS
from veritune.targets.ascend.lower.transpose import Transpose, granule
from veritune.targets.ascend.sharing import MOST_BLOCKS, SMALLEST_PLANE, Sharing
from veritune.workloads.op import Tensor

_PLANE = argument("plane")


class OverPlanes(OverRows):
    def divide(self, cores: int, height: int) -> None:
        self.granule, self.code = LANES, Code(MOST_BLOCKS)
        self.walk = _Tiles(self.code, rounded_up(height, LANES))
        self.sharing = Sharing(cores, LANES, self.walk.largest, planar=True)

    def move(self, inward: bool, tensor: Tensor, piece: Piece) -> None:
        code, staged, classes = self.code, self.staged[tensor.name], self.stage.classes
        if tensor.extent != Extent.FULL:
            there = address(tensor).plus(piece.start * words(tensor))
            return dma.move_blocks(code, inward, staged, there, piece.size * words(tensor))
        position = piece.start % _PLANE
        first = code.let((piece.start - position) * classes + position)
        # Every `unit`-th class lies whole blocks apart, so one DMA takes them all, unless its gap would be too long.
        unit, pitch = per_block(staged.dtype), rounded_up(piece.size, LANES)
        apart = code.let(count_of(less(dma.MAX_GAP, _PLANE)) * (classes - unit) + unit) if classes > unit else classes
        blocks = piece.size // unit
        gaps = pitch - blocks, lesser(_PLANE - blocks, dma.MAX_GAP)
        with code.on("MTE2" if inward else "MTE3"):
            for number in code.loop(apart):
                bursts = (classes - 1 - number) // apart + 1 if classes > unit else 1
                here, there = staged.plus(number * pitch), address(tensor).plus(first + number * _PLANE)
                dma.move(code, inward, here, there, blocks, bursts, gaps)

    def move_edges(self, inward: bool, tensors: list[Tensor]) -> None:
        """A tile is whole blocks."""

    def transpose(self, tensor: Tensor, rows: Number) -> Transpose:
        if tensor.extent == Extent.FULL:
            return Transpose(self.code, rows * self.stage.classes, 1, KINDS[Extent.FULL])
        # The halves of 64-bit class ids must still be taken apart.
        return super().transpose(tensor, rounded_up(rows, granule("int32")) if words(tensor) > 1 else rows)


class _Tiles:
    """A block's share of all the images' tiles. A piece starts at the number of its first position in the batch."""

    def __init__(self, code: Code, largest: int) -> None:
        self.largest = largest
        self._size = Size.of(code.let(argument("tile") // SMALLEST_PLANE), largest // SMALLEST_PLANE, SMALLEST_PLANE)
        self._first_tile = code.let(code.block * argument("share"))
        self._count = code.let(lesser(argument("share"), argument("total") - self._first_tile))
        self.first = self._piece(code, 0)

    def pieces(self, code: Code) -> Iterator[Piece]:
        for turn in code.loop(self._count):
            yield Piece(
                self._piece(code, turn).start, self._size, self._piece(code, turn + 1), less(turn + 1, self._count)
            )

    def _piece(self, code: Code, turn: Number) -> Piece:
        tile, tiles = self._first_tile + turn, argument("tiles")
        position = lesser(tile % tiles * self._size, _PLANE - self._size)
        return Piece(code.let(tile // tiles * _PLANE + position), self._size)
