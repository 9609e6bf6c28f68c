"""A drop-in for the losses of `torch.nn.functional`. Every other name is that module's own.

Each function returns its result, or why no kernel serves the call, which `drop_in` then hands to PyTorch. A call with
bad arguments thus gets PyTorch's error.
"""

import warnings
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from veritune.errors import InputError
from veritune.torch import arguments, formulas, loss_kernels
from veritune.torch.arguments import REDUCTIONS
from veritune.torch.loss import LossSpec, elementwise
from veritune.torch.nn import entropy
from veritune.torch.nn.linear_head import linear_cross_entropy
from veritune.torch.nn.serving import REFUSED, backend_of, drop_in, number, why_not

__all__ = ["focal_loss", "linear_cross_entropy", "sigmoid_focal_loss"]
__all__ += [name for name in vars(F) if not name.startswith("_") and name not in __all__]
_LARGEST_SIGMOID_GAMMA = 32
_NO_ID = -(2**31)  # the `ignore_index` of a loss that ignores nothing


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(F, name)


def _in_result_type(formula: Any) -> Any:
    """Have a formula give float32 under autocast. It cannot ask about that itself, since TorchScript compiles it."""

    @wraps(formula)
    def widened(*args: Any, **kwargs: Any) -> Tensor:
        keyword = next((name for name in ("input", "inputs") if name in kwargs), None)
        logits = kwargs.pop(keyword) if keyword else args[0]
        return formula(logits.to(arguments.result_type(logits)), *args[1:], **kwargs)

    return widened


@drop_in(F.cross_entropy)
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor | str:
    """As `torch.nn.functional.cross_entropy`."""
    reduction = formulas.chosen_reduction(size_average, reduce, reduction)
    return _softmax_loss("cross_entropy", input, target, weight, 0.0, ignore_index, reduction, label_smoothing)


@drop_in(_in_result_type(formulas.focal_loss), formulas.focal_loss)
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
) -> Tensor | str:
    """`cross_entropy` with each class's term multiplied by `(1 - p) ** gamma`."""
    reduction = formulas.chosen_reduction(size_average, reduce, reduction)
    entropy.check_focal(input.shape, target, weight, gamma, reduction, label_smoothing)
    return _softmax_loss("focal_loss", input, target, weight, gamma, ignore_index, reduction, label_smoothing)


@drop_in(formulas.kl_div)
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor | str:
    """As `torch.nn.functional.kl_div`, except that a class which the target masks adds 0, and not NaN."""
    reduction = formulas.chosen_reduction(size_average, reduce, reduction)
    if why := why_not(input, target):
        return why
    if reduction not in (*REDUCTIONS, "batchmean") or target.dtype not in arguments.FLOATS:
        return REFUSED
    if input.dim() == 0 or target.shape != input.shape:
        return "the input is a scalar, or the target is broadcast"
    if reduction == "mean" and not torch.compiler.is_compiling():
        warnings.warn("reduction='mean' divides by every element; the KL divergence is 'batchmean'", stacklevel=4)
    common, dtype = torch.promote_types(input.dtype, target.dtype), arguments.result_type(input, target)
    loss = LossSpec("pointwise_kl", (float(log_target),), None, reduction, dtype, _NO_ID, *backend_of(input), "kl_div")
    return loss_kernels.apply(loss, input.to(common), target.to(common))


