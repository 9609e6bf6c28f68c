"""Decide whether a kernel serves a call of the drop-in, and on which backend. Any other call goes to PyTorch."""

import logging
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from veritune.errors import ToolchainError
from veritune.torch import arguments, calls, kernels, private
from veritune.torch.kernels import Backend
from veritune.torch.path import TRANSFORMED, NoKernelError, fx_leaf
from veritune.torch.private import Function

REFUSED = "PyTorch refuses these arguments"
_for_cpu_tensors = Backend()


def use_backend(backend: str, chip: str | None = None) -> None:
    """Run the drop-in's losses of CPU tensors on `backend` from now on, as on "ascend-sim" to try a chip's kernels."""
    global _for_cpu_tensors
    kernels.target_of(Backend(backend, chip))
    _for_cpu_tensors = Backend(backend, chip)


def backend_of(tensor: Tensor) -> Backend:
    return _for_cpu_tensors if tensor.is_cpu else Backend("ascend")


def drop_in(fallback: Callable[..., Tensor]) -> Callable[[Function], Function]:
    """Decorate a loss, so that a call for which it raises `NoKernelError` goes to `fallback`, as TorchScript does.

    That is taken now, since a user may later put our function in its place.
    """

    def decorate(function: Function) -> Function:
        name = function.__name__

        @fx_leaf
        @wraps(function)
        def loss(*args: Any, **kwargs: Any) -> Tensor:
            try:
                return function(*args, **kwargs)
            except NoKernelError as error:
                calls.record(name, error.args[0])
            return fallback(*args, **kwargs)

        private.script_as(loss, fallback)
        return cast(Function, loss)

    return decorate


def require_kernel(logits: Tensor, *constants: Tensor | None) -> None:
    """Raise `NoKernelError` unless kernels take these tensors. Only the first may need a gradient."""
    if private.is_transformed():
        raise NoKernelError(TRANSFORMED)
    if torch.jit.is_tracing():
        raise NoKernelError("torch.jit.trace is at work")
    for tensor in (logits, *constants):
        if tensor is None:
            continue
        if not private.is_plain(tensor):
            raise NoKernelError(f"a tensor is a {type(tensor).__name__}")
        if tensor.layout != torch.strided or tensor.is_nested:
            raise NoKernelError("a tensor is sparse or nested")
        if tensor.device != logits.device:
            raise NoKernelError("the tensors are on different devices")
        if tensor.dtype not in arguments.FLOATS and (tensor is logits or tensor.dtype != torch.int64):
            raise NoKernelError(f"no kernel reads {tensor.dtype}")
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in constants):
        raise NoKernelError(arguments.LEARNED)
    if logits.numel() == 0:
        raise NoKernelError("the batch is empty")
    if not logits.is_cpu and (why := _why_not_on(logits.device.type, logits.device.index)):
        raise NoKernelError(why)


def number(value: Any, name: str) -> float:
    """Return a Python or NumPy number, or a 0-d tensor that is not being learned, as a float."""
    is_constant = isinstance(value, (int, float, np.integer, np.floating))
    if isinstance(value, Tensor):
        is_constant = value.dim() == 0 and not value.requires_grad and not private.is_recorded(value)
    if not is_constant:
        raise NoKernelError(f"{name} is not a constant number")
    return float(value)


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
