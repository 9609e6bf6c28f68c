"""Write the files of a PyTorch export. docs/export.md lists them."""

import keyword
from dataclasses import asdict
from typing import Any

import numpy as np

from veritune.checking.rows import rows_within
from veritune.exports import parts
from veritune.exports.backward import Backward
from veritune.exports.parts import Files
from veritune.exports.pruning import without_unused
from veritune.kernels.verifier import VerifyResult
from veritune.lang.operations import Extent
from veritune.support.files import digest
from veritune.targets.ascend import program
from veritune.targets.ascend.base import AscendTarget
from veritune.targets.ascend.cce import entry_name
from veritune.workloads.arrays import class_ids
from veritune.workloads.op import Tensor

_AXES = {Extent.FULL: ("rows", "classes"), Extent.ROWS: ("rows",), Extent.CLASSES: ("classes",), Extent.SCALAR: ()}
# The stored case is small, but has rows for several cores and a tail where they are narrow.
_CASE_ELEMENTS, _CASE_FEWEST_ROWS, _CASE_MOST_ROWS = 2**13, 2, 301


def files(forward: VerifyResult, backward: VerifyResult, pairing: Backward) -> Files:
    workload, target = forward.suite.workload, forward.target
    name = workload.op.symbol
    case_rows = rows_within(_CASE_ELEMENTS, workload.classes, _CASE_FEWEST_ROWS, _CASE_MOST_ROWS)
    written: Files = {}
    passes = {}
    for direction, result in (("forward", forward), ("backward", backward)):
        stem, signature = f"{name}_{direction}", result.suite.workload.signature
        kernels, launch = (_for_ascend if isinstance(target, AscendTarget) else _for_cpu)(stem, result)
        written |= kernels | {f"{stem}.case": _stored_case(result, case_rows)}
        passes[direction] = launch | {
            "inputs": [_described(tensor) for tensor in signature.inputs],
            "outputs": [_described(tensor) for tensor in signature.outputs],
            "case": f"{stem}.case",
        }
    context = {
        "name": name,
        "namespace": f"{name}_{digest(written)[:8]}",  # a job may import two exports of one op
        "workload": workload,
        "passes": passes,
        "parameters": [f"{t.name}_" if keyword.iskeyword(t.name) else t.name for t in workload.signature.inputs],
        "gradient_of": pairing.inputs,
        "class_ids": class_ids(workload),
        "case_rows": case_rows,
        "full_input": [tensor.extent for tensor in workload.signature.inputs].index(Extent.FULL),
    }
    template = "torch_cpu.py.j2"
    if isinstance(target, AscendTarget):
        template = "torch_ascend.py.j2"
        context |= parts.for_card(target.chip)
    return {f"{name}.py": without_unused(parts.render(template, context), name)} | written


def _for_cpu(stem: str, result: VerifyResult) -> tuple[Files, dict[str, Any]]:
    library, function = parts.cpu_library(result)
    return {f"lib{stem}.so": library}, {"file": f"lib{stem}.so", "function": function}


def _for_ascend(stem: str, result: VerifyResult) -> tuple[Files, dict[str, Any]]:
    assert result.outcome.built is not None
    plan: program.AscendPlan = result.outcome.built.plan
    sources: Files = {f"{stem}_{number}.cce": step.cce for number, step in enumerate(plan.steps)}
    kernels = [
        {
            "file": file,
            "launcher": f"{entry_name(step.cce)}_do",
            "buffers": [name for name in step.arguments if not name.startswith(program.SCALAR)],
            "scalars": [
                name.removeprefix(program.SCALAR) for name in step.arguments if name.startswith(program.SCALAR)
            ],
            "temporaries": {name: plan.extra_buffers[name] for name in step.written if name in plan.extra_buffers},
            "blocks": step.block_dim,
            "sharing": step.sharing and asdict(step.sharing),
        }
        for file, step in zip(sources, plan.steps, strict=True)
    ]
    return sources, {"kernels": kernels, "sums_by_row": plan.sums_by_row}


def _stored_case(result: VerifyResult, rows: int) -> bytes:
    """As float32: each input, and then each output's right values and the error that the check allows them."""
    case = result.suite.typical_sample(rows)
    case.look_everywhere()
    arrays = list(case.inputs)
    for expected, allowed in zip(case.expected, case.allowed, strict=True):
        rounded = expected.astype(np.float32)
        arrays += [rounded, allowed + np.abs(rounded - expected)]
    return b"".join(np.asarray(array, np.float32).tobytes() for array in arrays)


def _described(tensor: Tensor) -> tuple[str, tuple[str, ...], str]:
    assert tensor.extent is not None
    return tensor.name, _AXES[tensor.extent], tensor.dtype