@drop_in(_in_result_type(formulas.sigmoid_focal_loss), formulas.sigmoid_focal_loss)
def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor | str:
    """As `torchvision.ops.sigmoid_focal_loss`.

    `targets` may also be ids of the classes on axis 1, among which the class count stands for the background.
    """
    arguments.check_reduction(reduction)
    if not (alpha <= 1 and gamma >= 0):
        raise InputError(f"alpha must be at most 1 and gamma at least 0, not {alpha} and {gamma}")
    has_ids = targets.dim() != inputs.dim() or targets.shape != inputs.shape
    if has_ids:
        if inputs.dim() < 2 or targets.shape != entropy.without_classes(inputs.shape):
            raise InputError(f"the targets have shape {tuple(targets.shape)}, and the inputs {tuple(inputs.shape)}")
        arguments.refuse_binary_labels(inputs, targets, 1)
        if targets.is_floating_point() or targets.dtype == torch.bool:
            raise InputError(f"class ids must be integers, not {targets.dtype}")
    labels = targets.long() if has_ids else targets if targets.is_floating_point() else targets.to(inputs.dtype)
    if why := why_not(inputs, labels):
        return why
    balance, power = number(alpha), number(gamma)
    if balance is None or power is None or power > _LARGEST_SIGMOID_GAMMA:
        return f"alpha or gamma is not a constant number, or gamma is above {_LARGEST_SIGMOID_GAMMA}"
    axis, dtype = 1 if has_ids else None, arguments.result_type(inputs, labels)
    kind, reduction = elementwise("sigmoid", axis, reduction)
    loss = LossSpec(kind, (balance, power), axis, reduction, dtype, _NO_ID, *backend_of(inputs), "sigmoid_focal_loss")
    return _apply_without_a_copy(loss, inputs if kind == "sigmoid" else inputs.to(dtype), labels, None)


@drop_in(F.binary_cross_entropy_with_logits)
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor | str:
    """As `torch.nn.functional.binary_cross_entropy_with_logits`."""
    reduction = formulas.chosen_reduction(size_average, reduce, reduction)
    if why := why_not(input, target, weight, pos_weight):
        return why
    weights = [each for each in (weight, pos_weight) if each is not None]
    fits = target.shape == input.shape and all(_broadcasts_to(each, input) for each in weights)
    if not (fits and target.is_floating_point() and reduction in REDUCTIONS):
        return REFUSED
    positive = input.new_ones(1, dtype=torch.float32) if pos_weight is None else pos_weight
    axes = [axis for axis in range(-positive.dim(), 0) if positive.shape[axis] > 1]
    if axes not in ([], [-1], [1 - input.dim()]):
        return "pos_weight varies along more than one axis, or along one that is not the second or the last"
    axis = None if not axes else -1 if axes == [-1] else 1
    dtype = arguments.result_type(target)
    # A weight may have any shape, so PyTorch applies it to the terms, which are then float32.
    kind, first_reduction = elementwise("binary", axis, reduction if weight is None else "none")
    first_type, caller = dtype if weight is None else torch.float32, "binary_cross_entropy_with_logits"
    loss = LossSpec(kind, (), axis, first_reduction, first_type, _NO_ID, *backend_of(input), caller)
    losses = _apply_without_a_copy(
        loss, input if kind == "binary" else input.to(first_type), target, positive.reshape(-1)
    )
    return losses if weight is None else formulas.reduced(losses * weight, reduction).to(dtype)


def _broadcasts_to(tensor: Tensor, other: Tensor) -> bool:
    sizes = zip(reversed(tensor.shape), reversed(other.shape), strict=False)
    return tensor.dim() <= other.dim() and all(size in (1, full) for size, full in sizes)


def _softmax_loss(caller: str, logits: Tensor, target: Tensor, weight: Tensor | None, *options: Any) -> Tensor | str:
    found = why_not(logits, target, weight) or entropy.describe(caller, logits, logits.shape, target, weight, *options)
    return found if isinstance(found, str) else _apply_without_a_copy(found[0], logits, target, found[1])


def _apply_without_a_copy(loss: LossSpec, logits: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    """For classes on axis 1, take the kernel that needs no copy: the one for planes, or for the classes last."""
    if loss.class_axis != 1 or (logits.dim() > 2 and logits.is_contiguous() and logits.stride(1) > 1):
        return loss_kernels.apply(loss, logits, target, weight)
    loss = loss._replace(class_axis=-1)
    if logits.dim() <= 2:
        return loss_kernels.apply(loss, logits, target, weight)
    target = target.movedim(1, -1) if target.dim() == logits.dim() else target
    result = loss_kernels.apply(loss, logits.movedim(1, -1), target, weight)
    return result.movedim(-1, 1) if result.dim() == logits.dim() else result
