"""Logits that are computed only if something reads them. Cross entropy does not: it takes the fused head.

The loss still follows the logits in the autograd graph, and sends back a gradient that is deferred as they are. If
that reaches the linear layer unread and unchanged, the fused head's gradients serve. If a hook or another loss has
touched it, it is computed, and the layer's backward pass is the ordinary one.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from veritune.torch import head, loss_kernels, path, private
from veritune.torch.deferred import Deferred, PendingOps, is_unread, on_meta_device
from veritune.torch.loss import LossSpec
from veritune.torch.nn import entropy
from veritune.torch.nn.serving import require_kernel
from veritune.torch.path import NoKernelError

aten = torch.ops.aten
_COPIES = (aten.clone.default, aten.detach.default, aten.alias.default)
_VIEWS = (aten.view.default, aten._unsafe_view.default)
_TANH = "tanh"


class LogitsTrace(NamedTuple):
    """How deferred logits derive from their layer, or a deferred gradient from its loss.

    `rows` has the tensor's shape but for one class, and numbers each row as the layer does, from 1. A 0 marks a row
    of zeros. `steps` is the arithmetic so far: factors, and at most one tanh.
    """

    layer: head.Layer
    rows: Tensor
    steps: tuple[Any, ...] = ()
    fused: "_FusedGradients | None" = None  # only a gradient has them

    def after(self, tensor: Tensor, op: Any, /, *args: Any, **kwargs: Any) -> "LogitsTrace | Tensor | None":
        """Return the trace of an op's result, or that result if it is known, or None if the op must run."""
        dtype, classes = self.layer.features.dtype, tensor.shape[-1]
        if op in _COPIES or (op is aten._to_copy.default and kwargs.get("dtype", dtype) in (dtype, torch.float32)):
            return self
        if op in _VIEWS and op(on_meta_device(tensor), *args).shape[-1:] == (classes,):
            return self._replace(rows=self.rows.reshape(*args[0][:-1], 1))
        if op is aten.slice.Tensor and op(on_meta_device(tensor), *args).shape[-1] == classes:
            return self._replace(rows=op(self.rows, *args))
        if op is aten.slice_backward.default and args[0][-1] == classes:
            return self._replace(rows=op(self.rows, [*args[0][:-1], 1], *args[1:]))
        if tensor.dtype != dtype or kwargs:  # the fused head's arithmetic is in the layer's type
            return None
        if op in (aten.mul.Tensor, aten.div.Tensor) and isinstance(args[0], (int, float)) and 0 < args[0] < math.inf:
            return self._replace(steps=(*self.steps, args[0] if op is aten.mul.Tensor else 1 / args[0]))
        if op is (aten.tanh_backward.default if self.fused else aten.tanh.default) and _TANH not in self.steps:
            return self._replace(steps=(*self.steps, _TANH))
        if op is aten.add.Tensor and not (self.fused or self.steps) and _is_bias(args[0], tensor):
            bias = args[0].flatten() + (0 if self.layer.bias is None else self.layer.bias)
            return self._replace(layer=self.layer._replace(bias=bias))
        sums_rows = op is aten.sum.dim_IntList and args == (list(range(tensor.dim() - 1)), True)
        if sums_rows and (gradients := self.gradients()) and gradients[2] is not None:  # for a bias that was added
            return gradients[2].clone().view(*[1] * (tensor.dim() - 1), classes)
        return None

    def gradients(self) -> path.Gradients | None:
        """Return the fused head's gradients, if this gradient has come back by the very way that the logits went."""
        if self.fused is None or self.steps[::-1] != self.fused.logits.steps:
            return None
        used, everywhere = self.fused.logits.rows.flatten(), self.rows.new_zeros(self.layer.features.shape[:-1])
        expected = everywhere.flatten().index_put([used - 1], used)
        return self.fused.gradients if torch.equal(self.rows.flatten(), expected) else None


class _FusedGradients(NamedTuple):
    """The gradients of a layer's features, matrix and bias, and the logits that the loss was given."""

    gradients: path.Gradients
    logits: LogitsTrace
    pending: PendingOps


