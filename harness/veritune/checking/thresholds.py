"""Find rows on both sides of each threshold of a program, where a series or a fit is at its worst."""

from dataclasses import replace

import numpy as np

from veritune.checking.branches import Branch, in_turns, own_branch_taken, spans_of
from veritune.checking.interpreter import Interpreter
from veritune.checking.rows import Batch, any_in_row, has_rows, take
from veritune.checking.samples import Draw
from veritune.lang.operations import Extent

_PAIRS, _ELEMENTS = 192, 2**18  # for all thresholds together
_FEWEST_PAIRS = 8  # for each, as far as the elements allow
_HALVINGS = 9
_MODERATE = 30.0
_CLEARANCE = 1e-4  # any nearer, and rounding might decide the branch


def threshold_rows(interpreter: Interpreter, draw: Draw) -> list[Batch]:
    """Bisect the way from rows that take a branch to rows that do not. Each keeps the labels that it began with."""
    workload, arguments = draw.workload, draw.workload.op.arguments
    nodes = [node for node in interpreter.nodes if node.op in ("less", "less_equal") and Extent.ROWS in node.extent]
    unsampled = [t.name for t in workload.signature.inputs if has_rows(t) and arguments[t.name].sample is None]
    moved = [name for name in unsampled if arguments[name].role != "labels"]
    if not nodes or not moved:
        return []
    values, is_moderate = interpreter.run(pilot := draw.inputs()), np.ones(draw.rows, bool)
    for name in moved:
        is_moderate &= ~any_in_row(~(np.abs(pilot[name].astype(np.float32)) < _MODERATE))
    room, starts, ends = _ELEMENTS // workload.classes, {}, list[int]()
    pairs = min(max(_FEWEST_PAIRS, _PAIRS // len(nodes)), max(1, room // len(nodes)))
    for branch in (Branch(node, True) for node in nodes):
        inside, outside = (np.flatnonzero(is_moderate & (branch.taken(values) == side)) for side in (True, False))
        if len(inside) and len(outside) and len(ends) < room:
            starts[branch] = inside[:pairs]
            ends += draw.rng.choice(outside, len(starts[branch])).tolist()
    if not ends:
        return []
    spans = spans_of({branch: len(rows) for branch, rows in starts.items()})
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
        still_taken = own_branch_taken(spans, interpreter.run(along(middle)))
        low, high = np.where(still_taken, middle, low), np.where(still_taken, high, middle)
    found = []
    for batch in (along(low), along(high)):
        exact = interpreter.run(batch, np.float64)
        for branch, rows in spans.items():
            a, b = branch.operands(exact, rows)
            with np.errstate(all="ignore"):
                is_clear = (np.abs(a - b) > _CLEARANCE * (1 + np.abs(a) + np.abs(b))).all(axis=1)
            found.append([take(workload, batch, [row]) for row in rows.start + np.flatnonzero(is_clear)])
    return in_turns(found)
