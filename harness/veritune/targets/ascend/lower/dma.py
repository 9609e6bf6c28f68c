"""Move data between global memory and UB, touching no byte outside a tensor that holds at least one block.

The A2 and A3 can move any number of bytes. The first 910 moves whole blocks, so a run that ends inside one needs more.
"""

import math
from collections.abc import Iterator

from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel.numbers import Number, ceil_div, choose, greater, less, lesser, most, named
from veritune.targets.ascend.kernel.records import BLOCK, Address, Barrier, Copy, per_block, size_of
from veritune.targets.ascend.lower.writer import RecordWriter

_MAX_BURSTS, _MAX_GAP = 4095, 65535


def is_exact(chip: Chip) -> bool:
    return chip.has("copy_ubuf_to_gm_align_b8")


def fewest(chip: Chip, dtypes: list[str]) -> int:
    """Return the fewest elements that a DMA can move in each of these types."""
    return 1 if is_exact(chip) else max(map(per_block, dtypes), default=1)


def move(code: RecordWriter, inward: bool, ub: Address, gm: Address, elements: Number) -> None:
    """Move consecutive elements, which on the first 910 must fill whole blocks."""
    move_rows(code, inward, ub, gm, 1, elements, (0, 0))


def move_rows(
    code: RecordWriter,
    inward: bool,
    ub: Address,
    gm: Address,
    rows: Number,
    elements: Number,
    pitches: tuple[Number, Number],
) -> None:
    """Move that many of each row. `pitches` are the elements from a row to the next, in UB and in global memory."""
    (ub_pitch, gm_pitch), unit, size = pitches, per_block(ub.dtype), size_of(ub.dtype)
    if rows == 1 or elements == ub_pitch == gm_pitch:
        rows, elements = 1, rows * elements

    def copy(row: Number, length: Number, bursts: Number, gaps: tuple[Number, Number], exact: bool) -> None:
        here, there = ub.plus(row * ub_pitch), gm.plus(row * gm_pitch)
        ub_gap, gm_gap = (0, 0) if bursts == 1 else gaps
        code.add(Copy(here if inward else there, there if inward else here, length, bursts, ub_gap, gm_gap, exact))

    if is_exact(code.chip) and (rows != 1 or elements % unit != 0):
        gaps = ub_pitch // unit - ceil_div(elements, unit), (gm_pitch - elements) * size
        return copy(0, elements * size, rows, gaps, exact=True)
    # Bursts lie whole blocks apart, so one DMA takes every n-th row, for the least n that makes that so.
    every, blocks = unit // math.gcd(unit, gm_pitch) if isinstance(gm_pitch, int) else unit, elements // unit
    gm_gap = gm_pitch * every // unit - blocks
    gaps = ub_pitch * every // unit - blocks, lesser(gm_gap, _MAX_GAP)
    is_row_by_row = most(rows) <= every or most(rows) // every >= _MAX_BURSTS or less(_MAX_GAP, gm_gap)
    step = rows if is_row_by_row is True else named("step", choose(is_row_by_row, rows, every))
    with code.group():
        for row in code.loop(step if step in (1, rows) else lesser(step, rows)):
            copy(row, blocks, 1 if step == rows else (rows - row + (step - 1)) // step, gaps, exact=False)


def whole_parts(code: RecordWriter, inward: bool, count: Number, unit: int) -> Iterator[tuple[Number, Number, Number]]:
    """Cover a run with whole `unit`s. Yield each part's start in UB, its start in global memory, and its length.

    A run that ends inside a unit gets one more, which ends with it. Some elements are then in UB twice, so the
    `unit` before the run's end must be this block's own.
    """
    whole, rest = count // unit * unit, count % unit
    with code.group():
        for _ in code.when(rest == 0 or less(0, whole)):
            yield 0, 0, whole
        for _ in code.when(less(0, rest)):
            if not inward:  # it overlaps an earlier store
                code.add(Barrier("MTE3"))
            yield whole, count - unit, unit


def load_run(code: RecordWriter, ub: Address, tensor: Address, first: Number, count: Number, total: Number) -> None:
    """Load `count` elements from `first`, of a tensor that has `total`. The last block of `ub` may get more."""
    unit = per_block(ub.dtype)
    if is_exact(code.chip) or count % unit == 0:
        return move(code, True, ub, tensor.plus(first), count)
    whole = named("whole", lesser(ceil_div(count, unit), (total - first) // unit)) * unit
    for _ in code.when(less(0, whole)):
        move(code, True, ub, tensor.plus(first), whole)
    load_edge(code, ub.plus(whole), tensor, first + whole, count - whole, total)


def load_edge(code: RecordWriter, ub: Address, tensor: Address, first: Number, count: Number, total: Number) -> None:
    """Load any elements from `first` that lie in the tensor's last 32 bytes."""
    unit = per_block(ub.dtype)
    for _ in code.when(less(0, count)):
        last, start = code.allocate("edge", BLOCK, ub.dtype), greater(total - unit, 0)
        move(code, True, last, tensor.plus(start), unit)
        copy_scalars(code, ub, last.plus(first - start), count)


def store_run(code: RecordWriter, ub: Address, gm: Address, count: Number) -> None:
    """Store `count` elements. On the first 910, under one block of them must be the whole tensor."""
    if is_exact(code.chip):
        return move(code, False, ub, gm, count)
    move(code, False, ub, gm, whole_blocks(count, ub.dtype))
    store_edge(code, ub, gm, count)


def store_edge(code: RecordWriter, ub: Address, gm: Address, count: Number) -> None:
    """If a run ends inside a block other than its first, store the 32 bytes that end with it."""
    unit = per_block(ub.dtype)
    for _ in code.when(count % unit != 0 and less(0, lesser(count % unit, count - unit))):
        last = code.allocate("edge", BLOCK, ub.dtype)
        copy_scalars(code, last, ub.plus(count - unit), unit)
        code.add(Barrier("MTE3"))
        move(code, False, last, gm.plus(count - unit), unit)


def whole_blocks(count: Number, dtype: str) -> Number:
    """Return the elements of a run's whole blocks, or of its first block."""
    unit = per_block(dtype)
    return count if count % unit == 0 else greater(count // unit, 1) * unit


def copy_scalars(code: RecordWriter, to: Address, source: Address, count: Number, step: int = 1) -> None:
    """Copy within UB at any alignment, taking every `step`-th element."""
    bits = "uint16" if size_of(to.dtype) == 2 else to.dtype
    with code.group():
        for index in code.loop(count):
            code.scalar_store(to.typed(bits).plus(index), code.scalar_load(source.typed(bits).plus(index * step)))
