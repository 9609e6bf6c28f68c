"""Package Ascend kernels: the CCE source, and the AKG function and attrs that give it."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2

from veritune.targets.ascend import sharing
from veritune.targets.ascend.akg import polyhedral
from veritune.targets.ascend.akg.compiler import kernel_name
from veritune.targets.ascend.akg.recipe import Recipe
from veritune.targets.ascend.akg.users import tiles
from veritune.targets.ascend.cce import entry_name
from veritune.targets.ascend.chips import dialect
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.program import CLASS_NUMBERS, AscendPlan, is_wide_ids
from veritune.workloads.workload import Workload

_PADDING = "Pad every global buffer by 32 bytes: the kernel may read or write less than one block past its end."
_NO_PADDING = "None, but for a buffer of under 32 bytes, which must have room for that many."


def kernel_files(workload: Workload, plan: AscendPlan, chip: Chip) -> dict[str, str | bytes]:
    """Each kernel's CCE source, and how to launch them. For any number of rows, the figures are the workload's own."""
    written: dict[str, str | bytes] = {}
    any_rows = {}
    if plan.sharing:
        written["sharing.py"] = inspect.getsource(sharing)
        sharings = [step.sharing and asdict(step.sharing) for step in plan.steps]
        any_rows = {"any_rows": {"sharings": sharings, "sums_by_row": plan.sums_by_row}}
    plan = plan.for_rows(workload.rows)
    launches = []
    for number, step in enumerate(plan.steps):
        file_name = f"{kernel_name(workload, number)}.cce"
        written[file_name] = step.cce
        launches.append(
            {
                "file": file_name,
                "entry": entry_name(step.cce),
                "blockDim": step.block_dim,
                "arguments": step.arguments,
                "byte_offsets": step.byte_offsets,
                "scalars": step.scalars,
            }
        )
    extra = {
        name: {"dtype": "float32", "elements": size}
        | ({"content": f"0, 1, 2... times {name.split()[-1]}"} if name.startswith(CLASS_NUMBERS) else {})
        for name, size in plan.extra_buffers.items()
    }
    padding = _NO_PADDING if all(step.stays_inside for step in plan.steps) else _PADDING
    signature = workload.signature
    tensors = {
        tensor.name: {
            "shape": tensor.shape,
            "dtype": "int32" if plan.narrows_ids and is_wide_ids(tensor) else tensor.dtype,
            "is_output": tensor in signature.outputs,
        }
        for tensor in signature.tensors
    }
    launch = {"version": 2, "chip": chip.name, "padding": padding, "tensors": tensors, "kernels": launches}
    launch |= {"extra_buffers": extra, **any_rows}
    return written | {"launch.json": json.dumps(launch, indent=2) + "\n"}


def modules(workload: Workload, recipes: list[Recipe], chip: Chip) -> dict[str, str | bytes]:
    """For each kernel, a script that builds it again with plain AKG."""
    written: dict[str, str | bytes] = {}
    for number, recipe in enumerate(recipes):
        name = kernel_name(workload, number)
        parts = {"blocks": recipe.kernel.blocks} if recipe.kernel else tiled(recipe.inputs, recipe.attrs)
        written[f"{name}.py"] = script(workload, chip, name, function=recipe.source, **parts)
    return written


def tiled(inputs: Sequence[tuple[str, tuple[int, ...], str]], attrs: dict[str, Any], key: Any = None) -> dict[str, Any]:
    """The parts of a script that AKG schedules. `key` is what the function looks for in its `set_dim_map`."""
    key = str((inputs[0][1], *(dtype for _, _, dtype in inputs))) if key is None else key
    return {"inputs": inputs, "attrs": attrs, "entry": {key: tiles.to_table_entry(attrs.get("dim", ""))}}


def script(workload: Workload, chip: Chip, name: str, **parts: Any) -> str:
    text = Path(__file__).with_name("script.j2").read_text(encoding="utf-8")
    template = jinja2.Template(text, trim_blocks=True, keep_trailing_newline=True)
    for title, module in {"polyhedral": polyhedral, "dialect": dialect}.items():
        parts[title] = inspect.getsource(module).partition("\n\n")[2]  # without its docstring
    return template.render(parts, workload=workload, chip=chip, name=name, padding=_PADDING, repr=repr)
