"""Run the cases of a shape list. One bad case never stops the rest."""

import glob
import os
import secrets
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from pathlib import Path

from veritune.errors import InputError, ToolchainError, VerificationError
from veritune.kernels import verifier
from veritune.measure.evaluator import Evaluator, Outcome
from veritune.nightly import timing_verdict
from veritune.nightly.case import Case, as_error, validate
from veritune.nightly.history import CaseResult, CaseStatus, History, Past, TimedOutError, job_error
from veritune.search.space import describe
from veritune.store.formats import Record
from veritune.store.neighbours import Hint
from veritune.store.results import Results
from veritune.support import formatting
from veritune.tuning import tuner
from veritune.tuning.placement import Placement, require_servable
from veritune.tuning.records import both_times
from veritune.tuning.run import TuneResult, Watcher
from veritune.tuning.settings import Settings
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers

_CASES_PER_WORKER = 4  # that are built and checked together
_TRAINING_SECONDS = 3600
_STATUSES: dict[type, CaseStatus] = {
    ToolchainError: "unavailable",
    TimedOutError: "timed_out",
    VerificationError: "wrong",
}


@dataclass
class _Progress:
    """A case on its way through the run."""

    case: Case
    result: CaseResult
    evaluator: Evaluator | None = None
    saved: Record | None = None
    outcome: Outcome | None = None
    is_resumed: bool = False  # its result is from the run that is being continued


@dataclass
class Nightly:
    """One run of a shape list. With `tunes`, missing and stale configs are tuned first, by `settings`."""

    path: Path
    results: Results
    placement: Placement
    watcher: Watcher
    settings: Settings
    tunes: bool
    resumes: bool
    given_seed: int | None

    def __post_init__(self) -> None:
        self._list = str(self.path.resolve())
        self.history = History(self.results, self.watcher.note)
        earlier = self.history.latest_run(self._list) if self.resumes else []
        self._finished = {case.key: case for case in earlier}
        self._run_id = earlier[0].run if earlier else datetime.now(UTC).isoformat(timespec="milliseconds")
        usual_seed = earlier[0].seed if earlier else secrets.randbelow(10**6)
        self.seed = usual_seed if self.given_seed is None else self.given_seed

    def run(self, cases: Sequence[Case]) -> Iterator[CaseResult]:
        """Yield the results in order. A few cases are built and checked together, then each is timed alone."""
        validate(cases, self.placement)
        self.history.require_writable()
        conclude = partial(self._conclude, self.history.recent(len(cases)))
        for group, workers in self._groups(cases):
            checked = list(workers.map(partial(_attempt, self._verify), group))
            for progress in workers.map(partial(_attempt, conclude), checked, timed=True):
                if not progress.is_resumed:
                    self.history.append(progress.result)
                yield progress.result

    def _groups(self, cases: Sequence[Case]) -> Iterator[tuple[list[_Progress], Workers]]:
        """Start the cases, and yield them in groups that run on the same workers."""
        group, workers = list[_Progress](), self.placement.local
        for case in cases:
            progress = _attempt(self._prepare, self._start(case))
            if progress.evaluator and progress.evaluator.workers is not workers:
                yield group, workers
                group, workers = [], progress.evaluator.workers
            group.append(progress)
            if len(group) >= _CASES_PER_WORKER * workers.width:
                yield group, workers
                group = []
        yield group, workers

    def _start(self, case: Case) -> _Progress:
        if case.key in self._finished:
            return _Progress(case, self._finished[case.key], is_resumed=True)
        seed = case.stated.get("seed", self.seed)
        result = CaseResult(
            run=self._run_id, shape_list=self._list, key=case.key, name=case.title, seed=seed, target=case.target
        )
        result.optional, result.command = case.stated.get("optional", False), self._rerun_command(case)
        return _Progress(case, result)

    def _rerun_command(self, case: Case) -> str:
        flags = formatting.flags(results=self.results.folder, select=glob.escape(f"{case.title} {case.target}"))
        return f"veritune nightly {shlex.quote(os.path.relpath(self._list))} {flags}"

    def _prepare(self, progress: _Progress) -> None:
        """Find the case's target and record, tuning first if that was asked for."""
        case, result, workload = progress.case, progress.result, progress.case.workload
        target, workers = case.locate(self.placement)
        result.target, result.device = target.name, target.device
        if workload is None:
            return
        result.workload, result.time_kind = workload.to_json(), target.time_kind
        require_servable(workload, target, workers)
        check = case.settings(Settings(seed=result.seed))
        progress.evaluator = Evaluator(target, check.suite(workload, case.stated.get("inputs")), workers, check.timeout)
        if "config" not in case.stated:
            progress.saved = self.results.find(workload, target)
            if self.tunes and _needs_tuning(progress.saved, progress.evaluator):
                settings = case.settings(self.settings)
                _note_tuning(progress, tuner.tune(workload, target, self.results, settings, workers, self.watcher))

    def _verify(self, progress: _Progress) -> None:
        result, evaluator, saved = progress.result, progress.evaluator, progress.saved
        if evaluator is None:
            return
        space, given = evaluator.space, progress.case.stated.get("config")
        usable = None if given is not None else saved or self.results.find_usable(evaluator.workload, evaluator.target)
        try:
            choices = verifier.choices(evaluator, given, usable)
        except InputError as error:
            if usable is None:
                raise
            result.status, result.notes = "stale", [f"{error}. --tune does that"]
            return
        found = verifier.first_that_verifies(evaluator, choices)
        if found.note and not self._accepts(progress.case):  # the record's time is that of another formula
            progress.saved = None
        progress.outcome, trial = found.outcome, found.outcome.trial
        result.config, result.command, result.max_abs_error = found.config, found.command, found.max_abs_error
        for reject in found.rejects:
            knobs = describe(space.applying(reject.config))
            result.notes.append(f"rejected the default {knobs}: {reject.cause_and_blame}")
        result.notes += [f"warning: {warning}" for warning in found.warnings]
        if not found.passed:
            result.status = "wrong" if found.outcome.built else "build_failed"
            result.status = "timed_out" if trial.status == "timed_out" else result.status
            result.notes.insert(0, trial.cause_and_blame)
            result.notes += [f"{m.output}{list(m.index)} is {m.got:.7g}, not {m.expected:.7g}" for m in found.worst[:1]]
        elif saved is None and not self._accepts(progress.case):
            result.notes.insert(0, f"verified with {found.origin}; there is no baseline to compare with")

    def _accepts(self, case: Case) -> bool:
        return self.settings.accept and "config" not in case.stated and "inputs" not in case.stated

    def _conclude(self, past: Past, progress: _Progress) -> None:
        """The step that needs the machine to itself: timing a kernel, or a parity case's training run."""
        case, result, evaluator, outcome = progress.case, progress.result, progress.evaluator, progress.outcome
        if evaluator is None or outcome is None:
            self._compare_training(case, result)
        elif "inputs" in case.stated:
            result.notes.append("checked on the list's own inputs, and not timed")
        elif self._accepts(case):
            timing_verdict.accept(result, evaluator, outcome, progress.saved, self.results)
        else:
            timing_verdict.judge(result, evaluator, outcome, progress.saved, past.get((result.key, result.device), []))
            if result.status == "slower":
                result.command = self._rerun_command(case)

    def _compare_training(self, case: Case, result: CaseResult) -> None:
        assert case.parity
        (model, loss), steps = case.parity, case.stated.get("steps")
        flags = formatting.flags(loss=loss, target=result.target, seed=result.seed, steps=steps)
        result.command = f"veritune parity {model} {flags}"
        arguments = model, loss, result.target, steps, result.seed, self.results.folder.absolute()
        preload = import_module, (__name__,)  # one of its own keeps PyTorch out of a worker that holds a compiler
        found = self.placement.local.run(Job(_train, arguments, case.stated.get("timeout", _TRAINING_SECONDS), preload))
        if isinstance(found, Failure):
            raise job_error("the training run", found)
        passed, result.max_abs_error = found
        result.status = "passed" if passed else "wrong"
        result.notes.append(f"the loss curves differ by at most {result.max_abs_error:.1e}")


