"""Write the files of a MindSpore export. docs/mindspore.md lists them."""

import io
from typing import Any

import numpy as np

from veritune.errors import InputError, ToolchainError
from veritune.exports import parts
from veritune.exports.backward import Backward
from veritune.exports.parts import Files, render
from veritune.exports.pruning import without_unused
from veritune.kernels.verifier import VerifyResult
from veritune.lang.operations import Extent
from veritune.support import native
from veritune.targets.ascend import program
from veritune.targets.ascend.base import AscendTarget
from veritune.targets.ascend.cce import entry_name
from veritune.workloads.arrays import class_ids
from veritune.workloads.op import Tensor


def files(forward: VerifyResult, backward: VerifyResult, pairing: Backward) -> Files:
    workload = forward.suite.workload
    if len(workload.signature.outputs) > 1:
        raise InputError(f"a MindSpore export needs an op with one output, and {workload.op.name} has more")
    name = workload.op.symbol
    inputs = workload.signature.inputs
    context = {
        "name": name,
        "workload": workload,
        "device": forward.target.device,
        "backward_name": pairing.workload.op.name,
        # The suffix keeps an input called `out` or `ops` clear of the module's own names.
        "parameters": [f"{tensor.name}_" for tensor in inputs],
        "inputs": inputs,
        "class_ids": class_ids(workload),
        "gradient_of": {position: output for output, position in enumerate(pairing.inputs)},
    }
    results = {"forward": forward, "backward": backward}
    if isinstance(forward.target, AscendTarget):
        if workload.any_rows:
            raise InputError("a MindSpore export for Ascend is for one shape: give its rows, and no --any-rows")
        return _for_ascend(name, results, context | parts.for_card(forward.target.chip))
    return _for_cpu(name, results, context)


def _for_cpu(name: str, results: dict[str, VerifyResult], context: dict[str, Any]) -> Files:
    """Each direction's ordinary export, under one more library that has the entry points of an `aot` operator."""
    kernels: Files = {}
    directions = {}
    for direction, result in results.items():
        workload = result.suite.workload
        kernels[f"{name}_{direction}.so"], function = parts.cpu_library(result)
        directions[direction] = {
            "function": function,
            "tensors": [_described(tensor) for tensor in workload.signature.tensors],
            "input_count": len(workload.signature.inputs),
        }
    context = context | {"directions": directions}
    source: Files = {"main.cc": render("mindspore_cpu.cc.j2", context)}
    library = native.compile_shared(source, ["-std=c++17", "-O2", "main.cc", "-ldl"])
    if isinstance(library, str):
        raise ToolchainError(f"cannot build MindSpore's entry points:\n{library[:800]}")
    return {f"{name}.py": render("mindspore_cpu.py.j2", context), f"{name}_aot.so": library, **kernels}


def _for_ascend(name: str, results: dict[str, VerifyResult], context: dict[str, Any]) -> Files:
    sources: Files = {}
    directions = {}
    constants: dict[str, Any] = {}
    for direction, result in results.items():
        workload = result.suite.workload
        assert result.outcome.built is not None
        plan, signature = result.outcome.built.plan, workload.signature
        bound = program.bind(workload, plan, [np.zeros(tensor.shape, tensor.dtype) for tensor in signature.tensors])
        written = {buffer for step in plan.steps for buffer in step.written}
        extras = {buffer: array for buffer, array in bound.items() if buffer in plan.extra_buffers}
        constants |= {f"{direction} {buffer}": array for buffer, array in extras.items() if buffer not in written}
        launches = []
        for number, step in enumerate(plan.steps):
            stem = f"{name}_{direction}_{number}"
            sources[f"{stem}.cce"] = step.cce
            entry = f"{entry_name(step.cce)}_do"
            launches.append((stem, entry, step.block_dim, list(zip(step.arguments, step.byte_offsets, strict=True))))
        directions[direction] = {
            "inputs": [(t.name, t.shape, t.dtype, bound[t.name].dtype.name) for t in signature.inputs],
            "outputs": [(t.name, t.shape, t.dtype) for t in signature.outputs],
            "constants": [buffer for buffer in extras if buffer not in written],
            "temporaries": [(buffer, a.shape, a.dtype.name) for buffer, a in extras.items() if buffer in written],
            "launches": launches,
        }
    archive = io.BytesIO()
    np.savez(archive, **constants)
    context = context | {"directions": directions}
    return sources | {
        f"{name}.py": without_unused(render("mindspore_ascend.py.j2", context), name),
        f"{name}_build.sh": render("mindspore_ascend.sh.j2", context),
        f"{name}_constants.npz": archive.getvalue(),
        "launch.cc": render("mindspore_launch.cc", {}),
    }


def _described(tensor: Tensor) -> dict[str, Any]:
    extent = tensor.extent or Extent.FULL
    return {
        "name": tensor.name,
        "dtype": tensor.dtype,
        "has_rows": Extent.ROWS in extent,
        "has_classes": Extent.CLASSES in extent,
    }
