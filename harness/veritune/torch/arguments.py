"""Check the tensors that a loss is given."""

import math

import torch
from torch import Tensor

from veritune.errors import InputError
from veritune.workloads.arrays import count_class_ids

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


def check_reduction(reduction: str) -> None:
    if reduction not in ("none", "sum", "mean"):
        raise InputError(f"reduction must be 'none', 'sum' or 'mean', not {reduction!r}")


def widened(logits: Tensor) -> Tensor:
    return logits.float() if logits.dtype == torch.bfloat16 else logits


def prepare(logits: Tensor, target: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    """Convert the few types that no kernel reads. All others pass through as they are."""
    check_reduction(reduction)
    if target.dim() == logits.dim():
        target = target if target.dtype in (*_FLOATS, torch.int32) else target.float()
    elif target.dtype in (torch.uint8, torch.int8, torch.int16):
        target = target.int()
    logits = widened(logits)
    check(logits, target)
    return logits, target


def per_row(grad: Tensor, logits: Tensor, divisor: int = 1) -> Tensor:
    """Return the upstream gradient, a scalar loss scale or one value per row, as float32 values per row."""
    if grad.dim() != 0 and grad.shape != logits.shape[:-1]:
        raise InputError(
            f"the upstream gradient must be a scalar or have one value per row, {tuple(logits.shape[:-1])}, "
            f"not shape {tuple(grad.shape)}"
        )
    if grad.dim() == 0:
        return torch.full(logits.shape[:-1], grad.float().item() / divisor, dtype=torch.float32)
    return grad.float() if divisor == 1 else grad.float() / divisor


def counted_rows(logits: Tensor, target: Tensor, ignore_index: int) -> int:
    """Check the class ids, and return the rows that a mean is over."""
    if target.dim() == logits.dim():
        return math.prod(logits.shape[:-1])
    return count_class_ids(target.numpy(), "target", range(logits.shape[-1]), ignore_index)
