"""Compute a fused region's graph in NumPy, in place of its kernel. That tests all but the compiler, with no build."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import evaluate
from veritune.lang.operations import Extent
from veritune.torch.fusing.owner import Owner
from veritune.workloads.workload import Workload


def kernels_at_any_size() -> Any:
    """Return a context in which `fuse` uses kernels even where PyTorch is faster."""
    return mock.patch.object(Owner, "is_for_speed", False)


def interpret(
    op: str, inputs: Sequence[Any], backend: Any, class_axis: int, summed: int, out: Any = None
) -> list[Tensor]:
    """Do what `veritune.torch.kernels.run` does."""
    shape = inputs[0].shape
    rows, classes = math.prod(shape) // shape[1], shape[1]
    signature, roots = _traced(op, classes)
    arrays = {}
    for tensor, given in zip(signature.inputs, inputs, strict=True):
        x = torch.as_tensor(given).detach().float()
        x = x.reshape(shape).movedim(1, -1).reshape(rows, classes) if tensor.extent == Extent.FULL else x.reshape(-1)
        arrays[tensor.name] = (x.expand(rows) if tensor.extent == Extent.ROWS else x).numpy()
    values, results = evaluate(roots, arrays, np.float32), []
    for at, (tensor, root) in enumerate(zip(signature.outputs, roots, strict=True)):
        result = torch.tensor(values[root]).to(getattr(torch, tensor.dtype))
        if tensor.extent == Extent.FULL:
            result = result.expand(rows, classes).reshape(shape[0], *shape[2:], classes).movedim(-1, 1)
        else:
            result = result.reshape(-1).expand(rows if tensor.extent == Extent.ROWS else classes)
        results.append(result.double().sum() if summed >> at & 1 else result.contiguous())
    return results if out is None else [*results[:-1], out.copy_(results[-1])]


@cache
def _traced(op: str, classes: int) -> tuple[Any, Any]:
    workload = Workload.create(op, shape=(2, classes), dtype="float32")
    return workload.signature, resolve_gradients(list(workload.op.trace(workload).outputs.values()))