def linear(features: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, put off. It keeps copies, since an optimiser may change the weights, and FSDP may free them."""
    if features.dim() < 2 or matrix.dim() != 2 or private.saves_through_hooks():
        raise NoKernelError("the layer cannot be put off")
    return _Linear.apply(*entropy.linear_layer(features, matrix, bias, copy=True)[:3])


def cross_entropy(
    logits: Deferred, target: Tensor, weight: Tensor | None, size_average: Any, reduce: Any, **options: Any
) -> Tensor:
    """Return the loss from the fused head. The arguments are as `F.cross_entropy` passes them on to a mode."""
    like = torch.empty(1, dtype=logits.dtype, device=logits.device)
    require_kernel(like, target, weight)
    is_plain_call = logits.dim() == 2 and target.dim() == 1 and size_average is None and reduce is None
    if not (is_unread(logits) and logits.numel() and is_plain_call) or private.saves_through_hooks():
        raise NoKernelError("the fused head cannot give this loss")
    loss, weight = entropy.describe("linear_cross_entropy", like, logits.shape, target, weight, 0.0, **options)
    # The backward pass may read these later, so it gets copies that nobody else can write to.
    labels = [x.clone() for x in (target, weight) if x is not None]
    return _CrossEntropy.apply(logits.clone(), loss._replace(class_axis=-1), *labels)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Any) -> Tensor:
        leaves: Any = [x if x is None else x.detach().requires_grad_(x.requires_grad) for x in tensors]
        features, matrix, bias = leaves
        layer, shape = head.Layer(features, matrix, bias), features.shape[:-1]
        ctx.save_for_backward(*tensors[:2])
        ctx.set_materialize_grads(False)
        ctx.pending = PendingOps(features.device, "the model or its caller read the logits, so they were computed")
        trace = LogitsTrace(layer, torch.arange(1, shape.numel() + 1, device="cpu").view(*shape, 1))
        like = features.new_empty(*shape, len(matrix), device="meta")
        return Deferred.of(like, ctx.pending, partial(F.linear, features, matrix, bias), trace)

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> path.Gradients:
        if upstream is None:
            return None, None, None
        features, matrix = ctx.saved_tensors
        found = upstream.trace.gradients() if is_unread(upstream) else None
        if found and upstream.trace.fused.pending is ctx.pending:
            return *found[:2], found[2] if ctx.needs_input_grad[2] else None
        rows, (for_features, for_matrix, for_bias) = upstream.reshape(-1, len(matrix)), ctx.needs_input_grad
        with path.without_autocast(features):
            d_features = (rows @ matrix).view(features.shape) if for_features else None
            d_matrix = rows.T @ features.reshape(len(rows), -1) if for_matrix else None
            return d_features, d_matrix, rows.sum(0) if for_bias else None


class _CrossEntropy(torch.autograd.Function):
    """It runs the fused head in an autograd graph of its own, whose leaves are the layer's tensors."""

    @staticmethod
    def forward(ctx: Any, logits: Deferred, loss: LossSpec, target: Tensor, weight: Tensor | None = None) -> Tensor:
        (features, matrix, bias, *_), rows, steps, _ = logits.trace
        bias = None if bias is None else bias.detach().requires_grad_()
        cut = steps.index(_TANH) if _TANH in steps else len(steps)
        scale, cap = float(math.prod(steps[:cut])), float(math.prod(steps[cut + 1 :])) if _TANH in steps else None
        with torch.set_grad_enabled(ctx.needs_input_grad[0]):
            used = features.flatten(0, -2).index_select(0, rows.flatten().to(features.device) - 1)
            value = head.apply(loss, head.Layer(used, matrix, bias, scale, cap), target, weight)
        ctx.save_for_backward(logits, target, weight, value, features, matrix, bias)
        ctx.set_materialize_grads(False)
        ctx.loss = loss
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> path.Gradients:
        logits, target, weight, value, *leaves = ctx.saved_tensors
        others = [None] * (len(ctx.needs_input_grad) - 1)
        if upstream is None:
            return None, *others
        in_full = partial(_logits_gradient, ctx.loss, logits, target, weight, upstream.clone())
        if torch.is_grad_enabled() or private.is_batched(upstream):
            return in_full(), *others
        wanted = [x is not None and x.requires_grad for x in leaves]
        found = path.by_autograd([value], [upstream], leaves, wanted, retain_graph=True)
        fused = _FusedGradients(found, logits.trace, logits.promise.pending)
        pending = PendingOps(logits.device, "a hook or another loss read the logits' gradient, so it was computed")
        like = torch.empty_like(on_meta_device(logits), memory_format=torch.contiguous_format)
        return Deferred.of(like, pending, in_full, logits.trace._replace(steps=(), fused=fused)), *others


def _logits_gradient(
    loss: LossSpec, logits: Deferred, target: Tensor, weight: Tensor | None, upstream: Tensor
) -> Tensor:
    is_differentiated = torch.is_grad_enabled()
    with torch.enable_grad():
        plain = logits.read()
        value = loss_kernels.apply(loss._replace(caller="cross_entropy"), plain, target, weight)
    return torch.autograd.grad(value, plain, upstream, create_graph=is_differentiated)[0]


def _is_bias(other: Any, logits: Tensor) -> bool:
    if not isinstance(other, Tensor) or not private.is_plain(other) or other.dtype != logits.dtype:
        return False
    return other.shape[-1:] == logits.shape[-1:] == (other.numel(),) and other.dim() <= logits.dim()
