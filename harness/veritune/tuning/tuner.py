"""The tuning loop. It knows no op and no target by name."""

import itertools
import math
import time
from dataclasses import replace

from veritune.checking.suite import Suite, require_memory
from veritune.measure.evaluator import Evaluator
from veritune.measure.trial import Trial
from veritune.search.space import Config, Space
from veritune.search.strategy import Search
from veritune.store import neighbours
from veritune.store.formats import Record
from veritune.store.results import Results
from veritune.targets.base import Target
from veritune.tuning import finalists
from veritune.tuning.records import new_record, summarise_search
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
    incumbent = _incumbent(saved, target.fingerprint(workload), space, watcher)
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

    def conclude(recheck_seed: int | None) -> None:
        winner, baseline = finalists.decide(
            evaluator, [*trials.values()], space.baselines, incumbent, recheck_seed, record
        )
        if winner is None or (incumbent and space.point(incumbent) not in trials):
            return  # a saved config that this run has not judged keeps its place
        seeds = [settings.seed, *([] if recheck_seed is None else [recheck_seed])]
        new = new_record(evaluator, winner, baseline, seeds, summarise_search([*trials.values()], settings.seed))
        result.record = results.save(workload, target, new, saved)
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
        conclude(settings.seed + 1)
    except KeyboardInterrupt:
        result.interrupted = True
        conclude(None)
    result.history = list(trials.values())
    result.seconds, result.model_seconds = round(time.monotonic() - start, 1), round(search.seconds, 2)
    return result


def _incumbent(saved: Record | None, fingerprint: dict[str, str], space: Space, watcher: Watcher) -> Config | None:
    """The saved config is a candidate like any other, so a stale one is verified again before it can stay."""
    if saved is None:
        return None
    if stale := saved.staleness(fingerprint):
        watcher.note(f"the saved config is stale ({stale}), so it is only a hint")
    return space.adapt(saved.config) if stale or not space.has_knobs_of(saved.config) else saved.config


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
        ranked = sorted((trial for trial in rehearsal.history if trial.time_us), key=lambda trial: trial.time_us or 0)
        suggested += [trial.config for trial in ranked[:_SHORTLIST]]
    elif settings.warm_start:
        for hint in itertools.islice(neighbours.hints(workload, target, space, results, watcher.note), _HINTS):
            if hint.borrowed and not suggested:
                watcher.note(f"starting from {hint.origin}")
            suggested.append(hint.config)
    return [*filter(space.contains, suggested), *space.defaults[:2], *space.baselines]
