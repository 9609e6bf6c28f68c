"""A drop-in for the losses of `torch.nn.functional`. Every other name is that module's own.

A function raises `NoKernelError` for a call that no kernel serves, which `drop_in` then hands to PyTorch. A call with
bad arguments thus gets PyTorch's error.
"""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from veritune.errors import InputError
from veritune.torch import arguments, formulas, head, loss_kernels
from veritune.torch.arguments import REDUCTIONS
from veritune.torch.loss import LossSpec
from veritune.torch.nn import entropy
from veritune.torch.nn.serving import REFUSED, backend_of, drop_in, number, require_kernel
from veritune.torch.path import NoKernelError

__all__ = ["focal_loss", "linear_cross_entropy", "sigmoid_focal_loss"]
__all__ += [name for name in vars(F) if not name.startswith("_") and name not in __all__]
_LARGEST_SIGMOID_GAMMA = 32
_NO_ID = -(2**31)  # the `ignore_index` of a loss that ignores nothing
_stock_linear_cross_entropy = F.linear_cross_entropy  # taken now, since a user may put ours in its place


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(F, name)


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
) -> Tensor:
    """As `torch.nn.functional.cross_entropy`."""
    reduction = formulas.chosen_reduction(size_average, reduce, reduction)
    return _softmax_loss("cross_entropy", input, target, weight, 0.0, ignore_index, reduction, label_smoothing)


@drop_in(formulas.focal_loss)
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
    reduction = formulas.chosen_reduction(size_average, reduce, reduction)
    entropy.check_focal(input.shape, target, weight, gamma, reduction, label_smoothing)
    return _softmax_loss("focal_loss", input, target, weight, gamma, ignore_index, reduction, label_smoothing)


def _with_logits(input: Tensor, linear_weight: Tensor, target: Tensor, *, gamma: float = 0.0, **given: Any) -> Tensor:
    if not isinstance(gamma, Tensor) and gamma == 0:
        return _stock_linear_cross_entropy(input, linear_weight, target, **given)
    logits = head.Layer(input, linear_weight, given.pop("linear_bias", None)).logits()
    given = {name: value for name, value in given.items() if value is not None and name != "options"}
    settings = given.get("reduction", "mean"), given.get("label_smoothing", 0.0)
    entropy.check_focal(logits.shape, target, given.get("weight"), gamma, *settings)
    return formulas.focal_loss(logits, target, gamma, **given)


@drop_in(_with_logits)
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
    gamma: float = 0.0,
) -> Tensor:
    """As `torch.nn.functional.linear_cross_entropy`, with the `gamma` of `focal_loss`. It chooses its own chunks."""
    require_kernel(input, target, weight)
    features, matrix, bias, *_ = entropy.linear_layer(input, linear_weight, linear_bias)
    shape = (*features.shape[:-1], *matrix.shape[:-1])
    has_right_axes = features.dim() == 2 or (features.dim(), matrix.dim()) == (1, 2)
    if not has_right_axes or (target.dim() == len(shape) and ignore_index is not None):
        raise NoKernelError(REFUSED)
    settings = gamma, -100 if ignore_index is None else ignore_index, reduction, label_smoothing
    loss, weight = entropy.describe("linear_cross_entropy", features, shape, target, weight, *settings)
    if features.dim() == 1:
        return head.apply(loss, head.Layer(features[None], matrix, bias), target[None], weight).reshape(())
    if matrix.dim() > 2:  # so that the product has the classes last
        matrix, bias = matrix.movedim(0, -2), None if bias is None else bias.movedim(0, -1)
        target = target.movedim(1, -1) if target.dim() == len(shape) else target
    return head.apply(loss, head.Layer(features, matrix, bias), target, weight)


