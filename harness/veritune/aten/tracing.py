"""Trace a function to a functional graph of ATen operations, of which few kinds are left."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from inspect import currentframe
from traceback import walk_stack
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import get_decompositions
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.traceback import preserve_node_meta, set_stack_trace
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from veritune.aten.exactness import COMPARISONS
from veritune.aten.nodes import name_of
from veritune.aten.rewriting import REWRITERS, NoRewriteError
from veritune.errors import InputError
from veritune.lang.operations import Extent
from veritune.workloads.op import shape_of

aten = torch.ops.aten
_BY_PYTORCH = (
    *("rsub", "addcmul", "addcdiv", "lerp", "masked_fill", "logit", "nan_to_num", "sgn", "logaddexp", "frac", "dot"),
    *("gelu", "silu", "mish", "leaky_relu", "celu", "threshold", "softshrink", "hardshrink", "glu", "_prelu_kernel"),
    *("mse_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss", "nll_loss_forward", "nll_loss2d_forward"),
    *("native_layer_norm", "_fused_rms_norm", "norm", "count_nonzero", "any"),
    *("t", "transpose", "_unsafe_view", "clamp_min", "clamp_max"),
    *("zeros", "ones", "zeros_like", "ones_like", "new_zeros", "new_ones", "new_full", "fill", "all"),
)
_ENTROPY_OF_LOGITS = aten.binary_cross_entropy_with_logits.default
# Under this name the loss gets past `functionalize`, which would turn it into a formula of three exponentials.
torch.library.define("veritune::hidden_entropy", "(Tensor x, Tensor target) -> Tensor")
torch.library.register_fake("veritune::hidden_entropy", lambda x, target: torch.empty_like(target))
_HIDDEN_ENTROPY = torch.ops.veritune.hidden_entropy.default


def trace(function: Callable[..., Any], inputs: Sequence[Any]) -> fx.GraphModule:
    """Trace with fake `inputs`. Further passes remove any writes in place, loops and selections by a mask."""

    def traced(run: Callable[..., Any]) -> fx.GraphModule:
        return make_fx(lambda *given: run(*given), _decompositions(), tracing_mode="symbolic")(*inputs)

    with preserve_node_meta(), torch.no_grad():
        module = traced(function)
        with torch.autocast("cpu", enabled=False):  # its casts are in the graph already
            if any(map(changes_an_argument, module.graph.nodes)):
                for node in module.graph.find_nodes(op="call_function", target=_ENTROPY_OF_LOGITS):
                    node.target, node.args = _HIDDEN_ENTROPY, node.args[:2]
                module = traced(torch.func.functionalize(fx.Interpreter(module).run))
            _simplify(module.graph)
            for rewriter, applies in REWRITERS.items():
                if any(map(applies, module.graph.nodes)):
                    with suppress(NoRewriteError):
                        module = traced(rewriter(module, garbage_collect_values=False).run)
                        _simplify(module.graph)
    return module


def _simplify(graph: fx.Graph) -> None:
    """Merge equal views, since a kernel takes only a few inputs, and equal masks, whose selections then line up."""
    first: dict[str, fx.Node] = {}
    for node in graph.nodes:
        is_a_mask = name_of(node) in COMPARISONS and all(user.op != "output" for user in node.users)
        if is_a_mask or getattr(node.target, "is_view", False):
            node.replace_all_uses_with(first.setdefault(repr((node.target, node.args, node.kwargs)), node))
    graph.eliminate_dead_code(lambda node: node.is_impure() or is_foreign(node))


def changes_an_argument(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def is_foreign(node: fx.Node) -> bool:
    """Whether it is an op that PyTorch does not define, and so may do anything."""
    return getattr(node.target, "namespace", "aten") not in ("aten", "prims")


class UserLines(TorchFunctionMode):
    """While a plain function is traced, notes the line of each operation, and detaches what `no_grad` computes."""

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        set_stack_trace(
            [f'File "{x.f_code.co_filename}", line {line}\n' for x, line in walk_stack(currentframe())][::-1]
        )
        result = as_eager(function)(*args, **kwargs or {})
        return result if torch.is_grad_enabled() else tree_map_only(Tensor, Tensor.detach, result)


def as_eager(function: Any) -> Any:
    """Return what to trace in a function's place. PyTorch's trace of `one_hot` would not notice an id out of range."""
    return _one_hot if function is torch.nn.functional.one_hot else function


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 0:
        raise InputError("`one_hot` has no kernel without `num_classes`")
    return tensor.new_zeros((*tensor.shape, num_classes)).scatter(-1, tensor[..., None], 1)


def examples(kinds: Sequence[tuple[Extent, torch.dtype]], classes: int) -> list[Tensor]:
    """Return fake tensors. Their number of rows is one symbol in them all."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    rows = mode.from_tensor(torch.empty(17), static_shapes=False).shape[0]
    with mode:
        return [torch.empty(shape_of(extent, rows, classes), dtype=dtype) for extent, dtype in kinds]


