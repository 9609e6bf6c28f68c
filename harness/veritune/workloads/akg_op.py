"""An op given as a plain AKG DSL function, which Veritune tiles and checks without looking inside."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from veritune.errors import InputError
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import Argument, BaseOp, Signature, Tensor, as_tuple, blaming, call_by_name
from veritune.workloads.parameters import Parameters


@dataclass(eq=False, kw_only=True)
class AkgOp(BaseOp):
    """`compute` takes AKG tensors and returns one or more, with or without a dict of attrs, as `akg.ops` do.

    `inputs` declares the arguments as an `Op` does. Or it is a function `inputs(rng, shape, dtype)` that returns one
    array per argument, and so fixes their shapes and types. Without it, every argument has the workload's shape and
    type and is drawn from N(0, 1). `reference` and `scale` get whole arrays, in the shapes that `compute` gets.
    """

    compute: Callable[..., Any]
    inputs: Mapping[str, Argument] | Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        is_declared = isinstance(self.inputs, Mapping) and all(
            isinstance(name, str) and name.isidentifier() and isinstance(argument, Argument)
            for name, argument in self.inputs.items()
        )
        if not (is_declared or self.inputs is None or callable(self.inputs)):
            raise InputError("`inputs` is a dict such as {'x': logits(), 'y': labels()}, or a function that draws them")

    @property
    def arguments(self) -> Mapping[str, Argument]:
        return self.inputs if isinstance(self.inputs, Mapping) else {}

    @property
    def argument_names(self) -> list[str]:
        parameters = inspect.signature(self.reference).parameters.values()
        return [p.name for p in parameters if p.default is p.empty and p.name not in self.attributes]

    def sample(self, workload: Parameters, rng: np.random.Generator) -> list[np.ndarray]:
        if self.arguments:  # only their shapes and types matter: checks draw declared inputs themselves
            return [np.zeros(tensor.shape, tensor.dtype) for tensor in self.declared_inputs(workload)]
        if not callable(self.inputs):
            return [rng.normal(size=workload.shape).astype(workload.dtype) for _ in self.argument_names]
        with blaming(self.path, f"the inputs of {self.name}"):
            arrays = as_tuple(call_by_name(self.inputs, {"rng": rng, "shape": workload.shape, "dtype": workload.dtype}))
            return [_narrowed(array, workload) for _, array in zip(self.argument_names, arrays, strict=True)]

    def signature(self, workload: Parameters) -> Signature:
        return _signature(self, workload)

    def expect(self, workload: Parameters, arrays: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        return super().expect(workload, [a.astype(np.float64) if a.dtype.name in FLOATS else a for a in arrays])


@lru_cache(maxsize=64)
def _signature(op: AkgOp, workload: Parameters) -> Signature:
    arrays = op.sample(workload, np.random.default_rng(0))
    results = [_narrowed(value, workload) for value, _ in op.expect(workload, arrays)]
    names = ["out"] if len(results) == 1 else [f"out{index}" for index in range(len(results))]
    return Signature(op.declared_inputs(workload) or _tensors(op.argument_names, arrays), _tensors(names, results))


def _tensors(names: list[str], arrays: list[np.ndarray]) -> tuple[Tensor, ...]:
    return tuple(Tensor(name, array.shape, array.dtype.name) for name, array in zip(names, arrays, strict=True))


def _narrowed(values: Any, workload: Parameters) -> np.ndarray:
    """NumPy's default types stand for the workload's float type and for int32."""
    array = np.ascontiguousarray(values)
    with np.errstate(over="ignore"):
        return array.astype({"float64": workload.dtype, "int64": "int32"}.get(array.dtype.name, array.dtype))
