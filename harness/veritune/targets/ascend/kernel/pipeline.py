"""Overlap a kernel's stages, by issuing each DMA as early as its buffer allows."""

from collections.abc import Mapping
from dataclasses import replace

from veritune.targets.ascend.kernel.numbers import Expr, Number, less, substituted
from veritune.targets.ascend.kernel.records import (
    Body,
    Buffer,
    Compound,
    If,
    Location,
    Loop,
    Statement,
    with_numbers,
    without_stages,
)


def pipelined(body: Body, locations: Mapping[Buffer, Location], prefetch: bool) -> Body:
    """Dissolve the stages. To `prefetch` is to load a tile during the one before, once that has read its own input."""

    def slots(statement: Statement) -> set[int]:
        return {locations[use.buffer].slot for use in statement.accesses}

    def last_user(body: list[Statement], dma: Statement) -> int:
        return max((at for at, other in enumerate(body) if not slots(other).isdisjoint(slots(dma))), default=-1)

    def issue_early(body: list[Statement], dma: Statement, in_order: bool = False) -> None:
        """Add a DMA after the last use of its buffer, and if it is to stay `in_order`, after the other loads."""
        loads = [at for at, other in enumerate(body) if in_order and _is_on(other, "MTE2")]
        at = max([last_user(body, dma), *loads])
        if prefetch and _is_on(dma, "MTE2") and at >= 0 and isinstance(loop := body[at], Loop):
            inner = list(loop.body)
            issue_early(inner, If((dma,), less(loop.count - 2, loop.index)))  # in its last turn
            body[at] = replace(loop, body=tuple(inner))
        else:
            body.insert(at + 1, dma)

    def rotated(loop: Loop, before: list[Statement]) -> Loop:
        """Move the loads that open each turn into the turn before. Those of the first go `before` the loop."""
        body = flow(loop.body)
        opening = [load for at, load in enumerate(body) if _is_on(load, "MTE2") and last_user(body[:at], load) < 0]
        for load in opening if prefetch else ():
            body.remove(load)
            issue_early(body, If(_at_turn((load,), loop.index, loop.index + 1), less(loop.index + 1, loop.count)))
            for first in _at_turn((load,), loop.index, 0):
                issue_early(before, first, in_order=True)
        return replace(loop, body=tuple(body))

    def flow(body: Body) -> list[Statement]:
        result: list[Statement] = []
        for statement in without_stages(body):
            if _is_on(statement, "MTE2") or _is_on(statement, "MTE3"):
                issue_early(result, statement, in_order=_is_on(statement, "MTE2"))
            else:
                result.append(rotated(statement, result) if isinstance(statement, Loop) else statement)
        return result

    return tuple(flow(body))


def _is_on(statement: Statement, pipe: str) -> bool:
    return {use.pipe for use in statement.accesses} == {pipe}


def _at_turn(body: Body, index: Expr, turn: Number) -> Body:
    """Return the body as it is when `index` is `turn`."""
    result: list[Statement] = []
    for original in body:
        statement = with_numbers(original, lambda number: substituted(number, {index: turn}))
        if isinstance(statement, If) and isinstance(statement.condition, int):
            result += _at_turn(statement.body, index, turn) if statement.condition else ()
        elif isinstance(statement, Compound):
            result.append(replace(statement, body=_at_turn(statement.body, index, turn)))
        else:
            result.append(statement)
    return tuple(result)
