"""Print a finished kernel as a Python function that builds it with AKG. Each line of its body gives one line of CCE."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel.numbers import BLOCK_INDEX, Expr, Number, choose, less
from veritune.targets.ascend.kernel.records import (
    REPEAT,
    Address,
    Barrier,
    Buffer,
    Compound,
    Copy,
    Define,
    Flag,
    If,
    KernelIR,
    Loop,
    Operand,
    ScalarLoad,
    ScalarStore,
    SetMask,
    Statement,
    Transpose,
    Vector,
    size_of,
    walk,
)

_SPELLINGS = {
    **{"/": "tvm.truncdiv({}, {})", "%": "tvm.truncmod({}, {})", "min": "tvm.min({}, {})", "max": "tvm.max({}, {})"},
    **{op: f"({{}} {op} {{}})" for op in "+-*&<"},
    "?": "tvm.expr.Select({}, tvm.convert({}), tvm.convert({}))",
}
_LISTS = ("va0", "va1", "va2", "va3")  # the addresses for the registers of those names


def akg_type(dtype: str) -> str:
    return {"bfloat16": "uint16", "bool": "int8"}.get(dtype, dtype)


class AkgPrinter:
    def __init__(self, kernel: KernelIR, chip: Chip) -> None:
        self._kernel, self._is_c220 = kernel, chip.arch.startswith("dav-c220")
        self._names: dict[Buffer | str, str] = {
            **{tensor.name: "gm_" + re.sub(r"\W", "_", tensor.name) for tensor in kernel.inputs + kernel.outputs},
            **{buffer: re.sub(r"\W", "_", f"ub_{buffer.name}_{n}") for n, buffer in enumerate(kernel.locations)},
        }

    def source(self) -> str:
        """Return a module whose `kernel(name)` gives the CCE source."""
        kernel, names = self._kernel, self._names
        lines = [f"k = Builder({kernel.blocks})"]
        lines += [
            f'{names[t.name]} = k.tensor("{names[t.name]}", "{akg_type(t.dtype)}")'
            for t in kernel.inputs + kernel.outputs
        ]
        lines += [f'{name} = k.argument("{name}")' for name in kernel.arguments]
        lines += [*(line for line, _ in self._body()), "return k.generate(name)"]
        builder = Path(__file__).with_name("builder.py").read_text(encoding="utf-8").partition("\n\n")[2]
        return f"{builder}\n\ndef kernel(name):\n" + "".join(f"    {line}\n" for line in lines)

    def origins(self, cce: str) -> list[str]:
        """Say what each line of the CCE source is there for. A flag or a barrier is for the next instruction."""
        lines, found = cce.split("\n"), [origin for _, origin in self._body()]
        for at in reversed(range(len(found) - 1)):
            found[at] = found[at] or found[at + 1]
        remaining = iter(found)
        return [next(remaining) if line.startswith("  ") and line.strip() != "}" else "" for line in lines]

    def _body(self) -> Iterator[tuple[str, str]]:
        for buffer, location in self._kernel.locations.items():
            yield f'{self._names[buffer]} = k.buffer("{self._names[buffer]}", {location.address}, {buffer.size})', ""
        if any(isinstance(statement, Transpose) for statement in walk(self._kernel.body)):
            yield from ((f'{name} = k.address_list("{name}")', "") for name in _LISTS)
        # The kernel before may have left these in any state.
        yield from ((_call(name), "") for name in ["set_atomic_none", *["set_mask_norm"] * self._is_c220])
        for statement in (SetMask(None), *self._kernel.body):
            yield from self._lines(statement, "")

    def _lines(self, statement: Statement, indent: str) -> Iterator[tuple[str, str]]:
        yield from ((indent + line, str(statement.origin)) for line in self._spelt(statement))
        for inner in statement.body if isinstance(statement, Compound) else ():
            yield from self._lines(inner, indent + "    " * isinstance(statement, Loop | If))

    def _spelt(self, statement: Statement) -> Iterator[str]:
        match statement:
            case Loop(index=index):
                yield f'with k.ir.for_range(0, {_number(statement.count)}, "{index.name}") as {index.name}:'
            case If():
                yield f"with k.ir.if_scope({_number(statement.condition)}):"
            case Define(variable=variable):
                yield f'{variable.name} = k.let("{variable.name}", {_number(statement.value)})'
            case ScalarLoad(variable=variable):
                yield f'{variable.name} = k.let("{variable.name}", load({self._element(statement.address)}))'
            case ScalarStore():
                yield f"k.store({self._element(statement.address)}, {_number(statement.value)})"
            case Barrier():
                yield _call("pipe_barrier", f'word("PIPE_{statement.pipe}")')
            case Flag():
                words = f"PIPE_{statement.source}", f"PIPE_{statement.target}", f"EVENT_ID{statement.event}"
                yield _call(f"{statement.action}_flag", *(f'word("{word}")' for word in words))
            case SetMask(mask=mask):
                halves = divmod(2**128 - 1 if mask is None else mask, 2**64)
                signed = [half - (half >> 63 << 64) for half in halves]  # as AKG takes them
                yield _call("set_vector_mask", *(f'tvm.const({half}, "uint64")' for half in signed))
            case Vector():
                yield self._vector(statement)
            case Copy():
                yield self._copy(statement)
            case Transpose():
                yield from self._transpose(statement)

    def _vector(self, vector: Vector) -> str:
        op, dst, operands = vector.op, vector.dst, (vector.dst, *vector.sources)
        pointers = [self._pointer(operand.address) for operand in operands]
        if op == "vbrcb":
            return _call(op, *pointers, dst.block_stride, dst.repeat_stride, vector.repeats)
        if op in ("vcadd", "vcgadd", "vcgmax"):
            mode = [0] if op == "vcadd" and self._is_c220 else []
            return _call(op, *pointers, vector.repeats, 1, 1, REPEAT, *mode)
        if op == "vector_dup":  # it has the fields of a source, and ignores them
            operands = (dst, Operand(dst.address))
        scalar = f'tvm.const({vector.scalar!r}, "float32")' if isinstance(vector.scalar, float) else vector.scalar
        strides = [operand.block_stride for operand in operands] + [operand.repeat_stride for operand in operands]
        return _call(op, *pointers, *([] if scalar is None else [scalar]), vector.repeats, *strides)

    def _copy(self, copy: Copy) -> str:
        name = "copy_gm_to_ubuf" if copy.is_load else "copy_ubuf_to_gm"
        gaps = (copy.global_gap, copy.ub_gap) if copy.is_load else (copy.ub_gap, copy.global_gap)
        start = self._pointer(copy.dst), self._pointer(copy.src), 0, copy.bursts, copy.length
        if copy.exact:
            return _call(f"{name}_align_b{8 * size_of(copy.dst.dtype)}", *start, 0, 0, *gaps)
        return _call(name, *start, *gaps)

    def _transpose(self, transpose: Transpose) -> Iterator[str]:
        """Each operand's 16 addresses go into two registers."""
        operands, pair = (transpose.dst, *transpose.sources), Expr("variable", name="pair")
        yield 'with k.ir.for_range(0, 4, "pair") as pair:'
        for name, (operand, first) in zip(_LISTS, itertools.product(operands, (0, 4)), strict=True):
            for second in (0, 1):
                block = operand.address.plus_blocks(
                    (pair + first) * operand.pair_stride + second * operand.block_stride
                )
                address = f'cast("uint64_t", {self._pointer(block)})'
                yield f'    k.store({name}, "uint64", {_number(2 * pair + second)}, {address})'
        yield from (_call("set_va_reg_sb", f'word("{name.upper()}")', name) for name in _LISTS)
        # A single repeat would add its strides once, so it gets none.
        strides = [choose(less(1, transpose.repeats), operand.repeat_stride, 0) for operand in operands]
        yield _call("scatter_vnchwconv_b16", 'word("VA0")', 'word("VA2")', transpose.repeats, *strides)

    def _element(self, address: Address) -> str:
        return f'{self._names[address.base]}, "{address.dtype}", {_number(address.offset)}'

    def _pointer(self, address: Address) -> str:
        return f"at({self._element(address)})"


def _call(name: str, *arguments: str | Number) -> str:
    return (
        f"k.call({', '.join([f'{name!r}', *(part if isinstance(part, str) else _number(part) for part in arguments)])})"
    )


def _number(number: Number) -> str:
    if isinstance(number, int):
        return str(int(number))
    if not number.args:
        return "k.axis.var" if number == BLOCK_INDEX else number.name
    return _SPELLINGS[number.op].format(*map(_number, number.args))
