"""A user's own AKG function, which is built as it stands, with a tile and attrs of our choosing."""

from functools import lru_cache
from pathlib import Path

from veritune.errors import InputError
from veritune.search import space_file
from veritune.search.space import Config, Space
from veritune.targets.ascend.akg import compiler
from veritune.targets.ascend.akg.users import export, function, guesses, space, tiles
from veritune.targets.ascend.chips.dialect import adapt, guarded
from veritune.targets.ascend.program import AscendPlan, KernelLaunch
from veritune.targets.ascend.sources.base import KernelSource
from veritune.workers.job import Failure, Job, Preload
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_LISTING_SECONDS = 60
_CALL_SECONDS = 120


class AkgFunctionSource(KernelSource):
    def space(self, workers: Workers | None, file: Path | None) -> Space:
        workload, ub_bytes = self.workload, int(self.chip.constants["ub_bytes"])
        attributes = space_file.read_bundled("akg_function.ascend.yaml", self.facts, {}, file)
        own = tiles.from_dim(self._own_tiling.dim)
        if workers is None:
            return space.build(workload, attributes, own, [])

        def listing(config: Config) -> tuple[list[list[int]], list[list[int]]] | Failure:
            return workers.run(Job(function.list_tilings, (workload, config), _LISTING_SECONDS, self.preload))

        listed = space.candidates(workload, attributes, listing, ub_bytes)
        return space.build(workload, attributes, own, listed, guesses.even_splits(workload, ub_bytes, self.chip.cores))

    def build(self, config: Config) -> tuple[AscendPlan, dict[str, str]]:
        workload, signature = self.workload, self.workload.signature
        name, graph = compiler.kernel_name(workload, 0), function.graph(workload, config)
        cce, block_dim = compiler.cached(
            (self.chip.akg_section, name, graph.text()), lambda: compiler.emit(name, graph)
        )
        arguments = [tensor.name for tensor in signature.tensors]
        written = [tensor.name for tensor in signature.outputs]
        return AscendPlan([KernelLaunch(guarded(adapt(cce, self.chip.arch)), block_dim, arguments, written)]), {}

    def export(self, config: Config, plan: AscendPlan) -> dict[str, str | bytes]:
        return export.files(self.workload, config, self._own_tiling, self.chip)

    @property
    def _own_tiling(self) -> function.OwnTiling:
        return _ask_own_tiling(self.workload, self.workload.op.digest, self.preload)


@lru_cache(maxsize=256)
def _ask_own_tiling(workload: Workload, _op_digest: str, preload: Preload | None) -> function.OwnTiling:
    found = Workers().run(Job(function.own_tiling, (workload,), _CALL_SECONDS, preload))
    if isinstance(found, Failure):
        raise InputError(f"{workload.op.path}: the AKG function of {workload.op.name} failed: {found.cause}")
    return found
