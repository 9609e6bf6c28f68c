"""An Ascend target: a chip and the sources of its kernels. Each subclass adds a runner."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path

from veritune.checking.domain import Domain
from veritune.errors import InputError
from veritune.lang.rules.rule import Pricing
from veritune.search.space import Config, Space
from veritune.support.files import digest
from veritune.targets.ascend.akg import toolchain
from veritune.targets.ascend.cce import numbered_lines
from veritune.targets.ascend.chips.chip import DEFAULT, Chip, chips, find
from veritune.targets.ascend.lower.kernels import is_explicit, pricing
from veritune.targets.ascend.program import AscendPlan, KernelLaunch, titled
from veritune.targets.ascend.sources.akg_function import AkgFunctionSource
from veritune.targets.ascend.sources.ascendc import AscendCSource
from veritune.targets.ascend.sources.base import KernelSource
from veritune.targets.ascend.sources.cce_file import CceSource
from veritune.targets.ascend.sources.graph import GraphSource
from veritune.targets.base import Built, Target
from veritune.workers.job import Job
from veritune.workers.local import Workers
from veritune.workloads.op import Source
from veritune.workloads.workload import Workload

_BUILD_SECONDS = 120
_MAX_ELEMENTS = 2**31 - 1  # AKG indexes with int32
_SOURCES: dict[Source, type[KernelSource]] = {
    Source.GRAPH: GraphSource,
    Source.AKG_FUNCTION: AkgFunctionSource,
    Source.CCE_FILE: CceSource,
    Source.ASCEND_C: AscendCSource,
}


@dataclass(frozen=True)
class AscendTarget(Target):
    family = "ascend"
    compiler = "AKG"
    default_trials = 48
    slack = 32
    takes_chip = True

    chip_name: str
    akg_version: str

    @property
    def chip(self) -> Chip:
        return chips()[self.chip_name]

    @property
    def chip_option(self) -> str | None:
        return None if self.chip_name == DEFAULT else self.read_chip(self.chip_name)

    @classmethod
    def read_chip(cls, name: object) -> str:
        return find(name).soc_names[0].removeprefix("Ascend")

    @classmethod
    def baseline_name(cls, config: Config) -> str:
        if config.get("tiling") == "own":
            return "the function's own tile"
        is_automatic = "tiling" in config or config.get("layout") in ("plain", "transposed", "rows", "classes")
        return "AKG's automatic tiling" if is_automatic else super().baseline_name(config)

    @property
    def saturates(self) -> bool:
        return self.chip.saturates

    @classmethod
    def is_set_up(cls) -> bool:
        return toolchain.existing_root() is not None

    @abstractmethod
    def assemble(self, step: KernelLaunch) -> bytes:
        """Inside a job: compile a kernel into what this target's launcher loads."""

    def source(self, workload: Workload) -> KernelSource:
        return _SOURCES[workload.source](workload, self.chip)

    def require_support(self, workload: Workload) -> None:
        if math.prod(workload.shape) > _MAX_ELEMENTS:
            raise InputError(f"shape {workload.shape} is too large to index: AKG's kernels use 32-bit indices")
        if workload.any_rows and workload.source != Source.GRAPH:
            raise InputError(f"{workload.source.value} is built for one shape, so it cannot take any number of rows")
        has_bfloat16 = any(tensor.dtype == "bfloat16" for tensor in workload.signature.tensors)
        if has_bfloat16 and not self.chip.has("vconv_bf162f32"):
            raise InputError(f"the {self.chip.name} has no bfloat16: choose a chip that has, as with --chip 910B2")
        if workload.labels == "index" and workload.classes > 2**24:
            raise InputError("the Ascend targets compare class ids in float32, which holds at most 2**24 of them")

    def space(self, workload: Workload, workers: Workers | None = None, file: Path | None = None) -> Space:
        return self.source(workload).space(workers, file)

    def pricing(self, workload: Workload, config: Config) -> Pricing:
        return pricing(config, self.chip)

    def build_job(self, workload: Workload, config: Config) -> Job[Built]:
        return Job(self._build, (workload, config), _BUILD_SECONDS, self.source(workload).preload)

    def domain(self, workload: Workload, config: Config) -> Domain:
        return self.source(workload).domain(config)

    def maker(self, workload: Workload, config: Config) -> str:
        return "Veritune" if is_explicit(config) else self.compiler

    def export(self, workload: Workload, config: Config, built: Built[AscendPlan]) -> dict[str, str | bytes]:
        return self.source(workload).export(config, built.plan)

    def toolchain_fingerprint(self) -> dict[str, str]:
        return {"compiler": self.akg_version}

    def _build(self, workload: Workload, config: Config) -> Built[AscendPlan]:
        plan, texts = self.source(workload).build(config)
        kernels = [step.cce for step in plan.steps]
        for title, step in zip(
            titled("preprocessed source" if plan.steps[0].listing else "CCE source", kernels), plan.steps, strict=True
        ):
            texts[f"{title}, blockDim {step.block_dim}"] = "\n".join(numbered_lines(step.cce))
        # What an Ascend C kernel does also depends on the numbers that its host gives it.
        from_host = [(plan.constants, plan.extra_buffers, step.scalars) for step in plan.steps if step.listing]
        identity = digest([(step.cce, step.block_dim) for step in plan.steps], *from_host)
        return Built(tuple(map(self.assemble, plan.steps)), texts, plan, identity)
