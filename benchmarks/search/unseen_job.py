"""The part of unseen.py that runs in a worker."""

from contextlib import closing

import numpy as np

from veritune.checking.buffers import Guarded
from veritune.search.space import Config
from veritune.targets.base import Target
from veritune.workloads.workload import Workload


def simulate(target: Target, workload: Workload, config: Config) -> float | None:
    """Build a kernel, and estimate it on inputs of 1."""
    build = target.build_job(workload, config)
    buffers = [Guarded(t, np.ones(t.shape, t.dtype), target.slack) for t in workload.signature.tensors]
    with closing(target.launcher(workload, config, build.function(*build.args))) as launcher:
        estimate = launcher.check(workload.rows, buffers, analyse=True).estimate
    return estimate.get("total_us") if estimate else None
