"""Run kernels on `torch_npu` tensors, with no wait for the card. `veritune.torch` imports this, and exports embed it.

The calls to torch_npu follow its source, and have not run on a card.
"""

import math
from collections.abc import Callable, Sequence

import torch

# The values of `torch_npu.Format` that are row-major in memory: NCHW, ND and NCDHW.
_ND = 2
_PLAIN_FORMATS = (0, _ND, 30)
_FLOAT16_LAST_STEP = 32  # between its two largest numbers
_BLOCK_BYTES = 32  # the least that the card moves at a time


def on_current_stream(
    enqueue: Callable[[list[int], int], None], inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
) -> None:
    """Call `enqueue(addresses, stream)`. PyTorch's allocator orders the reuse of memory on that stream too."""
    roomy = [_at_least_a_block(tensor) for tensor in (*map(_row_major, inputs), *outputs)]
    npu, device = torch.get_device_module("npu"), inputs[0].device
    with npu.device(device):
        # This comes last. torch_npu queues its ops on the host, and reading `npu_stream` is what sends them all on.
        enqueue([tensor.data_ptr() for tensor in roomy], npu.current_stream(device).npu_stream)
    for output, written in zip(outputs, roomy[len(inputs) :], strict=True):
        if written is not output:
            output.copy_(written[: output.numel()].view(output.shape))


def flag_saturation(results: Sequence[torch.Tensor]) -> None:
    """Raise the chip's overflow flag if a float16 result has saturated. A loss scaler reads it; kernels leave it."""
    for result in results:
        if result.dtype == torch.float16 and result.numel():
            torch.linalg.vector_norm(result, math.inf).add_(_FLOAT16_LAST_STEP)


def spoiled_if(is_bad: torch.Tensor, tensor: torch.Tensor, saturates: bool) -> torch.Tensor:
    """Make the tensor NaN if `is_bad`. To raise an error would mean waiting for the card."""
    if not saturates:
        return tensor.masked_fill(is_bad, math.nan)
    # Such a chip has no NaN. An overflow gives its largest number, and raises the flag that a loss scaler reads.
    return tensor.masked_fill(is_bad, torch.finfo(tensor.dtype).max).mul_(1 + is_bad.to(tensor.dtype))


def _row_major(tensor: torch.Tensor) -> torch.Tensor:
    """A matrix product may leave a tensor tiled, which its strides do not show."""
    import torch_npu  # type: ignore[import-not-found]  # whoever has such a tensor has imported it

    if torch_npu.get_npu_format(tensor) not in _PLAIN_FORMATS:
        tensor = torch_npu.npu_format_cast(tensor, _ND)
    return tensor.resolve_neg().contiguous()


def _at_least_a_block(tensor: torch.Tensor) -> torch.Tensor:
    missing = _BLOCK_BYTES // tensor.element_size() - tensor.numel()
    return torch.cat([tensor.reshape(-1), tensor.new_zeros(missing)]) if missing > 0 else tensor
