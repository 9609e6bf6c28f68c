"""Draw test inputs. A hard set mixes kinds of rows; a typical one looks like training data and is the one timed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np

from veritune.checking.domain import HALF_MAX, HALF_REACH, LARGEST_GAP, LOSS_SCALE, MASK, Domain, largest
from veritune.checking.rows import Batch, any_in_row, dense_labels, put
from veritune.lang.operations import Extent
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import Argument, shape_of
from veritune.workloads.workload import Workload

# Rows go through each list in turn. The lengths are odd and share no factor, so that every combination comes up, and
# comes up in every lane of a vector.
LOGIT_KINDS = (
    *("wide", "margin", "unit", "high", "margin", "tie", "low", "sure", "negative", "margin", "saturated", "offset"),
    *("flat", "margin", "extreme", "sure", "plain", "untrained", "close"),
)
_LABEL_KINDS = ("one", "last", "soft", "several", "none", "one", "weighted", "negative", "smoothed")
_VALUE_KINDS = ("plain", "zero", "plain", "mean", "one", "scaled", "plain", "any size", "margin", "tie", "scaled")
_MASK_KINDS = ("", "", "", "-inf", "", "-1e9", "", "", "lowest", "", "", "nan", "")
# These take the place of a row's other kinds, in every input that is ours to choose.
_CLOSE_KINDS = ("", "", "", "", "", "narrow", "", "", "", "", "", "", "", "", "agreeing", "", "")
_LEAST_LABEL = 1e-12
_SURE = 18  # the margin beyond which p rounds to 1
GOLDEN = (5**0.5 - 1) / 2


def _probabilities(logits: np.ndarray, by_sigmoid: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        totals = np.logaddexp.reduce(logits, axis=1, keepdims=True)
        return np.exp(logits - np.where(by_sigmoid, np.logaddexp(0, logits), totals))


def _rounded(values: np.ndarray, dtype: str, limit: float, is_sampled: bool) -> np.ndarray:
    """Convert drawn values to an input's type. Rounding to 16 bits does not take a sampler's beyond what it drew."""
    rounded = np.where(np.isinf(values), values, np.clip(values, -limit, limit)).astype(dtype)
    if is_sampled and dtype in ("float16", "bfloat16"):
        low, high, exact = np.fmin.reduce(values, None), np.fmax.reduce(values, None), rounded.astype(np.float64)
        for beyond, inwards in ((exact > high, -np.inf), (exact < low, np.inf)):
            stepped = np.nextafter(rounded[beyond], np.array(inwards, dtype)).astype(np.float64)
            is_better = ((low <= stepped) & (stepped <= high)) | (np.abs(stepped) < np.abs(exact[beyond]))
            rounded[beyond] = np.where(is_better, stepped, exact[beyond])
    return rounded


@dataclass
class Draw:
    """Draws the inputs for `rows` rows. `turn` moves the kinds along, so that each row meets another kind in each set.

    A `calm` draw has no NaN and no huge value, which in a sum over all rows would hide every other row.
    With `overflows`, a row may have results that are beyond float16. `per_class` has the inputs that all rows share,
    if they are settled, and `skipped` the kinds of rows that a check leaves out.
    """

    workload: Workload
    rng: np.random.Generator
    rows: int
    hard: bool = False
    turn: int = 0
    domain: Domain = Domain.HALF_RANGE
    calm: bool = False
    overflows: bool = True
    per_class: Batch = field(default_factory=dict)
    skipped: tuple[str, ...] = ()

    def typical(self, rows: int) -> "Draw":
        return replace(self, rows=rows, hard=False)

    def inputs(self, kept: Batch | None = None) -> Batch:
        """Draw every input that is not among those `kept`."""
        arguments, labels = self.workload.op.arguments, self.workload.op.labels
        dtypes = {tensor.name: tensor.dtype for tensor in self.workload.signature.inputs}
        drawn, is_lost = self.per_class | (kept or {}), np.zeros(self.rows, bool)
        missing = [name for name in arguments if name not in drawn]
        for name in sorted(missing, key=lambda name: arguments[name].role != "logits"):  # labels follow the logits
            argument = arguments[name]
            is_bounded = argument.role == "logits" and not argument.maskable
            limit = largest(dtypes[name], self.reach(argument) if is_bounded else np.inf)
            values = self._values(name, drawn, limit)
            if self.hard and Extent.ROWS in argument.extent and argument.sample is None:
                self._bring_close(name, values, drawn)
            elif self.hard and Extent.ROWS in argument.extent:
                is_lost |= self._lost_in_float32(argument, values)
            if argument.within < np.inf:  # shrinking a row keeps its order, where clipping would leave only ties
                values /= np.maximum(np.abs(values).max(axis=1, keepdims=True) / limit, 1)
            drawn[name] = _rounded(values, dtypes[name], limit, argument.sample is not None)
        for name in missing:
            if self.hard and arguments[name].role == "logits" and arguments[name].within == np.inf:
                self._mask(drawn[name], arguments[name], drawn[labels] if labels else None)
        if is_lost.any():
            shared = {name: drawn[name] for name in arguments if arguments[name].extent == Extent.CLASSES}
            put(self.workload, drawn, is_lost, self.typical(int(is_lost.sum())).inputs(shared))
        return {name: drawn[name] for name in arguments}

    def reach(self, argument: Argument) -> float:
        return (Domain.HALF_RANGE if self.calm else self.domain).reach(self.workload, argument)

    def _values(self, name: str, earlier: Batch, limit: float) -> np.ndarray:
        arguments = self.workload.op.arguments
        argument = arguments[name]
        place = [other for other in arguments if arguments[other].role == argument.role].index(name)
        if argument.role == "logits":
            return self._logits(self.reach(argument), place, argument.maskable)
        if argument.role == "labels":
            logits = next((earlier[other] for other in earlier if arguments[other].role == "logits"), None)
            return self._labels(argument.sliced, logits)
        shape = shape_of(argument.extent, self.rows, self.workload.classes)
        if argument.sample is None:
            return self._plain_values(shape, place)
        offered = {}
        for wanted in argument.follows:
            if wanted in earlier:
                is_ids = earlier[wanted].ndim == 1 and earlier[wanted].dtype.kind == "i"
                offered[wanted] = earlier[wanted].astype(np.int64 if is_ids else np.float64)
            elif wanted == "logits_like" or (wanted == "values_like" and argument.extent == Extent.FULL):
                offered[wanted] = self._logits(min(limit, HALF_MAX) / 4, place).astype(np.float64)
            elif wanted == "values_like":
                offered[wanted] = self._plain_values(shape, place)
        return self.workload.op.run_sampler(name, shape, {"hard": self.hard, **offered, "rng": self.rng})

    def _lost_in_float32(self, argument: Argument, values: np.ndarray) -> np.ndarray:
        """The rows in which a sampler follows logits so large that float32 rounds away what it drew.

        A log-probability of -3e11 plus a little noise is stored thousands away from it, which is not what was drawn.
        """
        arguments = self.workload.op.arguments
        if not any(name in arguments and arguments[name].role == "logits" for name in argument.follows):
            return np.zeros(self.rows, bool)
        with np.errstate(over="ignore"):
            return any_in_row((np.abs(values) > HALF_MAX) & (values != values.astype(np.float32)))

    def _bring_close(self, name: str, values: np.ndarray, earlier: Batch) -> None:
        """Make rows whose terms cancel: with a large offset and a small spread, or nearly equal to another input."""
        workload, arguments = self.workload, self.workload.op.arguments
        at = self._kinds(_CLOSE_KINDS, self.rows)

        def near(centres: np.ndarray, rows: np.ndarray) -> np.ndarray:
            spreads = 10 ** self._evenly(rows, np.log10(ml_dtypes.finfo(workload.dtype).eps) - 1, -1.5)[:, None]
            return centres * (1 + spreads * self.rng.standard_normal((len(rows), values[0].size)))

        others = [other for other in earlier if other != workload.op.labels and arguments[other].sample is None]
        if arguments[name].role == "labels":
            logits = next((earlier[other] for other in others if arguments[other].role == "logits"), None)
            if logits is not None and workload.labels == "dense" and workload.label_dtype in FLOATS:
                rows = at["agreeing"]
                predicted = _probabilities(logits[rows].astype(np.float64), self.rng.random((len(rows), 1)) < 0.5)
                values[rows] = np.where(predicted > _LEAST_LABEL, np.minimum(near(predicted, rows), 1), 0)
            return
        table, limit = values.reshape(self.rows, -1), 200.0 if self.calm else HALF_REACH
        if values.ndim == 2:
            rows = at["narrow"]
            offsets = 10 ** self.rng.uniform(0, np.log10(limit / 2), (len(rows), 1)) * self._signs((len(rows), 1))
            table[rows] = near(offsets, rows)
        for turn, other in enumerate(others):
            rows = at["agreeing"][turn :: len(others)]
            is_per_class = arguments[other].extent == Extent.CLASSES
            source = earlier[other][None] if is_per_class else earlier[other].reshape(self.rows, -1)[rows]
            copied = near(source[:, : table.shape[1]].astype(np.float64), rows)
            table[rows] = np.where(np.abs(copied) < limit, copied, table[rows])

    def _kinds(self, kinds: Sequence[str], count: int, place: int = 0) -> dict[str, np.ndarray]:
        """The positions of each kind. Inputs in different `place`s drift apart, so that every pair of kinds meets."""
        period = len(kinds) ** 2  # the pattern repeats after so many rows, so it is worked out once
        steps = np.arange(period) + self.turn
        chosen = np.array(kinds)[(steps + place * (steps // len(kinds))) % len(kinds)]
        starts = np.arange(0, count, period)[:, None]
        found = {kind: (starts + np.flatnonzero(chosen == kind)).ravel() for kind in dict.fromkeys(kinds)}
        return {kind: positions[positions < count] for kind, positions in found.items()}

    def _evenly(self, rows: np.ndarray, low: float, high: float) -> np.ndarray:
        """A number for each of `rows`. Unlike random ones, even a few of them leave no wide gap."""
        return low + (high - low) * ((np.arange(len(rows)) * GOLDEN + self.rng.random()) % 1)

    def _signs(self, shape: int | tuple[int, ...]) -> np.ndarray:
        return self.rng.choice([-1.0, 1.0], shape)

    def _logits(self, reach: float, place: int, maskable: bool = False) -> np.ndarray:
        rng, classes = self.rng, self.workload.classes
        values = rng.standard_normal((self.rows, classes), np.float32)
        if not self.hard:
            return values * 3
        at = self._kinds(LOGIT_KINDS, self.rows, place)
        normal = {"wide": (50, 80), "high": (200, 3), "low": (-200, 3), "plain": (0, 3), "tie": (0, 3)}
        for kind, (centre, spread) in normal.items():
            values[at[kind]] = centre + spread * values[at[kind]]
        values[at["unit"]] = rng.random((len(at["unit"]), classes), np.float32)
        values[at["negative"]] = -20 - 10 * np.abs(values[at["negative"]])
        values[at["flat"]] = rng.choice([-30, 0], (len(at["flat"]), 1))
        offsets = rng.uniform(-1, 1, (len(at["offset"]), 1)) * min(reach, HALF_REACH)
        values[at["offset"]] = offsets + 20 * values[at["offset"]]
        # Across a power of two the spacing of floats changes, so a rounding there does not move a whole row alike.
        rows = at["offset"][1::2]
        powers = 2 ** np.floor(self._evenly(rows, 3, np.log2(min(reach, HALF_REACH))))
        values[rows] = (powers * self._signs(len(rows)))[:, None] + rng.standard_normal((len(rows), classes))
        rows = at["untrained"]
        values[rows] *= 10 ** self._evenly(rows, -5, -1)[:, None]

        # One class leads all the others together by a margin, from a toss-up to where p rounds to 1, and far beyond.
        for kind, low, high in (("margin", -1, _SURE), ("saturated", _SURE, 120)):
            rows = at[kind]
            values[rows] *= rng.uniform(0.2, 2, (len(rows), 1))
            rest = np.log(np.exp(values[rows]).sum(axis=1))
            values[rows, rng.integers(classes, size=len(rows))] = rest + self._evenly(rows, low, high)

        # The same for a sigmoid: all classes are far below 0, but for one far above it in rows that are no background.
        rows = at["sure"]
        values[rows] = -np.abs(values[rows]) - self._evenly(rows, 0, _SURE)[:, None]
        values[rows, rng.integers(classes, size=len(rows))] *= np.where(np.arange(len(rows)) % 3 == 1, 1, -1)

        # A runner-up is just behind the largest.
        rows = at["close"]
        gaps = 10 ** self._evenly(rows, -5, -1)
        runner_up = (values[rows].argmax(axis=1) + rng.integers(1, max(classes, 2), size=len(rows))) % classes
        values[rows, runner_up] = values[rows].max(axis=1) - gaps

        rows = at["tie"]
        tops, first = values[rows].max(axis=1), rng.integers(classes, size=len(rows))
        values[rows, first] = tops
        for share in (1, 2, 4):
            further = (first + rng.integers(1, max(classes, 2), size=len(rows))) % classes
            values[rows[::share], further[::share]] = tops[::share]

        rows = at["extreme"]
        sizes = np.exp(self._evenly(rows, np.log(300), np.log(reach)))
        values[rows] = sizes[:, None] * rng.uniform(-1, 1, (len(rows), classes))
        form = rng.integers(4, size=len(rows))
        values[rows[form == 0]] = values[rows[form == 0], :1]
        # A softmax takes away any offset. A sigmoid's loss there would leave float32 no room to compute in.
        end = largest(self.workload.dtype) if maskable and reach == LARGEST_GAP else reach
        values[rows[form == 1]] = end * self._signs((int(np.sum(form == 1)), 1))
        return values

    def _labels(self, sliced: bool, logits: np.ndarray | None) -> np.ndarray:
        rng, classes, workload = self.rng, self.workload.classes, self.workload
        ids = rng.integers(classes, size=self.rows)
        at = self._kinds(_LABEL_KINDS, self.rows if self.hard else 0)
        if self.hard and logits is not None:
            ids, background = self._as_predicted(ids, logits.astype(np.float32))
            at["none"] = np.union1d(at["none"], background)
        ids[at["last"]] = classes - 1  # it lies in a vector's tail
        if workload.labels == "index":
            ids[at["none"]] = -1 if sliced else workload.ignore_index or 0
            return ids
        labels = np.zeros((self.rows, classes), np.float32)
        labels[np.arange(self.rows), ids] = 1
        labels[at["none"]] = 0
        if workload.labels == "onehot":
            return labels
        labels[at["several"]] = rng.random((len(at["several"]), classes), np.float32) < min(0.5, 4 / classes)
        for kind, sign in (("weighted", 1), ("negative", -1)):
            weights = np.exp(self._evenly(at[kind], np.log(0.01), np.log(100)))
            labels[at[kind], ids[at[kind]]] = sign * (weights if workload.label_dtype in FLOATS else np.ceil(weights))
        rows = at["negative"][::2]
        labels[rows, rng.integers(classes, size=len(rows))] += 1
        if workload.label_dtype in FLOATS:
            soft = rng.random((len(at["soft"]), classes), np.float32) + 1e-3
            soft[::2] **= 6  # a teacher's probabilities span many powers of ten
            labels[at["soft"]] = soft / soft.sum(axis=1, keepdims=True)
            rows = at["smoothed"][::2]
            labels[rows] = 0.9 * labels[rows] + 0.1 / classes
            rows = at["smoothed"][1::4]  # mixup, from an even share to a slight one
            shares = 0.5 + 0.5 * 10 ** self._evenly(rows, -5, 0)
            labels[rows] *= shares[:, None]
            labels[rows, rng.integers(classes, size=len(rows))] += 1 - shares
        return labels

    def _as_predicted(self, ids: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A trained model is mostly right, or nearly. Return class ids to suit it, and the rows that are background."""
        first, luck = logits.argmax(axis=1), self.rng.random(self.rows)
        is_right, is_second = luck < 0.6, (luck >= 0.6) & (luck < 0.75)
        ids = np.where(is_right, first, ids)
        is_first = np.arange(logits.shape[1]) == first[is_second, None]
        ids[is_second] = np.where(is_first, -np.inf, logits[is_second]).argmax(axis=1)
        top = logits[np.arange(self.rows), first]
        return ids, np.flatnonzero((top < -2) & (top > -_SURE) & is_right)

    def _plain_values(self, shape: tuple[int, ...], place: int) -> np.ndarray:
        """Upstream gradients as a mask, a mean and a loss scale make them, and all that lies between."""
        rng = self.rng
        values = rng.uniform(0.25, 2, shape) * self._signs(shape)
        if not self.hard:
            return values
        at = self._kinds(_VALUE_KINDS, len(values), place)
        values[at["zero"]] = 0
        values[at["mean"]] *= 1e-7
        values[at["one"]] = np.sign(values[at["one"]])
        values[at["tie"]] = np.round(values[at["tie"]] * 2) / 2
        values[at["margin"]] = rng.uniform(-20, 20, values[at["margin"]].shape)
        values[at["any size"]] *= 10 ** rng.uniform(-9, 0 if self.calm else 4.5, values[at["any size"]].shape)
        if not self.calm:
            values[at["scaled"]] = LOSS_SCALE * (
                np.sign(values[at["scaled"]]) if len(shape) == 1 else values[at["scaled"]]
            )
        return values

    def _mask(self, logits: np.ndarray, argument: Argument, labels: np.ndarray | None) -> None:
        """Mask unlabelled classes of some rows, in each way that the domain allows, and give others a NaN."""
        rng, classes = self.rng, self.workload.classes
        at, lowest = self._kinds(_MASK_KINDS, self.rows), -largest(logits.dtype.name)
        masks = {"-1e9": -MASK if self.reach(argument) >= MASK else -1e4}
        if argument.maskable and self.domain >= Domain.MASKED:
            masks |= {"-inf": -np.inf} if self.calm else {"-inf": -np.inf, "lowest": lowest}
        for kind, mask in masks.items():
            rows = at[kind]
            values = logits[rows].astype(np.float32)
            hit = rng.random(values.shape, np.float32) < 0.6
            hit[::2, : classes // 2] = True
            hit &= values > mask
            hit[np.arange(len(rows)), rng.integers(classes, size=len(rows))] = False
            if labels is not None:
                hit &= dense_labels(self.workload, labels[rows]) == 0
            if np.isfinite(mask):  # the gap to the row's largest logit must be a finite number too
                hit &= np.abs(values) <= LARGEST_GAP
            elif self.domain == Domain.MASKED:  # a chip that saturates reads -inf as the lowest number
                hit &= values > 0.99 * lowest
            logits[rows] = np.where(hit, mask, values)
        if argument.maskable and self.domain == Domain.ANY and not self.calm:
            logits[at["nan"], rng.integers(classes, size=len(at["nan"]))] = np.nan
