"""A drop-in for the losses of `torch.nn.functional`. Every other name is that module's own.

A call that no kernel serves goes to PyTorch, and so does one with bad arguments, which then gets PyTorch's error.
"""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import _reduction
from torch.nn import functional as F

from veritune.errors import InputError
from veritune.torch import arguments, formulas, fused
from veritune.torch.batch import Loss

__all__ = ["cross_entropy", "focal_loss", "kl_div", "sigmoid_focal_loss"]
_REDUCTIONS = ("none", "sum", "mean")
_LARGEST_SIGMOID_GAMMA = 32
_NO_ID = -(2**31)


def __getattr__(name: str) -> Any:
    return getattr(F, name)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """As `torch.nn.functional.cross_entropy`."""
    reduction = _chosen_reduction(size_average, reduce, reduction)

    def formula(logits: Tensor) -> Tensor:
        return F.cross_entropy(logits, target, weight, None, ignore_index, None, reduction, label_smoothing)

    return _softmax_loss(formula, input, target, 0.0, weight, ignore_index, reduction, label_smoothing)


def focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy` with each class's term multiplied by `(1 - p) ** gamma`."""
    reduction = _chosen_reduction(size_average, reduce, reduction)
    arguments.check_reduction(reduction)
    if not (gamma >= 0 and 0 <= label_smoothing <= 1):
        raise InputError(f"gamma must be at least 0 and label_smoothing from 0 to 1, not {gamma} and {label_smoothing}")

    def formula(logits: Tensor) -> Tensor:
        return formulas.focal_loss(logits, target, gamma, weight, ignore_index, reduction, label_smoothing)

    return _softmax_loss(formula, input, target, gamma, weight, ignore_index, reduction, label_smoothing)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """As `torch.nn.functional.kl_div`."""
    reduction = _chosen_reduction(size_average, reduce, reduction)

    def formula(log_probs: Tensor) -> Tensor:
        return F.kl_div(log_probs, target, reduction=reduction, log_target=log_target)

    if not (
        _kernels_serve(input, target)
        and reduction in (*_REDUCTIONS, "batchmean")
        and input.dim() > 0
        and target.shape == input.shape
        and target.dtype in arguments.FLOATS
    ):
        return formula(input)
    if reduction == "mean" and not torch.compiler.is_compiling():
        warnings.warn("reduction='mean' divides by every element; the KL divergence is 'batchmean'", stacklevel=2)
    common = torch.promote_types(input.dtype, target.dtype)
    loss = Loss("kl", (float(bool(log_target)),), None, reduction, arguments.result_type(common))
    return fused.apply(loss, input.to(common), target.to(common), None, formula)


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    """As `torchvision.ops.sigmoid_focal_loss`.

    `targets` may also be ids of the classes on axis 1, among which the class count stands for the background.
    """
    arguments.check_reduction(reduction)
    if not (alpha <= 1 and gamma >= 0):
        raise InputError(f"alpha must be at most 1 and gamma at least 0, not {alpha} and {gamma}")
    has_ids = targets.dim() != inputs.dim() or targets.shape != inputs.shape
    if has_ids:
        if inputs.dim() < 2 or targets.shape != _without_classes(inputs):
            raise InputError(f"the targets have shape {tuple(targets.shape)}, and the inputs {tuple(inputs.shape)}")
        arguments.refuse_binary_labels(inputs, targets, 1)
        if targets.is_floating_point() or targets.dtype == torch.bool:
            raise InputError(f"class ids must be integers, not {targets.dtype}")

    def formula(logits: Tensor) -> Tensor:
        return formulas.sigmoid_focal_loss(logits, targets, alpha, gamma, reduction)

    labels = targets.long() if has_ids else targets if targets.is_floating_point() else targets.to(inputs.dtype)
    if not (_kernels_serve(inputs, labels) and _are_numbers(alpha, gamma) and gamma <= _LARGEST_SIGMOID_GAMMA):
        return formula(inputs)
    dtype = formulas.promoted_type(inputs, labels)
    loss = Loss("sigmoid", (float(alpha), float(gamma)), None, reduction, dtype, _NO_ID)
    if has_ids and reduction != "none":
        return _over_axis_1(loss, inputs, labels, None, formula)
    return fused.apply(loss, inputs, formulas.dense_labels(labels, inputs) if has_ids else labels, None, formula)


def _softmax_loss(
    formula: fused.Formula,
    logits: Tensor,
    target: Tensor,
    gamma: float,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    if not (
        _kernels_serve(logits, target, weight)
        and _are_numbers(gamma, smoothing)
        and 0 <= smoothing <= 1
        and isinstance(ignore_index, int)
        and abs(ignore_index) < 2**31
        and reduction in _REDUCTIONS
        and _fit_together(logits, target, weight, ignore_index)
    ):
        return formula(logits)
    dtype = formulas.promoted_type(logits, target, weight)
    if weight is not None and reduction == "mean":
        reduction = "weighted_mean"
    if not smoothing:
        loss = Loss("focal" if weight is None else "focal_alpha", (float(gamma),), 1, reduction, dtype, ignore_index)
    else:
        loss = Loss("smoothed", (float(gamma), float(smoothing)), 1, reduction, dtype, ignore_index)
        weight = logits.new_ones(_classes(logits), dtype=torch.float32) if weight is None else weight
    return _over_axis_1(loss, logits, target, weight, formula)


def _over_axis_1(loss: Loss, logits: Tensor, target: Tensor, weight: Tensor | None, formula: fused.Formula) -> Tensor:
    """Take the kernel that reads the logits where they lie: as planes, or with the classes last in memory."""
    if logits.dim() <= 2:
        return fused.apply(loss.along(-1), logits, target, weight, formula)
    if logits.is_contiguous() and logits.stride(1) > 1:
        return fused.apply(loss.along(1), logits, target, weight, formula)
    target = target.movedim(1, -1) if target.dim() == logits.dim() else target
    return fused.apply(loss.along(-1), logits.movedim(1, -1), target, weight, lambda x: formula(x.movedim(-1, 1)))


def _kernels_serve(logits: Tensor, *constants: Tensor | None) -> bool:
    """Whether these are ordinary CPU tensors of types that kernels read, with no gradient wanted but the logits'."""
    if not _is_ordinary(logits) or logits.dtype not in arguments.FLOATS or logits.numel() == 0:
        return False
    for tensor in constants:
        if tensor is not None and not (_is_ordinary(tensor) and tensor.dtype in (*arguments.FLOATS, torch.int64)):
            return False
        if tensor is not None and tensor.requires_grad:
            return False
    return not arguments.is_transformed() and not torch.jit.is_tracing()


def _is_ordinary(tensor: Tensor) -> bool:
    return fused.is_plain(tensor) and tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested


def _fit_together(logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int) -> bool:
    """Whether PyTorch's cross entropy would take these shapes and types."""
    if logits.dim() == 0:
        return False
    if weight is not None and (weight.shape != (_classes(logits),) or not weight.is_floating_point()):
        return False
    if target.dim() == logits.dim():
        return target.shape == logits.shape and target.is_floating_point() and ignore_index < 0
    same_type = weight is None or arguments.result_type(weight.dtype) == arguments.result_type(logits.dtype)
    return target.shape == _without_classes(logits) and target.dtype == torch.int64 and same_type


def _are_numbers(first: object, second: object) -> bool:
    """A tensor may change or be learned, and a kernel's attributes are fixed."""
    return isinstance(first, int | float) and isinstance(second, int | float)


def _classes(logits: Tensor) -> int:
    return logits.shape[1 if logits.dim() > 1 else 0]


def _without_classes(logits: Tensor) -> tuple[int, ...]:
    return (logits.shape[0], *logits.shape[2:]) if logits.dim() > 1 else ()


def _chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    if size_average is None and reduce is None:
        return reduction
    return _reduction.legacy_get_string(size_average, reduce)
