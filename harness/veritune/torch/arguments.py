"""Check the tensors that a loss is given."""

import torch
from torch import Tensor

from veritune.errors import InputError
from veritune.targets.cpu import class_ids

REDUCTIONS = ("none", "sum", "mean")
FLOATS = (torch.float32, torch.bfloat16, torch.float16)
LEARNED = "the target or a weight needs a gradient"
_NARROW_IDS = (torch.uint8, torch.int8, torch.int16)


class ClassIdError(InputError, IndexError):
    """A class id is out of range. It is an IndexError too, as PyTorch's is."""


def result_type(logits: Tensor, target: Tensor | None = None, weight: Tensor | None = None) -> torch.dtype:
    """The type of PyTorch's loss of these tensors. Autocast makes it float32, unless it is float64."""
    dtype, device = logits.dtype, logits.device.type
    for other in (target, weight):
        dtype = dtype if other is None else torch.promote_types(dtype, other.dtype)
    if torch.jit.is_scripting():  # TorchScript cannot ask about autocast, and does not compile what follows
        return dtype
    return torch.promote_types(dtype, torch.float32) if autocast_type(device) is not None else dtype


def autocast_type(device: str) -> torch.dtype | None:
    """The type that autocast narrows to on this type of device, or None if it is off."""
    is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_on else None


def is_dense(logits: Tensor, target: Tensor) -> bool:
    """The axes are counted first, or a compiler would compare sizes that change, and specialise on them."""
    return target.dim() == logits.dim() and target.shape == logits.shape


def check_logits(logits: Tensor) -> None:
    if logits.dtype not in FLOATS:
        raise InputError(f"the logits must be float16, bfloat16 or float32, not {logits.dtype}")
    if logits.dim() == 0:
        raise InputError("the logits need a last axis, for the classes, but are a scalar")


def check_reduction(reduction: str) -> None:
    if reduction not in REDUCTIONS:
        raise InputError(f"reduction must be 'none', 'sum' or 'mean', not {reduction!r}")


def refuse_binary_labels(logits: Tensor, target: Tensor, class_axis: int = -1) -> None:
    """Refuse class ids for one sigmoid class: a 0 could be a negative label or that class's id, which are opposites."""
    if target.dim() == logits.dim() - 1 and logits.shape[class_axis] == 1:
        raise InputError(
            f"with logits of shape {tuple(logits.shape)}, a target of shape {tuple(target.shape)} could be binary "
            f"labels or class ids: give labels in the logits' shape, with 1 for a positive, as in "
            f"labels.unsqueeze({class_axis})"
        )


def wide_ids(ids: Tensor) -> Tensor:
    """Return class ids as int32 or int64. A narrower type would wrap `ignore_index`: -100 is 156 in uint8."""
    if ids.dtype not in (*_NARROW_IDS, torch.int32, torch.int64):
        raise InputError(f"class ids must be integers, not {ids.dtype}")
    return ids.int() if ids.dtype in _NARROW_IDS else ids


def prepare(logits: Tensor, target: Tensor, reduction: str, is_a_slice: bool = False) -> Tensor:
    """Check a call with the classes last, and return its target in a type that a kernel reads, as most already are."""
    check_reduction(reduction)
    check_logits(logits)
    if logits.shape[-1] == 0 and not is_a_slice:  # a rank's slice of the classes may be empty
        raise InputError(f"the logits need a last axis with at least one class, but have shape {tuple(logits.shape)}")
    if target.device != logits.device:
        raise InputError(f"the logits are on {logits.device}, but the target is on {target.device}")
    if is_dense(logits, target):
        return target if target.dtype in (*FLOATS, torch.int32) else target.float()
    if target.shape != logits.shape[:-1]:
        raise InputError(
            f"the target has shape {tuple(target.shape)}, but with the classes on the last axis it must be "
            f"{tuple(logits.shape[:-1])} (class ids) or {tuple(logits.shape)} (dense)"
        )
    return wide_ids(target)


def count_ids(ids: Tensor, classes: int, ignore_index: int, background: bool, weight: Tensor | None = None) -> float:
    """Check class ids on the CPU, and return how many are not ignored, or the sum of their weights.

    With `background`, the class count is an id too.
    """
    ids = wide_ids(ids).resolve_neg().contiguous()
    weight = None if weight is None else weight.float().reshape(classes).resolve_neg().contiguous()
    limit, weights = classes + background, None if weight is None else weight.data_ptr()
    total = class_ids.tally(ids.data_ptr(), ids.element_size(), ids.numel(), limit, ignore_index, weights)
    if total is None:
        at = is_stray(ids, limit, ignore_index).nonzero()[0].tolist()
        raise ClassIdError(
            f"class id {int(ids[tuple(at)])} at target{at} is out of range: "
            f"there are {classes} classes, and ignore_index is {ignore_index}"
        )
    return total


def is_stray(ids: Tensor, limit: int, ignore_index: int) -> Tensor:
    return ((ids < 0) | (ids >= limit)) & (ids != ignore_index)
