"""What an op file declares: a program, its arguments, and an independent reference."""

import enum
import inspect
import keyword
import math
import numbers
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from traceback import extract_tb
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np

from veritune.errors import InputError, InternalError
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.graph import Value, leaf, node, topological_order
from veritune.lang.idioms import recognised
from veritune.lang.operations import NUMBER, Extent
from veritune.lang.parts import without_parts
from veritune.lang.passes import unless_ignored
from veritune.lang.program import Program
from veritune.lang.text import listing
from veritune.lang.tracing import tracing
from veritune.support.files import PACKAGE, digest
from veritune.workloads.dtypes import FLOATS, name_of
from veritune.workloads.parameters import Parameters

Method = TypeVar("Method", bound=Callable[..., Any])
Sampler = Callable[..., np.ndarray]
_TRACING_CODE = (f"{PACKAGE}/lang/", f"{PACKAGE}/aten/")


def cached(method: Method) -> Method:
    """Keep a method's results for the latest ops and workloads."""
    return cast(Method, lru_cache(maxsize=256)(method))


class Source(enum.Enum):
    """What a workload's kernel is built from."""

    GRAPH = "a graph"
    AKG_FUNCTION = "an AKG function"
    CCE_FILE = "a CCE file"
    ASCEND_C = "an Ascend C kernel"
    FUNCTION = "a Python function"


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
    within: float = math.inf

    @property
    def follows(self) -> list[str]:
        """What its sampler asks for by name."""
        return list(inspect.signature(self.sample).parameters) if self.sample else []


def logits(maskable: bool = True, within: float = math.inf) -> Argument:
    """(rows, classes) scores. If `maskable`, checks include `-inf` and NaN on targets that support them.

    `within` is the largest size that the kernel is meant for, and leaves out every mask.
    """
    if not isinstance(within, numbers.Real) or not within > 0:
        raise InputError(f"`within` is the largest size of a logit, a number above 0, not {within!r}")
    return Argument(Extent.FULL, "logits", maskable=maskable and within == math.inf, within=float(within))


def labels(sliced: bool = False) -> Argument:
    """(rows, classes) labels in any `--labels` form. If `sliced`, a class id of -1 means one outside this slice."""
    return Argument(Extent.FULL, "labels", sliced=sliced)


def per_element(sample: Sampler | None = None) -> Argument:
    return Argument(Extent.FULL, "value", sample)


def per_row(sample: Sampler | None = None, dtype: str | None = None) -> Argument:
    return Argument(Extent.ROWS, "value", sample, None if dtype is None else name_of(dtype))


