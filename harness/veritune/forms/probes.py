"""Rows of inputs from all over the range of their types, whatever the op's samplers draw."""

from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from veritune.lang.evaluate import apply
from veritune.lang.graph import Value, places, topological_order
from veritune.lang.operations import NUMBER, Extent
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import Tensor
from veritune.workloads.workload import Workload

Rows = dict[str, np.ndarray]  # each input, as float32 of the shape (rows, width) or (rows, 1)
Values = dict[Value, np.ndarray]
Disturb = Callable[[Value, np.ndarray], np.ndarray]  # may add an error to a node's result
_WIDTH, _DRAWN_ELEMENTS, _FEWEST_ROWS = 6, 2**13, 64
_PAIRS_PER_NODE, _MOST_PAIRS, _HALVINGS, _KEPT_EVERY = 6, 192, 32, 3
_EXPONENT_SPREADS = (3, 10, 64)  # magnitudes are drawn around 1 with one of these deviations, in powers of two


def limits(dtype: str) -> tuple[float, float]:
    """The smallest and the largest magnitude of a type, without 0 and what float32 holds only as a subnormal."""
    if dtype not in FLOATS:
        return 1, 1 if dtype == "bool" else min(np.iinfo(dtype).max, 2**30)
    info = ml_dtypes.finfo(dtype)
    return max(float(info.smallest_subnormal), float(np.finfo(np.float32).tiny)), float(info.max)


