"""Keep an instruction's two sources in different banks of UB, where reading both takes half as long.

Consecutive repeats alternate between two halves of the banks. Each loan of a buffer can start in either half.
"""

from collections import Counter, defaultdict

_ROUNDS = 8


def choose_halves(loans: int, wishes: Counter[tuple[int, int]]) -> list[int]:
    """Return 0 or 1 for each loan. A wish is the cycles saved if its two loans differ, or if negative, agree."""
    neighbours: dict[int, list[tuple[int, int]]] = defaultdict(list)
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
