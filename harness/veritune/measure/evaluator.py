"""Build, check and time candidates for one workload, each step in a worker."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

from veritune.aten.ops import import_pytorch
from veritune.checking.blame import of_maker, raised_by_veritune
from veritune.checking.suite import Suite
from veritune.errors import InputError, InternalError
from veritune.measure import timing, verdict
from veritune.measure.trial import Trial
from veritune.measure.verdict import Verdict
from veritune.search.space import Config, Space
from veritune.targets.base import Built, Target
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers
from veritune.workloads.op import Source

T = TypeVar("T")
_RUN_SECONDS, _PYTORCH_RUN_SECONDS, _REFERENCE_SECONDS, _SECONDS_PER_ELEMENT = 30, 300, 600, 1e-5


@dataclass
class Outcome:
    """A candidate that has been built and checked, as far as it got."""

    trial: Trial
    built: Built | None = None
    verdict: Verdict = field(default_factory=Verdict)

    @property
    def passed(self) -> bool:
        return self.trial.status == "ok"


class Evaluator:
    """Turns configs into trials, doing each distinct build and check once.

    `timeout` limits each step, in seconds; by default it grows with the workload. `on_step` hears of each.
    """

    def __init__(
        self,
        target: Target,
        suite: Suite,
        workers: Workers,
        timeout: float | None = None,
        on_step: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.target, self.suite, self.workers = target, replace(suite, more_rows=target.any_rows), workers
        self.workload = suite.workload
        self._timeout, self.on_step = timeout, on_step
        op = self.workload.op
        self._extra_seconds = math.prod(self.workload.shape) * _SECONDS_PER_ELEMENT
        self._run_timeout = timeout or (_PYTORCH_RUN_SECONDS if op.from_pytorch else _RUN_SECONDS) + self._extra_seconds
        self._preload = (import_pytorch, (op.traced_by_pytorch,)) if op.from_pytorch else None
        self._once = _Once()
        self._best_us: float | None = None

    @cached_property
    def space(self) -> Space:
        """For checking configs, not for searching. Reading it lowers every default."""
        return self.target.space(self.workload)

    def evaluate(self, configs: Sequence[Config]) -> Iterator[Trial]:
        """Yield a trial for each config, in order. Builds and checks overlap; measured timing then runs alone."""
        outcomes = self.workers.map(self.examine, configs)
        if self.target.time_kind == "estimated":
            yield from (outcome.trial for outcome in outcomes)
        else:
            yield from map(self._timed, list(outcomes))

    def suite_for(self, config: Config, seed: int | None = None) -> Suite:
        """Each config is checked on the inputs of its own domain."""
        domain = self.target.domain(self.workload, config)
        return replace(self.suite, domain=domain, seed=self.suite.seed if seed is None else seed)

    def examine(self, config: Config, seed: int | None = None, keep: Sequence[str] = ()) -> Outcome:
        """Build and check one config, on the suite's inputs or on another `seed`'s. `keep` is `verdict.check`'s."""
        start = time.perf_counter()
        suite = self.suite_for(config, seed)
        job = self.target.build_job(self.workload, config)
        job = replace(job, timeout=self._timeout or job.timeout)
        if self.workload.op.traced_by_pytorch:
            job = replace(job, second_preload=self._preload)
        self.on_step("building the kernel")
        built = self._once(("build", repr(job.args)), lambda: self.workers.run(job))
        if isinstance(built, Failure):
            return Outcome(self.failed(Trial(config=config, status="build_failed", seconds=_since(start)), built))
        code = self.target.code(config, built)
        self.on_step("drawing inputs and computing their references")
        self._once(("references", suite), lambda: self._prepare(suite))
        check = partial(self._run, verdict.check, suite, config, built, keep, timed=self.target.checks_alone)
        self.on_step(f"running and comparing the input sets ({len(suite.names())})")
        result = self._once(("check", code, suite), check)
        known: dict[str, Any] = {"code": code, "seconds": _since(start)}
        if isinstance(result, Failure):
            return Outcome(self.failed(Trial(config=config, status="crashed", **known), result), built)
        return Outcome(result.trial(config).model_copy(update=known), built, result)

    def time_in_turns(self, outcomes: Sequence[Outcome], seconds: float) -> list[timing.Timing] | Failure:
        kernels = [(outcome.trial.config, outcome.built) for outcome in outcomes]
        timeout = self._run_timeout * len(kernels) + seconds
        return self._run(timing.time_in_turns, self.suite, kernels, seconds, timeout=timeout)

    def time_serially(self, outcome: Outcome) -> float | Failure:
        return self._run(timing.time_serially, self.suite, outcome.trial.config, outcome.built)

    def _timed(self, outcome: Outcome) -> Trial:
        trial, start = outcome.trial, time.perf_counter()
        if not outcome.passed:
            return trial
        measure = partial(self._run, timing.time_candidate, self.suite, trial.config, outcome.built, self._best_us)
        result = self._once(("time", trial.code), measure)
        trial.seconds = round(trial.seconds + _since(start), 2)
        if isinstance(result, Failure):
            return self.failed(trial, result)
        trial.time_us = round(result, 3)
        self._best_us = min(result, self._best_us or math.inf)
        return trial

    def failed(self, trial: Trial, failure: Failure) -> Trial:
        is_build = trial.status == "build_failed"
        trial.status = "timed_out" if failure.kind == "timed_out" else "build_failed" if is_build else "crashed"
        trial.time_us, trial.cause, trial.log = None, failure.cause, failure.log
        if failure.is_unforeseen and (not is_build or raised_by_veritune(failure.log)):
            trial.note(of_maker("Veritune", "its own code raised an exception"))
        elif failure.is_a_bug and self.workload.source == Source.GRAPH:  # a compiler raised, or something crashed
            maker = self.target.compiler if is_build else self.target.maker(self.workload, trial.config)
            trial.note(of_maker(maker, "it broke on a valid program" if is_build else "its kernel crashed"))
        return trial

    def _prepare(self, suite: Suite) -> None:
        timeout = _REFERENCE_SECONDS + self._extra_seconds
        failure = self.workers.run(Job(verdict.prepare, (suite,), timeout, self._preload))
        if isinstance(failure, Failure):
            error = InternalError if failure.is_unforeseen else InputError  # the reference's own are raised as such
            raise error(f"the right answers for {self.workload.op.name} could not be computed: {failure.cause}")

    def _run(self, function: Callable[..., T], *args: Any, timed: bool = True, timeout: float = 0) -> T | Failure:
        """Call a function of the target and `args` in a worker. One that is `timed` has the device to itself."""
        job = Job(function, (self.target, *args), timeout or self._run_timeout, self._preload, timed)
        with self._once.lock("device") if timed else nullcontext():
            return self.workers.run(job)


class _Once:
    """Does each piece of work once, also when two threads ask for it at the same time."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._results: dict[Hashable, Any] = {}

    def lock(self, key: Hashable) -> threading.Lock:
        return self._locks.setdefault(key, threading.Lock())

    def __call__(self, key: Hashable, work: Callable[[], T]) -> T:
        with self.lock(key):
            if key not in self._results:
                self._results[key] = work()
            return self._results[key]


def _since(start: float) -> float:
    return round(time.perf_counter() - start, 2)
