"""What an Ascend target asks of a kernel's source."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from veritune.checking.domain import Domain
from veritune.search.space import Config, Space
from veritune.targets.ascend.akg import compiler, export
from veritune.targets.ascend.cce import numbered_lines, statement
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.program import AscendPlan, titled
from veritune.workers.job import Preload
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload


@dataclass(frozen=True)
class KernelSource(ABC):
    workload: Workload
    chip: Chip

    @abstractmethod
    def space(self, workers: Workers | None, file: Path | None) -> Space: ...

    @abstractmethod
    def build(self, config: Config) -> tuple[AscendPlan, dict[str, str]]:
        """Inside a job that ran `preload`: return the kernels, and any text that they were made from, by title."""

    def export(self, config: Config, plan: AscendPlan) -> dict[str, str | bytes]:
        """Each kernel's CCE source, and how to launch them. A source adds the files from which that is made."""
        return export.kernel_files(self.workload, plan, self.chip)

    def line_sources(self, config: Config, plan: AscendPlan) -> list[list[str]]:
        """Inside a job that ran `preload`: for each kernel, what each line of its CCE source is there for."""
        name = self.workload.kernel_file.path.name if self.workload.kernel_file else "CCE"
        kernels = titled(name, [step.cce for step in plan.steps])
        return [
            [f"{title}:{number}: {statement(cce, number)}" for number in range(1, len(numbered_lines(cce)) + 1)]
            for title, cce in kernels.items()
        ]

    def domain(self, config: Config) -> Domain:
        return Domain.HALF_RANGE

    @property
    def preload(self) -> Preload | None:
        return compiler.import_akg, (self.chip.akg_section,)

    @property
    def facts(self) -> dict[str, object]:
        """What the conditions of every space can read."""
        ub_bytes = self.chip.constants["ub_bytes"]
        return {"rows": self.workload.rows, "classes": self.workload.classes, "ub_bytes": ub_bytes}
