"""Derive the backward of an op that comes with none."""

from functools import cache
from typing import Any

import numpy as np

from veritune.errors import InputError
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import evaluate
from veritune.lang.functions import gradient
from veritune.lang.graph import Value
from veritune.lang.operations import Extent
from veritune.workloads.op import Argument, BaseOp, Op, as_tuple
from veritune.workloads.parameters import Parameters

SUFFIX = "+backward"
_SOME_CLASSES = 64  # enough for a program that names its classes, where only the result's axes are wanted


@cache
def derived_backward(op: BaseOp) -> Op:
    """It gives the gradient of each input that is no label and has no type of its own.

    Its reference is its own graph in float64, so a caller must hold that to the slope of `op`'s reference.
    """
    if not isinstance(op, Op) or len(op.outputs) != 1:
        raise InputError(f"only an op in Veritune's language with one output has a derived backward, not {op.name}")
    varied = [name for name, argument in op.inputs.items() if argument.role != "labels" and argument.dtype is None]
    defaults = {name: attribute.default for name, attribute in op.attributes.items()}
    [result] = op.trace(_dense(_SOME_CLASSES, defaults)).outputs.values()

    def program(*values: Value, **attributes: float) -> tuple[Value, ...]:
        *inputs, upstream = values
        [forward], named = as_tuple(op.program(*inputs, **attributes)), dict(zip(op.inputs, inputs, strict=True))
        return tuple(gradient(forward, named[name], upstream) for name in varied)

    @cache  # a check calls the reference a thousand times
    def resolved(workload: Parameters) -> list[Value]:
        return resolve_gradients(list(derived.trace(workload).outputs.values()))

    def reference(*arrays: np.ndarray, **attributes: float) -> list[np.ndarray]:
        classes = next(array.shape[1] for array in arrays if array.ndim == 2)
        roots = resolved(_dense(classes, attributes))
        values = evaluate(roots, dict(zip(derived.inputs, arrays, strict=True)), arrays[0].dtype.type)
        shapes = {name: array.shape for name, array in zip(derived.inputs, arrays, strict=True)}
        return [
            _as_input(values[root], op.inputs[name], shapes[name]) for name, root in zip(varied, roots, strict=True)
        ]

    derived = Op(
        program=program,
        reference=reference,
        inputs={**op.inputs, f"d_{op.outputs[0]}": Argument(result.extent, "value", dtype=op.output_dtypes[0])},
        outputs=[f"d_{name}" for name in varied],
        attributes=op.attributes,
    )
    derived.name, derived.spec = op.name + SUFFIX, op.spec + SUFFIX
    derived.path, derived.sources = op.path, op.sources
    return derived


def _dense(classes: int, attributes: dict[str, Any]) -> Parameters:
    return Parameters((1, classes), "float32", "float32", "float32", "dense", None, tuple(sorted(attributes.items())))


def _as_input(values: np.ndarray, argument: Argument, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(values if argument.extent == Extent.FULL else values.reshape(-1), shape)
