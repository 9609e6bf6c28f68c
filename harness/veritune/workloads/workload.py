"""A workload: an op with its shape, types and attributes."""

import math
import os
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from veritune.errors import InputError, unknown
from veritune.lang.passes import couples_rows
from veritune.support import formatting, parsing
from veritune.support.files import digest
from veritune.workloads import dtypes, kernel_file, registry
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.kernel_file import KernelFile
from veritune.workloads.lifted import Lifted, lifted_op
from veritune.workloads.op import BaseOp, Signature, Source
from veritune.workloads.options import KERNEL_FILE, LABELS, LANGUAGES, TENSORS, WORKLOAD
from veritune.workloads.parameters import Parameters

DEFAULT_SHAPE = (8, 8732, 6)
LABEL_KINDS = ("dense", "onehot", "index")
MAX_CLASSES = 2**31 - 1
MAX_ELEMENTS = 2**48
_IGNORED_BY_DEFAULT = -100
_OPEN_SHAPE_ELEMENTS, _OPEN_SHAPE_ROWS = 2**19, 19  # the batch that stands for any: its size, and its fewest rows


@dataclass(frozen=True)
class Workload(Parameters):
    """Made by `create`, which validates it and puts every value in one canonical form.

    With `in_place`, the last result is written over the first input. Only `veritune.torch` asks for that, on `cpu`.
    With `any_rows` the kernel takes any number of rows, and `shape` is the batch that it is checked and timed on.
    With `planar` too, it takes (images, classes, positions). Only `veritune.torch` asks for that, on Ascend.
    """

    spec: str
    kernel_file: KernelFile | None = None
    lifted: Lifted | None = None  # `lifting.lift.workload_for` fills it in
    in_place: bool = False
    any_rows: bool = False
    planar: bool = False
    function: str | None = None  # the name of a Python function that is checked in place of the op's own kernel

    @staticmethod
    def create(op: "str | os.PathLike[str] | BaseOp", **options: Any) -> "Workload":
        """`options` are named as the flags are. One that is None takes its default."""
        found = op if isinstance(op, BaseOp) else registry.find(op)
        if not found.spec:
            raise InputError("give an op by its name or its file, as in 'my_ops.py:my_loss'")
        given = {name: value for name, value in options.items() if value is not None}
        of_file = {name: given.pop(name) for name in KERNEL_FILE if name in given and name not in found.attributes}
        for name in given:
            if name not in accepted_options(found):
                raise unknown(f"option for {found.name}:", name, accepted_options(found))
        shape, is_open = _read_shape(given.get("shape", DEFAULT_SHAPE))
        any_rows = is_open or parsing.boolean(given.get("any_rows", False), "any_rows")
        if shape[-1] > MAX_CLASSES or math.prod(shape) > MAX_ELEMENTS:
            raise InputError(f"shape {shape} is too large to index")
        dtype = dtypes.read(given.get("dtype", "float16"), "dtype", FLOATS)
        row_dtype = dtypes.read(given.get("row_dtype", dtype), "row dtype", FLOATS)
        attributes = tuple(
            (name, parsing.number(given.get(name, attribute.default), name, attribute.minimum, attribute.maximum))
            for name, attribute in sorted(found.attributes.items())
        )
        label_dtype, labels, ignored = _read_label_options(given, dtype) if found.labels else (None, None, None)
        fields = shape, dtype, row_dtype, label_dtype, labels, ignored, attributes
        made = Workload(*fields, found.spec, any_rows=any_rows)
        return replace(made, kernel_file=kernel_file.read(made, made.signature, **of_file)) if of_file else made

    @cached_property
    def op(self) -> BaseOp:
        found = registry.find(self.spec)
        return lifted_op(found, self.lifted) if self.lifted else found

    @cached_property
    def signature(self) -> Signature:
        return self.op.signature(self)

    @cached_property
    def couples_rows(self) -> bool:
        """Whether a row's results depend on the other rows, so that the reference must be given all of them at once."""
        return couples_rows(list(self.op.trace(self).outputs.values()))

    @property
    def source(self) -> Source:
        if self.kernel_file is None:
            return Source.FUNCTION if self.function else self.op.written_as
        return Source.CCE_FILE if self.kernel_file.language == "cce" else Source.ASCEND_C

    def with_rows(self, rows: int) -> "Workload":
        return replace(self, shape=(rows, self.classes))

    def options(self) -> dict[str, Any]:
        """The keywords that make this workload again, without those that only repeat a default."""
        usual = {
            "row_dtype": self.dtype,
            "labels": "dense",
            "any_rows": False,
            "label_dtype": "int32" if self.labels == "index" else self.dtype,
            "ignore_index": _IGNORED_BY_DEFAULT,
        }
        stated = {name: value for name in TENSORS if (value := getattr(self, name)) not in (None, usual.get(name))}
        of_source = self.kernel_file.options() if self.kernel_file else {"lift": True} if self.lifted else {}
        return {**stated, "shape": list(self.shape), **self.op_attributes, **of_source}

    def to_json(self) -> dict[str, Any]:
        file = self.kernel_file
        return {"op": self.op.name, **self.options()} | ({file.language: file.path.name} if file else {})

    @cached_property
    def key(self) -> str:
        """A file name: readable at the front, and unique through the hash at the back."""
        shape = "x".join(map(str, self.shape))
        return f"{self.op.name[:80]}-{shape[:60]}-{self.dtype}-{digest(self.to_json())[:8]}"

    def flags(self) -> str:
        """The command-line arguments that name this workload."""
        return naming_flags(_from_here(self.spec), self.options())

    def __str__(self) -> str:
        return title(self.to_json())

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out the cached op, whose functions cannot be pickled; a worker loads the file itself.
        return Workload, tuple(getattr(self, name) for name in self.__dataclass_fields__)