def _axes(x: Tensor, dim: int | Sequence[int] | None) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim or range(x.dim()))


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def _mean(x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    count = math.prod(x.shape[axis] for axis in _axes(x, dim)) if x.dim() else 1
    return (_widened(x.to(dtype or x.dtype)).sum(_axes(x, dim), keepdim) / count).to(dtype or x.dtype)


def _var(x: Tensor, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False) -> Any:
    wide, axes = _widened(x), _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    centred = wide - wide.mean(axes, keepdim=True).detach()  # the centred terms sum to 0, so its share would too
    return ((centred * centred).sum(axes, keepdim) / count).to(x.dtype)


def _std(x: Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
    """As in PyTorch, a flat row has exactly 0, and no gradient."""
    shifted = _widened(x) - _widened(x).detach().amax(_axes(x, dim), keepdim=True) if x.numel() else x
    variance = _var(shifted, dim, correction=correction, keepdim=keepdim)
    return variance.where(variance != 0, 1).sqrt().where(variance != 0, 0).to(x.dtype)


def _var_mean(x: Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False) -> Any:
    return _var(x, dim, correction=correction, keepdim=keepdim), _mean(x, dim, keepdim)


def _split(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    return [aten.slice(x, dim, sum(sizes[:at]), sum(sizes[: at + 1])) for at in range(len(sizes))]


def _group_norm(x: Tensor, weight: Any, bias: Any, images: int, _: int, __: int, groups: int, eps: float) -> Any:
    grouped, shape = _widened(x).reshape(images, groups, -1), [-1] + [1] * (x.dim() - 2)
    centre, factor = grouped.mean(2, keepdim=True), (grouped.var(2, correction=0, keepdim=True) + eps).rsqrt()
    y = ((grouped - centre) * factor).reshape(x.shape)
    y = y if weight is None else y * weight.view(shape)
    return (y if bias is None else y + bias.view(shape)).to(x.dtype), centre.squeeze(2), factor.squeeze(2)


def _with_index(find: Callable[..., Tensor], x: Tensor, dim: int, keepdim: bool = False) -> Any:
    if not x.is_floating_point() or not x.dim():
        return NotImplemented
    index = find(x, dim, keepdim=True)
    return (x.gather(dim, index), index) if keepdim else (x.gather(dim, index).squeeze(dim), index.squeeze(dim))


def _entropy(p: Tensor, target: Tensor, weight: Any = None, reduction: int = 1) -> Any:
    """A kernel has each element's loss, to which the weight and the reduction are then applied."""
    if weight is None and reduction == 0:
        return NotImplemented
    return _reduced(aten.binary_cross_entropy(p, target, None, 0), weight, reduction)


def _entropy_of_logits(x: Tensor, target: Tensor, weight: Any = None, positive: Any = None, reduction: int = 1) -> Any:
    if weight is None and positive is None and reduction == 0:
        return NotImplemented
    loss = _ENTROPY_OF_LOGITS(x, target, None, None, 0)
    if positive is not None:
        loss = (loss - (positive - 1) * target * torch.nn.functional.logsigmoid(x)).to(loss.dtype)
    return _reduced(loss, weight, reduction)


def _reduced(loss: Tensor, weight: Tensor | None, reduction: int) -> Tensor:
    loss = loss if weight is None else loss * weight
    return loss if reduction == 0 else loss.mean() if reduction == 1 else loss.sum()


@cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """Ours are for operations that PyTorch does not take apart, or not into others that autograd knows."""
    by_pytorch = [*(getattr(aten, name) for name in _BY_PYTORCH), aten._native_batch_norm_legit.no_stats]
    return dict(get_decompositions(by_pytorch)) | {
        aten.mean.default: _mean,
        aten.mean.dim: _mean,
        aten.var.correction: _var,
        aten.var_mean.correction: _var_mean,
        aten.std.correction: _std,
        aten.stack.default: lambda parts, dim=0: torch.cat([x.unsqueeze(dim) for x in parts], dim),
        aten.unbind.int: lambda x, dim=0: [x.select(dim, at) for at in range(x.shape[dim])],
        aten.split_with_sizes.default: _split,
        aten.split.Tensor: lambda x, size, dim=0: _split(x, [size] * max(1, -(-x.shape[dim] // size)), dim),
        aten.native_group_norm.default: _group_norm,
        aten.max.dim: lambda *args: _with_index(torch.argmax, *args),
        aten.min.dim: lambda *args: _with_index(torch.argmin, *args),
        aten.max.default: lambda x: x.amax(),
        aten.min.default: lambda x: x.amin(),
        aten.hardswish.default: lambda x: x * aten.hardsigmoid(x),
        aten.floor_divide.default: lambda a, b: torch.div(a, b, rounding_mode="floor"),
        aten.binary_cross_entropy.default: _entropy,
        _ENTROPY_OF_LOGITS: _entropy_of_logits,
        _HIDDEN_ENTROPY: lambda x, target: _ENTROPY_OF_LOGITS(x, target, None, None, 0),
    }
