"""The kernel that finishes a `column_sum`: it adds up the rows of partial sums, always in the same order."""

from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel.numbers import Number, greater, less, most, rounded_up
from veritune.targets.ascend.kernel.records import LANES, KernelIR
from veritune.targets.ascend.lower import dma, tiling, vector
from veritune.targets.ascend.lower.spec import address
from veritune.targets.ascend.lower.vector import View
from veritune.targets.ascend.lower.writer import RecordWriter
from veritune.targets.ascend.sharing import Sharing
from veritune.workloads.op import Tensor

_MOST_CLASSES, _ROWS_AT_ONCE = 512, 64


def summing_kernel(partials: Tensor, rows: Number, pitch: int, output: Tensor, chip: Chip, cores: int) -> KernelIR:
    code, classes, unit = RecordWriter(chip), output.shape[0], dma.fewest(chip, ["float32", output.dtype])
    blocks, share = tiling.share_of(classes, Sharing(cores, LANES, unit, _MOST_CLASSES))
    width, size = rounded_up(most(share.size), LANES), greater(share.size, unit) if classes < unit else share.size
    elements = width * tiling.longest_tile(rows, _ROWS_AT_ONCE, 1)
    terms, total, part = (code.allocate("sums", 4 * count) for count in (elements, width, width))
    with code.phase("load"):
        for _ in code.when(less(size, width)):
            vector.fill(code, terms, elements, 0.0)
    vector.fill(code, total, width, 0.0)
    for tile in tiling.tiles(code, rows, _ROWS_AT_ONCE):
        first = address(partials).plus(tile.start * pitch + share.start)
        with code.phase("load"):
            for here, there, count in dma.whole_parts(code, True, size, unit):
                dma.move_rows(code, True, terms.plus(here), first.plus(there), tile.size, count, (width, pitch))
        vector.fill(code, part, width, 0.0)
        vector.fold(code, "vadd", (width // LANES, tile.size), View(part, (8, 0)), View(terms, (8, width // 8)), False)
        vector.issue(code, "vadd", vector.repeats(width), *map(vector.dense, (total, part, total)))
    result, first = code.allocate(output.name, 4 * width, output.dtype), address(output).plus(share.start)
    vector.convert(code, result, total, width)
    with code.phase("store"):
        if classes < unit:
            dma.store_run(code, result, first, classes)
        for here, there, count in dma.whole_parts(code, False, size, unit) if classes >= unit else ():
            dma.move(code, False, result.plus(here), first.plus(there), count)
    return KernelIR((partials,), (output,), blocks, code.body())
