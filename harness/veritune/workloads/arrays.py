"""Check a user's arrays against a kernel's signature."""

from collections.abc import Sequence
from typing import NamedTuple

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


class ClassIds(NamedTuple):
    """The position of an input of class ids. An id may be from `lowest` up, or be `ignored`."""

    position: int
    lowest: int
    ignored: int | None


def class_ids(workload: Workload) -> ClassIds | None:
    op = workload.op
    if workload.labels == "index" and op.labels is not None:
        return ClassIds(list(op.arguments).index(op.labels), -op.arguments[op.labels].sliced, workload.ignore_index)
    name = op.trace(workload).class_ids if op.traced_by_pytorch else None  # an input that it indexes by
    return None if name is None else ClassIds(list(op.arguments).index(name), 0, 0)


def check_class_ids(workload: Workload, inputs: Sequence[np.ndarray]) -> None:
    if (found := class_ids(workload)) is None:
        return
    ids = inputs[found.position]
    if ids.size == 0 or ids.view(f"u{ids.itemsize}").max() < workload.classes:  # as unsigned, a negative id is huge
        return
    stray = ((ids < found.lowest) | (ids >= workload.classes)) & (ids != found.ignored)
    if stray.any():
        at = tuple(map(int, np.argwhere(stray)[0]))
        ignoring = "" if workload.ignore_index is None else f", and ignore_index is {workload.ignore_index}"
        raise InputError(
            f"class id {ids[at]} at {list(workload.op.arguments)[found.position]}{list(at)} is out of range: "
            f"there are {workload.classes} classes{ignoring}"
        )