def _train(model: str, loss: str, target: str, steps: int | None, seed: int, results: Path) -> tuple[bool, float]:
    from veritune.torch.parity import compare

    comparison = compare(model, loss, target, steps, seed, results=results)
    return comparison.passed, min(comparison.max_difference, 1e300)


def _needs_tuning(saved: Record | None, evaluator: Evaluator) -> bool:
    """A record that can be judged is never tuned first: a new search must not hide that its kernel got slower."""
    if saved is None or saved.why_not_comparable(evaluator.target.timing_version):
        return True
    try:
        return Hint.saved(saved, evaluator.workload, evaluator.space).note is not None
    except InputError:
        return True


def _note_tuning(progress: _Progress, tuned: TuneResult) -> None:
    result, saved = progress.result, progress.saved
    if tuned.interrupted:
        raise KeyboardInterrupt
    if saved and tuned.refused:
        result.status, result.time_us, result.stored_time_us = "slower", tuned.refused.time_us, saved.time_us
        result.notes.append(
            f"the saved config no longer exists, and the best that tuning found takes "
            f"{both_times(tuned.refused.timing, saved)}. --tune --accept saves it"
        )
    elif saved and tuned.record:
        result.notes.append(f"tuned again: {both_times(tuned.record.timing, saved)}")
    progress.saved = tuned.record or saved


def _attempt(step: Callable[[_Progress], None], progress: _Progress) -> _Progress:
    """Take the next step of a case that has passed so far. An error becomes its status."""
    result, start = progress.result, time.perf_counter()
    if result.status == "passed" and not progress.is_resumed:
        try:
            step(progress)
        except Exception as raised:
            error = as_error(raised)
            result.status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), "error")
            result.notes.insert(0, str(error))
        result.seconds = round(result.seconds + time.perf_counter() - start, 2)
    return progress
