"""Cut an axis into a share for each block, and a share into tiles that fit UB."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from veritune.targets.ascend.kernel.numbers import (
    BLOCK_INDEX,
    Number,
    argument,
    ceil_div,
    choose,
    greater,
    known_factor,
    less,
    lesser,
    named,
)
from veritune.targets.ascend.lower.writer import RecordWriter
from veritune.targets.ascend.sharing import MOST_BLOCKS, Sharing


@dataclass(frozen=True)
class Span:
    """`size` rows or classes from `start`. A tile computes on `padded` of them, of which the rest are no data."""

    start: Number
    size: Number
    padded: Number = 0


def share_of(total: Number, sharing: Sharing, block: Number = BLOCK_INDEX) -> tuple[int, Span]:
    """Return how many blocks there are, or may be, and the share of one. It mirrors `Sharing.launch`."""
    if not isinstance(total, int):
        first, longest = named("first", block * argument("share")), sharing.most and sharing.most + sharing.fewest - 1
        return MOST_BLOCKS, Span(
            first, named("share", next_size(total - first, argument("share"), sharing.fewest), longest)
        )
    blocks, scalars = sharing.launch(total)
    share, last = scalars["share"], total - (blocks - 1) * scalars["share"]
    if blocks == 1 or last == share:
        return blocks, Span(0 if blocks == 1 else named("first", block * share), last)
    factor = math.gcd(share, last)  # kept apart, so that what it divides needs no remainder
    size = named("share", choose(less(block, blocks - 1), share // factor, last // factor)) * factor
    return blocks, Span(named("first", block * share), size)


def next_size(left: Number, size: Number, fewest: int) -> Number:
    """Return `size`, or all that is `left` if under `fewest` would remain."""
    return lesser(left, size) if fewest == 1 else choose(less(left, size + fewest), left, size)


def longest_tile(total: Number, longest: int, multiple: int) -> Number:
    return lesser(ceil_div(total, multiple), longest // multiple) * multiple


def tiles(code: RecordWriter, total: Number, longest: int, multiple: int = 1) -> Iterator[Span]:
    """Write a loop over tiles that start on a `multiple`. The short one leads, so that the arithmetic starts soon."""
    units, each = named("units", ceil_div(total, multiple)), longest // multiple
    count = 1 if lesser(units, each) == units else named("tiles", ceil_div(units, each))
    for turn in code.loop(count, "tile"):
        begin, length = turn * each, units if count == 1 and each > 1 else each
        if count != 1 and units % each != 0:
            end = named("end", named("lead", units - (count - 1) * each) + turn * each)
            begin, length = named("begin", greater(end - each, 0)), named("length", lesser(end, each))
        factor = math.gcd(known_factor(total), multiple)
        size = length * multiple
        if factor < multiple:
            size = (
                named("size", lesser(length * (multiple // factor), total // factor - begin * (multiple // factor)))
                * factor
            )
        with code.tile():
            yield Span(begin * multiple, size, length * multiple)