def accepted_options(op: BaseOp) -> list[str]:
    return [name for name in (*TENSORS, *op.attributes) if op.labels or name not in LABELS]


def naming_flags(op: str, options: dict[str, Any]) -> str:
    own = {name: _from_here(value) if name in LANGUAGES else value for name, value in options.items()}
    own["shape"] = ",".join(map(str, options["shape"]))
    attributes = [formatting.flags(attr=f"{name}={own.pop(name)}") for name in options if name not in WORKLOAD]
    return " ".join([shlex.quote(op), formatting.flags(**own), *attributes])


def title(fields: dict[str, Any]) -> str:
    """Name a workload, given as `Workload.to_json` gives it, in one line."""
    rest = {name: value for name, value in fields.items() if name not in ("op", "shape", "dtype")}
    switches = {"lift": "lifted", "any_rows": "any rows", "auto_sync": "no auto-sync"}
    extras = [switches.get(name, f"{name}={str(value).removesuffix('.0')}") for name, value in rest.items()]
    return " ".join([fields["op"], "x".join(map(str, fields["shape"])), fields["dtype"], *extras])


def _from_here(path: str | Path) -> str:
    return str(path).removeprefix(f"{Path.cwd()}{os.sep}")


def _read_shape(value: object) -> tuple[tuple[int, ...], bool]:
    """Return a shape of at least two axes, and whether its rows were left open. A single axis is one row."""
    extents = parsing.shape(value)
    *rows, classes = (extent for extent in extents if extent is not None)
    if None in extents:
        return (max(_OPEN_SHAPE_ROWS, _OPEN_SHAPE_ELEMENTS // classes) | 1, classes), True
    return (*(rows or [1]), classes), False


def _read_label_options(given: dict[str, Any], dtype: str) -> tuple[str, str, int | None]:
    labels = parsing.choice(given.get("labels", "dense"), "kind of labels", LABEL_KINDS, {"one_hot": "onehot"})
    if labels == "index":
        label_dtype = dtypes.read(given.get("label_dtype", "int32"), "dtype for class ids", ("int32", "int64"))
        ignored = parsing.integer(given.get("ignore_index", _IGNORED_BY_DEFAULT), "ignore_index", -(2**31), 2**31 - 1)
        return label_dtype, labels, ignored
    if "ignore_index" in given:
        raise InputError("ignore_index applies only to class ids (labels: index)")
    return dtypes.read(given.get("label_dtype", dtype), "label dtype", (*FLOATS, "int32")), labels, None
