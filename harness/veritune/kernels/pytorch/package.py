"""Write the files of a PyTorch export. docs/export.md lists them."""

import keyword
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any

import jinja2

from veritune.kernels.backward import Backward
from veritune.kernels.verifier import VerifyResult
from veritune.lang.operations import Extent
from veritune.targets.ascend import program, sharing
from veritune.targets.ascend.base import AscendTarget
from veritune.targets.ascend.card import cann
from veritune.targets.ascend.cce import entry_point
from veritune.workloads.op import Tensor
from veritune.workloads.workload import Workload

Files = dict[str, str | bytes]
_AXES = {Extent.FULL: ("rows", "classes"), Extent.ROWS: ("rows",), Extent.CLASSES: ("classes",), Extent.SCALAR: ()}


def files(forward: VerifyResult, backward: VerifyResult, pairing: Backward) -> Files:
    workload, target = forward.suite.workload, forward.target
    name = workload.op.symbol
    written: Files = {}
    passes = {}
    for direction, result in (("forward", forward), ("backward", backward)):
        signature = result.suite.workload.signature
        package = _for_ascend if isinstance(target, AscendTarget) else _for_cpu
        kernels, launch = package(f"{name}_{direction}", result)
        written |= kernels
        passes[direction] = launch | {
            "inputs": [_described(tensor) for tensor in signature.inputs],
            "outputs": [_described(tensor) for tensor in signature.outputs],
        }
    context = {
        "name": name,
        "workload": workload,
        "device": target.device,
        "passes": passes,
        "parameters": [f"{t.name}_" if keyword.iskeyword(t.name) else t.name for t in workload.signature.inputs],
        "gradient_of": pairing.inputs,
        "class_ids": _class_ids(workload),
    }
    if isinstance(target, AscendTarget):
        context |= {"chip": target.chip, "embedded": [_without_docstring(module) for module in (sharing, cann)]}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = templates.get_template("ascend.py.j2" if isinstance(target, AscendTarget) else "cpu.py.j2")
    return {f"{name}.py": template.render(context, repr=repr) + "\n"} | written


def _for_cpu(stem: str, result: VerifyResult) -> tuple[Files, dict[str, Any]]:
    workload = result.suite.workload
    assert result.outcome.built is not None
    exported = result.target.export(workload, result.config, result.outcome.built)
    library = next(data for file, data in exported.items() if file.endswith(".so"))
    return {f"lib{stem}.so": library}, {"file": f"lib{stem}.so", "function": f"{workload.op.symbol}_run"}


def _for_ascend(stem: str, result: VerifyResult) -> tuple[Files, dict[str, Any]]:
    assert result.outcome.built is not None
    plan: program.AscendPlan = result.outcome.built.plan
    sources: Files = {f"{stem}_{number}.cce": step.cce for number, step in enumerate(plan.steps)}
    kernels = [
        {
            "file": file,
            "launcher": f"{entry_point(step.cce)[0]}_do",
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


def _described(tensor: Tensor) -> tuple[str, tuple[str, ...], str]:
    assert tensor.extent is not None
    return tensor.name, _AXES[tensor.extent], tensor.dtype


def _class_ids(workload: Workload) -> dict[str, Any] | None:
    op = workload.op
    if workload.labels != "index" or op.labels is None:
        return None
    lowest = -1 if op.arguments[op.labels].sliced else 0
    return {"position": list(op.arguments).index(op.labels), "lowest": lowest, "ignored": workload.ignore_index}


def _without_docstring(module: ModuleType) -> str:
    return Path(str(module.__file__)).read_text(encoding="utf-8").partition("\n\n")[2]
