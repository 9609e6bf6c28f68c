"""Run Huawei's c220 library bitcode on this host, and hand each of its instructions to the simulator."""

import ctypes
import itertools
import os
import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from ctypes import CFUNCTYPE, c_double, c_float, c_int64, c_void_p
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from benchmarks.simulator.bisheng_mlir import PIPES, Memref, dense
from veritune.support import native
from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim import simulator, source

# The runtime's entries, wrapped so that a fatal fault, which is a C++ exception, does not have to cross Python.
_SHIM = r"""
#include "machine.h"
using namespace vt;
using I = int64_t;
#define TRY(...) { try { return __VA_ARGS__; } catch (const Fault& f) { fprintf(stderr, "%s\n", text(f.kind, ": ", f.detail).c_str()); _Exit(1); } }
extern "C" {
void (*python)();
void vt_entry(const I*) { python(); }
void vector(I op, I n, const Operand* o, double s, I mode) TRY(vt_vector({Op(op), 0, Type::float32, Type::float32, n, o[0], o[1], o[2], s, int(mode)}))
void copy(I op, const I* f) TRY(vt_copy({Op(op), 0, f[0], f[1], f[2], f[3], f[4], f[5], 4, f[6], f[7]}))
void flag(I set, I from, I to, I event) TRY(vt_flag(set, from, to, event, 0))
void* scalar(I address, I size, I write) TRY(vt_scalar(false, address, size, write, 0))
}
"""  # noqa: E501
_CHIP_PIPES = [PIPES.index(name) for name in ("S", "V", "M", "MTE1", "MTE2", "MTE3", "ALL")]
_COUNTING_BIT = 56  # of the control register
_ARGUMENT_SHIFT = 40


class Library:
    """The `wanted` functions of the bitcode, on float32. `used` gathers the names of the instructions that ran."""

    def __init__(self, bitcode: Path, wanted: Iterable[str]) -> None:
        self.used: set[str] = set()
        self._control, self._mask = 0, [-1, -1]
        self._runtime = simulator.runtime()
        self._ops = self._runtime.vt_op_names().decode().split()
        self._callbacks: list[Any] = []  # they must outlive the compiled code
        self._engine = self._compile(_for_the_host(str(llvm.parse_bitcode(bitcode.read_bytes())), wanted))

    def launch(self, kernel: Callable[..., None], blocks: int, arrays: Sequence[np.ndarray]) -> simulator.Report:
        shim = native.compile_shared({"shim.cc": _SHIM}, ["-std=c++17", "-w", f"-I{source.RUNTIME}", "shim.cc"])
        assert isinstance(shim, bytes), shim
        names = [f"argument {number}" for number in range(len(arrays))]
        step, self._shim = KernelLaunch("", blocks, names, names[-1:]), simulator.load(shim)
        memrefs = [dense((number + 1) << _ARGUMENT_SHIFT, list(array.shape)) for number, array in enumerate(arrays)]
        entry = CFUNCTYPE(None)(lambda: _or_exit(kernel, *memrefs))
        c_void_p.in_dll(self._shim, "python").value = ctypes.cast(entry, c_void_p).value
        return simulator.launch(self._shim, step, find("910B2"), dict(zip(names, arrays, strict=True)))

    def call(self, name: str, *arguments: Memref | float | int) -> None:
        packed = [
            _integers(a.address, a.address, a.offset, *a.sizes, *a.strides)
            if isinstance(a, Memref)
            else (c_float(a) if isinstance(a, float) else c_int64(a))
            for a in arguments
        ]
        types: list[Any] = [c_void_p if isinstance(argument, ctypes.Array) else type(argument) for argument in packed]
        CFUNCTYPE(None, *types)(self._engine.get_function_address(f"_mlir_ciface_{name}"))(*packed)

    def set_flag(self, source: int, target: int, event: int) -> None:
        _invoke(self._shim.flag, 1, source, target, event)

    def wait_flag(self, source: int, target: int, event: int) -> None:
        _invoke(self._shim.flag, 0, source, target, event)

    def pipe_barrier(self, pipe: int) -> None:
        _invoke(self._runtime.vt_barrier, pipe, 0)

    def get_block_idx(self) -> int:
        return _invoke(self._runtime.vt_block, 0)

    def set_mask_norm(self) -> None:
        self._execute("SET.CTRL", self._control & ~(1 << _COUNTING_BIT))

    def _execute(self, name: str, *args: Any) -> int | None:
        self.used.add(name)
        match name.split("."):
            case ["scalar"]:
                return _invoke(self._shim.scalar, *args)
            case ["GET", "CTRL"]:
                return self._control
            case ["SBITSET0" | "SBITSET1" as which, *_]:
                return args[0] & ~(1 << args[1]) | int(which[-1]) << args[1]
            case ["SET", "CTRL"]:
                self._control = args[0]
                _invoke(self._runtime.vt_mask_mode, self._control >> _COUNTING_BIT & 1, 0)
            case ["MOVEMASK", *_]:
                self._mask[args[0]] = args[1]
                _invoke(self._runtime.vt_mask, self._mask[1], self._mask[0], 0)
            case ["BARRIER", *_]:
                self.pipe_barrier(_CHIP_PIPES[args[0]])
            case [action, "FLAG", "IMM"]:
                _invoke(self._shim.flag, int(action == "SET"), _CHIP_PIPES[args[0]], _CHIP_PIPES[args[1]], args[2])
            case ["SET", "MOV", "PAD", "VAL"]:
                _invoke(self._runtime.vt_padding, args[0], 0)
            case ["MOV", origin, *rest] if "ALIGN" in rest:
                self._copy("copy_gm_to_ubuf" if origin == "OUT" else "copy_ubuf_to_gm", *args)
            case [op, "f32" | "b32" | "u32", *_]:
                self._vector(op.lower().replace("movev", "vector_dup"), args)
            case _:
                raise NotImplementedError(f"not decoded: {name}")
        return None

    def _copy(self, op: str, to: int, source: int, config: int, gaps: int) -> None:
        bursts, length, left, right = _fields(config, (4, 12), (16, 21), (48, 6), (54, 6))
        fields = _integers(to, source, bursts, length, *_fields(gaps, (0, 32), (32, 32)), left, right)
        _invoke(self._shim.copy, self._ops.index(op), fields)

    def _vector(self, op: str, args: Sequence[Any]) -> None:
        """The fields are where the bitcode itself packs them. An operand is its address and its two strides."""
        with_mode = op in ("vcadd", "vcmax", "vcmin")
        config, mode, scalar = args[-2] if with_mode else args[-1], args[-1] if with_mode else 0, 0.0
        if with_mode or op in ("vcgadd", "vcpadd"):
            operands = [args[0], 0, *_fields(config, (0, 16)), args[1], *_fields(config, (16, 16), (32, 16))]
        elif len(args) == 4 and not isinstance(args[2], float):
            operands = [n for i in range(3) for n in (args[i], *_fields(config, (8 * i, 8), (24 + 8 * i, 8)))]
        else:
            block_stride, low, high = _fields(config, (0, 16), (32, 8), (52, 4))
            operands = [args[0], block_stride, high << 8 | low]
            operands += [] if op == "vector_dup" else [args[1], *_fields(config, (16, 16), (40, 12))]
            scalar = next((argument for argument in args if isinstance(argument, float)), 0.0)
        (repeat,) = _fields(config, (56, 8))
        padded = _integers(*operands, *[0] * (9 - len(operands)))
        _invoke(self._shim.vector, self._ops.index(op), repeat, padded, c_double(scalar), mode)

    def _compile(self, text: str) -> Any:
        for name, parameters in re.findall(r"^declare [^@]*@hivm\.([^(]+)\((.*)\)", text, re.M):
            types = [c_float if word.startswith("float") else c_int64 for word in parameters.split(", ") if word]
            callback = CFUNCTYPE(c_int64, *types)(lambda *args, name=name: _or_exit(self._execute, name, *args) or 0)
            self._callbacks.append(callback)
            llvm.add_symbol(f"hivm.{name}", ctypes.cast(callback, c_void_p).value)
        for name in ("memcpy", "memset"):
            llvm.add_symbol(name, ctypes.cast(ctypes.CDLL(None)[name], c_void_p).value)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(llvm.get_host_cpu_name(), opt=0, jit=True)
        module = llvm.parse_assembly(text)
        # Unoptimised, the library has dead loads through null pointers.
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
        builder.getModulePassManager().run(module, builder)
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return engine


