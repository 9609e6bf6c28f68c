"""Place buffers so that an instruction's operands lie in different banks of UB.

Consecutive repeats alternate between two halves of the bank groups, and two sources in one half take twice as long to
read. Each loan of a buffer can start in either half. Each 64 KiB of UB is another bank of every group, and a bank
cannot be written while it is read.
"""

import itertools
import random
from collections import Counter, defaultdict

_ROUNDS = 8
_STARTS = 3
_BANK_BYTES = 65536


def choose_halves(loans: int, wishes: dict[tuple[int, int], float]) -> list[int]:
    """Return 0 or 1 for each loan. A wish is the cycles saved if its two loans differ, or if negative, agree."""
    neighbours: dict[int, list[tuple[int, float]]] = defaultdict(list)
    for (a, b), cycles in wishes.items():
        neighbours[a].append((b, cycles))
        neighbours[b].append((a, cycles))
    # The weightiest wishes are granted first, by joining their loans' groups. Single moves then mend what they can.
    halves, groups = [0] * loans, [[loan] for loan in range(loans)]
    for (a, b), cycles in sorted(wishes.items(), key=lambda wish: -abs(wish[1])):
        if groups[a] is not groups[b]:
            flip = int((halves[a] != halves[b]) != (cycles > 0))
            for loan in groups[b]:
                halves[loan] ^= flip
                groups[a].append(loan)
                groups[loan] = groups[a]
    for _ in range(_ROUNDS):
        for loan, others in neighbours.items():
            if sum(cycles if halves[loan] == halves[other] else -cycles for other, cycles in others) > 0:
                halves[loan] ^= 1
    return halves


def choose_order(sizes: dict[str, int], clashes: Counter[tuple[str, str]]) -> list[str]:
    """Order the buffers by address. A clash is the repeats that write one of two buffers while they read the other."""

    def cost(order: list[str]) -> float:
        start = dict(zip(order, itertools.accumulate((sizes[name] for name in order), initial=0), strict=False))
        # The farther apart two buffers start, the less of their length lies in the same bank.
        return sum(count * max(0, 1 - abs(start[a] - start[b]) / _BANK_BYTES) for (a, b), count in clashes.items())

    def settled(order: list[str]) -> list[str]:
        """Twice over, each buffer moves to its best place among the others."""
        for name in order * 2:
            others = [other for other in order if other != name]
            order = min(([*others[:at], name, *others[at:]] for at in range(len(order))), key=cost)
        return order

    rng = random.Random(0)
    return min((settled(rng.sample(list(sizes), len(sizes))) for _ in range(_STARTS)), key=cost)
