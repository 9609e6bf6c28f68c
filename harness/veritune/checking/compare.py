"""Compare every element of an output with its reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from veritune.checking import patterns
from veritune.checking.domain import largest
from veritune.checking.input_set import InputSet
from veritune.checking.large_batch import HeldRows
from veritune.checking.rows import as_table, chunks
from veritune.workloads.dtypes import FLOATS

_WORST = 5  # elements that are shown
_WORTH_REFINING = 0.5  # of the allowance that is known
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


@dataclass
class Comparison:
    """A running tally over any number of sets. The two maxima cover the elements that are finite on both sides.

    `max_share` is the largest error over what is allowed. `non_finite` counts the mismatches that have no such figure.
    `shared` says what the wrong elements have in common, and `worst_row` has the inputs of the worst one's row.
    `wrong_rows` has some of that output's, from all over the last set.
    """

    elements: int = 0
    mismatches: int = 0
    non_finite: int = 0
    max_abs_error: float = 0.0
    max_share: float = 0.0
    worst: list[Mismatch] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)
    worst_row: patterns.ShownRow | None = None
    wrong_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def add_set(
        self, data: InputSet, outputs: Sequence[np.ndarray], saturates: bool = False, held: HeldRows | None = None
    ) -> None:
        """A chip that `saturates` gives its largest number for an overflow, and 0 for NaN.

        If the set is only the `held` rows of a batch, what is wrong is named by its place in the whole batch.
        """
        for position, (tensor, output) in enumerate(zip(data.workload.signature.outputs, outputs, strict=True)):
            wrong: np.ndarray = np.zeros(as_table(output, tensor).shape, bool)
            for rows in chunks(*wrong.shape):
                errors, shares = _judged(data, position, output, rows, _WORTH_REFINING, saturates)
                wrong[rows] = shares > 1
                self._tally(errors, shares)
                found = np.flatnonzero(wrong[rows])
                for at in rows.start * wrong.shape[1] + found[np.argsort(-shares.flat[found], kind="stable")][:_WORST]:
                    index = tuple(map(int, np.unravel_index(at, tensor.shape)))
                    arrays = output, data.expected[position], data.allowed[position]
                    self.worst.append(Mismatch(tensor.name, index, *(float(array.flat[at]) for array in arrays)))
            if wrong.any():
                self.worst = sorted(self.worst, key=lambda mismatch: -mismatch.share)[:_WORST]
                self.shared += patterns.shared(data, position, output, wrong, held)
                if self.worst[0].output == tensor.name:
                    found = np.flatnonzero(wrong.any(axis=1))
                    self.wrong_rows = found[:: math.ceil(len(found) / _ROWS_KEPT)]
                    self.worst_row = patterns.row_of(data, tensor, self.worst[0].index)
        if held and self.worst_row:
            self.worst_row = replace(self.worst_row, index=held.true_index(self.worst_row.index))
            self.worst = [replace(mismatch, index=held.true_index(mismatch.index)) for mismatch in self.worst]

    def _tally(self, errors: np.ndarray, shares: np.ndarray) -> None:
        finite = errors < np.inf
        self.elements += errors.size
        self.mismatches += int(np.count_nonzero(shares > 1))
        self.non_finite += errors.size - int(np.count_nonzero(finite))
        self.max_abs_error = max(self.max_abs_error, float(errors.max(initial=0, where=finite)))
        self.max_share = max(self.max_share, float(shares.max(initial=0, where=finite)))


def row_shares(data: InputSet, position: int, output: np.ndarray, least: float) -> np.ndarray:
    """For each row of an output, its worst error as a share of what is allowed.

    The allowance is worked out as far as shares above `least` need it, so one below that is an upper bound.
    """
    _, shares = _judged(data, position, output, slice(0, None), least, saturates=False)
    return shares.max(axis=1)


@np.errstate(all="ignore")
def _judged(
    data: InputSet, position: int, output: np.ndarray, rows: slice, least: float, saturates: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the errors in some rows of an output, and each as a share of what is allowed.

    NaN matches NaN, and an infinity a reference that is, or rounds to, the same. Any other is an infinite error.
    """
    tensor = data.workload.signature.outputs[position]
    arrays = output, data.expected[position], data.allowed[position]
    got, expected, allowed = (as_table(array, tensor)[rows] for array in arrays)
    if saturates and got.dtype.name in FLOATS:
        limit = largest(got.dtype.name)
        expected = np.clip(np.nan_to_num(expected), -limit, limit)
    errors = np.abs(got.astype(np.float64) - expected)
    if (odd := ~np.isfinite(errors)).any():
        got, expected = got[odd], expected[odd]
        outermost = (expected + np.copysign(np.nan_to_num(allowed[odd]), expected)).astype(got.dtype)
        same = (np.isnan(got) & np.isnan(expected)) | (np.isinf(got) & (got == outermost))
        errors[odd] = np.where(same, 0, np.inf)
    data.refine_allowance(position, rows, errors, least)
    return errors, np.divide(errors, allowed, out=errors.copy(), where=(errors > 0) & (errors < np.inf))
