"""Hold a form to the written graph over the whole range of its inputs' types. No function of the user's is called."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from veritune.checking.tolerance import Tolerance
from veritune.errors import InputError
from veritune.forms.intervals import Interval, largest_values
from veritune.forms.probes import Disturb, Probes, Rows, Values, limits
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.graph import Value
from veritune.workloads.workload import Workload

_ROUNDING, _LARGEST = 2.0**-24, float(np.finfo(np.float32).max)
_NEAR_OVERFLOW = 0.999 * _LARGEST
_EXACT = {"input", "class_numbers", "one_hot", "neg", "abs", "floor", "maximum", "minimum", "max", "class_max", "pick"}
_EXACT |= {"where", "nan_where", "unless_ignored", "placed", "with_slope", "frozen", "less", "less_equal", "equal"}
_NOISY_RUNS, _NOISE_MARGIN = 6, 16
_SHARE_OF_TOLERANCE = 0.5  # the rest is for rounding the result, and for the target's own exp and log
_SHARE_OF_SCALE = 5e-5
_BOX_EXPONENTS = (1, 4, 6, 10, 16, 24, 32, 48, 64, 96)
_PROOF_LIMIT = 2.0**100  # nearer to overflow, intervals are too loose to compare two graphs, and the probes decide


class UnsafeFormError(InputError):
    """A form is equal to its program over the reals, and fails in float32 where the program does not."""


class _Answers(NamedTuple):
    """What the written graph gives on some rows. An error that is `allowed` is infinite where that is itself wrong."""

    rows: Rows
    is_finite: np.ndarray
    exact: list[np.ndarray]
    allowed: list[np.ndarray]


class RangeTest:
    """A form must stay finite wherever the written graph does, and be right wherever that is right."""

    def __init__(self, workload: Workload) -> None:
        self._workload, written = workload, workload.op.trace(workload)
        self._roots, self._logits = resolve_gradients(list(written.outputs.values())), sorted(written.logits)
        self._probes, self._boxes = Probes(workload, self._roots), _boxes(workload)
        self._is_proved = largest_values(self._roots, self._boxes, workload.classes) <= _PROOF_LIMIT

    @np.errstate(all="ignore")
    def fault(self, roots: Sequence[Value], thorough: bool = True) -> str | None:
        """Say where a form fails, if it does. To be `thorough` is to probe the form's own boundaries too."""
        roots = resolve_gradients(list(roots))
        found = self._first_error(roots, self._usual_answers) or self._unproved(roots)
        if found or not thorough:
            return found
        return self._first_error(roots, self._answers(self._probes.draw(roots)))

    @cached_property
    def _usual_answers(self) -> _Answers:
        return self._answers(self._probes.draw(self._roots))

    def _unproved(self, roots: Sequence[Value]) -> str | None:
        failing = self._is_proved & np.isinf(largest_values(roots, self._boxes, self._workload.classes))
        if not failing.any():
            return None
        at = failing.argmax()
        ranges = ", ".join(f"{name} in [{low[at]:.3g}, {high[at]:.3g}]" for name, (low, high) in self._boxes.items())
        return f"it may overflow for {ranges}, where the written one cannot"

    def _first_error(self, roots: Sequence[Value], answers: _Answers) -> str | None:
        values = self._probes.run(roots, answers.rows, np.float32)
        for root, exact, allowed in zip(roots, answers.exact, answers.allowed, strict=True):
            if (wrong := ~(np.abs(values[root] - exact) <= allowed) & np.isfinite(allowed)).any():
                row, column = np.argwhere(wrong)[0]
                got = np.broadcast_to(values[root], wrong.shape)[row, column]
                return f"it gives {got:.6g}, not {exact[row, column]:.6g}, for {_describe(answers.rows, row)}"
        if (overflows := answers.is_finite & ~_rows_within(values, _LARGEST)).any():
            return f"it overflows for {_describe(answers.rows, overflows.argmax())}"
        return None

    def _answers(self, rows: Rows) -> _Answers:
        """A result is allowed the check's tolerance, plus what rounding does to the written graph."""
        run, rng = partial(self._probes.run, self._roots), np.random.default_rng(0)

        def disturb(value: Value, result: np.ndarray) -> np.ndarray:
            if value.op in _EXACT or (value.op == "constant" and value.number == float(np.float32(value.number))):
                return result
            return result * (1 + _ROUNDING * rng.uniform(-2, 2, result.shape[::-1]).T)

        def results(rows: Rows, disturb: Disturb = lambda _, x: x) -> list[np.ndarray]:
            values = run(rows, np.float64, disturb)
            return [values[root] for root in self._roots]

        in_float32, exact = run(rows, np.float32), results(rows)
        noisy = [results(rows, disturb) for _ in range(_NOISY_RUNS)]
        saturating = list(map(results, self._with_moderate_logits(rows)))
        # Within a rounding or two of the largest number, whether either graph overflows is luck.
        answers = _Answers(rows, _rows_within(in_float32, _NEAR_OVERFLOW), exact, allowed=[])
        is_on_the_edge = _rows_within(in_float32, _LARGEST) & ~answers.is_finite
        for at, (tensor, root) in enumerate(zip(self._workload.signature.outputs, self._roots, strict=True)):
            allowed = _SHARE_OF_TOLERANCE * Tolerance().least(exact[at], tensor.dtype)
            allowed = allowed + _NOISE_MARGIN * np.max([np.abs(each[at] - exact[at]) for each in noisy], axis=0)
            allowed += _SHARE_OF_SCALE * sum(np.nan_to_num(np.abs(each[at]), posinf=0) for each in saturating)
            is_right = (np.abs(in_float32[root] - exact[at]) <= allowed) & (allowed < _LARGEST)
            answers.allowed.append(np.where(is_right & ~is_on_the_edge[:, None], allowed, np.inf))
        return answers

    def _with_moderate_logits(self, rows: Rows) -> list[Rows]:
        """Inputs that show the size of a result before its logits saturate.

        Only an op that states a scale accepts an error of a small share of that, far out in a tail.
        """
        if self._workload.op.scale is None or not self._logits:
            return []
        clipped = {name: np.clip(rows[name], -1, 1) * (-1) ** at for at, name in enumerate(self._logits)}
        return [rows | {name: sign * values for name, values in clipped.items()} for sign in (1, -1)]


