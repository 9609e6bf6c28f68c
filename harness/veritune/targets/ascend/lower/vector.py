"""Vector instructions over a grid of repeats. One axis of the grid becomes the repeat count, and the others loops."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from veritune.targets.ascend.kernel.numbers import Number, ceil_div, most, rounded_up
from veritune.targets.ascend.kernel.records import LANES, MAX_REPEATS, REPEAT, Address, Operand, Vector, size_of
from veritune.targets.ascend.lower.writer import RecordWriter

_WHOLE_BLOCKS = 248  # the most repeats whose sums fill whole blocks
RepeatGrid = tuple[Number, ...]
_BITWISE = ("vand", "vor", "vnot")
_SHORT_NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "int32": "s32", "int8": "s8", "uint8": "u8"}


@dataclass(frozen=True)
class View:
    """An operand. `steps` has a stride for each axis of the grid, and `gap` is that within a repeat; all in blocks."""

    place: Address
    steps: RepeatGrid
    gap: Number = 1

    def moved(self, axis: int, count: Number) -> "View":
        return replace(self, place=self.place.plus_blocks(count * self.steps[axis]))


def dense(place: Address, lanes: int = LANES) -> View:
    """Repeats of `lanes` elements, one after another."""
    return View(place, (lanes * size_of(place.dtype) // 32,))


def repeats(elements: Number) -> RepeatGrid:
    return (ceil_div(elements, LANES),)


def issue(
    code: RecordWriter,
    name: str,
    grid: RepeatGrid,
    *views: View,
    scalar: float | Number | None = None,
    along: int | None = None,
) -> None:
    """`views` start with the output. `along` names the axis that must be the repeat count."""
    operands = list(views)
    if isinstance(scalar, float):  # source text cannot spell an infinity
        largest = float(np.finfo(views[0].place.dtype).max)
        scalar = min(max(scalar, -largest), largest)
    if name in _BITWISE:
        operands = [replace(view, place=view.place.typed("uint16")) for view in operands]
    if along is None:
        grid, operands = _merged(grid, operands)
        usable = [axis for axis in range(len(grid)) if all(most(view.steps[axis]) <= MAX_REPEATS for view in operands)]
        along = max(usable, key=lambda axis: most(grid[axis]))
    with code.group():
        for here in _loop_over(code, grid, along, operands):
            for first, count in code.runs(grid[along], MAX_REPEATS):
                dst, *sources = (
                    Operand(view.moved(along, first).place, view.gap, REPEAT if count == 1 else view.steps[along])
                    for view in here
                )
                code.add(Vector(name, dst, tuple(sources), count, scalar, code.mask))


def fill(code: RecordWriter, place: Address, elements: Number, number: float) -> None:
    issue(code, "vector_dup", repeats(elements), dense(place), scalar=float(number))


def copy(code: RecordWriter, grid: RepeatGrid, to: View, source: View) -> None:
    """Float32 values go through a product, whose one source is read faster than two. All else is copied bit for bit."""
    if to.place.dtype == "float32":
        issue(code, "vmuls", grid, to, source, scalar=1.0)
    else:
        issue(code, "vor", grid, to, source, source)


def conversion(source: str, to: str) -> str:
    rounding = "r" if to in ("bfloat16", "int32") else ""
    return f"vconv_{_SHORT_NAMES[source]}2{_SHORT_NAMES[to]}{rounding}"


def convert(code: RecordWriter, to: Address, source: Address, elements: Number) -> None:
    if to.dtype == source.dtype:
        copy(code, repeats(elements), dense(to), dense(source))
    elif 1 in (size_of(to.dtype), size_of(source.dtype)):  # bytes convert only to and from float16, 128 at a time
        halves = code.allocate("halves", 2 * rounded_up(elements, 2 * LANES), "float16")
        for into, out_of in ((halves, source), (to, halves)):
            lanes = LANES if "float32" in (into.dtype, out_of.dtype) else 2 * LANES
            views = dense(into, lanes), dense(out_of, lanes)
            issue(code, conversion(out_of.dtype, into.dtype), (ceil_div(elements, lanes),), *views)
    else:
        issue(code, conversion(source.dtype, to.dtype), repeats(elements), dense(to), dense(source))


def fold(code: RecordWriter, name: str, grid: RepeatGrid, total: View, terms: View, fresh: bool) -> None:
    """Combine `terms` along the grid's last axis, on which `total` does not move. A `fresh` total holds nothing yet.

    A repeat may take the one before it as its second source, so a whole run of terms needs no barrier.
    """
    *outer, count = grid
    last, done = len(outer), 0
    if fresh and count == 1:
        return copy(code, grid, total, terms)
    if fresh and not isinstance(count, int):  # there may be just one term
        if name == "vmax":
            copy(code, (*outer, 1), total, terms)
        else:
            issue(code, "vector_dup", (*outer, 1), total, scalar=0.0)
    elif fresh:
        issue(code, name, (*outer, 1), total, terms, terms.moved(last, 1))
        done = 2
    run = MAX_REPEATS if most(terms.steps[last]) <= MAX_REPEATS else 1
    if run > 1 and not isinstance(count, int):
        for first, length in code.runs(count, run):
            issue(code, name, (*outer, length), total, terms.moved(last, first), total, along=last)
        return
    runs, rest = (count - done) // run, (count - done) % run
    for turn in code.loop(runs):
        part = terms.moved(last, turn * run + done)
        issue(code, name, (*outer, run), total, part, total, along=last if run > 1 else None)
    if rest:
        part = terms.moved(last, count - rest)
        issue(code, name, (*outer, rest), total, part, total, along=last if rest != 1 else None)


def to_blocks(code: RecordWriter, to: Address, source: Address, count: Number, has_vbrcb: bool = False) -> None:
    """Fill a block with each of `count` values. Without `vbrcb`, each takes an instruction of its own."""
    with code.group():
        for first, part in code.runs(ceil_div(count, 8), MAX_REPEATS) if has_vbrcb else ():
            into, out_of = to.plus_blocks(8 * first).typed("uint32"), source.plus_blocks(first).typed("uint32")
            code.add(Vector("vbrcb", Operand(into), (Operand(out_of, 0, 1),), part))
        for index in () if has_vbrcb else code.loop(count):
            code.add(
                Vector("vector_dup", Operand(to.plus_blocks(index)), (), 1, code.scalar_load(source.plus(index)), 0xFF)
            )


def reduce(code: RecordWriter, name: str, to: Address, source: Address, count: Number) -> None:
    """Reduce each of `count` dense repeats: whole with `vcadd`, or block by block."""
    each = 1 if name == "vcadd" else REPEAT
    with code.group():
        for first, part in code.runs(count, _WHOLE_BLOCKS):
            code.add(Vector(name, Operand(to.plus(first * each), 1, 1), (Operand(source.plus(first * LANES)),), part))


def _merged(grid: RepeatGrid, views: list[View]) -> tuple[RepeatGrid, list[View]]:
    """Join the axes that every operand walks as one. The result always has an axis that can be the repeat count."""
    counts: list[Number] = [1]
    strides: list[list[Number]] = [[0] * len(views)]
    for axis, count in enumerate(grid):
        steps = [view.steps[axis] for view in views]
        if most(count) == 1:
            continue
        if len(counts) > 1 and strides[-1] == [step * count for step in steps]:
            counts[-1], strides[-1] = counts[-1] * count, steps
        else:
            counts.append(count)
            strides.append(steps)
    return tuple(counts), [replace(view, steps=tuple(axis[at] for axis in strides)) for at, view in enumerate(views)]


def _loop_over(
    code: RecordWriter, grid: RepeatGrid, along: int, views: list[View], axis: int = 0
) -> Iterator[list[View]]:
    if axis == len(grid):
        yield views
        return
    for turn in code.loop(1 if axis == along else grid[axis]):
        yield from _loop_over(code, grid, along, [view.moved(axis, turn) for view in views], axis + 1)
