"""Read a temperature off a reference: the rate at which its results straighten out as one input grows."""

import numpy as np

from veritune.checking.fitting import right_values
from veritune.checking.rows import Batch, chunks, dense_labels, has_sums, take
from veritune.checking.samples import Draw
from veritune.lang.operations import Extent
from veritune.workloads.workload import Workload

_LADDER = 2.0 ** np.arange(-7, 12, 0.5)
_STRAIGHT = 1e-13  # of the results' size; float64's own rounding lies below it
_TAIL, _SETTLED = 1e-2, 1e-6  # of the sharpest bend
_EXPONENTIAL = 16  # from one rung to the next, a power of the input falls by less
_NEAR_ONE = 1.25  # a factor such as log p in the tail bends the reading by up to this


def sharpnesses(workload: Workload) -> dict[str, float | None]:
    """For each input that the results are not linear in: one over its temperature, or None if it has no such tail."""
    if not workload.op.arguments:
        return {}
    row = Draw(workload, np.random.default_rng(0), 1).inputs()
    found: dict[str, float | None] = {}
    for name, argument in workload.op.arguments.items():
        if argument.role == "labels" or Extent.ROWS not in argument.extent:
            continue
        curves = [bends for sign in (1, -1) for bends in _bends(workload, row, name, sign * _LADDER) if bends.any()]
        rates = [rate for rate in map(_rate, curves) if rate]
        if rates:  # a result may be a power of 1 - p, which only falls faster
            found[name] = 1.0 if 1 / _NEAR_ONE < min(rates) < _NEAR_ONE else min(rates)
        elif curves or argument.role == "logits":
            found[name] = None
    return found


def _bends(workload: Workload, row: Batch, name: str, ladder: np.ndarray) -> list[np.ndarray]:
    """Take one unlabelled class up the ladder, with the others at 0. For each output, say how its slope changes."""
    labels = workload.op.labels
    place = int(dense_labels(workload, row[labels]).argmin()) if labels else 0
    parts = []
    for rungs in chunks(len(ladder), 2**30 if has_sums(workload) else workload.classes):  # a sum takes a call a row
        batch = take(workload, row, np.zeros(len(ladder[rungs]), int))
        batch[name] = np.zeros(batch[name].shape)
        batch[name].reshape(len(batch[name]), -1)[:, place % batch[name][0].size] = ladder[rungs]
        results = [value.reshape(len(batch[name]), -1) for value in right_values(workload, batch)]
        parts.append([value[:, [place % value.shape[1], (place + 1) % value.shape[1]]] for value in results])
    found = []
    for pieces in zip(*parts, strict=True):
        curve, steps = np.concatenate(pieces), np.abs(np.diff(ladder))[:, None]
        with np.errstate(all="ignore"):
            bends = np.abs(np.diff(np.diff(curve, axis=0) / steps, axis=0)) * steps[:-1]
            found.append(np.where(bends > _STRAIGHT * np.abs(curve[2:]), bends, 0).max(axis=1))
    return found


def _rate(bends: np.ndarray) -> float | None:
    """How fast the bends die away, if they do so exponentially. A kink just stops, and a growing result never does."""
    last = np.flatnonzero(bends > _SETTLED * bends.max())[-1]
    if last == len(bends) - 1 or not np.isfinite(bends.max()) or bends[last] > _TAIL * bends.max():
        return None
    fall = bends[last] / max(bends[last + 1], _STRAIGHT * bends.max())
    return float(np.log(fall) / (_LADDER[last + 1] - _LADDER[last])) if fall > _EXPONENTIAL else None
