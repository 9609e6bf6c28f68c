"""How a batch is split among a kernel's blocks. The part that one block takes is its share. Exports embed this file."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

SMALLEST_PLANE = 16  # positions; the fewest that fill a 32-byte block in every type
MOST_BLOCKS = 65535
MOST_ELEMENTS = 2**31 - 2**26  # kernels index with int32, and a share may be rounded up
_LANES = 64
_TILE_OVERHEAD = 256  # what one more tile costs, in positions of an image


@dataclass(frozen=True)
class Sharing:
    """Splits rows, or elements if `per_row` is more than 1. Blocks take equal shares, and the last what is left.

    A share is a multiple of `multiple` and at most `most`, beyond which there are more blocks than cores. A remainder
    of under `fewest` goes to the block before, because the first 910 stores no less than 32 bytes at a time.

    With a `row_cost`, which is a row's time over that of launching one more core, a small batch takes fewer cores.
    Up to `slices` blocks share a row. A kernel is for batches of up to `few` rows a core if it `is_for_few`, and
    otherwise for the larger ones.
    """

    cores: int
    multiple: int
    fewest: int = 1
    most: int | None = None
    per_row: int = 1
    row_cost: float = 0.0
    slices: int = 1
    few: float = 0.0
    is_for_few: bool = False

    def launch(self, rows: int, plane: int = 0) -> tuple[int, dict[str, int]]:
        """Return the blockDim, which is 0 if this kernel is not for such a batch, and each scalar argument."""
        if (rows <= self.few * self.cores) != self.is_for_few:
            return 0, {}
        total = rows * self.per_row
        # The sum of the launch, which grows with the cores, and of the work, which shrinks, is least at this root.
        cores = min(self.cores, math.ceil(math.sqrt(total * self.row_cost))) or self.cores
        if self.most:  # a further core is better than a second block on each
            cores = max(cores, min(self.cores, _ceil(total, self.most)))
        slices = max(1, min(cores // total, self.slices))
        blocks_per_core = _ceil(total, cores * self.most) if self.most else 1
        share = _ceil(total, cores * blocks_per_core * self.multiple) * self.multiple
        scalars = {"total": total, "share": share} | ({"slices": slices} if self.slices > 1 else {})
        return _parts(total, share, self.fewest) * slices, scalars

    def refusal(self, rows: int, classes: int, plane: int = 0) -> str | None:
        """Say why the kernel cannot take this batch, if it cannot."""
        if rows < 1:
            return "a kernel needs at least one row"
        if rows * classes > MOST_ELEMENTS or self.launch(rows, plane)[0] > MOST_BLOCKS:
            return f"{rows:,} rows of {classes:,} classes are too many for one launch: split the batch"
        return None


@dataclass(frozen=True)
class PlaneSharing(Sharing):
    """Cuts each image of `plane` positions into tiles of at most `most`, and splits the tiles of all the images."""

    def launch(self, rows: int, plane: int = 0) -> tuple[int, dict[str, int]]:
        images = rows // plane

        def longest(tile: int) -> int:
            return max(min(tile, plane), plane - (_parts(plane, tile, self.fewest) - 1) * tile)

        def cost(tile: int) -> int:
            tiles_per_core = _ceil(images * _parts(plane, tile, self.fewest), self.cores)
            return tiles_per_core * (_ceil(longest(tile), _LANES) * _LANES + _TILE_OVERHEAD)

        most = self.most or _LANES
        # The last of these leaves room for any remainder.
        sizes = [*range(_LANES, most + 1, _LANES), most - SMALLEST_PLANE]
        tile = min((size for size in sizes if longest(size) <= most), key=cost)
        tiles = _parts(plane, tile, self.fewest)
        share = _ceil(images * tiles, self.cores)
        scalars = {"total": images * tiles, "share": share, "plane": plane, "tile": tile, "tiles": tiles}
        return _ceil(images * tiles, share), scalars

    def refusal(self, rows: int, classes: int, plane: int = 0) -> str | None:
        if rows > 0 and (plane < SMALLEST_PLANE or rows % plane):
            return f"the {rows} rows must be whole images of at least {SMALLEST_PLANE} positions, not of {plane}"
        return super().refusal(rows, classes, plane)


def launches(
    kernels: Sequence[Sharing | int], rows: int, sums_by_row: bool, plane: int = 0
) -> Iterator[tuple[int, dict[str, int], int]]:
    """For each `Sharing` or fixed blockDim, yield the blockDim, the scalars and the rows of the temporaries."""
    scalars: dict[str, int] = {}
    for kernel in kernels:
        if isinstance(kernel, int):  # it adds up the partial sums of the one before
            yield kernel, scalars, 1
            continue
        blocks, own = kernel.launch(rows, plane)
        copies = rows if sums_by_row and blocks else blocks
        yield blocks, scalars | own, copies
        scalars = scalars | own | {"total": copies}


def _parts(total: int, size: int, fewest: int) -> int:
    """Count the parts of `size`, where a remainder of under `fewest` joins the part before it."""
    return max(1, _ceil(total - fewest + 1, size))


def _ceil(count: int, unit: int) -> int:
    return -(-count // unit)
