"""Start two Ray nodes on loopback, tune a list there while killing a busy worker, then run its nightly."""

import json
import logging
import os
import secrets
import subprocess
import sys
import tempfile
from unittest import mock

# Keeps Ray on the loopback address. It must be set before Ray is imported.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
os.environ["RAY_raylet_start_wait_time_s"] = "180"  # noqa: SIM112 - other tests share the cores

import psutil
import ray
from ray._private.node import Node
from ray.cluster_utils import Cluster

from support import wait_for
from veritune.targets.cpu.target import Cpu
from veritune.tuning.placement import Placement
from veritune.workers.job import Job

# Even with usage reports off, the head's dashboard asks cloud metadata servers where it is. It is not started.
Node.start_api_server = lambda *args, **kwargs: None
# The nodes only claim a card, so Ray finds no library to ask for its type.
logging.getLogger("ray._private.accelerators.npu").disabled = True
# The command line, without a record's repeated readings: each is a job that Ray is slow to start.
BRIEFLY = [
    sys.executable,
    "-c",
    "from veritune import cli; from veritune.tuning import finalists; finalists._REFERENCE_ROUNDS = 0; cli.main()",
]


def busy_worker():
    for process in psutil.Process().children(recursive=True):
        try:
            if process.cmdline()[0].startswith("ray::_run"):
                return process
        except (psutil.Error, IndexError):
            continue
    return None


def visible_cards(address):
    """What a timed job sees, on a target that needs a card."""
    with mock.patch.object(Cpu, "ray_resource", "NPU"):
        _, workers = Placement(None, address, print).locate("cpu")
    return workers.run(Job(os.getenv, ("ASCEND_RT_VISIBLE_DEVICES",), 60, timed=True))


with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    node["resources"] = {"NPU": 1}
    os.environ |= {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex(32)}  # nothing is left in the home folder
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        flags = [sys.argv[1], "--ray", cluster.address, "--json"]
        tuning = subprocess.Popen([*BRIEFLY, "tune", *flags], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        victim = wait_for(lambda: busy_worker() or tuning.poll() is not None)
        if victim is not True:
            victim.kill()
        tuned, errors = tuning.communicate(timeout=300)
        nightly = subprocess.run([*BRIEFLY, "nightly", *flags, "--accept"], capture_output=True, text=True, timeout=300)
        granted = visible_cards(cluster.address)
    finally:
        ray.shutdown()
        cluster.shutdown()
outcome = {"tuned": json.loads(tuned or "null"), "nightly": json.loads(nightly.stdout or "null")}
print(json.dumps(outcome | {"killed": victim is not True, "cards": granted, "errors": errors + nightly.stderr}))
