"""Turn a graph that Dynamo has captured into a function that calls kernels, or find why PyTorch must run it."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.passes.split_module import split_module

from veritune.aten import tracing
from veritune.aten.nodes import described, name_of
from veritune.torch import private
from veritune.torch.fusing import dynamo, owner
from veritune.torch.fusing.assembly import assemble
from veritune.torch.fusing.graph import FusedGraph
from veritune.torch.fusing.owner import FallBackError, Owner
from veritune.torch.fusing.partition import Partition

_OPERATORS = {"add", "sub", "mul", "div", "truediv", "neg", "lt", "le", "gt", "ge", "iadd", "isub", "imul", "itruediv"}
_WRITING = {"setitem", "iadd", "isub", "imul", "itruediv", "ipow"}
_FOR_AUTOGRAD = {"register_hook", "retain_grad", "grad", "backward", "requires_grad_", "detach_", "set_", "_set_data"}
_FOR_AUTOGRAD |= {"_enter_inference_mode"}
_MOST_NAMED = 4  # operations in one reason


def compiled(captured: fx.GraphModule, of: Owner, parameters: Sequence[str]) -> Callable[..., Any]:
    """Return what to call in the graph's place. `parameters` are the names of the function's own."""
    try:
        return _with_kernels(captured, of, parameters)
    except Exception as error:
        why = owner.cause_of(error)

    def in_pytorch(*inputs: Any) -> Any:
        if why != owner.TOO_SMALL or "is_a_stage" not in captured.meta:
            of.record(why)
        return captured(*inputs)

    return in_pytorch


def _with_kernels(captured: fx.GraphModule, of: Owner, parameters: Sequence[str]) -> Callable[..., Any]:
    examples = dynamo.examples(captured)
    tensors = [x for x in examples if isinstance(x, Tensor)]
    if any(type(x).__name__ != "FakeTensor" for x in tensors):
        raise FallBackError("it takes a subclass of Tensor")
    dynamo.join_equal_sizes(examples)
    traced = tracing.trace(_Replay(captured).run, examples)
    unrepeatable = {node.meta["custom"]["user_node"]: node for node in traced.graph.nodes if _is_unrepeatable(node)}
    stages = _stages(captured.graph, unrepeatable)
    if len(set(stages.values())) > 1:
        return _in_stages(captured, stages, lambda stage: compiled(stage, of, parameters))
    for node in unrepeatable.values():
        raise FallBackError(f"{_described(node)} has no kernel")

    placeholders = traced.graph.find_nodes(op="placeholder")
    learned = [x for x, given in zip(placeholders, examples, strict=True) if _has_gradient(given)]
    partition = Partition(traced.graph, learned, of)
    reasons = dict.fromkeys(f"{_described(node)} {why}" for node, why in sorted(partition.left.items()))
    left = "; ".join(list(reasons)[:_MOST_NAMED])
    if not partition.clusters and left:
        raise FallBackError(left)
    results = [x for x in dynamo.example_results(captured) if isinstance(x, Tensor)]
    is_only_a_test = not any(x.is_floating_point() for x in results)  # such as a search for NaN before an `if`
    if not partition.clusters or (is_only_a_test and of.is_for_speed):
        raise FallBackError(owner.TOO_SMALL)
    changed = _changed_inputs(traced.graph, bool(learned))
    if dynamo.overlap([*results, *tensors], [True] * len(results)):
        raise FallBackError("a result shares its memory with an input, or with another result")
    names = [_label(node.name, parameters) for node in captured.graph.find_nodes(op="placeholder")]
    fused = assemble(traced, partition, dict(zip(placeholders, names, strict=True)))
    return FusedGraph(captured, fused, of, [node in changed for node in placeholders], left)


class _Replay(fx.Interpreter):
    """Runs a captured graph for a trace, and raises if that would lose something.

    A trace has no modes, so what is computed under `no_grad` is detached instead. Dynamo makes an argument of a Python
    number that has changed. Unless that is a plain operand, it is fixed again.
    """

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.has_gradients = self.had_gradients = torch.is_grad_enabled()
        self.tracked = {dynamo.memory_of(x) for x in map(dynamo.example, module.graph.nodes) if _has_gradient(x)}
        for node in module.graph.nodes:  # a trace hands this on to the operations that the node becomes
            node.meta["custom"] = {**node.meta.get("custom", {}), "user_node": node.name, "user_function": _name(node)}

    def run_node(self, node: fx.Node) -> Any:
        if why := self._what_is_lost(node):
            raise FallBackError(f"{described(_name(node).strip('_'), node.meta.get('stack_trace'))} {why}")
        if node.op == "output" and self.has_gradients != self.had_gradients:
            raise FallBackError("it leaves gradients turned off")
        if node.target is dynamo.set_grad_enabled:
            self.has_gradients = bool(node.args[0])
            return None
        number = dynamo.example(node)
        is_an_operand = all(_name(x).strip("_") in _OPERATORS and node not in x.kwargs.values() for x in node.users)
        if isinstance(number, torch.SymFloat) and number.node.has_hint() and not is_an_operand:
            return float(number)  # reading it adds a guard
        result = super().run_node(node)
        is_cut = self.had_gradients and not self.has_gradients and node.op.startswith("call")
        return private.map_tensors(Tensor.detach, result) if is_cut else result

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return tracing.as_eager(target)(*args, **kwargs)

    def _what_is_lost(self, node: fx.Node) -> str:
        name, first = _name(node), dynamo.example(node.args[0]) if node.args else None
        if node.target is dynamo.set_grad_enabled and first and not self.had_gradients:
            return "turns gradients on"
        if dynamo.holds_a_graph(node.target) or name in _FOR_AUTOGRAD:
            return "changes what autograd does"
        writes = name in _WRITING or name.endswith("_") or node.kwargs.get("inplace")
        if writes and isinstance(first, Tensor) and dynamo.memory_of(first) in self.tracked:
            return "" if self.has_gradients and first.requires_grad else "changes a tensor behind autograd's back"
        return ""


def _is_unrepeatable(node: fx.Node) -> bool:
    return tracing.is_foreign(node) or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _stages(graph: fx.Graph, unrepeatable: Collection[str]) -> dict[fx.Node, int]:
    """Number the stretches of a graph that can each run as one operation.

    A check runs its stretch many times, so a random draw or a foreign op is a stretch of its own. A result ends its
    stretch before it is used, so that a hook on it sees all of its gradient.
    """
    results = {x for x in graph.output_node().all_input_nodes if _has_gradient(dynamo.example(x))}
    stages, stage, last = dict[fx.Node, int](), 0, None
    for node in graph.nodes:
        if node.op.startswith("call"):
            if isinstance(dynamo.example(node), Tensor) or node.name in unrepeatable:
                uses_a_result = any(x in results and stages.get(x) == stage for x in node.all_input_nodes)
                is_alone = last is not None and (node.name in unrepeatable or last.name in unrepeatable)
                stage += is_alone or (uses_a_result and _has_gradient(dynamo.example(node)))
                last = node
            stages[node] = stage
    return stages


def _in_stages(captured: fx.GraphModule, stages: dict[fx.Node, int], make: Callable[..., Any]) -> Callable[..., Any]:
    whole = split_module(captured, captured, lambda x: stages.get(x, 0), keep_original_order=True, tuple_return=True)
    for node in whole.graph.find_nodes(op="call_module"):
        stage: Any = whole.get_submodule(str(node.target))
        stage.meta["is_a_stage"] = True
        vars(whole)[str(node.target)] = make(stage)  # `forward` finds this before the submodule
    return whole.forward


def _changed_inputs(graph: fx.Graph, has_gradients: bool) -> list[Any]:
    """Return the inputs that a traced graph writes to. A backward kernel would read them again, too late."""
    writes = [node for node in graph.nodes if tracing.changes_an_argument(node)]
    for node in writes:
        if has_gradients or name_of(node) != "copy_" or node.all_input_nodes[0].op != "placeholder":
            raise FallBackError(f"{_described(node.all_input_nodes[-1])} changes an input in place")
    return [node.args[0] for node in writes]


def _has_gradient(x: Any) -> bool:
    return torch.is_grad_enabled() and isinstance(x, Tensor) and x.requires_grad


def _name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _described(node: fx.Node) -> str:
    """Name a traced node by the operation that the user called, and its line."""
    name = node.meta.get("custom", {}).get("user_function") or name_of(node)
    return described(name, node.meta.get("stack_trace"))


def _label(name: str, parameters: Sequence[str]) -> str:
    """Dynamo names an input after the way to it."""
    if (match := re.fullmatch(r"l_args_(\d+)_", name.lower())) and int(match[1]) < len(parameters):
        return parameters[int(match[1])]
    return re.sub(r"^.*(kwargs|parameters|buffers|cell_contents)_|^[lgLG]_", "", name).strip("_") or name
