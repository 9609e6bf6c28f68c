"""The logits that a kernel promises to be right for. A check draws from its kernel's domain, and no further."""

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import ml_dtypes
import numpy as np

from veritune.checking.interpreter import Interpreter
from veritune.checking.rows import as_batch, chunks, dense_labels, row_count, take
from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import Extent
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import Argument, tensor_of
from veritune.workloads.workload import Workload

HALF_MAX, HALF_REACH = 65504.0, 60000.0
LARGEST_GAP = 1e18  # between a labelled logit and its row's largest: its square, and a gradient's factors, must fit
MASK = 1e9
LOSS_SCALE = 65536.0
_NEARLY = 0.99
_DROPPING_NAN: dict[str, Callable[..., np.ndarray]] = {
    "maximum": np.fmax,
    "minimum": np.fmin,
    "max": lambda values: np.fmax.reduce(values, axis=1, keepdims=True),
}


def largest(dtype: str, within: float = math.inf) -> float:
    """The largest number of a type, or the largest of its numbers that is at most `within`."""
    end = float(np.iinfo(dtype).max if np.dtype(dtype).kind in "iu" else ml_dtypes.finfo(dtype).max)
    if within >= end:
        return end
    nearest = np.array(within, dtype)
    return float(nearest if float(nearest) <= within else np.nextafter(nearest, np.zeros((), dtype)))


class Domain(enum.IntEnum):
    """The logits that a kernel is right for. Each domain holds the one before it."""

    HALF_RANGE = 1
    MASKED = 2
    ANY = 3

    @property
    def words(self) -> str:
        return {
            Domain.HALF_RANGE: "finite logits within +-65504",
            Domain.MASKED: "any finite logits, and -inf at classes that have no label",
            Domain.ANY: "any logits, with -inf and NaN",
        }[self]

    def describe(self, workload: Workload) -> str:
        """What a check of this workload draws, which an op's own declarations may narrow."""
        arguments = workload.op.arguments
        ranges: dict[str, list[str]] = {}
        for name, argument in arguments.items():
            if argument.role != "labels":
                ranges.setdefault(self._range(workload, argument), []).append(name)
        return "; ".join(f"{', '.join(names)}: {words}" for words, names in ranges.items()) or "the op's own samples"

    def reach(self, workload: Workload, argument: Argument) -> float:
        """How far from 0 a row's logits are spread. Scores that are neither masked nor labelled may get squared."""
        widest = LARGEST_GAP if argument.maskable or workload.op.labels else MASK
        if self == Domain.HALF_RANGE:
            return min(HALF_REACH, argument.within)
        return min(widest if argument.within == math.inf else argument.within, largest(workload.dtype))

    def _range(self, workload: Workload, argument: Argument) -> str:
        if argument.sample is not None:
            return "what its sampler draws"
        if argument.role != "logits":
            dtype = tensor_of(workload, "", argument.extent, argument.dtype).dtype
            is_scaled_by_one = argument.extent != Extent.FULL
            return f"finite, within +-{min(LOSS_SCALE * (1 if is_scaled_by_one else 2), largest(dtype)):g}"
        if not self._takes_masks(argument):
            return f"finite logits within +-{self._limit(workload, argument):g}"
        if self == Domain.ANY or workload.op.labels:
            return self.words
        return "any finite logits, and -inf at some classes of a row"

    def is_narrowed(self, workload: Workload) -> bool:
        """Whether there are inputs that it excludes."""
        arguments = workload.op.arguments.values()
        has_bounded_logits = any(argument.role == "logits" and not argument.maskable for argument in arguments)
        return self != Domain.ANY or has_bounded_logits or bool(_compared_values(workload))

    def excludes(self, workload: Workload, inputs: Sequence[np.ndarray]) -> str | None:
        """Name the first value among `inputs` that lies outside this domain, if there is one."""
        arrays = {tensor.name: array for tensor, array in zip(workload.signature.inputs, inputs, strict=True)}
        for name, outside, words in self._tests(workload, arrays):
            if outside.any():
                at = tuple(map(int, np.argwhere(outside)[0]))
                return (
                    f"outside the kernel's domain: {name}{list(at)} is {float(arrays[name][at]):g} "
                    f"({np.count_nonzero(outside):,} in all), and the kernel is for {words}"
                )
        return None

    def _tests(self, workload: Workload, arrays: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray, str]]:
        """Yield an input's name, where it breaks a condition, and that condition in words."""
        for name, array in arrays.items():
            argument = workload.op.arguments.get(name)
            if argument and argument.role == "logits":
                is_any = self == Domain.ANY and argument.maskable
                if not is_any and not _all_within(array, self._limit(workload, argument)):
                    yield name, self._logits_outside(workload, name, arrays), self._range(workload, argument)
            elif self == Domain.ANY:
                if name in _compared_values(workload) and _may_lose_nan(workload, arrays, name):
                    yield name, np.isnan(array), "numbers: a maximum or a minimum could drop a NaN"
            elif array.dtype.name in FLOATS and not _all_within(array, math.inf):
                may_be_infinite = argument is None or argument.sample is not None
                yield name, np.isnan(array) if may_be_infinite else ~np.isfinite(array), "finite numbers"
            if self != Domain.ANY and name == workload.op.labels and workload.labels == "onehot":
                is_second = np.cumsum(array != 0, axis=-1) > 1
                yield name, (array != 0) & ((array != 1) | is_second), "at most one label in a row, of 1"

    def _logits_outside(self, workload: Workload, name: str, arrays: dict[str, np.ndarray]) -> np.ndarray:
        argument, logits = workload.op.arguments[name], arrays[name].astype(np.float32)
        if not self._takes_masks(argument):
            return ~(np.abs(logits) <= self._limit(workload, argument))
        labelled = dense_labels(workload, arrays[workload.op.labels]) != 0 if workload.op.labels else np.False_
        # A chip that saturates reads -inf as the lowest number, so a row needs a logit above that.
        is_mask = np.isneginf(logits) & (logits.max(axis=-1, keepdims=True) > -_NEARLY * largest(workload.dtype))
        return ~(np.isfinite(logits) | (is_mask & ~labelled))

    def _takes_masks(self, argument: Argument) -> bool:
        return argument.maskable and self >= Domain.MASKED

    def _limit(self, workload: Workload, argument: Argument) -> float:
        """The largest size of a finite logit."""
        if self == Domain.HALF_RANGE:
            return min(HALF_MAX, argument.within)
        return math.inf if argument.maskable else self.reach(workload, argument)


