"""Find rows that take each branch of a program, also a branch that no drawn row would."""

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from veritune.checking.breeding import Breeder
from veritune.checking.domain import largest
from veritune.checking.fitting import expect, finite_rows, holds, is_skipped
from veritune.checking.interpreter import Interpreter
from veritune.checking.rows import Batch, joined, row_count, take
from veritune.checking.samples import Draw
from veritune.checking.tolerance import Tolerance
from veritune.lang.graph import Value
from veritune.lang.operations import COMPARISONS, Extent

_RARE = 0.1  # a branch that shows in more of the drawn rows than this needs no rows of its own
_PLAIN_TO_SEE = 20.0  # tolerances
_WITNESSES = 4
_GENERATIONS = 60
_SEARCH_ELEMENTS = 2**19  # in all the generations of one search
_LIMITS = {"labels": 1e3, "value": 1e9}
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "less": "<", "less_equal": "<=", "equal": "=="}


@dataclass(frozen=True)
class Branch:
    """One outcome of a comparison, a maximum or a minimum. The last two count as `a < b`."""

    node: Value
    holds: bool

    def __str__(self) -> str:
        if self.node.op in COMPARISONS:
            return f"{_text(self.node)} is {'true' if self.holds else 'false'}"
        takes_second = self.holds == (self.node.op == "maximum")
        return f"{_text(self.node)} gives its {'second' if takes_second else 'first'} argument"

    def taken(self, values: dict[Value, Any], rows: int) -> np.ndarray:
        a, b = (values[arg] for arg in self.node.args)
        outcome = values[self.node] if self.node.op in COMPARISONS else a < b
        return np.broadcast_to(np.atleast_2d((outcome == self.holds) & ~np.isnan(a) & ~np.isnan(b)).any(axis=1), rows)

    def distance(self, values: dict[Value, Any], rows: int) -> np.ndarray:
        """How far each row is from taking it."""
        a, b = (values[arg] for arg in self.node.args)
        with np.errstate(all="ignore"):
            gaps = np.nan_to_num(np.abs(np.atleast_2d(a - b)), nan=np.inf)
        return np.where(self.taken(values, rows), 0, gaps.min(axis=1))

    def never(self) -> dict[Value, Callable[..., Any]]:
        """The overrides that make a program go the other way."""
        if self.node.op in COMPARISONS:
            return {self.node: lambda a, b: np.full(np.broadcast(a, b).shape, not self.holds)}
        other = 0 if self.holds == (self.node.op == "maximum") else 1
        return {self.node: lambda *args: np.broadcast_arrays(*args)[other]}


