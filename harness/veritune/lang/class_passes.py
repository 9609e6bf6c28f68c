"""Order a graph's row reductions into passes along the classes."""

from collections.abc import Sequence
from dataclasses import dataclass

from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import CONDITION, REDUCTIONS, Extent


@dataclass(frozen=True)
class ClassPass:
    """One pass along a row's classes, with everything that can be computed once the earlier passes are done."""

    reductions: list[Value]
    outputs: dict[str, Value]

    @property
    def roots(self) -> list[Value]:
        return [*(value.args[0] for value in self.reductions), *self.outputs.values()]


def class_passes(outputs: dict[str, Value], known: Sequence[Value] = ()) -> list[ClassPass]:
    """Group the reductions, other than those already `known`, and the full-sized outputs into the fewest passes."""
    depth: dict[Value, int] = {}
    for value in topological_order(outputs.values(), stop=lambda value: value in known):
        below = 0 if value in known else max((depth[arg] for arg in value.args), default=0)
        depth[value] = below + (value.op in REDUCTIONS and value not in known)
    found = [
        ClassPass(
            [value for value in depth if value.op in REDUCTIONS and depth[value] == level + 1],
            {name: value for name, value in outputs.items() if value.extent == Extent.FULL and depth[value] == level},
        )
        for level in range(max(depth.values()) + 1)
    ]
    return [each for each in found if each.roots]


def per_class(roots: Sequence[Value], free: Sequence[Value] = ()) -> list[Value]:
    """Return the values that vary along the classes and that `roots` need, given those in `free`."""
    needed = topological_order(roots, stop=lambda value: Extent.CLASSES not in value.extent or value in free)
    return [value for value in needed if Extent.CLASSES in value.extent and value not in free]


def per_row_operands(roots: Sequence[Value], free: Sequence[Value] = ()) -> list[Value]:
    """Return the per-row numbers that a pass along the classes takes in. It compares them for itself."""
    operands = [arg for value in per_class(roots, free) for arg in value.args]
    numbers = [part for arg in operands for part in (arg.args if arg.type == CONDITION else [arg])]
    return [value for value in dict.fromkeys(numbers) if value.extent == Extent.ROWS]
