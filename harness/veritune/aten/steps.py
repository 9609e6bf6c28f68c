"""The one form that a stretch of a PyTorch function takes: a graph of ATen operations on tables of rows and classes."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from veritune.lang.graph import topological_order


@dataclass(eq=False)
class Step:
    """One operation. Every value is a number, so a condition is 0 or 1, and what needs an axis takes the classes.

    `node` is the traced node that it came from. Where its `doubt` is not 0, the step would differ from PyTorch's.
    """

    op: str
    operands: Sequence["Step | float | None"] = ()
    options: dict[str, Any] = field(default_factory=dict)
    node: Any = None
    doubt: "Step | None" = None


def as_step(x: Step | float) -> Step:
    return x if isinstance(x, Step) else Step("detach", [x])


def in_order(roots: Iterable[Step | float | None], stop: Container[str] = ()) -> list[Step]:
    """Return the steps that `roots` need, operands first. It does not go below the operations in `stop`."""
    found = topological_order(roots, lambda x: not isinstance(x, Step) or x.op in stop, lambda step: step.operands)
    return [x for x in found if isinstance(x, Step)]


def run(
    roots: Iterable[Step], inputs: Mapping[Step, Any], apply: Callable[..., Any], number: Callable[[float], Any]
) -> dict[Step, Any]:
    """Return each step's value. `apply(step, *operands)` does one step, and `number` makes a constant."""
    values = dict(inputs)
    for step in in_order(roots):
        if step not in values:
            operands = [values[x] if isinstance(x, Step) else x if x is None else number(x) for x in step.operands]
            values[step] = apply(step, *operands)
    return values


def outside(x: Step | float, low: float, high: float) -> Step:
    """Return a step that is 1 where `x` lies outside these limits, or is NaN."""
    if low == -high:
        return Step("logical_not", [Step("le", [Step("abs", [x]), high])])
    return Step("logical_not", [Step("logical_and", [Step("ge", [x, low]), Step("le", [x, high])])])
