"""What an op file declares: a program, its arguments, and an independent reference."""

from __future__ import annotations

import enum
import inspect
import keyword
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from traceback import extract_tb
from typing import Any, ClassVar

import numpy as np

from veritune.errors import InputError
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.graph import Value, leaf, node, rewrite, topological_order
from veritune.lang.idioms import recognised
from veritune.lang.operations import NUMBER, Extent
from veritune.lang.parts import without_parts
from veritune.lang.passes import OVER_ROWS, couples_rows
from veritune.lang.program import Program
from veritune.lang.text import listing
from veritune.lang.tracing import tracing
from veritune.support.files import digest
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.parameters import Parameters

Sampler = Callable[..., np.ndarray]
Expected = tuple[np.ndarray, np.ndarray]  # an output's right value, and its scale


class Source(enum.Enum):
    """What a workload's kernel is built from."""

    GRAPH = "a graph"
    AKG_FUNCTION = "an AKG function"
    CCE_FILE = "a CCE file"


@dataclass(frozen=True)
class Attribute:
    """A number that is fixed when the kernel is compiled.

    `run_time` is the range over which the op's functions can also take it as an input with a value per row.
    """

    default: float
    minimum: float = -math.inf
    maximum: float = math.inf
    run_time: tuple[float, float] | None = None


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


