"""Our losses in PyTorch's own operations, for the calls that no kernel serves."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from veritune.errors import InputError
from veritune.torch import arguments


def promoted_type(first: Tensor, *others: Tensor | None) -> torch.dtype:
    """The type of a loss of these tensors. Class ids have no say in it."""
    dtype = first.dtype
    for other in others:
        dtype = dtype if other is None else torch.promote_types(dtype, other.dtype)
    return arguments.result_type(dtype, first.device.type)


def focal_loss(
    logits: Tensor,
    target: Tensor,
    gamma: float,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    axis, dtype = min(1, logits.dim() - 1), promoted_type(logits, target, weight)
    log_p = logits.to(torch.promote_types(dtype, torch.float32)).log_softmax(axis)
    classes = log_p.shape[axis]
    if weight is not None and weight.shape != (classes,):
        raise InputError(f"weight must have one value per class, {classes}, not shape {tuple(weight.shape)}")
    weight = log_p.new_ones(classes) if weight is None else weight.to(log_p.dtype)
    on_axis = weight.view(classes, *[1] * (log_p.dim() - axis - 1))
    if target.shape == logits.shape:
        if not target.is_floating_point():
            raise InputError(f"a target of the logits' shape holds probabilities, so it cannot be {target.dtype}")
        soft = target.to(log_p.dtype) * (1 - smoothing) + smoothing / classes
        losses = focal_terms(log_p, soft * on_axis, gamma).sum(axis)
        return _reduced(losses, reduction, losses.numel()).to(dtype)
    ids = target if target.is_floating_point() else target.long()
    labelled = -F.nll_loss(log_p, ids, ignore_index=ignore_index, reduction="none")
    counted = ids != ignore_index
    weights = weight[ids * counted] * counted
    losses = (1 - smoothing) * weights * _focal_term(labelled, gamma)
    if smoothing:
        everywhere = (on_axis * _focal_term(log_p, gamma)).sum(axis)
        losses = losses + smoothing / classes * everywhere.masked_fill(~counted, 0)
    return _reduced(losses, reduction, weights.sum()).to(dtype)


def sigmoid_focal_loss(logits: Tensor, target: Tensor, alpha: float, gamma: float, reduction: str) -> Tensor:
    dtype = promoted_type(logits, target)
    x = logits.to(torch.promote_types(dtype, torch.float32))
    y = (target if target.dim() == x.dim() else dense_labels(target, x)).to(x.dtype)
    return _reduced(sigmoid_terms(x, y, alpha, gamma), reduction, x.numel()).to(dtype)


def over_last_axis(
    terms: Callable[[Tensor, Tensor], Tensor],
    logits: Tensor,
    target: Tensor,
    ignore_index: int,
    reduction: str,
    per_element: bool = False,
) -> Tensor:
    """A loss of `veritune.torch` in float32, from its `terms` at each element, given the logits and dense labels."""
    x, classes = logits.float(), logits.shape[-1]
    if target.dim() == x.dim():
        counted, y = torch.ones_like(x[..., :1], dtype=torch.bool), target.float()
    else:
        ids = target.long().unsqueeze(-1)
        counted, columns = ids != ignore_index, classes + 1 if per_element else classes  # one for the background
        y = x.new_zeros(*x.shape[:-1], columns).scatter(-1, ids * counted, 1)[..., :classes]
    losses = terms(x.masked_fill(~counted, 0), y).masked_fill(~counted, 0)
    if per_element:
        return _reduced(losses, reduction, counted.sum() * classes)
    return _reduced(losses.sum(-1), reduction, counted.sum())


def focal_terms(log_p: Tensor, labels: Tensor, gamma: float) -> Tensor:
    return labels * _focal_term(_unless_masked(log_p, labels), gamma)


def kl_terms(log_p: Tensor, labels: Tensor) -> Tensor:
    return labels.xlogy(labels) - labels * _unless_masked(log_p, labels)


def sigmoid_terms(logits: Tensor, labels: Tensor, alpha: float, gamma: float) -> Tensor:
    miss = logits.sigmoid() * (1 - labels) + (-logits).sigmoid() * labels
    losses = _power(miss, gamma) * F.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return losses * (alpha * labels + (1 - alpha) * (1 - labels)) if alpha >= 0 else losses


def dense_labels(ids: Tensor, logits: Tensor) -> Tensor:
    """One-hot labels on axis 1, in which the class count as an id gives a row of zeros."""
    classes = logits.shape[1]
    labels = logits.new_zeros(len(logits), classes + 1, *logits.shape[2:])
    return labels.scatter(1, ids.long().unsqueeze(1), 1)[:, :classes]


def _unless_masked(log_p: Tensor, labels: Tensor) -> Tensor:
    """As in the kernels, a class with no label may be -inf."""
    return log_p.masked_fill((labels == 0) & log_p.isinf(), 0)


def _focal_term(log_p: Tensor, gamma: float) -> Tensor:
    return -_power(-log_p.expm1(), gamma) * log_p


def _power(miss: Tensor, gamma: float) -> Tensor:
    """Kept away from 0, where a power below 1 has no slope."""
    return miss.clamp(min=torch.finfo(miss.dtype).tiny) ** gamma


def _reduced(losses: Tensor, reduction: str, divisor: Tensor | int) -> Tensor:
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.sum() / divisor