def _for_the_host(text: str, wanted: Iterable[str]) -> str:
    """Keep what the wanted functions reach, drop what is the chip's, and send scalar accesses to the simulator."""
    inlined = "|".join(re.findall(r"^attributes (#\d+) = . alwaysinline", text, re.M))
    text = re.sub(f" (?:{inlined}) ", " alwaysinline ", text)
    text = re.sub(r"(?m)^(target .*|attributes .*|!.*|\$.*)$|, ![\w.]+ !\d+| #\d+| comdat(\([^)]*\))?", "", text)
    bodies = {found[1]: found[0] for found in re.finditer(r"(?m)^declare [^@]*@([^(]+)\(.*", text)}
    bodies |= {found[1]: found[0] for found in re.finditer(r"(?ms)^define [^@]*@([^(]+)\(.*?^}", text)}
    kept, to_visit = {}, [f"_mlir_ciface_{name}" for name in wanted]
    while to_visit:
        if (name := to_visit.pop()) not in kept:
            kept[name] = bodies[name]
            to_visit += [other for other in re.findall(r"@([\w.]+)", bodies[name]) if other in bodies]
    numbers = itertools.count()

    def through_simulator(access: re.Match[str]) -> str:
        start, kind, pointer = access.groups()
        name, size = f"%ub.{next(numbers)}", {"half": 2, "float": 4}.get(kind) or max(1, int(kind[1:]) // 8)
        call = f"call ptr @hivm.scalar(ptr {pointer}, i64 {size}, i64 {int('store' in start)})"
        return f"  {name} = {call}\n{start}ptr {name}"

    text = "\n".join([*re.findall(r"(?m)^[%@].*", text), *kept.values(), "declare ptr @hivm.scalar(ptr, i64, i64)"])
    in_ub = r"(?m)^(  (?:%\S+ = load|store) (half|float|i\d+)(?: [^,]+)?, )ptr addrspace\(6\) (%[\w.]+)"
    text = re.sub(r" addrspace\(\d+\)", "", re.sub(in_ub, through_simulator, text))
    return text.replace("@llvm.hivm.", "@hivm.").replace("addrspacecast", "bitcast")


def _fields(word: int, *places: tuple[int, int]) -> list[int]:
    """Each place is a first bit and a width."""
    return [word >> first & ((1 << width) - 1) for first, width in places]


def _integers(*numbers: int) -> ctypes.Array[c_int64]:
    return (c_int64 * len(numbers))(*numbers)


def _invoke(function: Any, *arguments: Any) -> int:
    function.restype = c_int64
    return function(*[c_int64(argument) if isinstance(argument, int) else argument for argument in arguments])


def _or_exit(function: Callable[..., Any], *arguments: Any) -> Any:
    """ctypes would print an exception in a callback, and carry on."""
    try:
        return function(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
