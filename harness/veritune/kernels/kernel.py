"""A verified kernel that takes and returns NumPy arrays."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from veritune.checking.domain import Domain
from veritune.errors import InputError
from veritune.kernels.verifier import VerifyResult
from veritune.lang.operations import Extent
from veritune.support.allocator import new_output
from veritune.targets.base import Launcher
from veritune.workloads.arrays import check_class_ids, conform
from veritune.workloads.op import Tensor

_Input = tuple[Tensor, tuple[int, ...], np.dtype]


class Kernel:
    """Call it with the op's arguments, from any number of threads.

    `origin` says where `config` came from, and `rejects` lists the configs that failed their check before it.
    `domain` is the inputs that it is right for: it refuses others. `warnings` are the doubts that its check left.
    """

    def __init__(self, verified: VerifyResult, launcher: Launcher) -> None:
        self.workload = workload = verified.suite.workload
        self.target, self.launcher = verified.target.name, launcher
        self.config, self.origin, self.rejects = verified.config, verified.origin, verified.rejects
        self.domain, self.warnings = verified.domain, verified.warnings
        self._is_narrowed = self.domain.is_narrowed(workload)
        self._inputs = [(tensor, tensor.shape, np.dtype(tensor.dtype)) for tensor in workload.signature.inputs]
        self._outputs = workload.signature.outputs
        self._rows = workload.rows
        self._takes_other_shapes = bool(workload.op.arguments) and (workload.any_rows or workload.rows == 1)
        self._first_full = next((at for at, (t, _, _) in enumerate(self._inputs) if t.extent == Extent.FULL), 0)

    def __repr__(self) -> str:
        return f"<Kernel {self.workload} on {self.target}, with {self.origin}>"

    def __call__(self, *args: Any, out: Any = None, **named: Any) -> Any:
        """Return the result, or a tuple of them. `out` is an array to fill, or one for each result."""
        if named or len(args) != len(self._inputs):
            args = self._in_order(args, named)
        rows, declared, outputs = self._rows, self._inputs, self._outputs
        if self._takes_other_shapes and (leading := np.shape(args[self._first_full])[:-1]) != self.workload.shape[:-1]:
            rows, declared, outputs = self._for_batch(leading)
        inputs = [
            array
            if type(array) is np.ndarray and array.shape == shape and array.dtype == dtype and array.flags.c_contiguous
            else conform(array, tensor)
            for array, (tensor, shape, dtype) in zip(args, declared, strict=True)
        ]
        check_class_ids(self.workload, inputs)
        if self._is_narrowed and (outside := self.domain.excludes(self.workload, inputs)):
            raise InputError(f"{self.workload}: {outside}")
        if out is None:
            results = [new_output(tensor.shape, tensor.dtype) for tensor in outputs]
            self._launch(rows, inputs, results)
        else:
            results = self._fill(rows, inputs, outputs, list(out) if isinstance(out, tuple | list) else [out])
        if self.domain != Domain.ANY and any(np.isnan(result).any() for result in results):  # no checked row gives it
            raise InputError(f"{self.workload}: outside the kernel's domain: these inputs give NaN")
        return results[0] if len(results) == 1 else tuple(results)

    def _for_batch(self, leading: tuple[int, ...]) -> tuple[int, list[_Input], tuple[Tensor, ...]]:
        """The rows, inputs and outputs of a batch with these axes before the classes. No axis at all is one row."""
        if leading and not self.workload.any_rows:
            return self._rows, self._inputs, self._outputs
        shapes = {Extent.FULL: (*leading, self.workload.classes), Extent.ROWS: leading}

        def resized(tensor: Tensor) -> Tensor:
            return replace(tensor, shape=shapes[tensor.extent]) if tensor.extent in shapes else tensor

        inputs = [(resized(tensor), resized(tensor).shape, dtype) for tensor, _, dtype in self._inputs]
        return math.prod(leading), inputs, tuple(map(resized, self._outputs))

    def _launch(self, rows: int, inputs: list[np.ndarray], results: list[np.ndarray]) -> None:
        if rows:
            self.launcher.call(rows, inputs + results)
            return
        for result in results:  # a sum over no rows
            result.fill(0)

    def _in_order(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        names = [tensor.name for tensor, _, _ in self._inputs]
        if len(args) > len(names) or sorted(named) != sorted(names[len(args) :]):
            raise InputError(f"{self.workload.op.name} takes the {len(names)} arrays {', '.join(names)}")
        return (*args, *(named[name] for name in names[len(args) :]))

    def _fill(
        self, rows: int, inputs: list[np.ndarray], outputs: Sequence[Tensor], outs: list[Any]
    ) -> list[np.ndarray]:
        if len(outs) != len(outputs):
            raise InputError(f"out must hold {len(outputs)} arrays, not {len(outs)}")
        arrays = list(inputs)
        for array, tensor in zip(outs, outputs, strict=True):
            if not isinstance(array, np.ndarray) or (array.shape, array.dtype.name) != (tensor.shape, tensor.dtype):
                raise InputError(f"out must be a {tensor.dtype} array of shape {tensor.shape}")
            if not array.flags.writeable:
                raise InputError("out is read-only")
            direct = array.flags.c_contiguous and array.dtype.isnative
            direct = direct and not any(np.may_share_memory(array, other) for other in arrays)
            arrays.append(array if direct else new_output(tensor.shape, tensor.dtype))
        self._launch(rows, inputs, arrays[len(inputs) :])
        for array, written in zip(outs, arrays[len(inputs) :], strict=True):
            if written is not array:
                array[...] = written
        return outs
