"""Run jobs on a Ray cluster. A node runs each in its own fork server, and sends back data; only the driver stores."""

import os
import socket
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import redirect_stdout
from typing import Any, TypeVar

from veritune import targets
from veritune.errors import InputError, ToolchainError, VerituneError
from veritune.support.files import source_digest
from veritune.targets.base import Target
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers

T = TypeVar("T")
_RETRIES = 3
_CONNECT_SECONDS = 10
_NODE_LABEL = "ray.io/node-id"
_GRANTED_CARD = (0,)  # a job sees only the card that Ray has given it, under this number


class RayCluster:
    def __init__(self, address: str) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise ToolchainError(
                '--ray needs Ray: install Veritune with its extra, as in pip install ".[ray]"'
            ) from None
        _require_listening(address)
        try:
            with redirect_stdout(sys.stderr):
                ray.init(address=address, logging_level="ERROR", log_to_driver=False, ignore_reinit_error=True)
        except (OSError, ValueError, RuntimeError) as error:
            raise ToolchainError(f"cannot connect to Ray at {address}: {error}") from None
        self._ray = ray

    def locate(
        self, name: str, device_ids: Sequence[int], chip: str | None, say: Callable[[str], None]
    ) -> tuple[Target, Workers]:
        """Return the target with workers on the largest group of like nodes, whose times can be compared."""
        ray = self._ray
        nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        cores = {node: int(resources["CPU"]) for node, resources in nodes.items() if resources.get("CPU", 0) >= 1}
        probe = ray.remote(num_cpus=0, max_retries=_RETRIES)(_probe)
        asked = {}
        for node in cores:
            card = _card_request(name, nodes[node])
            if card and device_ids:
                raise InputError("Ray chooses the card for each job, so --ray takes no device")
            on_node = probe.options(label_selector={_NODE_LABEL: node}, resources=card)
            asked[node] = on_node.remote(name, _GRANTED_CARD if card else device_ids, chip, _version())
        groups: dict[Target, list[str]] = defaultdict(list)
        refusals = []
        for node, answer in asked.items():
            try:
                found = ray.get(answer)
            except ray.exceptions.RayError as error:
                found = str(error).strip().splitlines()[-1]
            if isinstance(found, str):
                refusals.append(found)
            else:
                groups[found].append(node)
        if not groups:
            raise ToolchainError(f"no Ray node can serve {name}: {'; '.join(set(refusals)) or 'none has a CPU'}")
        target, alike = max(groups.items(), key=lambda group: (len(group[1]), group[0].device))
        say(f"{target.name} runs on {len(alike)} of {len(asked)} Ray nodes ({target.device})")
        card = _card_request(target.name, nodes[alike[0]])
        return target, _RayWorkers(ray, {node: cores[node] for node in alike}, card)


class _RayWorkers(Workers):
    is_local = False

    def __init__(self, ray: Any, cores: dict[str, int], card: dict[str, int]) -> None:
        super().__init__()
        self.width, self.machines = sum(cores.values()), len(cores)
        self._ray, self._whole_node, self._card = ray, min(cores.values()), card
        self._task = ray.remote(max_retries=_RETRIES, label_selector={_NODE_LABEL: f"in({','.join(cores)})"})(_run)

    def run(self, job: Job[T]) -> T | Failure:
        # A timed job takes all of a node's cores, so that nothing else is placed beside it. No other touches a card.
        needs = {"num_cpus": self._whole_node, "resources": self._card} if job.timed else {"num_cpus": 1}
        reference = self._task.options(**needs).remote(job)
        try:
            while not self._ray.wait([reference], timeout=0.2)[0]:
                if self._cancelled.is_set():
                    self._ray.cancel(reference, force=True)
                    raise CancelledError
            result = self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            raise ToolchainError(f"Ray could not run a job in {_RETRIES + 1} tries: {type(error).__name__}") from None
        if isinstance(result, VerituneError):
            raise result
        return result


def _card_request(target_name: str, offered: dict[str, float]) -> dict[str, int]:
    """Ray hides a node's cards from a job that has not asked for one."""
    kinds = [kind for kind in targets.known().values() if target_name in (kind.name, targets.AUTO)]
    return {kind.ray_resource: 1 for kind in kinds if kind.ray_resource and offered.get(kind.ray_resource, 0) >= 1}


def _require_listening(address: str) -> None:
    """Ray itself retries a dead address for many minutes, and takes "local" as an order to start a cluster."""
    if address == "auto":
        return
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not host or not port.isdigit() or int(port) > 65535:
        raise InputError(f"--ray takes the HOST:PORT of a running cluster, or auto, not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise ToolchainError(f"cannot connect to Ray at {address}: {error.strerror or error}") from None


def _version() -> str:
    return source_digest("**/*.py", "**/*.cc", "**/*.h", "targets/**/*.yaml")


def _probe(name: str, device_ids: Sequence[int], chip: str | None, version: str) -> Target | str:
    if version != _version():
        return "its Veritune differs from the driver's"
    try:
        return targets.select(name, device_ids, chip=chip)
    except VerituneError as error:
        return str(error)


def _see_only_given_cards() -> None:
    """Ray leaves all of a node's cards visible if it is told not to set this variable. A job uses the first it sees."""
    import ray

    if given := ray.get_runtime_context().get_accelerator_ids().get("NPU"):
        os.environ["ASCEND_RT_VISIBLE_DEVICES"] = ",".join(given)


def _run(job: Job[T]) -> T | Failure | VerituneError:
    _see_only_given_cards()
    try:
        return Workers().run(job)
    except VerituneError as error:
        return error
