"""The losses as functions. `target` is class ids, or dense labels of the logits' shape."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from veritune.torch import arguments, formulas, fused
from veritune.torch.batch import Loss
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
    y, dtype = arguments.prepare(logits, target, reduction, backend), _result_type(logits, reduction)
    weights = None if alpha is None else torch.as_tensor(alpha, dtype=torch.float32, device=logits.device)
    arguments.check_alpha(weights, logits)
    if arguments.is_transformed():

        def terms(x: Tensor, labels: Tensor) -> Tensor:
            return formulas.focal_terms(x.log_softmax(-1), labels if weights is None else labels * weights, gamma)

        return formulas.over_last_axis(terms, logits, y, ignore_index, reduction).to(dtype)
    if _can_fuse(backend, y, weights):
        name = "focal" if weights is None else "focal_alpha"
        return fused.apply(Loss(name, (float(gamma),), -1, reduction, dtype, ignore_index), logits, y, weights)
    return ops.focal_loss(logits, y, weights, float(gamma), 0.0, ignore_index, backend, reduction).to(dtype)


def cross_entropy(
    logits: Tensor, target: Tensor, reduction: str = "mean", *, ignore_index: int = -100, backend: str = "cpu"
) -> Tensor:
    """Softmax cross entropy. The mean is over the rows that are not ignored."""
    y, dtype = arguments.prepare(logits, target, reduction, backend), _result_type(logits, reduction)
    if arguments.is_transformed() or _can_fuse(backend, y):
        return focal_loss(logits, y, 0.0, reduction, ignore_index=ignore_index, backend=backend)
    return ops.cross_entropy(logits, y, None, 0.0, 0.0, ignore_index, backend, reduction).to(dtype)


def kl_div(
    log_probs: Tensor, target: Tensor, reduction: str = "mean", *, ignore_index: int = -100, backend: str = "cpu"
) -> Tensor:
    """KL divergence of each row, from log-probabilities.

    The mean is over rows. "batchmean" divides the sum by the first axis, as in PyTorch; with two axes they are one.
    """
    if reduction == "batchmean" and log_probs.dim() != 2:
        return kl_div(log_probs, target, "sum", ignore_index=ignore_index, backend=backend) / log_probs.shape[0]
    reduction = "mean" if reduction == "batchmean" else reduction
    y, dtype = arguments.prepare(log_probs, target, reduction, backend), _result_type(log_probs, reduction)
    if arguments.is_transformed():
        return formulas.over_last_axis(formulas.kl_terms, log_probs, y, ignore_index, reduction).to(dtype)
    return ops.kl_div(log_probs, y, None, 0.0, 0.0, ignore_index, backend, reduction).to(dtype)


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
    """As in torchvision, with its defaults: "none" gives a loss per element, and the mean is over elements.

    Dense labels may have any shape. Among class ids, the class count stands for the background, a row of zeros.
    """
    arguments.refuse_binary_labels(logits, target)
    dtype, is_dense = _result_type(logits, reduction), target.dim() == logits.dim() and target.shape == logits.shape
    # Dense elements stand alone, so as rows of one class they share a kernel whatever their shape.
    x, y = (logits.unsqueeze(-1), target.unsqueeze(-1)) if is_dense else (logits, target)
    y = arguments.prepare(x, y, reduction, backend)
    if arguments.is_transformed():
        terms = partial(formulas.sigmoid_terms, alpha=alpha, gamma=gamma)
        result = formulas.over_last_axis(terms, x, y, ignore_index, reduction, per_element=True).to(dtype)
        return result.squeeze(-1) if is_dense else result
    if _can_fuse(backend, y) and (is_dense or reduction != "none"):
        loss = Loss("sigmoid", (float(alpha), float(gamma)), -1, reduction, dtype, ignore_index)
        return fused.apply(loss, x, y, None)
    options = None, float(gamma), float(alpha), ignore_index, backend, reduction
    if reduction == "none" and not is_dense:
        return ops.sigmoid_focal_terms(x.to(dtype), y, *options)
    result = ops.sigmoid_focal_loss(x, y, *options).to(dtype)
    return result / x.shape[-1] if reduction == "mean" else result


def _can_fuse(backend: str, target: Tensor, weights: Tensor | None = None) -> bool:
    constant = not target.requires_grad and (weights is None or not weights.requires_grad)
    return backend == "cpu" and constant


def _result_type(logits: Tensor, reduction: str) -> torch.dtype:
    """A sum or mean is float32, since a batch's sum overflows float16."""
    return arguments.result_type(logits.dtype, logits.device.type) if reduction == "none" else torch.float32
