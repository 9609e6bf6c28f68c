"""Arrange a kernel as Ascend C has it: UB in queues and buffers, and each stage of a tile in a method of its own."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from veritune.targets.ascend.ascendc.reroll import rerolled
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel import memory
from veritune.targets.ascend.kernel import records as ir
from veritune.targets.ascend.kernel.numbers import Expr, Number
from veritune.targets.ascend.kernel.passes import with_masks
from veritune.targets.ascend.kernel.pipeline import pipelined
from veritune.targets.ascend.kernel.sync import ALL_PAIRS, synchronised

INPUT, OUTPUT, SCRATCH = "VECIN", "VECOUT", "VECCALC"
_POSITIONS = {"MTE2": INPUT, "MTE3": OUTPUT}
_MOST_REGIONS = {INPUT: 8, OUTPUT: 8, SCRATCH: 48}  # a queue holds one of 8 event ids, and a TPipe has 64 buffers


@dataclass(eq=False)
class UbRegion:
    """The bytes of UB that one `InitBuffer` hands to a `TQue` or a `TBuf`, and where each buffer lies in them."""

    position: str
    size: int
    offsets: dict[ir.Buffer, int]


@dataclass(frozen=True, eq=False)
class QueueCall(ir.Statement):
    """`AllocTensor`, `EnQue`, `DeQue` or `FreeTensor`. It keeps its order with the region's users, on no pipe."""

    name: str
    region: UbRegion

    @cached_property
    def accesses(self) -> tuple[ir.Access, ...]:
        return (ir.Access(cast(ir.Pipe, "none"), next(iter(self.region.offsets)), False),)


@dataclass(frozen=True, eq=False)
class MethodCall(ir.Statement):
    """The `body` keeps its own variables, whatever a pass makes of the `arguments` that they are given."""

    stage: str
    body: ir.Body
    arguments: tuple[Number, ...]

    @cached_property
    def accesses(self) -> tuple[ir.Access, ...]:
        return tuple(use for use in ir.Group(self.body).accesses if use.pipe != "none")


def arranged(kernel: ir.KernelIR, chip: Chip, prefetch: bool) -> tuple[list[UbRegion], ir.Body]:
    """Return the regions in the order of their addresses, and the body. Both are those of the CCE kernel."""
    kernel = memory.place(kernel, int(chip.constants["ub_bytes"]))
    regions = _regions(kernel)
    by_region = {buffer: ir.Location(at, 0) for at, region in enumerate(regions) for buffer in region.offsets}
    body = pipelined(_with_queues(rerolled(kernel.body), regions), by_region, prefetch)
    with_scalar_unit = [pair for pair in ALL_PAIRS if "S" in pair]  # the queues order the other pipes
    body = synchronised(body, kernel.locations, chip.rules["events"], with_scalar_unit)
    return regions, _with_compute(with_masks(body))


def _regions(kernel: ir.KernelIR) -> list[UbRegion]:
    """Give each slot a region that starts where it does, so that the same operands share banks."""
    moved = {use.buffer: _POSITIONS[use.pipe] for use in ir.Group(kernel.body).accesses if use.pipe in _POSITIONS}
    by_address = sorted(kernel.locations.items(), key=lambda item: item[1].address)
    slots = [dict(group) for _, group in itertools.groupby(by_address, lambda item: item[1].slot)]
    bounds = [0, *(min(at.address for at in slot.values()) for slot in slots[1:])]
    bounds.append(max(at.address + buffer.size for buffer, at in by_address))
    regions = [
        UbRegion(
            next((moved[buffer] for buffer in slot if buffer in moved), SCRATCH),
            end - start,
            {buffer: at.address - start for buffer, at in slot.items()},
        )
        for slot, (start, end) in zip(slots, itertools.pairwise(bounds), strict=True)
    ]
    for position, most in _MOST_REGIONS.items():
        while len(alike := [region for region in regions if region.position == position]) > most:
            kept, joined, *_ = sorted(alike, key=lambda region: region.size)
            kept.offsets |= {buffer: kept.size + offset for buffer, offset in joined.offsets.items()}
            kept.size += joined.size
            regions.remove(joined)
    return regions


