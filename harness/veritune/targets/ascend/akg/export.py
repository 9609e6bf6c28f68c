"""Package Ascend kernels: the CCE source, and the AKG function and attrs that give it."""

import json
import pprint
import re

from veritune.targets.ascend.akg.compiler import kernel_name
from veritune.targets.ascend.akg.recipe import Recipe
from veritune.targets.ascend.cce import entry_point
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.program import CLASS_NUMBERS, AscendPlan
from veritune.workloads.workload import Workload

_PADDING = "Pad every global buffer by 32 bytes: the kernel may read or write less than one block past its end."
_BUILDER = '''

def build():
    """Return (CCE source, blockDim). Call it once, in a scratch folder: AKG writes logs there."""
    emitted = []

    def capture(code, block_dim=1, *_):
        emitted.append((code, block_dim))
        return code

    tvm.get_global_func("cce.set_product_section")(SECTION)
    tvm.register_func("tvm_callback_cce_postproc", capture, override=True)
    inputs = [tvm.placeholder(shape, dtype, name) for name, shape, dtype in INPUTS]
    returned = kernel(*inputs)
    returned = returned if isinstance(returned, (list, tuple)) else [returned]
    outputs = [part for part in returned if hasattr(part, "op")]
    attrs = {key: value for part in returned if isinstance(part, dict) for key, value in part.items()}
    schedule = tvm.create_schedule([output.op for output in outputs])
    akg.build(schedule, inputs + outputs, "cce", name=NAME, attrs={**attrs, **ATTRS}, polyhedral=True)
    return emitted[-1]


if __name__ == "__main__":
    print(build()[0], end="")
'''


def files(workload: Workload, recipes: list[Recipe], plan: AscendPlan, chip: Chip) -> dict[str, str | bytes]:
    written: dict[str, str | bytes] = {}
    launches = []
    for number, (recipe, kernel) in enumerate(zip(recipes, plan.steps, strict=True)):
        name = kernel_name(workload, number)
        written |= {f"{name}.cce": kernel.cce, f"{name}.py": _module(workload, recipe, name, chip)}
        entry = entry_point(kernel.cce)[0]
        launches.append(
            {"file": f"{name}.cce", "entry": entry, "blockDim": kernel.block_dim, "arguments": kernel.arguments}
            | {"byte_offsets": kernel.byte_offsets}
        )
    extra = {
        name: {"dtype": "float32", "elements": size}
        | ({"content": f"0, 1, 2... times {name.split()[-1]}"} if name.startswith(CLASS_NUMBERS) else {})
        for name, size in plan.extra_buffers.items()
    }
    launch = {"version": 1, "chip": chip.name, "padding": _PADDING, "kernels": launches, "extra_buffers": extra}
    return written | {"launch.json": json.dumps(launch, indent=2) + "\n"}


def _module(workload: Workload, recipe: Recipe, name: str, chip: Chip) -> str:
    function, dim = recipe.function, recipe.attrs.get("dim", "")
    inputs = [("in_" + re.sub(r"\W", "_", buffer), shape, dtype) for buffer, shape, dtype in function.inputs]
    numbers = [int(word) for word in dim.split()]
    key = str((inputs[0][1], *(dtype for _, _, dtype in inputs)))
    constants = {
        "NAME": name,
        "SECTION": chip.akg_section,
        "INPUTS": inputs,
        "ATTRS": recipe.attrs,
        "dim": dim,
        "set_dim_map": {key: tuple(tuple(numbers[at : at + 4]) for at in range(0, len(numbers), 4))},
    }
    body = function.source or _users_function(workload)
    return (
        f"# {workload}, for the {chip.name}.\n"
        "# The tile in `dim` fits this function only; an empty one leaves the tiling to AKG.\n"
        "# `set_dim_map` is keyed by the first input's shape, then every input's dtype.\n"
        f"# {_PADDING}\nimport akg\nfrom akg import tvm\n\n"
        + "".join(f"{constant} = {pprint.pformat(value, width=100)}\n" for constant, value in constants.items())
        + f"\n\n{body}{_BUILDER}"
    )


def _users_function(workload: Workload) -> str:
    op = workload.op
    name = op.spec.rpartition(":")[2]
    return (
        f"SOURCE = {op.source!r}\n\n\n"
        "def kernel(*inputs):\n"
        '    scope = {"__name__": "op"}\n'
        "    exec(SOURCE, scope)\n"
        f'    compute = getattr(scope.get({name!r}), "compute", None) or scope["compute"]\n'
        f"    return compute(*inputs, **{workload.op_attributes!r})\n"
    )
