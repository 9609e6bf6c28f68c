"""Give PyTorch's operations rounding errors, to find how far a right result may be from PyTorch's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_ERROR = 2.0**-17  # 128 roundings, or about the 1e-5 of its terms that a stated scale allows
_FLUSHED = 2.0**-122
_EXACT = {
    *("_unsafe_view", "cat", "stack", "clone", "index", "index_put", "scatter", "_to_copy", "copy", "fill", "zero"),
    *("select_backward", "slice_backward", "gather", "scatter_add", "masked_fill", "where", "neg", "abs", "sgn"),
    *("sign", "floor", "ceil", "trunc", "round", "maximum", "minimum", "max", "min", "amax", "amin", "clamp"),
    *("clamp_min", "clamp_max", "relu", "threshold_backward", "hardtanh", "hardtanh_backward", "flip", "index_select"),
}
_EXACT_IF_SHORT = {"add", "sub", "rsub", "mul", "div", "sum"}
_EXACT_IF_SHORT_IN_PYTORCH = {*_EXACT_IF_SHORT, "mean", "log2", "pow", "prod", "sqrt"}
_SUMMING = {"sum", "mean", "var", "std", "var_mean", "native_layer_norm", "native_group_norm", "native_batch_norm"}
_SHORTER = {torch.float64: torch.float32, torch.float32: torch.bfloat16}
# The size of the terms that cancel inside an operation. The last is only for PyTorch's own error in float64.
_TERMS: dict[str, Callable[..., Tensor | float]] = {
    "_log_softmax": lambda *_: 1.0,
    "logsumexp": lambda *_: 1.0,
    "glu_backward": lambda upstream, x, _: upstream.abs().max() * x.abs().max(),
    "hardsigmoid": lambda x: x.abs() < 3,
    "binary_cross_entropy_with_logits": lambda x, target, *_: x.abs() * (1e-9 + (target * (1 - target)).abs()),
}


def effects(compute: Callable[[], list[np.ndarray]], probes: int, seed: int) -> list[np.ndarray]:
    """Return the most that each result moves in some probes. With a `seed` of 0, all rows get the same errors.

    Each probe is repeated with the opposite errors, so that it crosses a threshold on either side.
    """
    exact = compute()
    changes = [np.zeros_like(value) for value in exact]
    for probe in range(2 * probes):
        with RoundingErrors(np.random.default_rng([probes, probe // 2, seed]), (-1) ** probe, by_row=bool(seed)):
            moved = compute()
        for change, before, after in zip(changes, exact, moved, strict=True):
            np.fmax(change, np.nan_to_num(np.abs(after - before), posinf=0), out=change)
    return changes


class RoundingErrors(TorchDispatchMode):
    """Adds an error to the result of each inexact operation, forward and backward.

    Float64 stands for a kernel's arithmetic. Any other type is PyTorch's own, where an overflow is an error too.
    """

    def __init__(self, rng: np.random.Generator, sign: int, by_row: bool = False) -> None:
        super().__init__()
        self.rng, self.sign, self.by_row = rng, sign, by_row

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__.removesuffix("_")
        tensors = [arg for arg in args if isinstance(arg, Tensor) and arg.is_floating_point()]
        is_exact = name in _EXACT and not (name == "_to_copy" and torch._C._current_graph_task_id() >= 0)  # in backward
        if is_exact or op.is_view or not tensors or name.endswith("_like") or name.startswith("new_"):
            return op(*args, **kwargs or {})
        is_kernels = tensors[0].dtype == torch.float64
        can_be_exact = name in (_EXACT_IF_SHORT if is_kernels else _EXACT_IF_SHORT_IN_PYTORCH)
        are_short = [_is_short(x) for x in tensors] if can_be_exact else []
        are_regular = [] if is_kernels else [x.isfinite() & (x != 0) for x in tensors]
        if name.removesuffix("_backward") in _SUMMING or name.endswith("_backward_data"):  # the terms may cancel
            args = [args[0] + self._errors(args[0].abs() * (args[0] % 1 != 0)), *args[1:]]
        result = op(*args, **kwargs or {})
        first = result[0] if isinstance(result, tuple) else result
        if not isinstance(first, Tensor) or not first.is_floating_point():
            return result
        is_regular, limits = _all(are_regular, first), torch.finfo(first.dtype)
        if not is_kernels:
            bounded = first.clamp(limits.min / 2, limits.max / 2)
            bounded = bounded.nan_to_num() if name.endswith("_backward") else bounded  # it overflowed inside
            first.copy_(torch.where(is_regular, bounded, first))
        size = first.abs() + is_regular * max(_FLUSHED / _ERROR, limits.smallest_normal)
        if name in _TERMS and first.dim():
            size = size + _TERMS[name](*args)
        if can_be_exact:
            size = size * ~(_all([_is_short(first), *are_short], first) | (first == 0))
        first.add_(self._errors(size.to(first.dtype)))
        if name in ("sigmoid", "_softmax") and not is_kernels:  # PyTorch refuses a probability beyond these
            first.clamp_(0, 1)
        return result

    def _errors(self, sizes: Tensor) -> Tensor:
        draws = self.rng.uniform(-1, 1, tuple(sizes.shape[0 if self.by_row else 1 :]))
        shares = (draws + np.copysign(0.5, draws)) * self.sign * max(_ERROR, 2 * torch.finfo(sizes.dtype).eps)
        return sizes.nan_to_num(posinf=0) * torch.as_tensor(shares, dtype=sizes.dtype, device=sizes.device)


def _is_short(x: Tensor) -> Tensor:
    """Whether a far narrower type holds each number, so that arithmetic on it need not round."""
    return x.to(_SHORTER.get(x.dtype, torch.float8_e4m3fn)).to(x.dtype) == x


def _all(conditions: Sequence[Tensor], like: Tensor) -> Tensor:
    """Join the conditions that line up with a result. Those on the operand of a reduction do not."""
    joined = torch.ones((), dtype=torch.bool, device=like.device)
    for condition in conditions:
        sizes = zip(reversed(condition.shape), reversed(like.shape), strict=False)
        if condition.dim() <= like.dim() and all(size in (1, wanted) for size, wanted in sizes):
            joined = joined & condition
    return joined
