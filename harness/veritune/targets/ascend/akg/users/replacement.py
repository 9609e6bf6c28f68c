"""Export a lifted function's kernel as an AKG function that is called, and built, as the original was."""

import logging
from pathlib import Path

import jinja2

from veritune.targets.ascend.akg.compiler import kernel_name
from veritune.targets.ascend.cce import parameters
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.program import AscendPlan
from veritune.workloads.lifted import Lifted
from veritune.workloads.workload import Workload

_log = logging.getLogger("veritune")


def files(workload: Workload, lifted: Lifted, plan: AscendPlan, chip: Chip) -> dict[str, str | bytes]:
    if reason := _obstacle(workload, lifted, plan):
        _log.warning(f"the export has no function to take the place of {lifted.header.name}: {reason}")
        return {}
    [step], signature = plan.steps, lifted.signature
    template = jinja2.Template(Path(__file__).with_suffix(".j2").read_text(encoding="utf-8"), trim_blocks=True)
    module = template.render(
        repr=repr,
        title=f"{workload}, for the {chip.name}",
        header=lifted.header,
        inputs=[(list(tensor.shape), tensor.dtype) for tensor in signature.inputs],
        dtypes=[tensor.dtype for tensor in signature.outputs],
        blocks=step.block_dim,
        declarations=[f"__gm__ {parameter.kind}* {parameter.name} = " for parameter in parameters(step.cce)],
        body=step.cce[step.cce.index("#ifdef __CCE_AICORE__") : step.cce.rindex("#endif")],
    )
    return {f"{kernel_name(workload, 0)}_replacement.py": module + "\n"}


def _obstacle(workload: Workload, lifted: Lifted, plan: AscendPlan) -> str | None:
    if lifted.header.in_place:
        return "it works in place, and this kernel does not"
    if workload.any_rows:
        return "an AKG function has fixed shapes, and this kernel takes any number of rows"
    if len(plan.steps) > 1:
        return f"an AKG function is one kernel, and this config has {len(plan.steps)}"
    return None if plan.steps[0].stays_inside else "that takes an explicit layout"
