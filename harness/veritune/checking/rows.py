"""See an op's arrays as rows, which can be drawn, computed and judged a few at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from veritune.lang.operations import Extent
from veritune.workloads.op import Tensor
from veritune.workloads.workload import Workload

_CHUNK_ELEMENTS = 2**17
# Some rows of an op's inputs by name, in the op's order. Each is (rows, classes), (rows,) or (classes,).
Batch = dict[str, np.ndarray]


def has_rows(tensor: Tensor) -> bool:
    return tensor.extent is not None and Extent.ROWS in tensor.extent


def has_sums(workload: Workload) -> bool:
    """Whether any result is a sum over the rows, or is computed with one."""
    return workload.couples_rows or not all(map(has_rows, workload.signature.outputs))


def as_rows(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    """A view in which the leading axes are one."""
    if not has_rows(tensor):
        return array
    return array.reshape(-1, tensor.shape[-1]) if tensor.extent == Extent.FULL else array.reshape(-1)


def as_table(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    """A view of two axes. All but a (rows, classes) tensor have one element to a line."""
    return array.reshape(-1, tensor.shape[-1] if tensor.extent == Extent.FULL else 1)


def as_batch(workload: Workload, inputs: Sequence[np.ndarray]) -> Batch:
    pairs = zip(workload.signature.inputs, inputs, strict=True)
    return {tensor.name: as_rows(array, tensor) for tensor, array in pairs}


def take(workload: Workload, batch: Batch, rows: Any) -> Batch:
    """Index the rows. A per-class input stays whole."""
    whole = {tensor.name for tensor in workload.signature.inputs if not has_rows(tensor)}
    return {name: array if name in whole else array[rows] for name, array in batch.items()}


def put(workload: Workload, batch: Batch, rows: Any, replacements: Batch) -> None:
    """Overwrite some rows. A per-class input is overwritten whole."""
    for tensor in workload.signature.inputs:
        batch[tensor.name][rows if has_rows(tensor) else ...] = replacements[tensor.name]


def joined(workload: Workload, batches: Sequence[Batch]) -> Batch:
    """The rows of several batches, which must have the same per-class inputs."""
    by_row = [tensor.name for tensor in workload.signature.inputs if has_rows(tensor)]
    return batches[0] | {name: np.concatenate([batch[name] for batch in batches]) for name in by_row}


def row_count(workload: Workload, batch: Batch) -> int:
    return next((len(batch[tensor.name]) for tensor in workload.signature.inputs if has_rows(tensor)), 0)


def chunks(rows: int, width: int) -> list[slice]:
    """Few enough rows at a time that float64 work on them needs little memory."""
    step = max(1, _CHUNK_ELEMENTS // width)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def rows_within(elements: int, classes: int, fewest: int, most: int) -> int:
    """As many rows as have that many elements, between two limits."""
    return min(max(elements // classes, fewest), most)


def any_in_row(flags: np.ndarray) -> np.ndarray:
    return np.asarray(flags.any(axis=1)) if flags.ndim > 1 else flags


def finite_rows(workload: Workload, batch: Batch) -> np.ndarray:
    tensors = filter(has_rows, workload.signature.inputs)
    return ~np.logical_or.reduce([any_in_row(~np.isfinite(batch[tensor.name])) for tensor in tensors])


def dense_labels(workload: Workload, labels: np.ndarray) -> np.ndarray:
    if workload.labels == "index":
        labels = labels[..., None] == np.arange(workload.classes)
    return labels.astype(np.float32)
