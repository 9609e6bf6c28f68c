"""An op given as a plain PyTorch function, which is also its own reference."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from veritune.aten import reference, tracing
from veritune.aten.lifting import Lifter
from veritune.aten.nodes import described, name_of, origin_in, why_not_lifted
from veritune.aten.ops import Port, StepProgram, steps_op
from veritune.aten.shapes import ONE, Frame, Role, is_tensor, shape_of, size_of
from veritune.aten.steps import Step, as_step, in_order
from veritune.errors import InputError, unknown
from veritune.lang.graph import topological_order
from veritune.lang.operations import Extent
from veritune.lang.program import Program
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import Argument, BaseOp, Op, Signature, Source, as_tuple, blaming, cached, program_of
from veritune.workloads.parameters import Parameters


@dataclass(eq=False, kw_only=True)
class TorchOp(BaseOp):
    """`compute` takes tensors of shape (rows, classes), (rows,) or (classes,), and then the attributes by keyword.

    The op gives its results, and then the gradient of each input that `gradients` names. They are those of the sum of
    the results, unless `inputs` ends with an upstream gradient for each result, which `compute` does not take.
    `outputs` names the results.
    """

    written_as = Source.GRAPH
    from_pytorch = traced_by_pytorch = True

    compute: Callable[..., Any]
    inputs: Mapping[str, Argument]
    gradients: Sequence[str] = ()
    outputs: Sequence[str] = ()
    reference: Callable[..., Any] = field(init=False)
    gives_results: bool = field(default=True, init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.inputs, Mapping) or not all(isinstance(x, Argument) for x in self.inputs.values()):
            raise InputError("`inputs` is a dict such as {'logits': logits(), 'quality': per_element()}")
        if not any(argument.extent == Extent.FULL for argument in self.inputs.values()):
            raise InputError("an op needs an input of shape (rows, classes)")
        self.gradients = (self.gradients,) if isinstance(self.gradients, str) else tuple(self.gradients)
        self.outputs = (self.outputs,) if isinstance(self.outputs, str) else tuple(self.outputs)
        function = self.compute.forward if isinstance(self.compute, torch.nn.Module) else self.compute
        self._taken = list(self.inputs)[: _positional_count(function, self.attributes)]
        floats = [name for name in self._taken if self._type(name).is_floating_point]
        for name in self.gradients:
            if name not in floats:
                raise unknown("floating-point input to take the gradient of:", name, floats)
        self.reference = self._reference

    @property
    def symbol(self) -> str:
        return super().symbol.removesuffix("_any_forward")  # an export has the name that the user gave

    def forward(self) -> "TorchOp":
        """Return an op that gives only the results."""
        return replace(self, inputs={name: self.inputs[name] for name in self._taken}, gradients=(), scale=None)

    def backward(self, gradients: Sequence[str], signature: Signature) -> "TorchOp":
        """Return an op that gives only these gradients. `signature` is this op's own, for any workload in 16 bits."""
        results = signature.outputs[: len(signature.outputs) - len(self.gradients)]
        upstreams = {
            f"d_{x.name}": Argument(cast(Extent, x.extent), "value", dtype=x.dtype if x.dtype == "float32" else None)
            for x in results
        }
        inputs = {name: self.inputs[name] for name in self._taken} | upstreams
        derived = replace(self, inputs=inputs, gradients=gradients, scale=None)
        derived._taken, derived.gives_results = self._taken, False
        return derived

    def signature(self, workload: Parameters) -> Signature:
        return self._in_our_language(workload).signature(workload)

    def rounding_effects(self, workload: Parameters, arrays: Sequence[np.ndarray], probes: int, seed: int) -> list[Any]:
        return self._in_our_language(workload).rounding_effects(workload, arrays, probes, seed)

    @cached
    def _traced(self, workload: Parameters) -> Program:
        ours = self._in_our_language(workload)
        program = ours.trace(workload)
        ids = [value.args[0] for value in topological_order(program.outputs.values()) if value.op == "one_hot"]
        return program_of(ours, workload, program.outputs, str(ids[0].detail)) if ids and not self.labels else program

    def _in_our_language(self, workload: Parameters) -> Op:
        return _as_steps_op(self, workload.classes, workload.attributes)

    def _type(self, name: str, floats: torch.dtype = torch.float32) -> torch.dtype:
        return floats if self.inputs[name].dtype in (None, *FLOATS) else torch.int64

    def _reference(self, *arrays: np.ndarray, **attributes: float) -> list[np.ndarray]:
        given = {
            name: torch.tensor(array).to(self._type(name, torch.float64)).requires_grad_(name in self.gradients)
            for name, array in zip(self.inputs, arrays, strict=True)
        }
        with torch.enable_grad():
            with _InFloat64():  # it gets copies, which it may change
                results = as_tuple(self.compute(*(given[name].clone() for name in self._taken), **attributes))
            upstreams = [given[name] for name in given if name not in self._taken]
            shaped = [upstream.reshape(result.shape) for upstream, result in zip(upstreams, results, strict=False)]
            slopes = reference.gradients(results, shaped or [1.0] * len(results), [given[x] for x in self.gradients])
        return [tensor.detach().double().numpy() for tensor in (*results * self.gives_results, *slopes)]

    def _steps(self, classes: int, attributes: Mapping[str, float]) -> StepProgram:
        examples = tracing.examples([(self.inputs[x].extent, self._type(x)) for x in self._taken], classes)

        def noted(*given: Tensor) -> tuple[Any, ...]:
            with torch.enable_grad(), tracing.UserLines():
                return as_tuple(self.compute(*given, **attributes))

        graph = tracing.trace(noted, examples).graph
        for node in graph.nodes:
            node.meta["origin"] = origin_in(node.meta.get("stack_trace"))
        rows = next(size_of(x.shape[0]) for x in examples if isinstance(x.shape[0], torch.SymInt))
        if not rows.is_Symbol:
            raise InputError("it fixes the number of rows, which len(x) and int() do: use x.shape[0]")
        lifter = Lifter(Frame(rows, size_of(classes), ONE), rows=rows)
        extents = {(rows, 1): Extent.ROWS, (rows,): Extent.ROWS, (): Extent.SCALAR, (classes,): Extent.CLASSES}
        extents |= {(1, classes): Extent.CLASSES, (rows, classes): Extent.FULL}

        def port_of(node: fx.Node) -> Port:
            extent = extents[shape_of(node)]
            role = Role(Extent.ROWS in extent, size_of(classes) if Extent.CLASSES in extent else ONE)
            return Port(as_step(lifter.value(node, role)), extent)

        nodes: Sequence[fx.Node] = graph.output_node().args[0]  # type: ignore[assignment]
        if not all(is_tensor(node) and shape_of(node) in extents for node in nodes):
            raise InputError("each result must be a tensor of shape (rows, classes), (rows,), (classes,) or ()")
        results, given = list(map(port_of, nodes)), [port_of(x).step for x in graph.find_nodes(op="placeholder")]
        steps = in_order(port.step for port in results)
        for step in steps:
            if step.op == "input" and step not in given:
                raise InputError(_why_no_kernel(step.node, classes))
        # The upstream gradients of several results may cancel, so they must meet where they do in PyTorch.
        may_cancel = len(results) > 1 and bool(self.gradients)
        for step in steps:
            if step.op == "gather" and may_cancel:
                step.options = {"in_parts": False}
        _watch_ids(steps, classes, can_be_labels=self.labels is None and not may_cancel)
        upstreams = {name: Step("input") for name in self.inputs if name not in self._taken}
        if upstreams and [self.inputs[name].extent for name in upstreams] != [port.extent for port in results]:
            raise InputError(f"it does not take {', '.join(upstreams)}, and those are not shaped as its results are")
        pairs = zip(self.inputs.items(), [*given, *upstreams.values()], strict=True)
        ports = {name: Port(step, argument.extent) for (name, argument), step in pairs}
        trained = list(zip_longest((port.step for port in results), upstreams.values()))
        gradients = [ports[name] for name in self.gradients]
        return StepProgram(list(ports.values()), results * self.gives_results, trained, gradients)

    def _result_types(self, classes: int, attributes: Mapping[str, float]) -> list[str | None]:
        """A result that PyTorch gives in float32 for 16-bit inputs, as after `.float()`, is float32 here too."""
        taken = [self.inputs[name] for name in self._taken]
        examples = tracing.examples([(x.extent, getattr(torch, x.dtype or "bfloat16")) for x in taken], classes)
        with suppress(RuntimeError), cast(Any, examples[0]).fake_mode:  # it need not run in 16 bits
            results = as_tuple(self.compute(*examples, **attributes))
            return ["float32" if x.dtype == torch.float32 else None for x in results]
        return []


