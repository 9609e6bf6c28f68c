"""One set of inputs, with its right answers and the error that each may have."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from veritune.checking.allowance import allowance
from veritune.checking.expected import Results, right_values
from veritune.checking.rows import Batch, as_batch, as_rows, as_table, chunks, has_rows, row_count, take
from veritune.checking.tolerance import Tolerance
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.workload import Workload

_WIDEST = 1e37  # float32 holds it
_SUMS = -1  # the place in `effects_done` of the outputs that depend on every row


@dataclass(frozen=True)
class InputSet:
    """Inputs with their answers. The allowance costs many runs of the reference, so it is found only as errors need it.

    `effects_done` counts the effects in `allowed`, for each row and then for the sums. Both grow under `lock`.
    """

    workload: Workload
    tolerance: Tolerance
    inputs: list[np.ndarray]
    expected: list[np.ndarray]
    allowed: list[np.ndarray]
    effects_done: np.ndarray
    lock: AbstractContextManager[Any] = field(default_factory=nullcontext)

    @staticmethod
    def of(workload: Workload, inputs: Sequence[np.ndarray], tolerance: Tolerance | None = None) -> "InputSet":
        """Compute the answers to given inputs, in memory."""
        outputs = workload.signature.outputs
        expected = [np.zeros(tensor.shape) for tensor in outputs]
        allowed = [np.zeros(tensor.shape, np.float32) for tensor in outputs]
        effects_done = np.zeros(workload.rows + 1, np.uint8)
        data = InputSet(workload, tolerance or Tolerance(), list(inputs), expected, allowed, effects_done)
        data.answer()
        return data

    @staticmethod
    def of_rows(workload: Workload, batch: Batch, tolerance: Tolerance | None = None) -> "InputSet":
        return InputSet.of(workload.with_rows(row_count(workload, batch)), list(batch.values()), tolerance)

    @property
    def batch(self) -> Batch:
        return as_batch(self.workload, self.inputs)

    @property
    def chunks(self) -> list[slice]:
        workload = self.workload
        if workload.couples_rows:
            return [slice(0, workload.rows)]
        return chunks(workload.rows, workload.classes) if workload.op.arguments else [slice(None)]

    def batches(self) -> Iterator[Batch]:
        return (take(self.workload, self.batch, rows) for rows in self.chunks)

    @np.errstate(invalid="ignore")
    def answer(self, results: Iterable[Results] | None = None) -> None:
        """Fill in `expected` and `allowed`, which start as zeros. `results` has each chunk's, if they are known."""
        outputs = self.workload.signature.outputs
        results = results or (right_values(self.workload, batch) for batch in self.batches())
        for rows, values in zip(self.chunks, results, strict=True):
            for tensor, expected, allowed, value in zip(outputs, self.expected, self.allowed, values, strict=True):
                if has_rows(tensor):
                    as_rows(expected, tensor)[rows] = value
                    as_rows(allowed, tensor)[rows] = self.tolerance.least(value, tensor.dtype)
                else:
                    expected += value
                    allowed[...] = self.tolerance.least(expected, tensor.dtype)

    def refine_allowance(self, position: int, rows: slice, errors: np.ndarray, least: float) -> None:
        """Work out the allowance for those `rows` of an output whose `errors` are over `least` of what is known."""
        tensor = self.workload.signature.outputs[position]
        if not self.tolerance.is_conditioned or tensor.dtype not in FLOATS:
            return
        allowed = as_table(self.allowed[position], tensor)[rows]
        errors = np.where(errors < np.inf, errors, 0)  # no allowance covers NaN
        doubtful = np.unique(np.flatnonzero(errors > least * allowed) // errors.shape[1])
        for effect in range(len(allowance(self.workload).effects) if len(doubtful) else 0):
            with self.lock:
                if has_rows(tensor):
                    self._allow_rows(rows.start + doubtful, effect)
                elif self.effects_done[_SUMS] == effect:
                    self._allow_sums(effect)
            doubtful = doubtful[(errors[doubtful] > least * allowed[doubtful]).any(axis=1)]
            if len(doubtful) == 0:
                return

    def look_everywhere(self) -> None:
        """Work out the whole allowance."""
        for position, tensor in enumerate(self.workload.signature.outputs):
            errors = np.ones(as_table(self.allowed[position], tensor).shape)
            self.refine_allowance(position, slice(0, len(errors)), errors, least=0)

    def _allow_rows(self, rows: np.ndarray, effect: int) -> None:
        workload, rows = self.workload, rows[self.effects_done[rows] == effect]
        if len(rows) == 0:
            return
        if workload.couples_rows:
            rows = np.arange(workload.rows)
        slacks = allowance(workload).slack(take(workload, self.batch, rows), effect, int(workload.couples_rows))
        for position, (tensor, slack) in enumerate(zip(workload.signature.outputs, slacks, strict=True)):
            if has_rows(tensor):
                self._widen(position, rows, slack)
        self.effects_done[rows] = effect + 1

    def _allow_sums(self, effect: int) -> None:
        workload, outputs = self.workload, self.workload.signature.outputs
        totals: dict[int, Any] = {position: 0 for position, tensor in enumerate(outputs) if not has_rows(tensor)}
        for rows in self.chunks:
            slacks = allowance(workload).slack(take(workload, self.batch, rows), effect, 1 + (rows.start or 0))
            totals = {position: total + slacks[position] for position, total in totals.items()}
        for position, total in totals.items():
            self._widen(position, ..., total)
        self.effects_done[_SUMS] = effect + 1

    def _widen(self, position: int, rows: Any, slack: np.ndarray) -> None:
        tensor = self.workload.signature.outputs[position]
        if tensor.dtype in FLOATS:
            expected, allowed = as_rows(self.expected[position], tensor), as_rows(self.allowed[position], tensor)
            wider = np.minimum(self.tolerance.least(expected[rows], tensor.dtype) + slack, _WIDEST)
            allowed[rows] = np.maximum(allowed[rows], wider)
