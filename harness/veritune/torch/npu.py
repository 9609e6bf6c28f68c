"""Launch on `torch_npu` tensors where they lie. The calls follow torch_npu's source, and have not run on a card."""

from collections.abc import Sequence
from functools import cache
from typing import cast

import torch
from torch import Tensor

from veritune.errors import InputError
from veritune.kernels.kernel import Kernel
from veritune.targets.ascend.card.launcher import CardLauncher

# The values of `torch_npu.Format` that are row-major in memory: NCHW, ND and NCDHW.
_ND = 2
_PLAIN_FORMATS = (0, _ND, 30)
_BLOCK_BYTES = 32  # the least that the card moves at a time


def in_plain_format(tensor: Tensor) -> Tensor:
    """A matrix product or a convolution may leave its result in a tiled format, which the strides do not show."""
    import torch_npu  # type: ignore[import-not-found]  # whoever has such a tensor has imported it

    return tensor if torch_npu.get_npu_format(tensor) in _PLAIN_FORMATS else torch_npu.npu_format_cast(tensor, _ND)


def launch(kernel: Kernel, tensors: Sequence[Tensor]) -> None:
    """Queue the kernel on the current stream. PyTorch's allocator orders the reuse of memory on that stream too."""
    launcher, device, npu = cast(CardLauncher, kernel.launcher), tensors[0].device, torch.get_device_module("npu")
    if reason := launcher.why_not_direct():
        raise InputError(f"{kernel.workload} cannot run on a card's own tensors, since {reason}: pass CPU tensors")
    # The extra arrays hold temporaries too, so each launch has its own copy.
    arguments = [*map(_at_least_a_block, tensors), *(extra.clone() for extra in _extras(launcher, device))]
    with npu.device(device):
        # This comes last. torch_npu queues its ops on the host, and reading `npu_stream` is what sends them all on.
        stream = npu.current_stream(device).npu_stream
        launcher.launch_on([tensor.data_ptr() for tensor in arguments], stream)


def _at_least_a_block(tensor: Tensor) -> Tensor:
    """Only an input with a few values, one for each class, can be smaller."""
    missing = _BLOCK_BYTES // tensor.element_size() - tensor.numel()
    return torch.cat([tensor, tensor.new_zeros(missing)]) if missing > 0 else tensor


@cache
def _extras(launcher: CardLauncher, device: torch.device) -> list[Tensor]:
    return [torch.from_numpy(array).to(device) for array in launcher.extra_arrays().values()]
