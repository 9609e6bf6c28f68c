"""What an op file declares: a program, its arguments, and an independent reference."""

from __future__ import annotations

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from traceback import extract_tb
from typing import Any

import numpy as np

from veritune.errors import InputError
from veritune.lang.graph import COMPARISONS, Extent, Value, leaf, node, ordered
from veritune.workloads.parameters import Parameters

Sampler = Callable[..., np.ndarray]


@dataclass(frozen=True)
class Attribute:
    """A number that is fixed when the kernel is compiled."""

    default: float
    minimum: float = -math.inf
    maximum: float = math.inf


GAMMA = Attribute(2.0, minimum=0, maximum=1e30)  # the largest whose products stay within float32


@dataclass(frozen=True)
class Argument:
    """One input of a program. Make it with the functions below."""

    extent: Extent
    role: str
    sample: Sampler | None = None
    dtype: str | None = None
    maskable: bool = False
    sliced: bool = False


def logits(maskable: bool = True) -> Argument:
    """(rows, classes) scores. If `maskable`, checks include `-inf` and NaN on targets that support them."""
    return Argument(Extent.FULL, "logits", maskable=maskable)


def labels(sliced: bool = False) -> Argument:
    """(rows, classes) labels in any `--labels` form. If `sliced`, a class id of -1 means one outside this slice."""
    return Argument(Extent.FULL, "labels", sliced=sliced)


def per_element(sample: Sampler | None = None) -> Argument:
    return Argument(Extent.FULL, "value", sample)


def per_row(sample: Sampler | None = None, dtype: str | None = None) -> Argument:
    return Argument(Extent.ROWS, "value", sample, dtype)


def per_class(sample: Sampler | None = None, dtype: str | None = None) -> Argument:
    return Argument(Extent.CLASSES, "value", sample, dtype)


@dataclass(frozen=True)
class Tensor:
    """An argument or result of a kernel. `extent` is None for an op that is not made of rows and classes."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    extent: Extent | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.inputs + self.outputs


@dataclass(frozen=True)
class Program:
    """A traced program. `one_hot` is the labels' node when a row is known to have at most one label, of 1."""

    outputs: dict[str, Value]
    one_hot: Value | None
    class_ids: str | None
    logits: frozenset[str]