@lru_cache(maxsize=64)
def _as_steps_op(op: TorchOp, classes: int, attributes: tuple[tuple[str, float], ...]) -> Op:
    with blaming(op.path, f"tracing {op.name}"):
        steps = op._steps(classes, dict(attributes))
        count = len(steps.upstreams)
        outputs = list(op.outputs) or (["out"] if count == 1 else [f"out{at}" for at in range(count)])
        if len(outputs) != count:
            raise InputError(f"it returns {count} results for the outputs {', '.join(outputs)}")
        types = dict(zip_longest(outputs, op._result_types(classes, dict(attributes)))) if op.gives_results else {}
    types |= {f"d_{name}": op.inputs[name].dtype for name in op.gradients}
    return steps_op(steps, op.inputs, types).named_after(op)


def _watch_ids(steps: Sequence[Step], classes: int, can_be_labels: bool) -> None:
    """Treat an input that only indexes whole rows as class ids, which are checked, and which a target reads faster.

    Any other index makes the result NaN where it is out of range.
    """
    gathers = [x for x in steps if x.op == "gather" and cast(Step, x.operands[0]).options["width"] == classes]
    for ids in (step.operands[1] for step in gathers if can_be_labels):
        users = [step for step in steps if ids in step.operands]
        if isinstance(ids, Step) and ids.op == "input" and set(users) <= set(gathers):
            for step in users:
                step.op, step.doubt = "labelled", None
            break
    for step in steps:
        if step.doubt and name_of(step.node) in ("gather", "index", "scatter"):
            spoiler = Step("sqrt", [Step("neg", [step.doubt])])
            step.op, step.operands, step.options = "add", [replace(step), spoiler], {"alpha": 1}


def _why_no_kernel(node: fx.Node, classes: int) -> str:
    if node.op == "get_attr":
        return "it uses a tensor that is not among its inputs: declare that as one"
    why = why_not_lifted(node) or f"has no kernel on rows of {classes} classes here"
    return f"{described(name_of(node), node.meta.get('stack_trace'))} {why}"


def _positional_count(function: Callable[..., Any], attributes: Collection[str]) -> int | None:
    """How many inputs it can take, or None for any number."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # PyTorch's own functions have no signature
        return None
    if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
        return None
    can_be_tensors = [x for x in parameters if x.default in (x.empty, None) and x.kind <= x.POSITIONAL_OR_KEYWORD]
    return sum(parameter.name not in attributes for parameter in can_be_tensors)


class _InFloat64(TorchFunctionMode):
    """A function may ask for float32, which its reference must not follow."""

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        def widened(x: Any) -> Any:
            return torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x

        if function in (Tensor.float, Tensor.half, Tensor.bfloat16):
            function = Tensor.double
        result = function(*map(widened, args), **{key: widened(x) for key, x in (kwargs or {}).items()})
        return result.double() if isinstance(result, Tensor) and result.dtype == torch.float32 else result
