"""The `cpu` target as the tuner sees it."""

import copy
import importlib.metadata
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Self

from veritune.errors import InputError, ToolchainError
from veritune.lang.class_passes import class_passes
from veritune.lang.passes import passes
from veritune.lang.rules.rule import Pricing
from veritune.lang.text import listing
from veritune.search import space_file
from veritune.search.space import Config, Space
from veritune.support import native, parsing
from veritune.support.disk_cache import CacheEntry
from veritune.support.files import digest, source_digest
from veritune.targets.base import Built, Launcher, Stopwatch, Target
from veritune.targets.cpu import export, launcher, machine
from veritune.targets.graphs import graph_of, taking_formulas
from veritune.workers.job import Job
from veritune.workers.local import Workers, usable_cores
from veritune.workloads.dtypes import DTYPES
from veritune.workloads.op import Source
from veritune.workloads.workload import Workload

_BUILD_SECONDS = 60
# The feature that /proc/cpuinfo lists, its usual name, and its float32 lanes.
_VECTOR_UNITS = (("avx512f", "avx512", 16), ("avx2", "avx2", 8), ("asimd", "neon", 4))


@dataclass(frozen=True)
class Cpu(Target):
    name = family = "cpu"
    auto_rank = 2
    time_kind = "measured"
    default_trials = 64
    non_finite = any_rows = on_host_cores = True
    launch_knobs = ("threads", "tile")

    lanes: int
    cores: int
    tvm_version: str

    @classmethod
    def locate(cls, device_ids: Sequence[int] = (), chip: str | None = None) -> Self:
        if chip is not None:
            raise InputError("cpu runs on this machine's processor, so it takes no --chip")
        try:
            version = importlib.metadata.version("apache-tvm")
        except importlib.metadata.PackageNotFoundError:
            raise ToolchainError("Apache TVM is not installed: run `make install`, or reinstall Veritune") from None
        launcher.driver_path()
        model, features = native.processor()
        unit, lanes = next(((name, n) for flag, name, n in _VECTOR_UNITS if flag in features), ("128-bit", 4))
        cores = usable_cores()
        cores = min(cores, parsing.integer(os.environ.get("VERITUNE_THREADS") or cores, "VERITUNE_THREADS", 1))
        return cls(f"{model} {unit} x{cores}", lanes, cores, version)

    def require_support(self, workload: Workload) -> None:
        if workload.source != Source.GRAPH:
            remedy = "--lift it, or choose" if workload.source == Source.AKG_FUNCTION else "choose"
            raise InputError(f"only the Ascend targets can build {workload.source.value}: {remedy} another --target")
        for tensor in workload.signature.tensors:
            if tensor.dtype not in DTYPES:
                raise InputError(f"{tensor.name} is {tensor.dtype}, and cpu takes only {', '.join(DTYPES)}")
        if len(workload.signature.tensors) > launcher.MAX_ARRAYS:
            raise InputError(f"an op on cpu has at most {launcher.MAX_ARRAYS} inputs and outputs")

    def space(self, workload: Workload, workers: Workers | None = None, file: Path | None = None) -> Space:
        programs = [each.program for each in passes(workload.op.trace(workload)) if each.over_rows]
        graphs = [machine.with_rows(machine.legalised(program, has_columns=True)) for program in programs]
        facts = {
            "elements": workload.rows * workload.classes,
            "classes": workload.classes,
            "cores": self.cores,
            "vector_lanes": self.lanes,
            "cost": sum(
                machine.cost([root for each in class_passes(graph) for root in each.roots]) for graph in graphs
            ),
            "has_softmax": any(map(machine.softmax_statistics, graphs)),
            "has_stages": any(len(machine.stages(graph)) > 1 for graph in graphs),
            "has_float16": workload.dtype in ("float16", "bfloat16"),
            "has_labels": workload.labels is not None,
            "has_wide_output": any(tensor.shape == workload.shape for tensor in workload.signature.outputs),
        }
        sources: space_file.Sources = {
            "vector_widths": lambda: [lanes for lanes in (16, 8, 4) if lanes <= self.lanes],
            "fewer_threads": lambda: [2**n for n in reversed(range(self.cores.bit_length())) if 2**n < self.cores],
        }
        return taking_formulas(space_file.read_bundled("rowwise.cpu.yaml", facts, sources, file), workload)

    def pricing(self, workload: Workload, config: Config) -> Pricing:
        return Pricing(machine.machine(has_columns=config["layout"] == "rows"), machine.charges)

    def build_job(self, workload: Workload, config: Config) -> Job[Built]:
        code = {name: value for name, value in config.items() if name not in self.launch_knobs}
        if (built := self._cache_entry(workload, code).read()) is not None:
            return Job(copy.copy, (built,), _BUILD_SECONDS)  # spares importing TVM, which takes longer than most builds
        return Job(self._build, (workload, code), _BUILD_SECONDS, (import_tvm, ()))

    def launcher(self, workload: Workload, config: Config, built: Built) -> Launcher:
        return launcher.CpuLauncher(workload, config, built, self.cores)

    def resembles(self, device: str) -> bool:
        return device.split()[-2:-1] == self.device.split()[-2:-1]  # the vector unit

    def reference_stopwatch(self, workload: Workload, config: Config) -> Stopwatch:
        return launcher.yardstick(workload, min(int(config["threads"]) or self.cores, self.cores))

    def export(self, workload: Workload, config: Config, built: Built) -> dict[str, str | bytes]:
        return export.files(workload, config, built, self.device)

    def toolchain_fingerprint(self) -> dict[str, str]:
        return {"compiler": f"apache-tvm {self.tvm_version}", "lowering": source_digest("targets/cpu/*.*")}

    def _build(self, workload: Workload, config: Config) -> Built:
        built: Built = import_tvm().build(workload, config)
        self._cache_entry(workload, config).write(built)
        return built

    def _cache_entry(self, workload: Workload, config: Config) -> CacheEntry:
        """Key a build by all that shapes its code. The row count and the op's name and file do not."""
        program = graph_of(workload, config)
        graph = listing(program.outputs), program.class_ids, program.one_hot is None, sorted(program.logits)
        tensors = [(tensor.name, tensor.dtype, tensor.extent) for tensor in workload.signature.tensors]
        layout = tensors, workload.classes, workload.ignore_index, workload.in_place, sorted(config.items())
        tools = self.toolchain_fingerprint(), source_digest("lang/**/*.py"), native.compiler(), native.processor()
        return CacheEntry("cpu-builds", digest(graph, layout, tools))


def import_tvm() -> ModuleType:
    """Import the module that builds kernels, and TVM with it. PyTorch is hidden, or TVM would spend seconds on it."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("veritune.targets.cpu.build")
    finally:
        if sys.modules["torch"] is None:
            del sys.modules["torch"]
