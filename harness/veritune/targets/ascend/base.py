"""What both Ascend targets share: AKG, the tuning spaces and the export."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path

from veritune.errors import InputError
from veritune.files import digest, source_digest
from veritune.search.space import Config, Space
from veritune.targets.ascend import akg_compiler, export, program, spaces, toolchain
from veritune.targets.ascend.cce import entry_point
from veritune.targets.ascend.chip import Chip, chips
from veritune.targets.ascend.recipe import recipes
from veritune.targets.base import Built, Target
from veritune.workers.job import Job, Preload
from veritune.workers.local import Workers
from veritune.workload import Workload

_BUILD_SECONDS = 120
_MAX_ELEMENTS = 2**31 - 1  # AKG indexes with int32
_MAX_BLOCKS = 65535
_C_TYPES = {"float16": "half", "float32": "float", "int32": "int32_t", "int64": "int32_t"}


@dataclass(frozen=True)
class AkgTarget(Target):
    family = "ascend"
    default_trials = 48
    slack = 32

    chip_name: str
    akg_version: str

    @property
    def chip(self) -> Chip:
        return chips()[self.chip_name]

    @property
    def preload(self) -> Preload:
        return akg_compiler.import_akg, (self.chip.akg_section,)

    @classmethod
    def is_set_up(cls) -> bool:
        return toolchain.existing_root() is not None

    @abstractmethod
    def assemble(self, cce: str) -> bytes:
        """Inside a job: compile CCE source into what this target's launcher loads."""

    def require_support(self, workload: Workload) -> None:
        if math.prod(workload.shape) > _MAX_ELEMENTS:
            raise InputError(f"shape {workload.shape} is too large to index: AKG's kernels use 32-bit indices")
        if workload.labels == "index" and workload.classes > 2**24:
            raise InputError("the Ascend targets compare class ids in float32, which holds at most 2**24 of them")

    def space(self, workload: Workload, workers: Workers | None = None, file: Path | None = None) -> Space:
        return spaces.for_workload(workload, self.chip, self.preload, workers, file)

    def build_job(self, workload: Workload, config: Config) -> Job[Built]:
        return Job(_build, (self, workload, config), _BUILD_SECONDS, self.preload)

    def foreign_job(self, workload: Workload, source: str, block_dim: int, order: list[str]) -> Job[Built]:
        if block_dim > _MAX_BLOCKS:
            raise InputError(f"the block dim must be at most {_MAX_BLOCKS}")
        return Job(_build_foreign, (self, workload, source, block_dim, order), _BUILD_SECONDS)

    def export(self, workload: Workload, config: Config, built: Built) -> dict[str, str | bytes]:
        return export.files(workload, recipes(workload, config), built, self.chip)

    def toolchain_fingerprint(self) -> dict[str, str]:
        lowering = [f"targets/ascend/{name}.py" for name in ("prepare", "stages", "dsl", "recipe", "akg_compiler")]
        return {"compiler": self.akg_version, "lowering": source_digest(*lowering)}


def _build(target: AkgTarget, workload: Workload, config: Config) -> Built:
    steps = recipes(workload, config)
    emitted = akg_compiler.compile_all(workload, steps)
    own = {tensor.name for tensor in workload.signature.tensors}
    extra = {name: math.prod(shape) for step in steps for name, shape, _ in step.function.inputs if name not in own}
    kernels = []
    sources: dict[str, str] = {}
    for number, (step, (cce, block_dim)) in enumerate(zip(steps, emitted, strict=True)):
        inputs = [name for name, _, _ in step.function.inputs]
        kernels.append({"cce": cce, "block_dim": block_dim, "arguments": inputs + step.function.outputs})
        kernels[-1] |= {"written": step.function.outputs, "spans": program.byte_spans(workload, step.rows)}
        suffix = f" {number}" if len(steps) > 1 else ""
        sources |= {f"AKG function{suffix}": step.function.source, f"CCE source{suffix}, blockDim {block_dim}": cce}
    binaries = tuple(target.assemble(cce) for cce, _ in emitted)
    return Built(binaries, sources, {"kernels": kernels, "extra_buffers": extra}, digest(emitted))


def _build_foreign(target: AkgTarget, workload: Workload, cce: str, block_dim: int, order: list[str]) -> Built:
    tensors = {tensor.name: tensor for tensor in workload.signature.tensors}
    name, types = entry_point(cce)
    if len(types) != len(order):
        raise InputError(
            f"{name} takes {len(types)} arguments, but {workload.op.name} has {len(order)}: {', '.join(order)}"
        )
    for argument, given in zip(order, types, strict=True):
        if given in _C_TYPES.values() and given != _C_TYPES.get(tensors[argument].dtype):
            raise InputError(
                f"{name} takes {argument} as {given}, but it is {tensors[argument].dtype} in this workload"
            )
    kernel = {"cce": cce, "block_dim": block_dim, "arguments": order, "spans": {}}
    kernel["written"] = [tensor.name for tensor in workload.signature.outputs]
    plan = {"kernels": [kernel], "extra_buffers": {}}
    return Built((target.assemble(cce),), {"CCE source": cce}, plan, digest(cce, block_dim))
