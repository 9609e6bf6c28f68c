"""Run the cases of a shape list. One bad case never stops the rest."""

import glob
import os
import secrets
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from veritune.errors import InputError, ToolchainError, VerificationError
from veritune.kernels import verifier
from veritune.measure.evaluator import Evaluator, Outcome
from veritune.nightly import parity, timing_verdict
from veritune.nightly.case import Case, as_error, validate
from veritune.nightly.history import CaseResult, CaseStatus, History, TimedOutError
from veritune.search.space import describe
from veritune.store.formats import Record
from veritune.store.neighbours import Hint
from veritune.store.results import Results
from veritune.targets.base import Target
from veritune.tuning import tuner
from veritune.tuning.placement import Placement, require_room
from veritune.tuning.records import both_times
from veritune.tuning.run import Watcher
from veritune.tuning.settings import Settings
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_CASES_PER_WORKER = 4  # that are built and checked together
_STATUSES: dict[type, CaseStatus] = {
    ToolchainError: "unavailable",
    TimedOutError: "timed_out",
    VerificationError: "wrong",
}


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
    is_resumed: bool = False  # its result is from the run that is being continued


class Nightly:
    """One run of a shape list."""

    def __init__(self, path: Path, results: Results, placement: Placement, options: Options, watcher: Watcher) -> None:
        self._results, self._placement, self._options, self._watcher = results, placement, options, watcher
        self._list = str(path.resolve())
        self.history = History(results, watcher.note)
        earlier = self.history.latest_run(self._list) if options.resume else []
        self._finished = {case.key: case for case in earlier}
        self.run_id = earlier[0].run if earlier else datetime.now(UTC).isoformat(timespec="milliseconds")
        self.seed = (
            options.seed if options.seed is not None else earlier[0].seed if earlier else secrets.randbelow(10**6)
        )

    def run(self, cases: Sequence[Case]) -> Iterator[CaseResult]:
        """Yield the results in order. A few cases are built and checked together, then each is timed alone."""
        validate(cases, self._placement)
        self.history.require_writable()
        for group, workers in self._groups(cases):
            checked = list(workers.map(self._guarded(self._verify), group))
            recorded = [progress.result for progress in checked if progress.saved]
            past = self.history.recent(recorded, len(cases)) if recorded else {}
            for progress in workers.map(self._guarded(partial(self._conclude, past=past)), checked, timed=True):
                if not progress.is_resumed:
                    self.history.append(progress.result)
                yield progress.result

    def _groups(self, cases: Sequence[Case]) -> Iterator[tuple[list[_Progress], Workers]]:
        """Start the cases, and yield them in groups that run on the same workers."""
        group, workers = list[_Progress](), self._placement.local
        for case in cases:
            earlier = self._finished.get(case.key)
            progress = _Progress(case, earlier, is_resumed=True) if earlier else self._start(case)
            if progress.evaluator and progress.evaluator.workers is not workers:
                yield group, workers
                group, workers = [], progress.evaluator.workers
            group.append(progress)
            if len(group) >= _CASES_PER_WORKER * workers.width:
                yield group, workers
                group = []
        yield group, workers

    def _guarded(self, step: Callable[[_Progress], None]) -> Callable[[_Progress], _Progress]:
        def run(progress: _Progress) -> _Progress:
            if progress.result.status == "passed" and not progress.is_resumed:
                with _absorbing(progress.result):
                    step(progress)
            return progress

        return run

    def _start(self, case: Case) -> _Progress:
        """Find the case's target and record, tuning first if that was asked for."""
        seed = self.seed if case.settings.seed is None else case.settings.seed
        result = CaseResult(
            run=self.run_id, shape_list=self._list, key=case.key, name=case.title, seed=seed, target=case.target
        )
        result.optional = bool(case.settings.optional)
        result.command = self._rerun_command(case)
        progress = _Progress(case, result)
        with _absorbing(result):
            target, workers = case.locate(self._placement)
            result.target, result.device = target.name, target.device
            if workload := case.workload:
                result.workload, result.time_kind = workload.to_json(), target.time_kind
                target.require_support(workload)
                require_room(workload, workers)
                progress.saved = self._record(case, target, workers, result)
                settings = case.settings.over(Settings(seed=seed))
                suite = settings.suite(workload, case.settings.inputs)
                progress.evaluator = Evaluator(target, suite, workers, settings.timeout)
        return progress

    def _rerun_command(self, case: Case) -> str:
        words = [
            os.path.relpath(self._list),
            "--results",
            str(self._results.folder),
            "--select",
            glob.escape(f"{case.title} {case.target}"),
        ]
        return f"veritune nightly {shlex.join(words)}"

    def _record(self, case: Case, target: Target, workers: Workers, result: CaseResult) -> Record | None:
        assert case.workload
        if case.settings.config is not None:
            return None
        saved = self._results.find(case.workload, target)
        if self._options.tuning is None or not _needs_tuning(saved, case.workload, target):
            return saved
        settings = replace(case.settings.over(self._options.tuning), accept=self._options.accept)
        tuned = tuner.tune(case.workload, target, self._results, settings, workers, self._watcher)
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
        return tuned.record or saved

    def _verify(self, progress: _Progress) -> None:
        result, evaluator, saved = progress.result, progress.evaluator, progress.saved
        if evaluator is None:
            return
        space, given = evaluator.target.space(evaluator.workload), progress.case.settings.config
        usable = None if given is not None else saved or self._results.find_usable(evaluator.workload, evaluator.target)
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
        return self._options.accept and case.settings.config is None and case.settings.inputs is None

    def _conclude(self, progress: _Progress, past: Mapping[tuple[str, str | None], list[CaseResult]]) -> None:
        """The step that needs the machine to itself: timing a kernel, or a parity case's training run."""
        case, result, evaluator, outcome = progress.case, progress.result, progress.evaluator, progress.outcome
        if evaluator is None or outcome is None:
            parity.check(case, result, self._results, self._placement.local)
        elif case.settings.inputs:
            result.notes.append("checked on the list's own inputs, and not timed")
        elif self._accepts(case):
            timing_verdict.accept(result, evaluator, outcome, progress.saved, self._results)
        else:
            timing_verdict.judge(result, evaluator, outcome, progress.saved, past.get((result.key, result.device), []))
            if result.status == "slower":
                result.command = self._rerun_command(case)


def _needs_tuning(saved: Record | None, workload: Workload, target: Target) -> bool:
    """A record that can be judged is never tuned first: a new search must not hide that its kernel got slower."""
    if saved is None or saved.why_not_comparable(target.timing_version):
        return True
    try:
        return Hint.saved(saved, workload, target.space(workload)).note is not None
    except InputError:
        return True


@contextmanager
def _absorbing(result: CaseResult) -> Iterator[None]:
    """Make an error the case's status, and count the time."""
    start = time.perf_counter()
    try:
        yield
    except Exception as raised:
        error = as_error(raised)
        result.status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), "error")
        result.notes.insert(0, str(error))
    finally:
        result.seconds = round(result.seconds + time.perf_counter() - start, 2)
