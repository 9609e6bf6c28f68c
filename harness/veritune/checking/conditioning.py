"""How far a few float32 roundings of its inputs and of `p` move each result. It is found by probing the reference.

The program says only what it takes exponentials of, and what a rounding of their total does. The reference caps that,
so a program that cancels badly gains next to nothing.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from veritune.checking.fitting import expect
from veritune.checking.interpreter import Interpreter
from veritune.checking.rows import Batch, has_rows
from veritune.checking.samples import Draw
from veritune.lang.graph import Extent, Value, ordered
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.workload import Workload

SCALE_FRACTION = 1e-5
_ROUNDING = 2.0**-24
_SMALLEST_NORMAL = 2.0**-126
_FEW = 16
_LANES = 8
_MOST_IN_P = 2e-5  # a fifth of 1 - p at p = 0.9999, so that zeros cannot pass there
# In units of a rounding. A first nudge breaks ties, so that the far smaller steps from there meet no jump.
_NUDGE, _STEP = 2.0**-4, 2.0**-14


class Conditioning:
    def __init__(self, workload: Workload) -> None:
        self.workload, op = workload, workload.op
        self._arguments = op.arguments
        self._floats = [tensor.name for tensor in workload.signature.inputs if tensor.dtype in FLOATS]
        self._exponents = {name for name, argument in self._arguments.items() if argument.role == "logits"}
        self._sharpness: dict[str, float] = {}
        self._interpreter = Interpreter(workload)
        self._totals: list[Value] = []
        self._is_softmax = [False] * len(workload.signature.outputs)
        if self._arguments:
            self._study(Draw(workload, np.random.default_rng(0), 4).inputs())
        # Elsewhere nothing is known of what cancels, so a stated scale is taken at its word.
        self._probed = [op.scale is None or op.labels is not None or softmax for softmax in self._is_softmax]

    def slack(self, batch: Batch, probes: int, seed: int, per_row_noise: bool = False) -> list[np.ndarray]:
        """Return the error that each element may have for its conditioning. More `probes` can only find more.

        Without `per_row_noise` all rows get the same noise, so a row's slack does not depend on its neighbours.
        """
        op = self.workload.op
        batch = {name: array.astype(np.float64) if name in self._floats else array for name, array in batch.items()}
        with np.errstate(all="ignore"):
            exact, scales = zip(*expect(self.workload, batch), strict=True)
            stated = [SCALE_FRACTION * _finite(scale) for scale in scales]
            flushed = self._lifted_underflow(batch, exact)
            if not any(self._probed):
                return list(map(np.add, stated, flushed))
            rng = np.random.default_rng(seed)
            others = [name for name in self._floats if name != op.labels]
            labels = [op.labels] if op.labels and self.workload.labels == "dense" else []
            of_inputs = self._noise(batch, others, probes, rng, per_row_noise)
            of_labels = self._noise(batch, labels, probes, rng, per_row_noise)
            of_p = self._roundings_of_p(batch, exact) if self._arguments else list(map(_roundings_of_peak, exact))
            of_totals = self._roundings_of_totals(batch, exact)
            slacks = []
            for position, probed in enumerate(self._probed):
                slack = of_inputs[position] + np.maximum(of_p[position], of_totals[position])
                if op.scale is not None:
                    slack = np.minimum(slack, stated[position] * max(1, self._lost / SCALE_FRACTION))
                slacks.append(slack + of_labels[position] if probed else stated[position])
            return list(map(np.add, slacks, flushed))

    @property
    def _lost(self) -> float:
        """The most that a softmax's total may lose of its small terms."""
        return _lost_in_total(self.workload.classes) if self._totals or any(self._is_softmax) else 0.0

    def _lifted_underflow(self, batch: Batch, exact: Sequence[np.ndarray]) -> list[np.ndarray | float]:
        """An exponential may be flushed to 0, and a row's own factors, such as a loss scale, multiply what was lost."""
        lost: np.ndarray | float = _FEW * _SMALLEST_NORMAL if self._exponents else 0.0
        for name in self._floats if self._exponents else ():
            if name not in self._exponents:
                size, extent = _finite(np.abs(batch[name])), self._arguments[name].extent
                if Extent.CLASSES in extent:
                    size = size.sum(axis=-1) if name == self.workload.op.labels else size.max(axis=-1)
                lost = lost * np.maximum(size, 1)
        outputs = zip(exact, self.workload.signature.outputs, strict=True)
        return [(np.ones_like(value).T * lost).T if has_rows(tensor) else 0.0 for value, tensor in outputs]

    def _study(self, pilot: Batch) -> None:
        """Find the inputs that `p` is made from, by what factor, and the outputs that a common offset leaves alone."""
        interpreter = self._interpreter
        values = interpreter.run(pilot, np.float64)
        for node in interpreter.nodes:
            if node.op == "exp":
                self._exponents |= {str(leaf.detail) for leaf in ordered(node.args) if leaf.op == "input"}
        self._exponents -= {self.workload.op.labels}
        self._sharpness = {name: 1.0 for name in self._exponents if self._arguments[name].extent == Extent.FULL}
        for node in interpreter.nodes if self.workload.classes > 1 else ():
            if node.op == "sum" and node.args[0].op == "exp":
                self._totals.append(node)
                exponent = values[node.args[0].args[0]]
                for name in self._sharpness:
                    with np.errstate(all="ignore"):
                        factors = np.ptp(exponent, axis=1) / np.ptp(pilot[name].astype(np.float64), axis=1)
                    if 0 < factors[0] < np.inf and np.allclose(factors, factors[0]):
                        self._sharpness[name] = float(factors[0])  # one over a temperature
        if self._sharpness:
            moved = pilot | {name: pilot[name].astype(np.float64) + 1 for name in self._sharpness}
            pairs = zip(self._values(pilot), self._values(moved), strict=True)
            self._is_softmax = [np.allclose(a, b, rtol=1e-7, atol=1e-12 * np.abs(a).max()) for a, b in pairs]

    def _values(self, batch: Batch) -> list[np.ndarray]:
        return [value for value, _ in expect(self.workload, batch)]

    def _noise(
        self, batch: Batch, names: Sequence[str], probes: int, rng: np.random.Generator, per_row_noise: bool
    ) -> list[np.ndarray | float]:
        """The largest change that random errors of a few roundings in these inputs cause."""
        sizes = {name: size for name in names if (size := self._error_of(name, batch[name])).any()}
        changes: list[np.ndarray | float] = [0.0] * len(self._probed)
        if not sizes:
            return changes
        shared = [tensor.name for tensor in self.workload.signature.inputs if has_rows(tensor) and not per_row_noise]

        def moved(start: Batch, step: float) -> Batch:
            noise = {name: rng.normal(size=size.shape[name in shared :]) for name, size in sizes.items()}
            return start | {name: start[name] + step * noise[name] * size for name, size in sizes.items()}

        start = moved(batch, _NUDGE / _FEW)
        before = self._values(start)
        for _ in range(probes):
            pairs = zip(before, self._values(moved(start, _STEP / _FEW)), changes, strict=True)
            changes = [np.maximum(most, _finite(np.abs(b - a)) * (_FEW / _STEP)) for a, b, most in pairs]
        return changes

    def _error_of(self, name: str, values: np.ndarray) -> np.ndarray:
        size, classes = _finite(np.abs(values.astype(np.float64))), self.workload.classes
        if name in self._exponents:  # a rounding of exp's result is an absolute error in its argument
            return _FEW * _ROUNDING * (size + (1 + np.log(classes)) / self._sharpness.get(name, 1))
        if name == self.workload.op.labels:
            size[values == 1] = 0  # it is exact, and so is 1 - label
        return (_FEW + 2 * np.sqrt(classes)) * _ROUNDING * size  # it may be a term of a sum over the row

    def _roundings_of_p(self, batch: Batch, exact: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Near p = 1 no rounding of a logit shows in p, but a rounding of p is much of 1 - p. So p itself is moved."""
        totals = [np.zeros_like(value) for value in exact]
        forms: list[Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]] = [_softmax_steps]
        for name, sharpness in self._sharpness.items():
            for steps in forms if all(self._is_softmax) else [*forms, _sigmoid_steps]:
                rounding, to_toss_up = (step / sharpness for step in steps(batch[name] * sharpness))
                rounded = self._values(batch | {name: batch[name] - rounding})
                changes = [_finite(np.abs(after - before)) for before, after in zip(exact, rounded, strict=True)]
                if self.workload.classes == 1 and steps is _softmax_steps:  # no logit moves a lone class's p
                    changes = [np.full_like(change, np.inf) for change in changes]
                if self.workload.op.scale is None:
                    # The step also raises the other classes, whose logarithms no rounding of p would move so far.
                    terms = self._values(batch | {name: batch[name] - to_toss_up})
                    limits = [
                        2 * max(_MOST_IN_P, self._lost) * _finite(np.abs(a) + np.abs(b))
                        for a, b in zip(exact, terms, strict=True)
                    ]
                    changes = list(map(np.minimum, changes, limits))
                for total, change, is_softmax in zip(totals, changes, self._is_softmax, strict=True):
                    total += 0 if is_softmax and steps is _sigmoid_steps else change
        return totals

    def _roundings_of_totals(self, batch: Batch, exact: Sequence[np.ndarray]) -> list[np.ndarray]:
        """At its minimum a loss is flat in the logits. A rounded total still moves it, as the p no longer sum to 1."""
        changes = [np.zeros_like(value) for value in exact]
        if not self._totals:
            return changes
        interpreter, classes = self._interpreter, self.workload.classes
        factor = 1 + _error_in_total(classes, 0.0)
        before = interpreter.run(batch, np.float64)
        for total in self._totals:
            after = interpreter.run(batch, np.float64, {total: lambda terms: terms.sum(axis=1, keepdims=True) * factor})
            for change, root, tensor in zip(changes, interpreter.roots, self.workload.signature.outputs, strict=True):
                if has_rows(tensor):
                    change += _finite(np.abs(after[root] - before[root])).reshape(change.shape)
        # The terms that cancel are about as large as the results for moderate logits, here opposite in each input.
        moderate = {
            name: np.broadcast_to(np.linspace(-1, 1, classes) * (-1) ** place / sharpness, batch[name].shape)
            for place, (name, sharpness) in enumerate(self._sharpness.items())
        }
        sizes = [_finite(np.abs(a) + np.abs(b)) for a, b in zip(exact, self._values(batch | moderate), strict=True)]
        return [np.minimum(change, 2 * _MOST_IN_P * size) for change, size in zip(changes, sizes, strict=True)]


@lru_cache(maxsize=16)
def _conditioning(workload: Workload, fingerprint: str) -> Conditioning:
    return Conditioning(workload)


def conditioning(workload: Workload) -> Conditioning:
    return _conditioning(workload, workload.op.fingerprint(workload))


def _softmax_steps(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What to take from each row's largest logit to lower its p by a few roundings, and to lower it to one half."""
    is_top = np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None]
    top, others = logits.max(axis=1, keepdims=True), np.where(is_top, -np.inf, logits)
    second = others.max(axis=1, keepdims=True)
    margin = _finite(top - second - np.log(np.exp(others - second).sum(axis=1, keepdims=True)))
    lost = np.minimum(_lost_in_total(logits.shape[1]), 1 / (1 + np.exp(margin)) / _LANES)
    error = np.maximum(_error_in_total(logits.shape[1], top), lost)
    return np.where(is_top, _step(margin, error), 0), np.where(is_top, np.maximum(margin, 0), 0)


