"""`veritune.torch.fuse`."""

import functools
import inspect
from typing import Any

import torch

from veritune.errors import InputError
from veritune.torch import kernels
from veritune.torch.fusing.owner import Owner


def fuse(function_or_module: Any = None, *, backend: str = "cpu", chip: str | None = None, strict: bool = False) -> Any:
    """Return the function or the module, with verified kernels for its forward and backward passes.

    What has no kernel runs in PyTorch with one warning, or with `strict` raises `InputError`. The result's `domains`
    maps each kernel's op, which `veritune tune` takes, to the inputs that it was checked on.
    """
    chosen = kernels.Backend(backend, chip)
    kernels.target_of(chosen)
    if function_or_module is None:
        return functools.partial(fuse, backend=backend, chip=chip, strict=strict)
    if not callable(function_or_module) or inspect.isclass(function_or_module):
        raise InputError(f"fuse takes a function, or an instance of a module, not {function_or_module!r}")
    from veritune.torch.fusing import fused  # PyTorch's compiler takes seconds to import

    if isinstance(function_or_module, torch.nn.Module):
        return fused.fuse_module(function_or_module, chosen, strict)
    named = getattr(function_or_module, "func", function_or_module)  # a partial has no name of its own
    name = getattr(named, "__name__", type(named).__name__)
    return fused.fuse_function(function_or_module, Owner(name, chosen, strict))
