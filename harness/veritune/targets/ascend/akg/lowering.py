"""What an Ascend target asks of AKG: a tuning space, a config's kernels, and their export."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from veritune.checking.domain import Domain
from veritune.errors import InputError
from veritune.search.space import Config, Space
from veritune.targets.ascend import program
from veritune.targets.ascend.akg import compiler, export, spaces
from veritune.targets.ascend.akg.explicit.kernels import is_explicit
from veritune.targets.ascend.akg.finish import finish
from veritune.targets.ascend.akg.recipe import Recipe, recipes
from veritune.targets.ascend.akg.users.lowering import UsersLowering
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.program import AscendPlan, Step
from veritune.workers.job import Preload
from veritune.workers.local import Workers
from veritune.workloads.akg_op import AkgOp
from veritune.workloads.workload import Workload

_MAX_ELEMENTS = 2**31 - 1  # AKG indexes with int32


@dataclass(frozen=True)
class Lowering:
    chip: Chip

    @property
    def preload(self) -> Preload:
        return compiler.import_akg, (self.chip.akg_section,)

    def require_support(self, workload: Workload) -> None:
        if math.prod(workload.shape) > _MAX_ELEMENTS:
            raise InputError(f"shape {workload.shape} is too large to index: AKG's kernels use 32-bit indices")
        if any(tensor.dtype == "bfloat16" for tensor in workload.signature.tensors) and not self.chip.has(
            "vconv_bf162f32"
        ):
            raise InputError(f"the {self.chip.name} has no bfloat16: choose a chip that has, as with --chip 910B2")
        if workload.labels == "index" and workload.classes > 2**24:
            raise InputError("the Ascend targets compare class ids in float32, which holds at most 2**24 of them")

    def domain(self, workload: Workload, config: Config) -> Domain:
        return Domain.MASKED if is_explicit(config) else Domain.HALF_RANGE

    def space(self, workload: Workload, workers: Workers | None, file: Path | None) -> Space:
        if isinstance(workload.op, AkgOp):
            return self._users.space(workload, workers, file)
        return spaces.for_workload(workload, self.chip, self.preload, workers, file)

    def lower(self, workload: Workload, config: Config) -> tuple[AscendPlan, dict[str, str]]:
        """Inside a job that has loaded AKG: return the kernels, and their sources by title."""
        if isinstance(workload.op, AkgOp):
            plan, functions = self._users.lower(workload, config)[0], []
        else:
            parts = recipes(workload, config, self.chip)
            plan, functions = _compiled(workload, config, parts), [part.function.source for part in parts]
        plan = replace(plan, steps=[replace(step, cce=finish(step.cce, self.chip)) for step in plan.steps])
        sources = {}
        for number, step in enumerate(plan.steps):
            suffix = f" {number}" if len(plan.steps) > 1 else ""
            if functions:
                sources[f"AKG function{suffix}"] = functions[number]
            sources[f"CCE source{suffix}, blockDim {step.block_dim}"] = step.cce
        return plan, sources

    def export(self, workload: Workload, config: Config, plan: AscendPlan) -> dict[str, str | bytes]:
        files = export.kernel_files(workload, plan, self.chip)
        if isinstance(workload.op, AkgOp):
            return files | self._users.modules(workload, config)
        return files | export.modules(workload, recipes(workload, config, self.chip), self.chip)

    @property
    def _users(self) -> UsersLowering:
        return UsersLowering(self.chip, self.preload)


def _compiled(workload: Workload, config: Config, parts: list[Recipe]) -> AscendPlan:
    own = {tensor.name for tensor in workload.signature.tensors}
    extra = {name: math.prod(shape) for part in parts for name, shape, _ in part.function.inputs if name not in own}
    steps = []
    for part, (cce, block_dim) in zip(parts, compiler.compile_all(workload, parts), strict=True):
        function, spans = part.function, program.byte_spans(workload, part.rows)
        arguments = [name for name, _, _ in function.inputs] + function.outputs
        steps.append(Step(cce, part.blocks or block_dim, arguments, function.outputs, spans, is_explicit(config)))
    return AscendPlan(steps, extra, narrows_ids=not is_explicit(config))