def _error_in_total(classes: int, top: np.ndarray | float) -> np.ndarray:
    """The total is rounded once for each class, and its logarithm as coarsely as the largest logit is."""
    return np.minimum(_ROUNDING * (_FEW + classes / 4 + np.abs(top)), _MOST_IN_P)


def _lost_in_total(classes: int) -> float:
    """The lane of a vector sum that holds the largest term drops every later term below half a rounding of it."""
    return _ROUNDING / 2 * classes / _LANES


def _sigmoid_steps(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    margin = _finite(np.abs(logits))
    return np.sign(logits) * _step(margin, _FEW * _ROUNDING), np.sign(logits) * margin


def _step(margin: np.ndarray, error: np.ndarray | float) -> np.ndarray:
    """By how much the log-odds `margin` must fall for 1 - p to grow by `error`."""
    log_miss = -np.logaddexp(0, margin)
    return np.logaddexp(0, np.log(error) - log_miss)


def _roundings_of_peak(values: np.ndarray) -> np.ndarray:
    """An op that does not say what its inputs are may form any element from terms as large as its row's largest."""
    peak = _finite(np.abs(np.atleast_1d(values))).max(axis=-1, keepdims=True)
    return np.broadcast_to(SCALE_FRACTION * peak, values.shape or 1).reshape(values.shape)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0.0)
