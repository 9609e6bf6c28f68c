"""What an element may be off by, beyond the relative tolerance. No program has a say in it.

It is the most that the reference itself moves when float32's rounding is put where formulas have it: in the inputs, in
the `p` of a softmax or a sigmoid, in a row's sum of squares, or in the reference's own steps. All but the first count
only up to a small share of the terms that cancel in the result, which is its size for moderate inputs.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial

import numpy as np

from veritune.checking import roundings
from veritune.checking.fitting import expect, right_values
from veritune.checking.roundings import FEW, MOST_IN_P, ROUNDING, finite
from veritune.checking.rows import Batch, has_rows, row_count
from veritune.checking.sharpness import sharpnesses
from veritune.errors import InputError
from veritune.lang.operations import Extent
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import BaseOp
from veritune.workloads.workload import Workload

SCALE_FRACTION = 1e-5
_SMALLEST_NORMAL = 2.0**-126
_PROBES = (2, 4, 10)  # random errors may miss a sensitive direction, so more follow where the first are not enough
_FLOAT32_RUNS, _FLOAT32_MARGIN, _STRETCH = 20, 8, 1e-4
# In units of a rounding. A first nudge breaks ties, so that the far smaller steps from there meet no jump.
_NUDGE, _STEP = 2.0, 2.0**-14
_OFFSET_GAIN = 16
_GOLDEN = (5**0.5 - 1) / 2

Slack = list[np.ndarray]  # an array for each output


class Allowance:
    """The allowance is the largest that any of `effects` gives. Once one covers an error, no more need run."""

    def __init__(self, workload: Workload) -> None:
        self.workload, op = workload, workload.op
        weights = op.labels if workload.labels == "dense" else None  # whole numbers too may weigh terms that cancel
        inputs = workload.signature.inputs
        self.floats = [tensor.name for tensor in inputs if tensor.dtype in FLOATS or tensor.name == weights]
        # A stated scale is the op's word on what cancels in it. It cannot know how its labels or free values cancel.
        self.beyond_scale = [name for name in self.floats if self._is_label_or_free(name)]
        self.within_scale = [name for name in self.floats if name not in self.beyond_scale]
        # Without labels nothing says how a result falls with p, and a lone class's p never moves.
        self.takes_scale_whole = op.scale is not None and (op.labels is None or workload.classes == 1)

        first_noise, *more_noise = (partial(_Rows.of_inputs, probes=probes) for probes in _PROBES)
        self.effects: list[Callable[[_Rows], Slack]]
        if self.takes_scale_whole or not op.arguments:
            self.effects = [first_noise, *more_noise]
        else:
            self.effects = [_Rows.of_softmax, first_noise, _Rows.of_sigmoid, _Rows.of_totals, *more_noise]
        if op.arguments and op.scale is None:
            self.effects.append(_Rows.of_own_terms)
        if op.from_pytorch:
            self.effects = [partial(_Rows.of_each_operation, probes=probes) for probes in _PROBES]

    def slack(self, batch: Batch, effect: int, sum_seed: int = 0) -> Slack:
        """What one of `effects` allows each element.

        Every row gets the same random errors, so that its allowance does not depend on its neighbours. The terms of
        a sum over the rows need independent ones, which a `sum_seed` gives.
        """
        with np.errstate(all="ignore"):
            rows = _Rows(self, batch, sum_seed)
            return list(map(np.add, self.effects[effect](rows), rows.granted()))

    @cached_property
    def sharpness(self) -> dict[str, float | None]:
        return sharpnesses(self.workload)

    @property
    def exponents(self) -> dict[str, float]:
        """The inputs that a `p` may be made of, each with one over its temperature."""
        arguments = self.workload.op.arguments
        return {name: rate or 1.0 for name, rate in self.sharpness.items() if rate or arguments[name].role == "logits"}

    def _is_label_or_free(self, name: str) -> bool:
        argument = self.workload.op.arguments.get(name)
        return argument is not None and argument.role != "logits" and argument.sample is None


@lru_cache(maxsize=16)
def _allowance(workload: Workload, op: BaseOp) -> Allowance:
    return Allowance(workload)


def allowance(workload: Workload) -> Allowance:
    return _allowance(workload.with_rows(1) if workload.op.arguments else workload, workload.op)


class _Rows:
    """Some rows of inputs, and what each kind of rounding does to their results."""

    def __init__(self, allowance: Allowance, batch: Batch, sum_seed: int) -> None:
        self.sum_seed = sum_seed
        self.allowance, self.workload, self.op = allowance, allowance.workload, allowance.workload.op
        self.batch = batch | {name: batch[name].astype(np.float64) for name in allowance.floats}
        self.exact, self.scales = zip(*expect(self.workload, self.batch), strict=True)
        self.outputs = self.workload.signature.outputs
        self.nothing = [np.zeros_like(value) for value in self.exact]

    def of_inputs(self, probes: int) -> Slack:
        allowance = self.allowance
        errors = {name: self._error_of(name) for name in allowance.floats}
        if self.op.scale is None:
            return self._noise(errors, probes)
        # Labels far from 0 and 1 may make a result steeper in its exponentials than any scale foresaw.
        of_exp = {name: np.full_like(errors[name], self._error_of_exp(name)) for name in allowance.exponents}
        free = {name: errors[name] for name in allowance.beyond_scale}
        beyond = self._noise(of_exp | free if self.op.labels else free, probes)
        if allowance.takes_scale_whole:
            return beyond
        return _largest(
            beyond, self._capped(self._noise({name: errors[name] for name in allowance.within_scale}, probes))
        )

    def of_each_operation(self, probes: int) -> Slack:
        """A PyTorch function shows its operations, so each can be given an error, and nothing need be guessed."""
        return self.op.rounding_effects(self.workload, list(self.batch.values()), probes, self.sum_seed)

    def of_softmax(self) -> Slack:
        """Near p = 1 no rounding of a logit shows in p, but a rounding of p is much of 1 - p. So p itself is moved."""
        changes = self.nothing
        for name, sharpness in self._rows_of_logits():
            for lowered in roundings.softmax_lowered(self.batch[name] * sharpness):
                changes = _largest(changes, self._change(name, lowered / sharpness))
        return self._capped(changes)

    def of_sigmoid(self) -> Slack:
        """A logit's distance from 0 counts only as far as an offset of its row matters, and to a softmax none does."""
        changes = self.nothing
        for name, sharpness in self.allowance.exponents.items():
            logits = self.batch[name] * sharpness
            lowered = roundings.sigmoid_lowered(logits) / sharpness
            either_way = [moved / sharpness for moved in roundings.sigmoid_either_way(logits)]
            at_lowered = self._with(name, lowered)
            up, down = (_distance(self._with(name, lowered + step / sharpness), at_lowered) for step in (1, -1))
            found = _largest(_distance(at_lowered, self.exact), self._change(name, *either_way))
            limits = [_OFFSET_GAIN * change for change in _largest(up, down)]
            changes = _largest(changes, list(map(np.minimum, found, limits)))
        return self._capped(changes)

    def of_totals(self) -> Slack:
        """At its minimum a loss is flat in its inputs, yet a rounded total moves it, as steps both ways do."""
        changes = self.nothing
        for name, sharpness in self._rows_of_logits():
            either_way = [moved / sharpness for moved in roundings.softmax_either_way(self.batch[name] * sharpness)]
            changes = _largest(changes, self._change(name, *either_way))
        for name, rate in self.allowance.sharpness.items() if self.op.labels is None else ():
            if rate is None and self.batch[name].ndim == 2:
                for either_way in roundings.squares_either_way(self.batch[name]):
                    changes = _largest(changes, self._change(name, *either_way))
        return self._capped(changes)

    def of_own_terms(self) -> Slack:
        """A rounded mean, or two terms that cancel, can move a result that no change of the inputs moves.

        The reference shows that when it runs in float32. So that a careless one excuses no careless formula, its
        error counts only up to a few roundings of the terms, times the rows' offset over their spread.
        """
        rng, changes = np.random.default_rng(self.sum_seed), self.nothing
        for _ in range(_FLOAT32_RUNS):
            moved = dict(self.batch)
            for name in self.allowance.floats:
                # A common factor makes every rounding fall anew, and leaves a narrow row narrow.
                change = _STRETCH * rng.normal() + 2 * ROUNDING * self._normal(rng, name)
                moved[name] = (moved[name] * (1 if name == self.op.labels else 1 + change)).astype(np.float32)
            try:
                rough = right_values(self.workload, moved, np.float32)
            except InputError:  # a reference need not run in float32
                return self.nothing
            changes = _largest(changes, _distance(rough, right_values(self.workload, moved)))
        for change, value in zip(changes, self.exact, strict=True):
            if change.ndim == 2:  # what a row loses beyond plain rounding, another formula may lose at another class
                np.maximum(change, _row_peak(change) / 4 - FEW * ROUNDING * _row_peak(value), out=change)
        share = FEW * ROUNDING * self._offset_over_spread()
        limits = [
            (terms.T * (share if has_rows(tensor) else np.median(share))).T
            for terms, tensor in zip(self._terms(), self.outputs, strict=True)
        ]
        return [np.minimum(_FLOAT32_MARGIN * change, limit) for change, limit in zip(changes, limits, strict=True)]

    def granted(self) -> Slack:
        """What is added to every effect."""
        if self.op.from_pytorch:
            return self.nothing
        if not self.op.arguments and self.op.scale is None:  # any element may be made of terms like its row's largest
            return [SCALE_FRACTION * _row_peak(value) for value in self.exact]
        if self.allowance.takes_scale_whole:
            return list(map(np.add, self._stated(), self._flushed()))
        return self._flushed()

    def _offset_over_spread(self) -> np.ndarray:
        ratios = np.ones(row_count(self.workload, self.batch))
        for name in self.allowance.sharpness:
            if (values := finite(self.batch[name])).ndim == 2 and values.shape[1] > 1:
                size = np.abs(values).max(axis=1)
                ratios = np.fmax(ratios, size / (values.std(axis=1) + ROUNDING * size))
        return ratios

    def _terms(self) -> Slack:
        """Each row's largest result, also once its factors alternate in sign, and with its other inputs at 0."""
        varying, signs = self.allowance.sharpness, (-1.0) ** np.arange(self.workload.classes)
        factors = [name for name in self.allowance.floats if name not in varying and name != self.op.labels]
        mixed = self.batch | {name: np.abs(self.batch[name]) * signs for name in factors if self.batch[name].ndim == 2}
        flat = mixed | {name: np.zeros_like(self.batch[name]) for name in varying}
        sizes = [finite(np.abs(value)) for value in self.exact]
        for batch in (mixed, flat):
            sizes = _largest(sizes, _distance(right_values(self.workload, batch), self.nothing))
        return [_row_peak(size) if size.ndim == 2 else size for size in sizes]

    def _normal(self, rng: np.random.Generator, name: str) -> np.ndarray:
        tensor = next(tensor for tensor in self.workload.signature.inputs if tensor.name == name)
        return rng.normal(size=self.batch[name].shape[has_rows(tensor) and not self.sum_seed :])

    def _rows_of_logits(self) -> Iterator[tuple[str, float]]:
        return ((name, sharpness) for name, sharpness in self.allowance.exponents.items() if self.batch[name].ndim == 2)

    def _with(self, name: str, values: np.ndarray) -> Slack:
        return right_values(self.workload, self.batch | {name: values})

    def _change(self, name: str, *moved: np.ndarray) -> Slack:
        """How far the mean of the results for these values of an input lies from the right one."""
        results = [self._with(name, values) for values in moved]
        return _distance([np.mean(same, axis=0) for same in zip(*results, strict=True)], self.exact)

    def _noise(self, errors: dict[str, np.ndarray], probes: int) -> Slack:
        """The largest change that random errors of these sizes in the inputs cause."""
        sizes = {name: size for name, size in errors.items() if size.any()}
        if not sizes:
            return self.nothing
        rng = np.random.default_rng([probes, self.sum_seed])

        def moved(start: Batch, step: float) -> Batch:
            return start | {name: start[name] + step * self._normal(rng, name) * size for name, size in sizes.items()}

        start = moved(self.batch, _NUDGE / FEW)
        before, changes = right_values(self.workload, start), self.nothing
        for _ in range(probes):
            changes = _largest(changes, _distance(right_values(self.workload, moved(start, _STEP / FEW)), before))
        return [change * (FEW / _STEP) for change in changes]

    def _error_of(self, name: str) -> np.ndarray:
        size, classes = finite(np.abs(self.batch[name])), self.workload.classes
        if name in self.allowance.exponents:
            return FEW * ROUNDING * size + self._error_of_exp(name)
        if name == self.op.labels:
            is_one = self.batch[name] == 1  # it is exact, and so is 1 - label, but the terms of several may cancel
            size[is_one & (is_one.sum(axis=-1, keepdims=True) == 1)] = 0
        return (FEW + 2 * np.sqrt(classes)) * ROUNDING * size  # it may be a term of a sum over the row

    def _error_of_exp(self, name: str) -> float:
        """A rounding of exp is an absolute error in its argument."""
        return FEW * ROUNDING * (1 + math.log(self.workload.classes)) / self.allowance.exponents[name]

    def _capped(self, changes: Slack) -> Slack:
        if not any(change.any() for change in changes):
            return changes
        if self.op.scale is not None:
            return list(map(np.minimum, changes, self._stated()))
        share = 2 * max(MOST_IN_P, roundings.lost_in_total(self.workload.classes))
        sizes = self._sizes()
        for name, sharpness in self._rows_of_logits():  # among many classes no moderate p is large, as a leader's is
            toss_up = roundings.at_toss_up(self.batch[name] * sharpness) / sharpness
            sizes = _largest(sizes, _distance(self._with(name, toss_up), self.nothing))
        limits = [share * (finite(np.abs(value)) + size) for value, size in zip(self.exact, sizes, strict=True)]
        return list(map(np.minimum, changes, limits))

    def _stated(self) -> Slack:
        lost = roundings.lost_in_total(self.workload.classes) if self.allowance.exponents else 0
        share: float = max(SCALE_FRACTION, lost)
        return [finite(np.multiply(scale, share)) for scale in self.scales]

    def _sizes(self) -> Slack:
        """The results for moderate inputs, of either sign, and for ones as small as the row's own. Factors stay."""
        steps = np.arange(self.workload.classes)
        pattern = (-1.0) ** steps * (0.5 + (0.5 + steps * _GOLDEN) % 1)
        sizes = self.nothing
        for sign, is_small in ((1, False), (-1, False), (1, True)):
            moderate = {}
            for place, (name, sharpness) in enumerate(self.allowance.sharpness.items()):
                own = self.batch[name].reshape(len(self.batch[name]), -1)
                size = np.full((len(own), 1), 1 / (sharpness or 1))
                if is_small:
                    size = np.fmin(size, np.abs(own).max(axis=1, keepdims=True))
                values = size * pattern[: own.shape[1]] * sign * (-1) ** place  # two inputs must not agree
                moderate[name] = values.reshape(self.batch[name].shape)
            sizes = _largest(sizes, _distance(right_values(self.workload, self.batch | moderate), self.nothing))
        return sizes

    def _flushed(self) -> Slack:
        """An exponential may be flushed to 0, and a row's own factors, such as a loss scale, multiply what was lost."""
        exponents = self.allowance.exponents
        if not exponents:
            return self.nothing
        lost = np.array(FEW * _SMALLEST_NORMAL)
        for name in self.allowance.floats:
            size = finite(np.abs(self.batch[name]))
            if Extent.CLASSES in self.op.arguments[name].extent:
                size = size.sum(axis=-1) if name == self.op.labels else size.max(axis=-1)
            lost = lost if name in exponents else lost * np.maximum(size, 1)
        pairs = zip(self.nothing, self.outputs, strict=True)
        return [(zeros.T + lost).T if has_rows(tensor) else zeros for zeros, tensor in pairs]


def _distance(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> Slack:
    return [finite(np.abs(a - b)) for a, b in zip(first, second, strict=True)]


def _largest(first: Slack, second: Slack) -> Slack:
    return list(map(np.maximum, first, second))


def _row_peak(values: np.ndarray) -> np.ndarray:
    peak = finite(np.abs(np.atleast_1d(values))).max(axis=-1, keepdims=True)
    return np.broadcast_to(peak, values.shape or 1).reshape(values.shape)
