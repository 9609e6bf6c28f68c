"""Two targets that compile nothing and start no process, for tests of the tuner, the store and the command line.

A "kernel" is the op's graph, run in NumPy on a few rows and compared with the reference. It takes `tile` microseconds,
plus one for each operation. `fake` measures that time. `fake-sim` estimates it, and each of its `cores` takes a share
of the work and adds 10 us to the launch. `Script` makes chosen kernels misbehave.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from veritune import targets
from veritune.checking.blame import Blame
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import evaluate
from veritune.lang.graph import topological_order
from veritune.lang.text import listing
from veritune.measure.timing import Timing
from veritune.measure.verdict import Verdict
from veritune.search import space_file
from veritune.support.files import digest
from veritune.targets.base import Built, Launcher, Target
from veritune.targets.graphs import graph_of, taking_formulas
from veritune.tuning import formulas
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers

SMALL_FAKE = ["--target", "fake", "--shape", "8,59,6"]
_SPACE = """
knobs:
  tile: {values: [100, 110, 120, 130, 140, 150, 160, 170, 180, 190, 200, 210, 220, 230], open: true}
  cores: [1, 2]
  formula: {values: [written], open: true}
defaults: [{tile: 200}]
"""


@dataclass
class Script:
    """`on_check(config, seed)` and `on_timing(job, config)` may return what to report instead of the truth."""

    on_check: Callable = lambda config, seed: None
    on_timing: Callable = lambda job, config: None
    forms: list = field(default_factory=list)  # what the search over formulas finds
    spread_us: float = 0


def wrong(party="compiler"):
    return Verdict(sets=["fake"], faults=["wrong values"], blame=Blame(party, f"the {party}"))


class _Interpreted(Launcher):
    def __init__(self, workload, config):
        self._names = [tensor.name for tensor in workload.signature.inputs]
        self._roots = resolve_gradients(list(graph_of(workload, config).outputs.values()))
        self.operations = sum(bool(value.args) for value in topological_order(self._roots))

    def call(self, rows, arrays, threads=None):
        tables = [array.reshape(rows, -1) if array.ndim > 2 else array for array in arrays]
        values = evaluate(self._roots, dict(zip(self._names, tables, strict=False)), np.float32)
        for root, output in zip(self._roots, arrays[len(self._names) :], strict=True):
            output[...] = values[root].reshape(output.shape)


@dataclass(frozen=True)
class Fake(Target):
    name, family, time_kind, auto_rank, default_trials, any_rows = "fake", "fake", "measured", 98, 4, True
    space_text = _SPACE

    @classmethod
    def locate(cls, device_ids=(), chip=None):
        return cls("nothing")

    def require_support(self, workload):
        pass

    def space(self, workload, workers=None, file=None):
        built_in = Path(f"{self.name}.yaml")
        space = space_file.read(built_in, {}, {})
        return taking_formulas(space_file.read(file, {}, {}, space) if file else space, workload)

    def build_job(self, workload, config):
        return Job(_Jobs.build, (self, workload, config), 60)

    def launcher(self, workload, config, built):
        return _Interpreted(workload, config)

    def toolchain_fingerprint(self):
        return {"compiler": "none"}

    def export(self, workload, config, built):
        return built.sources

    def pricing(self, workload, config):
        raise NotImplementedError


@dataclass(frozen=True)
class FakeSim(Fake):
    name, time_kind, auto_rank, any_rows = "fake-sim", "estimated", 99, False
    space_text = _SPACE + "baselines: [{tile: 2000}, {tile: 1000}]"

    @classmethod
    def baseline_name(cls, config):
        return "the untuned schedule" if config["tile"] >= 1000 else super().baseline_name(config)


class _Jobs:
    """Stands in for each function that an evaluator sends to a worker."""

    def __init__(self, script):
        self._script = script

    def build(self, target, workload, config):
        graph = listing(graph_of(workload, config).outputs)
        return Built((), {"graph": graph}, None, digest(graph, config["tile"], config["cores"]))

    def prepare(self, suite):
        pass

    def check(self, target, suite, config, built, keep):
        if scripted := self._script.on_check(config, suite.seed):
            return scripted
        few = suite.workload.with_rows(4)
        inputs = [np.random.default_rng(suite.seed).uniform(0.1, 0.9, tensor.shape) for tensor in few.signature.inputs]
        expected = few.op.expected(few, inputs)
        outputs, kernel = [np.empty_like(value) for value in expected], _Interpreted(few, config)
        kernel.call(4, [*inputs, *outputs])
        if not all(np.allclose(*pair, rtol=1e-3, atol=1e-5) for pair in zip(outputs, expected, strict=True)):
            return wrong("program")
        verdict, time_us = Verdict(sets=["fake"]), (config["tile"] + kernel.operations) / config["cores"]
        if target.time_kind == "estimated":
            verdict.estimate = {"time_us": time_us, "total_us": time_us + 10 * config["cores"]}
            verdict.estimate |= {"blocks": [config["cores"]], "times_floor": 1.0}
        return verdict

    def time_candidate(self, target, suite, config, built, best_us=None, job="candidate"):
        return self._script.on_timing(job, config) or config["tile"] + _Interpreted(suite.workload, config).operations

    def time_in_turns(self, target, suite, kernels, seconds):
        times = [self.time_candidate(target, suite, *kernel, job="final") for kernel in kernels]
        failures = [time for time in times if isinstance(time, Failure)]
        return failures[0] if failures else [Timing(time, self._script.spread_us) for time in times]


@pytest.fixture
def fake(monkeypatch, empty_folder):
    """Add both targets, and return their script."""
    script, run, find = Script(), Workers.run, formulas.find

    def run_here(workers, job):
        is_fake = job.function.__name__ == "prepare" or any(isinstance(arg, Fake) for arg in job.args)
        return getattr(_Jobs(script), job.function.__name__)(*job.args) if is_fake else run(workers, job)

    def find_forms(evaluator, *args):
        return script.forms if isinstance(evaluator.target, Fake) else find(evaluator, *args)

    monkeypatch.setattr(Workers, "run", run_here)
    monkeypatch.setattr(formulas, "find", find_forms)
    for kind in (Fake, FakeSim):
        monkeypatch.setitem(targets.known(), kind.name, kind)
        Path(f"{kind.name}.yaml").write_text(kind.space_text)
    return script
