"""What `fuse` uses of Dynamo, PyTorch's graph capture, beyond its documented interface."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import compress
from types import MethodDescriptorType, WrapperDescriptorType
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo import config, exc, guards, symbolic_convert, variables

_MOST_TRACES = 64  # of one function
_SETTINGS = {"recompile_limit": _MOST_TRACES, "skip_nnmodule_hook_guards": False}
_IN_PIECES = _SETTINGS | {"suppress_errors": True, "capture_dynamic_output_shape_ops": True}
_CONFIGURE = config._make_closure_patcher(**_SETTINGS), config._make_closure_patcher(**_IN_PIECES)
_is_capturing = ContextVar("is_capturing", default=False)
CaptureError = exc.TorchDynamoException, exc.FailOnRecompileLimitHit
set_grad_enabled = torch._C._set_grad_enabled  # what Dynamo makes of `no_grad`


@contextmanager
def capturing(in_pieces: bool) -> Iterator[None]:
    """Configure Dynamo for a call of a fused function. In pieces, it runs whatever it cannot capture."""
    token, restore = _is_capturing.set(True), _CONFIGURE[in_pieces]()
    try:
        yield
    finally:
        restore()
        _is_capturing.reset(token)


def guard_methods() -> None:
    """Have Dynamo trace again when a value such as `Tensor.sigmoid` changes, which by itself it does not."""
    output = symbolic_convert.InstructionTranslator.current_tx().output
    for source, variable in list(output.variable_tracker_cache.items()):
        if any(isinstance(x, MethodDescriptorType | WrapperDescriptorType) for x in vars(variable).values()):
            guards.install_guard(source.make_guard(guards.GuardBuilder.ID_MATCH))


def _knowing_ranges(tolist: Callable[..., Any]) -> Callable[..., Any]:
    """Make `torch.arange(2, 5).tolist()`, a usual way to name axes, a constant. Dynamo would break its graph there."""

    @functools.wraps(tolist)
    def method(self: Any, *args: Any) -> Any:
        node = self.as_proxy().node
        is_range = node.target is torch.arange and all(type(x) is int for x in node.args) and not node.kwargs
        if _is_capturing.get() and is_range and not node.users:
            numbers = [variables.ConstantVariable.create(x) for x in range(*node.args)]
            return variables.ListVariable(numbers, mutation_type=variables.base.ValueMutationNew())
        return tolist(self, *args)

    return method


variables.TensorVariable.method_tolist = _knowing_ranges(variables.TensorVariable.method_tolist)  # type: ignore[method-assign]


def example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else node


def examples(captured: fx.GraphModule) -> list[Any]:
    return [example(node) for node in captured.graph.find_nodes(op="placeholder")]


def join_equal_sizes(inputs: Sequence[Any]) -> None:
    """Give one symbol to the varying sizes that are equal in this call. Comparing them does that, and adds a guard."""
    first: dict[int, Any] = {}
    for size in (size for x in inputs if isinstance(x, Tensor) for size in x.shape):
        if isinstance(size, torch.SymInt) and size.node.has_hint():
            bool(size == first.setdefault(size.node.hint, size))


def example_results(captured: fx.GraphModule) -> list[Any]:
    return [example(node) for node in captured.graph.output_node().args[0]]  # type: ignore[union-attr]


def memory_of(x: Tensor) -> int:
    """Return a number that is the same for all views of a tensor, also of a fake one."""
    return x.untyped_storage()._cdata


def overlap(tensors: Sequence[Tensor], chosen: Sequence[bool]) -> bool:
    """Whether one of the `chosen` tensors shares its memory with any other."""
    counts = Counter(map(memory_of, tensors))
    return any(counts[memory_of(x)] > 1 for x in compress(tensors, chosen))


def holds_a_graph(target: Any) -> bool:
    """Whether a node of Dynamo's calls a graph, as a custom autograd function, a checkpoint and `cond` do."""
    return isinstance(target, torch._ops.HigherOrderOperator)


def call_as_a_graph(wrap: Callable[..., Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """While Dynamo traces: have it capture `function` as a graph of its own, and leave a call of `wrap(graph)`."""
    return torch.ops.higher_order.dynamo_bypassing_wrapper(wrap, function, *args, **kwargs)


@contextmanager
def unobserved() -> Iterator[None]:
    """Hide what follows from whoever is tracing."""
    with torch.utils._python_dispatch._disable_current_modes(), torch._guards.tracing(None):
        yield
