"""Run a Veritune op on tensors, without copying them."""

import math
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from veritune import targets
from veritune.kernels import loader
from veritune.kernels.kernel import Kernel
from veritune.lang.graph import Extent
from veritune.store.results import Results
from veritune.support.allocator import new_output
from veritune.targets.base import Target
from veritune.workloads import registry
from veritune.workloads.op import Op
from veritune.workloads.workload import Workload

_loaded: dict[tuple[object, ...], Kernel] = {}
_loading = threading.Lock()
_results: str | os.PathLike[str] | None = None


def use_results(folder: str | os.PathLike[str] | None) -> None:
    """Take tuned configs from `folder` from now on. None is $VERITUNE_RESULTS, or ./results."""
    global _results
    _results = folder
    _loaded.clear()


def run(
    op: str, backend: str, tensors: Sequence[torch.Tensor], ignore_index: int = -100, **attributes: float
) -> list[torch.Tensor]:
    """The first tensor has the full shape, and class ids have been checked.

    Per-row values are float32, so that a sum or a small scale loses nothing.
    """
    arrays = [tensor.contiguous().numpy(force=True) for tensor in tensors]
    shape, target = arrays[0].shape, _target(backend)
    rows = math.prod(shape[:-1])
    types = tuple((array.dtype, array.ndim == len(shape)) for array in arrays)
    key = op, backend, shape[-1], None if target.any_rows else rows, types, ignore_index, *attributes.values()
    kernel = _loaded.get(key)
    if kernel is None:
        workload = _workload(op, arrays, ignore_index, attributes)
        if rows == 0:
            return list(map(torch.from_numpy, _allocate(workload, shape)))
        with _loading:
            kernel = _loaded[key] = _loaded.get(key) or loader.load(
                workload, target, Results(_results), target.any_rows, quiet=True
            )
    outputs = _allocate(kernel.workload, shape)
    if rows:
        kernel.launcher.call(rows, arrays + outputs, torch.get_num_threads())
    return list(map(torch.from_numpy, outputs))


@cache
def _target(backend: str) -> Target:
    return targets.select(backend)


def _workload(op: str, arrays: Sequence[Any], ignore_index: int, attributes: dict[str, float]) -> Workload:
    found, first = registry.find(op), arrays[0]
    assert isinstance(found, Op)
    options = {
        "shape": (max(1, math.prod(first.shape[:-1])), first.shape[-1]),
        "dtype": first.dtype,
        "row_dtype": "float32",
    }
    if found.labels:
        labels = arrays[list(found.inputs).index(found.labels)]
        options["label_dtype"] = labels.dtype
        if labels.ndim < first.ndim:
            options |= {"labels": "index", "ignore_index": ignore_index}
    return Workload.create(found, **options, **attributes)


def _allocate(workload: Workload, shape: tuple[int, ...]) -> list[Any]:
    return [new_output(shape if t.extent == Extent.FULL else shape[:-1], t.dtype) for t in workload.signature.outputs]
