"""The tuning loop. It knows no op and no target by name."""

import itertools
import math
import time
from dataclasses import replace

from veritune.checking.suite import Suite, require_memory
from veritune.errors import InputError
from veritune.measure.evaluator import Evaluator
from veritune.measure.trial import Trial
from veritune.search.space import Config, Space
from veritune.search.strategy import Search
from veritune.store import neighbours
from veritune.store.formats import Record
from veritune.store.results import Results
from veritune.targets.base import Target
from veritune.tuning import slowdown
from veritune.tuning.finalists import Final, ranked
from veritune.tuning.records import both_times, new_record, summarise_search, with_time_of
from veritune.tuning.run import TuneResult, Watcher
from veritune.tuning.settings import Settings
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_HINTS = 3
_SHORTLIST = 12


def tune(
    workload: Workload, target: Target, results: Results, settings: Settings, workers: Workers, watcher: Watcher
) -> TuneResult:
    """Search, then save the best verified config. Ctrl-C ends the search early; what it has found is still saved."""
    start = time.monotonic()
    target.require_support(workload)
    require_memory(workload)
    saved = results.find(workload, target)
    log = results.log(workload, target, settings.tolerance)
    space = target.space(workload, workers, settings.space)
    incumbent = _incumbent(saved, space, target.space(workload) if settings.space else space, watcher)
    trials = {
        space.point(trial.config): trial
        for trial in log.resume(settings.fresh)
        if space.contains(trial.config) or trial.config in (*space.baselines, incumbent)
    }
    budget = settings.trials or target.default_trials
    resumed = [trial for trial in trials.values() if trial.budgeted]
    result = TuneResult(
        workload, target.name, target.device, target.time_kind, results.path(workload, target), [], len(resumed)
    )

    first = [*filter(None, [incumbent]), *_suggestions(workload, target, space, results, settings, workers, watcher)]
    past = (
        neighbours.experience(workload, target, space, results, log.path, watcher.note) if settings.warm_start else []
    )
    search = Search(space, settings.seed, first, past)
    for trial in resumed:
        search.tell(trial.config, trial.time_us)
    suite = Suite(workload, settings.seed, target.non_finite, settings.tolerance)
    evaluator = Evaluator(target, suite, workers, settings.timeout)

    def record(trial: Trial) -> None:
        log.append(trial)
        trials[space.point(trial.config)] = trial

    def conclude(final: Final) -> None:
        winner, baseline = final.decide([*trials.values()], space.baselines, incumbent)
        holder = trials.get(space.point(incumbent)) if incumbent else None
        if winner is None or (incumbent and holder is None):
            return  # a saved config that this run has not judged keeps its place
        seeds = sorted({settings.seed, final.seed})
        summary = summarise_search([*trials.values()], settings.seed)
        new = new_record(results, evaluator, winner, baseline, seeds, summary)
        successor = _successor(new, saved, holder, settings.accept, watcher) if saved else new
        if successor is None:
            result.record, result.refused = saved, new
            return
        result.record, result.path = results.save(workload, target, successor, saved), results.path(workload, target)
        result.kept_saved_config = result.record.config == incumbent

    watcher.started(workload, target, budget, resumed)
    try:
        for batch in search.batches(budget):
            for trial in evaluator.evaluate(batch):
                record(trial)
                search.tell(trial.config, trial.time_us)
                watcher.tried(trial)
            if time.monotonic() - start > (settings.time_budget or math.inf):
                break
        watcher.deciding()
        # A budget too small for the baselines and the saved config must not let a worse config win.
        owed = [config for config in (*space.baselines, incumbent) if config and space.point(config) not in trials]
        for trial in evaluator.evaluate(owed):
            record(trial.model_copy(update={"budgeted": False}))
        conclude(Final(evaluator, record))
    except KeyboardInterrupt:
        result.interrupted = True
        conclude(Final(evaluator, record, hurried=True))
    result.history = list(trials.values())
    result.seconds, result.model_seconds = round(time.monotonic() - start, 1), round(search.seconds, 2)
    return result


def _incumbent(saved: Record | None, space: Space, built_in: Space, watcher: Watcher) -> Config | None:
    """The saved config is a candidate like any other, also where a user's space leaves it out."""
    if saved is None:
        return None
    try:
        return saved.config_in(built_in)
    except InputError:
        watcher.note("the saved config no longer exists, so it is only a hint")
        return space.adapt(saved.config)


def _successor(new: Record, saved: Record, holder: Trial | None, accept: bool, watcher: Watcher) -> Record | None:
    """Return what to store in place of `saved`, or None if that would hide a slowdown.

    `holder` is the saved config's trial in this search.
    """
    if saved.why_not_comparable(new.timing_version):
        return new
    if new.time_kind == "measured" and holder and holder.code == saved.code and not accept:
        # The recorded kernel itself ran in the final race, which is a better judge than a time from another day.
        is_worse_reading = new.time_us > saved.time_us or not new.timing.is_steady
        return with_time_of(new, saved) if new.code == saved.code and is_worse_reading else new
    if not slowdown.compare(saved, [new.timing]).slower:
        return new
    times = both_times(new.time_us, saved)
    if accept:
        watcher.note(f"accepted a slower kernel: {times}")
    elif holder and holder.status == "wrong":
        watcher.note(f"the saved config is wrong, so a slower one replaces it: {times}")
    elif holder and holder.code == saved.code and holder.warnings and not new.warnings:
        watcher.note(f"the saved config has warnings, so a slower, clean one replaces it: {times}")
    else:
        watcher.note(f"the best kernel found takes {times}. The record stays; --accept replaces it")
        return None
    return new


def _suggestions(
    workload: Workload,
    target: Target,
    space: Space,
    results: Results,
    settings: Settings,
    workers: Workers,
    watcher: Watcher,
) -> list[Config]:
    """The configs to try before the search chooses its own."""
    suggested = []
    if cheaper := target.shortlist_target():
        watcher.note(f"making a shortlist on {cheaper.name} first")
        rehearsal = tune(workload, cheaper, results, replace(settings, fresh=False), workers, watcher)
        if rehearsal.interrupted:
            raise KeyboardInterrupt
        suggested += [trial.config for trial in ranked(rehearsal.history)[:_SHORTLIST]]
    elif settings.warm_start:
        for hint in itertools.islice(neighbours.hints(workload, target, space, results, watcher.note), _HINTS):
            if hint.borrowed and not suggested:
                watcher.note(f"starting from {hint.origin}")
            suggested.append(hint.config)
    return [*filter(space.contains, suggested), *space.defaults[:2], *space.baselines]