@dataclass(eq=False, kw_only=True)
class BaseOp(ABC):
    """What every kind of op has. `name`, `spec`, `path` and `sources` are filled in when its file is loaded.

    `sources` has the text of that file, and of each of the user's modules that it imports.
    """

    written_as: ClassVar[Source] = Source.AKG_FUNCTION
    from_pytorch: ClassVar[bool] = False  # then it has `rounding_effects`, and `load` mends its formula if need be
    traced_by_pytorch: ClassVar[bool] = False  # whether even a build needs PyTorch

    reference: Callable[..., Any]
    scale: Callable[..., Any] | None = None
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    name: str = field(default="", init=False)
    spec: str = field(default="", init=False)
    path: Path = field(default=Path(), init=False)
    sources: dict[Path, str] = field(default_factory=dict, init=False)

    @property
    def source(self) -> str:
        return self.sources[self.path]

    @property
    def identifier(self) -> str:
        """The name in the characters that generated code can use. It may still need a prefix, as `symbol` has."""
        name = self.name.replace(".", "_").replace("+", "_any_")
        return re.sub(r"\W", lambda match: f"u{ord(match[0]):x}", name, flags=re.ASCII)

    @property
    def symbol(self) -> str:
        """The name as a whole identifier of C and Python, for exports."""
        name = self.identifier
        return name if name.isidentifier() and not keyword.iskeyword(name) else f"op_{name}"

    @property
    def digest(self) -> str:
        """Changes with any edit to `sources`, and not when they move."""
        return digest(*sorted(self.sources.values()))

    def fingerprint(self, workload: Parameters) -> str:
        """The key for what is built or computed from this op, and can be thrown away."""
        # The graph also follows what the program takes from installed packages, data files and the environment.
        return digest(self.digest, listing(self.trace(workload).outputs))

    def origin(self, base: Path) -> str | None:
        """What tells a user's op from another of its name: the way to its file from `base`. A built-in has none."""
        return None if self.spec == self.name else Path(os.path.relpath(self.path, base.resolve())).as_posix()

    @property
    @abstractmethod
    def arguments(self) -> Mapping[str, Argument]:
        """What the op says that its inputs are. It is empty for an op that samples them itself."""

    @property
    def labels(self) -> str | None:
        """The name of the labels argument."""
        return next((name for name, argument in self.arguments.items() if argument.role == "labels"), None)

    def declared_inputs(self, workload: Parameters) -> tuple[Tensor, ...]:
        label_extent = Extent.ROWS if workload.labels == "index" else Extent.FULL
        return tuple(
            tensor_of(workload, name, label_extent, workload.label_dtype)
            if argument.role == "labels"
            else tensor_of(workload, name, argument.extent, argument.dtype)
            for name, argument in self.arguments.items()
        )

    def trace(self, workload: Parameters) -> Program:
        """The op's graph. It has no outputs where Veritune does not look inside the op."""
        return Program({}, None, None, frozenset())

    @abstractmethod
    def signature(self, workload: Parameters) -> Signature: ...

    def sample(self, workload: Parameters, rng: np.random.Generator) -> list[np.ndarray]:
        """Draw whole inputs, for an op that does not say what its inputs are."""
        raise NotImplementedError

    def rounding_effects(self, workload: Parameters, arrays: Sequence[np.ndarray], probes: int, seed: int) -> list[Any]:
        """How far rounding errors inside the reference move each output, for an op that can put them there."""
        raise NotImplementedError

    def expect(self, workload: Parameters, arrays: Sequence[np.ndarray], dtype: type = np.float64) -> list[Expected]:
        """Return the right value and the natural scale of each output. Declared inputs may be just some rows."""
        if not self.arguments:
            return self.call_reference(workload, [a.astype(dtype) if a.dtype.name in FLOATS else a for a in arrays])
        named = dict(zip(self.arguments, arrays, strict=True))
        given: dict[str, np.ndarray] = {name: array.astype(dtype) for name, array in named.items()}
        ignored = np.zeros(0, bool)
        if workload.labels == "index" and self.labels is not None:
            ids = named[self.labels]
            given[self.labels] = (ids[:, None] == np.arange(workload.classes)).astype(dtype)
            ignored = (ids == workload.ignore_index) & (not self.arguments[self.labels].sliced)
        if ignored.any() and couples_rows(list(self.trace(workload).outputs.values())):
            return self._expect_counted(workload, given, ~ignored)
        results = self._expect_dense(workload, given)
        if not ignored.any():
            return results
        is_sum = [tensor.extent == Extent.CLASSES for tensor in self.signature(workload).outputs]
        sums = [(np.zeros(workload.classes), np.zeros(workload.classes))] * len(results)
        if any(is_sum) and not ignored.all():
            with_rows = [name for name, argument in self.arguments.items() if Extent.ROWS in argument.extent]
            sums = self._expect_dense(workload, given | {name: given[name][~ignored] for name in with_rows})
        return [
            total if summed else (np.where(ignored, 0, value.T).T, np.where(ignored, 0, scale.T).T)
            for summed, total, (value, scale) in zip(is_sum, sums, results, strict=True)
        ]

    def call_reference(self, workload: Parameters, arrays: Sequence[np.ndarray]) -> list[Expected]:
        with blaming(self.path, f"the reference of {self.name}"), np.errstate(all="ignore"):
            values = as_tuple(self.reference(*arrays, **workload.op_attributes))
            scales = as_tuple(self.scale(*arrays, **workload.op_attributes)) if self.scale else map(_row_peak, values)
            return [(np.asarray(v), np.broadcast_to(s, np.shape(v))) for v, s in zip(values, scales, strict=True)]

    def _expect_counted(
        self, workload: Parameters, given: dict[str, np.ndarray], counted: np.ndarray
    ) -> list[Expected]:
        """The reference never sees the other rows, whose results are 0."""
        with_rows = [name for name, argument in self.arguments.items() if Extent.ROWS in argument.extent]
        results = self._expect_dense(workload, given | {name: given[name][counted] for name in with_rows})
        for position, output in enumerate(self.signature(workload).outputs):
            if output.extent and Extent.ROWS in output.extent:
                value, scale = np.zeros((2, len(counted), *results[position][0].shape[1:]))
                value[counted], scale[counted] = results[position]
                results[position] = value, scale
        return results

    def _expect_dense(self, workload: Parameters, given: dict[str, np.ndarray]) -> list[Expected]:
        results, outputs = self.call_reference(workload, list(given.values())), self.signature(workload).outputs
        if len(results) != len(outputs):
            raise InputError(f"the reference of {self.name} must return {len(outputs)} arrays")
        for position, output in enumerate(outputs):
            value, scale = results[position]
            if output.extent == Extent.CLASSES and self.scale is None:  # one column may cancel to nothing
                results[position] = value, np.full_like(scale, scale.max())
        return results


@dataclass(eq=False, kw_only=True)
class Op(BaseOp):
    """An operator written in the op language.

    `program`, `reference` and `scale` take the inputs in order, then the attributes by keyword. The last two get
    float64 arrays of shape (rows, classes), (rows,) or (classes,), with the labels always dense.
    """

    written_as = Source.GRAPH

    program: Callable[..., Value | tuple[Value, ...]]
    inputs: Mapping[str, Argument]
    outputs: Sequence[str] = ("out",)
    output_dtype: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        self.outputs = (self.outputs,) if isinstance(self.outputs, str) else tuple(self.outputs)
        names = [*self.inputs, *self.outputs, *self.attributes]
        if len(set(names)) < len(names) or not all(name.isidentifier() and name.isascii() for name in names):
            raise InputError(f"inputs, outputs and attributes need different names that are identifiers, not {names}")
        if not any(argument.extent == Extent.FULL for argument in self.inputs.values()):
            raise InputError("an op needs an input of shape (rows, classes)")

    @property
    def arguments(self) -> Mapping[str, Argument]:
        return self.inputs

    @property
    def output_dtypes(self) -> Sequence[str | None]:
        chosen = self.output_dtype
        return [chosen] * len(self.outputs) if chosen is None or isinstance(chosen, str) else chosen

    def trace(self, workload: Parameters) -> Program:
        return _trace(self, workload).with_own_origins()

    def signature(self, workload: Parameters) -> Signature:
        return _signature(self, workload)


