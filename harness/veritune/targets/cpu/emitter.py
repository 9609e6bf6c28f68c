"""A thin builder of TVM statements with explicit vector types. Only build workers import this module."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tvm import ir, tirx

Expr = Any
BFLOAT16_BITS = "uint16"  # TVM's own bfloat16 needs passes that this code does not go through
_LLVM_TYPES = {"float32": "float", "float16": "half", "bfloat16": "i16"}
_FIRST = [tirx.const(0, "int64")]


def index(value: int) -> Expr:
    return tirx.const(value, "int64")


def vector_type(dtype: str, lanes: int) -> str:
    dtype = BFLOAT16_BITS if dtype == "bfloat16" else dtype
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def lanes_of(vector: Expr) -> int:
    return vector.ty.dtype.lanes


def spread(scalar: Expr, lanes: int) -> Expr:
    return scalar if lanes == 1 else tirx.Broadcast(scalar, lanes)


def _span(start: Expr, lanes: int) -> list[Expr]:
    start = index(start) if isinstance(start, int) else start
    return [start if lanes == 1 else tirx.Ramp(start, index(1), lanes)]


def _joined(statements: list[Expr]) -> Expr:
    return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)


@dataclass(frozen=True)
class OpenLoop:
    counter: Expr
    count: Expr
    body: list[Expr] = field(default_factory=list)


class Emitter:
    """Collects the body of one function."""

    def __init__(self) -> None:
        self.parameters: list[Expr] = []
        self._declarations: list[Expr] = []
        self._bodies: list[list[Expr]] = [[]]
        self._numbers = itertools.count()
        self._helpers: dict[str, str] = {}

    def scalar_parameter(self, name: str) -> Expr:
        self.parameters.append(tirx.Var(name, "int64"))
        return self.parameters[-1]

    def array_parameter(self, name: str, dtype: str) -> Expr:
        dtype = vector_type(dtype, 1)
        self.parameters.append(tirx.Var(name, ir.PointerType(ir.PrimType(dtype))))
        buffer = tirx.decl_buffer((1,), dtype, name, data_alignment=1)  # users' arrays have any alignment
        self._declarations.append(tirx.DeclBuffer(buffer, data=self.parameters[-1]))
        return buffer

    def let(self, value: Expr) -> Expr:
        """Return a new variable. It is a buffer of one element, which LLVM keeps in a register.

        A binding could not be assigned again, and TVM's simplifier inlines those, in exponential time.
        """
        buffer = tirx.decl_buffer((1,), value.ty.dtype, f"cell{next(self._numbers)}", scope="local")
        self._declarations.append(tirx.AllocBuffer(buffer))
        self._bodies[-1].append(tirx.BufferStore(buffer, value, _FIRST))
        return tirx.BufferLoad(buffer, _FIRST)

    def assign(self, variable: Expr, value: Expr) -> None:
        self._bodies[-1].append(tirx.BufferStore(variable.source, value, _FIRST))

    def load(self, buffer: Expr, start: Expr, lanes: int) -> Expr:
        return self.let(tirx.BufferLoad(buffer, _span(start, lanes)))

    def store(self, buffer: Expr, start: Expr, value: Expr) -> None:
        self._bodies[-1].append(tirx.BufferStore(buffer, value, _span(start, lanes_of(value))))

    def stream(self, buffer: Expr, start: Expr, value: Expr, dtype: str, aligned: Expr) -> None:
        """Store past the caches if `aligned` is not 0 at run time. TVM has no such store, so it is given in LLVM IR."""
        lanes = lanes_of(value)
        name, kind = f"stream_{dtype}x{lanes}", f"<{lanes} x {_LLVM_TYPES[dtype]}>"
        size = min(64, lanes * (4 if dtype == "float32" else 2))
        # Volatile, or LLVM merges the two stores and drops the hint.
        self._helpers[name] = f"""
            define void @{name}(ptr %to, {kind} %value, i64 %aligned) alwaysinline {{
              %plain = icmp eq i64 %aligned, 0
              br i1 %plain, label %cached, label %streamed
            cached:
              store {kind} %value, ptr %to, align 1
              ret void
            streamed:
              store volatile {kind} %value, ptr %to, align {size}, !nontemporal !0
              ret void
            }}"""
        self._bodies[-1].append(tirx.Evaluate(tirx.call_extern("void", name, _address(buffer, start), value, aligned)))

    def prefetch_line(self, buffer: Expr, start: Expr, locality: int) -> None:
        options = [tirx.const(number, "int32") for number in (0, locality, 1)]
        call = tirx.call_llvm_intrin("void", "llvm.prefetch", _address(buffer, start), *options)
        self._bodies[-1].append(tirx.Evaluate(call))

    def shuffle(self, vectors: Sequence[Expr], lanes: Sequence[int]) -> Expr:
        return self.let(tirx.Shuffle(list(vectors), list(lanes)))

    def join(self, parts: Sequence[Expr]) -> Expr:
        return parts[0] if len(parts) == 1 else self.shuffle(parts, range(sum(map(lanes_of, parts))))

    def split(self, joined: Expr, lanes: int) -> list[Expr]:
        starts = range(0, lanes_of(joined), lanes)
        return [joined] if len(starts) == 1 else [self.shuffle([joined], range(at, at + lanes)) for at in starts]

    @contextmanager
    def loop(self, count: Expr) -> Iterator[Expr]:
        loop = self.open_loop(count)
        with self.inside(loop.body):
            yield loop.counter
        self.close(loop)

    def open_loop(self, count: Expr) -> OpenLoop:
        """A loop that takes statements until `close` puts it in its place."""
        counter = tirx.Var(f"i{next(self._numbers)}", "int64")
        return OpenLoop(counter, index(count) if isinstance(count, int) else count)

    @contextmanager
    def inside(self, body: list[Expr]) -> Iterator[list[Expr]]:
        self._bodies.append(body)
        yield body
        self._bodies.pop()

    def close(self, loop: OpenLoop) -> None:
        self._bodies[-1].append(tirx.For(loop.counter, index(0), loop.count, tirx.ForKind.SERIAL, _joined(loop.body)))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.inside([]) as body:
            yield
        self._bodies[-1].append(tirx.IfThenElse(condition, _joined(body), None))

    def function(self) -> Expr:
        body = tirx.SeqStmt([*self._declarations, *self._bodies[0]])
        if self._helpers:
            helpers = "\n".join([*self._helpers.values(), "!0 = !{i32 1}\n"])
            body = tirx.AttrStmt(self.parameters[0], "pragma_import_llvm", ir.StringImm(helpers), body)
        return tirx.PrimFunc(self.parameters, body)


def _address(buffer: Expr, start: Expr) -> Expr:
    return tirx.address_of(tirx.BufferLoad(buffer, _span(start, 1)))
