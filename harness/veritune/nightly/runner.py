"""Run the cases of a shape list. One bad case never stops the rest."""

import os
import secrets
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from pathlib import Path

from veritune.checking.compare import Tolerance
from veritune.checking.suite import Suite
from veritune.errors import InputError, ToolchainError, VerificationError, VerituneError
from veritune.kernels import verifier
from veritune.measure.evaluator import Evaluator, Outcome
from veritune.measure.timing import ROUND_SECONDS, Timing
from veritune.nightly.history import CaseResult, History, latest_run
from veritune.nightly.shape_list import Case
from veritune.search.space import describe
from veritune.store.formats import Record
from veritune.store.neighbours import Hint
from veritune.store.results import Results
from veritune.targets.base import Target
from veritune.tuning import slowdown, tuner
from veritune.tuning.finalists import Standing, as_reference, time_steadily
from veritune.tuning.placement import Placement
from veritune.tuning.records import both_times, new_record
from veritune.tuning.run import Watcher
from veritune.tuning.settings import Settings
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_PARITY_SECONDS = 3600
_GLANCE_SECONDS = 0.1  # for a time that is compared with nothing


@dataclass(frozen=True)
class Options:
    """`tuning` holds the search's settings if missing and stale configs are to be tuned."""

    seed: int | None = None
    tuning: Settings | None = None
    accept: bool = False
    resume: bool = False


@dataclass
class _Progress:
    """A case on its way through the run."""

    case: Case
    result: CaseResult
    evaluator: Evaluator | None = None
    saved: Record | None = None
    outcome: Outcome | None = None


def settings_for(case: Case, base: Settings) -> Settings:
    """Return `base` with what the case itself says."""
    own = {
        name: case.settings[name]
        for name in ("trials", "seed", "timeout", "time_budget", "space")
        if name in case.settings
    }
    rule = Tolerance(case.settings.get("rtol", base.tolerance.rtol), case.settings.get("atol", base.tolerance.atol))
    return replace(base, tolerance=rule, **own)


def validate(cases: Sequence[Case], placement: Placement) -> None:
    """Check what only a target can judge, before any work starts."""
    for case in cases:
        with suppress(ToolchainError):
            target, _ = placement.locate(case.target, case.settings.get("device", ()))
            try:
                if case.workload:
                    target.require_support(case.workload)
                    if "config" in case.settings or "space" in case.settings:
                        target.space(case.workload, file=case.settings.get("space"))
                        target.space(case.workload).check(case.settings.get("config", {}))
            except InputError as error:
                raise InputError(f"{case.place}: {error}") from None


