"""Find the op that gives another's gradients, by holding its reference to the other's finite differences."""

from dataclasses import dataclass

import numpy as np

from veritune.errors import InputError
from veritune.lang.operations import Extent
from veritune.lifting.lift import workload_for
from veritune.workloads import registry
from veritune.workloads.derived_backward import SUFFIX
from veritune.workloads.op import BaseOp, Op
from veritune.workloads.workload import Workload

_ROWS = 3
_STEP = 1e-6
_AGREEMENT = 1e-5  # of the size of the derivative's terms


@dataclass(frozen=True)
class Backward:
    """`inputs` has, for each of its outputs, the position of the forward input that it is the gradient of."""

    workload: Workload
    inputs: list[int]


def find(forward: Workload, named: str | None, derive: bool = False) -> Backward:
    """Unless one is `named`, take the first op in the same file that gives the gradient of the first input.

    If there is none, `derive` allows one that is derived from the forward's program.
    """
    op = forward.op
    if not op.arguments or len(forward.signature.outputs) != 1:
        raise InputError(
            f"an export with a backward needs an op with declared inputs and one output, and {op.name} is not one"
        )
    if named:
        found = _as_backward(forward, registry.find(named))
        if isinstance(found, str):
            raise InputError(f"{named} is not the backward of {op.name}: {found}")
        return found
    first = next(at for at, argument in enumerate(op.arguments.values()) if argument.role != "labels")
    others = registry.built_in() if op.name in registry.built_in() else registry.load(op.path)
    for other in others.values():
        found = _as_backward(forward, other) if other.path == op.path else "in another file"
        if isinstance(found, Backward) and first in found.inputs:
            return found
    if derive and isinstance(op, Op):
        return find(forward, op.spec + SUFFIX)
    raise InputError(
        f"no op in {op.path} is the backward of {op.name}. Add one that takes the same inputs and then the upstream "
        "gradient, as `vt.gradient(...)` does, or name one with --backward"
    )


def _as_backward(forward: Workload, op: BaseOp) -> Backward | str:
    """Return why `op` is not the backward, if it is not."""
    mismatch = "it must take the same inputs and attributes, and then the upstream gradient"
    if op.attributes.keys() != forward.op.attributes.keys() or bool(op.labels) != bool(forward.op.labels):
        return mismatch
    if len(op.arguments) != len(forward.signature.tensors):
        return mismatch
    workload = workload_for(op, **forward.options())
    pairs = zip(workload.signature.inputs, forward.signature.tensors, strict=True)
    if any((own.shape, own.dtype) != (wanted.shape, wanted.dtype) for own, wanted in pairs):
        return mismatch

    rng = np.random.default_rng(0)
    shapes = {Extent.FULL: (_ROWS, forward.classes), Extent.ROWS: (_ROWS,), Extent.CLASSES: (forward.classes,)}
    shapes[Extent.SCALAR] = ()
    arrays = [rng.uniform(0.1, 0.9, shapes[argument.extent]) for argument in op.arguments.values()]
    inputs: list[int] = []
    for output, gradient in zip(workload.signature.outputs, op.apply_reference(workload, arrays), strict=True):
        fitting = [
            at
            for at, tensor in enumerate(forward.signature.inputs)
            if at not in inputs and (tensor.extent, tensor.dtype) == (output.extent, output.dtype)
        ]
        matched = next((at for at in fitting if _is_gradient(forward, arrays, at, gradient, rng)), None)
        if matched is None:
            return f"its output {output.name} is not the gradient of any input of that shape and type"
        inputs.append(matched)
    return Backward(workload, inputs)


def _is_gradient(
    forward: Workload, arrays: list[np.ndarray], position: int, gradient: np.ndarray, rng: np.random.Generator
) -> bool:
    *inputs, upstream = arrays
    direction = rng.standard_normal(inputs[position].shape)

    def moved(step: float) -> np.ndarray:
        at_step = [array + step * direction if at == position else array for at, array in enumerate(inputs)]
        return forward.op.apply_reference(forward, at_step)[0]

    measured = ((moved(_STEP) - moved(-_STEP)) * upstream).sum() / (2 * _STEP)
    terms = gradient * direction
    return bool(abs(measured - terms.sum()) <= _AGREEMENT * np.abs(terms).sum())
