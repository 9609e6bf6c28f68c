"""Reorder a tile's independent instructions so that they share barriers. This is list scheduling by levels."""

from dataclasses import replace

from veritune.targets.ascend.kernel.records import Body, Buffer, Compound, Group, Loop, Phase, Statement, Vector, walk


def reordered(body: Body, order: str) -> Body:
    """Run each instruction as "early" or as "late" as its operands allow. That may take more UB than as "written"."""
    if order == "written":
        return body
    result: list[Statement] = []
    run: list[Statement] = []
    for statement in (*body, None):
        if statement and _can_move(statement):
            run.append(statement)
            continue
        result += _by_level(run) if order == "early" else _by_level(run[::-1])[::-1]
        run = []
        if isinstance(statement, Loop | Phase):
            result.append(replace(statement, body=reordered(statement.body, order)))
        elif statement:
            result.append(statement)
    return _with_loads_by_need(tuple(result))


def _with_loads_by_need(body: Body) -> Body:
    """Load first what is computed on first. A load stage that does more than load stays as it is."""
    match body:
        case (Phase(kind="load") as loads, compute, *rest) if all(use.pipe == "MTE2" for use in loads.accesses):
            needed = [use.buffer for use in (*compute.accesses, *loads.accesses)]
            by_need = sorted(loads.body, key=lambda load: min(needed.index(use.buffer) for use in load.accesses))
            return (replace(loads, body=tuple(by_need)), compute, *rest)
    return body


def _can_move(statement: Statement) -> bool:
    """What involves another pipe or the mask stays where it is, and nothing passes it."""
    is_single = isinstance(statement, Group) or not isinstance(statement, Compound)
    is_masked = any(isinstance(part, Vector) and part.mask is not None for part in walk([statement]))
    return is_single and not is_masked and {use.pipe for use in statement.accesses} == {"V"}


def _by_level(run: list[Statement]) -> list[Statement]:
    """An instruction's level is one more than that of the last which it depends on. Each level needs one barrier."""
    levels: dict[Statement, int] = {}
    written: dict[Buffer, int] = {}
    touched: dict[Buffer, int] = {}
    for statement in run:
        level = 1 + max((touched if use.writes else written).get(use.buffer, 0) for use in statement.accesses)
        levels[statement] = level
        for use in statement.accesses:
            touched[use.buffer] = max(level, touched.get(use.buffer, 0))
            if use.writes:
                written[use.buffer] = level
    return sorted(run, key=levels.__getitem__)