def tensor_of(workload: Parameters, name: str, extent: Extent, dtype: str | None) -> Tensor:
    if extent == Extent.SCALAR:  # a total soon outgrows float16
        return Tensor(name, (), dtype or "float32", extent)
    shapes = {Extent.FULL: workload.shape, Extent.ROWS: workload.shape[:-1], Extent.CLASSES: workload.shape[-1:]}
    usual = workload.row_dtype if extent == Extent.ROWS else workload.dtype
    return Tensor(name, shapes[extent], dtype or usual, extent)


@lru_cache(maxsize=256)
def _signature(op: Op, workload: Parameters) -> Signature:
    pairs = zip(op.trace(workload).outputs.items(), op.output_dtypes, strict=True)
    outputs = tuple(tensor_of(workload, name, value.extent, dtype) for (name, value), dtype in pairs)
    return Signature(op.declared_inputs(workload), outputs)


@lru_cache(maxsize=256)
def _trace(op: Op, workload: Parameters) -> Program:
    values = {name: leaf("input", name, argument.extent) for name, argument in op.inputs.items()}
    class_ids = op.labels if workload.labels == "index" else None
    if class_ids:
        values[class_ids] = node("one_hot", leaf("input", class_ids, Extent.ROWS), detail=float(workload.classes))
    with blaming(op.path, f"the program of {op.name}"), tracing(workload.classes):
        results = as_tuple(op.program(*values.values(), **workload.op_attributes))
        if len(results) != len(op.outputs):
            raise InputError(f"it returns {len(results)} values for the outputs {', '.join(op.outputs)}")
        for result in results:
            _require_result(result, workload.classes)
    outputs = dict(zip(op.outputs, without_parts(recognised(results), workload.classes), strict=True))
    return program_of(op, workload, outputs, class_ids)


def program_of(op: BaseOp, workload: Parameters, outputs: dict[str, Value], class_ids: str | None) -> Program:
    """Add what the workload says of the labels: which rows are ignored, and whether a row has just one."""
    results = list(outputs.values())
    gradients = [value for value in topological_order(results) if value.op in ("gradient", "whole_gradient")]
    if any(value.op == "whole_gradient" for value in gradients):  # it makes sums of its own
        results = resolve_gradients(results)
    one_hot = leaf("input", op.labels, Extent.FULL) if op.labels and workload.labels == "onehot" else None
    if class_ids:
        ids = leaf("input", class_ids, Extent.ROWS)
        one_hot = node("one_hot", ids, detail=float(workload.classes))
        if op.labels == class_ids and not op.arguments[class_ids].sliced:
            results = _unless_ignored(ids, results, float(workload.ignore_index or 0))
    if any(value.args[1] is one_hot for value in gradients):
        one_hot = None  # the derivative with respect to a label is not 0 where the label is
    scores = frozenset(name for name, argument in op.arguments.items() if argument.role == "logits")
    return Program(dict(zip(outputs, results, strict=True)), one_hot, class_ids, scores)


def _require_result(value: object, classes: int) -> None:
    if isinstance(value, Value) and value.width is not None:
        raise InputError(f"a result has {value.width} classes, where a row has {classes}: fill it up with concat")
    is_number = isinstance(value, Value) and value.type == NUMBER
    if not is_number or not any(Extent.ROWS in part.extent for part in topological_order([value])):  # type: ignore[list-item]
        raise InputError("each result must be a traced number of shape (rows, classes) or (rows,), or a sum over rows")


def _unless_ignored(ids: Value, results: Sequence[Value], ignored: float) -> list[Value]:
    """An ignored row gives 0, and adds nothing to a sum."""

    def counted(value: Value) -> Value:
        return node("unless_ignored", ids, value, detail=ignored) if Extent.ROWS in value.extent else value

    summed = rewrite(results, lambda value: node(value.op, counted(*value.args)) if value.op in OVER_ROWS else None)
    return list(map(counted, summed))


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
        if isinstance(error, SyntaxError) and error.filename == str(path):
            lines.append(error.lineno)
        line = lines[-1] if lines else None
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{path}{f':{line}' if line else ''}: {what} failed: {cause}") from error


def _row_peak(values: np.ndarray) -> np.ndarray:
    """The scale of an output that states none: the largest magnitude in its row, and at least 1 if it has no row."""
    finite = np.abs(np.nan_to_num(np.asarray(values, np.float64), posinf=0, neginf=0))
    return finite.max(axis=-1, keepdims=True) if finite.ndim > 1 else np.maximum(finite, 1)
