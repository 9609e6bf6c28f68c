"""Check the tensors that a loss is given, and reduce its result."""

import torch
from torch import Tensor

from veritune.errors import InputError

_FLOATS = (torch.float16, torch.float32)


def check(logits: Tensor, target: Tensor | None) -> None:
    """Refuse what a kernel could not read safely. The registered ops call this too, since anyone can call them."""
    if logits.dtype not in _FLOATS:
        raise InputError(f"the logits must be float16, bfloat16 or float32, not {logits.dtype}")
    if logits.dim() < 1 or logits.shape[-1] == 0:
        raise InputError(f"the logits need a last axis with at least one class, but have shape {tuple(logits.shape)}")
    if any(tensor is not None and tensor.device.type != "cpu" for tensor in (logits, target)):
        raise InputError("the tensors must be on the CPU")
    if target is None or (target.dim() == logits.dim() and target.shape == logits.shape):
        return
    if target.shape != logits.shape[:-1]:
        raise InputError(
            f"the target has shape {tuple(target.shape)}, but with the classes on the last axis it must be "
            f"{tuple(logits.shape[:-1])} (class ids) or {tuple(logits.shape)} (dense)"
        )
    if target.dtype not in (torch.int32, torch.int64):
        raise InputError(f"class ids must be integers, not {target.dtype}")


def widened(logits: Tensor) -> Tensor:
    return logits.float() if logits.dtype == torch.bfloat16 else logits


def prepare(logits: Tensor, target: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    """Convert the few types that no kernel reads. All others pass through as they are."""
    if reduction not in ("none", "sum", "mean"):
        raise InputError(f"reduction must be 'none', 'sum' or 'mean', not {reduction!r}")
    if target.dim() == logits.dim():
        target = target if target.dtype in (*_FLOATS, torch.int32) else target.float()
    elif target.dtype in (torch.uint8, torch.int8, torch.int16):
        target = target.int()
    logits = widened(logits)
    check(logits, target)
    return logits, target


def per_row(grad: Tensor, logits: Tensor) -> Tensor:
    """Return the upstream gradient, a scalar loss scale or one value per row, as float32 values per row."""
    if grad.dim() != 0 and grad.shape != logits.shape[:-1]:
        raise InputError(
            f"the upstream gradient must be a scalar or have one value per row, {tuple(logits.shape[:-1])}, "
            f"not shape {tuple(grad.shape)}"
        )
    return grad.float().expand(logits.shape[:-1])


def counted_rows(losses: Tensor, target: Tensor, ignore_index: int) -> Tensor | int:
    return (target != ignore_index).sum() if target.dim() == losses.dim() else losses.numel()


def reduce(losses: Tensor, target: Tensor, reduction: str, ignore_index: int, dtype: torch.dtype) -> Tensor:
    """A sum or mean stays float32, since a batch's sum overflows float16."""
    if reduction == "none":
        return losses.to(dtype)
    return losses.sum() if reduction == "sum" else losses.sum() / counted_rows(losses, target, ignore_index)
