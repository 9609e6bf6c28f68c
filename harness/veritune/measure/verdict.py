"""Run a built kernel on a suite's input sets. This happens inside a worker."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from veritune.checking.blame import Blame, blame, of_maker
from veritune.checking.blind_spots import blind_spots
from veritune.checking.buffers import Guarded
from veritune.checking.compare import Comparison
from veritune.checking.suite import TIMED_SET, Suite
from veritune.measure.trial import Trial
from veritune.search.space import Config
from veritune.targets.base import Built, Estimate, Target
from veritune.targets.graphs import graph_of
from veritune.workloads.op import Source


@dataclass
class Verdict:
    comparison: Comparison = field(default_factory=Comparison)
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    outside_domain: str | None = None  # names the user's inputs that the kernel is not meant for
    untaken: list[str] = field(default_factory=list)  # the branches of a user's program that no input takes
    blame: Blame | None = None
    covered: str = ""  # what was checked of a batch that is too large to hold
    sets: list[str] = field(default_factory=list)
    estimate: Estimate | None = None
    timeline: list[dict[str, Any]] = field(default_factory=list)
    profile: Any = None
    tensors: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return bool(self.sets) and not self.faults and not self.comparison.mismatches

    @property
    def cause(self) -> str:
        if self.outside_domain and not self.passed:
            return self.outside_domain
        if self.faults:
            return self.faults[0]
        if not self.comparison.mismatches:
            return ""
        count = f"wrong values: {self.comparison.mismatches:,} outside the tolerance on input set {self.sets[-1]}"
        return "; ".join([count, *self.comparison.shared])

    def trial(self, config: Config) -> Trial:
        trial = Trial(config=config, status="ok", cause=self.cause, max_abs_error=self.comparison.max_abs_error)
        trial.warnings = [*self.warnings, *filter(None, [self.outside_domain])]
        if not self.passed:
            trial.status = "wrong"
            trial.note(self.blame)
        elif self.estimate:
            trial.time_us, trial.estimate = self.estimate["time_us"], self.estimate
        return trial


def prepare(suite: Suite) -> None:
    """Compute the references ahead of the first candidate, so that a slow or broken one is not blamed on it."""
    for name in suite.names():
        suite.load(name)
    blind_spots(suite)


def check(target: Target, suite: Suite, config: Config, built: Built, keep: Collection[str] = ()) -> Verdict:
    """Stop at the first set that fails. `keep` may name the "timeline", and the last set's "tensors"."""
    doubts, maker = blind_spots(suite), target.maker(suite.workload, config)
    verdict = Verdict(warnings=doubts.warnings, untaken=doubts.untaken)
    roots = list(graph_of(suite.workload, config).outputs.values()) if suite.workload.source == Source.GRAPH else []
    with closing(target.launcher(suite.workload, config, built)) as launcher:
        large = launcher.rows_to_hold(suite.workload) if suite.held != suite.workload else None
        verdict.covered = str(large or "")
        for number, (name, data) in enumerate(suite.sets(roots)):
            held = large if data.workload == suite.held else None
            launched = suite.workload if held else data.workload
            signature = launched.signature
            # Every other set ends flush against an unreadable page, which also leaves its arrays unaligned.
            layout = target.slack, number % 2 == 1 and not target.slack, held
            inputs = [Guarded(t, array, *layout) for t, array in zip(signature.inputs, data.inputs, strict=True)]
            outputs = [Guarded(tensor, None, *layout) for tensor in signature.outputs]
            if data.workload.in_place:
                outputs[-1] = inputs[0].overwritten()
            # Hard rows show the most hazards, and an estimate must not depend on the seed.
            analyse = number == 0 or (name == TIMED_SET and target.time_kind == "estimated")
            run = launcher.check(launched.rows, [*inputs, *outputs], analyse, timeline="timeline" in keep)
            if analyse:
                verdict.estimate, verdict.profile = run.estimate, run.profile
            if analyse or (run.faults and run.timeline):
                verdict.timeline = run.timeline
            verdict.sets.append(name)
            verdict.warnings += [warning for warning in run.warnings if warning not in verdict.warnings]
            if suite.inputs_file:
                verdict.outside_domain = suite.domain.excludes(data.workload, data.inputs)
            verdict.faults += run.faults + [fault for buffer in (*inputs, *outputs) for fault in buffer.faults()]
            verdict.comparison.add_set(data, [output.values for output in outputs], target.saturates, held)
            if "tensors" in keep:
                verdict.tensors = {buffer.tensor.name: buffer.values.copy() for buffer in (*inputs, *outputs)}
                for output, expected in zip(outputs, data.expected, strict=True):
                    verdict.tensors[f"expected_{output.tensor.name}"] = expected.copy()
            if not verdict.passed:
                if roots and not verdict.outside_domain:
                    strayed = of_maker(maker, "no formula can make a kernel do that")
                    verdict.blame = strayed if verdict.faults else blame(roots, data, verdict.comparison, maker)
                break
    return verdict
