"""Find inputs that take each branch of a program, also one that no drawn row would, and that lie at its thresholds.

All branches are searched for in one batch, where each has rows of its own. So the time is linear in the graph.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from veritune.checking.domain import largest
from veritune.checking.expected import is_usable
from veritune.checking.interpreter import Interpreter, NodeValues
from veritune.checking.mutation import mutated
from veritune.checking.rows import Batch, any_in_row, finite_rows, has_rows, joined, row_count, rows_within, take
from veritune.checking.samples import Draw
from veritune.checking.tolerance import Tolerance
from veritune.lang.graph import Value
from veritune.lang.operations import COMPARISONS, OPERATIONS, Extent

# A branch "shows" in a row if it changes a result there by more than this many tolerances.
_VISIBLE_EFFECT = 20.0
_RARE = 0.1  # a branch that shows in more of the drawn rows than this needs no rows of its own
_ROWS_PER_BRANCH = 4
_PARENTS, _MOST_CHILDREN = 8, 256  # of each branch; its search ends once it shows in all its parents
_GENERATIONS = 60  # for each branch
_BATCH_ELEMENTS, _SEARCH_ELEMENTS = 2**15, 2**22  # in one run of the graph, and in all of them together
_LIMITS = {"labels": 1e3, "value": 1e9}  # the largest size that a mutation may give an input of each role
_NEAR_A_CONSTANT = (2, -2, 1, -1, 0.5, -0.5)  # factors
_MOST_CLASS_VALUES = 120  # that are tried
_PAIRS, _BISECTED_ELEMENTS = 192, 2**18  # for all thresholds together
_FEWEST_PAIRS = 8  # for each, as far as the elements allow
_HALVINGS = 9
_MODERATE = 30.0
_CLEARANCE = 1e-4  # any nearer to a threshold, and rounding might decide the branch


@dataclass(frozen=True)
class Branch:
    """One outcome of a comparison, a maximum or a minimum. The last two count as `a < b`."""

    node: Value
    outcome: bool

    @property
    def gives_second(self) -> bool:
        """Whether a maximum or a minimum gives its second argument."""
        return self.outcome == (self.node.op == "maximum")

    def taken(self, values: NodeValues, rows: slice = slice(None)) -> np.ndarray:
        a, b = self.operands(values, rows)
        outcome = OPERATIONS[self.node.op].meaning(a, b) if self.node.op in COMPARISONS else a < b
        return np.asarray(((outcome == self.outcome) & ~np.isnan(a) & ~np.isnan(b)).any(axis=1))

    def distance(self, values: NodeValues, rows: slice = slice(None)) -> np.ndarray:
        """How far each row is from taking it."""
        gaps = np.abs(np.subtract(*self.operands(values, rows)))
        return np.where(self.taken(values, rows), 0, np.fmin.reduce(gaps, axis=1, initial=np.inf))

    def operands(self, values: NodeValues, rows: slice) -> list[np.ndarray]:
        return [values[arg][rows] if Extent.ROWS in arg.extent else values[arg] for arg in self.node.args]


Spans = dict[Branch, slice]  # each branch's own rows of a batch


def untaken(interpreter: Interpreter, batches: Iterable[Batch]) -> list[Branch]:
    """The branches that no row of these batches takes."""
    left = _branches_of(interpreter)
    for batch in batches:
        if not left:
            break
        values = interpreter.run(batch)
        left = [branch for branch in left if not branch.taken(values).any()]
    return left


@np.errstate(all="ignore")
def aimed_rows(interpreter: Interpreter, draw: Draw) -> list[Batch]:
    """Return single rows that cover a graph's branches."""
    return _rare_branch_rows(interpreter, draw) + _threshold_rows(interpreter, draw)


@np.errstate(over="ignore")
def per_class_values(interpreter: Interpreter, draw: Draw, found: Sequence[Batch]) -> list[tuple[str, float]]:
    """Look near the program's constants for values of per-class inputs that take a branch which no row takes."""
    free = [name for name in draw.per_class if draw.workload.op.arguments[name].sample is None]
    if not free:
        return []
    left = untaken(interpreter, [joined(draw.workload, [draw.inputs(), *found])])
    batch = draw.typical(_ROWS_PER_BRANCH).inputs()
    tries = itertools.product(_NEAR_A_CONSTANT, interpreter.constants, free)
    values = []
    for factor, constant, name in itertools.islice(tries, _MOST_CLASS_VALUES if left else 0):
        tried = batch | {name: np.full_like(batch[name], constant * factor)}
        runs = [interpreter.run(tried, dtype) for dtype in (np.float32, np.float64)]
        still_left = [branch for branch in left if not all(branch.taken(run).any() for run in runs)]
        if still_left != left and is_usable(draw, tried).all():
            left = still_left
            values.append((name, constant * factor))
    return values