class Nightly:
    def __init__(self, path: Path, results: Results, placement: Placement, options: Options, watcher: Watcher) -> None:
        self._results, self._placement, self._options, self._watcher = results, placement, options, watcher
        self._list = str(path.resolve())
        self.history = History(results)
        past = self.history.read()
        earlier = latest_run(past, self._list) if options.resume else []
        self._finished = {case.key: case for case in earlier}
        self.run_id = earlier[0].run if earlier else datetime.now(UTC).isoformat(timespec="milliseconds")
        self.seed = (
            options.seed if options.seed is not None else earlier[0].seed if earlier else secrets.randbelow(10**6)
        )

    def run(self, cases: Sequence[Case]) -> Iterator[CaseResult]:
        """Yield the results in order. A few cases are built and checked together, then each is timed alone."""
        validate(cases, self._placement)
        self.history.append(None)
        group: list[_Progress] = []
        workers = self._placement.local
        for case in cases:
            if case.key in self._finished:
                yield from self._finish(group, workers)
                yield self._finished[case.key]
                continue
            progress = self._start(case)
            if progress.evaluator and progress.evaluator.workers is not workers:
                yield from self._finish(group, workers)
                workers = progress.evaluator.workers
            group.append(progress)
            if len(group) >= 4 * workers.width:
                yield from self._finish(group, workers)
        yield from self._finish(group, workers)

    def _finish(self, group: list[_Progress], workers: Workers) -> Iterator[CaseResult]:
        checked = list(workers.map(self._guarded(self._verify), group))
        group.clear()
        for progress in workers.map(self._guarded(self._time), checked, timed=True):
            self.history.append(progress.result)
            yield progress.result

    def _guarded(self, step: Callable[[_Progress], None]) -> Callable[[_Progress], _Progress]:
        def run(progress: _Progress) -> _Progress:
            if progress.result.status == "passed":
                with _absorbing(progress.result):
                    step(progress)
            return progress

        return run

    def _start(self, case: Case) -> _Progress:
        """Find the case's target and record, tuning first if that was asked for."""
        seed = case.settings.get("seed", self.seed)
        result = CaseResult(
            run=self.run_id, shape_list=self._list, key=case.key, name=case.title, seed=seed, target=case.target
        )
        result.optional = case.settings.get("optional", False)
        result.command = self._rerun_command(case)
        progress = _Progress(case, result)
        with _absorbing(result):
            target, workers = self._placement.locate(case.target, case.settings.get("device", ()))
            result.target, result.device = target.name, target.device
            if workload := case.workload:
                result.workload, result.time_kind = workload.to_json(), target.time_kind
                progress.saved = self._record(case, target, workers, result)
                settings = settings_for(case, Settings())
                suite = Suite(workload, seed, target.non_finite, settings.tolerance, case.settings.get("inputs"))
                progress.evaluator = Evaluator(target, suite, workers, settings.timeout)
        return progress

    def _rerun_command(self, case: Case) -> str:
        words = [
            os.path.relpath(self._list),
            "--results",
            str(self._results.folder),
            "--select",
            f"{case.title} {case.target}",
        ]
        return f"veritune nightly {shlex.join(words)}"

    def _record(self, case: Case, target: Target, workers: Workers, result: CaseResult) -> Record | None:
        assert case.workload
        if "config" in case.settings:
            return None
        saved = self._results.find(case.workload, target)
        if self._options.tuning is None or not _needs_tuning(saved, case.workload, target):
            return saved
        settings = replace(settings_for(case, self._options.tuning), accept=self._options.accept)
        tuned = tuner.tune(case.workload, target, self._results, settings, workers, self._watcher)
        if tuned.interrupted:
            raise KeyboardInterrupt
        if saved and tuned.refused:
            result.status, result.time_us, result.stored_time_us = "slower", tuned.refused.time_us, saved.time_us
            result.notes.append(
                f"the saved config no longer exists, and the best that tuning found takes "
                f"{both_times(tuned.refused.time_us, saved)}. --tune --accept saves it"
            )
        elif saved and tuned.record:
            result.notes.append(f"tuned again: {both_times(tuned.record.time_us, saved)}")
        return tuned.record or saved

    def _verify(self, progress: _Progress) -> None:
        result, evaluator, saved = progress.result, progress.evaluator, progress.saved
        if evaluator is None:
            return
        if saved:
            try:
                choices = [Hint(saved.config_in(evaluator.target.space(evaluator.workload)), "the saved config")]
            except InputError as error:
                result.status, result.notes = "stale", [f"{error}. --tune does that"]
                return
        else:
            choices = verifier.choices(evaluator, progress.case.settings.get("config"), None)
        found = verifier.first_that_verifies(evaluator, choices)
        progress.outcome, trial = found.outcome, found.outcome.trial
        result.config, result.command, result.max_abs_error = found.config, found.command, found.max_abs_error
        result.notes += [f"rejected the default {describe(reject.config)}: {reject.cause}" for reject in found.rejects]
        result.notes += [f"warning: {warning}" for warning in trial.warnings]
        if not found.passed:
            result.status = "wrong" if found.outcome.built else "build_failed"
            result.notes.insert(0, trial.cause)
            result.notes += [f"{m.output}{list(m.index)} is {m.got:.7g}, not {m.expected:.7g}" for m in found.worst[:1]]
        elif saved is None and not self._accepts(progress.case):
            result.notes.insert(0, f"verified with {found.origin}; there is no baseline to compare with")

    def _accepts(self, case: Case) -> bool:
        return self._options.accept and not {"config", "inputs"} & case.settings.keys()

    def _time(self, progress: _Progress) -> None:
        result, evaluator, saved, outcome = progress.result, progress.evaluator, progress.saved, progress.outcome
        if evaluator is None or outcome is None:
            self._check_parity(progress)
            return
        measure = partial(_measure, evaluator, outcome)
        if saved:
            result.stored_time_us, result.speed_up = saved.time_us, saved.speed_up
        if self._accepts(progress.case):
            self._accept(result, evaluator, outcome, saved)
        elif "inputs" in progress.case.settings:
            result.notes.append("checked on the list's own inputs, and not timed")
        elif saved is None:
            result.time_us = measure(_GLANCE_SECONDS).median_us
        elif reason := saved.why_not_comparable(evaluator.target.timing_version):
            result.time_us = measure(_GLANCE_SECONDS).median_us
            result.notes.insert(0, f"not compared with the record's time: {reason}. Renew it with --accept or --tune")
        else:
            _note_judgement(result, slowdown.judge(saved, measure), saved, outcome.trial.code)
            if result.status == "slower":
                result.command = self._rerun_command(progress.case)

    def _accept(self, result: CaseResult, evaluator: Evaluator, outcome: Outcome, saved: Record | None) -> None:
        timing = as_reference(evaluator, outcome, _measure(evaluator, outcome, ROUND_SECONDS, steadily=True))
        standing, search = Standing(outcome.trial, timing), saved.search if saved else None
        record = new_record(self._results, evaluator, standing, None, [evaluator.suite.seed], search)
        if saved and _is_same_kernel(record, saved):  # else the untuned baseline may have changed too
            record.baseline_config, record.baseline_estimate = saved.baseline_config, saved.baseline_estimate
            record.baseline_time_us = saved.speed_up and round(saved.speed_up * record.time_us, 3)
        record = self._results.save(evaluator.workload, evaluator.target, record, saved)
        result.time_us, result.change, result.speed_up = record.time_us, 1.0, record.speed_up
        times = f": {both_times(record.time_us, saved)}" if saved else ""
        result.notes.insert(0, f"accepted as the new baseline{times}")
        if reason := record.why_not_comparable(record.timing_version):
            result.notes.append(f"warning: later runs will not be compared with it, since {reason}")

    def _check_parity(self, progress: _Progress) -> None:
        case, result = progress.case, progress.result
        assert case.parity
        model, loss = case.parity
        steps = case.settings.get("steps")
        result.command = f"veritune parity {model} --loss {loss} --target {result.target} --seed {result.seed}"
        result.command += f" --steps {steps}" if steps else ""
        arguments = model, loss, result.target, steps, result.seed, self._results.folder.absolute()
        # A preload of its own keeps PyTorch out of a worker that holds a compiler.
        job = Job(_parity, arguments, case.settings.get("timeout", _PARITY_SECONDS), (import_module, (__name__,)))
        found = self._placement.local.run(job)
        if isinstance(found, Failure):
            raise VerificationError(f"the training run failed: {found.cause}")
        passed, result.max_abs_error = found
        result.status = "passed" if passed else "wrong"
        result.notes.append(f"the loss curves differ by at most {result.max_abs_error:.1e}")


