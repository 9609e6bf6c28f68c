"""Package Ascend kernels: the CCE source, and the AKG function and attrs that give it."""

import inspect
import json
import pprint
import re
from dataclasses import asdict

from veritune.targets.ascend import sharing
from veritune.targets.ascend.akg.compiler import kernel_name
from veritune.targets.ascend.akg.recipe import Recipe
from veritune.targets.ascend.cce import entry_name
from veritune.targets.ascend.chips import dialect
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.program import CLASS_NUMBERS, AscendPlan, is_wide_ids
from veritune.workloads.workload import Workload

_PADDING = "Pad every global buffer by 32 bytes: the kernel may read or write less than one block past its end."
_NO_PADDING = "None, but for a buffer of under 32 bytes, which must have room for that many."
_BUILDER = '''

def as_list(value):
    return list(value) if isinstance(value, (list, tuple)) else [value]


def build():
    """Return (CCE source, blockDim). Call it once, in a scratch folder: AKG writes logs there."""
    emitted = []

    def capture(code, block_dim=1, *_):
        emitted.append((guarded(adapt(code, ARCH)), block_dim))
        return code

    tvm.get_global_func("cce.set_product_section")(SECTION)
    tvm.register_func("tvm_callback_cce_postproc", capture, override=True)
    inputs = [tvm.placeholder(shape, dtype, name) for name, shape, dtype in INPUTS]
    returned = [part for item in as_list(kernel(*inputs)) for part in as_list(item)]
    outputs = [part for part in returned if hasattr(part, "op")]
    attrs = {key: value for part in returned if isinstance(part, dict) for key, value in part.items()}
    attrs.update(ATTRS)
    if not attrs.get("dim"):
        attrs.pop("dim", None)
    os.environ.setdefault("RUNTIME_MODE", "csim")  # emit the source, and do not call ccec
    schedule = tvm.create_schedule([output.op for output in outputs])
    akg.build(schedule, inputs + outputs, "cce", name=NAME, attrs=attrs, polyhedral=True)
    return emitted[-1]
'''
_EXPLICIT_BUILDER = '''

def build():
    """Return (CCE source, blockDim)."""
    return guarded(kernel(NAME)), BLOCKS
'''
_MAIN = '\n\nif __name__ == "__main__":\n    print(build()[0], end="")\n'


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
    names = [kernel_name(workload, number) for number in range(len(recipes))]
    return {f"{name}.py": _module(workload, recipe, name, chip) for name, recipe in zip(names, recipes, strict=True)}


def builder(chip: Chip, build: str = _BUILDER) -> str:
    """Return the end of an exported script: `build()`, which reads the constants and calls the `kernel` above it."""
    edits = inspect.getsource(dialect).partition("\n\n")[2]  # without its docstring
    return f"{edits}\n\nARCH = {chip.arch!r}\n{build}{_MAIN}"


def _module(workload: Workload, recipe: Recipe, name: str, chip: Chip) -> str:
    title = f"# {workload}, for the {chip.name}.\n"
    if recipe.kernel:
        constants = f"NAME = {name!r}\nBLOCKS = {recipe.kernel.blocks}\n"
        return f"{title}{recipe.function.source}\n\n{constants}\n{builder(chip, _EXPLICIT_BUILDER)}"
    inputs = [("in_" + re.sub(r"\W", "_", buffer), shape, dtype) for buffer, shape, dtype in recipe.function.inputs]
    dim = recipe.attrs.get("dim", "")
    numbers = [int(word) for word in dim.split()]
    key = str((inputs[0][1], *(dtype for _, _, dtype in inputs)))
    tiles = tuple(tuple(numbers[at : at + 4]) for at in range(0, len(numbers), 4))
    values = {"NAME": name, "SECTION": chip.akg_section, "INPUTS": inputs, "ATTRS": recipe.attrs}
    values |= {"dim": dim, "set_dim_map": {key: tiles}}
    return (
        f"{title}# The tile in `dim` fits this function only; an empty one leaves the tiling to AKG.\n"
        f"# `set_dim_map` is keyed by the first input's shape, then every input's dtype.\n# {_PADDING}\n"
        + "import os\n\nimport akg\nfrom akg import tvm\n\n"
        + "".join(f"{constant} = {pprint.pformat(value, width=100)}\n" for constant, value in values.items())
        + f"\n\n{recipe.function.source}\n\n{builder(chip)}"
    )