def _boxes(workload: Workload) -> dict[str, Interval]:
    """Ranges of growing reach, for all inputs together and for each alone beside moderate others."""
    reaches = [2.0**exponent for exponent in _BOX_EXPONENTS]
    ranges = [ends for far in reaches for ends in ((-far, far), (1 / far, far), (-far, -1 / far), (1 / far, 0.5))]
    inputs, boxes = workload.signature.inputs, {}
    for tensor in inputs:
        turns = [ranges if alone in (None, tensor) else [(0.25, 0.75)] * len(ranges) for alone in (None, *inputs)]
        ends = np.concatenate(turns).T
        low, high = np.copysign(np.clip(np.abs(ends), *limits(tensor.dtype)), ends)
        is_one_hot = tensor.name == workload.op.labels and workload.labels == "onehot"
        boxes[tensor.name] = (np.zeros_like(low), np.ones_like(high)) if is_one_hot else (low, high)
    return boxes


def _rows_within(values: Values, limit: float) -> np.ndarray:
    found = np.ones(1, bool)
    for value, array in values.items():
        found = found & (np.abs(array) <= limit).all(axis=1) if value.args and value.op not in _EXACT else found
    return found


def _describe(rows: Rows, row: int | np.intp) -> str:
    return ", ".join(f"{name} = [{' '.join(f'{x:.6g}' for x in values[row])}]" for name, values in rows.items())
