"""What an Ascend target asks of AKG for a user's own function."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from veritune.errors import InputError
from veritune.search import space_file
from veritune.search.space import Config, Space
from veritune.targets.ascend.akg import compiler
from veritune.targets.ascend.akg.users import export, function, guesses, space, tiles
from veritune.targets.ascend.akg.users.function import OwnTiling
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.program import AscendPlan, Step
from veritune.workers.job import Failure, Job, Preload
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_LISTING_SECONDS = 60
_CALL_SECONDS = 120


@dataclass(frozen=True)
class UsersLowering:
    chip: Chip
    preload: Preload

    def space(self, workload: Workload, workers: Workers | None, file: Path | None) -> Space:
        ub_bytes = int(self.chip.constants["ub_bytes"])
        facts = {"rows": workload.rows, "classes": workload.classes, "ub_bytes": ub_bytes}
        attributes = space_file.read_bundled("akg_function.ascend.yaml", facts, {}, file)
        own = tiles.from_dim(self._own_tiling(workload).dim)
        if workers is None:
            return space.build(workload, attributes, own, [])

        def listing(config: Config) -> tuple[list[list[int]], list[list[int]]] | Failure:
            return workers.run(Job(function.list_tilings, (workload, config), _LISTING_SECONDS, self.preload))

        listed = space.candidates(workload, attributes, listing, ub_bytes)
        return space.build(workload, attributes, own, listed, guesses.even_splits(workload, ub_bytes, self.chip.cores))

    def lower(self, workload: Workload, config: Config) -> tuple[AscendPlan, dict[str, str]]:
        """Inside a job that has loaded AKG: return the kernel, and its source by title."""
        cce, block_dim = compiler.emit(compiler.kernel_name(workload, 0), function.graph(workload, config))
        signature = workload.signature
        step = Step(cce, block_dim, [t.name for t in signature.tensors], [t.name for t in signature.outputs])
        return AscendPlan([step]), {f"CCE source, blockDim {block_dim}": cce}

    def modules(self, workload: Workload, config: Config) -> dict[str, str | bytes]:
        """The Python files of an export."""
        return export.files(workload, config, self._own_tiling(workload), self.chip)

    def _own_tiling(self, workload: Workload) -> OwnTiling:
        return _ask_own_tiling(workload, workload.op.digest, self.preload)


@lru_cache(maxsize=256)
def _ask_own_tiling(workload: Workload, _op_digest: str, preload: Preload) -> OwnTiling:
    found = Workers().run(Job(function.own_tiling, (workload,), _CALL_SECONDS, preload))
    if isinstance(found, Failure):
        raise InputError(f"{workload.op.path}: the AKG function of {workload.op.name} failed: {found.cause}")
    return found
