"""What an element may be off by, beyond the relative tolerance. No program has a say in it.

It is the most that the reference itself moves when float32's rounding is put where formulas have it: in the inputs, in
the `p` of a softmax or a sigmoid, in a row's sum of squares, or in the reference's own steps. All but the first count
only up to a small share of the terms that cancel in the result, which is its size for moderate inputs.
An input that the user's sampler draws is never moved beyond what that draws.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial

import numpy as np

from veritune.checking import roundings
from veritune.checking.expected import Results, right_values
from veritune.checking.roundings import FEW, MOST_IN_P, ROUNDING, finite
from veritune.checking.rows import Batch, has_rows, row_count
from veritune.checking.samples import GOLDEN, Draw
from veritune.checking.sensitivity import Bounds, inverse_temperatures, sampler_bounds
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
_JUMP = 8  # over one half of a step, a result that jumps changes this much more than over the other
_WIDEST_JUMP_STEP = 2.0**-4  # a few roundings of 65,536; a larger error would saturate a softmax, which is no jump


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
        self.effects: list[Callable[[_Rows], Results]]
        if self.takes_scale_whole or not op.arguments:
            self.effects = [first_noise, *more_noise]
        else:
            self.effects = [_Rows.of_softmax, first_noise, _Rows.of_sigmoid, _Rows.of_totals, *more_noise]
        if op.scale is None or self.takes_scale_whole:
            self.effects.append(_Rows.of_jumps)
        if op.arguments and op.scale is None:
            self.effects.append(_Rows.of_own_terms)
        if op.from_pytorch:
            self.effects = [partial(_Rows.of_each_operation, probes=probes) for probes in _PROBES]

    def slack(self, batch: Batch, effect: int, sum_seed: int = 0) -> Results:
        """What one of `effects` allows each element.

        Every row gets the same random errors, so that its allowance does not depend on its neighbours. The terms of
        a sum over the rows need independent ones, which a `sum_seed` gives.
        """
        with np.errstate(all="ignore"):
            rows = _Rows(self, batch, sum_seed)
            return list(map(np.add, self.effects[effect](rows), rows.granted()))

    @cached_property
    def bounds(self) -> dict[str, Bounds]:
        return sampler_bounds(self.workload)

    @cached_property
    def nonlinear(self) -> dict[str, float | None]:
        return inverse_temperatures(self.workload, self.bounds)

    @cached_property
    def exponents(self) -> dict[str, float]:
        """The inputs that are exponentiated, each with one over its temperature."""
        arguments = self.workload.op.arguments
        return {name: rate or 1.0 for name, rate in self.nonlinear.items() if rate or arguments[name].role == "logits"}

    @cached_property
    def logits(self) -> dict[str, float]:
        """The exponents that a `p` may be made of. Sampled ones that are never positive may be the logs of one."""
        return {name: rate for name, rate in self.exponents.items() if self.bounds.get(name, (0, 1))[1] > 0}

    @cached_property
    def typical_rows(self) -> Batch:
        return Draw(self.workload, np.random.default_rng(0), 3).inputs()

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
        self.exact = right_values(self.workload, self.batch)
        self.outputs = self.workload.signature.outputs
        self.nothing = [np.zeros_like(value) for value in self.exact]

    def of_inputs(self, probes: int) -> Results:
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

    def of_each_operation(self, probes: int) -> Results:
        """A PyTorch function shows its operations, so each can be given an error, and nothing need be guessed."""
        return self.op.rounding_effects(self.workload, list(self.batch.values()), probes, self.sum_seed)

    def of_softmax(self) -> Results:
        """Near p = 1 no rounding of a logit shows in p, but a rounding of p is much of 1 - p. So p itself is moved."""
        changes = self.nothing
        for name, rate in self._rows_of_logits():
            for lowered in roundings.softmax_lowered(self.batch[name] * rate):
                changes = _largest(changes, self._change(name, lowered / rate))
        return self._capped(changes)

    def of_sigmoid(self) -> Results:
        """A logit's distance from 0 counts only as far as an offset of its row matters, and to a softmax none does."""
        changes = self.nothing
        for name, rate in self.allowance.logits.items():
            logits = self.batch[name] * rate
            lowered = roundings.sigmoid_lowered(logits) / rate
            either_way = [moved / rate for moved in roundings.sigmoid_either_way(logits)]
            at_lowered = self._moved(name, lowered)
            up, down = (_distance(self._moved(name, lowered + step / rate), at_lowered) for step in (1, -1))
            found = _largest(_distance(at_lowered, self.exact), self._change(name, *either_way))
            limits = [_OFFSET_GAIN * change for change in _largest(up, down)]
            changes = _largest(changes, list(map(np.minimum, found, limits)))
        return self._capped(changes)

    def of_totals(self) -> Results:
        """At its minimum a loss is flat in its inputs, yet a rounded total moves it, as steps both ways do."""
        changes = self.nothing
        for name, rate in self._rows_of_logits():
            either_way = [moved / rate for moved in roundings.softmax_either_way(self.batch[name] * rate)]
            changes = _largest(changes, self._change(name, *either_way))
        for name in self.allowance.nonlinear if self.op.labels is None else ():
            if self.allowance.nonlinear[name] is None and self.batch[name].ndim == 2:
                for either_way in roundings.squares_either_way(self.batch[name]):
                    changes = _largest(changes, self._change(name, *either_way))
        return self._capped(changes)

    def of_jumps(self) -> Results:
        """Where the reference jumps within the rounding of the inputs, float32 cannot tell which side is right.

        Each step starts just off the inputs, on its own side. So a tie, which no rounding decides, is not crossed.
        """
        rng, changes = np.random.default_rng([1, self.sum_seed]), self.nothing
        errors = {name: np.minimum(self._error_of(name), _WIDEST_JUMP_STEP) for name in self.allowance.floats}
        for _ in range(_PROBES[0]):
            direction = {name: self._normal(rng, name) * error for name, error in errors.items()}
            for sign in (1, -1):
                steps = {name: self._inward(name, self.batch, sign * step) for name, step in direction.items()}
                start, middle, end = (
                    self._with({name: self.batch[name] + share * step for name, step in steps.items()})
                    for share in (_STEP / FEW, 0.5, 1)
                )
                halves = zip(_distance(start, middle), _distance(middle, end), strict=True)
                changes = _largest(changes, [np.where((a > _JUMP * b) | (b > _JUMP * a), a + b, 0) for a, b in halves])
        return changes

    def of_own_terms(self) -> Results:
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
                step = 0 if name == self.op.labels else self._inward(name, moved, finite(moved[name]) * change)
                moved[name] = (moved[name] + step).astype(np.float32)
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

    def granted(self) -> Results:
        """What is added to every effect."""
        if self.op.from_pytorch:
            return self.nothing
        if not self.op.arguments and self.op.scale is None:  # any element may be made of terms like its row's largest
            return [SCALE_FRACTION * _row_peak(value) for value in self.exact]
        if self.allowance.takes_scale_whole:
            return list(map(np.add, self._stated, self._flushed()))
        return self._flushed()

    def _offset_over_spread(self) -> np.ndarray:
        ratios = np.ones(row_count(self.workload, self.batch))
        for name in self.allowance.nonlinear:
            if (values := finite(self.batch[name])).ndim == 2 and values.shape[1] > 1:
                size = np.abs(values).max(axis=1)
                ratios = np.fmax(ratios, size / (values.std(axis=1) + ROUNDING * size))
        return ratios

    def _terms(self) -> Results:
        """Each row's largest result, also once its factors alternate in sign, and with its other inputs at 0."""
        varying, signs = self.allowance.nonlinear, (-1.0) ** np.arange(self.workload.classes)
        fixed = {*varying, *self.allowance.bounds, self.op.labels}
        factors = [name for name in self.allowance.floats if name not in fixed and self.batch[name].ndim == 2]
        mixed = {name: np.abs(self.batch[name]) * signs for name in factors}
        flat = mixed | {name: self._stand_in(name, np.zeros_like(self.batch[name]), 0) for name in varying}
        sizes = [finite(np.abs(value)) for value in self.exact]
        for batch in (mixed, flat):
            sizes = _largest(sizes, _distance(self._with(batch), self.nothing))
        return [_row_peak(size) if size.ndim == 2 else size for size in sizes]

    def _normal(self, rng: np.random.Generator, name: str) -> np.ndarray:
        tensor = next(tensor for tensor in self.workload.signature.inputs if tensor.name == name)
        return rng.normal(size=self.batch[name].shape[has_rows(tensor) and not self.sum_seed :])

    def _rows_of_logits(self) -> Iterator[tuple[str, float]]:
        return ((name, rate) for name, rate in self.allowance.logits.items() if self.batch[name].ndim == 2)

    def _with(self, changed: Batch) -> Results:
        return right_values(self.workload, self.batch | changed)

    def _moved(self, name: str, values: np.ndarray) -> Results:
        return self._with({name: np.where(self._is_inside(name, values), values, self.batch[name])})

    def _followed(self, name: str, values: np.ndarray) -> Batch:
        """Move an input, and each one whose sampler follows it by as much as that sampler's draws then move."""
        changed = {name: np.where(self._is_inside(name, values), values, self.batch[name])}
        if followers := [other for other in self.allowance.floats if name in self.op.arguments[other].follows]:
            kept = {other: array for other, array in self.batch.items() if other not in followers}
            before, after = (
                Draw(self.workload, np.random.default_rng(0), len(values)).inputs(kept | each) for each in ({}, changed)
            )
            for other in followers:
                moved = self.batch[other] + (after[other].astype(np.float64) - before[other])
                changed[other] = np.where(self._is_inside(other, moved), moved, after[other])
        return changed

    def _change(self, name: str, *moved: np.ndarray) -> Results:
        """How far the mean of the results for these values of an input lies from the right one."""
        can_move = np.all([self._is_inside(name, values) for values in moved], axis=0)
        results = [self._with({name: np.where(can_move, values, self.batch[name])}) for values in moved]
        return _distance([np.mean(same, axis=0) for same in zip(*results, strict=True)], self.exact)

    def _is_inside(self, name: str, values: np.ndarray) -> np.ndarray:
        """Where other values of an input lie within what its sampler draws, if it has one."""
        if name not in self.allowance.bounds:
            return np.True_  # type: ignore[return-value]
        (low, high), own = self.allowance.bounds[name], self.batch[name]
        return (np.minimum(low, own) <= values) & (values <= np.maximum(high, own))

    def _inward(self, name: str, start: Batch, step: np.ndarray) -> np.ndarray:
        """A small step of an input, turned round where it would leave what the sampler draws."""
        if name not in self.allowance.bounds:
            return step
        back = np.where(self._is_inside(name, start[name] - step), -step, 0)
        return np.where(self._is_inside(name, start[name] + step), step, back)

    def _stand_in(self, name: str, made_up: np.ndarray, row: int) -> np.ndarray:
        """Moderate values of an input: those made up, or where its sampler may not draw such, a typical row's."""
        if name in self.allowance.bounds and name not in self.allowance.logits:
            return np.broadcast_to(self.allowance.typical_rows[name][row], made_up.shape)
        return np.where(self._is_inside(name, made_up), made_up, self.batch[name])

    def _noise(self, errors: dict[str, np.ndarray], probes: int) -> Results:
        """The largest change that random errors of these sizes in the inputs cause."""
        sizes = {name: size for name, size in errors.items() if size.any()}
        if not sizes:
            return self.nothing
        rng = np.random.default_rng([probes, self.sum_seed])

        def moved(start: Batch, step: float) -> Batch:
            steps = {name: step * self._normal(rng, name) * size for name, size in sizes.items()}
            return start | {name: start[name] + self._inward(name, start, steps[name]) for name in sizes}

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

    def _capped(self, changes: Results) -> Results:
        if not any(change.any() for change in changes):
            return changes
        if self.op.scale is not None:
            return list(map(np.minimum, changes, self._stated))
        share = 2 * max(MOST_IN_P, roundings.lost_in_total(self.workload.classes))
        sizes = self._sizes()
        for name, rate in self._rows_of_logits():  # among many classes no moderate p is large, as a leader's is
            toss_up = roundings.at_toss_up(self.batch[name] * rate) / rate
            sizes = _largest(sizes, _distance(self._with(self._followed(name, toss_up)), self.nothing))
        limits = [share * (finite(np.abs(value)) + size) for value, size in zip(self.exact, sizes, strict=True)]
        return list(map(np.minimum, changes, limits))

    @cached_property
    def _stated(self) -> Results:
        lost = roundings.lost_in_total(self.workload.classes) if self.allowance.exponents else 0
        share: float = max(SCALE_FRACTION, lost)
        return [finite(share * np.abs(scale)) for scale in right_values(self.workload, self.batch, scales=True)]

    def _sizes(self) -> Results:
        """The results for moderate inputs, of either sign, and for ones as small as the row's own. Factors stay."""
        steps = np.arange(self.workload.classes)
        pattern = (-1.0) ** steps * (0.5 + (0.5 + steps * GOLDEN) % 1)
        sizes = self.nothing
        for row, (sign, is_small) in enumerate(((1, False), (-1, False), (1, True))):
            moderate = {}
            for place, (name, rate) in enumerate(self.allowance.nonlinear.items()):
                own = self.batch[name].reshape(len(self.batch[name]), -1)
                size = np.full((len(own), 1), 1 / (rate or 1))
                if is_small:
                    size = np.fmin(size, np.abs(own).max(axis=1, keepdims=True))
                values = size * pattern[: own.shape[1]] * sign * (-1) ** place  # two inputs must not agree
                moderate[name] = self._stand_in(name, values.reshape(self.batch[name].shape), row)
            sizes = _largest(sizes, _distance(self._with(moderate), self.nothing))
        return sizes

    def _flushed(self) -> Results:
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


def _distance(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> Results:
    return [finite(np.abs(a - b)) for a, b in zip(first, second, strict=True)]


def _largest(first: Results, second: Results) -> Results:
    return list(map(np.maximum, first, second))


def _row_peak(values: np.ndarray) -> np.ndarray:
    peak = finite(np.abs(np.atleast_1d(values))).max(axis=-1, keepdims=True)
    return np.broadcast_to(peak, values.shape or 1).reshape(values.shape)
