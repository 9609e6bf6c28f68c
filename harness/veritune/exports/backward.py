"""Find the op that gives another's gradients, by holding its reference to the other's derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from veritune.checking.samples import Draw
from veritune.errors import InputError
from veritune.lang.evaluate import evaluate
from veritune.lang.graph import topological_order
from veritune.lifting.lift import workload_for
from veritune.workloads import registry
from veritune.workloads.derived_backward import FORWARD_SUFFIX, derived_backward
from veritune.workloads.op import BaseOp, Op
from veritune.workloads.workload import Workload

_ROWS = 3
_STEP = 1e-6  # a share of each value, so that a sampler's zeros stay zeros
_JITTER = 1e-3  # parts the ties that 16 bits make
_AGREEMENT = 1e-5  # of the size of the derivative's terms


@dataclass(frozen=True)
class Backward:
    """`inputs` has, for each of its outputs, the position of the forward input that it is the gradient of."""

    workload: Workload
    inputs: list[int]


def find(forward: Workload, named: str | None, derive: bool = False, gradients: Sequence[str] = ()) -> Backward:
    """Unless one is `named`, take the first op in the same file that gives the gradient of the first input.

    With `gradients`, it must give just those. If there is none, `derive` allows one that is derived from the forward.
    """
    op, names = forward.op, list(forward.op.arguments)
    if not names or (len(forward.signature.outputs) != 1 and not derive):
        raise InputError(f"this export needs an op with declared inputs and one output, and {op.name} is not one")

    def gives_those_asked_for(found: Backward) -> bool:
        return not gradients or {names[at] for at in found.inputs} == set(gradients)

    if named:
        found = _as_backward(forward, registry.find(named))
        if isinstance(found, str) or not gives_those_asked_for(found):
            why = found if isinstance(found, str) else f"it gives other gradients than {', '.join(gradients)}"
            raise InputError(f"{named} is not the backward of {op.name}: {why}")
        return found
    first = next(at for at, argument in enumerate(op.arguments.values()) if argument.role != "labels")
    others = registry.built_in() if op.name in registry.built_in() else registry.load(op.path)
    for other in others.values():
        is_candidate = other.path == op.path and not (derive and op.traced_by_pytorch and other.traced_by_pytorch)
        found = _as_backward(forward, other) if is_candidate else ""
        if isinstance(found, Backward) and gives_those_asked_for(found) and (gradients or first in found.inputs):
            return found
    if derive and (isinstance(op, Op) or op.traced_by_pytorch):
        whole = registry.find(op.spec.removesuffix(FORWARD_SUFFIX))
        return find(forward, derived_backward(whole, tuple(gradients)).spec, derive)
    raise InputError(
        f"no op in {op.path} is the backward of {op.name}. Add one that takes the same inputs and then the upstream "
        "gradient, as `vt.gradient(...)` does, or name one with --backward"
    )


def _as_backward(forward: Workload, op: BaseOp) -> Backward | str:
    """Return why `op` is not the backward, if it is not."""
    mismatch = "it must take the same inputs and attributes, and then an upstream gradient for each output"
    if op.attributes.keys() != forward.op.attributes.keys() or bool(op.labels) != bool(forward.op.labels):
        return mismatch
    if len(op.arguments) != len(forward.signature.tensors):
        return mismatch
    workload = workload_for(op, **forward.options())
    pairs = zip(workload.signature.inputs, forward.signature.tensors, strict=True)
    if any((own.shape, own.dtype) != (wanted.shape, wanted.dtype) for own, wanted in pairs):
        return mismatch

    rng, arrays = np.random.default_rng(0), []
    for argument, drawn in zip(op.arguments.values(), Draw(workload, rng, _ROWS).inputs().values(), strict=True):
        is_free = argument.sample is None and argument.role != "labels" and drawn.dtype.kind != "i"
        arrays.append(drawn.astype(np.float64) * (1 + _JITTER * rng.random(drawn.shape) * is_free))
    inputs: list[int] = []
    for output, gradient in zip(workload.signature.outputs, op.expected(workload, arrays), strict=True):
        fitting = [
            at
            for at, tensor in enumerate(forward.signature.inputs)
            if at not in inputs and (tensor.extent, tensor.dtype) == (output.extent, output.dtype)
        ]
        fitting.sort(key=lambda at: f"d_{forward.signature.inputs[at].name}" != output.name)
        matched = next((at for at in fitting if _is_gradient(forward, arrays, at, gradient, rng)), None)
        if matched is None:
            return f"its output {output.name} is not the gradient of any input of that shape and type"
        inputs.append(matched)
    return Backward(workload, inputs)


def _is_gradient(
    forward: Workload, arrays: list[np.ndarray], position: int, gradient: np.ndarray, rng: np.random.Generator
) -> bool:
    """Compare along one random direction: with PyTorch's autograd for its functions, or else by finite differences."""
    op, count = forward.op, len(forward.signature.inputs)
    inputs, upstreams = arrays[:count], arrays[count:]
    direction = rng.standard_normal(inputs[position].shape) * inputs[position]

    def moved(step: float) -> float:
        at_step = [array + step * direction if at == position else array for at, array in enumerate(inputs)]
        results = _holding_detached(forward, inputs, at_step) or op.expected(forward, at_step)
        return sum(float((y.reshape(d.shape) * d).sum()) for y, d in zip(results, upstreams, strict=True))

    if op.traced_by_pytorch:
        autograd = workload_for(derived_backward(op, (list(op.arguments)[position],)), **forward.options())
        measured = (autograd.op.expected(autograd, arrays)[0] * direction).sum()
    else:
        measured = (moved(_STEP) - moved(-_STEP)) / (2 * _STEP)
    terms = gradient * direction
    return bool(abs(measured - terms.sum()) <= _AGREEMENT * np.abs(terms).sum())


def _holding_detached(forward: Workload, start: list[np.ndarray], moved: list[np.ndarray]) -> list[np.ndarray]:
    """If a program detaches terms, return its results with those as they were at the `start`. No reference can."""
    roots, names = list(forward.op.trace(forward).outputs.values()), list(forward.op.arguments)
    detached = [value for value in topological_order(roots) if value.op == "frozen"]
    if not detached:
        return []
    before = evaluate(detached, dict(zip(names, start, strict=True)))
    held = {value: partial(lambda kept, _: kept, before[value]) for value in detached}
    after = evaluate(roots, dict(zip(names, moved, strict=True)), overrides=held)
    return [after[root] for root in roots]
