"""Read the arguments of cross entropy as PyTorch does. The logits are given by their shape, since a head makes none."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from veritune.errors import InputError
from veritune.torch import arguments
from veritune.torch.loss import LossSpec, softmax_kind
from veritune.torch.nn.serving import REFUSED, backend_of, number


def describe(
    caller: str,
    like: Tensor,
    shape: Sequence[int],
    target: Tensor,
    weight: Tensor | None,
    gamma: float,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> tuple[LossSpec, Tensor | None] | str:
    """Return the loss and its weight per class, or why no kernel serves. `like` has the logits' type and device."""
    power, smoothing = number(gamma), number(label_smoothing)
    if power is None or smoothing is None:
        return "gamma or label_smoothing is not a constant number"
    if not isinstance(ignore_index, (int, np.integer)) or abs(ignore_index) >= 2**31:
        return "ignore_index is not a 32-bit integer"
    fits = len(shape) > 0 and _fit_together(like, shape, target, weight, ignore_index)
    if not (fits and 0 <= smoothing <= 1 and reduction in arguments.REDUCTIONS):
        return REFUSED
    dtype = arguments.result_type(like, target, weight)
    if weight is not None and reduction == "mean":
        reduction = "weighted_mean"
    if smoothing and weight is None:
        weight = like.new_ones(_classes(shape), dtype=torch.float32)
    kind, attributes = softmax_kind(weight is not None, power, smoothing)
    return LossSpec(kind, attributes, 1, reduction, dtype, int(ignore_index), *backend_of(like), caller), weight


def check_focal(
    shape: Sequence[int], target: Tensor, weight: Tensor | None, gamma: float, reduction: str, smoothing: float
) -> None:
    """Refuse bad arguments of a focal loss, for which PyTorch has no errors of its own."""
    arguments.check_reduction(reduction)
    if not (gamma >= 0 and 0 <= smoothing <= 1):
        raise InputError(f"gamma must be at least 0 and label_smoothing from 0 to 1, not {gamma} and {smoothing}")
    if weight is not None and weight.shape != (_classes(shape),):
        raise InputError(f"weight must have one value per class, {_classes(shape)}, not shape {tuple(weight.shape)}")
    if target.dim() == len(shape) and target.shape == shape and not target.is_floating_point():
        raise InputError(f"a target of the logits' shape holds probabilities, so it cannot be {target.dtype}")


def without_classes(shape: Sequence[int]) -> tuple[int, ...]:
    return (shape[0], *shape[2:]) if len(shape) > 1 else ()


def _classes(shape: Sequence[int]) -> int:
    return shape[1 if len(shape) > 1 else 0]


def _fit_together(like: Tensor, shape: Sequence[int], target: Tensor, weight: Tensor | None, ignore_index: int) -> bool:
    """Whether PyTorch's cross entropy would take these shapes and types."""
    if weight is not None and (weight.shape != (_classes(shape),) or not weight.is_floating_point()):
        return False
    if target.dim() == len(shape):
        return target.shape == shape and target.is_floating_point() and ignore_index < 0
    same_type = weight is None or arguments.result_type(weight) == arguments.result_type(like)
    return target.shape == without_classes(shape) and target.dtype == torch.int64 and same_type
