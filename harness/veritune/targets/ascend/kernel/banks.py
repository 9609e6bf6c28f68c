"""Place buffers so that an instruction's operands lie in different banks of UB.

Consecutive repeats alternate between two halves of the bank groups, and two sources in one half take twice as long to
read. Each buffer can start in either half. Each 64 KiB of UB is another bank of every group, and a bank cannot be
written while it is read.
"""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from veritune.targets.ascend.kernel.numbers import most
from veritune.targets.ascend.kernel.records import (
    REPEAT,
    REPEAT_BYTES,
    UPDATES,
    Body,
    Buffer,
    Compound,
    Loop,
    Operand,
    Vector,
    size_of,
)

Key = TypeVar("Key", bound=Hashable)
_ROUNDS = 8
_RESTARTS = 8
_SAMPLES = np.arange(8) / 8  # how far along its operands an instruction is looked at
_BANK_BYTES = 65536
_USUAL_TURNS = 4  # of a loop that has no known limit
_GAIN_OF_A_FOLD = 0.2  # its total is written while it is read, which costs most of a second cycle anyway


def read_together(body: Body) -> dict[tuple[Buffer, Buffer], float]:
    """Return the cycles that two buffers save by starting in different halves, or if negative, in the same."""
    gains: dict[tuple[Buffer, Buffer], float] = defaultdict(float)
    for vector, repeats in _instructions(body):
        for a, b in itertools.combinations(_read_by(vector), 2):
            keep_step = (a.repeat_stride - b.repeat_stride) % (2 * REPEAT) == 0
            if keep_step and a.block_stride == b.block_stride == 1 and a.buffer is not b.buffer:
                offsets = [(x.address.offset, size_of(x.address.dtype)) for x in (a, b)]
                apart = sum(offset * size // REPEAT_BYTES for offset, size in offsets if isinstance(offset, int))
                gain = repeats * (_GAIN_OF_A_FOLD if vector.dst.repeat_stride == 0 else 1)
                gains[a.buffer, b.buffer] += -gain if apart % 2 else gain
    return gains


def written_while_read(body: Body, slots: Mapping[Buffer, int]) -> Counter[tuple[int, int, int]]:
    """Return the repeats that write one slot while they read two others, which clash if all three share a bank."""
    clashes: Counter[tuple[int, int, int]] = Counter()
    for vector, repeats in _instructions(body):
        # The chip avoids a clash with one dense source by holding each write back for a repeat.
        read = [slots[source.buffer] for source in _read_by(vector)]
        if len(read) > 1 or vector.op.startswith("vconv"):
            clashes[slots[vector.dst.buffer], read[0], read[-1]] += repeats
    return clashes


def choose_halves(gains: Mapping[tuple[Key, Key], float]) -> dict[Key, int]:
    """Return 0 or 1 for each buffer. This is a greedy maximum cut, and then a local search."""
    neighbours: dict[Key, list[tuple[Key, float]]] = defaultdict(list)
    for (a, b), cycles in gains.items():
        neighbours[a].append((b, cycles))
        neighbours[b].append((a, cycles))
    halves, groups = dict.fromkeys(neighbours, 0), {buffer: [buffer] for buffer in neighbours}
    for (a, b), cycles in sorted(gains.items(), key=lambda item: -abs(item[1])):
        if groups[a] is not groups[b]:
            flip = int((halves[a] != halves[b]) != (cycles > 0))
            for buffer in groups[b]:
                halves[buffer] ^= flip
                groups[a].append(buffer)
                groups[buffer] = groups[a]
    for _ in range(_ROUNDS):
        for buffer, others in neighbours.items():
            if sum(cycles if halves[buffer] == halves[other] else -cycles for other, cycles in others) > 0:
                halves[buffer] ^= 1
    return halves


def choose_order(sizes: Sequence[int], clashes: Counter[tuple[int, int, int]]) -> list[int]:
    """Order the slots by address, for the fewest clashes. This is a local search from several starts."""
    lengths, repeats = np.array(sizes), np.array(list(clashes.values()))
    dst, first, second = np.array(list(clashes), int).reshape(-1, 3).T

    def costs(orders: list[list[int]]) -> np.ndarray:
        by_address = lengths[orders]
        starts = np.take_along_axis(by_address.cumsum(axis=1) - by_address, np.argsort(orders), axis=1)
        bank = (starts[:, :, None] + lengths[:, None] * _SAMPLES) // _BANK_BYTES
        return ((bank[:, dst] == bank[:, first]) & (bank[:, dst] == bank[:, second])).sum(axis=2) @ repeats

    def settled(order: list[int]) -> list[int]:
        """Twice over, each slot moves to its best place among the others."""
        for slot in order * 2:
            others = [other for other in order if other != slot]
            moves = [[*others[:at], slot, *others[at:]] for at in range(len(order))]
            order = moves[costs(moves).argmin()]
        return order

    rng = random.Random(0)
    found = [settled(rng.sample(range(len(sizes)), len(sizes))) for _ in range(_RESTARTS)]
    return found[costs(found).argmin()]


def _instructions(body: Body, turns: int = 1) -> Iterator[tuple[Vector, int]]:
    """Yield each vector instruction, with the most repeats that a block runs of it."""
    for statement in body:
        if isinstance(statement, Vector):
            yield statement, turns * most(statement.repeats)
        elif isinstance(statement, Loop):
            count = statement.count if isinstance(statement.count, int) else statement.count.limit
            yield from _instructions(statement.body, turns * (count or _USUAL_TURNS))
        elif isinstance(statement, Compound):
            yield from _instructions(statement.body, turns)


def _read_by(vector: Vector) -> tuple[Operand, ...]:
    return (vector.dst, *vector.sources) if vector.op in UPDATES else vector.sources
