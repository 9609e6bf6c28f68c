"""Decide where a target's jobs run: here, or on a Ray cluster."""

from collections.abc import Callable, Hashable, Sequence

from veritune import targets
from veritune.checking.suite import require_memory
from veritune.errors import ToolchainError
from veritune.targets.base import Target
from veritune.tuning.cluster import RayCluster
from veritune.workers.job import Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_ASKING_SECONDS = 60


class Placement:
    """Locates each target once. Asking again for one that is unavailable raises the same error."""

    def __init__(self, jobs: str | None, ray_address: str | None, say: Callable[[str], None]) -> None:
        self.local, self._say = Workers(jobs), say
        self._cluster = RayCluster(ray_address) if ray_address else None
        self._found: dict[Hashable, tuple[Target, Workers] | ToolchainError] = {}

    def locate(self, name: str, device_ids: Sequence[int] = (), chip: str | None = None) -> tuple[Target, Workers]:
        key = name, tuple(device_ids), chip
        if key not in self._found:
            try:
                if self._cluster:
                    self._found[key] = self._cluster.locate(name, device_ids, chip, self._say)
                else:
                    self._found[key] = targets.select(name, device_ids, self._say, chip), self.local
            except ToolchainError as error:
                self._found[key] = error
        found = self._found[key]
        if isinstance(found, ToolchainError):
            raise ToolchainError(str(found))
        return found


def require_servable(workload: Workload, target: Target, workers: Workers) -> None:
    """Refuse a workload that the target lacks, or whose check cannot fit on the machine that would run it."""
    target.require_support(workload)
    if workers.is_local:
        require_memory(workload)
    else:
        workers.run(Job(require_memory, (workload,), _ASKING_SECONDS))
