"""Print a kernel as the parts of an Ascend C class. exports/templates has the text around them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from veritune.lang.tracing import Origin
from veritune.targets.ascend.ascendc import names, queues
from veritune.targets.ascend.ascendc.expressions import ExpressionPrinter
from veritune.targets.ascend.ascendc.names import Names, camel_case, pascal_case, snake_case
from veritune.targets.ascend.ascendc.queues import SCRATCH, MethodCall, QueueCall, UbRegion
from veritune.targets.ascend.cce import C_TYPES
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel import records as ir
from veritune.targets.ascend.kernel.numbers import Expr, Number, most, parts, substituted

_CALLS = {
    **{f"v{name.lower()}": name for name in ("Add", "Sub", "Mul", "Div", "Max", "Min", "And", "Or", "Not", "Abs")},
    **{f"v{name.lower()}": name for name in ("Adds", "Muls", "Maxs", "Mins", "Axpy", "Exp", "Ln", "Sqrt")},
    **{"vmla": "MulAddDst", "vmadd": "FusedMulAdd", "vector_dup": "Duplicate", "vconv": "Cast", "vbrcb": "Brcb"},
    **{"vcadd": "WholeReduceSum", "vcgadd": "BlockReduceSum", "vcgmax": "BlockReduceMax"},
}
_ROUND_MODES = {"r": "CAST_RINT", "f": "CAST_FLOOR"}  # by the last letter of a conversion
_TWO_TYPES = ("Cast", "Axpy", "MulAddDst")  # their templates name the source's type too
_FEW_USES = 2
_INDENT = "    "


class AscendCPrinter:
    """Prints one kernel when it is made. `process` has the lines of `Process`, and `methods` those that it calls."""

    def __init__(self, kernel: ir.KernelIR, chip: Chip, prefetch: bool, classes: int) -> None:
        self.names, self._classes, self._arguments = Names(), classes, kernel.arguments
        self.regions, body = queues.arranged(kernel, chip, prefetch)
        self.globals: dict[str, str] = {}  # the type of each tensor that is copied
        self.methods: dict[tuple[str, ...], str] = {}  # names, by parameters and lines
        self._handles: dict[ir.Buffer, ir.Buffer | UbRegion] = {
            buffer: buffer if region.position == SCRATCH else region
            for region in self.regions
            for buffer in region.offsets
        }
        self._tensors: dict[ir.Buffer | UbRegion, tuple[str, str]] = {}  # names and types
        self._number = self.numbers = ExpressionPrinter(self.names, dict(_variable_names(body, {})), classes)
        self._subjects: dict[object, str] = {}  # what each buffer is now named after
        self._shared = dict.fromkeys(self._survey(body))
        self._origins: list[Origin | str] = []  # of the method's steps so far
        self.process = self._method_lines(body)

    @property
    def members(self) -> list[tuple[str, str, str | None]]:
        """The name, type and view of each tensor that several methods use. One that a queue gives has no view."""
        return [(*self._tensors[own], self._view(own) if isinstance(own, ir.Buffer) else None) for own in self._shared]

    def declarations(self) -> dict[str, list[str]]:
        """The names of the class's members, by their type."""
        scratch = [region for region in self.regions if region.position == SCRATCH]
        sizes = {self.size_name(region): region.size for region in self.regions}
        members = [
            *(("static constexpr uint32_t", f"{name} = {size}") for name, size in sizes.items()),
            *((f"TQue<TPosition::{r.position}, 1>", self.region_name(r)) for r in self.regions if r not in scratch),
            *[(f"TBuf<TPosition::{SCRATCH}>", f"scratch[{len(scratch)}]")] * bool(scratch),
            *((f"GlobalTensor<{kind}>", self.global_name(tensor)) for tensor, kind in self.globals.items()),
            *((f"LocalTensor<{kind}>", name) for name, kind, _ in self.members),
            *(("int32_t", name) for name in (*self._arguments, *self.numbers.members)),
        ]
        return {kind: [name for own, name in members if own == kind] for kind, _ in members}

    def global_name(self, tensor: str) -> str:
        return self.names.of((tensor, "global"), camel_case(f"{tensor} gm"))

    def region_name(self, region: UbRegion) -> str:
        if region.position == SCRATCH:
            return f"scratch[{[each for each in self.regions if each.position == SCRATCH].index(region)}]"
        return self.names.of((region, "queue"), self._tensors[region][0].replace("Local", "Queue"))

    def size_name(self, region: UbRegion) -> str:
        stem = snake_case(re.sub(r"Queue|\W", "", self.region_name(region)))
        return self.names.of((region, "size"), f"{stem.upper()}_BYTES")

    def _survey(self, body: ir.Body) -> Iterator[ir.Buffer | UbRegion]:
        """Name each tensor by its first use, and yield those that a method takes from outside."""
        inner = [part.body for part in ir.walk(body) if isinstance(part, MethodCall)]
        for copy in (part for own in inner for part in _everywhere(own) if isinstance(part, ir.Copy)):
            ub, gm = (copy.dst, copy.src) if copy.is_load else (copy.src, copy.dst)
            self.globals[str(gm.base)] = C_TYPES[gm.dtype]
            self._name(ub, f"{gm.base} local")
        for part in _everywhere(body):
            for address in _addresses(part):
                self._name(address, _words(part, address))
                self._subjects.setdefault(address.base, names.subject_of(part.origin))
        scopes = [body, *(part.body for part in _everywhere(body) if isinstance(part, MethodCall))]
        users = Counter(handle for scope in scopes for handle in self._used(scope))
        for scope in scopes:
            held = {part.region for part in ir.walk(scope) if isinstance(part, QueueCall)}
            yield from (handle for handle in self._used(scope) if users[handle] > 1 and handle not in held)

    def _name(self, address: ir.Address, words: str) -> None:
        """A tensor takes the first type that it has other than plain bits."""
        assert isinstance(address.base, ir.Buffer)
        handle = self._handles[address.base]
        name, kind = self._tensors.get(handle) or (self.names.of(handle, camel_case(words)), "uint")
        self._tensors[handle] = name, C_TYPES[address.dtype] if kind.startswith("uint") else kind

    def _used(self, body: Iterable[ir.Statement]) -> dict[ir.Buffer | UbRegion, None]:
        plain = [part for part in ir.walk(body) if not isinstance(part, ir.Compound | MethodCall)]
        return {self._handles[use.buffer]: None for part in plain for use in part.accesses}

    def _view(self, buffer: ir.Buffer) -> str:
        region, kind = next(each for each in self.regions if buffer in each.offsets), self._tensors[buffer][1]
        size = next(np.dtype(dtype).itemsize for dtype, own in C_TYPES.items() if own == kind)
        start = region.offsets[buffer] // size
        return _indexed(f"{self.region_name(region)}.Get<{kind}>()", "OTHER_BANKS" if start == ir.LANES else start)

    def _method_lines(self, body: ir.Body) -> list[str]:
        """The numbers that many of its calls share get names first."""
        outer = self._number.in_scope, self._origins
        self._number.in_scope, self._origins = {}, []
        own_loops = {part.index for part in ir.walk(body) if isinstance(part, ir.Loop)}
        repeats = Counter(part.repeats for part in ir.walk(body) if isinstance(part, ir.Vector))
        frequent = [count for count, uses in repeats.items() if uses > _FEW_USES and most(count) > ir.REPEAT]
        common = sorted((count for count in frequent if own_loops.isdisjoint(parts(count))), key=most)
        lines = []
        for count in common:
            is_per_row = count != common[-1] and most(count) * self._classes == most(common[-1])
            if is_per_row and isinstance(count, Expr):
                lines.append(self._constant("tileRows", count * ir.LANES))
            elif count == common[-1] and isinstance(count, Expr):
                lines.append(self._constant("repeats", count))
        for part in ir.expressions(part for part in ir.walk(body) if isinstance(part, ir.Transpose)):
            if part.name == "stretch" and own_loops.isdisjoint(parts(part)):  # most of a transpose's strides have it
                lines.append(self._constant(part.name, part))
        lines += self._block(body, set(self._shared), is_outermost=True)
        self._number.in_scope, self._origins = outer
        return lines

    def _constant(self, wanted: str, number: Number) -> str:
        value, taken = self._number(number), sum(name.startswith(wanted) for name in self._number.in_scope.values())
        name = self._number.in_scope[number] = f"{wanted}{taken + 1 if taken else ''}"
        return f"const int32_t {name} = {value};"

    def _block(self, body: ir.Body, declared: set[ir.Buffer | UbRegion], is_outermost: bool = False) -> list[str]:
        match body:
            case QueueCall(region=region), ir.Vector(op="vector_dup", scalar=0, mask=None) as zeros, QueueCall():
                start = self._element(zeros.dst.address)[1]
                return [self._call("ZeroPadding", self.region_name(region), start, zeros.repeats)]
        lines: list[str] = []
        for statement in body:
            work = [part for part in ir.walk([statement]) if _addresses(part)]
            if work and not any(isinstance(part, QueueCall | MethodCall) for part in ir.walk([statement])):
                lines += self._opening(work[0], declared, is_outermost)
                lines += self._declared(statement, declared)
            match statement:
                case ir.Loop(body=(ir.Transpose() as turned,)) if _starts_at_zero(turned, statement.index):
                    lines.append(self._transpose(turned, statement))
                    continue
                case ir.Loop(count=count):
                    i = self._number(statement.index)
                    end = self._number.constant(count) if isinstance(count, int) else self._number(count, 3)
                    lines.append(f"for (int32_t {i} = 0; {i} < {end}; ++{i})")
                case ir.If():
                    lines.append(f"if ({self._number(statement.condition)})")
                case ir.Group():
                    lines += self._block(statement.body, declared)
                case _:
                    lines += self._statement(statement, declared)
            if isinstance(statement, ir.Loop | ir.If):
                inner = [_INDENT + line for line in self._block(statement.body, set(declared))]
                lines += inner if len(inner) == 1 else [lines.pop() + " {", *inner, "}"]
        return lines

    def _declared(self, statement: ir.Statement, declared: set[ir.Buffer | UbRegion]) -> Iterator[str]:
        for buffer in self._used([statement]):
            if isinstance(buffer, ir.Buffer) and buffer.name == "padding":  # it is only cleared, so it needs no name
                self._tensors[buffer] = self._view(buffer), self._tensors[buffer][1]
            elif isinstance(buffer, ir.Buffer) and buffer not in declared:
                declared.add(buffer)
                yield f"auto {self._tensors[buffer][0]} = {self._view(buffer)};"

    def _opening(self, work: ir.Statement, declared: set[ir.Buffer | UbRegion], may_rename: bool) -> Iterator[str]:
        """Say which line a step is for. A tensor that the step overwrites takes a name from that line."""
        if self._origins[-1:] != [work.origin]:
            yield names.comment(_purpose(work, is_first=work.origin not in self._origins))
            self._origins.append(work.origin)
        buffer, subject = _addresses(work)[0].base, names.assigned_by(work.origin)
        is_own = may_rename and buffer in declared and buffer not in self._shared
        if is_own and isinstance(work, ir.Vector) and subject not in ("", self._subjects[buffer]):
            assert isinstance(buffer, ir.Buffer)
            old, kind = self._tensors[buffer]
            self._tensors[buffer] = self.names.of(work, camel_case(f"{subject} {_call_name(work)}")), kind
            self._subjects[buffer] = subject
            yield f"auto {self._tensors[buffer][0]} = {old};  // in place"

    def _statement(self, statement: ir.Statement, declared: set[ir.Buffer | UbRegion]) -> Iterator[str]:
        match statement:
            case QueueCall(name=call, region=region):
                (name, kind), queue = self._tensors[region], self.region_name(region)
                taken = f"{'' if region in declared else 'auto '}{name} = {queue}.{call}<{kind}>();"
                yield taken if call in ("AllocTensor", "DeQue") else f"{queue}.{call}({name});"
                declared.add(region)
            case MethodCall():
                yield self._call(self._method(statement), *statement.arguments)
            case ir.Barrier():
                yield f"PipeBarrier<PIPE_{statement.pipe}>();"
            case ir.Flag(action=action, source=source, target=target):
                yield f"{action.title()}Flag<HardEvent::{source}_{target}>(EVENT_ID{statement.event});"
            case ir.ScalarLoad(variable=variable, address=address):
                tensor, at = self._element(address)
                yield f"const {C_TYPES[address.dtype]} {self._number(variable)} = {tensor}.GetValue({at});"
            case ir.ScalarStore():
                tensor, at = self._element(statement.address)
                yield self._call(f"{tensor}.SetValue", at, statement.value)
            case ir.Copy():
                yield self._copy(statement)
            case ir.Transpose():
                yield self._transpose(statement, None)
            case ir.Vector():
                yield self._vector(statement)
            case ir.SetMask(mask=None):
                yield "ResetMask();"
            case ir.SetMask(mask=int(bits)):
                yield f"SetVectorMask<{'half' if bits >> 64 else 'float'}>({bits >> 64:#x}, {bits % 2**64:#x});"
            case _:
                raise NotImplementedError(f"the Ascend C printer has no form for {type(statement).__name__}")

    def _method(self, method: MethodCall) -> str:
        """Return its name. Methods that read the same are one."""
        signature = ", ".join(f"int32_t {self._number(parameter)}" for parameter in queues.free_variables(method.body))
        text = signature, *self._method_lines(method.body)
        moved = (c.src if c.is_load else c.dst for c in ir.walk(method.body) if isinstance(c, ir.Copy))
        name = self.names.of(text, method.stage + next((pascal_case(str(gm.base)) for gm in moved), ""))
        return self.methods.setdefault(text, name)

    def _vector(self, vector: ir.Vector) -> str:
        """No call sets the mask, which would take the scalar unit longer than many an instruction takes."""
        name, operands = _call_name(vector), (vector.dst, *vector.sources)
        types = [C_TYPES[operand.address.dtype] for operand in operands]
        first: list[ir.Address | Number | str] = [operand.address for operand in operands]
        if name == "Cast":
            first.append(f"RoundMode::{_ROUND_MODES.get(vector.op[-1], 'CAST_NONE')}")
        elif isinstance(vector.scalar, float):
            literal = f"{np.float32(vector.scalar)!s}f"
            first.append(literal if types[0] == "float" else f"{types[0]}({literal})")
        elif vector.scalar is not None:
            first.append(f"{types[0]}({self._number(vector.scalar)})")
        strides = [own.block_stride for own in operands] + [own.repeat_stride for own in operands]
        rest: list[Number | str] = ["KEEP", vector.repeats]
        if name == "Brcb":
            return self._call(name, *first, vector.repeats, self._params("BrcbRepeatParams", *strides[::2]))
        if "Reduce" in name:  # those of a block take the repeats before the mask
            rest = [*(rest[::-1] if name.startswith("Block") else rest), 1, 1, ir.REPEAT]
        elif name == "Duplicate":
            rest += strides
        elif strides == [1] * len(operands) + [ir.REPEAT] * len(operands):
            rest.append("{}")
        else:
            rest.append(self._params("UnaryRepeatParams" if len(operands) == 2 else "BinaryRepeatParams", *strides))
        return self._call(f"{name}<{', '.join(types[: 1 + (name in _TWO_TYPES)])}, false>", *first, *rest)

    def _transpose(self, transpose: ir.Transpose, loop: ir.Loop | None) -> str:
        """A `loop` around it goes into the call."""
        tensors, strides = list[str](), list[str]()
        for own in (transpose.dst, *transpose.sources):
            step = substituted(own.address.offset, {loop.index: 1}) // ir.per_block("uint16") if loop else 0
            tensor, at = self._element(replace(own.address, offset=0) if loop else own.address)
            tensors.append(re.sub(r"As<\w+>\((\w+)\)$", r"\1", _indexed(tensor, at)))
            listed = ", ".join(map(self._number, (own.block_stride, own.pair_stride, own.repeat_stride, step)))
            strides.append(f"{{{listed}}}")
        return self._call("TransposeSquares", *tensors, transpose.repeats, loop.count if loop else 1, *strides)

    def _copy(self, copy: ir.Copy) -> str:
        gaps = (copy.global_gap, copy.ub_gap) if copy.is_load else (copy.ub_gap, copy.global_gap)
        if copy.exact and copy.bursts == 1:
            return self._call("CopyExactly", copy.dst, copy.src, copy.length // ir.size_of(copy.dst.dtype))
        if copy.exact:
            padding = [f"DataCopyPadExtParams<{C_TYPES[copy.dst.dtype]}>()"] * copy.is_load
            runs = self._call("DataCopyExtParams", copy.bursts, copy.length, *gaps, 0).removesuffix(";")
            return self._call("DataCopyPad", copy.dst, copy.src, runs, *padding)
        if copy.bursts == 1:
            return self._call("DataCopy", copy.dst, copy.src, copy.length * ir.per_block(copy.dst.dtype))
        runs = self._call("DataCopyParams", copy.bursts, copy.length, *gaps).removesuffix(";")
        return self._call("DataCopy", copy.dst, copy.src, runs)

    def _params(self, struct: str, *fields: Number) -> str:
        """Braces would refuse to narrow a number that is known only at run time."""
        listed = ", ".join(map(self._number, fields))
        return f"{{{listed}}}" if all(isinstance(field, int) for field in fields) else f"{struct}({listed})"

    def _call(self, name: str, *arguments: ir.Address | Number | str) -> str:
        def printed(argument: ir.Address | Number | str) -> str:
            if isinstance(argument, ir.Address):
                return _indexed(*self._element(argument))
            return argument if isinstance(argument, str) else self._number(argument)

        return f"{name}({', '.join(map(printed, arguments))});"

    def _element(self, address: ir.Address) -> tuple[str, str]:
        """Return the tensor in the address's type, and the index into it."""
        if isinstance(address.base, str):
            return self.global_name(address.base), self._number(address.offset)
        handle, wanted = self._handles[address.base], C_TYPES[address.dtype]
        name, kind = self._tensors[handle]
        start = handle.offsets[address.base] // ir.size_of(address.dtype) if isinstance(handle, UbRegion) else 0
        return name if kind == wanted else f"As<{wanted}>({name})", self._number(address.offset + start)


def _indexed(tensor: str, at: int | str) -> str:
    return tensor if str(at) == "0" else f"{tensor}[{at}]"


def _variable_names(body: ir.Body, outer: dict[str, int]) -> Iterator[tuple[Expr, str]]:
    """Drop each variable's serial number. `outer` counts those in scope that have each name."""
    taken = Counter(outer)
    for statement in _ungrouped(body):
        inner = taken
        if isinstance(statement, ir.Loop | ir.ScalarLoad):
            variable = statement.index if isinstance(statement, ir.Loop) else statement.variable
            stem = variable.name.rstrip("0123456789")
            inner = taken + Counter([stem])
            yield variable, f"{stem}{inner[stem]}" if taken[stem] else stem
        if isinstance(statement, ir.ScalarLoad):
            taken = inner
        elif isinstance(statement, ir.Compound | MethodCall):
            yield from _variable_names(statement.body, inner)


def _ungrouped(body: ir.Body) -> list[ir.Statement]:
    return [part for one in body for part in (_ungrouped(one.body) if isinstance(one, ir.Group) else [one])]


def _everywhere(body: ir.Body) -> Iterator[ir.Statement]:
    for statement in ir.walk(body):
        yield statement
        if isinstance(statement, MethodCall):
            yield from _everywhere(statement.body)


def _starts_at_zero(transpose: ir.Transpose, index: Expr) -> bool:
    return all(substituted(address.offset, {index: 0}) == 0 for address in _addresses(transpose))


def _call_name(vector: ir.Vector) -> str:
    return _CALLS["vconv" if vector.op.startswith("vconv") else vector.op]


def _purpose(work: ir.Statement, is_first: bool) -> str:
    match work:
        case ir.Vector(op="vector_dup", scalar=0, origin=str()):
            return "Zeros, also where no data will lie."
    return names.described(work.origin, with_text=is_first)


def _words(statement: ir.Statement, address: ir.Address) -> str:
    """What to call a buffer that this statement is the first to touch."""
    assert isinstance(address.base, ir.Buffer)
    subject, kind = names.subject_of(statement.origin), re.sub(r"^conv_.*", "cast", address.base.name)
    if kind in (subject, "planes", "value"):
        kind = "transposed" if isinstance(statement, ir.Transpose) else "values"
    return f"{subject} {kind}" if subject else f"{kind} local"


def _addresses(statement: ir.Statement) -> list[ir.Address]:
    """What the vector or the scalar unit touches, the output first."""
    if isinstance(statement, ir.Vector | ir.Transpose):
        return [operand.address for operand in (statement.dst, *statement.sources)]
    return [statement.address] if isinstance(statement, ir.ScalarLoad | ir.ScalarStore) else []
