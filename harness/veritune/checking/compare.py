"""Compare every element of an output with its reference."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from veritune.checking import patterns
from veritune.checking.domain import largest
from veritune.checking.input_set import InputSet
from veritune.checking.large_batch import HeldRows
from veritune.checking.rows import as_table, chunks
from veritune.checking.tolerance import Tolerance
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.workload import Workload

WORST_SHOWN = 5
_ROWS_KEPT = 64


@dataclass
class Mismatch:
    output: str
    index: tuple[int, ...]
    got: float
    expected: float
    allowed: float

    @property
    def share(self) -> float:
        """The error over what is allowed. It is infinite where one side is not a number."""
        share = abs(self.got - self.expected) / max(self.allowed, 1e-300)
        return share if np.isfinite(share) else np.inf

    def to_json(self) -> dict[str, Any]:
        numbers = {name: patterns.for_json(getattr(self, name)) for name in ("got", "expected", "allowed", "share")}
        return {"output": self.output, "index": list(self.index), **numbers}


@dataclass
class Comparison:
    """A running tally over any number of sets. The two maxima cover the elements that are finite on both sides.

    `max_share` is the largest error over what is allowed. `non_finite` counts the mismatches that have no such figure.
    `shared` says what the wrong elements have in common, and `worst_row` has the inputs of the worst one's row.
    `wrong_rows` has some of each output's, from all over the last set.
    """

    elements: int = 0
    mismatches: int = 0
    non_finite: int = 0
    max_abs_error: float = 0.0
    max_share: float = 0.0
    worst: list[Mismatch] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)
    worst_row: patterns.ShownRow | None = None
    wrong_rows: dict[str, np.ndarray] = field(default_factory=dict)

    def add_set(
        self, data: InputSet, outputs: Sequence[np.ndarray], saturates: bool = False, held: HeldRows | None = None
    ) -> None:
        """A chip that `saturates` gives its largest number for an overflow, and 0 for NaN.

        If the set is only the `held` rows of a batch, what is wrong is named by its place in the whole batch.
        """
        for position, (tensor, output) in enumerate(zip(data.workload.signature.outputs, outputs, strict=True)):
            got, expected, allowed = (
                as_table(array, tensor) for array in (output, data.expected[position], data.allowed[position])
            )
            width, wrong = got.shape[1], np.zeros(got.shape, bool)
            for rows in chunks(len(got), width):
                errors = _errors(got[rows], expected[rows], allowed[rows], saturates)
                data.refine_allowance(position, rows, errors)
                shares = self._tally(errors, allowed[rows]).reshape(-1)
                if len(found := np.flatnonzero(shares > 1)) == 0:
                    continue
                wrong[rows].reshape(-1)[found] = True
                for at in rows.start * width + found[np.argsort(-shares[found], kind="stable")[:WORST_SHOWN]]:
                    index = tuple(map(int, np.unravel_index(at, tensor.shape)))
                    numbers = (float(array.flat[at]) for array in (got, expected, allowed))
                    self.worst.append(Mismatch(tensor.name, index, *numbers))
                self.worst = sorted(self.worst, key=lambda mismatch: -mismatch.share)[:WORST_SHOWN]
            if wrong.any():
                found = np.flatnonzero(wrong.any(axis=1))
                self.wrong_rows[tensor.name] = found[:: -(-len(found) // _ROWS_KEPT)]
                self.shared += patterns.shared(data, position, output, wrong, held)
                if self.worst[0].output == tensor.name:
                    self.worst_row = patterns.row_of(data, tensor, self.worst[0].index)
        if held and self.worst_row:
            self.worst_row = replace(self.worst_row, index=held.true_index(self.worst_row.index))
            self.worst = [replace(mismatch, index=held.true_index(mismatch.index)) for mismatch in self.worst]

    def _tally(self, errors: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Return each error as a share of what is allowed."""
        shares, finite = _shares(errors, allowed), errors < np.inf
        self.elements += errors.size
        self.mismatches += int(np.count_nonzero(shares > 1))
        self.non_finite += errors.size - int(np.count_nonzero(finite))
        self.max_abs_error = max(self.max_abs_error, float(errors.max(initial=0, where=finite)))
        self.max_share = max(self.max_share, float(shares.max(initial=0, where=finite)))
        return shares


def compare_outputs(
    workload: Workload, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], tolerance: Tolerance | None = None
) -> Comparison:
    """Hold results from anywhere to the rule of a check."""
    comparison = Comparison()
    comparison.add_set(InputSet.of(workload, inputs, tolerance), [np.asarray(output) for output in outputs])
    return comparison


def row_shares(data: InputSet, position: int, output: np.ndarray, least: float | None = None) -> np.ndarray:
    """For each row of an output, its worst error as a share of what is allowed.

    The allowance is worked out as far as shares above `least` need it, so one below that is an upper bound.
    """
    tensor = data.workload.signature.outputs[position]
    got, expected, allowed = (
        as_table(array, tensor) for array in (output, data.expected[position], data.allowed[position])
    )
    errors = _errors(got, expected, allowed, saturates=False)
    if least is not None:
        data.refine_allowance(position, slice(0, len(errors)), errors, least)
    return _shares(errors, allowed).max(axis=1)


def _shares(errors: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.divide(errors, allowed, out=errors.copy(), where=(errors > 0) & (errors < np.inf))


def _errors(got: np.ndarray, expected: np.ndarray, allowed: np.ndarray, saturates: bool) -> np.ndarray:
    """NaN matches NaN, and an infinity a reference that is, or rounds to, the same. Any other is an infinite error."""
    is_float = got.dtype.name in FLOATS
    with np.errstate(all="ignore"):
        if saturates and is_float:
            limit = largest(got.dtype.name)
            expected = np.clip(np.nan_to_num(expected), -limit, limit)
        errors = np.abs(got.astype(np.float64) - expected)
        odd = ~np.isfinite(errors)
        if odd.any():
            got, expected = got[odd], expected[odd]
            outermost = (expected + np.copysign(np.nan_to_num(allowed[odd]), expected)).astype(got.dtype)
            same = (np.isnan(got) & np.isnan(expected)) | (np.isinf(got) & (got == outermost))
            errors[odd] = np.where(same, 0, np.inf)
    return errors