class Probes:
    """Draws rows for a workload, and runs graphs on them.

    A row has only a few values. Its last stands for all the remaining classes, so a long row costs no more.
    Each row has per-class inputs of its own, and a sum over the rows gives that row's term.
    """

    def __init__(self, workload: Workload, roots: Sequence[Value]) -> None:
        self._workload, values = workload, topological_order(roots)
        named = [int(value.number) for value in values if value.op == "pick"]
        named += [at for value in values if value.op == "placed" for at in places(value)]
        self._width = min(workload.classes, max([_WIDTH, *(at + 2 for at in named)]))
        self._repeats = np.ones(self._width, np.float32)
        self._repeats[-1] += workload.classes - self._width
        self._class_ids = workload.op.trace(workload).class_ids
        self._one_hot = workload.op.labels if workload.labels == "onehot" else None
        self._tensors = {tensor.name: tensor for tensor in workload.signature.inputs}

    @np.errstate(all="ignore")
    def run(self, roots: Sequence[Value], rows: Rows, dtype: type, disturb: Disturb = lambda _, x: x) -> Values:
        """Compute every node."""
        values: Values = {}
        for value in topological_order(roots):
            args = [values[arg] for arg in value.args]
            match value.op:
                case "input":
                    result = rows[str(value.detail)]
                case "one_hot":
                    result = args[0] == np.arange(self._width)
                case "sum" | "class_sum" | "total" if Extent.CLASSES in value.args[0].extent:
                    result = disturb(value, args[0] * self._repeats).sum(axis=1, keepdims=True)
                case "column_sum" | "total":
                    result = args[0]
                case _:
                    result = np.atleast_2d(apply(value, args, self._width))
            values[value] = disturb(value, np.asarray(result, dtype if value.type == NUMBER else bool))
        return values

    def draw(self, roots: Sequence[Value]) -> Rows:
        """Random rows, and rows that close in on each place where a node changes sign, underflows or overflows.

        Cancellation and the last values before an overflow lie in ranges too narrow to be met by chance.
        """
        rng, count = np.random.default_rng(0), max(_FEWEST_ROWS, _DRAWN_ELEMENTS // self._width)
        shared = _magnitudes(rng, count), rng.random((count, 1)) < 0.5
        starts = {name: self._random(tensor, rng, *shared) for name, tensor in self._tensors.items()}
        # A row's partner differs from it in one input, so that bisection moves that input alone.
        free = [name for name in starts if name not in (self._class_ids, self._one_hot)]
        moved = rng.choice(free, (count, 1))
        ends = {name: np.where(moved == name, np.roll(values, 1, axis=0), values) for name, values in starts.items()}
        before, after = (self._states(roots, rows) for rows in (starts, ends))
        pairs = [(node, row) for node, differs in enumerate(before != after) for row in _some(differs, rng)]
        node, row = rng.permutation(np.array(pairs, int).reshape(-1, 2))[:_MOST_PAIRS].T
        low, high = ({name: values[row] for name, values in rows.items()} for rows in (starts, ends))
        found = [starts]
        for halving in range(_HALVINGS if pairs else 0):
            middle = {name: self._rounded(name, _midpoint(low[name], high[name])) for name in low}
            is_low = (self._states(roots, middle)[node, np.arange(len(row))] == before[node, row])[:, None]
            low = {name: np.where(is_low, middle[name], low[name]) for name in low}
            high = {name: np.where(is_low, high[name], middle[name]) for name in high}
            found += [middle] if halving % _KEPT_EVERY == 0 else []
        return {name: np.asfortranarray(np.concatenate([rows[name] for rows in (*found, low, high)])) for name in low}

    def _random(self, tensor: Tensor, rng: np.random.Generator, size: np.ndarray, positive: np.ndarray) -> np.ndarray:
        """Each row is ordinary, scaled, shifted or mixed. Half of them take the `size` that other inputs share."""
        count = len(size)
        if tensor.name in (self._class_ids, self._one_hot):
            ids = rng.integers(-1, max(1, self._width - 1), (count, 1))  # -1 is a row without a label
            return np.asarray(ids if tensor.name == self._class_ids else ids == np.arange(self._width), np.float32)
        shape = count, self._width if tensor.extent and Extent.CLASSES in tensor.extent else 1
        size = np.where(rng.random((count, 1)) < 0.5, size, _magnitudes(rng, count))
        noise, nearness = rng.normal(size=shape), 2 ** -rng.uniform(0, 24, (count, 1))
        ordinary = [rng.random(shape), 3 * noise, 1 - nearness * rng.random(shape), rng.integers(-1, 2, shape)]
        extreme = [size * noise, size * (1 + nearness * noise), size + noise, _magnitudes(rng, *shape)]
        values = np.choose(rng.integers(len(ordinary + extreme), size=(count, 1)), ordinary + extreme)
        values = np.where(rng.random((count, 1)) < 0.2, rng.permuted(values, axis=0), values)  # unlike neighbours
        return self._rounded(tensor.name, np.where(positive, np.abs(values), values))

    def _rounded(self, name: str, values: np.ndarray) -> np.ndarray:
        dtype = self._tensors[name].dtype
        smallest, largest = limits(dtype)
        values = np.clip(np.where(np.abs(values) < smallest, 0, values), -largest, largest)
        return values.astype(dtype).astype(np.float32)

    def _states(self, roots: Sequence[Value], rows: Rows) -> np.ndarray:
        """For each node and row, a number that tells the first value's sign and whether it is finite."""
        count = len(next(iter(rows.values())))
        values = [array[:, 0] for value, array in self.run(roots, rows, np.float32).items() if value.args]
        firsts = np.array([np.broadcast_to(first, count) for first in values], np.float32).reshape(-1, count)
        return np.asarray(np.nan_to_num(np.sign(firsts)) + 4 * np.isfinite(firsts))


def _magnitudes(rng: np.random.Generator, rows: int, width: int = 1) -> np.ndarray:
    """Signed. Some lie beyond every type, and so become its largest number."""
    exponents = rng.normal(size=(rows, width)) * rng.choice(_EXPONENT_SPREADS, (rows, 1))
    return np.asarray(2**exponents * rng.choice([-1, 1], (rows, width)))


def _some(flags: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(np.flatnonzero(flags))[:_PAIRS_PER_NODE]


def _midpoint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The float32 that has as many others on either side, so that 32 halvings find any boundary."""
    ranks = sum(np.copysign(np.abs(values).view(np.int32), values) for values in (first, second)) / 2
    return np.asarray(np.copysign(np.abs(ranks).astype(np.int32).view(np.float32), ranks), np.float32)
