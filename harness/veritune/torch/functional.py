"""The losses as functions, with the classes on the last axis. `target` is class ids, or dense labels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from veritune.errors import InputError
from veritune.torch import arguments, loss_kernels
from veritune.torch.loss import LossSpec
from veritune.torch.path import fx_leaf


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
    labels, dtype = arguments.prepare(logits, target, reduction), _result_type(logits, reduction)
    loss = LossSpec("focal", (float(gamma),), -1, reduction, dtype, ignore_index, backend, chip, "focal_loss")
    if alpha is None:
        return loss_kernels.apply(loss, logits, labels)
    weight = torch.as_tensor(alpha, dtype=torch.float32, device=logits.device)
    if weight.shape != logits.shape[-1:]:
        raise InputError(f"alpha must have one value per class, {logits.shape[-1]}, not shape {tuple(weight.shape)}")
    return loss_kernels.apply(loss._replace(kind="focal_alpha"), logits, labels, weight)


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
    labels, dtype = arguments.prepare(logits, target, reduction), _result_type(logits, reduction)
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
    labels = arguments.prepare(log_probs, target, "sum" if reduction == "batchmean" else reduction)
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
    attributes, dtype = (float(alpha), float(gamma)), _result_type(logits, reduction)
    loss = LossSpec("sigmoid", attributes, -1, reduction, dtype, ignore_index, backend, chip, "sigmoid_focal_loss")
    if not arguments.is_dense(logits, target):
        return loss_kernels.apply(loss, logits, arguments.prepare(logits, target, reduction))
    # Each element stands alone, so all shapes share a kernel.
    labels = arguments.prepare(logits[..., None], target[..., None], reduction)[..., 0]
    return loss_kernels.apply(loss._replace(class_axis=None), logits, labels)


def _result_type(logits: Tensor, reduction: str) -> torch.dtype:
    """A sum or a mean is float32, since a batch's sum overflows float16."""
    return arguments.result_type(logits) if reduction == "none" else torch.float32
