"""Compute right answers, and keep drawn rows to those that have one: an answer that exists and that float32 holds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from veritune.checking.domain import Domain, largest
from veritune.checking.row_kinds import kinds_of_rows
from veritune.checking.rows import Batch, any_in_row, finite_rows, has_rows, has_sums, put, row_count, take
from veritune.checking.samples import Draw
from veritune.errors import InputError
from veritune.lang.operations import Extent
from veritune.workloads.op import shape_of
from veritune.workloads.workload import Workload

Results = list[np.ndarray]  # an array for each output
_REDRAWS = 60
_PILOT_ROWS = 8
_SIZE_BANDS = (1e-45, 0.25, 20)  # they part zero, small, ordinary and large values


def right_values(workload: Workload, batch: Batch, dtype: type = np.float64, scales: bool = False) -> Results:
    """Run the reference in `dtype`, or else the op's `scale`."""
    values, rows = workload.op.expected(workload, list(batch.values()), dtype, scales), row_count(workload, batch)
    shapes = [shape_of(t.extent, rows, workload.classes) if t.extent else t.shape for t in workload.signature.outputs]
    return [np.asarray(value, np.float64).reshape(shape) for value, shape in zip(values, shapes, strict=True)]


def redraw_unusable(draw: Draw, batch: Batch) -> Results:
    """Replace the rows of `batch` that a check cannot use with typical ones. Return the batch's right values."""
    workload = draw.workload

    def redraw(rows: np.ndarray, kept: Sequence[str] = ()) -> None:
        unchanged = take(workload, {name: batch[name] for name in kept}, rows)
        put(workload, batch, rows, draw.typical(len(rows)).inputs(unchanged))

    def leave_out_skipped(rows: np.ndarray) -> None:
        for _ in range(_REDRAWS):
            if len(rows := rows[_is_skipped(draw, take(workload, batch, rows))]) == 0:
                return
            redraw(rows)
        raise InputError(f"nearly every row of {workload} is of the kinds {', '.join(draw.skipped)}: skip fewer")

    rows = np.arange(row_count(workload, batch))
    if draw.skipped:
        leave_out_skipped(rows)
    latest = results = right_values(workload, batch)
    logits_and_labels = [name for name, argument in workload.op.arguments.items() if argument.role != "value"]
    # First the upstream gradient and its like give way, which mostly keeps the row's hard logits and labels.
    for kept in (logits_and_labels, []) if draw.hard else ():
        if len(rows := rows[~_has_answer(draw, take(workload, batch, rows), latest)]) == 0:
            break
        redraw(rows, kept)
        leave_out_skipped(rows)
        latest = right_values(workload, take(workload, batch, rows))
        for tensor, values, new_values in zip(workload.signature.outputs, results, latest, strict=True):
            if has_rows(tensor):
                values[rows] = new_values
    is_sum_stale = latest is not results and has_sums(workload)
    return right_values(workload, batch) if is_sum_stale else results


def usable_inputs(draw: Draw) -> Batch:
    redraw_unusable(draw, batch := draw.inputs())
    return batch


def is_usable(draw: Draw, batch: Batch) -> np.ndarray:
    """Whether a check can use each row."""
    return _has_answer(draw, batch, right_values(draw.workload, batch)) & ~_is_skipped(draw, batch)


def per_class_inputs(draw: Draw) -> Batch:
    """Draw the inputs that all rows share. No row can give way to them, so a hard value stays only where it fits."""
    arguments = draw.workload.op.arguments
    names = [name for name, argument in arguments.items() if argument.extent == Extent.CLASSES]
    if not names:
        return {}
    pilot, hard = draw.typical(_PILOT_ROWS).inputs(), replace(draw, rows=1).inputs()
    for name in names if draw.hard else ():
        # What a sampler drew is taken whole or not at all.
        bands = np.digitize(np.abs(hard[name].astype(np.float32)), () if arguments[name].sample else _SIZE_BANDS)
        for band in np.unique(bands):
            tried = pilot | {name: np.where(bands == band, hard[name], pilot[name])}
            if is_usable(draw, tried).all():
                pilot = tried
    return {name: pilot[name] for name in names}


def _has_answer(draw: Draw, batch: Batch, results: Results) -> np.ndarray:
    """Whether each row's results are numbers that float32 holds, or else follow from its -inf or NaN.

    A result beyond float16 must come out as infinite, and the rest of its row as right. One beyond float32 leaves a
    kernel no room to compute in.
    """
    workload = draw.workload
    too_large, undefined = np.zeros((2, row_count(workload, batch)), bool)
    for tensor, values in zip(workload.signature.outputs, results, strict=True):
        if has_rows(tensor):
            limit = largest("float32" if draw.overflows and tensor.dtype == "float16" else tensor.dtype)
            too_large |= any_in_row(np.isfinite(values) & (np.abs(values) > limit))
            undefined |= any_in_row(~np.isfinite(values))
    if draw.domain == Domain.ANY and undefined.any():
        undefined[undefined] = finite_rows(workload, take(workload, batch, undefined))
    return ~(too_large | undefined)


def _is_skipped(draw: Draw, batch: Batch) -> np.ndarray:
    found = np.zeros(row_count(draw.workload, batch), bool)
    for kind in kinds_of_rows(draw.workload, batch) if draw.skipped else ():
        found |= kind.rows & (kind.name in draw.skipped)
    return found
