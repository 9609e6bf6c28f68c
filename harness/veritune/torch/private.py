"""What we use of PyTorch beyond its documented interface. Read this first when a new PyTorch breaks something.

The rest is its tracing, in `aten/` and `fusing/dynamo.py`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from veritune.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])
WeightedLoss = torch.nn.modules.loss._WeightedLoss
no_torch_function: Any = torch._C._disabled_torch_function_impl
_SPARE_KEY = "TESTING_ONLY_GenericWrapper"  # it comes before autograd's
_libraries = {namespace: torch.library.Library(namespace, "IMPL", _SPARE_KEY) for namespace in ("_", "aten")}


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode autodiff is at work. Neither can see into a kernel."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_batched(upstream: Tensor) -> bool:
    """Whether this is several upstream gradients at once, as a vectorised Jacobian sends."""
    return torch._C._functorch.is_legacy_batchedtensor(upstream) or is_transformed()


def is_plain(tensor: Tensor) -> bool:
    """Whether the tensor is just its memory. Any other subclass gives its own meaning to each op."""
    kind = type(tensor)
    return kind is Tensor or kind is torch.nn.Parameter or kind.__module__.startswith("torch_npu")


def is_recorded(tensor: Tensor) -> bool:
    """Whether something follows each op on the tensor, and would miss a kernel that is called directly."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    return not is_plain(tensor) or torch._C._len_torch_dispatch_stack() > 0


def without_memory(subclass: type[Tensor], like: Tensor, device: torch.device) -> Any:
    """Return a tensor that is laid out as `like`. Code that takes its memory without an op raises, and cannot crash."""
    layout, keys = (like.shape, like.stride(), like.storage_offset()), torch._C.DispatchKeySet(_memoryless_key())
    tensor = Tensor._make_wrapper_subclass(
        subclass, *layout, dtype=like.dtype, device=device, _extra_dispatch_keys=keys
    )
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    return tensor


@cache
def _memoryless_key() -> Any:
    """A spare dispatch key, which passes on every op but the one that `other.data = tensor` starts with."""

    def refuse(*_: Tensor) -> NoReturn:
        raise InputError("these logits have no memory to give to `data`: use patch(model, keep_logits=True)")

    _libraries["_"].fallback(torch.library.fallthrough_kernel)
    _libraries["aten"].impl("_has_compatible_shallow_copy_type", refuse)
    return torch._C._parse_dispatch_key(_SPARE_KEY)


def saves_through_hooks() -> bool:
    """Whether checkpointing or offloading decides what is held until backward."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def run_while_compiling(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without the seconds that importing the compiler takes."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def script_as(function: Callable[..., Any], scripted: Callable[..., Any]) -> None:
    """Have `torch.jit.script` compile `scripted` wherever it meets `function`."""
    vars(function)["__prepare_scriptable__"] = lambda: scripted


def map_tensors(function: Callable[[Tensor], Tensor], nested: Any) -> Any:
    return torch.utils._pytree.tree_map_only(Tensor, function, nested)
