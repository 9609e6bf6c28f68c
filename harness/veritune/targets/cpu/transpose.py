"""Transpose `lanes` rows of any number of classes in registers, with two-source shuffles.

Memory holds the rows back to back, in as many vectors as there are classes. `_stages` picks the permutations:

- A factor of 3 in the class count is taken out by blends, which do not compete with the products for ports.
- A factor of 2 is taken out by de-interleaving even and odd elements, where that is cheapest.
- For very few classes, each column is gathered directly.
- Else log2(lanes) perfect shuffles do. Each sends position i to 2i modulo (length - 1), so together they send
  row * classes + class to class * lanes + row, whatever the class count.
"""

from collections.abc import Sequence

from veritune.targets.cpu.emitter import Emitter, Expr, lanes_of

Order = list[int]  # element i of the result is element `order[i]` of what came before


def to_columns(emitter: Emitter, vectors: list[Expr], lanes: int) -> list[Expr]:
    """Return one vector per class, from the vectors as they lie in memory."""
    for order in _stages(len(vectors), lanes):
        vectors = _permute(emitter, vectors, lanes, order)
    return vectors


def to_memory(emitter: Emitter, columns: list[Expr], lanes: int) -> list[Expr]:
    """The inverse of `to_columns`."""
    for order in reversed(_stages(len(columns), lanes)):
        columns = _permute(emitter, columns, lanes, _inverse(order))
    return columns


def flip_quads(emitter: Emitter, vectors: Sequence[Expr]) -> list[Expr]:
    """Transpose the 4 by 4 square that four vectors hold in each 128 bits. No shuffle crosses from one to another."""
    lanes = lanes_of(vectors[0])

    def mix(a: Expr, b: Expr, picks: tuple[int, ...]) -> Expr:
        """Within a square, picks 0 to 3 are of `a`, and 4 to 7 of `b`."""
        order = [first + pick % 4 + pick // 4 * lanes for first in range(0, lanes, 4) for pick in picks]
        return emitter.shuffle([a, b], order)

    a, b, c, d = vectors
    pairs = [(mix(a, b, picks), mix(c, d, picks)) for picks in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mix(*pair, picks) for pair in pairs for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]


def _log2(lanes: int) -> int:
    return lanes.bit_length() - 1


def _cost(count: int, lanes: int) -> int:
    """Shuffles per vector."""
    direct = min(count - 1, _log2(lanes))
    return direct if count % 2 else min(direct, 1 + _cost(count // 2, lanes))


def _stages(count: int, lanes: int) -> list[Order]:
    if count == 1:
        return []
    if count % 3 == 0 and lanes % (count // 3) == 0:
        return _by_blending(count // 3, lanes)
    if count % 2 == 0 and _cost(count, lanes) == 1 + _cost(count // 2, lanes):
        return _by_deinterleaving(count, lanes)
    if count - 1 < _log2(lanes):
        return [[row * count + column for column in range(count) for row in range(lanes)]]
    return [_perfect_shuffle(count * lanes)] * _log2(lanes)


def _by_deinterleaving(count: int, lanes: int) -> list[Order]:
    evens_then_odds = [*range(0, count * lanes, 2), *range(1, count * lanes, 2)]
    *stages, last = [evens_then_odds, *(_side_by_side(order, 2) for order in _stages(count // 2, lanes))]
    even_and_odd_in_turns = [vector * lanes + lane for vector in _perfect_shuffle(count) for lane in range(lanes)]
    return [*stages, _compose(last, even_and_odd_in_turns)]


def _by_blending(third: int, lanes: int) -> list[Order]:
    """For rows of three times `third` classes. Among three vectors, each lane holds each third of a row once."""
    length = 3 * third * lanes
    # The elements of each third, in the order of memory, and then with each one in the lane that it came from.
    thirds = sorted(range(length), key=lambda position: position // third % 3)
    blend = sorted(thirds, key=lambda position: (position // third % 3, position // (3 * lanes), position % lanes))
    back_in_order = _compose(_inverse(blend), thirds)  # within each third, after the blend
    first, *others = [_side_by_side(order, 3) for order in _stages(third, lanes)] or [list(range(length))]
    return [blend, _compose(back_in_order, first), *others]


def _side_by_side(order: Order, piles: int) -> Order:
    return [pile * len(order) + position for pile in range(piles) for position in order]


def _compose(first: Order, second: Order) -> Order:
    return [first[position] for position in second]


def _inverse(order: Order) -> Order:
    return sorted(range(len(order)), key=order.__getitem__)


def _perfect_shuffle(length: int) -> Order:
    return [position // 2 + position % 2 * (length // 2) for position in range(length)]


def _permute(emitter: Emitter, vectors: list[Expr], lanes: int, order: Order) -> list[Expr]:
    """Build each result by merging in one source vector at a time."""
    results = []
    for start in range(0, len(order), lanes):
        wanted = [divmod(position, lanes) for position in order[start : start + lanes]]
        first, *others = dict.fromkeys(source for source, _ in wanted)
        merged, places = vectors[first], [lane for _, lane in wanted]
        for source in others or [first]:
            # A lane that this source owns comes from it, and any other stays as it has been merged so far.
            picks = [lanes + lane if owner == source else at for (owner, lane), at in zip(wanted, places, strict=True)]
            merged, places = emitter.shuffle([merged, vectors[source]], picks), list(range(lanes))
        results.append(merged)
    return results
