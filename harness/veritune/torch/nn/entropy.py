"""Read the arguments of cross entropy as PyTorch does. The logits are given by their shape, since a head makes none."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from veritune.errors import InputError
from veritune.torch import arguments
from veritune.torch.head import Layer
from veritune.torch.loss import LossSpec
from veritune.torch.nn.serving import REFUSED, backend_of, number, require_kernel
from veritune.torch.path import NoKernelError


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
) -> tuple[LossSpec, Tensor | None]:
    """Return the loss and its weight per class, or raise `NoKernelError`. `like` has the logits' type and device.

    The tensors have passed `require_kernel`.
    """
    gamma, smoothing = number(gamma, "gamma"), number(label_smoothing, "label_smoothing")
    if not isinstance(ignore_index, (int, np.integer)) or abs(ignore_index) >= 2**31:
        raise NoKernelError("ignore_index is not a 32-bit integer")
    fits = len(shape) > 0 and _fit_together(like, shape, target, weight, ignore_index)
    if not (fits and gamma >= 0 and 0 <= smoothing <= 1 and reduction in arguments.REDUCTIONS):
        raise NoKernelError(REFUSED)
    dtype = arguments.result_type(like, target, weight)
    if weight is not None and reduction == "mean":
        reduction = "weighted_mean"
    if smoothing and weight is None:  # its kernel always takes one
        weight = like.new_ones(_classes(shape), dtype=torch.float32)
    kind = "smoothed" if smoothing else "focal" if weight is None else "focal_alpha"
    attributes = (gamma, smoothing) if smoothing else (gamma,)
    return LossSpec(kind, attributes, 1, reduction, dtype, int(ignore_index), *backend_of(like), caller), weight


def linear_layer(features: Tensor, matrix: Tensor, bias: Tensor | None, copy: bool = False) -> Layer:
    """Return a linear layer as the fused head takes it, in the type that autocast gives it."""
    given: list[Any] = [features, matrix] if bias is None else [features, matrix, bias]
    for tensor in given:
        require_kernel(tensor)
    narrow = arguments.autocast_type(features.device.type)
    is_of_one_kind = len({(x.dtype if narrow is None else narrow, x.device) for x in given}) == 1
    bias_fits = bias is None or bias.shape == matrix.shape[:-1]
    if not (is_of_one_kind and bias_fits and matrix.dim() > 1 and features.shape[-1:] == matrix.shape[-1:]):
        raise NoKernelError(REFUSED)
    return Layer(*(x.to(x.dtype if narrow is None else narrow, copy=copy) for x in given))


def check_focal(
    shape: Sequence[int], target: Tensor, weight: Tensor | None, gamma: float, reduction: str, smoothing: float
) -> None:
    """Refuse bad arguments of a focal loss, for which PyTorch has no errors of its own."""
    arguments.check_reduction(reduction)
    is_traced = isinstance(gamma, Tensor) and torch.compiler.is_compiling()  # to read it would break the graph
    if not ((is_traced or gamma >= 0) and 0 <= smoothing <= 1):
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
