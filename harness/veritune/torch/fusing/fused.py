"""The function or module that `fuse` returns. Dynamo's guards decide when what was traced no longer holds."""

import copy
import functools
import inspect
import itertools
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from veritune.aten.nodes import origin_in
from veritune.torch import private
from veritune.torch.fusing import capture, dynamo, owner
from veritune.torch.fusing.owner import Owner
from veritune.torch.kernels import Backend

_serial_numbers = itertools.count()


class _FusedFunction:
    """`named` has the signature that the user knows."""

    def __init__(self, function: Callable[..., Any], named: Callable[..., Any], of: Owner) -> None:
        self.function, self.owner = function, of
        self._break = ""  # why the function is no single graph
        self._slower: set[tuple[int, bool]] = set()  # kinds of call for which no kernel wins, so that they skip Dynamo
        self._parameters: list[str] = []
        with suppress(ValueError):  # PyTorch's own functions have no signature
            self._parameters = list(inspect.signature(named).parameters)
        call = _with_its_own_code(function)
        self._whole = torch.compile(call, backend=self._backend, fullgraph=True)
        self._in_pieces = torch.compile(call, backend=self._backend)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if private.is_transformed() or torch.jit.is_tracing():
            self.owner.record("a transform of torch.func, or a trace, cannot see into a kernel")
            return self.function(*args, **kwargs)
        if not self.owner.is_for_speed or not (sizes := _sizes([*args, *kwargs.values()])):
            return self._captured(args, kwargs)
        kind, counts = (owner.size_class(sizes), torch.is_grad_enabled()), self.owner.counts
        if max(sizes) <= owner.LEAST_ELEMENTS or kind in self._slower:
            self.owner.record(owner.SLOWER if kind in self._slower else owner.TOO_SMALL)
            return self.function(*args, **kwargs)
        won, lost = counts[""], counts[owner.SLOWER]
        results = self._captured(args, kwargs)
        if counts[""] == won and counts[owner.SLOWER] > lost:
            self._slower.add(kind)
        return results

    def _captured(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        why = self._break
        if not why:
            try:
                with dynamo.capturing(in_pieces=False):
                    return self._whole(*args, **kwargs)
            except dynamo.CaptureError as error:
                why = _why_not_captured(error)
        # If the fault is the caller's, this raises PyTorch's own error.
        with dynamo.capturing(in_pieces=True):
            results = (self.function if self.owner.strict else self._in_pieces)(*args, **kwargs)
        self.owner.record(why)
        self._break = why
        return results

    def compile(self, captured: fx.GraphModule) -> Callable[..., Any]:
        return capture.compiled(captured, self.owner, self._parameters)

    def _backend(self, captured: fx.GraphModule, _: object) -> Callable[..., Any]:
        dynamo.guard_methods()
        return self.compile(captured)


def _sizes(arguments: list[Any]) -> list[int]:
    """Return the size of each tensor of a call, with a module's parameters."""
    parameters = [x for module in arguments if isinstance(module, torch.nn.Module) for x in module.parameters()]
    return [x.numel() for x in tree_leaves(arguments) + parameters if isinstance(x, Tensor)]


def _with_its_own_code(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function, so that Dynamo guards its code, and keeps its traces apart from those of any other."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    code = call.__code__.replace(co_name=f"fused_{next(_serial_numbers)}")
    return FunctionType(code, call.__globals__, closure=call.__closure__)


def _why_not_captured(error: Exception) -> str:
    origin = origin_in("".join(traceback.format_list(getattr(error, "real_stack", None) or [])))
    cause = str(error).strip().partition("\n")[0].partition(" (unhinted")[0].rstrip(".")
    if cause.lower().startswith(("data-dependent branching", "could not guard on data-dependent")):
        cause = "a branch on a tensor's value"
    return f"PyTorch cannot trace it in one piece{f' at {origin}' if origin else ''} ({cause})"


def fuse_function(function: Callable[..., Any], of: Owner, named: Any = None) -> Callable[..., Any]:
    fused = _FusedFunction(function, named or function, of)

    def in_their_graph(captured: Any) -> Callable[..., Any]:
        """Their compiler has captured the function, with guards of its own, and now traces or runs it."""
        if not isinstance(captured, fx.GraphModule):  # it could not, and has broken its graph here
            return fused
        if "veritune" not in captured.meta:
            with dynamo.unobserved():
                captured.meta["veritune"] = fused.compile(captured)
        return captured.meta["veritune"]

    @functools.wraps(named or function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return dynamo.call_as_a_graph(
                in_their_graph, lambda *given, **named: function(*given, **named), *args, **kwargs
            )
        return fused(*args, **kwargs)

    vars(call)["domains"] = of.domains
    return call


def fuse_module(module: torch.nn.Module, backend: Backend, strict: bool) -> torch.nn.Module:
    """Return a module that shares all of this one's state, so that each sees what is done to the other."""
    plain, of = type(module), Owner(type(module).__name__, backend, strict)
    is_usual = plain.__call__ is torch.nn.Module.__call__ and "forward" not in vars(module)
    entry = "forward" if is_usual else "__call__"

    def unfused(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        return getattr(plain, entry)(self, *args, **kwargs)

    method = fuse_function(unfused, of, getattr(plain, entry))

    def reduce(self: torch.nn.Module, _: int) -> tuple[Any, ...]:
        return fuse_module, (copy.copy(_as(plain, self)), backend, strict)

    members = {entry: method, "__reduce_ex__": reduce, "domains": of.domains}
    return _as(type(plain.__name__, (plain,), members), module)


def _as(kind: type, module: torch.nn.Module) -> torch.nn.Module:
    other: torch.nn.Module = object.__new__(kind)
    object.__setattr__(other, "__dict__", vars(module))
    return other
