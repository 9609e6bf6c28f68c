"""A user's own AKG function, which is built as it stands, with a tile and attrs of our choosing."""

import os
import re
import sys
from functools import partial
from pathlib import Path

from veritune.search import space_file
from veritune.search.space import Config, Space
from veritune.targets.ascend.akg import compiler, export
from veritune.targets.ascend.akg.users import function, guesses, space, tiles
from veritune.targets.ascend.program import AscendPlan, KernelLaunch
from veritune.targets.ascend.sources.base import KernelSource
from veritune.workers.job import Failure
from veritune.workers.local import Workers
from veritune.workloads.imports import package_root


class AkgFunctionSource(KernelSource):
    def space(self, workers: Workers | None, file: Path | None) -> Space:
        workload, ub_bytes = self.workload, int(self.chip.constants["ub_bytes"])
        attributes = space_file.read_bundled("akg_function.ascend.yaml", self.facts, {}, file)
        own = tiles.from_dim(function.own_tiling(workload, self.chip).dim)
        if workers is None:
            return space.build(workload, attributes, own, [])

        def listing(config: Config) -> compiler.Tilings | Failure:
            return compiler.listed_tilings(workers, partial(function.graph, workload, config), self.chip)

        listed = space.candidates(workload, attributes, listing, ub_bytes)
        return space.build(workload, attributes, own, listed, guesses.even_splits(workload, ub_bytes, self.chip.cores))

    def build(self, config: Config) -> tuple[AscendPlan, dict[str, str]]:
        workload, signature = self.workload, self.workload.signature
        name, graph = compiler.kernel_name(workload, 0), function.graph(workload, config)
        cce, block_dim = compiler.compile_graph(graph, name, self.chip)
        arguments = [tensor.name for tensor in signature.tensors]
        written = [tensor.name for tensor in signature.outputs]
        return AscendPlan([KernelLaunch(cce, block_dim, arguments, written)]), {}

    def export(self, config: Config, plan: AscendPlan) -> dict[str, str | bytes]:
        """With the function's tile, and a copy of its files, which need AKG and not Veritune."""
        workload, op = self.workload, self.workload.op
        name, own = compiler.kernel_name(workload, 0), function.own_tiling(workload, self.chip)
        search_path = _search_path(op.path, list(op.sources))
        top = Path(os.path.commonpath([*search_path, *(file.parent for file in op.sources)]))

        def copied(path: Path) -> str:
            return (f"{name}_source" / path.relative_to(top)).as_posix()

        script = export.script(
            workload,
            self.chip,
            name,
            **export.tiled(function.device_inputs(workload), function.attrs_of(config, own.dim), own.key),
            table=own.table,
            own_modules=sorted({"veritune", *re.findall(r"\bveritune[\w.]*", "\n".join(op.sources.values()))}),
            search_path=[copied(folder) for folder in search_path],
            op_file=copied(op.path),
            module_name=".".join(op.path.relative_to(package_root(op.path)).with_suffix("").parts),
            op_name=op.spec.rpartition(":")[2],
            attributes=workload.op_attributes,
        )
        copies = {copied(file): text for file, text in op.sources.items()}
        return super().export(config, plan) | {f"{name}.py": script} | copies


def _search_path(op_file: Path, sources: list[Path]) -> list[Path]:
    """The folders from which the op's modules are found."""
    on_path = [Path(entry).resolve() for entry in sys.path if entry]
    holding = [folder for folder in on_path if any(file.is_relative_to(folder) for file in sources)]
    return list(dict.fromkeys([op_file.parent, package_root(op_file), *holding, *map(package_root, sources)]))
