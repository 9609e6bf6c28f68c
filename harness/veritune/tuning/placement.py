"""Decide where a target's jobs run: here, or on a Ray cluster."""

from collections.abc import Callable, Sequence

from veritune import targets
from veritune.errors import ToolchainError
from veritune.targets.base import Target
from veritune.tuning.cluster import Cluster
from veritune.workers.local import Workers


class Placement:
    """Locates each target once. Asking again for one that is unavailable raises the same error."""

    def __init__(self, local: Workers, ray_address: str | None, say: Callable[[str], None]) -> None:
        self.local, self._say = local, say
        self._cluster = Cluster(ray_address) if ray_address else None
        self._found: dict[tuple[str, tuple[int, ...]], tuple[Target, Workers] | ToolchainError] = {}

    def locate(self, name: str, device_ids: Sequence[int] = ()) -> tuple[Target, Workers]:
        key = name, tuple(device_ids)
        if key not in self._found:
            try:
                if self._cluster:
                    self._found[key] = self._cluster.locate(name, device_ids, self._say)
                else:
                    self._found[key] = targets.select(name, device_ids, self._say), self.local
            except ToolchainError as error:
                self._found[key] = error
        found = self._found[key]
        if isinstance(found, ToolchainError):
            raise ToolchainError(str(found))
        return found
