"""The tuning loop. It knows no op and no target by name."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from veritune.errors import InputError
from veritune.lang.formula import FORMULA, WRITTEN, is_written
from veritune.measure.evaluator import Evaluator
from veritune.measure.trial import Trial
from veritune.search.space import Config, Point, Space
from veritune.search.strategy import Search
from veritune.store import neighbours
from veritune.store.formats import Record
from veritune.store.results import Results
from veritune.targets.base import Target
from veritune.tuning import formulas
from veritune.tuning.finalists import OPENING_DEFAULTS, Final, ranked
from veritune.tuning.placement import require_servable
from veritune.tuning.records import new_record, successor, summarise_search
from veritune.tuning.run import TuneResult, Watcher
from veritune.tuning.settings import Settings
from veritune.workers.job import was_stopped
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_HINTS = 3
_SHORTLIST = 12


def tune(
    workload: Workload, target: Target, results: Results, settings: Settings, workers: Workers, watcher: Watcher
) -> TuneResult:
    """Search, then save the best verified config. Ctrl-C ends the search early; what it has found is still saved."""
    require_servable(workload, target, workers)
    evaluator = Evaluator(target, settings.suite(workload), workers, settings.timeout)
    return _Tuning(evaluator, results, settings, watcher).run()


class _Tuning:
    def __init__(self, evaluator: Evaluator, results: Results, settings: Settings, watcher: Watcher) -> None:
        self._start = time.monotonic()
        self._evaluator, self._results, self._settings, self._watcher = evaluator, results, settings, watcher
        self._workload, self._target = workload, target = evaluator.workload, evaluator.target
        self._budget = settings.trials or target.default_trials
        self._saved = results.find(workload, target)
        space = target.space(workload, evaluator.workers, settings.space)
        self._space = space = space if settings.baseline else replace(space, baselines=space.defaults[:1])
        if space.why_no_default and not space.defaults:
            raise InputError(space.why_no_default)
        if space.proposal:
            watcher.note(space.proposal)
        built_in = evaluator.space if settings.space else space
        self._incumbent = _incumbent(self._saved, space, built_in, watcher)
        self._unsafe_note = self._saved and self._saved.why_unsafe(built_in)
        self._final = Final(evaluator, self._keep)
        self._log = results.log(target, evaluator.suite)
        self._trials: dict[Point, Trial] = {}
        self._to_try_again: list[Config] = []
        for trial in self._log.resume(settings.fresh, watcher.note):
            trial.config = trial.config | space.complete(trial.config)
            if space.contains(trial.config) or trial.config in (*space.baselines, self._incumbent):
                if _may_pass_next_time(trial):
                    self._to_try_again.append(trial.config)
                else:
                    self._trials[space.point(trial.config)] = trial

    def run(self) -> TuneResult:
        target, resumed = self._target, self._budgeted()
        path = self._results.path(self._workload, target)
        result = TuneResult(self._workload, target.name, target.device, target.time_kind, path, [], len(resumed))
        result.baselines = [config for config in self._space.baselines if config not in self._space.defaults[:1]]
        if self._unsafe_note:
            self._watcher.note(self._unsafe_note)
        forms = self._find_forms() if len(resumed) < self._budget else []
        search, opening = self._new_search(forms)
        self._watcher.started(self._workload, target, self._budget, resumed)
        if self._to_try_again:
            self._watcher.note(f"trials that timed out or crashed are tried again: {len(self._to_try_again)}")
        try:
            self._search(search, opening)
            self._conclude(result, hurried=False)
        except KeyboardInterrupt:
            result.interrupted = True
            self._conclude(result, hurried=True)
        result.history = list(self._trials.values())
        result.seconds, result.model_seconds = round(time.monotonic() - self._start, 1), round(search.seconds, 2)
        return result

    def _find_forms(self) -> list[str]:
        """Put the forms of earlier runs, and new ones, into the space. Return the new ones."""
        space, found = self._space, []
        if not space.defaults or not formulas.is_searched(space, default := space.defaults[0]):
            return []
        trials = min(self._budget, self._settings.time_budget or math.inf)  # a trial takes about a second
        if trials >= formulas.LEAST_TRIALS or self._evaluator.examine(default).trial.blame == "precision":
            self._watcher.note("looking for other forms of the formula")
            found = formulas.find(self._evaluator, default, trials, self._watcher.note)
        earlier = [self._incumbent or default, *(trial.config for trial in ranked(list(self._trials.values())))]
        self._space = formulas.offering(space, [*found, *(str(config[FORMULA]) for config in earlier)])
        return found

    def _new_search(self, forms: Sequence[str]) -> tuple[Search, list[Config]]:
        """Also return the configs that the search is given to try before it chooses its own."""
        settings, space = self._settings, self._space
        known = self._workload, self._target, space, self._results
        rehearsal = self._rehearse()
        suggested = [trial.config for trial in ranked(rehearsal)[:_SHORTLIST]]
        if settings.warm_start and not rehearsal:
            for hint in itertools.islice(neighbours.hints(*known, self._watcher.note), _HINTS):
                if hint.borrowed and not suggested:
                    self._watcher.note(f"starting from {hint.origin}")
                suggested.append(hint.config)
        first = [*filter(None, [self._incumbent]), *filter(space.contains, suggested)]
        first += space.defaults[:OPENING_DEFAULTS]
        # Each form starts from the first default, and the cheapest also from the other opening configs.
        reformed = [space.defaults[0] | {FORMULA: form} for form in forms]
        reformed += [config | {FORMULA: form} for config in first for form in forms[:1]]
        reformed = list(filter(None, map(space.adapt, reformed)))
        first = [*reformed[:1], *first, *reformed[1:]]
        first += [*space.suggestions, *self._to_try_again]
        past = neighbours.experience(*known, self._log.path, self._watcher.note) if settings.warm_start else []
        search = Search(space, settings.seed, first, past)
        for trial in rehearsal:
            if space.contains(trial.config):
                search.tell_estimate(trial.config, neighbours.search_time(trial), _figures(trial.estimate or {}))
        for trial in self._budgeted():
            search.tell(trial.config, neighbours.search_time(trial))
        return search, first

    def _rehearse(self) -> list[Trial]:
        """Search on a cheaper target, if there is one, and return its trials."""
        cheaper = self._target.shortlist_target()
        if cheaper is None:
            return []
        self._watcher.note(f"making a shortlist on {cheaper.name} first")
        settings = replace(self._settings, fresh=False, accept=False)
        rehearsal = tune(self._workload, cheaper, self._results, settings, self._evaluator.workers, self._watcher)
        if rehearsal.interrupted:
            raise KeyboardInterrupt
        return rehearsal.history

    def _search(self, search: Search, opening: list[Config]) -> None:
        """The baselines take the budget's last trials, so that when they finish has no say in what is proposed."""
        baselines = self._space.baselines
        late = [config for config in self._untried(baselines) if config not in opening]
        after_opening = len(self._budgeted()) + len(self._untried(opening))
        with self._started_early(late):
            self._follow(search, max(self._budget - len(late), min(self._budget, after_opening)))
            room = max(0, self._budget - len(self._budgeted()))
            self._try(search, self._untried(baselines)[:room])
            self._follow(search, self._budget)
            self._watcher.deciding()
            # A budget too small for the baselines and the saved config must not let a worse config win.
            self._owe([*baselines, *filter(None, [self._incumbent])])

    def _owe(self, configs: Sequence[Config]) -> None:
        """Try these, whatever the budget."""
        for trial in self._evaluator.evaluate(self._untried(configs)):
            self._keep(trial.model_copy(update={"budgeted": False}))

    def _rivals(self) -> list[Config]:
        """What even a stopped search must beat: the default, and the written formula under the leader's tiles."""
        leaders = [trial.config for trial in ranked(list(self._trials.values()))[:1]]
        twins = [self._space.adapt(config | {FORMULA: WRITTEN}) for config in leaders if not is_written(config)]
        return [*self._space.defaults[: len(leaders)], *filter(None, twins)]

    @contextmanager
    def _started_early(self, configs: Sequence[Config]) -> Iterator[None]:
        """Build and check these beside the search, on the cores that it leaves idle at the end of each batch."""
        workers = self._evaluator.workers
        if self._target.time_kind == "measured" or workers.width == 1:  # a measurement needs the machine to itself
            configs = []
        with workers.started(self._evaluator.examine, configs, max(1, workers.width - 1)) as futures:
            try:
                yield
            except KeyboardInterrupt:
                for future in futures:
                    if future.done() and not future.exception() and future.result().passed:
                        trial = future.result().trial
                        if self._untried([trial.config]):
                            self._keep(trial.model_copy(update={"budgeted": False}))
                raise

    def _follow(self, search: Search, total: int) -> None:
        """Try what the search proposes, until there are `total` trials or the time is up."""
        batches = search.batches(total)
        while not self._is_out_of_time() and (batch := next(batches, None)):
            self._try(search, batch)

    def _is_out_of_time(self) -> bool:
        """The first batch always runs."""
        has_begun = len(self._trials) > 0
        return has_begun and time.monotonic() - self._start > (self._settings.time_budget or math.inf)

    def _try(self, search: Search, configs: Sequence[Config]) -> None:
        for trial in self._evaluator.evaluate(configs):
            self._keep(trial)
            search.tell(trial.config, neighbours.search_time(trial))
            self._watcher.tried(trial)

    def _keep(self, trial: Trial, seed: int | None = None) -> None:
        seed = self._settings.seed if seed is None else seed
        applying = list(self._space.applying(trial.config))
        features = self._space.features(trial.config) if self._space.features and trial.time_us else None
        self._log.append(trial, seed=seed, timeout=self._settings.timeout, applying=applying, features=features)
        self._trials[self._space.point(trial.config)] = trial

    def _budgeted(self) -> list[Trial]:
        return [trial for trial in self._trials.values() if trial.budgeted]

    def _untried(self, configs: Sequence[Config]) -> list[Config]:
        by_point = {self._space.point(config): config for config in configs}
        return [config for point, config in by_point.items() if point not in self._trials]

    def _conclude(self, result: TuneResult, hurried: bool) -> None:
        saved, incumbent, seed = self._saved, self._incumbent, self._settings.seed
        self._owe(self._rivals())
        decision = self._final.decide([*self._trials.values()], self._space, incumbent, hurried)
        holder = self._trials.get(self._space.point(incumbent)) if incumbent else None
        if decision is None or (incumbent and holder is None):
            return  # a saved config that this run has not judged keeps its place
        summary = summarise_search([*self._trials.values()], seed)
        result.winner = new = new_record(self._results, self._evaluator, decision, [seed, self._final.seed], summary)
        to_store: Record | None = new
        if saved and not self._unsafe_note:
            to_store = successor(new, saved, holder, self._settings.accept, self._watcher.note)
            result.kept_saved_config = new.config == incumbent
        if to_store is None or to_store is saved:
            result.record, result.refused = saved, None if to_store else new
        else:
            result.record = self._results.save(self._workload, self._target, to_store, saved)
            result.path = self._results.path(self._workload, self._target)


def _may_pass_next_time(trial: Trial) -> bool:
    return trial.status in ("timed_out", "crashed") or (trial.status == "build_failed" and was_stopped(trial.cause))


def _figures(estimate: Mapping[str, Any]) -> dict[str, float]:
    """Every number of an estimate, under a flat name."""
    figures: dict[str, float] = {}
    for name, value in estimate.items():
        if isinstance(value, Mapping):
            figures |= {f"{name}.{inner}": number for inner, number in _figures(value).items()}
        elif isinstance(value, int | float):
            figures[name] = float(value)
    return figures


def _incumbent(saved: Record | None, space: Space, built_in: Space, watcher: Watcher) -> Config | None:
    """The saved config is a candidate like any other, also where a user's space leaves it out."""
    if saved is None:
        return None
    try:
        return saved.config_in(built_in)
    except InputError:
        watcher.note("the saved config no longer exists, so it is only a hint")
        return space.adapt(saved.current_config)
