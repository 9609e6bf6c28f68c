"""Turn a graph that Dynamo has captured into a function that calls kernels."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

from veritune.aten import tracing
from veritune.aten.nodes import FLOATS, name_of
from veritune.support.files import PACKAGE
from veritune.torch import calls, kernels, private
from veritune.torch.fusing.assembly import assemble
from veritune.torch.fusing.partition import Partition
from veritune.torch.fusing.region import NoKernelError, Owner

_ARITHMETIC = {
    *("add", "sub", "mul", "div", "truediv", "neg", "lt", "le", "gt", "ge", "iadd", "isub", "imul", "itruediv")
}
_NOT_THE_USERS = (str(Path(torch.__file__).parent), str(PACKAGE))


def compiled(captured: fx.GraphModule, owner: Owner, parameters: Sequence[str]) -> Callable[..., Any]:
    """`parameters` are the names of the function's own."""
    placeholders = captured.graph.find_nodes(op="placeholder")
    examples = [node.meta["example_value"] for node in placeholders]
    whole_why, left_why, fused = _why_not(captured, examples), "", captured
    if not whole_why:
        traced = tracing.trace(_Replay(captured).run, examples)
        whole_why = _why_not_traced(traced, examples)
    if not whole_why:
        is_cpu = owner.backend.name == "cpu"
        partition = Partition(traced.graph, ["cpu", "npu"] if owner.backend.name == "ascend" else ["cpu"])
        names = [_label(node.name, parameters) for node in placeholders]
        labels = dict(zip(traced.graph.find_nodes(op="placeholder"), names, strict=True))
        types = (*FLOATS, torch.int32, torch.int64) if is_cpu else kernels.float_types(owner.backend)
        fused = assemble(traced, partition, owner, labels, types) if partition.groups else captured
        left_why = _lacking(partition.left) if partition.left else ""

    def run(*inputs: Any) -> Any:
        nonlocal whole_why
        if why := whole_why or left_why:
            owner.complain(why)
        if not whole_why and fused is not captured:
            try:
                # The casts that autocast made are in the graph.
                with torch.autocast("cpu", enabled=False) if torch.is_autocast_enabled("cpu") else nullcontext():
                    results = fused.forward(*inputs)
                if not any(private.is_recorded(x) for x in inputs if isinstance(x, Tensor)):  # else its ops count
                    calls.record(owner.name)
                return results
            except NoKernelError as error:
                why, whole_why = str(error), str(error) if error.lasting else ""
            results = captured(*inputs)  # where a value is out of range, this raises PyTorch's own error
            owner.complain(why)
            return results
        if not why:
            calls.record(owner.name, "it computes nothing on rows")
        return captured(*inputs)

    return run


def place(trace: str) -> str:
    """The innermost line of a stack trace that is the user's."""
    lines = [(file, line) for file, line in re.findall(r'File "(.+?)", line (\d+)', trace)]
    own = [f" at {file}:{line}" for file, line in lines if not file.startswith(_NOT_THE_USERS)]
    return own[-1] if own else ""


class _Replay(fx.Interpreter):
    """A trace has no modes, so what is computed under `no_grad` is detached instead.

    Dynamo makes an argument of a Python number that has changed. Unless that is a plain operand, it is fixed again.
    """

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.has_gradients = self.had_gradients = torch.is_grad_enabled()

    def run_node(self, node: fx.Node) -> Any:
        if node.target is private.set_grad_enabled:
            self.has_gradients = bool(node.args[0])
            return None
        number = node.meta.get("example_value")
        if isinstance(number, torch.SymFloat) and number.node.has_hint() and not _is_an_operand(node):
            return float(number)  # reading it adds a guard
        result = super().run_node(node)
        is_cut = self.had_gradients and not self.has_gradients and node.op.startswith("call")
        return private.map_tensors(Tensor.detach, result) if is_cut else result


def _is_an_operand(node: fx.Node) -> bool:
    names = (str(getattr(user.target, "__name__", user.target)).strip("_") for user in node.users)
    return all(name in _ARITHMETIC for name in names) and all(node not in user.kwargs.values() for user in node.users)


def _why_not(captured: fx.GraphModule, examples: Sequence[Any]) -> str:
    """Why a trace of ATen operations would lose something, if it would."""
    if any(type(x).__name__ != "FakeTensor" for x in examples if isinstance(x, Tensor)):
        return "it takes a subclass of Tensor"
    grad_enabled = torch.is_grad_enabled()
    for node in captured.graph.nodes:
        where = place(node.meta.get("stack_trace") or "")
        name = str(getattr(node.target, "__name__", node.target))
        if node.target is private.set_grad_enabled:
            grad_enabled = node.args[0]
            if grad_enabled and not torch.is_grad_enabled():
                return f"it turns gradients on{where}"
        elif private.holds_a_graph(node.target) or name in ("register_hook", "grad", "requires_grad_", "backward"):
            return f"`{name}`{where} has no kernel"
        elif not grad_enabled and torch.is_grad_enabled() and _writes(name) and _has_gradient(node.args[0]):
            return f"`{name}`{where} changes a tensor behind autograd's back"
    return "" if grad_enabled == torch.is_grad_enabled() else "it leaves gradients turned off"


def _writes(name: str) -> bool:
    return name.endswith("_") or name in ("setitem", "iadd", "isub", "imul", "itruediv")


def _has_gradient(node: Any) -> bool:
    return isinstance(node, fx.Node) and getattr(node.meta.get("example_value"), "requires_grad", False)


def _why_not_traced(traced: fx.GraphModule, examples: Sequence[Any]) -> str:
    """A kernel's backward pass reads its inputs again, and a kernel may run earlier or later than its operations."""
    has_gradients = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in examples)
    for node in traced.graph.nodes:
        if private.changes_an_argument(node.target):
            is_to_an_input = name_of(node) == "copy_" and node.all_input_nodes[0].op == "placeholder"
            if has_gradients or not is_to_an_input:
                return f"it changes a tensor in place{place(node.all_input_nodes[-1].meta.get('stack_trace') or '')}"
    return ""


def _lacking(nodes: Sequence[fx.Node]) -> str:
    found: Mapping[str, None] = dict.fromkeys(f"`{name_of(x)}`{place(x.meta.get('stack_trace') or '')}" for x in nodes)
    first, *others = found
    return f"{first} has no kernel" + (f", nor has {', nor '.join(others[:3])}" if others else "")


def _label(name: str, parameters: Sequence[str]) -> str:
    """Dynamo names an input after the way to it."""
    if (match := re.fullmatch(r"l_args_(\d+)_", name)) and int(match[1]) < len(parameters):
        return parameters[int(match[1])]
    return re.sub(r"^.*(kwargs|parameters|buffers|cell_contents)_|^[lg]_", "", name).strip("_") or name
