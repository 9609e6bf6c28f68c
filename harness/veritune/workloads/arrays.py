"""Check a user's arrays against a kernel's signature."""

from collections.abc import Sequence

import numpy as np

from veritune.errors import InputError
from veritune.workloads.op import Tensor
from veritune.workloads.workload import Workload


def conform(array: object, tensor: Tensor) -> np.ndarray:
    """Return `array` as a kernel can read it, copying only if it is not contiguous or is byte-swapped."""
    if not isinstance(array, np.ndarray | np.generic):
        raise InputError(f"{tensor.name} must be a NumPy array, not {type(array).__name__}")
    if array.shape != tensor.shape:
        raise InputError(f"{tensor.name} has shape {array.shape}, but the kernel takes {tensor.shape}")
    if array.dtype.name != tensor.dtype:
        raise InputError(f"{tensor.name} has dtype {array.dtype}, but the kernel takes {tensor.dtype}")
    return np.require(array, tensor.dtype, ("C", "E"))


def check_class_ids(workload: Workload, inputs: Sequence[np.ndarray]) -> None:
    op = workload.op
    if workload.labels != "index" or op.labels is None:
        return
    ids = inputs[list(op.arguments).index(op.labels)]
    lowest = -1 if op.arguments[op.labels].sliced else 0
    if ids.size == 0 or ids.view(f"u{ids.itemsize}").max() < workload.classes:  # as unsigned, a negative id is huge
        return
    stray = ((ids < lowest) | (ids >= workload.classes)) & (ids != workload.ignore_index)
    if stray.any():
        at = tuple(map(int, np.argwhere(stray)[0]))
        raise InputError(
            f"class id {ids[at]} at {op.labels}{list(at)} is out of range: "
            f"there are {workload.classes} classes, and ignore_index is {workload.ignore_index}"
        )