class BranchSearch:
    """`draw` gives the hard rows to start from, and `per_class` the inputs that they share."""

    def __init__(self, interpreter: Interpreter, draw: Draw, per_class: Batch, skipped: Collection[str]) -> None:
        self.draw, self.per_class, self.skipped = draw, per_class, skipped
        self.workload, self.interpreter = draw.workload, interpreter
        nodes = self.interpreter.nodes
        self.branches = [Branch(node, side) for node in filter(_is_a_choice, nodes) for side in (True, False)]
        self.breeder = Breeder(draw, per_class, interpreter.constants, _LIMITS)

    def run(self) -> tuple[list[Batch], list[Branch]]:
        """Return single rows that take the rare branches, and the branches for which none was found."""
        op = self.workload.op
        # The samplers of a fused function aim at its thresholds, and most branches are the guards that we add.
        if not self.branches or (op.from_pytorch and not op.traced_by_pytorch):
            return [], []
        pilot = self.draw.inputs(self.per_class)
        values = self.interpreter.run(pilot)
        found: list[list[Batch]] = []
        untaken = []
        for branch in self.branches:
            if np.mean(self._effect(branch, pilot, values) > _PLAIN_TO_SEE) > _RARE:
                continue
            rows = self._witnesses(branch, self._search(branch, pilot, values)) or self._witnesses(branch, pilot)
            found.append(rows)
            if not rows and not branch.taken(values, self.draw.rows).any():
                untaken.append(branch)
        # One for each branch comes first, in case a small workload has no room for all.
        return [rows[turn] for turn in range(_WITNESSES) for rows in found if turn < len(rows)], untaken

    def per_class_value(self, branch: Branch) -> tuple[str, float] | None:
        """Look near the program's constants for a value of a per-class input that takes the branch."""
        workload = self.workload
        batch = replace(self.draw, rows=4, hard=False).inputs(self.per_class)
        free = [name for name in self.per_class if workload.op.arguments[name].sample is None]
        for name, constant, factor in itertools.product(free, self.interpreter.constants, (2, -2, 0.5, -0.5, 1, -1)):
            with np.errstate(over="ignore"):
                tried = batch | {name: np.full_like(batch[name], constant * factor)}
            taken = [branch.taken(self.interpreter.run(tried, dtype), 4).any() for dtype in (np.float32, np.float64)]
            if all(taken) and holds(self.draw, tried, expect(workload, tried)).all():
                return name, constant * factor
        return None

    def _effect(self, branch: Branch, batch: Batch, values: dict[Value, Any]) -> np.ndarray:
        """For each row, by how many tolerances the branch changes its results. 0 where those overflow."""
        taken = branch.taken(values, row_count(self.workload, batch))
        effect = np.zeros(len(taken))
        if not taken.any():
            return effect
        without = self.interpreter.run(batch, overrides=branch.never())
        for root, tensor in zip(self.interpreter.roots, self.workload.signature.outputs, strict=True):
            with np.errstate(all="ignore"):
                smaller = np.fmin(np.abs(values[root]), np.abs(without[root]))
                shares = np.abs(values[root] - without[root]) / Tolerance().least(smaller, tensor.dtype)
            shares = np.where(np.isnan(shares), _PLAIN_TO_SEE * ~np.isnan(smaller), shares)
            effect = np.maximum(effect, shares.max(axis=1))
            taken = taken & ~(smaller > largest(tensor.dtype)).any(axis=1)
        return np.where(taken, effect, 0)

    def _witnesses(self, branch: Branch, batch: Batch) -> list[Batch]:
        workload, rows = self.workload, row_count(self.workload, batch)
        values, exact = self.interpreter.run(batch), self.interpreter.run(batch, np.float64)
        usable = branch.taken(values, rows) & branch.taken(exact, rows)  # or else rounding decides, and either is right
        if not usable.any():
            return []
        effect = np.minimum(self._effect(branch, batch, values)[usable], _PLAIN_TO_SEE)
        batch = take(workload, batch, usable)
        fits = holds(self.draw, batch, expect(workload, batch))
        fits &= ~is_skipped(workload, batch, self.skipped)
        best = [row for row in np.argsort(-effect, kind="stable") if fits[row]]
        return [take(workload, batch, [row]) for row in best[:_WITNESSES]]

    def _search(self, branch: Branch, pilot: Batch, values: dict[Value, Any]) -> Batch:
        """Breed rows: keep those that come nearest, and add changed copies of them, until the branch shows in some."""
        workload, rng = self.workload, self.draw.rng
        size = int(np.clip(_SEARCH_ELEMENTS // _GENERATIONS // workload.classes, 8, 256))
        batch = pilot
        for _ in range(min(_GENERATIONS, _SEARCH_ELEMENTS // (size * workload.classes))):
            effect = self._effect(branch, batch, values)
            if np.count_nonzero(effect > _PLAIN_TO_SEE) >= 2 * _WITNESSES:
                break
            distance = np.where(finite_rows(workload, batch), branch.distance(values, len(effect)), np.inf)
            nearest = np.lexsort((rng.random(len(effect)), -effect, distance))[: max(2, size // 8)]
            parents = take(workload, batch, nearest)
            children = self.breeder.children(take(workload, parents, rng.integers(len(nearest), size=size)))
            batch = joined(workload, [parents, children])
            values = self.interpreter.run(batch)
        return batch


def _is_a_choice(node: Value) -> bool:
    match node:
        case Value("equal", (Value("mul", (_, zero)), _)) if zero.is_constant(0):
            return False  # it asks whether a value is finite, which is the domain's to decide
    return node.op in (*COMPARISONS, "maximum", "minimum") and bool(node.extent) and node.args[0] is not node.args[1]


def _text(value: Value, depth: int = 4) -> str:
    """A node as a formula, with what lies deep inside it left out."""
    if not value.args:
        return f"{value.detail:g}" if value.extent == Extent.SCALAR else str(value.detail)
    if depth == 0:
        return "..."
    args = [_text(arg, depth - 1) for arg in value.args]
    if value.op not in _SYMBOLS:
        return f"{value.op}({', '.join(args)})"
    infix = f" {_SYMBOLS[value.op]} ".join(args)
    return infix if value.op in COMPARISONS else f"({infix})"
