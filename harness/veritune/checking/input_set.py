"""One set of inputs, with its right answers and the error that each may have."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from veritune.checking.conditioning import conditioning
from veritune.checking.fitting import Results, expect, finite_rows
from veritune.checking.rows import Batch, as_batch, as_rows, chunks, has_rows, row_count, take
from veritune.checking.tolerance import Tolerance
from veritune.errors import InputError
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.workload import Workload

# Probing costs several runs of the reference, so a row is probed only once a kernel has used much of its allowance.
# Random probes may miss a sensitive direction, so each further look takes more of them.
_PROBES = (2, 6, 16)
_WORTH_A_LOOK = 0.5
_BEYOND_DOUBT = 1000
_PROBES_OF_A_SUM = 12


@dataclass(frozen=True)
class InputSet:
    """`looks` counts how often each row has been probed. It and `allowed` grow, under `lock`, as kernels are judged."""

    workload: Workload
    tolerance: Tolerance
    inputs: list[np.ndarray]
    expected: list[np.ndarray]
    allowed: list[np.ndarray]
    looks: np.ndarray
    lock: AbstractContextManager[Any] = field(default_factory=nullcontext)

    @staticmethod
    def of(workload: Workload, inputs: Sequence[np.ndarray], tolerance: Tolerance | None = None) -> "InputSet":
        """Compute the answers to given inputs, in memory."""
        outputs = workload.signature.outputs
        expected = [np.zeros(tensor.shape) for tensor in outputs]
        allowed = [np.zeros(tensor.shape, np.float32) for tensor in outputs]
        looks = np.zeros(workload.rows, np.uint8)
        data = InputSet(workload, tolerance or Tolerance(), list(inputs), expected, allowed, looks)
        data.answer_own_inputs()
        return data

    @property
    def batch(self) -> Batch:
        return as_batch(self.workload, self.inputs)

    @property
    def chunks(self) -> list[slice]:
        workload = self.workload
        return chunks(workload.rows, workload.classes) if workload.op.arguments else [slice(None)]

    def answer_own_inputs(self) -> None:
        batches = (take(self.workload, self.batch, rows) for rows in self.chunks)
        self.answer((batch, expect(self.workload, batch)) for batch in batches)

    def answer(self, solved: Iterable[tuple[Batch, Results]]) -> None:
        """Fill in `expected` and `allowed`, which start as zeros, from each chunk's inputs and results."""
        workload, outputs = self.workload, self.workload.signature.outputs
        for number, (rows, (batch, results)) in enumerate(zip(self.chunks, solved, strict=True)):
            if self.tolerance.is_conditioned and workload.op.scale:
                _require_finite_scales(workload, batch, results)
            for tensor, expected, allowed, (value, _) in zip(
                outputs, self.expected, self.allowed, results, strict=True
            ):
                if has_rows(tensor):
                    as_rows(expected, tensor)[rows] = value
                    as_rows(allowed, tensor)[rows] = self.tolerance.least(value, tensor.dtype)
                else:
                    with np.errstate(invalid="ignore"):
                        expected += value
            # What depends on every row cannot be probed a row at a time later, so it is probed now.
            if self.tolerance.is_conditioned and not all(map(has_rows, outputs)):
                probes = max(1, _PROBES_OF_A_SUM // len(self.chunks))
                slacks = conditioning(workload).slack(batch, probes, number, per_row_noise=True)
                for tensor, allowed, slack in zip(outputs, self.allowed, slacks, strict=True):
                    if not has_rows(tensor) and tensor.dtype in FLOATS:
                        allowed += _as_float32(slack)
        for tensor, expected, allowed in zip(outputs, self.expected, self.allowed, strict=True):
            if not has_rows(tensor):
                allowed += self.tolerance.least(expected, tensor.dtype)

    def look_closer(self, position: int, rows: slice, errors: np.ndarray) -> None:
        """Add the conditioning to what is allowed, for those `rows` of an output whose `errors` come near it."""
        tensor = self.workload.signature.outputs[position]
        if not (self.tolerance.is_conditioned and has_rows(tensor)):
            return
        allowed = as_rows(self.allowed[position], tensor)[rows].reshape(errors.shape)
        doubtful = np.unique(np.flatnonzero(errors > _WORTH_A_LOOK * allowed) // errors.shape[1])
        for look in range(len(_PROBES)):
            if len(doubtful) == 0:
                return
            with self.lock:
                numbers = rows.start + doubtful
                self.probe(numbers[self.looks[numbers] == look], look)
            with np.errstate(all="ignore"):
                shares = np.where(errors[doubtful] > 0, errors[doubtful] / allowed[doubtful], 0).max(axis=1)
            doubtful = doubtful[(shares > _WORTH_A_LOOK) & (shares < _BEYOND_DOUBT)]

    def probe(self, rows: np.ndarray, look: int = 0) -> None:
        if len(rows) == 0:
            return
        workload = self.workload
        slacks = conditioning(workload).slack(take(workload, self.batch, rows), _PROBES[look], look)
        outputs = zip(workload.signature.outputs, self.expected, self.allowed, slacks, strict=True)
        for tensor, expected, allowed, slack in outputs:
            if has_rows(tensor) and tensor.dtype in FLOATS:
                least = self.tolerance.least(as_rows(expected, tensor)[rows], tensor.dtype)
                allowed = as_rows(allowed, tensor)
                allowed[rows] = np.maximum(allowed[rows], _as_float32(least + slack))
        self.looks[rows] = look + 1


def _as_float32(allowed: np.ndarray) -> np.ndarray:
    return np.minimum(allowed, 1e37).astype(np.float32)


def _require_finite_scales(workload: Workload, batch: Batch, results: Results) -> None:
    for tensor, (value, scale) in zip(workload.signature.outputs, results, strict=True):
        bad = ~np.isfinite(scale) & np.isfinite(value)
        if bad.any() and row_count(workload, batch):  # a row that holds -inf is excused, and gets nothing from it
            finite = finite_rows(workload, batch)
            bad = (bad.T & finite).T if has_rows(tensor) else bad & finite.all()
        if bad.any():
            raise InputError(
                f"{workload.op.name}: the scale for {tensor.name} is {scale[bad][0]} where the result is "
                f"{value[bad][0]:.7g}, which would allow any error: make `scale` finite, or leave it out"
            )