def per_class(sample: Sampler | None = None, dtype: str | None = None) -> Argument:
    return Argument(Extent.CLASSES, "value", sample, None if dtype is None else name_of(dtype))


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

    inputs: Any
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
    def is_built_in(self) -> bool:
        return self.spec == self.name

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

    def named_after(self, op: "BaseOp", suffix: str = "") -> Self:
        """Make this op one that is derived from `op`, and so belongs to its file."""
        self.name, self.spec, self.path, self.sources = op.name + suffix, op.spec + suffix, op.path, op.sources
        return self

    def origin(self, base: Path) -> str | None:
        """What tells a user's op from another of its name: the way to its file from `base`. A built-in has none."""
        return None if self.is_built_in else Path(os.path.relpath(self.path, base.resolve())).as_posix()

    @property
    def arguments(self) -> Mapping[str, Argument]:
        """What the op says that its inputs are. It is empty for an op that samples them itself."""
        return self.inputs if isinstance(self.inputs, Mapping) else {}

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
        return self._traced(workload).with_own_origins()

    def _traced(self, workload: Parameters) -> Program:
        return Program({}, None, None, frozenset())

    @abstractmethod
    def signature(self, workload: Parameters) -> Signature: ...

    def sample(self, workload: Parameters, rng: np.random.Generator) -> list[np.ndarray]:
        """Draw whole inputs, for an op that does not say what its inputs are."""
        raise NotImplementedError

    def rounding_effects(self, workload: Parameters, arrays: Sequence[np.ndarray], probes: int, seed: int) -> list[Any]:
        """How far rounding errors inside the reference move each output, for an op that can put them there."""
        raise NotImplementedError

    def run_sampler(self, name: str, shape: tuple[int, ...], offered: Mapping[str, object]) -> np.ndarray:
        """Draw one input with its sampler, which takes what it names of `offered`."""
        sampler = self.arguments[name].sample
        assert sampler is not None
        with blaming(self.path, f"the sampler of {name}"), np.errstate(all="ignore"):
            return np.broadcast_to(call_by_name(sampler, {**offered, "shape": shape}), shape)

    def expected(
        self, workload: Parameters, arrays: Sequence[np.ndarray], dtype: type = np.float64, scales: bool = False
    ) -> list[np.ndarray]:
        """Return the right value of each output, or else its `scale`. Declared inputs may be just some rows."""
        if not self.arguments:
            widened = [array.astype(dtype) if array.dtype.name in FLOATS else array for array in arrays]
            return self.apply_reference(workload, widened, scales)
        given = dict(zip(self.arguments, arrays, strict=True))
        with_rows = [name for name, argument in self.arguments.items() if Extent.ROWS in argument.extent]
        counted = np.ones(len(given[with_rows[0]]), bool)
        if workload.labels == "index" and self.labels is not None:
            counted = (given[self.labels] != workload.ignore_index) | self.arguments[self.labels].sliced
            given[self.labels] = given[self.labels][:, None] == np.arange(workload.classes)
        if not counted.all():  # the reference never sees an ignored row, whose results are 0
            given |= {name: given[name][counted] for name in with_rows}
        outputs = self.signature(workload).outputs
        results = [np.zeros(shape_of(output.extent, len(counted), workload.classes)) for output in outputs]
        if not counted.any():
            return results
        values = self.apply_reference(workload, [array.astype(dtype) for array in given.values()], scales)
        if len(values) != len(outputs):
            raise InputError(f"the reference of {self.name} must return {len(outputs)} arrays")
        for output, result, value in zip(outputs, results, values, strict=True):
            shape = shape_of(output.extent, int(counted.sum()), workload.classes)
            if value.size != math.prod(shape):
                raise InputError(f"the reference gives shape {value.shape} for {output.name}, where {shape} is needed")
            result[... if shape == result.shape else counted] = value.reshape(shape)
        return results

    def apply_reference(
        self, workload: Parameters, arrays: Sequence[np.ndarray], scales: bool = False
    ) -> list[np.ndarray]:
        """Call the reference, or else `scale`, on arrays that are just as it takes them."""
        with blaming(self.path, f"the reference of {self.name}"), np.errstate(all="ignore"):
            values = list(map(np.asarray, as_tuple(self.reference(*arrays, **workload.op_attributes))))
            if scales and self.scale:
                pairs = zip(as_tuple(self.scale(*arrays, **workload.op_attributes)), values, strict=True)
                return [np.broadcast_to(scale, value.shape) for scale, value in pairs]
            return values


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
    output_dtype: str | Sequence[str | None] | None = None

    def __post_init__(self) -> None:
        self.outputs = (self.outputs,) if isinstance(self.outputs, str) else tuple(self.outputs)
        names, count = [*self.inputs, *self.outputs, *self.attributes], len(self.outputs)
        if len(set(names)) < len(names) or not all(name.isidentifier() and name.isascii() for name in names):
            raise InputError(f"inputs, outputs and attributes need different names that are identifiers, not {names}")
        chosen = self.output_dtype if isinstance(self.output_dtype, list | tuple) else [self.output_dtype] * count
        if len(chosen) != count:
            raise InputError(f"`output_dtype` has {len(chosen)} types for the outputs {', '.join(self.outputs)}")
        self.output_dtypes = [None if dtype is None else name_of(dtype) for dtype in chosen]
        if not any(argument.extent == Extent.FULL for argument in self.inputs.values()):
            raise InputError("an op needs an input of shape (rows, classes)")

    @cached
    def signature(self, workload: Parameters) -> Signature:
        pairs = zip(self.trace(workload).outputs.items(), self.output_dtypes, strict=True)
        outputs = tuple(tensor_of(workload, name, value.extent, dtype) for (name, value), dtype in pairs)
        return Signature(self.declared_inputs(workload), outputs)

    @cached
    def _traced(self, workload: Parameters) -> Program:
        values = {name: leaf("input", name, argument.extent) for name, argument in self.inputs.items()}
        class_ids = self.labels if workload.labels == "index" else None
        if class_ids:
            values[class_ids] = node("one_hot", leaf("input", class_ids, Extent.ROWS), detail=float(workload.classes))
        with blaming(self.path, f"the program of {self.name}"), tracing(workload.classes):
            results = as_tuple(self.program(*values.values(), **workload.op_attributes))
            if len(results) != len(self.outputs):
                raise InputError(f"it returns {len(results)} values for the outputs {', '.join(self.outputs)}")
            for result in results:
                _require_result(result, workload.classes)
        outputs = dict(zip(self.outputs, without_parts(recognised(results), workload.classes), strict=True))
        return program_of(self, workload, outputs, class_ids)


