"""The losses as functions, with the classes on the last axis. `target` is class ids, or dense labels.

Each also takes the options `ignore_index=-100`, `backend="cpu"` and `chip=None`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from veritune.errors import InputError
from veritune.torch import arguments, loss_kernels
from veritune.torch.loss import LossSpec
from veritune.torch.tracing import fx_leaf


@fx_leaf
def focal_loss(
    logits: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    reduction: str = "mean",
    *,
    alpha: Tensor | Sequence[float] | None = None,
    **options: Any,
) -> Tensor:
    """Softmax focal loss. `alpha` has a weight per class. The mean is over the rows that are not ignored."""
    labels = arguments.prepare(logits, target, reduction)
    loss = _spec("focal_loss", "focal", (float(gamma),), logits, reduction, **options)
    if alpha is None:
        return loss_kernels.apply(loss, logits, labels)
    weight = torch.as_tensor(alpha, dtype=torch.float32, device=logits.device)
    if weight.shape != logits.shape[-1:]:
        raise InputError(f"alpha must have one value per class, {logits.shape[-1]}, not shape {tuple(weight.shape)}")
    return loss_kernels.apply(loss._replace(kind="focal_alpha"), logits, labels, weight)


@fx_leaf
def cross_entropy(logits: Tensor, target: Tensor, reduction: str = "mean", **options: Any) -> Tensor:
    """Softmax cross entropy. The mean is over the rows that are not ignored."""
    labels = arguments.prepare(logits, target, reduction)
    return loss_kernels.apply(_spec("cross_entropy", "focal", (0.0,), logits, reduction, **options), logits, labels)


@fx_leaf
def kl_div(log_probs: Tensor, target: Tensor, reduction: str = "mean", **options: Any) -> Tensor:
    """KL divergence of each row, from log-probabilities.

    The mean is over rows. "batchmean" divides the sum by the first axis, as in PyTorch; with two axes they are one.
    """
    labels = arguments.prepare(log_probs, target, "sum" if reduction == "batchmean" else reduction)
    reduction = "mean" if reduction == "batchmean" and log_probs.dim() == 2 else reduction
    return loss_kernels.apply(_spec("kl_div", "kl", (), log_probs, reduction, **options), log_probs, labels)


@fx_leaf
def sigmoid_focal_loss(
    logits: Tensor, target: Tensor, alpha: float = 0.25, gamma: float = 2.0, reduction: str = "none", **options: Any
) -> Tensor:
    """As in torchvision, with its defaults: "none" gives a loss per element, and the mean is over elements.

    Dense labels may have any shape. Among class ids, the class count stands for the background, a row of zeros.
    """
    arguments.refuse_binary_labels(logits, target)
    loss = _spec("sigmoid_focal_loss", "sigmoid", (float(alpha), float(gamma)), logits, reduction, **options)
    if not arguments.is_dense(logits, target):
        return loss_kernels.apply(loss, logits, arguments.prepare(logits, target, reduction))
    # Each element stands alone, so all shapes share a kernel.
    labels = arguments.prepare(logits[..., None], target[..., None], reduction)[..., 0]
    return loss_kernels.apply(loss._replace(class_axis=None), logits, labels)


def _spec(
    caller: str,
    kind: str,
    attributes: Sequence[float],
    logits: Tensor,
    reduction: str,
    /,
    ignore_index: int = -100,
    backend: str = "cpu",
    chip: str | None = None,
) -> LossSpec:
    dtype = arguments.result_type(logits) if reduction == "none" else torch.float32  # a batch's sum overflows float16
    return LossSpec(kind, attributes, -1, reduction, dtype, ignore_index, backend, chip, caller)
