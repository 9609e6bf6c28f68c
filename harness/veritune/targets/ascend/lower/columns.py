"""The kernel that finishes a `column_sum`: it adds up the rows of partial sums, always in the same order."""

from veritune.targets.ascend.lower import dma, vector
from veritune.targets.ascend.lower.code import LANES, Code, Place
from veritune.targets.ascend.lower.numbers import Number, most, rounded_up
from veritune.targets.ascend.lower.pieces import Shares, walk_over
from veritune.targets.ascend.lower.stage import address
from veritune.targets.ascend.lower.vector import View
from veritune.workloads.op import Tensor

_MOST_CLASSES, _ROWS_AT_ONCE = 512, 64


def emit(partials: Tensor, rows: Number, pitch: int, output: Tensor, cores: int) -> Code:
    shares = Shares.of(output.shape[0], cores, LANES, _MOST_CLASSES)
    code = Code(shares.count)
    first, width = shares.start(code.block), rounded_up(most(shares.size), LANES)
    walk = walk_over(code, 0, rows, _ROWS_AT_ONCE)
    terms = code.take("staged", 4 * width * walk.largest)
    total, part = code.take("total", 4 * width), code.take("total", 4 * width)
    vector.fill(code, total, width, 0.0)
    for piece in walk.pieces(code):
        there = address(partials).plus(piece.start * pitch + first)
        if pitch >= width:
            dma.move_rows(code, True, terms, there, piece.size, width, (width, pitch))
        else:
            for row in code.loop(piece.size):
                dma.move_run(code, True, terms.plus(row * width), there.plus(row * pitch), pitch)
        grid = (width // LANES, piece.size)
        vector.fill(code, part, width, 0.0)
        vector.fold(code, "vadd", grid, View(part, (8, 0)), View(terms, (8, width // 8)), fresh=False)
        vector.issue(code, "vadd", vector.repeats(width), *map(vector.dense, (total, part, total)))
    result: Place = code.take("staged", 4 * width, output.dtype)
    vector.convert(code, result, total, width)
    dma.move_run(code, False, result, address(output).plus(first), shares.size)
    return code
