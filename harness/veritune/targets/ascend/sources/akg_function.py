"""A user's own AKG function, which is built as it stands, with a tile and attrs of our choosing."""

from pathlib import Path

from veritune.search import space_file
from veritune.search.space import Config, Space
from veritune.targets.ascend.akg import compiler
from veritune.targets.ascend.akg.users import export, function, guesses, space, tiles
from veritune.targets.ascend.program import AscendPlan, KernelLaunch
from veritune.targets.ascend.sources.base import KernelSource
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers

_LISTING_SECONDS = 60


class AkgFunctionSource(KernelSource):
    def space(self, workers: Workers | None, file: Path | None) -> Space:
        workload, ub_bytes = self.workload, int(self.chip.constants["ub_bytes"])
        attributes = space_file.read_bundled("akg_function.ascend.yaml", self.facts, {}, file)
        own = tiles.from_dim(function.own_tiling(workload, self.chip).dim)
        if workers is None:
            return space.build(workload, attributes, own, [])

        def listing(config: Config) -> compiler.Tilings | Failure:
            return workers.run(
                Job(function.list_tilings, (workload, config, self.chip), _LISTING_SECONDS, self.preload)
            )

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
        return export.files(self.workload, config, self.chip)
