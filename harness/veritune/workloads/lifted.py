"""An AKG function that has been lifted into a graph. From here on it is an op like any other."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from veritune.errors import InputError
from veritune.lang.graph import Value
from veritune.lang.operations import Extent
from veritune.lang.program import Program
from veritune.lang.tracing import Origin
from veritune.workloads.op import BaseOp, Signature, Source, Tensor, cached, program_of, tensor_of
from veritune.workloads.parameters import Parameters


@dataclass(frozen=True)
class Header:
    """How the function is called. Each of `others` is a parameter's name, its value here, and its default, as text."""

    name: str
    tensors: tuple[str, ...]
    others: tuple[tuple[str, str, str | None], ...]
    output_shapes: tuple[tuple[int, ...], ...]
    in_place: bool  # whether it binds a result to an input's memory


@dataclass(frozen=True)
class Lifted:
    """What a function was found to compute at one `shape`. It can be pickled, so a worker needs no AKG to use it.

    `origins` has every node with the user's line, in topological order, which spares pickle a deep recursion.
    """

    shape: tuple[int, ...]
    signature: Signature
    class_ids: str | None
    header: Header
    origins: tuple[tuple[Value, Origin | None], ...] = field(repr=False)
    results: tuple[Value, ...] = field(repr=False)


@dataclass(eq=False, kw_only=True)
class LiftedOp(BaseOp):
    written_as = Source.GRAPH

    function: BaseOp
    lifted: Lifted

    @cached
    def _traced(self, workload: Parameters) -> Program:
        for value, origin in self.lifted.origins:
            value.origin = origin
        names = [tensor.name for tensor in self.lifted.signature.outputs]
        return program_of(self, workload, dict(zip(names, self.lifted.results, strict=True)), self.lifted.class_ids)

    def signature(self, workload: Parameters) -> Signature:
        own = self.lifted.signature

        def fitted(tensor: Tensor) -> Tensor:
            """A tensor keeps the function's own shape, where that shows its rows and classes."""
            assert tensor.extent is not None
            if tensor in own.inputs and not tensor.extent:
                return tensor
            is_plain = tensor.extent == Extent.ROWS or (len(tensor.shape) > 1 and tensor.shape[-1] == workload.classes)
            if workload.shape == self.lifted.shape and is_plain and Extent.ROWS in tensor.extent:
                return tensor
            return tensor_of(workload, tensor.name, tensor.extent, tensor.dtype)

        return Signature(tuple(map(fitted, own.inputs)), tuple(map(fitted, own.outputs)))

    def sample(self, workload: Parameters, rng: np.random.Generator) -> list[np.ndarray]:
        if workload.shape != self.lifted.shape:
            raise InputError(f"to serve any number of rows, {self.name} must declare its inputs, as with logits()")
        pairs = zip(self.function.sample(workload, rng), self.signature(workload).inputs, strict=True)
        return [array.reshape(tensor.shape) for array, tensor in pairs]

    def expected(
        self, workload: Parameters, arrays: Sequence[np.ndarray], dtype: type = np.float64, scales: bool = False
    ) -> list[np.ndarray]:
        """An undeclared op's reference knows one shape, so a few rows are repeated until they fill it."""
        if self.arguments:
            return super().expected(workload, arrays, dtype, scales)
        whole, own = replace(workload, shape=self.lifted.shape), self.lifted.signature
        rows = next(a.size // whole.classes for a, t in zip(arrays, own.inputs, strict=True) if t.extent == Extent.FULL)
        parts = []
        for start in range(0, rows, whole.rows):
            chosen = np.arange(start, start + whole.rows) % rows
            filled = [
                (array.reshape(rows, -1)[chosen] if _has_rows(tensor) else array).reshape(tensor.shape)
                for array, tensor in zip(arrays, own.inputs, strict=True)
            ]
            parts.append(super().expected(whole, filled, dtype, scales))

        def joined(pieces: Sequence[np.ndarray], tensor: Tensor) -> np.ndarray:
            if not _has_rows(tensor):
                return pieces[0]
            return np.concatenate([piece.reshape(whole.rows, -1) for piece in pieces])[:rows]

        return [joined([part[at] for part in parts], tensor) for at, tensor in enumerate(own.outputs)]


def _has_rows(tensor: Tensor) -> bool:
    return tensor.extent in (Extent.FULL, Extent.ROWS)


@lru_cache(maxsize=256)
def lifted_op(function: BaseOp, lifted: Lifted) -> LiftedOp:
    # The function was never promised to take -inf, and the graph does what the function does.
    declared = {name: replace(argument, maskable=False) for name, argument in function.arguments.items()}
    same = {name: getattr(function, name) for name in ("reference", "scale", "attributes")}
    return LiftedOp(function=function, lifted=lifted, inputs=declared, **same).named_after(function)
