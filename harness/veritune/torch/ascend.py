"""Launch an Ascend kernel: on CPU tensors through its launcher, and on `torch_npu` tensors where they lie.

The calls to torch_npu follow its source, and have not run on a card.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import cast

import numpy as np
import torch
from torch import Tensor

from veritune.checking.domain import Domain
from veritune.errors import InputError
from veritune.kernels.kernel import Kernel
from veritune.lang.operations import Extent
from veritune.targets.ascend.card.launcher import CardLauncher
from veritune.targets.ascend.launcher import AscendLauncher
from veritune.torch.path import NoKernelError

# The values of `torch_npu.Format` that are row-major in memory: NCHW, ND and NCDHW.
_ND = 2
_PLAIN_FORMATS = (0, _ND, 30)
_FLOAT16_LAST_STEP = 32  # between its two largest numbers
_BLOCK_BYTES = 32  # the least that the card moves at a time


def in_plain_format(tensor: Tensor) -> Tensor:
    """Return the tensor in row-major memory. A matrix product may leave it tiled, which the strides do not show."""
    import torch_npu  # type: ignore[import-not-found]  # whoever has such a tensor has imported it

    return tensor if torch_npu.get_npu_format(tensor) in _PLAIN_FORMATS else torch_npu.npu_format_cast(tensor, _ND)


def launch(
    kernel: Kernel,
    rows: int,
    plane: int,
    inputs: Sequence[Tensor | float],
    outputs: Sequence[Tensor],
    saturates: bool,
) -> None:
    """Fill `outputs`. `plane` is the positions in an image if the classes are on axis 1, and else 0."""
    first = cast(Tensor, inputs[0])
    declared = kernel.workload.signature.inputs
    tensors = [_in_full(value, tensor.extent, rows, first) for value, tensor in zip(inputs, declared, strict=True)]
    tensors += outputs
    if first.is_cpu:
        _check_domain(kernel, tensors[: len(inputs)], rows, plane)
        cast(AscendLauncher, kernel.launcher).call(rows, list(map(_as_array, tensors)), plane=plane)
        return
    roomy = list(map(_at_least_a_block, tensors))
    _enqueue(kernel, roomy, rows, plane)
    for output, written in zip(outputs, roomy[len(inputs) :], strict=True):
        if written is not output:
            output.copy_(written[: output.numel()].view(output.shape))
        if saturates and output.dtype == torch.float16:
            # Our kernels leave the chip's overflow flag alone. A loss scaler reads it, and this sum raises it exactly
            # if a result has saturated.
            torch.linalg.vector_norm(output, math.inf).add_(_FLOAT16_LAST_STEP)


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


def _enqueue(kernel: Kernel, tensors: Sequence[Tensor], rows: int, plane: int) -> None:
    """Queue the kernel on the current stream. PyTorch's allocator orders the reuse of memory on that stream too."""
    launcher, device, npu = cast(CardLauncher, kernel.launcher), tensors[0].device, torch.get_device_module("npu")
    if reason := launcher.why_not_direct():
        raise InputError(f"{kernel.workload} cannot run on a card's own tensors, since {reason}: pass CPU tensors")
    # The extra arrays hold temporaries too, so each launch has its own copy.
    arguments = [*tensors, *(extra.clone() for extra in _extras(launcher, device, rows))]
    with npu.device(device):
        # This comes last. torch_npu queues its ops on the host, and reading `npu_stream` is what sends them all on.
        stream = npu.current_stream(device).npu_stream
        launcher.launch_on([tensor.data_ptr() for tensor in arguments], stream, rows, plane)


def _at_least_a_block(tensor: Tensor) -> Tensor:
    missing = _BLOCK_BYTES // tensor.element_size() - tensor.numel()
    return torch.cat([tensor.reshape(-1), tensor.new_zeros(missing)]) if missing > 0 else tensor


@lru_cache(maxsize=16)
def _extras(launcher: CardLauncher, device: torch.device, rows: int) -> list[Tensor]:
    return [torch.from_numpy(array).to(device) for array in launcher.extra_arrays(rows).values()]
