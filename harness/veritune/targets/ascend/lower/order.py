"""The order of a tile's instructions: few values should wait in UB, and few instructions for the one before."""

from collections import Counter
from collections.abc import Callable, Sequence

from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import Extent

Operands = Callable[[Value], Sequence[Value]]


def in_order(roots: Sequence[Value], operands: Operands) -> list[Value]:
    """Depth first, but an instruction that needs no new tile-sized buffer moves up to share a barrier with others."""
    values = _deepest_first(roots, operands)
    uses = Counter([*roots, *(operand for value in values for operand in operands(value))])
    users: dict[Value, list[Value]] = {value: [] for value in values}
    for value in values:
        for operand in operands(value):
            users[operand].append(value)
    place_of = {value: place for place, value in enumerate(values)}
    done: dict[Value, None] = {}
    ready: set[Value] = set()  # their operands are done, and they may need no new buffer

    def buffers(value: Value) -> list[Value]:
        return [x for x in operands(value) if x.extent == Extent.FULL and x.args]

    def can_join(value: Value, group: list[Value]) -> bool:
        if value.extent != Extent.FULL:
            return True
        being_read = {operand for member in group for operand in operands(member)}
        dying = [x for x in buffers(value) if uses[x] == operands(value).count(x)]
        return bool(dying) and being_read.isdisjoint(dying)

    def place(value: Value) -> None:
        done[value] = None
        ready.discard(value)
        uses.subtract(operands(value))
        for user in users[value]:
            if all(operand in done for operand in operands(user)) and (user.extent != Extent.FULL or buffers(user)):
                ready.add(user)

    # What needs no value along the classes comes first, while those are still being loaded.
    for value in values:
        if value.extent != Extent.FULL and all(operand in done for operand in operands(value)):
            place(value)
    for first in values:
        if first in done:
            continue
        group, others = [first], sorted(ready - {first}, key=place_of.__getitem__)
        place(first)
        for value in others:
            if can_join(value, group):
                group.append(value)
                place(value)
    return list(done)


def _deepest_first(roots: Sequence[Value], operands: Operands) -> list[Value]:
    depth: dict[Value, int] = {}
    for value in topological_order(roots, operands=operands):
        depth[value] = 1 + max((depth[operand] for operand in operands(value)), default=0)
    return topological_order(roots, operands=lambda value: sorted(operands(value), key=depth.__getitem__, reverse=True))
