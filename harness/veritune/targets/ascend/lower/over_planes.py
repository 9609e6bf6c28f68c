"""For tensors that lie as (images, classes, positions), as PyTorch's losses take them. Those are planes already.

A tile is some positions of one image, and a block's share is a run of the tiles of all the images.
"""

from collections.abc import Iterator

from veritune.lang.operations import Extent
from veritune.targets.ascend.kernel.numbers import Number, argument, ceil_div, named, rounded_up
from veritune.targets.ascend.kernel.records import LANES
from veritune.targets.ascend.lower import dma, tiling
from veritune.targets.ascend.lower.over_rows import OverRows
from veritune.targets.ascend.lower.spec import address, words
from veritune.targets.ascend.lower.tiling import Span
from veritune.targets.ascend.lower.transpose import Transposer, square_rows
from veritune.targets.ascend.sharing import PlaneSharing, Sharing
from veritune.workloads.op import Tensor

_PLANE, _TILE, _TILES = argument("plane"), argument("tile"), argument("tiles")


class OverPlanes(OverRows):
    is_always_padded = True
    is_tiny = False

    def row_multiple(self) -> int:
        return LANES

    def divide(self) -> None:
        cores = self.options.sharing.cores
        self.sharing = PlaneSharing(cores, LANES, self.fewest, self.height)
        self.blocks, self.share = tiling.share_of(argument("total"), Sharing(cores, 1))
        self.longest = tiling.longest_tile(_TILE + (self.fewest - 1), self.height, LANES)

    def tiles(self) -> Iterator[Span]:
        """A span starts at the number of its first position in the batch."""
        for turn in self.code.loop(self.share.size, "tile"):
            number = named("number", self.share.start + turn)
            position = named("position", number % _TILES * _TILE)
            size = named("size", tiling.next_size(_PLANE - position, _TILE, self.fewest), self.height)
            with self.code.tile():
                start = named("start", number // _TILES * _PLANE + position)
                yield Span(start, size, named("length", ceil_div(size, LANES)) * LANES)

    def move(self, inward: bool, tensor: Tensor, rows: Span) -> None:
        code, staged, width = self.code, self.staged[tensor.name], self.width(tensor)
        position = named("position", rows.start % _PLANE)
        for here, there, count in dma.whole_parts(code, inward, rows.size, self.fewest):
            if tensor.extent == Extent.FULL:
                first = address(tensor).plus((rows.start - position) * width + position + there)
                dma.move_rows(code, inward, staged.plus(here), first, width, count, (rows.padded, _PLANE))
            else:
                first = address(tensor).plus((rows.start + there) * width)
                dma.move(code, inward, staged.plus(here * width), first, count * width)

    def transposer(self, tensor: Tensor, rows: Number) -> Transposer:
        if tensor.extent == Extent.FULL:
            return Transposer(self.code, rows * self.spec.classes, 1)
        # The halves of 64-bit class ids must still be taken apart.
        return super().transposer(tensor, rounded_up(rows, square_rows("int32")) if words(tensor) > 1 else rows)
