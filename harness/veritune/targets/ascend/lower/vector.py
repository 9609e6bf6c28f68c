"""Vector instructions over a grid of repeats. One axis of the grid becomes the repeat count, and the others loops."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from veritune.targets.ascend.lower.code import LANES, REPEAT, Code, Place, constant, size_of
from veritune.targets.ascend.lower.numbers import Number, ceil_div, most

MAX_FIELD = 255  # of a repeat count, and of a stride
_WHOLE_BLOCKS = 248  # the most repeats whose sums fill whole blocks
_GAIN_OF_A_FOLD = 0.2  # its total is written while it is read, which costs most of a second cycle anyway
Grid = tuple[Number, ...]
_UPDATES = ("vaxpy", "vmadd", "vmla")  # they read their output
_BITWISE = ("vand", "vor", "vnot")
_SHORT_NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "int32": "s32", "int8": "s8", "uint8": "u8"}


@dataclass(frozen=True)
class View:
    """An operand. `steps` has a stride for each axis of the grid, and `gap` is that within a repeat; all in blocks."""

    place: Place
    steps: Grid
    gap: Number = 1

    def moved(self, axis: int, count: Number) -> "View":
        return replace(self, place=self.place.plus_blocks(count * self.steps[axis]))


def dense(place: Place, lanes: int = LANES) -> View:
    """Repeats of `lanes` elements, one after another."""
    return View(place, (lanes * size_of(place.dtype) // 32,))


def repeats(elements: Number) -> Grid:
    return (ceil_div(elements, LANES),)


def issue(code: Code, name: str, grid: Grid, *views: View, scalar: object = None, along: int | None = None) -> None:
    """`views` start with the output. `along` names the axis that must be the repeat count."""
    operands = list(views)
    if name in _BITWISE:
        operands = [replace(view, place=view.place.typed("uint16")) for view in operands]
    if along is None:
        grid, operands = _merged(grid, operands)
        usable = [axis for axis in range(len(grid)) if all(most(view.steps[axis]) <= MAX_FIELD for view in operands)]
        along = max(usable, key=lambda axis: most(grid[axis]))
    with code.on("V"):
        for here in _loop_over(code, grid, along, operands):
            for first, count in code.runs(grid[along], MAX_FIELD):
                _call(code, name, count, along, [view.moved(along, first) for view in here], scalar)


def fill(code: Code, place: Place, elements: Number, number: float) -> None:
    issue(code, "vector_dup", repeats(elements), dense(place), scalar=constant(number))


def copy(code: Code, grid: Grid, to: View, source: View) -> None:
    """Float32 values go through a product, whose one source is read faster than two. All else is copied bit for bit."""
    if to.place.dtype == "float32":
        issue(code, "vmuls", grid, to, source, scalar=constant(1.0))
    else:
        issue(code, "vor", grid, to, source, source)


def conversion(source: str, to: str) -> str:
    rounding = "r" if to in ("bfloat16", "int32") else ""
    return f"vconv_{_SHORT_NAMES[source]}2{_SHORT_NAMES[to]}{rounding}"


def convert(code: Code, to: Place, source: Place, elements: Number) -> None:
    if to.dtype == source.dtype:
        copy(code, repeats(elements), dense(to), dense(source))
    elif 1 in (size_of(to.dtype), size_of(source.dtype)):  # bytes convert only to and from float16, 128 at a time
        halves = code.take("halves", 2 * (most(elements) + 2 * LANES), "float16")
        for into, out_of in ((halves, source), (to, halves)):
            lanes = LANES if "float32" in (into.dtype, out_of.dtype) else 2 * LANES
            views = dense(into, lanes), dense(out_of, lanes)
            issue(code, conversion(out_of.dtype, into.dtype), (ceil_div(elements, lanes),), *views)
        code.give_back(halves)
    else:
        issue(code, conversion(source.dtype, to.dtype), repeats(elements), dense(to), dense(source))


def fold(code: Code, name: str, grid: Grid, total: View, terms: View, fresh: bool) -> None:
    """Combine `terms` along the grid's last axis, on which `total` does not move. A `fresh` total holds nothing yet,
    and needs a count of terms that is known.

    A repeat may take the one before it as its second source, so a whole run of terms needs no barrier.
    """
    *outer, count = grid
    last, done = len(outer), 0
    if fresh and count == 1:
        return copy(code, grid, total, terms)
    if fresh:
        issue(code, name, (*outer, 1), total, terms, terms.moved(last, 1))
        done = 2
    run = MAX_FIELD if most(terms.steps[last]) <= MAX_FIELD else 1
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


def to_blocks(code: Code, to: Place, source: Place, count: Number, has_vbrcb: bool = False) -> None:
    """Fill a block with each of `count` values. Without `vbrcb`, each takes an instruction of its own."""
    if has_vbrcb:
        with code.on("V"):
            for first, part in code.runs(ceil_div(count, 8), MAX_FIELD):
                into, out_of = to.plus_blocks(8 * first).typed("uint32"), source.plus_blocks(first).typed("uint32")
                code.call("V", "vbrcb", into.pointer("w"), out_of.pointer("r"), 1, REPEAT, part)
        return
    with masked(code, 0xFF), code.on_vector_with_scalars():
        for index in code.loop(count):
            code.call("V", "vector_dup", to.plus_blocks(index).pointer("w"), source.get(index), 1, 1, 1, 8, 8)


def set_mask(code: Code, lanes: int | None) -> None:
    """`lanes` has a bit for each active lane. None is all lanes of any type."""
    halves = divmod(2**128 - 1 if lanes is None else lanes, 2**64)
    words = [half - (half >> 63 << 64) for half in halves]  # AKG takes them as signed numbers
    code.call("V", "set_vector_mask", *(f'tvm.const({word}, "uint64")' for word in words))


@contextmanager
def masked(code: Code, lanes: int) -> Iterator[None]:
    set_mask(code, lanes)
    yield
    set_mask(code, None)


def reduce(code: Code, name: str, to: Place, source: Place, count: Number) -> None:
    """Reduce each of `count` dense repeats: whole with `vcadd`, or block by block."""
    each = 1 if name == "vcadd" else REPEAT
    with code.on("V"):
        for first, part in code.runs(count, _WHOLE_BLOCKS):
            output = to.plus(first * each).pointer("w")
            code.call("V", name, output, source.plus(first * LANES).pointer("r"), part, 1, 1, REPEAT)


def _merged(grid: Grid, views: list[View]) -> tuple[Grid, list[View]]:
    """Join the axes that every operand walks as one. The result always has an axis that can be the repeat count."""
    counts: list[Number] = [1]
    strides: list[list[Number]] = [[0] * len(views)]
    for axis, count in enumerate(grid):
        steps = [view.steps[axis] for view in views]
        if count == 1:
            continue
        if len(counts) > 1 and strides[-1] == [step * count for step in steps]:
            counts[-1], strides[-1] = counts[-1] * count, steps
        else:
            counts.append(count)
            strides.append(steps)
    return tuple(counts), [replace(view, steps=tuple(axis[at] for axis in strides)) for at, view in enumerate(views)]


def _loop_over(code: Code, grid: Grid, along: int, views: list[View], axis: int = 0) -> Iterator[list[View]]:
    if axis == len(grid):
        yield views
        return
    for turn in code.loop(1 if axis == along else grid[axis]):
        yield from _loop_over(code, grid, along, [view.moved(axis, turn) for view in views], axis + 1)


def _call(code: Code, name: str, count: Number, along: int, views: Sequence[View], scalar: object) -> None:
    steps = [view.steps[along] if count != 1 else REPEAT for view in views]
    gaps = [view.gap for view in views]
    modes = ["rw" if name in _UPDATES else "w", "r", "r"]
    pointers = [view.place.pointer(mode) for view, mode in zip(views, modes, strict=False)]
    sources = range(0 if name in _UPDATES else 1, len(views))
    for a, b in itertools.combinations(sources, 2):
        if gaps[a] == gaps[b] == 1 and (steps[a] - steps[b]) % (2 * REPEAT) == 0:
            code.read_together(views[a].place, views[b].place, most(count) * (_GAIN_OF_A_FOLD if steps[0] == 0 else 1))
    # With one dense source, the chip avoids a clash by holding each write back for a repeat.
    for at in sources if len(sources) > 1 or name.startswith("vconv") else ():
        code.written_while_read(views[0].place, views[at].place, most(count))
    if name == "vector_dup":  # it has the fields of a source, and ignores them
        gaps, steps = [*gaps, 1], [*steps, REPEAT]
    code.call("V", name, *pointers, *([] if scalar is None else [scalar]), count, *gaps, *steps)
