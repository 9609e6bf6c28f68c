"""Write an op and its backward as a module for PyTorch or MindSpore. docs/export.md and mindspore.md list the files."""

import inspect
import keyword
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from veritune.checking.rows import rows_within
from veritune.errors import InputError
from veritune.exports.backward import Backward
from veritune.exports.parts import Files, render
from veritune.kernels.verifier import VerifyResult
from veritune.lang.operations import Extent
from veritune.support.files import digest
from veritune.targets.ascend import program, sharing
from veritune.targets.ascend.base import AscendTarget
from veritune.targets.ascend.card import cann
from veritune.targets.ascend.cce import entry_name
from veritune.targets.ascend.chips.chip import Chip, chips
from veritune.targets.cpu import export as cpu_export
from veritune.workloads.arrays import class_ids
from veritune.workloads.op import Signature, Tensor

_AXES = {Extent.FULL: ("rows", "classes"), Extent.ROWS: ("rows",), Extent.CLASSES: ("classes",), Extent.SCALAR: ()}
# The stored case is small, but has rows for several cores and a tail where they are narrow.
_CASE_ELEMENTS, _CASE_FEWEST_ROWS, _CASE_MOST_ROWS = 2**13, 2, 301


def files(framework: str, forward: VerifyResult, backward: VerifyResult, pairing: Backward) -> Files:
    workload, target = forward.suite.workload, forward.target
    name, inputs = workload.op.symbol, workload.signature.inputs
    chip = target.chip if isinstance(target, AscendTarget) else None
    is_for_one_shape = chip is not None and framework == "mindspore"
    if is_for_one_shape and workload.any_rows:
        raise InputError("a MindSpore export for Ascend is for one shape: give its rows, and no --any-rows")
    context: dict[str, Any] = {
        "name": name,
        "workload": workload,
        "device": target.device,
        "backward_name": pairing.workload.op.name,
        "inputs": inputs,
        "full_input": [tensor.extent for tensor in inputs].index(Extent.FULL),
        "gradient_of": pairing.inputs,
        "class_ids": class_ids(workload),
        "case_rows": rows_within(_CASE_ELEMENTS, workload.classes, _CASE_FEWEST_ROWS, _CASE_MOST_ROWS),
        "public_names": [f"{x.name}_" if keyword.iskeyword(x.name) else x.name for x in inputs],
    }

    def described(tensor: Tensor) -> tuple[str, tuple[int | str, ...], str]:
        assert tensor.extent is not None
        return tensor.name, tensor.shape if is_for_one_shape else _AXES[tensor.extent], tensor.dtype

    written: Files = {}
    passes = {}
    for direction, result in (("forward", forward), ("backward", backward)):
        stem, own, built = f"{name}_{direction}", result.suite.workload, result.outcome.built
        assert built is not None
        if chip:
            kernels, launch = _for_ascend(stem, built.plan, own.signature)
        else:
            entry = render("mindspore_cpu.cc.j2", context | {"own": own}) if framework == "mindspore" else ""
            plain_export = cpu_export.files(own, result.config, built, target.device, entry)
            kernels = {f"lib{stem}.so": plain_export[f"lib{own.op.symbol}.so"]}
            launch = {"file": f"lib{stem}.so", "function": f"{own.op.symbol}_run"}
        if framework == "torch":
            kernels[f"{stem}.case"], launch["case"] = _stored_case(result, context["case_rows"]), f"{stem}.case"
        written |= kernels
        passes[direction] = launch | {
            "inputs": list(map(described, own.signature.inputs)),
            "outputs": list(map(described, own.signature.outputs)),
        }

    context |= {"passes": passes, "namespace": f"{name}_{digest(written)[:8]}"}  # a job may import two exports of an op
    if chip is None:
        return written | {f"{name}.py": render(f"{framework}_cpu.py.j2", context)}
    if framework == "mindspore":
        written["launch.cc"] = render("mindspore_launch.cc", {})
    return written | {f"{name}.py": render(f"{framework}_ascend.py.j2", context | _for_card(chip))}


def _for_ascend(stem: str, plan: program.AscendPlan, signature: Signature) -> tuple[Files, dict[str, Any]]:
    """Return the sources, and how to launch them. Only scheduled layouts have offsets, constants or narrowed ids."""
    written: Files = {}
    kernels = []
    for number, step in enumerate(plan.steps):
        written[file := f"{stem}_{number}.cce"] = step.cce
        scalars = [name for name in step.arguments if name.startswith(program.SCALAR)]
        kernel = {
            "file": file,
            "launcher": f"{entry_name(step.cce)}_do",
            "buffers": [name for name in step.arguments if name not in scalars],
            "byte_offsets": step.byte_offsets,
            "scalars": [name.removeprefix(program.SCALAR) for name in scalars],
            "temporaries": {name: plan.extra_buffers[name] for name in step.written if name in plan.extra_buffers},
            "blocks": step.block_dim,
            "sharing": step.sharing and asdict(step.sharing),
        }
        kernels.append(kernel)
    constants = {}
    for number, (name, array) in enumerate(program.extra_arrays(plan).items()):
        if not any(name in step.written for step in plan.steps):
            constants[name] = f"{stem}_{number}.float32"
            written[constants[name]] = array.tobytes()
    narrowed = [tensor.name for tensor in signature.inputs if plan.narrows_ids and program.is_wide_ids(tensor)]
    return written, {"kernels": kernels, "sums_by_row": plan.sums_by_row, "constants": constants, "narrowed": narrowed}


def _for_card(chip: Chip) -> dict[str, Any]:
    """What a module needs to compile and launch kernels: the chips that can run them, and source to embed."""
    return {
        "chip": chip,
        "socs": [name for other in chips().values() if other.arch == chip.arch for name in other.soc_names],
        "cann": inspect.getsource(cann),
        "sharing": inspect.getsource(sharing),
        "npu": Path(__file__).with_name("npu.py").read_text(),  # to import it would take PyTorch
    }


def _stored_case(result: VerifyResult, rows: int) -> bytes:
    """As float32: each input, and then each output's right values and the error that the check allows them."""
    case = result.suite.typical_sample(rows)
    case.look_everywhere()
    arrays = list(case.inputs)
    for expected, allowed in zip(case.expected, case.allowed, strict=True):
        rounded = expected.astype(np.float32)
        arrays += [rounded, allowed + np.abs(rounded - expected)]
    return b"".join(np.asarray(array, np.float32).tobytes() for array in arrays)
