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


def _is_narrowed(tensor: Tensor) -> bool:
    return tensor.dtype == "int64" and tensor.extent == Extent.ROWS
