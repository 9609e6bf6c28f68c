"""A built Ascend candidate: a sequence of kernels over named buffers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from veritune.lang.graph import Extent
from veritune.op import Tensor
from veritune.targets.ascend.prepare import CLASS_NUMBERS
from veritune.workload import Workload


def bind(workload: Workload, plan: dict[str, Any], arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Return every buffer by name: the caller's arrays, then constants and temporaries."""
    pairs = zip(workload.signature.tensors, arrays, strict=True)
    buffers = {tensor.name: array.astype(np.int32) if _is_narrowed(tensor) else array for tensor, array in pairs}
    for name, elements in plan["extra_buffers"].items():
        if name.startswith(CLASS_NUMBERS):
            buffers[name] = np.arange(elements, dtype=np.float32) * int(name.split()[-1])
        else:
            buffers[name] = np.full(elements, np.nan, np.float32)
    return buffers


def byte_spans(workload: Workload, rows: range | None) -> dict[str, tuple[int, int]]:
    """Where `rows` start and end in each argument that has rows."""
    if rows is None:
        return {}
    tensors = [tensor for tensor in workload.signature.tensors if tensor.extent != Extent.CLASSES]
    sizes = {tensor.name: tensor.nbytes // workload.rows // (2 if _is_narrowed(tensor) else 1) for tensor in tensors}
    return {name: (rows.start * size, rows.stop * size) for name, size in sizes.items()}


def arguments(kernel: dict[str, Any], buffers: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The bytes that one kernel is given."""
    spans = kernel["spans"]
    return [buffers[name].reshape(-1).view(np.uint8)[slice(*spans.get(name, (None,)))] for name in kernel["arguments"]]


def byte_offsets(kernel: dict[str, Any]) -> list[int]:
    return [kernel["spans"].get(name, (0,))[0] for name in kernel["arguments"]]


def _is_narrowed(tensor: Tensor) -> bool:
    return tensor.dtype == "int64" and tensor.extent == Extent.ROWS
