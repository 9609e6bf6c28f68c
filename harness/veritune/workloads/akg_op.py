"""An op given as a plain AKG DSL function, which Veritune tiles and checks without looking inside."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from veritune.errors import InputError
from veritune.lang.operations import Extent
from veritune.workloads.op import (
    Argument,
    BaseOp,
    Signature,
    Tensor,
    as_tuple,
    blaming,
    cached,
    call_by_name,
    tensor_of,
)
from veritune.workloads.parameters import Parameters


@dataclass(eq=False, kw_only=True)
class AkgOp(BaseOp):
    """`compute` takes AKG tensors and returns one or more, with or without a dict of attrs, as `akg.ops` do.

    `inputs` declares the arguments as an `Op` does, and `reference` then gets them as an `Op`'s does. Or it is a
    function `inputs(rng, shape, dtype)` that returns one whole array per argument, and so fixes their shapes and
    types. Without it, every argument has the workload's shape and type and is drawn from N(0, 1).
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
    def argument_names(self) -> list[str]:
        parameters = inspect.signature(self.reference).parameters.values()
        return [p.name for p in parameters if p.default is p.empty and p.name not in self.attributes]

    def sample(self, workload: Parameters, rng: np.random.Generator) -> list[np.ndarray]:
        if not callable(self.inputs):
            return [rng.normal(size=workload.shape).astype(workload.dtype) for _ in self.argument_names]
        with blaming(self.path, f"the inputs of {self.name}"):
            arrays = as_tuple(call_by_name(self.inputs, {"rng": rng, "shape": workload.shape, "dtype": workload.dtype}))
            return [_narrowed(array, workload) for _, array in zip(self.argument_names, arrays, strict=True)]

    @cached
    def signature(self, workload: Parameters) -> Signature:
        if self.arguments:
            return Signature(self.declared_inputs(workload), tuple(self._declared_outputs(workload)))
        arrays = self.sample(workload, np.random.default_rng(0))
        results = [_narrowed(value, workload) for value in self.expected(workload, arrays)]
        return Signature(_tensors(self.argument_names, arrays), _tensors(_output_names(len(results)), results))

    def _declared_outputs(self, workload: Parameters) -> Iterator[Tensor]:
        """They are found by trying the reference on a few rows, whose count cannot be taken for the classes'."""
        rows, classes = 3 if workload.classes == 2 else 2, workload.classes
        shapes = {Extent.FULL: (rows, classes), Extent.ROWS: (rows,), Extent.CLASSES: (classes,)}
        extents = {(rows, 1): Extent.ROWS} | {shape: extent for extent, shape in shapes.items()}
        arrays = {name: np.ones(shapes[argument.extent]) for name, argument in self.arguments.items()}
        ids = {self.labels: np.zeros(rows, int)} if self.labels and workload.labels == "index" else {}
        for name, argument in self.arguments.items():
            if argument.sample:
                likes = {"logits_like": np.ones((rows, classes)), "values_like": arrays[name]}
                offered = {**arrays, **ids, **likes, "rng": np.random.default_rng(0), "hard": False}
                arrays[name] = self.run_sampler(name, arrays[name].shape, offered).astype(np.float64)
        results = self.apply_reference(workload, list(arrays.values()))
        for name, value in zip(_output_names(len(results)), results, strict=True):
            if value.shape not in extents:
                raise InputError(
                    f"{self.path}: the reference of {self.name} gives shape {value.shape} for {rows} rows of "
                    f"{classes}. With declared inputs, a result is (rows, classes), (rows,) or a sum over the rows; "
                    "for any other, give `inputs` a function that draws them"
                )
            dtype = None if value.dtype == np.float64 else _narrowed(value, workload).dtype.name
            yield tensor_of(workload, name, extents[value.shape], dtype)


def _output_names(count: int) -> list[str]:
    return ["out"] if count == 1 else [f"out{index}" for index in range(count)]


def _tensors(names: list[str], arrays: list[np.ndarray]) -> tuple[Tensor, ...]:
    return tuple(Tensor(name, array.shape, array.dtype.name) for name, array in zip(names, arrays, strict=True))


def _narrowed(values: Any, workload: Parameters) -> np.ndarray:
    """NumPy's default types stand for the workload's float type and for int32."""
    array = np.ascontiguousarray(values)
    with np.errstate(over="ignore"):
        return array.astype({"float64": workload.dtype, "int64": "int32"}.get(array.dtype.name, array.dtype))
