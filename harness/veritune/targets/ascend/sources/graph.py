"""A graph, which the explicit or the scheduled lowering writes as functions for AKG."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from veritune.checking.domain import Domain
from veritune.errors import InputError
from veritune.lang.graph import topological_order
from veritune.lang.operations import Extent
from veritune.search import space_file
from veritune.search.space import Config, Space
from veritune.targets.ascend import program
from veritune.targets.ascend.akg import compiler, export
from veritune.targets.ascend.akg.printer import AkgPrinter
from veritune.targets.ascend.akg.recipe import recipes
from veritune.targets.ascend.akg.scheduled.machine import can_schedule, has_select
from veritune.targets.ascend.akg.users import replacement
from veritune.targets.ascend.lower import space as explicit_space
from veritune.targets.ascend.lower.kernels import is_explicit
from veritune.targets.ascend.program import AscendPlan, KernelLaunch
from veritune.targets.ascend.sources.base import KernelSource
from veritune.targets.graphs import taking_formulas
from veritune.workers.job import Failure
from veritune.workers.local import Workers
from veritune.workloads.dtypes import DTYPES, FLOATS
from veritune.workloads.op import Signature

_MOST_LISTED_CLASSES = 16384
_ROW_TILES = 24
_MANY_ROWS = 2**18


class GraphSource(KernelSource):
    def space(self, workers: Workers | None, file: Path | None) -> Space:
        """With `workers`, the scheduled lowering's tiles include a spread of AKG's own candidates."""
        space = self._read_space([], file)
        scheduled = (config for config in space.baselines if not is_explicit(config))
        plain = next((config for config in scheduled if config["scheduler"] == "polytops"), None)
        if workers is None or plain is None or self.workload.classes > _MOST_LISTED_CLASSES:
            return space
        recipe = recipes(self.workload, plain, self.chip)[0]
        found = compiler.listed_tilings(workers, partial(compiler.akg_graph, recipe), self.chip)
        axes, candidates = ([], []) if isinstance(found, Failure) else found
        row_tiles = sorted({tiling[0] for tiling in candidates if axes})
        return self._read_space(_thinned(row_tiles, _ROW_TILES), file)

    def build(self, config: Config) -> tuple[AscendPlan, dict[str, str]]:
        workload, parts = self.workload, recipes(self.workload, config, self.chip)
        own = {tensor.name for tensor in workload.signature.tensors}
        inputs = {name: shape for part in parts for name, shape, _ in part.inputs}
        extra = {name: math.prod(shape) for name, shape in inputs.items() if name not in own}
        steps = []
        for part, (cce, blocks) in zip(parts, compiler.compile_all(workload, parts, self.chip), strict=True):
            arguments = [name for name, _, _ in part.inputs] + part.outputs
            step = KernelLaunch(cce, blocks, arguments, part.outputs, program.byte_spans(workload, part.rows))
            if kernel := part.kernel:
                arguments = arguments + [program.SCALAR + name for name in kernel.arguments]
                step = replace(step, arguments=arguments, stays_inside=True, sharing=kernel.sharing)
                if kernel.sharing and kernel.sharing.slices > 1:  # its temporaries have room for the most slices
                    step = replace(step, preset=[name for name in part.outputs if name in extra])
            steps.append(step)
        functions = program.titled("AKG function", [part.source for part in parts])
        sums_by_row = config["layout"] == "wide"
        return AscendPlan(steps, extra, not is_explicit(config), sums_by_row), functions

    def export(self, config: Config, plan: AscendPlan) -> dict[str, str | bytes]:
        workload, parts = self.workload, recipes(self.workload, config, self.chip)
        files = super().export(config, plan) | export.modules(workload, parts, self.chip)
        return files | replacement.files(workload, workload.lifted, plan, self.chip) if workload.lifted else files

    def line_sources(self, config: Config, plan: AscendPlan) -> list[list[str]]:
        if not is_explicit(config):  # AKG's schedulers keep no trace of the formula
            return super().line_sources(config, plan)
        kernels = [part.kernel for part in recipes(self.workload, config, self.chip) if part.kernel]
        return [
            AkgPrinter(kernel, self.chip).origins(step.cce) for kernel, step in zip(kernels, plan.steps, strict=True)
        ]

    def domain(self, config: Config) -> Domain:
        return Domain.MASKED if is_explicit(config) else Domain.HALF_RANGE

    def _read_space(self, akg_tiles: Sequence[int], file: Path | None) -> Space:
        workload, chip = self.workload, self.chip
        if workload.any_rows:  # its tiles shrink to suit a small batch, so they are sized for a large one
            workload = workload.with_rows(_MANY_ROWS)
        written = workload.op.trace(workload)
        facts = self.facts | explicit_space.facts(workload, written, chip)
        facts |= {
            "rows": workload.rows,
            "any_rows": workload.any_rows,
            "planar": workload.planar,
            "has_select": has_select(written),
            "can_schedule": can_schedule(written) and _has_plain_tensors(workload.signature),
            "has_class_input": any(tensor.extent == Extent.CLASSES for tensor in workload.signature.inputs),
            "has_wide_types": any(tensor.dtype != "float16" for tensor in workload.signature.tensors),
            "has_row_max": any(value.op == "max" for value in topological_order(written.outputs.values())),
            "has_softmax": any(value.op == "shifted" for value in topological_order(written.outputs.values())),
        }
        chunks = [size for size in range(256, 2049) if workload.classes % size == 0 and size < workload.classes]
        aligned = [size for size in chunks if size % 16 == 0]
        lists: space_file.Sources = {
            **{name: sizes.copy for name, sizes in explicit_space.tile_sizes(workload, chip).items()},
            "chip_cores": lambda: [chip.cores],
            "block_caps": lambda: [chip.cores // 2, 2 * chip.cores],
            "akg_tiles": lambda: akg_tiles,
            "chunk_sizes": lambda: _thinned(aligned or chunks, 6),
        }
        preview = explicit_space.Preview(self.workload, chip)
        space = space_file.read_bundled("rowwise.ascend.yaml", facts, lists, file, preview.requirement)
        if workload.planar and not space.defaults:
            raise InputError(f"{workload.op.name} cannot read {workload.classes} classes on axis 1 where they lie")
        return taking_formulas(replace(space, features=preview.features), workload)


def _has_plain_tensors(signature: Signature) -> bool:
    """Only a lifted function has others: a single number or bytes as an input, or a result that is no float."""
    has_odd_input = any(not tensor.extent or tensor.dtype not in DTYPES for tensor in signature.inputs)
    return not has_odd_input and all(tensor.dtype in FLOATS for tensor in signature.outputs)


def _thinned(values: Sequence[int], count: int) -> list[int]:
    """Keep about `count` of the sorted values, evenly spaced in their logarithm."""
    if len(values) <= count:
        return list(values)
    marks = np.geomspace(max(1, values[0]), values[-1], count)
    return sorted({min(values, key=lambda value: abs(value - mark)) for mark in marks})
