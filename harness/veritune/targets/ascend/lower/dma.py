"""Move data between global memory and UB, touching no byte outside a buffer that holds at least one block."""

import math

from veritune.targets.ascend.lower.code import BLOCK, Code, Place, per_block, size_of
from veritune.targets.ascend.lower.numbers import Number, ceil_div, greater, less, lesser, most

_MAX_BURSTS, MAX_GAP = 4095, 65535


def move(
    code: Code,
    inward: bool,
    ub: Place,
    gm: Place,
    blocks: Number,
    bursts: Number = 1,
    gaps: tuple[Number, Number] = (0, 0),
) -> None:
    """One DMA. `gaps` are the blocks between bursts, in UB and in global memory."""
    ub_gap, gm_gap = gaps if bursts != 1 else (0, 0)
    if inward:
        pointers = ub.pointer("w"), gm.pointer("r")
        code.call("MTE2", "copy_gm_to_ubuf", *pointers, 0, bursts, blocks, gm_gap, ub_gap)
    else:
        pointers = gm.pointer("w"), ub.pointer("r")
        code.call("MTE3", "copy_ubuf_to_gm", *pointers, 0, bursts, blocks, ub_gap, gm_gap)


def move_run(code: Code, inward: bool, ub: Place, gm: Place, elements: Number) -> None:
    """Move consecutive elements."""
    move_blocks(code, inward, ub, gm, elements)
    move_edge(code, inward, ub, gm, elements)


def move_blocks(code: Code, inward: bool, ub: Place, gm: Place, elements: Number) -> None:
    """Move the whole blocks of a run, and at least one."""
    unit = per_block(ub.dtype)
    move(code, inward, ub, gm, elements // unit if elements % unit == 0 else greater(elements // unit, 1))


def move_edge(code: Code, inward: bool, ub: Place, gm: Place, elements: Number) -> None:
    """If a run ends inside a block other than its first, move the block that ends with it."""
    unit = per_block(ub.dtype)
    rest, start = elements % unit, elements - unit
    for _ in code.when(less(0, lesser(rest, start)) if rest != 0 else False):
        last = code.take("edge", BLOCK, ub.dtype)
        if inward:
            move(code, inward, last, gm.plus(start), 1)
            copy_scalars(code, ub.plus(elements - rest), last.plus(unit - rest), rest)
        else:
            copy_scalars(code, last, ub.plus(start), unit)
            move(code, inward, last, gm.plus(start), 1)
        code.give_back(last)


def move_rows(
    code: Code, inward: bool, ub: Place, gm: Place, rows: Number, elements: int, pitches: tuple[int, int]
) -> None:
    """Move whole blocks of each row. `pitches` are the elements from one row to the next, in UB and in global memory.

    A DMA's bursts lie whole blocks apart, so one DMA takes every n-th row, for the least n that makes that so.
    """
    ub_pitch, gm_pitch = pitches
    unit = per_block(ub.dtype)
    blocks = elements // unit
    if elements == ub_pitch == gm_pitch:
        return move(code, inward, ub, gm, rows * blocks)
    apart = BLOCK // math.gcd(BLOCK, gm_pitch * size_of(gm.dtype))
    is_row_by_row = apart * gm_pitch // unit > MAX_GAP or most(rows) // apart >= _MAX_BURSTS or most(rows) <= apart
    gaps = apart * ub_pitch // unit - blocks, apart * gm_pitch // unit - blocks
    with code.on("MTE2" if inward else "MTE3"):
        for row in code.loop(rows if is_row_by_row else 1 if apart == 1 else lesser(apart, rows)):
            bursts = 1 if is_row_by_row else ceil_div(rows - row, apart)
            move(code, inward, ub.plus(row * ub_pitch), gm.plus(row * gm_pitch), blocks, bursts, gaps)


def copy_scalars(code: Code, to: Place, source: Place, count: Number, step: int = 1) -> None:
    """Copy within UB at any alignment, taking every `step`-th element."""
    bits = "uint16" if size_of(to.dtype) == 2 else to.dtype
    with code.on("S"):
        for index in code.loop(count):
            code.put(to.typed(bits), index, source.typed(bits).get(index * step))
