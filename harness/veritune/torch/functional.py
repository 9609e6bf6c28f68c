"""The losses as functions, with the classes on the last axis. `target` is class ids, or dense labels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from veritune.torch import arguments, loss_kernels
from veritune.torch.loss import LossSpec, elementwise, softmax_kind
from veritune.torch.tracing import fx_leaf


@fx_leaf
def focal_loss(
    logits: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    reduction: str = "mean",
    *,
    alpha: Tensor | Sequence[float] | None = None,
    ignore_index: int = -100,
    backend: str = "cpu",
    chip: str | None = None,
) -> Tensor:
    """Softmax focal loss. `alpha` has a weight per class. The mean is over the rows that are not ignored."""
    labels, dtype = arguments.prepare(logits, target, reduction, backend), _result_type(logits, reduction)
    weight = None if alpha is None else torch.as_tensor(alpha, dtype=torch.float32, device=logits.device)
    arguments.check_alpha(weight, logits)
    kind, attributes = softmax_kind(weight is not None, float(gamma), 0.0)
    loss = LossSpec(kind, attributes, -1, reduction, dtype, ignore_index, backend, chip, "focal_loss")
    return loss_kernels.apply(loss, logits, labels, weight)


@fx_leaf
def cross_entropy(
    logits: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    ignore_index: int = -100,
    backend: str = "cpu",
    chip: str | None = None,
) -> Tensor:
    """Softmax cross entropy. The mean is over the rows that are not ignored."""
    labels, dtype = arguments.prepare(logits, target, reduction, backend), _result_type(logits, reduction)
    loss = LossSpec("focal", (0.0,), -1, reduction, dtype, ignore_index, backend, chip, "cross_entropy")
    return loss_kernels.apply(loss, logits, labels)


@fx_leaf
def kl_div(
    log_probs: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    ignore_index: int = -100,
    backend: str = "cpu",
    chip: str | None = None,
) -> Tensor:
    """KL divergence of each row, from log-probabilities.

    The mean is over rows. "batchmean" divides the sum by the first axis, as in PyTorch; with two axes they are one.
    """
    labels = arguments.prepare(log_probs, target, "sum" if reduction == "batchmean" else reduction, backend)
    reduction = "mean" if reduction == "batchmean" and log_probs.dim() == 2 else reduction
    loss = LossSpec("kl", (), -1, reduction, _result_type(log_probs, reduction), ignore_index, backend, chip, "kl_div")
    return loss_kernels.apply(loss, log_probs, labels)


@fx_leaf
def sigmoid_focal_loss(
    logits: Tensor,
    target: Tensor,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
    *,
    ignore_index: int = -100,
    backend: str = "cpu",
    chip: str | None = None,
) -> Tensor:
    """As in torchvision, with its defaults: "none" gives a loss per element, and the mean is over elements.

    Dense labels may have any shape. Among class ids, the class count stands for the background, a row of zeros.
    """
    arguments.refuse_binary_labels(logits, target)
    dtype, is_dense = _result_type(logits, reduction), target.dim() == logits.dim() and target.shape == logits.shape
    if is_dense:  # each element stands alone, so all shapes share a kernel
        axis, labels = None, arguments.prepare(logits[..., None], target[..., None], reduction, backend)[..., 0]
    else:
        axis, labels = -1, arguments.prepare(logits, target, reduction, backend)
    kind, reduction = elementwise("sigmoid", axis, reduction)
    attributes = float(alpha), float(gamma)
    loss = LossSpec(kind, attributes, axis, reduction, dtype, ignore_index, backend, chip, "sigmoid_focal_loss")
    return loss_kernels.apply(loss, logits if kind == "sigmoid" else logits.to(dtype), labels)


def _result_type(logits: Tensor, reduction: str) -> torch.dtype:
    """Return the result's type. A sum or mean is float32, since a batch's sum overflows float16."""
    return arguments.result_type(logits) if reduction == "none" else torch.float32
