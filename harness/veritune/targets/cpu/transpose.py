"""Transpose `lanes` rows of any number of classes in registers, with two-source shuffles.

Memory holds the rows back to back in as many vectors as there are classes. Dealing that sequence out like cards into
two piles halves an even class count. A perfect shuffle sends position i to 2i modulo (length - 1), so log2(lanes) of
them send row * classes + class to class * lanes + row, whatever the class count.
"""

from veritune.targets.cpu.emitter import Emitter, Expr


def to_columns(emitter: Emitter, vectors: list[Expr], lanes: int) -> list[Expr]:
    """Return one vector per class, from the vectors as they lie in memory."""
    count = len(vectors)
    if count > 1 and count % 2 == 0 and not _shuffling_is_cheaper(count, lanes):
        piles = [_permute(emitter, vectors, lanes, list(range(first, count * lanes, 2))) for first in (0, 1)]
        even, odd = (to_columns(emitter, pile, lanes) for pile in piles)
        return [vector for pair in zip(even, odd, strict=True) for vector in pair]
    for order in _stages(count, lanes):
        vectors = _permute(emitter, vectors, lanes, order)
    return vectors


def to_memory(emitter: Emitter, columns: list[Expr], lanes: int) -> list[Expr]:
    """The inverse of `to_columns`."""
    count = len(columns)
    if count > 1 and count % 2 == 0 and not _shuffling_is_cheaper(count, lanes):
        piles = to_memory(emitter, columns[::2], lanes) + to_memory(emitter, columns[1::2], lanes)
        return _permute(emitter, piles, lanes, _perfect_shuffle(count * lanes))
    for order in _stages(count, lanes):
        columns = _permute(emitter, columns, lanes, sorted(range(len(order)), key=order.__getitem__))
    return columns


def flip_quads(emitter: Emitter, vectors: list[Expr], lanes: int) -> list[Expr]:
    """Transpose the 4 by 4 square that four vectors hold in each 128 bits. No shuffle crosses from one to another."""

    def mix(a: Expr, b: Expr, picks: tuple[int, ...]) -> Expr:
        """Within a square, picks 0 to 3 are of `a`, and 4 to 7 of `b`."""
        order = [first + pick % 4 + pick // 4 * lanes for first in range(0, lanes, 4) for pick in picks]
        return emitter.shuffle([a, b], order)

    a, b, c, d = vectors
    pairs = [(mix(a, b, picks), mix(c, d, picks)) for picks in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mix(*pair, picks) for pair in pairs for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]


def _cost(count: int, lanes: int) -> int:
    """Shuffles per vector."""
    direct = min(count - 1, lanes.bit_length() - 1)
    return direct if count % 2 else min(direct, 1 + _cost(count // 2, lanes))


def _shuffling_is_cheaper(count: int, lanes: int) -> bool:
    return _cost(count, lanes) < 1 + _cost(count // 2, lanes)


def _stages(count: int, lanes: int) -> list[list[int]]:
    if count - 1 < lanes.bit_length() - 1:
        return [[row * count + column for column in range(count) for row in range(lanes)]] if count > 1 else []
    return [_perfect_shuffle(count * lanes)] * (lanes.bit_length() - 1)


def _perfect_shuffle(length: int) -> list[int]:
    return [position // 2 + position % 2 * (length // 2) for position in range(length)]


def _permute(emitter: Emitter, vectors: list[Expr], lanes: int, order: list[int]) -> list[Expr]:
    """Return the vectors whose element i is element `order[i]` of the given ones."""
    results = []
    for start in range(0, len(order), lanes):
        wanted = [divmod(position, lanes) for position in order[start : start + lanes]]
        first, *others = dict.fromkeys(source for source, _ in wanted)
        merged, places = vectors[first], [lane for _, lane in wanted]
        for source in others or [first]:
            picks = [lanes + lane if owner == source else at for (owner, lane), at in zip(wanted, places, strict=True)]
            merged, places = emitter.shuffle([merged, vectors[source]], picks), list(range(lanes))
        results.append(merged)
    return results
