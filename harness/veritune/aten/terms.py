"""Steps before they have names, and the doubts under which they would differ from PyTorch's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from veritune.aten.shapes import (
    SCALAR,
    Kind,
    Shape,
    Size,
)
from veritune.aten.steps import Operand, Step

LARGEST_EXACT = 2.0**24


@dataclass(eq=False)
class Term:
    """A step before it has a name. An `input` is the tensor of `node`, expanded to `shape` if there is one.

    Where one of `doubts` is not 0, the step differs from PyTorch's: an id is out of range, or an integer is large.
    """

    op: str
    operands: Sequence["Term | float | None"] = ()
    options: dict[str, Any] = field(default_factory=dict)
    node: fx.Node | None = None
    kind: Kind = SCALAR
    shape: Shape | None = None
    doubts: list["Term"] = field(default_factory=list)


Lifted = Term | float


def reachable(roots: Sequence[Lifted | None]) -> list[Term]:
    """Operands first."""
    seen: dict[Term, None] = {}

    def visit(term: Lifted | None) -> None:
        if isinstance(term, Term) and term not in seen:
            for operand in term.operands:
                visit(operand)
            seen[term] = None

    for root in roots:
        visit(root)
    return list(seen)


def as_steps(roots: Sequence[Lifted], inputs: dict[Term, str], sizes: dict[Size, int]) -> tuple[list[Step], list[str]]:
    """Return the steps, without repeats, and each root's name. `sizes` has the value of a width that is a symbol."""
    names, steps = dict(inputs), dict[str, Step]()
    named = [root if isinstance(root, Term) else Term("detach", [root]) for root in roots]

    def number(value: Any) -> Any:
        return sizes.get(value) or int(value) if hasattr(value, "free_symbols") else value

    for term in reachable(named):
        if term not in names:
            operands: tuple[Operand, ...] = tuple(names[x] if isinstance(x, Term) else number(x) for x in term.operands)
            options = {key: number(value) for key, value in term.options.items()}
            step = Step(f"t{len(steps)}", term.op, operands, options)
            names[term] = steps.setdefault(repr(step[1:]), step).name
    return list(steps.values()), [names[root] for root in named]


def is_small(x: Lifted) -> bool:
    return not isinstance(x, Term) or x.op in ("class_index", "argmax", "argmin", "eq", "ne", "lt", "le", "gt", "ge")


def outside(x: Lifted, low: float, high: float) -> Term:
    """The ends of float32's exact integers count as outside, since a larger one may have been rounded to them."""
    margin = float(high == LARGEST_EXACT)
    return Term("logical_not", [Term("logical_and", [Term("ge", [x, low + margin]), Term("le", [x, high - margin])])])


def no_class(ids: Lifted, width: Size) -> Term:
    return Term("logical_or", [Term("lt", [ids, 0.0]), Term("ge", [ids, width])])


def guarded(term: Term, dtype: torch.dtype) -> Term:
    limits = torch.iinfo(dtype)
    term.doubts.append(outside(term, max(float(limits.min), -LARGEST_EXACT), min(float(limits.max), LARGEST_EXACT)))
    return term
