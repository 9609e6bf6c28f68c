"""The losses as functions. `target` is class ids, or dense labels of the logits' shape."""

from collections.abc import Sequence

import torch
from torch import Tensor

from veritune.torch.arguments import prepare
from veritune.torch.custom_ops import ops


def focal_loss(
    logits: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    reduction: str = "mean",
    *,
    alpha: Tensor | Sequence[float] | None = None,
    ignore_index: int = -100,
    backend: str = "cpu",
) -> Tensor:
    """Softmax focal loss. `alpha` has a weight per class. The mean is over the rows that are not ignored."""
    x, y = prepare(logits, target, reduction)
    weights = None if alpha is None else torch.as_tensor(alpha, dtype=torch.float32)
    return _typed(ops.focal_loss(x, y, weights, float(gamma), 0.0, ignore_index, backend, reduction), logits, reduction)


def cross_entropy(
    logits: Tensor, target: Tensor, reduction: str = "mean", *, ignore_index: int = -100, backend: str = "cpu"
) -> Tensor:
    """Softmax cross entropy. The mean is over the rows that are not ignored."""
    x, y = prepare(logits, target, reduction)
    return _typed(ops.cross_entropy(x, y, None, 0.0, 0.0, ignore_index, backend, reduction), logits, reduction)


def kl_div(
    log_probs: Tensor, target: Tensor, reduction: str = "mean", *, ignore_index: int = -100, backend: str = "cpu"
) -> Tensor:
    """KL divergence of each row, from log-probabilities. The mean is over rows, which PyTorch calls "batchmean"."""
    reduction = "mean" if reduction == "batchmean" else reduction
    x, y = prepare(log_probs, target, reduction)
    return _typed(ops.kl_div(x, y, None, 0.0, 0.0, ignore_index, backend, reduction), log_probs, reduction)


def sigmoid_focal_loss(
    logits: Tensor,
    target: Tensor,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
    *,
    ignore_index: int = -100,
    backend: str = "cpu",
) -> Tensor:
    """As in torchvision, with its defaults: "none" gives a loss per element, and the mean is over elements."""
    x, y = prepare(logits, target, reduction)
    options = None, float(gamma), float(alpha), ignore_index, backend, reduction
    if reduction == "none":
        return ops.sigmoid_focal_terms(x, y, *options).to(logits.dtype)
    loss = ops.sigmoid_focal_loss(x, y, *options)
    return loss if reduction == "sum" else loss / x.shape[-1]


def _typed(loss: Tensor, logits: Tensor, reduction: str) -> Tensor:
    """A sum or mean stays float32, since a batch's sum overflows float16."""
    return loss.to(logits.dtype) if reduction == "none" else loss
