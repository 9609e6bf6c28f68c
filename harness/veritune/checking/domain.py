"""The logits that a kernel promises to be right for. A check draws from its kernel's domain, and no further."""

import enum
from collections.abc import Sequence

import numpy as np

from veritune.checking.rows import dense_labels
from veritune.workloads.workload import Workload

HALF_MAX = 65504.0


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

    def warnings(self, workload: Workload) -> list[str]:
        """What a user must be told of a kernel that a model's masks would break."""
        if self >= Domain.MASKED or not has_logits(workload):
            return []
        return [f"narrow domain: this kernel is only for {self.words}, so not for masks of -1e9 or -inf"]

    def excludes(self, workload: Workload, inputs: Sequence[np.ndarray]) -> str | None:
        """Name the logits among `inputs` that lie outside this domain, if there are any."""
        if self == Domain.ANY or not has_logits(workload):
            return None
        arguments = workload.op.arguments
        arrays = dict(zip(arguments, inputs, strict=True))
        for name, argument in arguments.items():
            if argument.role != "logits":
                continue
            logits = arrays[name].astype(np.float32, copy=False)
            inside = np.abs(logits) <= HALF_MAX if self == Domain.HALF_RANGE else np.isfinite(logits)
            if self == Domain.MASKED and not inside.all():
                masks = np.isneginf(logits) & inside.any(axis=-1, keepdims=True)
                inside |= masks & ~_labelled(workload, arrays)
            if not inside.all():
                at = tuple(map(int, np.argwhere(~inside)[0]))
                return (
                    f"outside the kernel's domain: {name}{list(at)} is {logits[at]:g} "
                    f"({np.count_nonzero(~inside):,} in all), and the kernel is for {self.words}"
                )
        return None


def has_logits(workload: Workload) -> bool:
    return any(argument.role == "logits" for argument in workload.op.arguments.values())


def _labelled(workload: Workload, arrays: dict[str, np.ndarray]) -> np.ndarray:
    if workload.op.labels is None:
        return np.zeros(workload.shape, bool)
    return dense_labels(workload, arrays[workload.op.labels]) != 0
