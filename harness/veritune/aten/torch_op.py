"""An op given as a plain PyTorch function, which is also its own reference."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from veritune.aten import reference, tracing
from veritune.aten.lifting import Lifter
from veritune.aten.nodes import described, name_of, why_not_lifted
from veritune.aten.ops import Port, StepProgram
from veritune.aten.shapes import ONE, PER_ROW, SCALAR, Frame, Role, is_tensor, shape_of, size_of
from veritune.aten.steps import Step, as_step, in_order
from veritune.errors import InputError, unknown
from veritune.lang.operations import Extent
from veritune.lang.program import Program
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import Argument, BaseOp, Op, Signature, Source, as_tuple, blaming
from veritune.workloads.parameters import Parameters


@dataclass(eq=False, kw_only=True)
class TorchOp(BaseOp):
    """`compute` takes tensors of shape (rows, classes), (rows,) or (classes,), and then the attributes by keyword.

    The op gives its results, and then the gradient of each input that `gradients` names. They are those of the sum of
    the results, unless `inputs` ends with an upstream gradient for each result, which `compute` does not take.
    """

    written_as = Source.GRAPH
    from_pytorch = traced_by_pytorch = True

    compute: Callable[..., Any]
    inputs: Mapping[str, Argument]
    gradients: Sequence[str] = ()
    reference: Callable[..., Any] = field(init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.inputs, Mapping) or not all(isinstance(x, Argument) for x in self.inputs.values()):
            raise InputError("`inputs` is a dict such as {'logits': logits(), 'quality': per_element()}")
        if not any(argument.extent == Extent.FULL for argument in self.inputs.values()):
            raise InputError("an op needs an input of shape (rows, classes)")
        self.gradients = (self.gradients,) if isinstance(self.gradients, str) else tuple(self.gradients)
        function = self.compute.forward if isinstance(self.compute, torch.nn.Module) else self.compute
        self._taken = list(self.inputs)[: _positional_count(function, self.attributes)]
        floats = [name for name in self._taken if self._type(name).is_floating_point]
        for name in self.gradients:
            if name not in floats:
                raise unknown("floating-point input to take the gradient of:", name, floats)
        self.reference = self._reference

    @property
    def arguments(self) -> Mapping[str, Argument]:
        return self.inputs

    def trace(self, workload: Parameters) -> Program:
        return _in_our_language(self, workload.classes, workload.attributes)[0].trace(workload)

    def signature(self, workload: Parameters) -> Signature:
        return _in_our_language(self, workload.classes, workload.attributes)[0].signature(workload)

    def rounding_effects(self, workload: Parameters, arrays: Sequence[np.ndarray], probes: int, seed: int) -> list[Any]:
        dense = [
            array[:, None] == np.arange(workload.classes) if array.ndim == 1 and name == self.labels else array
            for name, array in zip(self.inputs, arrays, strict=True)
        ]
        return _in_our_language(self, workload.classes, workload.attributes)[1].rounding_effects(dense, probes, seed)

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
        return [tensor.detach().double().numpy() for tensor in (*results, *slopes)]

    def _steps(self, classes: int, attributes: Mapping[str, float]) -> StepProgram:
        shapes = {Extent.FULL: (None, classes), Extent.ROWS: (None,), Extent.CLASSES: (classes,)}
        examples = tracing.examples([(shapes[self.inputs[name].extent], self._type(name)) for name in self._taken])
        graph = tracing.trace(lambda *given: as_tuple(self.compute(*given, **attributes)), examples).graph
        rows = next(size_of(x.shape[0]) for x in examples if isinstance(x.shape[0], torch.SymInt))
        if not rows.is_Symbol:
            raise InputError("it fixes the number of rows, which len(x) and int() do: use x.shape[0]")
        lifter = Lifter(Frame(rows, size_of(classes), ONE), rows=rows)
        roles = {(rows, 1): ("ROWS", PER_ROW), (rows,): ("ROWS", PER_ROW), (): ("SCALAR", SCALAR)}
        roles |= dict.fromkeys([(classes,), (1, classes)], ("CLASSES", Role(False, lifter.full.width)))
        roles[rows, classes] = "FULL", lifter.full
        nodes: Sequence[fx.Node] = graph.output_node().args[0]  # type: ignore[assignment]
        if not all(is_tensor(node) and shape_of(node) in roles for node in nodes):
            raise InputError("each result must be a tensor of shape (rows, classes), (rows,), (classes,) or ()")
        results = [Port(as_step(lifter.value(x, roles[shape_of(x)][1])), roles[shape_of(x)][0]) for x in nodes]
        given = [lifter.value(x, roles[shape_of(x)][1]) for x in graph.find_nodes(op="placeholder")]
        for step in in_order(port.step for port in results):
            if step.op == "input" and step not in given:
                raise InputError(_why_no_kernel(step.node, classes))
        upstreams = {name: Step("input") for name in self.inputs if name not in self._taken}
        if upstreams and [self.inputs[name].extent.name for name in upstreams] != [port.extent for port in results]:
            raise InputError(f"it does not take {', '.join(upstreams)}, and those are not shaped as its results are")
        pairs = zip(self.inputs.items(), [*map(as_step, given), *upstreams.values()], strict=True)
        ports = {name: Port(step, str(argument.extent.name)) for (name, argument), step in pairs}
        trained = list(zip_longest((port.step for port in results), upstreams.values()))
        return StepProgram(list(ports.values()), results, trained, [ports[name] for name in self.gradients])


@lru_cache(maxsize=64)
def _in_our_language(op: TorchOp, classes: int, attributes: tuple[tuple[str, float], ...]) -> tuple[Op, StepProgram]:
    with blaming(op.path, f"tracing {op.name}"):
        steps = op._steps(classes, dict(attributes))
    count = len(steps.results)
    outputs = ["out"] if count == 1 else [f"out{at}" for at in range(count)]
    ours = Op(
        program=lambda *inputs, **_: steps.program(*inputs),
        reference=op.reference,
        inputs=op.inputs,
        outputs=[*outputs, *(f"d_{name}" for name in op.gradients)],
    )
    ours.name, ours.path = op.name, op.path
    return ours, steps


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