def _needs_tuning(saved: Record | None, workload: Workload, target: Target) -> bool:
    """A record that can be judged is never tuned first: a new search must not hide that its kernel got slower."""
    if saved is None or saved.why_not_comparable(target.timing_version):
        return True
    try:
        saved.config_in(target.space(workload))
    except InputError:
        return True
    return False


def _is_same_kernel(record: Record, saved: Record) -> bool:
    if record.timing_version != saved.timing_version:
        return False
    return record.code == saved.code if saved.code else not slowdown.compare(saved, [record.timing]).slower


def _measure(evaluator: Evaluator, outcome: Outcome, seconds: float, steadily: bool = False) -> Timing:
    if evaluator.target.time_kind == "estimated":
        return Timing(outcome.trial.time_us or 0, 0)
    timings = time_steadily(evaluator, [outcome], seconds) if steadily else evaluator.time_in_turns([outcome], seconds)
    if isinstance(timings, Failure):
        raise VerificationError(f"the kernel failed while it was being timed: {timings.cause}")
    return timings[0]


def _note_judgement(result: CaseResult, judgement: slowdown.Judgement, saved: Record, code: str) -> None:
    result.time_us, result.change = judgement.timing.median_us, round(judgement.change, 4)
    if saved.code and saved.code != code:
        result.notes.insert(0, "the saved config now builds to other code; --accept makes that the baseline")
    if judgement.slower:
        result.status = "slower"
        times = both_times(judgement.timing.median_us, saved)
        result.notes.insert(0, f"{round(100 * (judgement.change - 1), 1):g}% slower than its stored baseline: {times}")
    if judgement.is_doubtful:
        result.notes.append(
            f"the machine ran {judgement.machine_change:.0f} times slower than for the stored baseline, "
            "so the time proves little"
        )


def _parity(
    model: str, loss: str, target: str, steps: int | None, seed: int, results: Path
) -> tuple[bool, float | None]:
    from veritune.torch.parity import compare

    comparison = compare(model, loss, target, steps, seed, results=results)
    return comparison.passed, min(comparison.max_difference, 1e300)


@contextmanager
def _absorbing(result: CaseResult) -> Iterator[None]:
    """Make an error the case's status, and count the time."""
    start = time.perf_counter()
    try:
        yield
    except VerituneError as error:
        if isinstance(error, ToolchainError):
            result.status = "unavailable"
        else:
            result.status = "wrong" if isinstance(error, VerificationError) else "error"
        result.notes.insert(0, str(error))
    finally:
        result.seconds = round(result.seconds + time.perf_counter() - start, 2)
