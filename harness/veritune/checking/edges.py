"""Find rows on both sides of each threshold of a program, where a series or a fit is at its worst."""

from dataclasses import replace

import numpy as np

from veritune.checking.branches import Branch
from veritune.checking.interpreter import Interpreter
from veritune.checking.rows import Batch, any_in_row, has_rows, take
from veritune.checking.samples import Draw
from veritune.lang.operations import Extent

_PAIRS = 192  # for all thresholds together
_FEWEST_PAIRS = 8
_HALVINGS = 9
_MODERATE = 30.0
_CLEARANCE = 1e-4  # any nearer, and rounding might decide the branch


def edge_rows(interpreter: Interpreter, draw: Draw, per_class: Batch) -> list[Batch]:
    """Return single rows, with those of different thresholds in turn, in case a workload has no room for all."""
    thresholds = [
        node for node in interpreter.nodes if node.op in ("less", "less_equal") and Extent.ROWS in node.extent
    ]
    if not thresholds:
        return []
    pilot, pairs = draw.inputs(per_class), max(_FEWEST_PAIRS, _PAIRS // len(thresholds))
    found = [rows for node in thresholds for rows in _both_sides(Branch(node, True), draw, pilot, interpreter, pairs)]
    return [rows[turn] for turn in range(pairs) for rows in found if turn < len(rows)]


def _both_sides(branch: Branch, draw: Draw, pilot: Batch, interpreter: Interpreter, pairs: int) -> list[list[Batch]]:
    """Bisect the way from rows that take the branch to rows that do not. Each keeps the labels that it began with."""
    workload, arguments = draw.workload, draw.workload.op.arguments
    by_row = [tensor.name for tensor in workload.signature.inputs if has_rows(tensor)]
    sampled = [name for name in by_row if arguments[name].sample is not None]
    free = [name for name in by_row if name not in sampled and arguments[name].role != "labels"]
    is_moderate = np.ones(draw.rows, bool)
    for name in free:
        is_moderate &= ~any_in_row(~(np.abs(pilot[name].astype(np.float32)) < _MODERATE))
    taken = branch.taken(interpreter.run(pilot), draw.rows)
    inside, outside = np.flatnonzero(is_moderate & taken)[:pairs], np.flatnonzero(is_moderate & ~taken)
    if len(inside) == 0 or len(outside) == 0:
        return []
    start, end = take(workload, pilot, inside), take(workload, pilot, draw.rng.choice(outside, len(inside)))

    def along(shares: np.ndarray) -> Batch:
        kept = {name: array for name, array in start.items() if name not in sampled}
        for name in free:
            first, last = start[name].astype(np.float64), end[name].astype(np.float64)
            kept[name] = (first.T + shares * (last - first).T).T.astype(start[name].dtype)
        return replace(draw, rows=len(inside)).inputs(kept)

    low, high = np.zeros(len(inside)), np.ones(len(inside))
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        still_taken = branch.taken(interpreter.run(along(middle)), len(inside))
        low, high = np.where(still_taken, middle, low), np.where(still_taken, high, middle)
    return [_clear_of_the_edge(branch, along(shares), interpreter) for shares in (low, high)]


def _clear_of_the_edge(branch: Branch, batch: Batch, interpreter: Interpreter) -> list[Batch]:
    values = interpreter.run(batch, np.float64)
    a, b = (values[arg] for arg in branch.node.args)
    with np.errstate(all="ignore"):
        is_clear = (np.abs(a - b) > _CLEARANCE * (1 + np.abs(a) + np.abs(b))).all(axis=1)
    return [take(interpreter.workload, batch, [row]) for row in np.flatnonzero(is_clear)]
