"""Autograd for losses on the CPU. In eager mode, the forward pass of a sum or a mean makes the gradient too.

It takes the upstream gradient to be what it was last time: 1, a loss scale, or one over the steps of an accumulation.
If backward brings another, the same kernel runs again, so the result never depends on the guess.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from veritune.errors import InputError
from veritune.torch import arguments, custom_ops
from veritune.torch.batch import Batch, Loss

# The same loss of the logits in PyTorch's own operations, which can be differentiated again.
Formula = Callable[[Tensor], Tensor]
_last_upstream: dict[Loss, float] = {}


def apply(loss: Loss, logits: Tensor, target: Tensor, weight: Tensor | None, formula: Formula | None = None) -> Tensor:
    """The caller has checked the arguments, of which only the logits may need a gradient."""
    if torch.compiler.is_compiling() or _is_recorded(logits):
        return _loss_op(logits, target, weight, *loss)
    if logits.requires_grad and torch.is_grad_enabled():
        return _Fused.apply(logits, target, weight, loss, formula)
    return Batch(loss, logits, target, weight).value()


def is_plain(tensor: Tensor) -> bool:
    return type(tensor) is Tensor or type(tensor) is torch.nn.Parameter


def _is_recorded(logits: Tensor) -> bool:
    """Whether something follows each op, and would miss a kernel that is called directly."""
    return not is_plain(logits) or torch._C._len_torch_dispatch_stack() > 0 or torch.jit.is_tracing()


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, target: Tensor, weight: Tensor | None, loss: Loss, formula: Formula | None
    ) -> Tensor:
        batch = Batch(loss, logits, target, weight)
        ctx.save_for_backward(logits, target, weight)
        ctx.loss, ctx.formula, ctx.divisor, ctx.gradient = loss, formula, batch.divisor, None
        ctx.autocast = torch.is_autocast_enabled("cpu")
        # Checkpointing and offloading use these hooks to hold nothing until backward, so no gradient is held either.
        if loss.reduction == "none" or torch._C._autograd._top_saved_tensors_default_hooks(False):
            return batch.value()
        ctx.guess = _last_upstream.get(loss, 1.0)
        value, ctx.gradient = batch.value_and_gradient(ctx.guess)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _gradient(ctx, upstream), None, None, None, None


def _gradient(ctx: Any, upstream: Tensor) -> Tensor:
    gradient, ctx.gradient = ctx.gradient, None  # it is given away once, since its receiver may write to it
    is_batched = torch._C._functorch.is_legacy_batchedtensor(upstream) or arguments.is_transformed()
    if is_batched or torch.is_grad_enabled():
        return _traceable_gradient(ctx, upstream)
    scale: Tensor | float = upstream
    if ctx.loss.reduction != "none":
        scale = _last_upstream[ctx.loss] = upstream.item()
        if gradient is not None and scale == ctx.guess:
            return gradient
    logits, target, weight = ctx.saved_tensors
    return Batch(ctx.loss, logits, target, weight, ctx.divisor).value_and_gradient(scale, gradient)[1]


def _traceable_gradient(ctx: Any, upstream: Tensor) -> Tensor:
    logits, target, weight = ctx.saved_tensors
    if ctx.formula is None:
        return _backward_op(upstream, logits, target, weight, *ctx.loss)  # which refuses a further derivative
    with torch.enable_grad(), torch.autocast("cpu", enabled=ctx.autocast):
        value = ctx.formula(logits)
    return torch.autograd.grad(value, logits, upstream, create_graph=torch.is_grad_enabled())[0]


def _checked_batch(logits: Tensor, target: Tensor, weight: Tensor | None, *fields: Any) -> Batch:
    """Anyone can call a registered op, so it trusts nothing that could make a kernel read out of bounds."""
    name, attributes, *rest = fields
    loss = Loss(name, tuple(attributes), *rest)
    arguments.refuse_transforms()
    if loss.class_axis is None:
        rows, labels = logits.unsqueeze(-1), target.unsqueeze(-1)
    else:
        rows = logits.movedim(loss.class_axis, -1)
        labels = target.movedim(loss.class_axis, -1) if target.dim() == logits.dim() else target
    arguments.check(rows, labels)
    fits = {
        "class_axis": loss.class_axis in (-1, 1) or (loss.class_axis is None and target.shape == logits.shape),
        "target": name != "kl" or (target.shape, target.dtype) == (logits.shape, logits.dtype),
        "weight": weight is None or (weight.is_cpu and weight.shape == rows.shape[-1:]),
        "name": (weight is not None) == (name in ("focal_alpha", "smoothed")),
    }
    if not all(fits.values()):
        raise InputError(f"{next(key for key in fits if not fits[key])} does not fit the other arguments")
    return Batch(loss, logits, target, weight)


def _value_op(*args: Any) -> Tensor:
    return _checked_batch(*args).value()


def _gradient_op(upstream: Tensor, *args: Any) -> Tensor:
    batch = _checked_batch(*args)
    if not upstream.is_cpu or upstream.shape != batch.loss.shape(batch.logits):
        raise InputError(f"the upstream gradient must have the loss's shape, not {tuple(upstream.shape)}")
    return batch.value_and_gradient(upstream if batch.loss.reduction == "none" else upstream.item())[1]


def _fake_value(logits: Tensor, target: Tensor, weight: Tensor | None, *fields: Any) -> Tensor:
    loss = Loss(*fields)
    return logits.new_empty(loss.shape(logits), dtype=loss.dtype)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.fields = inputs[3:]


def _differentiate(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    if any(ctx.needs_input_grad[1:3]):
        raise InputError("this op has a gradient only with respect to the logits; detach the target and the weight")
    return _backward_op(upstream, *ctx.saved_tensors, *ctx.fields), *[None] * (2 + len(ctx.fields))


_SCHEMA = (
    "Tensor logits, Tensor target, Tensor? weight, "
    "str name, float[] attributes, int? class_axis, str reduction, ScalarType dtype, int ignore_index"
)
_backward_op = custom_ops.define("cpu_loss_backward", f"Tensor grad, {_SCHEMA}", _gradient_op, custom_ops.like_logits)
_loss_op = custom_ops.define("cpu_loss", _SCHEMA, _value_op, _fake_value, _differentiate, _remember)