def _with_queues(body: ir.Body, regions: Sequence[UbRegion]) -> ir.Body:
    """Make each copy a method, and hold its region over the statements that use what it moves.

    A queue has one buffer, which keeps its contents from one `AllocTensor` to the next.
    """
    statements = list(ir.without_stages(body))
    before, after = ([list[ir.Statement]() for _ in statements] for _ in range(2))
    for region in regions:
        copying = [at for at, statement in enumerate(statements) if _pipes(statement, region) & _POSITIONS.keys()]
        for start, end in itertools.pairwise([-1, *copying, len(statements)]) if copying else ():
            users = [at for at in range(start + 1, end) if _pipes(statements[at], region)]
            is_loaded = region.position == INPUT and start >= 0 and _is_copy(statements[start])
            is_stored = region.position == OUTPUT and end < len(statements) and _is_copy(statements[end])
            calls = [
                QueueCall("DeQue" if is_loaded else "AllocTensor", region),
                QueueCall("EnQue" if is_stored else "FreeTensor", region),
            ]
            sole = statements[users[0]] if len(users) == 1 and not (is_loaded or is_stored) else None
            if isinstance(sole, ir.If):  # the queue's flags are then spared where it is skipped
                statements[users[0]] = replace(sole, body=(calls[0], *sole.body, calls[1]))
            elif users:
                before[users[0]].append(calls[0])
                after[users[-1]].append(calls[1])
            elif is_loaded or is_stored:
                (after[start] if is_loaded else before[end]).extend(calls)
    result: list[ir.Statement] = []
    for opening, statement, closing in zip(before, statements, after, strict=True):
        if _is_copy(statement):
            statement = _as_method(statement, next(region for region in regions if _pipes(statement, region)))
        elif isinstance(statement, ir.Compound):
            statement = replace(statement, body=_with_queues(statement.body, regions))
        result += [*opening, statement, *closing]
    return tuple(result)


def _pipes(statement: ir.Statement, region: UbRegion) -> set[str]:
    return {use.pipe for use in statement.accesses if use.buffer in region.offsets}


def _is_copy(statement: ir.Statement) -> bool:
    return {use.pipe for use in statement.accesses} in ({"MTE2"}, {"MTE3"})


def _as_method(copy: ir.Statement, region: UbRegion) -> MethodCall:
    if region.position == INPUT:
        return _called("CopyIn", (QueueCall("AllocTensor", region), copy, QueueCall("EnQue", region)))
    return _called("CopyOut", (QueueCall("DeQue", region), copy, QueueCall("FreeTensor", region)))


def _with_compute(body: ir.Body) -> ir.Body:
    """In each innermost loop over tiles, make a method of all that lies between the opening and closing copies."""

    def has_copies(statement: ir.Statement) -> bool:
        return isinstance(statement, ir.Loop) and any(use.pipe in _POSITIONS for use in statement.accesses)

    if any(map(has_copies, body)):
        return tuple(
            replace(loop, body=_with_compute(loop.body)) if isinstance(loop, ir.Loop) and has_copies(loop) else loop
            for loop in body
        )
    first, *_, last = [at for at, statement in enumerate(body) if not _is_copy(statement)]
    return (*body[:first], _called("Compute", body[first : last + 1]), *body[last + 1 :])


def _called(stage: str, body: ir.Body) -> MethodCall:
    return MethodCall(stage, body, free_variables(body))


def free_variables(body: ir.Body) -> tuple[Expr, ...]:
    """A method's parameters are the variables that its body reads and does not bind."""
    bound = {part.index for part in ir.walk(body) if isinstance(part, ir.Loop)}
    bound |= {part.variable for part in ir.walk(body) if isinstance(part, ir.ScalarLoad)}
    return tuple(part for part in ir.expressions(body) if part.op == "variable" and part not in bound)
