"""Take a lowered kernel to one that can be printed as CCE."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel import memory
from veritune.targets.ascend.kernel.numbers import Expr, Number, substituted
from veritune.targets.ascend.kernel.pipeline import pipelined
from veritune.targets.ascend.kernel.records import (
    Barrier,
    Body,
    Compound,
    Define,
    KernelIR,
    Loop,
    ScalarLoad,
    SetMask,
    Statement,
    Vector,
    walk,
    with_numbers,
)
from veritune.targets.ascend.kernel.sync import joined_slots, synchronised


def finished(kernel: KernelIR, chip: Chip, prefetch: bool) -> KernelIR:
    kernel = memory.place(kernel, int(chip.constants["ub_bytes"]))
    locations = joined_slots(kernel.body, kernel.locations, chip.rules["events"])
    body = synchronised(pipelined(kernel.body, locations, prefetch), locations, chip.rules["events"])
    return replace(kernel, body=(*with_definitions(with_masks(body)), Barrier("ALL")))


def with_masks(body: Body, outer: int | None = None) -> Body:
    """Set the mask wherever it changes. The body finds it as `outer`, and leaves it so."""
    result: list[Statement] = []
    current = outer
    for statement in body:
        masks = {part.mask for part in walk([statement]) if isinstance(part, Vector)}
        wanted = current if not masks else masks.pop() if len(masks) == 1 else None
        if wanted != current:
            result.append(SetMask(current := wanted))
        result.append(
            replace(statement, body=with_masks(statement.body, current))
            if isinstance(statement, Compound)
            else statement
        )
    return tuple(result) if current == outer else (*result, SetMask(outer))


def with_definitions(body: Body) -> Body:
    """Compute each named number once, before its first use and outside the loops that it does not depend on."""
    return _defined(body, {}, itertools.count())


def _defined(body: Body, outer: dict[Expr, Number], serials: Iterator[int]) -> Body:
    """`outer` has the variable that stands for each named number in scope, and for each other variable, itself."""
    result: list[Statement] = []
    scope = dict(outer)
    for statement in body:
        for number in statement.expressions:
            is_new = number.op == "named" and number not in scope
            if is_new and all(part in scope for part in number.parts if part.op == "variable"):
                variable = Expr("variable", name=f"{number.name}_{next(serials)}")
                result.append(Define(variable, substituted(number.args[0], scope)))
                scope[number] = variable
        changed = with_numbers(statement, lambda number: substituted(number, scope))
        if isinstance(statement, ScalarLoad):
            scope[statement.variable] = statement.variable
        elif isinstance(statement, Compound):
            inner = scope | {statement.index: statement.index} if isinstance(statement, Loop) else scope
            changed = replace(changed, body=_defined(statement.body, inner, serials))
        result.append(changed)
    return tuple(result)
