"""Decide whether a kernel serves a call of the drop-in, and on which backend. Any other call goes to PyTorch."""

import logging
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec

import numpy as np
import torch
from torch import Tensor

from veritune.errors import ToolchainError
from veritune.torch import arguments, calls, kernels, path, private
from veritune.torch.kernels import Backend
from veritune.torch.tracing import fx_leaf

Arguments = ParamSpec("Arguments")
REFUSED = "PyTorch refuses these arguments"
_for_cpu_tensors = Backend()


def use_backend(backend: str, chip: str | None = None) -> None:
    """Run the drop-in's losses of CPU tensors on `backend` from now on, as on "ascend-sim" to try a chip's kernels."""
    global _for_cpu_tensors
    kernels.target_of(Backend(backend, chip))
    _for_cpu_tensors = Backend(backend, chip)


def backend_of(tensor: Tensor) -> Backend:
    return _for_cpu_tensors if tensor.is_cpu else Backend("ascend")


def drop_in(
    fallback: Callable[..., Tensor], scripted: Callable[..., Tensor] | None = None
) -> Callable[[Callable[Arguments, Tensor | str]], Callable[Arguments, Tensor]]:
    """Decorate a loss that returns its result, or why no kernel serves the call, which then goes to `fallback`.

    That is taken now, since a user may later put our function in its place. TorchScript gets it too, or `scripted`.
    """

    def decorate(function: Callable[Arguments, Tensor | str]) -> Callable[Arguments, Tensor]:
        name = function.__name__

        @fx_leaf
        @wraps(function)
        def loss(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tensor:
            result = function(*args, **kwargs)
            if not isinstance(result, str):
                return result
            calls.record(name, result)
            return fallback(*args, **kwargs)

        private.script_as(loss, scripted or fallback)
        return loss

    return decorate


def why_not(logits: Tensor, *constants: Tensor | None) -> str | None:
    """Say why no kernel serves these tensors, or return None. Only the first may need a gradient."""
    if private.is_transformed():
        return path.TRANSFORMED
    if torch.jit.is_tracing():
        return "torch.jit.trace is at work"
    for tensor in (logits, *constants):
        if tensor is None:
            continue
        if not private.is_plain(tensor):
            return f"a tensor is a {type(tensor).__name__}"
        if tensor.layout != torch.strided or tensor.is_nested:
            return "a tensor is sparse or nested"
        if tensor.device != logits.device:
            return "the tensors are on different devices"
        if tensor.dtype not in arguments.FLOATS and (tensor is logits or tensor.dtype != torch.int64):
            return f"no kernel reads {tensor.dtype}"
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in constants):
        return arguments.LEARNED
    if logits.numel() == 0:
        return "the batch is empty"
    return None if logits.is_cpu else _why_not_on(logits.device.type, logits.device.index)


def number(value: Any) -> float | None:
    """Return a Python or NumPy number, or a 0-d tensor that is not being learned, as a float."""
    if isinstance(value, Tensor):
        is_constant = value.dim() == 0 and not value.requires_grad and not private.is_recorded(value)
        return float(value) if is_constant and not private.is_transformed() else None
    return float(value) if isinstance(value, (int, float, np.integer, np.floating)) else None


@private.run_while_compiling
def _why_not_on(device: str, index: int) -> str | None:
    return _why_no_card(index) if device == "npu" else f"no kernel runs on {device}"


@cache
def _why_no_card(index: int) -> str | None:
    try:
        kernels.target_of(Backend("ascend"), index)
    except ToolchainError as error:
        logging.getLogger("veritune").warning("losses on npu:%d go to PyTorch: %s", index, error)
        return str(error)
    return None
