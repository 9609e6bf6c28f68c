"""Register ops as `torch.ops.veritune.NAME`. Not by `custom_op`, whose checks take a tenth of a training step."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from veritune.errors import InputError

_Function = Callable[..., Any]
_library = torch.library.Library("veritune", "FRAGMENT")


def _no_derivative(*_: Any) -> NoReturn:
    raise InputError("this op is a backward pass, and has no second derivative")


def define(
    schema: str, run: _Function, fake: _Function, derivative: _Function = _no_derivative, remember: Any = None
) -> Any:
    """An op that compilers see as one step. `fake` gives its results' shapes and types."""
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"veritune::{name}", fake, lib=_library)
    torch.library.register_autograd(f"veritune::{name}", derivative, setup_context=remember, lib=_library)
    return getattr(torch.ops.veritune, name).default
