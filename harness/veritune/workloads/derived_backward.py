"""Derive the backward of an op that comes with none."""

from collections.abc import Sequence
from functools import cache
from typing import Any, cast

import numpy as np

from veritune.errors import InputError, unknown
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import evaluate
from veritune.lang.functions import detach, gradient, row_sum, total
from veritune.lang.graph import Value, as_value, topological_order
from veritune.lang.operations import Extent
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import Argument, BaseOp, Op, Signature, as_tuple
from veritune.workloads.parameters import Parameters

SUFFIX, FORWARD_SUFFIX = "+backward", "+forward"
# Only the results' axes are wanted of these. A program may need a certain count of classes, as a box loss needs 4.
_TRIED_CLASSES = (64, *range(2, 33), 2**12)


@cache
def derived_backward(op: BaseOp, chosen: tuple[str, ...] = ()) -> BaseOp:
    """Return an op that takes `op`'s inputs, then an upstream gradient for each output, and gives `chosen` gradients.

    For a PyTorch function its reference is autograd. Otherwise that is its own graph in float64, so a caller must hold
    it to the derivatives of `op`'s reference.
    """
    if not isinstance(op, Op) and not op.traced_by_pytorch:
        raise InputError(f"only an op in Veritune's language or in PyTorch has a derived backward, not {op.name}")
    floats = [name for name, argument in op.arguments.items() if argument.dtype in (None, *FLOATS)]
    for name in chosen:
        if name not in floats:
            raise unknown("floating-point input to take the gradient of:", name, floats)
    usual = _usual_gradients(op)
    varied = [name for name in floats if name in (chosen or usual)]
    if chosen and varied == usual:  # one op has one name, under which it is tuned
        return derived_backward(op, ())
    derived = _of_program(op, varied) if isinstance(op, Op) else cast(Any, op).backward(varied, _some_signature(op))
    return derived.named_after(op, "+".join([SUFFIX, *varied * bool(chosen)]))


@cache
def without_gradients(op: BaseOp) -> BaseOp:
    """Return a `TorchOp` less the gradients that it gives after its results. Any other op is returned as it is."""
    if not getattr(op, "gradients", ()):
        return op
    return cast(Any, op).forward().named_after(op, FORWARD_SUFFIX)


def gradients(results: Sequence[Value], upstreams: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
    """Return the gradients of the sum of each result times its upstream gradient, which share one backward pass."""
    terms = []
    for result, upstream in zip(results, upstreams, strict=True):
        rows = result.args[0] if result.op in ("column_sum", "total") else result
        term = rows * detach(upstream)
        terms.append(row_sum(term) if Extent.CLASSES in term.extent else term)
    if any(value.op in ("column_sum", "total") for value in topological_order(terms)):  # the rows depend on each other
        terms = [total(term) if term.extent else term for term in terms]
    return [gradient(sum(terms, as_value(0.0)), x) for x in inputs]


def _usual_gradients(op: BaseOp) -> list[str]:
    """Labels and inputs with a type of their own get none. Nor does anything beside a PyTorch loss's logits."""
    plain = [name for name, argument in op.arguments.items() if argument.role != "labels" and argument.dtype is None]
    scores = [name for name in plain if op.arguments[name].role == "logits" and op.traced_by_pytorch]
    return [name for name in op.arguments if name in (getattr(op, "gradients", ()) or scores or plain)]


def _some_signature(op: BaseOp) -> Signature:
    """Return the signature in float16, in which a result that is float32 has a type of its own."""
    errors = []
    for classes in _TRIED_CLASSES:
        try:
            return op.signature(_dense(classes, {name: x.default for name, x in op.attributes.items()}, "float16"))
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _of_program(op: Op, varied: Sequence[str]) -> Op:
    outputs = zip(_some_signature(op).outputs, op.output_dtypes, strict=True)
    upstreams = {f"d_{x.name}": Argument(cast(Extent, x.extent), "value", dtype=dtype) for x, dtype in outputs}

    def program(*values: Value, **attributes: float) -> tuple[Value, ...]:
        inputs, given = dict(zip(op.inputs, values, strict=False)), values[len(op.inputs) :]
        results = as_tuple(op.program(*inputs.values(), **attributes))
        if len(results) == 1:
            return tuple(gradient(results[0], inputs[name], given[0]) for name in varied)
        return tuple(gradients(results, given, [inputs[name] for name in varied]))

    @cache  # a check calls the reference a thousand times
    def resolved(workload: Parameters) -> list[Value]:
        return resolve_gradients(list(derived.trace(workload).outputs.values()))

    def reference(*arrays: np.ndarray, **attributes: float) -> list[np.ndarray]:
        classes = next(array.shape[1] for array in arrays if array.ndim == 2)
        roots = resolved(_dense(classes, attributes))
        given = dict(zip(derived.inputs, arrays, strict=True))
        values = evaluate(roots, given, arrays[0].dtype.type)
        return [_shaped_as(given[name], values[root]) for name, root in zip(varied, roots, strict=True)]

    derived = Op(
        program=program,
        reference=reference,
        inputs={**op.inputs, **upstreams},
        outputs=[f"d_{name}" for name in varied],
        output_dtype=[op.inputs[name].dtype for name in varied],
        attributes=op.attributes,
    )
    return derived


def _dense(classes: int, attributes: dict[str, Any], dtype: str = "float32") -> Parameters:
    return Parameters((1, classes), dtype, dtype, dtype, "dense", None, tuple(sorted(attributes.items())))


def _shaped_as(array: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.broadcast_to(values if array.ndim == 2 else values.reshape(-1), array.shape)
