"""Draw test inputs. A hard set mixes kinds of rows; a typical one looks like training data and is the one timed."""

import inspect
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from veritune.checking.domain import Domain
from veritune.lang.graph import Extent
from veritune.workloads.op import Argument, Op, blaming, call_by_name
from veritune.workloads.workload import Workload

ROW_KINDS = 9
_LABEL_KINDS = 5


@dataclass
class Draw:
    """The inputs for `rows` rows. `turn` moves the kinds along, so that each row meets another kind in each set."""

    workload: Workload
    rng: np.random.Generator
    rows: int
    hard: bool
    turn: int
    domain: Domain

    def inputs(self, op: Op, fixed: dict[str, np.ndarray]) -> list[np.ndarray]:
        """`fixed` holds the per-class inputs, which must not change between the chunks of one set."""
        drawn: dict[str, np.ndarray] = {}
        for (name, argument), tensor in zip(op.inputs.items(), self.workload.signature.inputs, strict=True):
            if name not in fixed:
                drawn[name] = np.asarray(self._values(op, name, argument, drawn | fixed)).astype(tensor.dtype)
                if argument.extent == Extent.CLASSES:
                    fixed[name] = drawn[name]
        for name, argument in op.inputs.items():
            if argument.maskable and self.hard and self.domain >= Domain.MASKED:
                self._mask(drawn[name], drawn[op.labels] if op.labels else None)
        return [(drawn | fixed)[name] for name in op.inputs]

    def _values(self, op: Op, name: str, argument: Argument, earlier: dict[str, np.ndarray]) -> np.ndarray:
        if argument.role == "logits":
            return self._logits()
        if argument.role == "labels":
            return self._labels(argument.sliced)
        axes = ((Extent.ROWS, self.rows), (Extent.CLASSES, self.workload.classes))
        shape = tuple(size for axis, size in axes if axis in argument.extent)
        if argument.sample is None:
            return self.rng.uniform(0.25, 2, shape) * self.rng.choice([-1, 1], shape)
        offered = {key: value.astype(np.float64) for key, value in earlier.items()}
        if "logits_like" in inspect.signature(argument.sample).parameters:
            offered["logits_like"] = self._logits().astype(np.float64)
        with blaming(op.path, f"the sampler of {name}"), np.errstate(all="ignore"):
            values = call_by_name(argument.sample, {**offered, "rng": self.rng, "shape": shape})
            return np.broadcast_to(values, shape)

    def _logits(self) -> np.ndarray:
        rng, classes = self.rng, self.workload.classes
        values = rng.standard_normal((self.rows, classes), np.float32)
        if not self.hard:
            return values * 3
        kind = (np.arange(self.rows) + self.turn) % ROW_KINDS
        #                   N(50, 80)  U(0, 1)  +200  -200  negative  saturated  near the end of float16  flat  plain
        spread = np.array([80, 0, 3, 3, 10, 2, 20, 0, 3], np.float32)
        centre = np.array([50, 0, 200, -200, 0, 0, 60000, -30, 0], np.float32)
        values *= spread[kind, None]
        values += (centre[kind] * np.where(kind == 6, rng.uniform(-1, 1, self.rows), 1))[:, None]
        values[kind == 1] = rng.random((np.count_nonzero(kind == 1), classes), np.float32)
        values[kind == 4] = -np.abs(values[kind == 4]) - 20
        saturated = np.flatnonzero(kind == 5)
        values[saturated, rng.integers(classes, size=len(saturated))] += rng.uniform(8, 120, len(saturated))
        if self.domain >= Domain.MASKED:
            largest = float(ml_dtypes.finfo(self.workload.dtype).max)
            far = np.flatnonzero(kind == 6)
            values[far[1::3]] = rng.choice([-largest, largest], (len(far[1::3]), 1))
            values[far[2::3]] = rng.uniform(-0.1, 0.1, (len(far[2::3]), classes)) * min(largest, 1e30)
        return values

    def _labels(self, sliced: bool) -> np.ndarray:
        rng, classes, workload = self.rng, self.workload.classes, self.workload
        ids = rng.integers(classes, size=self.rows)
        kind = (np.arange(self.rows) + self.turn) % _LABEL_KINDS if self.hard else np.zeros(self.rows, int)
        ids[(kind == 1) & (rng.random(self.rows) < 0.5)] = classes - 1  # the last class lies in a vector's tail
        if workload.labels == "index":
            return np.where(kind == 4, -1 if sliced else workload.ignore_index or 0, ids)
        labels = np.zeros((self.rows, classes), np.float32)
        labels[np.arange(self.rows), ids] = kind != 4
        if workload.labels == "dense":
            labels[kind == 3] = rng.random((np.count_nonzero(kind == 3), classes), np.float32) < min(0.5, 4 / classes)
            soft = rng.random((np.count_nonzero(kind == 2), classes), np.float32) + 1e-3
            if workload.label_dtype != "int32":
                labels[kind == 2] = soft / soft.sum(axis=1, keepdims=True)
        return labels

    def _mask(self, logits: np.ndarray, labels: np.ndarray | None) -> None:
        """Give some rows a mask at unlabelled classes, and others a NaN."""
        classes = self.workload.classes
        kind = (np.arange(self.rows) + self.turn) % 11
        lowest = float(ml_dtypes.finfo(logits.dtype).min)
        poisons = {3: -np.inf, 5: max(-1e9, lowest), 7: lowest} | ({10: np.nan} if self.domain == Domain.ANY else {})
        for number, poison in poisons.items():
            rows = np.flatnonzero(kind == number)
            hit = np.zeros((len(rows), classes), bool)
            hit[np.arange(len(rows)), self.rng.integers(classes, size=len(rows))] = True
            if not np.isnan(poison):
                hit = ~hit & (self.rng.random(hit.shape, np.float32) < 0.6)
                hit[::2, : classes // 2] = True
                if labels is not None:
                    hit &= labels[rows] == 0 if labels.ndim == 2 else labels[rows, None] != np.arange(classes)
                hit[hit.all(axis=1), -1] = False
            logits[rows] = np.where(hit, np.minimum(poison, logits[rows]), logits[rows])
