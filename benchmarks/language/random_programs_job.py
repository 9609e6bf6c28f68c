"""What random_programs.py runs in a worker, which must be able to import it."""

from contextlib import closing

import numpy as np

from veritune.checking.buffers import Guarded
from veritune.search.space import Config
from veritune.targets.base import Built, Target
from veritune.workloads.workload import Workload


def launch(
    target: Target, workload: Workload, config: Config, built: Built, inputs: dict[str, np.ndarray]
) -> tuple[list[str], list[np.ndarray]]:
    given = [Guarded(tensor, inputs[tensor.name], target.slack) for tensor in workload.signature.inputs]
    outputs = [Guarded(tensor, None, target.slack) for tensor in workload.signature.outputs]
    with closing(target.launcher(workload, config, built)) as launcher:
        run = launcher.check(workload.rows, [*given, *outputs], analyse=True)
    faults = run.faults + (run.warnings if workload.kernel_file else [])  # an export may draw no warning
    faults += [fault for buffer in (*given, *outputs) for fault in buffer.faults()]
    return faults, [output.array.copy() for output in outputs]
