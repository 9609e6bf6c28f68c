"""Launch an Ascend kernel: on CPU tensors through its launcher, and on `torch_npu` tensors where they lie."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from veritune.checking.domain import Domain
from veritune.exports import npu
from veritune.kernels.kernel import Kernel
from veritune.lang.operations import Extent
from veritune.targets.ascend.card.launcher import CardLauncher
from veritune.torch.path import NoKernelError


def launch(kernel: Kernel, rows: int, plane: int, given: Sequence[Tensor | float], outputs: Sequence[Tensor]) -> None:
    """Fill `outputs`. `plane` is the positions in an image if the classes are on axis 1, and else 0."""
    first, launcher = cast(Tensor, given[0]), cast(CardLauncher, kernel.launcher)
    declared = kernel.workload.signature.inputs
    inputs = [_in_full(value, tensor.extent, rows, first) for value, tensor in zip(given, declared, strict=True)]
    if first.is_cpu:
        _check_domain(kernel, inputs, rows, plane)
        launcher.call(rows, [_as_array(tensor) for tensor in (*inputs, *outputs)], plane=plane)
        return
    sizes = launcher.plan_for(rows, plane).extra_buffers.values() if launcher.plan.extra_buffers else ()
    temporaries = [first.new_empty(size, dtype=torch.float32) for size in sizes]
    npu.on_current_stream(partial(launcher.launch_on, rows=rows, plane=plane), inputs, [*outputs, *temporaries])


def _check_domain(kernel: Kernel, inputs: Sequence[Tensor], rows: int, plane: int) -> None:
    """Refuse a NaN or an infinity that the chip lacks, since it would turn one into a loss that looks right."""
    if kernel.domain == Domain.ANY:
        return
    arrays = []
    for x, declared in zip(inputs, kernel.workload.signature.inputs, strict=True):
        table = (x.movedim(1, -1) if plane else x).reshape(rows, -1) if declared.extent == Extent.FULL else x.flatten()
        arrays.append(_as_array(table.contiguous()))
    if kernel.domain.excludes(kernel.workload.with_rows(rows), arrays):
        raise NoKernelError(f"an input lies outside the kernel's domain, which is {kernel.domain.words}")


def _in_full(value: Tensor | float, extent: Extent | None, rows: int, first: Tensor) -> Tensor:
    """Repeat a single value for each row."""
    if not isinstance(value, Tensor):
        return first.new_full((rows,), value, dtype=torch.float32)
    return value.detach().expand(rows).contiguous() if value.dim() == 0 and extent == Extent.ROWS else value.detach()


def _as_array(tensor: Tensor) -> np.ndarray:
    return tensor.view(torch.int16).numpy().view("bfloat16") if tensor.dtype == torch.bfloat16 else tensor.numpy()
