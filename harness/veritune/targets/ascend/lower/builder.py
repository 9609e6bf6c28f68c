"""Writes a kernel instruction by instruction with AKG. This file's text heads every explicit kernel's function."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from akg import tvm

PIPES = {"S": 1, "V": 2, "MTE2": 5, "MTE3": 6}


class Builder:
    def __init__(self, blocks: int) -> None:
        self.ir = tvm.ir_builder.create()
        axis = tvm.thread_axis("blockIdx.x")
        self.ir.scope_attr(axis, "thread_extent", blocks)
        self.block = axis.var

    def buffer(self, name: str, size: int) -> Any:
        """`size` bytes of UB. Each access states its own type. AKG tells a scalar access's memory by the name."""
        return self.ir.allocate("float32", (math.ceil(size / 4),), name=f"{name}_local_UB", scope="local.UB").asnode()

    @contextmanager
    def on(self, pipe: str) -> Iterator[None]:
        """AKG orders whole scopes, so the instructions in one must not depend on each other."""
        with self.ir.new_scope():
            self.ir.scope_attr(tvm.thread_axis("cce"), "coproc_scope", PIPES[pipe])
            yield

    def loop(self, count: Any, name: str) -> Any:
        """AKG writes only loops of a known length. Any other gets a stand-in, which `NAME_end` later replaces."""
        if not isinstance(count, int):
            self.let(f"{name}_end", count)
            count = 2**20  # too long to unroll, and short enough that AKG's count of its steps does not overflow
        return self.ir.for_range(0, count, name=name)

    def let(self, name: str, value: Any) -> Any:
        """A variable. AKG would write out again at each use whatever it took to be pure."""
        variable = tvm.var(name)
        self.ir.emit(lambda rest: tvm.make.LetStmt(variable, tvm.call_extern("int32", "int", value), rest))
        return variable

    def when(self, condition: Any) -> Any:
        return self.ir.if_scope(opaque("bool", condition))

    def call(self, name: str, *arguments: Any) -> None:
        self.ir.emit(tvm.call_extern("float32", name, *arguments))


def opaque(ctype: str, value: Any) -> Any:
    """A C++ cast that AKG cannot see through. It would split loops at a condition, and gets some of those wrong."""
    return tvm.call_pure_extern({"bool": "bool", "int": "int32"}[ctype], ctype, value)


def macro(name: str, *arguments: Any) -> Any:
    """A whole number from one of the macros that are added to AKG's source."""
    return tvm.call_pure_extern("int32", name, *arguments)


def get(data: Any, dtype: str, index: Any) -> Any:
    return tvm.make.Load(dtype, data, tvm.convert(index))


def at(data: Any, dtype: str, mode: str, offset: Any) -> Any:
    """A pointer whose offset is hidden, so that AKG orders any two accesses to one buffer.

    It would compare offsets of different types as if they were of one, and leave out flags that are needed.
    """
    kind, start = tvm.call_pure_intrin(dtype, "type_annotation"), opaque("int", tvm.convert(offset))
    return tvm.call_intrin("handle", "tvm_access_ptr", kind, data, start, 1, {"r": 1, "w": 2, "rw": 3}[mode])
