"""Cut an axis into a share for each block, and a share into tiles that fit UB."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel.numbers import (
    BLOCK_INDEX,
    Number,
    argument,
    ceil_div,
    choose,
    compute,
    greater,
    known_factor,
    less,
    lesser,
    most,
    named,
)
from veritune.targets.ascend.lower.writer import RecordWriter
from veritune.targets.ascend.sharing import MOST_BLOCKS, Sharing

_LEAD_SHARE = 6  # the short tile that is cut from a single long one is this many times shorter


@dataclass(frozen=True)
class Span:
    """`size` rows or classes from `start`. A tile computes on `padded` of them, of which the rest are no data."""

    start: Number
    size: Number
    padded: Number = 0


class Ends(NamedTuple):
    """The lengths of a block's first and last tiles, in eighths of a tile. Short ones let a load or a store hide.

    With neither, the remainder comes first, and a single tile of `long` or more is given a short one before it.
    """

    first: int = 0
    last: int = 0
    long: int = 0


@dataclass(frozen=True)
class LayoutOptions:
    """What every layout is told. `sharing` has the cores and the cost of a row, and the layout adds the rest.

    With a `depth` of 2 a float32 input is copied out of its buffer at once, as any other is by its conversion, so that
    the next tile can load beside all of this one's arithmetic.
    """

    chip: Chip
    sharing: Sharing
    ends: Ends
    depth: int
    order: str


def share_of(total: Number, sharing: Sharing, block: Number = BLOCK_INDEX) -> tuple[int, Span]:
    """Return how many blocks there are, or may be, and the share of one. It mirrors `Sharing.launch`."""
    if not isinstance(total, int):
        first, longest = named("first", block * argument("share")), sharing.most and sharing.most + sharing.fewest - 1
        return MOST_BLOCKS, Span(
            first, named("share", next_size(total - first, argument("share"), sharing.fewest), longest)
        )
    blocks, scalars = sharing.launch(total)
    share, shares = scalars["share"], blocks // scalars.get("slices", 1)
    last = total - (shares - 1) * share
    if shares == 1 or last == share:
        return blocks, Span(0 if shares == 1 else named("first", block * share), last)
    factor = math.gcd(share, last)  # kept apart, so that what it divides needs no remainder
    size = named("share", choose(less(block, shares - 1), share // factor, last // factor)) * factor
    return blocks, Span(named("first", block * share), size)


def next_size(left: Number, size: Number, fewest: int) -> Number:
    """Return `size`, or all that is `left` if under `fewest` would remain."""
    return lesser(left, size) if fewest == 1 else choose(less(left, size + fewest), left, size)


def longest_tile(total: Number, longest: int, multiple: int) -> Number:
    return lesser(ceil_div(total, multiple), longest // multiple) * multiple


def tiles(
    code: RecordWriter, total: Number, longest: int, multiple: int = 1, ends: Ends | None = None
) -> Iterator[Span]:
    """Write a loop over tiles that start on a `multiple`."""
    units, each = named("units", ceil_div(total, multiple)), longest // multiple
    first, last, long = ends or Ends()
    if each > 1 and first + last:
        cuts = _with_ends(code, units, each, ceil_div(each * first, 8), ceil_div(each * last, 8))
    else:
        cuts = _remainder_first(code, units, each, max(2, ceil_div(long, multiple)) if long else each + 1)
    factor = math.gcd(known_factor(total), multiple)
    for begin, length in cuts:
        size, scale = length * multiple, multiple // factor
        if scale > 1:
            size = named("size", lesser(length * scale, total // factor - begin * scale)) * factor
        with code.tile():
            yield Span(begin * multiple, size, length * multiple)


def _remainder_first(code: RecordWriter, units: Number, longest: int, long: int) -> Iterator[tuple[Number, Number]]:
    each: Number = longest
    if long <= most(lesser(units, longest)):
        is_single = compute("&", less(long - 1, units), less(units, longest + 1))
        each = named(
            "each", choose(is_single, units - ceil_div(units, _LEAD_SHARE), longest), most(lesser(units, longest))
        )
    count = 1 if lesser(units, each) == units else named("tiles", (units + (each - 1)) // each)
    for turn in code.loop(count, "tile"):
        if count == 1 or units % each == 0:
            yield turn * each, units if count == 1 else each
        else:
            end = named("end", named("lead", units - (count - 1) * each) + turn * each)
            yield named("begin", greater(end - each, 0)), named("length", lesser(end, each))


def _with_ends(code: RecordWriter, units: Number, each: int, first: int, last: int) -> Iterator[tuple[Number, Number]]:
    """Cut off a `first` and a `last` tile, as far as there are units for them, and divide the rest evenly."""
    lead = named("lead", lesser(units, first))
    middle = named("middle", greater(units - lead - last, 0))
    between = named("between", (middle + (each - 1)) // each)

    def cut(turn: Number) -> Number:
        done = turn - (first > 0)
        return choose(less(between, done), units, lead + middle * done // greater(between, 1))

    count = between + (first > 0) + (choose(less(lead + middle, units), 1, 0) if last else 0)
    for turn in code.loop(named("tiles", count), "tile"):
        begin = named("begin", choose(less(0, turn), cut(turn), 0))
        yield begin, named("length", cut(turn + 1) - begin, most(lesser(units, each)))
