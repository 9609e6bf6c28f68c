"""Write one stage as the source of a plain AKG DSL function. The text that is compiled is the text that is exported."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import COMPARISONS, REDUCTIONS, Extent
from veritune.targets.ascend.akg.scheduled.stages import Stage

PACK = 16  # vtranspose moves 16 x 16 values
EXPRESSIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": '{} * tvm.const(-1, "float32")',
    "abs": "tvm.abs({})",
    "exp": "tvm.exp({})",
    "log": "tvm.log({})",
    "sqrt": "tvm.sqrt({})",
    "maximum": "tvm.max({}, {})",
    "minimum": "tvm.min({}, {})",
    "spread": "{}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "tvm.expr.EQ({}, {})",
    "where": "tvm.expr.Select({}, {}, {})",
}


@dataclass(frozen=True)
class _Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    axes: tuple[str, ...] = ("i", "j")

    @property
    def element(self) -> str:
        return f"{self.name}[{', '.join(self.axes)}]"

    def at(self, own: Extent, within: Extent) -> str:
        """The element that a step of extent `within` reads: a per-row tensor is broadcast from its unit axis."""
        broadcast = own == Extent.ROWS and within == Extent.FULL
        return f"{self.name}[{', '.join('0' if broadcast and axis == 'j' else axis for axis in self.axes)}]"


class DslWriter:
    """`layout` is plain, transposed or packed. `pieces` says how 32-bit buffers cross a transpose as float16 pieces.

    The axes are i for rows and j for classes. Packed, i counts packs of 16 rows, and a is the row in its pack.
    """

    def __init__(self, stage: Stage, layout: str, dtypes: Mapping[str, str], pieces: Mapping[str, str]) -> None:
        self.stage, self.layout, self.dtypes, self.pieces = stage, layout, dtypes, pieces
        self.pack = PACK if layout == "packed" else 1
        self.axes = {"plain": ("i", "j"), "transposed": ("j", "i"), "packed": ("a", "j", "i")}[layout]
        self.lines: list[str] = []
        self.tensors: dict[Value, _Tensor] = {}
        self.overrides: dict[str, str] = {}
        self.parameters = {
            name: _Tensor("in_" + re.sub(r"\W", "_", name), self._stored_shape(extent), self._dtype(name))
            for name, extent in stage.inputs.items()
        }

    def source(self) -> str:
        """Return `def kernel(*parameters)`, which gives the stage's outputs."""
        for value in topological_order(self.stage.outputs.values()):
            if value.extent and value.op not in COMPARISONS:
                self.tensors[value] = self._node(value)
        results = [self._store(name, value) for name, value in self.stage.outputs.items()]
        head = f"def kernel({', '.join(tensor.name for tensor in self.parameters.values())}):"
        body = "".join(f"\n    {line}" for line in [*self.lines, f"return [{', '.join(results)}]"])
        return f"{head}{body}\n"

    def _dtype(self, buffer: str) -> str:
        return self.dtypes.get(buffer, "float32")

    def _sizes(self, extent: Extent) -> dict[str, int]:
        """Per-row tensors keep a unit axis, without which akg.differentiate indexes them wrongly."""
        classes = self.stage.classes if Extent.CLASSES in extent else 1
        return {"a": self.pack, "i": self.stage.rows // self.pack, "j": classes}

    def _stored_shape(self, extent: Extent) -> tuple[int, ...]:
        sizes = self._sizes(extent)
        if extent == Extent.CLASSES:
            return (sizes["j"],)
        if (self.layout, extent) == ("transposed", Extent.ROWS):
            return 1, sizes["i"]
        return sizes["i"], self.pack * sizes["j"]

    def _compute(self, hint: str, like: _Tensor, body: str, dtype: str = "float32") -> _Tensor:
        name = f"{hint}_{len(self.lines)}"
        self.lines.append(f'{name} = tvm.compute({like.shape}, lambda {", ".join(like.axes)}: {body}, "{name}")')
        return _Tensor(name, like.shape, dtype, like.axes)

    def _form(self, extent: Extent) -> _Tensor:
        if extent == Extent.CLASSES:
            return _Tensor("", (self.stage.classes,), axes=("j",))
        return _Tensor("", tuple(self._sizes(extent)[axis] for axis in self.axes), axes=self.axes)

    def _map(self, hint: str, template: str, *args: _Tensor) -> _Tensor:
        return self._compute(hint, args[0], template.format(*(arg.element for arg in args)))

    def _cast(self, tensor: _Tensor, dtype: str) -> _Tensor:
        if tensor.dtype == dtype:
            return tensor
        return self._compute("cast", tensor, f'{tensor.element}.astype("{dtype}")', dtype)

    def _operand(self, value: Value, within: Extent) -> str:
        if value.op == "constant":
            limit = float(np.finfo(np.float32).max)
            return f'tvm.const({min(max(value.number, -limit), limit)!r}, "float32")'
        if value not in self.tensors:
            return f"({self._expression(value, within)})"
        return self.tensors[value].at(value.extent, within)

    def _expression(self, value: Value, within: Extent) -> str:
        return EXPRESSIONS[value.op].format(*(self._operand(arg, within) for arg in value.args))

    def _node(self, value: Value) -> _Tensor:
        if value.op == "input":
            return self._load(str(value.detail), value.extent)
        if value.op in REDUCTIONS:
            return self._reduce(value)
        if value.op in ("frozen", "with_slope"):
            return self._override(value)
        if value.op == "gradient":
            result, x = (self.tensors[arg].name for arg in value.args[:2])
            head, extent = value.args[2], value.args[0].extent  # AKG takes even a plain number as a tensor
            tensor = self.tensors.get(head) or self._compute("head", self._form(extent), self._operand(head, extent))
            name, rules = f"gradient_{len(self.lines)}", ", ".join(f"{k}: {v}" for k, v in self.overrides.items())
            self.lines.append(f"{name} = akg.differentiate({result}, [{x}], {tensor.name}, override={{{rules}}})[0]")
            return _Tensor(name, self._form(value.extent).shape, axes=self.axes)
        return self._compute(value.op, self._form(value.extent), self._expression(value, value.extent))

    def _reduce(self, value: Value) -> _Tensor:
        terms = self._cast(self.tensors[value.args[0]], str(value.detail or "float32"))
        axis = f"k_{len(self.lines)}"
        self.lines.append(f'{axis} = tvm.reduce_axis((0, {self.stage.classes}), "{axis}")')
        term = f"{terms.name}[{', '.join(axis if name == 'j' else name for name in self.axes)}]"
        body = f"tvm.{value.op}({term}, axis={axis})" if self.stage.classes > 1 else terms.element
        return self._cast(self._compute(value.op, self._form(Extent.ROWS), body, terms.dtype), "float32")

    def _override(self, value: Value) -> _Tensor:
        """Tell akg.differentiate the derivative of a step that it should not look inside."""
        tensor = self.tensors[value.args[0]]
        if value.op == "frozen":
            self.overrides[tensor.name] = "([], None)"
            return tensor
        _, x, slope = value.args
        form = self._form(x.extent)
        head = _Tensor("head", (), axes=tensor.axes).at(value.args[0].extent, x.extent)
        body = f"lambda {', '.join(form.axes)}: {head} * {self._operand(slope, x.extent)}"
        rule = f'lambda out, inputs, head, *_: [tvm.compute({form.shape}, {body}, "slope_of_{tensor.name}")]'
        self.overrides[tensor.name] = f"([{self.tensors[x].name}], {rule})"
        return tensor

    def _transpose(self, tensor: _Tensor) -> _Tensor:
        flipped = _Tensor("", tensor.shape[::-1], axes=tensor.axes[::-1])
        return self._compute("transposed", flipped, tensor.element, tensor.dtype)

    def _load(self, buffer: str, extent: Extent) -> _Tensor:
        stored, form = self.parameters[buffer], self._form(extent)
        if extent == Extent.CLASSES or self.layout == "plain" or (self.layout, extent) == ("transposed", Extent.ROWS):
            return self._cast(_Tensor(stored.name, stored.shape, stored.dtype, form.axes), "float32")
        lanes = self._cross(buffer, stored)
        if self.layout == "transposed":
            return self._cast(lanes, "float32")
        place = f"a * {form.shape[1]} + j, i"
        return self._compute("unpacked", form, f'{lanes.name}[{place}].astype("float32")')

    def _store(self, buffer: str, value: Value) -> str:
        tensor, dtype = self.tensors[value], self._dtype(buffer)
        if self.layout == "packed":
            _, width, packs = tensor.shape
            flat = _Tensor("", (PACK * width, packs), axes=("j", "i"))
            body = f'{tensor.name}[j // {width}, j % {width}, i].astype("{dtype}")'
            return self._cast(self._cross(buffer, self._compute("packed", flat, body, dtype)), dtype).name
        tensor = self._cast(tensor, dtype)
        if value.extent == Extent.FULL and self.layout == "transposed":
            tensor = self._transpose(tensor)
        elif value.extent == Extent.FULL and self.stage.classes * np.dtype(dtype).itemsize < 32:
            tensor = self._transpose(self._transpose(tensor))  # packs rows shorter than a block, or AKG uses one core
        taken = [other.name for name, other in self.parameters.items()]
        return (self._compute("copy", tensor, tensor.element, dtype) if tensor.name in taken else tensor).name

    def _cross(self, buffer: str, tensor: _Tensor) -> _Tensor:
        """Transpose. AKG does that in the vector unit only for float16, so wider values can go as float16 pieces."""
        method = self.pieces.get(buffer)
        if method is None or tensor.dtype == "float16":
            return self._transpose(tensor)
        tensor = self._cast(tensor, "float32")
        if method == "exact":
            return self._transpose(self._cast(tensor, "float16"))
        if method == "sum":  # three pieces hold a value in float16's range to within 3e-8
            return self._cross_as_sum(tensor, 3)
        # Any magnitude: a float16 logarithm, and two pieces for the quotient that is left, which is near 1.
        size = self._map("size", 'tvm.log(tvm.abs({}) + tvm.const(1e-30, "float32"))', tensor)
        size = self._cast(size, "float16")
        quotient = self._map("quotient", "{} / tvm.exp({})", tensor, self._cast(size, "float32"))
        moved = self._cross_as_sum(quotient, 2)
        return self._map("restored", "{} * tvm.exp({})", moved, self._cast(self._transpose(size), "float32"))

    def _cross_as_sum(self, tensor: _Tensor, count: int) -> _Tensor:
        piece = self._cast(tensor, "float16")
        moved = self._cast(self._transpose(piece), "float32")
        if count == 1:
            return moved
        rest = self._map("rest", "{} - {}", tensor, self._cast(piece, "float32"))
        return self._map("joined", "{} + {}", moved, self._cross_as_sum(rest, count - 1))