@dataclass(eq=False, kw_only=True)
class BaseOp(ABC):
    """What every kind of op has. `name`, `spec`, `path` and `source` are filled in when its file is loaded."""

    reference: Callable[..., Any]
    scale: Callable[..., Any] | None = None
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    name: str = field(default="", init=False)
    spec: str = field(default="", init=False)
    path: Path = field(default=Path(), init=False)
    source: str = field(default="", init=False)

    @property
    def labels(self) -> str | None:
        """The name of the labels argument."""
        return None

    @abstractmethod
    def signature(self, workload: Parameters) -> Signature: ...

    def sample(self, workload: Parameters, rng: np.random.Generator) -> list[np.ndarray]:
        """Draw whole inputs, for an op that does not say what its inputs are."""
        raise NotImplementedError

    def expect(self, workload: Parameters, arrays: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the right value and the natural scale of each output."""
        with blaming(self.path, f"the reference of {self.name}"), np.errstate(all="ignore"):
            values = as_tuple(self.reference(*arrays, **workload.op_attributes))
            scales = as_tuple(self.scale(*arrays, **workload.op_attributes)) if self.scale else map(_row_peak, values)
            return [(np.asarray(v), np.broadcast_to(s, np.shape(v))) for v, s in zip(values, scales, strict=True)]


@dataclass(eq=False, kw_only=True)
class Op(BaseOp):
    """An operator written in the op language.

    `program`, `reference` and `scale` take the inputs in order, then the attributes by keyword. The last two get
    float64 arrays of shape (rows, classes), (rows,) or (classes,), with the labels always dense.
    """

    program: Callable[..., Value | tuple[Value, ...]]
    inputs: Mapping[str, Argument]
    outputs: Sequence[str] = ("out",)
    output_dtype: str | None = None

    def __post_init__(self) -> None:
        self.outputs = (self.outputs,) if isinstance(self.outputs, str) else tuple(self.outputs)
        names = [*self.inputs, *self.outputs, *self.attributes]
        if len(set(names)) < len(names) or not all(name.isidentifier() and name.isascii() for name in names):
            raise InputError(f"inputs, outputs and attributes need different names that are identifiers, not {names}")
        if not any(argument.extent == Extent.FULL for argument in self.inputs.values()):
            raise InputError("an op needs an input of shape (rows, classes)")

    @property
    def labels(self) -> str | None:
        return next((name for name, argument in self.inputs.items() if argument.role == "labels"), None)

    def trace(self, workload: Parameters) -> Program:
        return _trace(self, workload)

    def signature(self, workload: Parameters) -> Signature:
        shapes = {Extent.FULL: workload.shape, Extent.ROWS: workload.shape[:-1], Extent.CLASSES: workload.shape[-1:]}

        def tensor(name: str, extent: Extent, dtype: str | None) -> Tensor:
            usual = workload.row_dtype if extent == Extent.ROWS else workload.dtype
            return Tensor(name, shapes[extent], dtype or usual, extent)

        inputs = [
            tensor(name, Extent.ROWS if workload.labels == "index" else Extent.FULL, workload.label_dtype)
            if argument.role == "labels"
            else tensor(name, argument.extent, argument.dtype)
            for name, argument in self.inputs.items()
        ]
        results = self.trace(workload).outputs
        return Signature(tuple(inputs), tuple(tensor(n, v.extent, self.output_dtype) for n, v in results.items()))

    def expect(self, workload: Parameters, arrays: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        given = {name: array.astype(np.float64) for name, array in zip(self.inputs, arrays, strict=True)}
        if workload.labels != "index" or self.labels is None:
            return super().expect(workload, list(given.values()))
        ids = arrays[list(self.inputs).index(self.labels)]
        given[self.labels] = (ids[:, None] == np.arange(workload.classes)).astype(np.float64)
        ignored = (ids == workload.ignore_index) & (not self.inputs[self.labels].sliced)
        results = super().expect(workload, list(given.values()))
        return [(np.where(ignored, 0, value.T).T, np.where(ignored, 0, scale.T).T) for value, scale in results]


@lru_cache(maxsize=256)
def _trace(op: Op, workload: Parameters) -> Program:
    values = {name: leaf("input", name, argument.extent) for name, argument in op.inputs.items()}
    class_ids = op.labels if workload.labels == "index" else None
    if class_ids:
        values[class_ids] = node("one_hot", leaf("input", class_ids, Extent.ROWS))
    with blaming(op.path, f"the program of {op.name}"):
        results = as_tuple(op.program(*values.values(), **workload.op_attributes))
        if len(results) != len(op.outputs):
            raise InputError(f"it returns {len(results)} values for the outputs {', '.join(op.outputs)}")
        if not all(isinstance(v, Value) and Extent.ROWS in v.extent and v.op not in COMPARISONS for v in results):
            raise InputError("each result must be a traced number of shape (rows, classes) or (rows,)")
    if class_ids and not op.inputs[class_ids].sliced:
        results = tuple(node("unless_ignored", values[class_ids].args[0], result) for result in results)
    one_hot = values[op.labels] if op.labels and workload.labels != "dense" else None
    if any(value.op == "gradient" and value.args[1] is one_hot for value in ordered(results)):
        one_hot = None  # the derivative with respect to a label is not 0 where the label is
    scores = frozenset(name for name, argument in op.inputs.items() if argument.role == "logits")
    return Program(dict(zip(op.outputs, results, strict=True)), one_hot, class_ids, scores)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def call_by_name(function: Callable[..., Any], offered: Mapping[str, object]) -> Any:
    """Call `function` with those of `offered` that it names as parameters."""
    return function(**{name: offered[name] for name in inspect.signature(function).parameters if name in offered})


@contextmanager
def blaming(path: Path, what: str) -> Iterator[None]:
    """Report an exception from an op file as bad input, at the last line of that file that it passed through."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{path}{f':{line}' if line else ''}: {what} failed: {cause}") from error


def _row_peak(values: np.ndarray) -> np.ndarray:
    """The scale of an output that states none: the largest magnitude in its row, and at least 1 if it has no row."""
    finite = np.abs(np.nan_to_num(np.asarray(values, np.float64), posinf=0, neginf=0))
    return finite.max(axis=-1, keepdims=True) if finite.ndim > 1 else np.maximum(finite, 1)
