"""What we use of PyTorch beyond its documented interface. Read this first when a new PyTorch breaks something.

The rest is its tracing, in `aten/`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., Any])
WeightedLoss = torch.nn.modules.loss._WeightedLoss
no_torch_function: Any = torch._C._disabled_torch_function_impl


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
    no_kernels: Any = torch._C._parse_dispatch_key("CustomRNGKeyId")  # `other.data = tensor` takes this key along
    layout = like.shape, like.stride(), like.storage_offset()
    tensor = Tensor._make_wrapper_subclass(
        subclass, *layout, dtype=like.dtype, device=device, _extra_dispatch_keys=torch._C.DispatchKeySet(no_kernels)
    )
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    return tensor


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


set_grad_enabled = torch._C._set_grad_enabled  # what Dynamo makes of `no_grad`


def holds_a_graph(target: Any) -> bool:
    """Whether a node of Dynamo's calls a graph, as a custom autograd function, a checkpoint and `cond` do."""
    return isinstance(target, torch._ops.HigherOrderOperator)


def changes_an_argument(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable


def most_traces(count: int) -> AbstractContextManager[Any]:
    return torch._dynamo.config.patch(recompile_limit=count)


def capture_errors() -> tuple[type[Exception], ...]:
    """What Dynamo raises of a function that it cannot capture. A fault of our own comes as another error."""
    errors = torch._dynamo.exc
    return errors.Unsupported, errors.UserError, errors.TorchRuntimeError, errors.FailOnRecompileLimitHit


def call_as_a_graph(wrap: Callable[..., Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """While Dynamo traces: have it capture `function` as a graph of its own, and leave a call of `wrap(graph)`."""
    return torch.ops.higher_order.dynamo_bypassing_wrapper(wrap, function, *args, **kwargs)


@contextmanager
def unobserved() -> Iterator[None]:
    """Hide what follows from whoever is tracing."""
    with torch.utils._python_dispatch._disable_current_modes(), torch._guards.tracing(None):
        yield


def whole_number(expression: Any, values: Mapping[Any, Any]) -> Any:
    """A size that is a SymPy expression, for values that may be symbolic themselves."""
    from torch.utils._sympy import interp, reference

    return interp.sympy_interp(reference.PythonReferenceAnalysis, dict(values), expression)


def map_tensors(function: Callable[[Tensor], Tensor], nested: Any) -> Any:
    return torch.utils._pytree.tree_map_only(Tensor, function, nested)
