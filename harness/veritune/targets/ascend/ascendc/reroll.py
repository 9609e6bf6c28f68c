"""Turn a run of instructions that differ only by even steps into a loop, which reads better."""

import itertools
from dataclasses import replace

from veritune.targets.ascend.kernel import records as ir
from veritune.targets.ascend.kernel.numbers import Expr

_SHORTEST_RUN = 4


def rerolled(body: ir.Body) -> ir.Body:
    """Only the instructions of a `Group` are joined, since they need no barriers between them."""
    result = []
    for statement in body:
        if isinstance(statement, ir.Compound):
            inner = rerolled(statement.body)
            statement = replace(statement, body=_with_loops(inner) if isinstance(statement, ir.Group) else inner)
        result.append(statement)
    return tuple(result)


def _with_loops(body: ir.Body) -> ir.Body:
    result: list[ir.Statement] = []
    while body:
        first, steps = body[0], [_steps(a, b) for a, b in itertools.pairwise(body)]
        count = 1 + len(list(itertools.takewhile(lambda step: step and step == steps[0], steps)))  # noqa: B023
        if count >= _SHORTEST_RUN and isinstance(first, ir.Vector):
            first = _loop(first, steps[0], count)
        result.append(first)
        body = body[count if first is not body[0] else 1 :]
    return tuple(result)


def _steps(a: ir.Statement, b: ir.Statement) -> list[int]:
    """How far the scalar and each operand move from `a` to `b`. It is empty if anything else differs."""
    if not (isinstance(a, ir.Vector) and isinstance(b, ir.Vector)):
        return []
    pairs = list(zip((a.dst, *a.sources), (b.dst, *b.sources), strict=False))
    steps = [later.address.offset - earlier.address.offset for earlier, later in pairs]
    is_whole = all(isinstance(each.scalar, float) and each.scalar.is_integer() for each in (a, b))
    is_alike = (a.op, a.repeats, a.mask) == (b.op, b.repeats, b.mask) and (is_whole or a.scalar == b.scalar)
    for (earlier, later), step in zip(pairs, steps, strict=True):
        is_alike &= isinstance(step, int) and replace(earlier, address=earlier.address.plus(step)) == later
    return [int(b.scalar - a.scalar) if is_whole else 0, *steps] if is_alike else []  # type: ignore[operator, arg-type, list-item]


def _loop(first: ir.Vector, steps: list[int], count: int) -> ir.Loop:
    index = Expr("variable", name="run")
    operands = zip((first.dst, *first.sources), steps[1:], strict=True)
    dst, *sources = (replace(operand, address=operand.address.plus(index * step)) for operand, step in operands)
    scalar = index * steps[0] + int(first.scalar) if steps[0] and isinstance(first.scalar, float) else first.scalar
    return ir.Loop((replace(first, dst=dst, sources=tuple(sources), scalar=scalar),), index, count)
