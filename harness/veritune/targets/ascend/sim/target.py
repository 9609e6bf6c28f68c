"""The `ascend-sim` target as the tuner sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np

from veritune.checking.buffers import Guarded
from veritune.checking.large_batch import HeldRows
from veritune.errors import InputError, VerificationError
from veritune.search.space import Config
from veritune.targets.ascend import program
from veritune.targets.ascend.akg import toolchain
from veritune.targets.ascend.base import AscendTarget
from veritune.targets.ascend.chips.chip import Chip, find
from veritune.targets.ascend.launcher import AscendLauncher
from veritune.targets.ascend.sim import estimate, sampling, simulator, source, trace
from veritune.targets.ascend.sim.eager import eager_estimate
from veritune.targets.base import Built, Estimate, Launcher, Run
from veritune.workloads.workload import Workload

# msSanitizer's. They are warnings for a user's kernel or a scheduled one, and faults for an explicit one.
_SANITIZER_RULES = ("overlapping cores", "unwritten read", "redundant flag")
_BEYOND_THE_SIMULATOR = ("not simulated", "cube unit")


@dataclass(frozen=True)
class AscendSim(AscendTarget):
    name = "ascend-sim"
    auto_rank = 1
    time_kind = "estimated"
    timing_version = 4  # of the cycle model: raise it with any change to an estimate

    @classmethod
    def locate(cls, device_ids: Sequence[int] = (), chip: str | None = None) -> Self:
        key = find(chip).key
        simulator.runtime_path()
        return cls(f"simulated {key}", key, toolchain.identify(toolchain.require_root()))

    @classmethod
    def explain(cls, found: Estimate) -> dict[str, str]:
        return estimate.explain(cast(estimate.CycleEstimate, found))

    def assemble(self, step: program.KernelLaunch) -> bytes:
        return source.compile_kernel(step, self.chip)

    def launcher(self, workload: Workload, config: Config, built: Built[program.AscendPlan]) -> Launcher:
        return _SimulatedProgram(workload, built, self.chip)


class _SimulatedProgram(AscendLauncher):
    def __init__(self, workload: Workload, built: Built[program.AscendPlan], chip: Chip) -> None:
        super().__init__(workload, built.plan)
        self._chip = chip
        self._sampled: dict[int, sampling.SampledKernel] = {}
        self._libraries = list(map(simulator.load, built.binaries))

    def run(self, plan: program.AscendPlan, arrays: Sequence[np.ndarray]) -> None:
        if faults := self._run(plan, arrays, False, False).faults:
            raise VerificationError(f"the kernel faulted on these inputs: {faults[0]}")

    def run_checked(self, plan: program.AscendPlan, buffers: Sequence[Guarded], analyse: bool, timeline: bool) -> Run:
        return self._run(plan, [buffer.array for buffer in buffers], analyse, timeline, buffers[0].held)

    def rows_to_hold(self, workload: Workload) -> HeldRows:
        plan, no_rows = self.plan_for(workload.rows), HeldRows(workload, np.zeros(0, np.int64))
        empty = [Guarded(tensor, None, held=no_rows).array for tensor in workload.signature.tensors]
        buffers = program.bind(workload, plan, empty)
        self._sampled = {
            number: sampling.SampledKernel(workload, step, buffers, self._launch(number, step, buffers))
            for number, step in enumerate(plan.steps)
            if step.block_dim
        }
        return sampling.rows_to_hold(workload, list(self._sampled.values()))

    def _launch(self, number: int, step: program.KernelLaunch, buffers: dict[str, np.ndarray]) -> sampling.Launch:
        """One kernel's launch, given all but the settings of its analysis."""
        return partial(simulator.launch, self._libraries[number], step, self._chip, buffers)

    def _run(
        self,
        plan: program.AscendPlan,
        arrays: Sequence[np.ndarray],
        analyse: bool,
        timeline: bool,
        held: HeldRows | None = None,
    ) -> Run:
        buffers = program.bind(self.workload, plan, arrays)
        run, touched = Run(), set[str]()
        reports: dict[int, simulator.Report] = {}  # by step
        for number, step in enumerate(plan.steps):
            if not step.block_dim:
                continue
            all_fit = sum(buffers[name].nbytes for name in touched) <= self._chip.constants["l2_mib"] * 2**20
            launch = partial(self._launch(number, step, buffers), analyse, timeline, touched if all_fit else ())
            report = reports[number] = self._sampled[number].run(launch, held) if held else launch()
            if step.listing and report.stopped and report.faults[0].kind in _BEYOND_THE_SIMULATOR:
                raise InputError(f"the simulator cannot judge this kernel: {report.faults[0]}")
            touched |= buffers.keys() & step.arguments
            which = f", in kernel {number}" if len(plan.steps) > 1 else ""
            run.faults += [fault.text + which for fault in report.faults]
            for warning in report.warnings:
                is_fault = step.stays_inside and warning.kind in _SANITIZER_RULES
                (run.faults if is_fault else run.warnings).append(warning.text + which)
            if report.stopped:
                break
        if analyse and timeline:
            run.timeline = trace.events(list(reports.values()), self._chip, plan.steps[0].listing)
        if analyse and not report.stopped:
            argument_bytes = sum(buffers[tensor.name].nbytes for tensor in self.workload.signature.tensors)
            run.estimate = summary = estimate.summarise(list(reports.values()), self._chip, argument_bytes)
            if eager := eager_estimate(self.workload, self._chip):
                summary["eager"] = dict(eager)
            if timeline:
                run.profile = {number: replace(each, timeline=[]) for number, each in reports.items()}
        return run
