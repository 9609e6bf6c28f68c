"""Builds a kernel in AKG's IR, for AKG's code generator. This file's text heads every explicit kernel's function."""

import os
from typing import Any

from akg import tvm


class Builder:
    def __init__(self, blocks: int) -> None:
        self.ir, self.axis = tvm.ir_builder.create(), tvm.thread_axis((0, blocks), "blockIdx.x")
        self.parameters: list[Any] = []
        self.types: dict[Any, Any] = {}
        self.ir.scope_attr(self.axis, "thread_extent", blocks)
        self.ir.scope_attr(tvm.thread_axis("cce"), "coproc_scope", 1)  # marks a kernel as one for the AI Core

    def tensor(self, name: str, dtype: str) -> Any:
        self.parameters.append(tvm.var(name, "handle"))
        self.types[self.parameters[-1]] = tvm.const(0, dtype)
        return self.parameters[-1]

    def argument(self, name: str) -> Any:
        """An integer parameter. AKG's launcher casts it from a pointer, so it has 64 bits."""
        self.parameters.append(tvm.var(name, "int64"))
        return self.parameters[-1].astype("int32")

    def buffer(self, name: str, address: int, size: int) -> Any:
        """`size` bytes of UB. Each access states its own type."""
        data = tvm.var(name, "handle")
        fields = {"buffer_var": data, "dtype": "uint8", "extents": tvm.convert([size]), "free_function": "nop"}
        fields |= {"new_expr": tvm.convert(address), "condition": tvm.const(1, "uint1")}
        self.ir.scope_attr(data, "storage_scope", "local.UB")
        self.ir.emit(lambda rest: tvm.make.node("Allocate", body=rest, **fields))
        return data

    def address_list(self, name: str) -> Any:
        return self.ir.allocate("uint64", (8,), name=name, scope="local.REG").asnode()

    def let(self, name: str, value: Any) -> Any:
        value = tvm.convert(value)
        variable = tvm.var(name, value.dtype)
        self.ir.emit(lambda rest: tvm.make.LetStmt(variable, value, rest))
        return variable

    def store(self, data: Any, dtype: str, index: Any, value: Any) -> None:
        self.ir.emit(tvm.make.Store(data, tvm.convert(value).astype(dtype), tvm.convert(index)))

    def call(self, name: str, *arguments: Any) -> None:
        self.ir.emit(tvm.call_extern("float32", name, *arguments))

    def generate(self, name: str) -> str:
        """Return the CCE source, with its launcher."""
        os.environ["RUNTIME_MODE"] = "csim"  # emit the source, and do not call ccec
        # For the first 910's section it would record overflows, which a masked logit causes even in a good step.
        tvm.get_global_func("cce.set_product_section")("2.2")
        tvm.register_func("tvm_callback_cce_postproc", lambda code, *_: code, override=True)
        parameters, axes, types = map(tvm.convert, (self.parameters, [self.axis], self.types))
        fields = {"args": parameters, "args_real": parameters, "thread_axis": axes, "handle_data_type": types}
        fields |= {"func_type": 2, "is_packed_func": False, "is_restricted": True, "workspace": None}
        function = tvm.make.node("LoweredFunc", name=f"{name}_kernel0", body=self.ir.get(), **fields)
        return tvm.codegen.build_module([function], "cce").get_source()


def load(data: Any, dtype: str, index: Any) -> Any:
    return tvm.make.Load(dtype, data, tvm.convert(index))


def at(data: Any, dtype: str, index: Any) -> Any:
    if dtype == "bfloat16":  # which AKG does not know
        space = "__gm__" if data.name.startswith("gm_") else "__ubuf__"
        return cast(f"{space} bfloat16_t *", at(data, "uint16", index))
    return tvm.call_pure_intrin("handle", "tvm_address_of", load(data, dtype, index))


def cast(ctype: str, value: Any) -> Any:
    return tvm.call_pure_extern("uint64", f"({ctype})", value)


def word(text: str) -> Any:
    """A name that the chip's compiler defines."""
    return tvm.call_pure_intrin("int32", "tvm_cce_string_print", text)
