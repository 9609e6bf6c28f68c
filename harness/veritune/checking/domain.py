"""The logits that a kernel promises to be right for. A check draws from its kernel's domain, and no further."""

import enum
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from veritune.checking.rows import dense_labels
from veritune.lang.operations import Extent
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import Argument, tensor_of
from veritune.workloads.workload import Workload

HALF_MAX, HALF_REACH = 65504.0, 60000.0
LARGEST_GAP = 1e18  # between a labelled logit and its row's largest: its square, and a gradient's factors, must fit
MASK = 1e9
LOSS_SCALE = 65536.0


def largest(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtype).max if dtype in FLOATS else np.iinfo(dtype).max)


class Domain(enum.IntEnum):
    """Each holds the one before it."""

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
        if self == Domain.HALF_RANGE:
            return HALF_REACH
        return min(LARGEST_GAP if argument.maskable or workload.op.labels else MASK, largest(workload.dtype))

    def _range(self, workload: Workload, argument: Argument) -> str:
        if argument.sample is not None:
            return "what its sampler draws"
        if argument.role != "logits":
            dtype = tensor_of(workload, "", argument.extent, argument.dtype).dtype
            is_scaled_by_one = argument.extent != Extent.FULL
            return f"finite, within +-{min(LOSS_SCALE * (1 if is_scaled_by_one else 2), largest(dtype)):g}"
        if self == Domain.HALF_RANGE or (argument.maskable and (self == Domain.ANY or workload.op.labels)):
            return self.words
        if argument.maskable:
            return "any finite logits, and -inf at some classes of a row"
        return f"finite logits within +-{self.reach(workload, argument):g}"

    def warnings(self, workload: Workload) -> list[str]:
        """What a user must be told of a kernel that a model's masks would break."""
        if self >= Domain.MASKED or not has_logits(workload):
            return []
        return [f"narrow domain: this kernel is only for {self.words}, so not for masks of -1e9 or -inf"]

    def is_narrowed(self, workload: Workload) -> bool:
        """Whether there are logits that it excludes."""
        logits = [argument for argument in workload.op.arguments.values() if argument.role == "logits"]
        return any(self != Domain.ANY or not argument.maskable for argument in logits)

    def excludes(self, workload: Workload, inputs: Sequence[np.ndarray]) -> str | None:
        """Name the logits among `inputs` that lie outside this domain, if there are any."""
        if not self.is_narrowed(workload):
            return None
        arguments = workload.op.arguments
        arrays = dict(zip(arguments, inputs, strict=True))
        for name, argument in arguments.items():
            if argument.role != "logits" or (self == Domain.ANY and argument.maskable):
                continue
            logits = arrays[name].astype(np.float32, copy=False)
            inside = np.abs(logits) <= HALF_MAX if self == Domain.HALF_RANGE else np.isfinite(logits)
            if self == Domain.MASKED and argument.maskable and not inside.all():
                masks = np.isneginf(logits) & inside.any(axis=-1, keepdims=True)
                inside |= masks & ~_labelled(workload, arrays)
            if not inside.all():
                at = tuple(map(int, np.argwhere(~inside)[0]))
                return (
                    f"outside the kernel's domain: {name}{list(at)} is {logits[at]:g} "
                    f"({np.count_nonzero(~inside):,} in all), and the kernel is for {self._range(workload, argument)}"
                )
        return None


def has_logits(workload: Workload) -> bool:
    return any(argument.role == "logits" for argument in workload.op.arguments.values())


def _labelled(workload: Workload, arrays: dict[str, np.ndarray]) -> np.ndarray:
    if workload.op.labels is None:
        return np.zeros(workload.shape, bool)
    return dense_labels(workload, arrays[workload.op.labels]) != 0
