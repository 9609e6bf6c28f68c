"""Learn how an op's inputs may be moved to find an allowance: how far a sampler goes, and which are exponents."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from veritune.checking.expected import Results, right_values
from veritune.checking.interpreter import Interpreter
from veritune.checking.rows import Batch, as_batch, chunks, dense_labels, has_sums, rows_within, take
from veritune.checking.samples import Draw
from veritune.lang.operations import Extent
from veritune.workloads.workload import Workload

Bounds = tuple[float, float]
DISCRETE = (np.inf, -np.inf)  # no value lies between these, so none can be moved
_PILOT_ELEMENTS = 2**14
_FEW_VALUES = 8
_LADDER = 2.0 ** np.arange(-7, 12, 0.5)
_STRAIGHT = 1e-13  # of the results' size; float64's own rounding lies below it
_TAIL, _SETTLED = 1e-2, 1e-6  # of the sharpest bend
_EXPONENTIAL = 16  # from one rung to the next, a power of the input falls by less
_STEEPEST_FIT = 1e5  # a program cuts off its fit of a tail such as erf's, which itself falls by this much
_NEAR_ONE = 1.25  # a factor such as log p in the tail bends the reading by up to this


def sampler_bounds(workload: Workload) -> dict[str, Bounds]:
    """The lowest and the highest value of each input that the user's own code draws."""
    op, rng = workload.op, np.random.default_rng(0)
    if not op.arguments:
        return {name: _bounds(values) for name, values in as_batch(workload, op.sample(workload, rng)).items()}
    names = [name for name, argument in op.arguments.items() if argument.sample]
    unrounded = replace(workload, dtype="float32", row_dtype="float32")
    rows = rows_within(_PILOT_ELEMENTS, workload.classes, fewest=16, most=1024)
    pilots = [Draw(unrounded, rng, rows, hard).inputs() for hard in (False, True) if names]
    return {name: _bounds(np.concatenate([pilot[name] for pilot in pilots])) for name in names}


def _bounds(values: np.ndarray) -> Bounds:
    """Whole numbers, or a few values that keep recurring, have nothing between them."""
    distinct = np.unique(values[np.isfinite(values)]).astype(np.float64)
    is_discrete = (distinct % 1 == 0).all() or len(distinct) <= min(_FEW_VALUES, values.size / 4)
    return DISCRETE if is_discrete else (distinct[0], distinct[-1])


def inverse_temperatures(workload: Workload, bounds: dict[str, Bounds]) -> dict[str, float | None]:
    """For each input that the results are not linear in: one over its temperature, or None if it is no exponent.

    That is the rate at which the results straighten out as the input grows. The reference may not be called so far
    from what a sampler draws, so for a sampled input the written program stands in for it.
    """
    if not workload.op.arguments:
        return {}
    row, interpreter = Draw(workload, np.random.default_rng(0), 1).inputs(), Interpreter(workload)

    def of_program(batch: Batch) -> Results:
        values = interpreter.run(batch, np.float64)
        return [values[root] for root in interpreter.roots]

    found: dict[str, float | None] = {}
    for name, argument in workload.op.arguments.items():
        if argument.role == "labels" or Extent.ROWS not in argument.extent or bounds.get(name) == DISCRETE:
            continue
        if name in bounds and not interpreter.roots:  # with no program, scores of both signs are taken for logits
            found[name] = 1.0 if argument.extent == Extent.FULL and bounds[name][0] < 0 < bounds[name][1] else None
            continue
        compute = of_program if name in bounds else partial(right_values, workload)
        ladders = [_bends(workload, compute, row, name, sign * _LADDER) for sign in (1, -1)]
        curves = [bends for ladder in ladders for bends in ladder if bends.any()]
        rates = [rate for bends in curves if (rate := _rate(bends, _STEEPEST_FIT if name in bounds else np.inf))]
        if rates:  # a result may be a power of 1 - p, which only falls faster
            found[name] = 1.0 if 1 / _NEAR_ONE < min(rates) < _NEAR_ONE else min(rates)
        elif curves or argument.role == "logits":
            found[name] = None
    return found


def _bends(
    workload: Workload, compute: Callable[[Batch], Results], row: Batch, name: str, ladder: np.ndarray
) -> Results:
    """Take one unlabelled class up the ladder, with the others at 0. For each output, say how its slope changes."""
    labels = workload.op.labels
    place = int(dense_labels(workload, row[labels]).argmin()) if labels else 0
    parts = []
    for rungs in chunks(len(ladder), 2**30 if has_sums(workload) else workload.classes):  # a sum takes a call a row
        batch = take(workload, row, np.zeros(len(ladder[rungs]), int))
        batch[name] = np.zeros(batch[name].shape)
        batch[name].reshape(len(batch[name]), -1)[:, place % batch[name][0].size] = ladder[rungs]
        results = [value.reshape(len(batch[name]), -1) for value in compute(batch)]
        parts.append([value[:, [place % value.shape[1], (place + 1) % value.shape[1]]] for value in results])
    found = []
    for pieces in zip(*parts, strict=True):
        curve, steps = np.concatenate(pieces), np.abs(np.diff(ladder))[:, None]
        with np.errstate(all="ignore"):
            bends = np.abs(np.diff(np.diff(curve, axis=0) / steps, axis=0)) * steps[:-1]
            found.append(np.where(bends > _STRAIGHT * np.abs(curve[2:]), bends, 0).max(axis=1))
    return found


def _rate(bends: np.ndarray, steepest: float) -> float | None:
    """How fast the bends die away, if they do so exponentially. A kink just stops, and a growing result never does."""
    if not np.isfinite(bends.max()):  # a pole
        return None
    last = np.flatnonzero(bends > _SETTLED * bends.max())[-1]
    if last == len(bends) - 1 or bends[last] > _TAIL * bends.max():
        return None
    fall = min(bends[last] / max(bends[last + 1], _STRAIGHT * bends.max()), steepest)
    return float(np.log(fall) / (_LADDER[last + 1] - _LADDER[last])) if fall > _EXPONENTIAL else None