@drop_in(formulas.kl_div)
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """As `torch.nn.functional.kl_div`, except that a class which the target masks adds 0, and not NaN."""
    reduction = formulas.chosen_reduction(size_average, reduce, reduction)
    require_kernel(input, target)
    if reduction not in (*REDUCTIONS, "batchmean") or target.dtype not in arguments.FLOATS:
        raise NoKernelError(REFUSED)
    if input.dim() == 0 or target.shape != input.shape:
        raise NoKernelError("the input is a scalar, or the target is broadcast")
    if reduction == "mean" and not torch.compiler.is_compiling():
        warnings.warn("reduction='mean' divides by every element; the KL divergence is 'batchmean'", stacklevel=4)
    common, dtype = torch.promote_types(input.dtype, target.dtype), arguments.result_type(input, target)
    loss = LossSpec("pointwise_kl", (float(log_target),), None, reduction, dtype, _NO_ID, *backend_of(input), "kl_div")
    return loss_kernels.apply(loss, input.to(common), target.to(common))


@drop_in(formulas.sigmoid_focal_loss)
def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    """As `torchvision.ops.sigmoid_focal_loss`.

    `targets` may also be ids of the classes on axis 1, among which the class count stands for the background.
    """
    arguments.check_reduction(reduction)
    if not (alpha <= 1 and gamma >= 0):
        raise InputError(f"alpha must be at most 1 and gamma at least 0, not {alpha} and {gamma}")
    has_ids = not arguments.is_dense(inputs, targets)
    if has_ids:
        if inputs.dim() < 2 or targets.shape != entropy.without_classes(inputs.shape):
            raise InputError(f"the targets have shape {tuple(targets.shape)}, and the inputs {tuple(inputs.shape)}")
        arguments.refuse_binary_labels(inputs, targets, 1)
        labels = arguments.wide_ids(targets).long()
    else:
        labels = targets if targets.is_floating_point() else targets.to(inputs.dtype)
    require_kernel(inputs, labels)
    attributes = number(alpha, "alpha"), number(gamma, "gamma")
    if gamma > _LARGEST_SIGMOID_GAMMA:
        raise NoKernelError(f"gamma is above {_LARGEST_SIGMOID_GAMMA}")
    axis, dtype = 1 if has_ids else None, arguments.result_type(inputs, labels)
    loss = LossSpec("sigmoid", attributes, axis, reduction, dtype, _NO_ID, *backend_of(inputs), "sigmoid_focal_loss")
    return _apply_without_a_copy(loss, inputs, labels, None)


@drop_in(F.binary_cross_entropy_with_logits)
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """As `torch.nn.functional.binary_cross_entropy_with_logits`."""
    reduction = formulas.chosen_reduction(size_average, reduce, reduction)
    require_kernel(input, target, weight, pos_weight)
    weights = [each for each in (weight, pos_weight) if each is not None]
    fits = target.shape == input.shape and all(_broadcasts_to(each, input) for each in weights)
    if not (fits and target.is_floating_point() and reduction in REDUCTIONS):
        raise NoKernelError(REFUSED)
    positive = input.new_ones(1, dtype=torch.float32) if pos_weight is None else pos_weight
    axes = [axis for axis in range(-positive.dim(), 0) if positive.shape[axis] > 1]
    if axes not in ([], [-1], [1 - input.dim()]):
        raise NoKernelError("pos_weight varies along several axes, or along one that is not the second or the last")
    axis = None if not axes else -1 if axes == [-1] else 1
    dtype, caller = arguments.result_type(target), "binary_cross_entropy_with_logits"
    loss = LossSpec("binary", (), axis, reduction, dtype, _NO_ID, *backend_of(input), caller)
    if weight is not None:  # it may have any shape, so PyTorch applies it to the terms
        loss = loss._replace(reduction="none", dtype=torch.float32)
    losses = _apply_without_a_copy(loss, input, target, positive.reshape(-1))
    return losses if weight is None else formulas.reduced(losses * weight, reduction).to(dtype)


def _broadcasts_to(tensor: Tensor, other: Tensor) -> bool:
    sizes = zip(reversed(tensor.shape), reversed(other.shape), strict=False)
    return tensor.dim() <= other.dim() and all(size in (1, full) for size, full in sizes)


def _softmax_loss(caller: str, logits: Tensor, target: Tensor, weight: Tensor | None, *options: Any) -> Tensor:
    require_kernel(logits, target, weight)
    loss, weight = entropy.describe(caller, logits, logits.shape, target, weight, *options)
    return _apply_without_a_copy(loss, logits, target, weight)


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
