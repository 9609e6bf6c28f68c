"""Losses over classes that are split between the ranks of a process group, which exchange only per-row values.

Every rank of `group` passes its slice of the same rows, in rank order, and gets the same result. Slices may be uneven
or empty. Class ids are global. Ranks that hold other rows of the same slice form `row_group`.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from veritune.errors import InputError
from veritune.torch import arguments, calls, kernels, private
from veritune.torch.kernels import Backend

Group = dist.ProcessGroup | None


def log_softmax(logits: Tensor, group: Group = None, *, backend: str = "cpu", chip: str | None = None) -> Tensor:
    """Return this rank's slice of the log-softmax."""
    _check(logits)
    calls.record("sharded.log_softmax")
    return _LogSoftmax.apply(logits, group, Backend(backend, chip))


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    group: Group = None,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    row_group: Group = None,
    backend: str = "cpu",
    chip: str | None = None,
) -> Tensor:
    """`focal_loss` with a `gamma` of 0."""
    options: Any = {"reduction": reduction, "ignore_index": ignore_index, "backend": backend, "chip": chip}
    return focal_loss(logits, target, group, gamma=0.0, row_group=row_group, **options)


def focal_loss(
    logits: Tensor,
    target: Tensor,
    group: Group = None,
    *,
    gamma: float = 2.0,
    reduction: str = "mean",
    ignore_index: int = -100,
    row_group: Group = None,
    backend: str = "cpu",
    chip: str | None = None,
) -> Tensor:
    """Focal loss, of class ids or this rank's slice of dense labels. A sum or mean covers all of `row_group`."""
    _check(logits)
    labels = arguments.prepare(logits, target, reduction, is_a_slice=True)
    if labels.requires_grad:
        raise InputError("a sharded loss has no gradient with respect to the target; detach it")
    if labels.dim() < logits.dim():
        labels = _local_ids(logits, labels, group, ignore_index)
    calls.record("sharded.focal_loss" if gamma else "sharded.cross_entropy")
    losses = _Focal.apply(logits, labels, group, float(gamma), Backend(backend, chip))
    if reduction == "none":
        return losses.to(arguments.result_type(logits))
    own = losses.sum()
    rows = losses.numel() if labels.dim() == logits.dim() else int((target.long() != ignore_index).sum())
    if row_group is None:
        return own if reduction == "sum" else own / rows
    total, count = _reduced(torch.tensor([own.item(), float(rows)], dtype=torch.float64), row_group).float()
    everyone = total + (own - own.detach())  # the value of all rows, with the gradient of this rank's
    return everyone if reduction == "sum" else everyone / count


def top_k_correct(
    logits: Tensor,
    target: Tensor,
    k: int = 1,
    group: Group = None,
    *,
    ignore_index: int = -100,
    row_group: Group = None,
    backend: str = "cpu",
    chip: str | None = None,
) -> int:
    """Count the rows in which fewer than `k` classes score higher than the labelled one, which must not be NaN."""
    if k < 1 or target.shape != logits.shape[:-1] or target.is_floating_point():
        raise InputError("top_k_correct takes k >= 1 and one class id per row")
    _check(logits)
    calls.record("sharded.top_k_correct")
    x, target = logits.detach(), arguments.wide_ids(target)
    ids, labelled = _local_ids(x, target, group, ignore_index), torch.zeros(target.shape, dtype=torch.float32)
    if x.shape[-1]:
        labelled = torch.where(ids >= 0, x.gather(-1, ids.clamp(min=0)[..., None])[..., 0].float(), 0)
    [higher] = kernels.run("shard_count_above", [x, _reduced(labelled, group)], Backend(backend, chip))
    correct = ((_reduced(higher, group) < k) & ~labelled.isnan() & (target != ignore_index)).sum()
    return int(correct if row_group is None else _reduced(correct, row_group))


class _LogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, group: Group, backend: Backend) -> Tensor:
        row = _statistics(logits, group, backend)
        ctx.save_for_backward(logits, *row)
        ctx.group, ctx.backend = group, backend
        return kernels.run("shard_log_softmax", [logits, *row], backend)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _refuse_second_derivative()
        total = _reduced(kernels.run("shard_row_sum", [grad], ctx.backend)[0], ctx.group)
        return kernels.run("shard_log_softmax_grad", [*ctx.saved_tensors, grad, total], ctx.backend)[0], None, None


class _Focal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, group: Group, gamma: float, backend: Backend) -> Tensor:
        row = _statistics(logits, group, backend)
        partial = kernels.run("shard_focal", [logits, labels, *row], backend, {"gamma": gamma})
        losses, w_sum = _reduced(torch.stack(partial), group)
        ctx.save_for_backward(logits, labels, *row, w_sum)
        ctx.gamma, ctx.backend = gamma, backend
        return losses.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _refuse_second_derivative()
        [d_logits] = kernels.run("shard_focal_grad", [*ctx.saved_tensors, grad], ctx.backend, {"gamma": ctx.gamma})
        return d_logits, None, None, None, None


def _check(logits: Tensor) -> None:
    arguments.check_logits(logits)
    if not logits.is_cpu:
        raise InputError(f"a sharded loss takes tensors on the CPU, not on {logits.device}")
    if private.is_transformed():
        raise InputError("a sharded loss cannot run under torch.func or forward-mode autodiff")


def _refuse_second_derivative() -> None:
    if torch.is_grad_enabled():
        raise InputError("a sharded loss has no second derivative, so its backward pass takes no create_graph=True")


def _reduced(values: Tensor, group: Group, op: Any = dist.ReduceOp.SUM) -> Tensor:
    dist.all_reduce(values, op, group)
    return values


def _statistics(logits: Tensor, group: Group, backend: Backend) -> tuple[Tensor, Tensor]:
    """Return each whole row's largest logit, and the log of its sum of exponentials below that."""
    own_top, own_total = kernels.run("shard_statistics", [logits], backend)
    if not logits.shape[-1]:
        own_top.fill_(torch.finfo(torch.float32).min)
    top = _reduced(own_top.clone(), group, dist.ReduceOp.MAX)
    return top, _reduced(own_total * (own_top - top).exp(), group).log()


def _local_ids(logits: Tensor, ids: Tensor, group: Group, ignore_index: int) -> Tensor:
    """Number the classes from this rank's first, with -1 for a class elsewhere. All ranks refuse a bad id together."""
    widths, rank = torch.zeros(dist.get_world_size(group), dtype=torch.int64), dist.get_rank(group)
    widths[rank] = logits.shape[-1]
    arguments.count_ids(ids, int(_reduced(widths, group).sum()), ignore_index, background=False)
    ids = ids.long()
    local = ids - widths[:rank].sum()
    return torch.where((local >= 0) & (local < widths[rank]) & (ids != ignore_index), local, -1)