@lru_cache(maxsize=64)
def _compared_values(workload: Workload) -> set[str]:
    """The inputs, other than logits and labels, that reach a maximum or a minimum. A processor's may drop a NaN."""
    nodes = topological_order(workload.op.trace(workload).outputs.values())
    below = topological_order(filter(_can_drop_nan, nodes))
    others = {name for name, argument in workload.op.arguments.items() if argument.role == "value"}
    return {str(node.detail) for node in below if node.op == "input"} & others


def _can_drop_nan(node: Value) -> bool:
    """The CPU's maximum and minimum keep a NaN in their first operand, so a bound that comes second is safe."""
    return node.op in _DROPPING_NAN and node.args[-1].op != "constant"


def _may_lose_nan(workload: Workload, arrays: dict[str, np.ndarray], name: str) -> bool:
    """Whether an input has NaN, and the results depend on whether a maximum or a minimum drops it."""
    if arrays[name].dtype.name not in FLOATS or _all_within(arrays[name], math.inf):
        return False
    interpreter, batch = Interpreter(workload), as_batch(workload, list(arrays.values()))
    dropping = {node: _DROPPING_NAN[node.op] for node in filter(_can_drop_nan, interpreter.nodes)}
    for rows in chunks(row_count(workload, batch), workload.classes):
        part = take(workload, batch, rows)
        if np.isnan(part[name]).any():
            kept, dropped = interpreter.run(part), interpreter.run(part, overrides=dropping)
            if not all(np.array_equal(kept[root], dropped[root], equal_nan=True) for root in interpreter.roots):
                return True
    return False


def _all_within(array: np.ndarray, limit: float) -> bool:
    """Whether floats are finite and at most `limit` in size. Their bits are compared, which is fast in 16 bits too."""
    signed, unsigned = f"i{array.itemsize}", f"u{array.itemsize}"
    edge = np.array(largest(array.dtype.name, limit), array.dtype)
    positive_fit = array.view(signed).max(initial=0) <= edge.view(signed)
    return bool(positive_fit and array.view(unsigned).max(initial=0) <= np.array(-edge).view(unsigned))