def _rare_branch_rows(interpreter: Interpreter, draw: Draw) -> list[Batch]:
    """Return single rows that take the branches that seldom change a result.

    It is an evolutionary search from the rows of `draw`, which keeps for each branch those that come nearest to it.
    """
    workload, rng = draw.workload, draw.rng
    waiting = [branch for branch in _branches_of(interpreter) if Extent.ROWS in branch.node.extent]
    # The samplers of a fused function aim at its thresholds, and most of its branches are the guards that we add.
    is_fused = workload.op.from_pytorch and not workload.op.traced_by_pytorch  # only a TorchOp is traced anew
    if not waiting or is_fused or workload.classes > _BATCH_ELEMENTS:
        return []
    values = interpreter.run(pilot := draw.inputs())
    taken_shares = {branch: branch.taken(values).mean() for branch in waiting}
    parents = {}
    for branch in waiting:
        distance = np.where(finite_rows(workload, pilot), branch.distance(values), np.inf)
        parents[branch] = take(workload, pilot, np.lexsort((rng.random(draw.rows), distance))[:_PARENTS])
    at_once, budget = max(1, _BATCH_ELEMENTS // workload.classes // _PARENTS), _SEARCH_ELEMENTS
    generations = dict.fromkeys(waiting, 0)
    while waiting and budget > 0:
        active, waiting = waiting[:at_once], waiting[at_once:]
        size = rows_within(_BATCH_ELEMENTS // len(active), workload.classes, fewest=_PARENTS, most=_MOST_CHILDREN)
        budget -= len(active) * size * workload.classes
        survivors = _generation(interpreter, draw, {branch: parents[branch] for branch in active}, size)
        for branch, (best, shows) in survivors.items():
            parents[branch] = best
            generations[branch] += 1
            if generations[branch] == 1 and taken_shares[branch] * shows.mean() > _RARE:
                del generations[branch]
            elif shows.sum() < _PARENTS and generations[branch] < _GENERATIONS:
                waiting.append(branch)
    rare = [branch for branch, count in generations.items() if count]
    groups = ({branch: parents[branch] for branch in rare[at : at + at_once]} for at in range(0, len(rare), at_once))
    return _in_turns(rows for group in groups for rows in _confirmed(interpreter, draw, group))


def _generation(
    interpreter: Interpreter, draw: Draw, parents: dict[Branch, Batch], size: int
) -> dict[Branch, tuple[Batch, np.ndarray]]:
    """Give each branch `size` children. Return its best rows, and whether it shows in each of all that it had."""
    workload, count = draw.workload, min(_PARENTS, draw.rows)
    all_parents = joined(workload, list(parents.values()))
    own_parents = np.arange(len(parents) * count).reshape(-1, count)
    chosen = np.take_along_axis(own_parents, draw.rng.integers(count, size=(len(parents), size)), axis=1)
    children = mutated(draw, take(workload, all_parents, chosen.ravel()), _LIMITS, interpreter.constants)
    own_children = own_parents.size + np.arange(chosen.size).reshape(chosen.shape)
    batch = take(workload, joined(workload, [all_parents, children]), np.hstack([own_parents, own_children]).ravel())
    spans, values = _spans_of(dict.fromkeys(parents, count + size)), interpreter.run(batch)
    effects, is_finite = _effects(interpreter, batch, spans, values), finite_rows(workload, batch)
    survivors = {}
    for branch, rows in spans.items():
        distance = np.where(is_finite[rows], branch.distance(values, rows), np.inf)
        best = rows.start + np.lexsort((draw.rng.random(count + size), -effects[rows], distance))[:count]
        survivors[branch] = take(workload, batch, best), effects[rows] > _VISIBLE_EFFECT
    return survivors


def _effects(interpreter: Interpreter, batch: Batch, spans: Spans, values: NodeValues) -> np.ndarray:
    """For each row, by how many tolerances its own branch changes its results. 0 where those overflow."""

    def never_taken(node: Value, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        result = OPERATIONS[node.op].meaning(a, b)
        for branch in (Branch(node, True), Branch(node, False)):
            if rows := spans.get(branch):
                other = np.broadcast_to(a if branch.gives_second else b, result.shape)[rows]
                result[rows] = not branch.outcome if node.op in COMPARISONS else other
        return result

    without = interpreter.run(batch, overrides={branch.node: partial(never_taken, branch.node) for branch in spans})
    is_judged, effects = _own_branch_taken(spans, values), np.zeros(1)
    for root, tensor in zip(interpreter.roots, interpreter.workload.signature.outputs, strict=True):
        smaller = np.fmin(np.abs(values[root]), np.abs(without[root]))
        shares = np.abs(values[root] - without[root]) / Tolerance().least(smaller, tensor.dtype)
        shares = np.where(np.isnan(shares), _VISIBLE_EFFECT * ~np.isnan(smaller), shares)
        effects = np.maximum(effects, shares.max(axis=1))
        is_judged &= ~(smaller > largest(tensor.dtype)).any(axis=1)
    return np.where(is_judged, effects, 0)


def _confirmed(interpreter: Interpreter, draw: Draw, best: dict[Branch, Batch]) -> list[list[Batch]]:
    """For each branch, the first of its rows that a check can use, and where no rounding decides that it is taken."""
    workload = draw.workload
    batch = joined(workload, list(best.values()))
    spans = _spans_of({branch: row_count(workload, rows) for branch, rows in best.items()})
    is_good = is_usable(draw, batch)
    for dtype in (np.float32, np.float64):
        is_good &= _own_branch_taken(spans, interpreter.run(batch, dtype))
    places = [rows.start + np.flatnonzero(is_good[rows])[:_ROWS_PER_BRANCH] for rows in spans.values()]
    return [[take(workload, batch, [row]) for row in rows] for rows in places]


def _threshold_rows(interpreter: Interpreter, draw: Draw) -> list[Batch]:
    """Find rows on both sides of each threshold, where a series or a fit is at its worst.

    It bisects the way from rows that take a branch to rows that do not. Each keeps the labels that it began with.
    """
    workload, arguments = draw.workload, draw.workload.op.arguments
    nodes = [node for node in interpreter.nodes if node.op in ("less", "less_equal") and Extent.ROWS in node.extent]
    unsampled = [t.name for t in workload.signature.inputs if has_rows(t) and arguments[t.name].sample is None]
    moved = [name for name in unsampled if arguments[name].role != "labels"]
    if not nodes or not moved:
        return []
    values, is_moderate = interpreter.run(pilot := draw.inputs()), np.ones(draw.rows, bool)
    for name in moved:
        is_moderate &= ~any_in_row(~(np.abs(pilot[name].astype(np.float32)) < _MODERATE))
    room, starts, ends = _BISECTED_ELEMENTS // workload.classes, {}, list[int]()
    pairs = min(max(_FEWEST_PAIRS, _PAIRS // len(nodes)), max(1, room // len(nodes)))
    for branch in (Branch(node, True) for node in nodes):
        inside, outside = (np.flatnonzero(is_moderate & (branch.taken(values) == side)) for side in (True, False))
        if len(inside) and len(outside) and len(ends) < room:
            starts[branch] = inside[:pairs]
            ends += draw.rng.choice(outside, len(starts[branch])).tolist()
    if not ends:
        return []
    spans = _spans_of({branch: len(rows) for branch, rows in starts.items()})
    start, end = take(workload, pilot, np.concatenate(list(starts.values()))), take(workload, pilot, ends)

    def along(shares: np.ndarray) -> Batch:
        kept = {name: start[name].copy() for name in unsampled}
        for name in moved:
            first, last = start[name].astype(np.float64), end[name].astype(np.float64)
            kept[name][...] = (first.T + shares * (last - first).T).T
        return replace(draw, rows=len(ends)).inputs(kept)

    low, high = np.zeros(len(ends)), np.ones(len(ends))
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        still_taken = _own_branch_taken(spans, interpreter.run(along(middle)))
        low, high = np.where(still_taken, middle, low), np.where(still_taken, high, middle)
    found = []
    for batch in (along(low), along(high)):
        exact = interpreter.run(batch, np.float64)
        for branch, rows in spans.items():
            a, b = branch.operands(exact, rows)
            is_clear = (np.abs(a - b) > _CLEARANCE * (1 + np.abs(a) + np.abs(b))).all(axis=1)
            found.append([take(workload, batch, [row]) for row in rows.start + np.flatnonzero(is_clear)])
    return _in_turns(found)


def _branches_of(interpreter: Interpreter) -> list[Branch]:
    return [Branch(node, outcome) for node in filter(_is_a_choice, interpreter.nodes) for outcome in (True, False)]


def _spans_of(sizes: dict[Branch, int]) -> Spans:
    ends = itertools.accumulate(sizes.values())
    return {branch: slice(end - size, end) for (branch, size), end in zip(sizes.items(), ends, strict=True)}


def _own_branch_taken(spans: Spans, values: NodeValues) -> np.ndarray:
    """Whether each row takes the branch that it belongs to."""
    return np.concatenate([branch.taken(values, rows) for branch, rows in spans.items()])


def _in_turns(groups: Iterable[Sequence[Batch]]) -> list[Batch]:
    """The first row of every group, then the second: a small workload may have no room for all."""
    return [row for turn in itertools.zip_longest(*groups) for row in turn if row is not None]


def _is_a_choice(node: Value) -> bool:
    match node:
        case Value("equal", (Value("mul", (_, zero)), _)) if zero.is_constant(0):
            return False  # it asks whether a value is finite, which is the domain's to decide
    return node.op in (*COMPARISONS, "maximum", "minimum") and bool(node.extent) and node.args[0] is not node.args[1]
