"""Our losses in PyTorch's own operations, for the calls that no kernel serves.

`focal_loss`, `sigmoid_focal_loss` and `kl_div`, and all that they call, keep to what `torch.jit.script` compiles.
"""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from veritune.torch.arguments import result_type
from veritune.torch.loss import KINDS, LossSpec

_stock_kl_div = F.kl_div  # taken now, since a user may put ours in its place


def evaluate(loss: LossSpec, logits: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """What the kernels give for `loss`."""
    axis, has_ids = loss.class_axis, target.dim() < logits.dim()
    numbers = dict(zip(KINDS[loss.kind].attributes, loss.attributes, strict=True))
    classes_last = logits.unsqueeze(-1) if axis is None else logits.movedim(axis, -1)
    classes = classes_last.shape[-1]
    x = _widened(classes_last).reshape(-1, classes)
    if has_ids:
        y = target.long().reshape(-1)
        ignored = (y == loss.ignore_index).unsqueeze(1)
        x = x.masked_fill(ignored, 0)
    else:
        y = (target if axis is None else target.movedim(axis, -1)).reshape(-1, classes).to(x.dtype)
    if loss.kind.startswith(("focal", "smoothed")):
        losses = _softmax_losses(x, y, weight, numbers["gamma"], numbers.get("smoothing", 0.0), loss.ignore_index)
    else:
        labels = dense_labels(y.masked_fill(ignored[:, 0], 0), x, loss.has_background) if has_ids else y
        terms = _TERMS[loss.kind](x, labels, *([] if weight is None else [weight]), **numbers)
        terms = terms.masked_fill(ignored, 0) if has_ids else terms
        losses = terms.view(classes_last.shape).movedim(-1, axis or -1) if loss.gives_terms else terms.sum(1)
    if loss.reduction == "none":
        return losses.reshape(loss.shape(logits)).to(loss.dtype)
    weights = weight if loss.reduction == "weighted_mean" else None
    counted = count(y, loss.ignore_index, weights) if has_ids else len(x)
    return (losses.sum() / loss.divisor(counted, logits)).to(loss.dtype)


def count(ids: Tensor, ignore_index: int, weight: Tensor | None) -> Tensor:
    """How many class ids are not ignored, or the sum of their weights."""
    counted = ids != ignore_index
    if weight is None:
        return counted.sum()
    return (_widened(weight)[ids.long().clamp(0, weight.shape[0] - 1)] * counted).sum()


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
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = _softmax_losses(_widened(input), target, weight, gamma, label_smoothing, ignore_index)
    if reduction == "mean" and target.dim() < input.dim():
        losses = losses.sum() / count(target, ignore_index, weight)
    return reduced(losses, reduction).to(result_type(input, target, weight))


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2.0, reduction: str = "none"
) -> Tensor:
    x = _widened(inputs)
    y = targets.to(x.dtype) if targets.dim() == x.dim() else dense_labels(targets, x, True)
    return reduced(_sigmoid_terms(x, y, alpha, gamma), reduction).to(result_type(inputs, targets))


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """PyTorch's, once the infinities of masked classes have been replaced."""
    is_masked = (_widened(target).exp() if log_target else target) == 0
    if log_target:
        target = target.masked_fill(is_masked, -1e4)  # its exp is 0, and float16 holds it
    log_q = torch.where(is_masked & input.isinf(), torch.zeros_like(input), input)
    return _stock_kl_div(log_q, target, size_average, reduce, reduction, log_target)


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """Read PyTorch's two deprecated arguments, which are true unless they are given."""
    if size_average is None and reduce is None:
        return reduction
    warnings.warn("size_average and reduce are deprecated: use reduction", stacklevel=3)
    if reduce is not None and not reduce:
        return "none"
    return "sum" if size_average is not None and not size_average else "mean"


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"reduction must be 'none', 'sum' or 'mean', not {reduction}")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def dense_labels(ids: Tensor, logits: Tensor, has_background: bool) -> Tensor:
    """One-hot labels on axis 1. With a background, the class count as an id gives a row of zeros."""
    shape = list(logits.shape)
    shape[1] += int(has_background)
    return logits.new_zeros(shape).scatter(1, ids.long().unsqueeze(1), 1)[:, : logits.shape[1]]


def _softmax_losses(
    logits: Tensor, target: Tensor, weight: Tensor | None, gamma: float, smoothing: float, ignore_index: int
) -> Tensor:
    """One loss for each row, with the classes on axis 1, or on the only axis."""
    axis = min(1, logits.dim() - 1)
    log_p, classes = logits.log_softmax(axis), logits.shape[axis]
    weights = log_p.new_ones(classes) if weight is None else weight.to(log_p.dtype)
    on_axis = weights.view([classes] + [1] * (log_p.dim() - axis - 1))
    if target.shape == logits.shape:
        labels = (target.to(log_p.dtype) * (1 - smoothing) + smoothing / classes) * on_axis
        return (labels * _focal_term(_unless_masked(log_p, labels), gamma)).sum(axis)
    ids = target if target.is_floating_point() else target.long()
    labelled = -F.nll_loss(log_p, ids, ignore_index=ignore_index, reduction="none")
    counted = ids != ignore_index
    losses = (1 - smoothing) * weights[ids * counted] * counted * _focal_term(labelled, gamma)
    if smoothing != 0:
        everywhere = (on_axis * _focal_term(log_p, gamma)).sum(axis)
        losses = losses + smoothing / classes * everywhere.masked_fill(~counted, 0)
    return losses


def _sigmoid_terms(logits: Tensor, labels: Tensor, alpha: float, gamma: float) -> Tensor:
    miss = logits.sigmoid() * (1 - labels) + (-logits).sigmoid() * labels
    losses = _power(miss, gamma) * _binary_terms(logits, labels, None)
    return losses * (alpha * labels + (1 - alpha) * (1 - labels)) if alpha >= 0 else losses


def _binary_terms(logits: Tensor, labels: Tensor, pos_weight: Tensor | None) -> Tensor:
    positives = labels if pos_weight is None else labels * pos_weight
    return -(positives * F.logsigmoid(logits) + (1 - labels) * F.logsigmoid(-logits))


def _kl_terms(log_q: Tensor, target: Tensor, log_target: float = 0.0) -> Tensor:
    return kl_div(log_q, target, reduction="none", log_target=bool(log_target))


def _unless_masked(log_p: Tensor, labels: Tensor) -> Tensor:
    """Zero the -inf of each class that has no label, as the kernels do."""
    return log_p.masked_fill((labels == 0) & log_p.isinf(), 0)


def _focal_term(log_p: Tensor, gamma: float) -> Tensor:
    return -_power(-log_p.expm1(), gamma) * log_p


def _power(miss: Tensor, gamma: float) -> Tensor:
    """Raise `1 - p` to gamma, away from 0, where a power below 1 has no derivative. A label can make it negative."""
    tiny = 1e-300 if miss.dtype == torch.float64 else 1e-37
    return miss.masked_fill(miss.abs() < tiny, tiny) ** gamma


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


_TERMS: dict[str, Callable[..., Tensor]] = {
    "sigmoid": _sigmoid_terms,
    "binary": _binary_terms,
    "kl": _kl_terms,
    "pointwise_kl": _kl_terms,
}