def shape_of(extent: Extent | None, rows: int, classes: int) -> tuple[int, ...]:
    """The shape of a batch's tensor, whose rows lie along one axis."""
    return tuple(size for axis, size in ((Extent.ROWS, rows), (Extent.CLASSES, classes)) if extent and axis in extent)


def tensor_of(workload: Parameters, name: str, extent: Extent, dtype: str | None) -> Tensor:
    if extent == Extent.SCALAR:  # a total soon outgrows float16
        return Tensor(name, (), dtype or "float32", extent)
    shapes = {Extent.FULL: workload.shape, Extent.ROWS: workload.shape[:-1], Extent.CLASSES: workload.shape[-1:]}
    usual = workload.row_dtype if extent == Extent.ROWS else workload.dtype
    return Tensor(name, shapes[extent], dtype or usual, extent)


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
            results = unless_ignored(ids, results, float(workload.ignore_index or 0))
    if any(value.args[1] is one_hot for value in gradients):
        one_hot = None  # the derivative with respect to a label is not 0 where the label is
    scores = frozenset(name for name, argument in op.arguments.items() if argument.role == "logits")
    return Program(dict(zip(outputs, results, strict=True)), one_hot, class_ids, scores)


def _require_result(value: object, classes: int) -> None:
    if isinstance(value, Value) and value.width is not None:
        raise InputError(f"a result has {value.width} classes, where a row has {classes}: fill it up with concat")
    numbers = [value] if isinstance(value, Value) and value.type == NUMBER else []
    if not any(Extent.ROWS in part.extent for part in topological_order(numbers)):
        raise InputError("each result must be a traced number of shape (rows, classes) or (rows,), or a sum over rows")


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def call_by_name(function: Callable[..., Any], offered: Mapping[str, object]) -> Any:
    """Call `function` with those of `offered` that it names as parameters."""
    return function(**{name: offered[name] for name in inspect.signature(function).parameters if name in offered})


@contextmanager
def blaming(path: Path, what: str) -> Iterator[None]:
    """Report an exception as bad input at the op file's last line that it passed, unless our own tracing broke."""
    try:
        yield
    except (MemoryError, InternalError):
        raise
    except Exception as error:
        # PyTorch's own errors pass through our hooks.
        frames = [frame for frame in extract_tb(error.__traceback__) if not frame.name.startswith("__torch_")]
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        if isinstance(error, SyntaxError) and error.filename == str(path):
            lines.append(error.lineno)
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        is_misuse = isinstance(error, InputError | TypeError) or (isinstance(error, AttributeError) and lines)
        if frames[-1].filename.startswith(_TRACING_CODE) and not is_misuse:
            raise InternalError(f"{what} failed at {frames[-1].filename}:{frames[-1].lineno}: {cause}") from error
        raise InputError(f"{path}{f':{lines[-1]}' if lines else ''}: {what} failed: {cause}") from error
