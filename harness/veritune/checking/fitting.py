"""Keep drawn rows to those that have a right answer: one that exists, that float32 holds, and that was promised."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from veritune.checking.domain import Domain, largest
from veritune.checking.rows import Batch, any_in_row, has_rows, has_sums, put, row_count, take
from veritune.checking.samples import Draw
from veritune.checking.traits import traits
from veritune.errors import InputError
from veritune.lang.operations import Extent
from veritune.workloads.workload import Workload

Results = list[tuple[np.ndarray, np.ndarray]]  # each output's right value and its scale
_REDRAWS = 60
_PILOT_ROWS = 8


def expect(workload: Workload, batch: Batch, dtype: type = np.float64) -> Results:
    results = workload.op.expect(workload, list(batch.values()), dtype)
    tensors = workload.signature.outputs
    if len(results) != len(tensors):
        raise InputError(f"the reference of {workload.op.name} must return {len(tensors)} arrays")
    rows = row_count(workload, batch)
    shapes = {Extent.FULL: (rows, workload.classes), Extent.ROWS: (rows,), Extent.CLASSES: (workload.classes,)}
    shaped = []
    for tensor, (value, scale) in zip(tensors, results, strict=True):
        shape = shapes[tensor.extent] if tensor.extent else tensor.shape
        if value.size != np.prod(shape):
            raise InputError(f"the reference gives shape {value.shape} for {tensor.name}, where {shape} is needed")
        shaped.append((np.array(value, np.float64).reshape(shape), np.abs(scale, dtype=np.float64).reshape(shape)))
    return shaped


def right_values(workload: Workload, batch: Batch, dtype: type = np.float64) -> list[np.ndarray]:
    return [value for value, _ in expect(workload, batch, dtype)]


def fit(draw: Draw, batch: Batch, skipped: Collection[str]) -> Results:
    """Redraw, as typical ones, the rows of `batch` that do not fit. Return its results."""
    workload, arguments = draw.workload, draw.workload.op.arguments
    per_class = [name for name, argument in arguments.items() if argument.extent == Extent.CLASSES]
    scored = [name for name, argument in arguments.items() if argument.role != "value"]

    def redraw(rows: np.ndarray, kept: Sequence[str]) -> None:
        fresh = replace(draw, rows=len(rows), hard=False)
        put(workload, batch, rows, fresh.inputs(take(workload, {name: batch[name] for name in kept}, rows)))

    def leave_out_skipped(rows: np.ndarray) -> None:
        for _ in range(_REDRAWS if skipped else 0):
            found = [t for t in traits(workload, take(workload, batch, rows)) if t.kind in skipped and t.rows.any()]
            if not found:
                return
            rows = rows[np.logical_or.reduce([trait.rows for trait in found])]
            redraw(rows, per_class)
        if skipped:
            raise InputError(f"nearly every row of {workload} has {found[0].words}, so those cannot be skipped")

    rows = np.arange(draw.rows)
    leave_out_skipped(rows)
    results = expect(workload, batch)
    if not draw.hard:
        return results
    latest, outputs = results, workload.signature.outputs
    # First the upstream gradient and its like give way, which mostly keeps the row's hard logits and labels.
    for kept in (per_class + scored, per_class):
        rows = rows[~holds(draw, take(workload, batch, rows), latest)]
        if len(rows) == 0:
            break
        redraw(rows, kept)
        leave_out_skipped(rows)
        latest = expect(workload, take(workload, batch, rows))
        for tensor, (value, scale), (new_value, new_scale) in zip(outputs, results, latest, strict=True):
            if has_rows(tensor):
                value[rows], scale[rows] = new_value, new_scale
    is_sum_stale = latest is not results and has_sums(workload)
    return expect(workload, batch) if is_sum_stale else results


def holds(draw: Draw, batch: Batch, results: Results) -> np.ndarray:
    """Whether each row's results are numbers that float32 holds, or else follow from its -inf or NaN.

    A result beyond float16 must come out as infinite, and the rest of its row as right. One beyond float32 leaves a
    kernel no room to compute in.
    """
    workload = draw.workload
    rows = row_count(workload, batch)
    too_large, undefined = np.zeros(rows, bool), np.zeros(rows, bool)
    for tensor, (value, _) in zip(workload.signature.outputs, results, strict=True):
        if has_rows(tensor):
            finite, limit = np.isfinite(value), largest(tensor.dtype)
            if draw.overflows and tensor.dtype == "float16":
                limit = largest("float32")
            too_large |= any_in_row(finite & (np.abs(value) > limit))
            undefined |= any_in_row(~finite)
    if draw.domain == Domain.ANY and undefined.any():
        undefined[undefined] = finite_rows(workload, take(workload, batch, undefined))
    return ~(too_large | undefined)


def is_skipped(workload: Workload, batch: Batch, skipped: Collection[str]) -> np.ndarray:
    found = np.zeros(row_count(workload, batch), bool)
    for trait in traits(workload, batch) if skipped else ():
        found |= trait.rows & (trait.kind in skipped)
    return found


def finite_rows(workload: Workload, batch: Batch) -> np.ndarray:
    tensors = filter(has_rows, workload.signature.inputs)
    return ~np.logical_or.reduce([any_in_row(~np.isfinite(batch[tensor.name])) for tensor in tensors])


def per_class_inputs(draw: Draw) -> Batch:
    """Draw the inputs that all rows share. No row can give way to them, so a hard value stays only where it fits."""
    workload = draw.workload
    names = [name for name, argument in workload.op.arguments.items() if argument.extent == Extent.CLASSES]
    if not names:
        return {}
    pilot = replace(draw, rows=_PILOT_ROWS, hard=False).inputs()
    hard = replace(draw, rows=1).inputs()
    for name in names if draw.hard else ():
        size = np.abs(hard[name].astype(np.float32))
        for band in (size == 0, (size > 0) & (size < 0.25), (size >= 0.25) & (size <= 20), size > 20):
            tried = pilot | {name: np.where(band, hard[name], pilot[name])}
            if band.any() and holds(draw, tried, expect(workload, tried)).all():
                pilot = tried
    return {name: pilot[name] for name in names}
