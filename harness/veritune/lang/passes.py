"""Split a graph that computes with sums over the rows into plain programs, which run one after another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from veritune.lang.autodiff import resolve_gradients
from veritune.lang.graph import Value, full, leaf, node, per_row, placed, rewrite, topological_order
from veritune.lang.operations import NUMBER, Extent
from veritune.lang.program import Program
from veritune.lang.tracing import made_from

_OVER_CLASSES = {"class_sum": "sum", "class_max": "max"}
OVER_ROWS = ("column_sum", "total")
SPLITTERS = ("total", *_OVER_CLASSES)  # no lowering sees these


@dataclass(frozen=True)
class Pass:
    """An output that the op lacks is a float32 array with a value per class, which later passes take as an input.

    A pass that is not `over_rows` has a single row, and takes and gives each per-class array as that row.
    """

    program: Program
    over_rows: bool = True


def couples_rows(roots: Sequence[Value]) -> bool:
    """Whether a result needs all rows at once, unlike those that can be computed a few rows at a time, or added up."""
    if any(Extent.ROWS not in root.extent and root.op != "column_sum" for root in roots):
        return True
    return any(
        value.op == "total" or any(arg.op == "column_sum" for arg in value.args) for value in topological_order(roots)
    )


@lru_cache(maxsize=256)
def passes(program: Program) -> list[Pass]:
    """The results that have rows all come from the last pass over the rows."""
    roots = resolve_gradients(list(program.outputs.values()))
    if not couples_rows(roots) and not any(value.op in _OVER_CLASSES for value in topological_order(roots)):
        return [Pass(program)]
    results = dict(zip(program.outputs, rewrite(roots, _by_column_sums), strict=True))
    split = _Split(list(results.values()))
    by_rows = {name: value for name, value in results.items() if Extent.ROWS in value.extent}
    turns = [split.waits[value] for value in by_rows.values()] + [split.waits[value] - 1 for value in split.sums]
    last = max(turns, default=0)
    found = []
    for turn in range(last + 2):
        # In a single row, a per-class array is that row, and a single number is its per-row value.
        once = {name: value for name, value in results.items() if name not in by_rows and split.waits[value] == turn}
        outputs = {name: (full if value.extent else per_row)(split.in_one_row[value]) for name, value in once.items()}
        outputs |= {name: full(split.in_one_row[x]) for x, name in split.shared.items() if split.waits[x] == turn}
        found.append(Pass(Program(outputs, None, None, frozenset()), over_rows=False))
        outputs = {name: split.in_rows[value] for name, value in by_rows.items() if turn == last}
        outputs |= {
            name: node("column_sum", split.in_rows[value.args[0]])
            for value, name in split.sums.items()
            if split.waits[value] == turn + 1
        }
        found.append(Pass(replace(program, outputs=outputs)))
    return [each for each in found if each.program.outputs]


class _Split:
    """`waits` counts the passes over the rows that come before a value. `shared` are computed once for all rows."""

    def __init__(self, roots: Sequence[Value]) -> None:
        self.waits: dict[Value, int] = {}
        self.sums: dict[Value, str] = {}
        self.shared: dict[Value, str] = {}
        self.in_rows: dict[Value, Value] = {}
        self.in_one_row: dict[Value, Value] = {}
        self._reduced: set[Value] = set()  # what has no rows, and comes from a reduction
        for value in topological_order(roots):
            self.waits[value] = max((self.waits[arg] for arg in value.args), default=0) + (value.op == "column_sum")
            with made_from(value.origin):
                self._add(value)

    def _add(self, value: Value) -> None:
        if Extent.ROWS not in value.extent:
            self.in_one_row[value] = self._for_one_row(value)
            if value.op in ("column_sum", *_OVER_CLASSES) or not self._reduced.isdisjoint(value.args):
                self._reduced.add(value)
        if value not in self._reduced:
            self.in_rows[value] = value.with_args([self._operand(arg, value) for arg in value.args])

    def _for_one_row(self, value: Value) -> Value:
        if value.op == "column_sum":
            return leaf("input", self.sums.setdefault(value, f"summed over rows {len(self.sums)}"), Extent.FULL)
        if value.op == "input":
            return leaf("input", str(value.detail), Extent.FULL)
        args = [self.in_one_row[arg] for arg in value.args]
        if value.op in _OVER_CLASSES:
            return node(_OVER_CLASSES[value.op], full(args[0]))
        return value.with_args(args)

    def _operand(self, value: Value, user: Value) -> Value:
        if value not in self._reduced:
            return self.in_rows[value]
        if value.type != NUMBER:
            return value.with_args([self._operand(arg, user) for arg in value.args])
        name = self.sums.get(value) or self.shared.setdefault(value, f"shared by rows {len(self.shared)}")
        array = leaf("input", name, Extent.CLASSES)
        is_along_classes = Extent.CLASSES in value.extent or (Extent.CLASSES in user.extent and user.op != "placed")
        return array if is_along_classes else per_row(array)


def _by_column_sums(value: Value) -> Value | None:
    if value.op != "total":
        return None
    terms = value.args[0]
    return node("class_sum", node("column_sum", terms if terms.extent == Extent.FULL else placed({0: terms})))


def unless_ignored(ids: Value, results: Sequence[Value], ignored: float) -> list[Value]:
    """Make a row whose class id is `ignored` give 0, and add nothing to a sum."""

    def counted(value: Value) -> Value:
        return node("unless_ignored", ids, value, detail=ignored) if Extent.ROWS in value.extent else value

    summed = rewrite(results, lambda value: node(value.op, counted(*value.args)) if value.op in OVER_ROWS else None)
    return list(map(counted, summed))
