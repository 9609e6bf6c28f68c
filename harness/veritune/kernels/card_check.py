"""Run the same kernels on a device and on the target that estimates it."""

from collections.abc import Iterator
from dataclasses import dataclass

from veritune.checking.suite import Suite, require_memory
from veritune.measure.evaluator import Evaluator
from veritune.search.space import Config
from veritune.targets.base import Target
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_OPS = ("focal_loss", "focalloss_grad")


@dataclass(frozen=True)
class Row:
    """`cause` says why a kernel that is right in the simulator failed on the device."""

    workload: str
    config: Config
    cause: str
    measured_us: float | None
    estimated_us: float | None
    measured_over_estimated: float | None


def compare(device: Target, shape: str) -> Iterator[Row]:
    """The default and the baseline stress different pipes, so together they test most of the cycle model."""
    model, workers = device.shortlist_target(), Workers()
    assert model is not None
    for workload in (Workload.create(op, shape=shape, dtype=dtype) for op in _OPS for dtype in ("float16", "float32")):
        require_memory(workload)
        space, suite = device.space(workload), Suite(workload, 0, device.non_finite)
        configs = [space.defaults[0], space.baselines[0]]
        simulated = [trial for trial in Evaluator(model, suite, workers).evaluate(configs) if trial.time_us]
        measured = Evaluator(device, suite, workers).evaluate([trial.config for trial in simulated])
        for estimate, trial in zip(simulated, measured, strict=True):
            ratio = trial.time_us / estimate.time_us if trial.time_us and estimate.time_us else None
            yield Row(str(workload), trial.config, trial.cause, trial.time_us, estimate.time_us, ratio)
