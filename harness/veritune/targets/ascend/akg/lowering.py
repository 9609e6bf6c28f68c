"""What an Ascend target asks of AKG: a tuning space, a config's kernels, and their export."""

import math
from dataclasses import dataclass
from pathlib import Path

from veritune.checking.domain import Domain
from veritune.errors import InputError
from veritune.search.space import Config, Space
from veritune.targets.ascend import program
from veritune.targets.ascend.akg import compiler, export, spaces
from veritune.targets.ascend.akg.recipe import recipes
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.program import AscendPlan, Step
from veritune.workers.job import Preload
from veritune.workers.local import Workers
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
        if workload.labels == "index" and workload.classes > 2**24:
            raise InputError("the Ascend targets compare class ids in float32, which holds at most 2**24 of them")

    def domain(self, workload: Workload, config: Config) -> Domain:
        return Domain.HALF_RANGE

    def space(self, workload: Workload, workers: Workers | None, file: Path | None) -> Space:
        return spaces.for_workload(workload, self.chip, self.preload, workers, file)

    def lower(self, workload: Workload, config: Config) -> tuple[AscendPlan, dict[str, str]]:
        """Inside a job that has loaded AKG: return the kernels, and their sources by title."""
        parts = recipes(workload, config)
        emitted = compiler.compile_all(workload, parts)
        own = {tensor.name for tensor in workload.signature.tensors}
        extra = {name: math.prod(shape) for part in parts for name, shape, _ in part.function.inputs if name not in own}
        steps, sources = [], {}
        for number, (part, (cce, block_dim)) in enumerate(zip(parts, emitted, strict=True)):
            function, spans = part.function, program.byte_spans(workload, part.rows)
            inputs = [name for name, _, _ in function.inputs]
            steps.append(Step(cce, block_dim, inputs + function.outputs, function.outputs, spans))
            suffix = f" {number}" if len(parts) > 1 else ""
            sources[f"AKG function{suffix}"] = function.source
            sources[f"CCE source{suffix}, blockDim {block_dim}"] = cce
        return AscendPlan(steps, extra), sources

    def export(self, workload: Workload, config: Config, plan: AscendPlan) -> dict[str, str | bytes]:
        return export.files(workload, recipes(workload, config), plan, self.chip)
