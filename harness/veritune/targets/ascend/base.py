"""An Ascend target: a chip and the lowering for it. Each subclass adds a runner."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from veritune.checking.domain import Domain
from veritune.search.space import Config, Space
from veritune.support.files import digest
from veritune.targets.ascend import outside
from veritune.targets.ascend.akg import toolchain
from veritune.targets.ascend.akg.lowering import Lowering
from veritune.targets.ascend.chips.chip import DEFAULT, Chip, chips, find
from veritune.targets.ascend.program import AscendPlan
from veritune.targets.base import Built, OutsideKernel, Target
from veritune.workers.job import Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_BUILD_SECONDS = 120


@dataclass(frozen=True)
class AscendTarget(Target):
    family = "ascend"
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

    @property
    def saturates(self) -> bool:
        return self.chip.saturates

    @property
    def lowering(self) -> Lowering:
        return Lowering(self.chip)

    @classmethod
    def is_set_up(cls) -> bool:
        return toolchain.existing_root() is not None

    @abstractmethod
    def assemble(self, cce: str) -> bytes:
        """Inside a job: compile CCE source into what this target's launcher loads."""

    def require_support(self, workload: Workload) -> None:
        self.lowering.require_support(workload)

    def space(self, workload: Workload, workers: Workers | None = None, file: Path | None = None) -> Space:
        return self.lowering.space(workload, workers, file)

    def build_job(self, workload: Workload, config: Config) -> Job[Built]:
        return Job(self._build, (workload, config), _BUILD_SECONDS, self.lowering.preload)

    def domain(self, workload: Workload, config: Config) -> Domain:
        return self.lowering.domain(workload, config)

    def outside_kernel(self, workload: Workload, options: Mapping[str, Any]) -> OutsideKernel:
        file = outside.read(workload, **options)
        return OutsideKernel(Job(self._build_outside, (workload, file), _BUILD_SECONDS), str(file.path), file.flags)

    def export(self, workload: Workload, config: Config, built: Built[AscendPlan]) -> dict[str, str | bytes]:
        return self.lowering.export(workload, config, built.plan)

    def toolchain_fingerprint(self) -> dict[str, str]:
        return {"compiler": self.akg_version}

    def _build(self, workload: Workload, config: Config) -> Built[AscendPlan]:
        return self._assembled(*self.lowering.lower(workload, config))

    def _build_outside(self, workload: Workload, file: outside.CceFile) -> Built[AscendPlan]:
        return self._assembled(file.plan(workload), {"CCE source": file.source})

    def _assembled(self, plan: AscendPlan, sources: dict[str, str]) -> Built[AscendPlan]:
        binaries = tuple(self.assemble(step.cce) for step in plan.steps)
        return Built(binaries, sources, plan, digest([(step.cce, step.block_dim) for step in plan.steps]))
