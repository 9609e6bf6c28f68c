"""Pick the winner of a search: time the leaders in turns, and check the winner again on fresh inputs."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from veritune.lang.formula import FORMULA, LEAST_GAIN, is_written
from veritune.measure.evaluator import Evaluator, Outcome
from veritune.measure.timing import ROUND_SECONDS, Timing
from veritune.measure.trial import Trial
from veritune.search.space import Config, Space
from veritune.store.formats import Gains, doubts
from veritune.workers.job import Failure

OPENING_DEFAULTS = 2  # every search tries this many, and reckons its gain from the first that verifies
_FINALISTS = 6
_RACE_SECONDS, _HURRIED_SECONDS = 1.2, 0.3
_REFERENCE_ROUNDS = 4
_RETAKES = 2
_MARGIN = 0.99  # a challenger must beat the incumbent by more than a median's own noise


@dataclass(frozen=True)
class Standing:
    """A verified config, with the time that is stored for it."""

    trial: Trial
    timing: Timing

    @property
    def rank(self) -> tuple[int, float]:
        return doubts(self.trial.warnings), self.timing.latency_us


@dataclass(frozen=True)
class Decision:
    winner: Standing
    baseline: Standing | None = None
    gains: Gains | None = None


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """The verified trials, best first, by the rule of `Standing.rank`."""
    verified = [trial for trial in trials if trial.time_us]
    return sorted(verified, key=lambda trial: (doubts(trial.warnings), trial.latency_us))


class Final:
    """The end of a search. The winner must pass on the inputs of a new `seed`. `reject` hears of each failure."""

    def __init__(self, evaluator: Evaluator, reject: Callable[[Trial, int], None]) -> None:
        self._evaluator, self._reject, self.seed = evaluator, reject, evaluator.suite.seed + 1
        self._is_measured = evaluator.target.time_kind == "measured"
        self._passed: dict[str, Outcome] = {}
        self._failed_codes: set[str] = set()
        self._blamed_forms: set[object] = set()

    def decide(self, trials: Sequence[Trial], space: Space, incumbent: Config | None, hurried: bool) -> Decision | None:
        """When `hurried`, the user has interrupted and is waiting, so fewer kernels are timed, and briefly."""
        while alive := [trial for trial in ranked(trials) if not self._is_out(trial)]:
            baselines = sorted((t for t in alive if t.config in space.baselines), key=lambda t: t.latency_us or 0)
            defaults = [t for config in space.defaults[:OPENING_DEFAULTS] for t in alive if t.config == config]
            held_trials = [trial for trial in alive if trial.config == incumbent]
            roles = [baselines[:1], defaults[:1], held_trials, [t for t in alive if is_written(t.config)][:1]]
            leaders = _distinct(alive)[: _FINALISTS if self._is_measured and not hurried else 1]
            field = [*leaders, *(trial for role in roles for trial in role)]
            if (timings := self._time(_distinct(field), hurried)) is None:
                continue
            standings = [Standing(trial, timings[trial.code]) for trial in field]
            baseline, default, held, _ = (Standing(role[0], timings[role[0].code]) if role else None for role in roles)
            written = _best([each for each in standings if is_written(each.trial.config)])
            winner = self._winner([each for each in standings if _earns_its_form(each, written)], held, baseline)
            if self._pass_again([winner.trial]):
                gains = _gains(default, winner if is_written(winner.trial.config) else written, winner)
                if self._is_measured and not hurried:
                    timing = as_reference(self._evaluator, self._passed[winner.trial.code], winner.timing)
                    winner = Standing(winner.trial, timing)
                return Decision(winner, baseline, gains)
        return None

    def _winner(self, standings: list[Standing], held: Standing | None, baseline: Standing | None) -> Standing:
        """The best, unless the incumbent is about as good, and no worse than the baseline."""
        best = min(standings, key=lambda standing: standing.rank)
        if held is None or held not in standings or (baseline and baseline.rank < held.rank):
            return best
        kinds, latency = held.rank
        return held if (kinds, latency * (_MARGIN if self._is_measured else 1)) <= best.rank else best

    def _is_out(self, trial: Trial) -> bool:
        return trial.code in self._failed_codes or trial.config.get(FORMULA) in self._blamed_forms

    def _pass_again(self, trials: Sequence[Trial]) -> bool:
        unchecked = [trial for trial in trials if trial.code not in self._passed]
        outcomes = self._evaluator.workers.map(lambda t: self._evaluator.examine(t.config, self.seed), unchecked)
        for trial, outcome in zip(unchecked, outcomes, strict=True):
            if outcome.passed:
                self._passed[trial.code] = outcome
            else:
                self._drop(trial, outcome.trial)
        return all(trial.code in self._passed for trial in trials)

    def _drop(self, trial: Trial, failed: Trial) -> None:
        self._failed_codes.add(trial.code)
        if failed.blame in ("program", "precision") and not is_written(trial.config):
            self._blamed_forms.add(trial.config[FORMULA])  # under other tiles it would pass only by luck
        self._reject(failed.model_copy(update={"budgeted": trial.budgeted}), self.seed)

    def _time(self, field: list[Trial], hurried: bool) -> dict[str, Timing] | None:
        """Time the kernels in turns, unless their times are estimates. Return None if one has dropped out."""
        if not self._is_measured:
            return {trial.code: Timing.estimated(trial) for trial in field}
        if not self._pass_again(field):
            return None
        evaluator, outcomes = self._evaluator, [self._passed[trial.code] for trial in field]
        if hurried:
            timings = evaluator.time_in_turns(outcomes, _HURRIED_SECONDS)
        else:
            timings = time_steadily(evaluator, outcomes, _RACE_SECONDS)
        if isinstance(timings, Failure):  # one of them has brought the worker down, so each is timed alone
            timings = []
            for trial, outcome in zip(field, outcomes, strict=True):
                alone = evaluator.time_in_turns([outcome], _HURRIED_SECONDS)
                if isinstance(alone, Failure):
                    self._drop(trial, evaluator.failed(trial.model_copy(), alone))
                    return None
                timings += alone
        return {trial.code: timing for trial, timing in zip(field, timings, strict=True)}


def _best(standings: list[Standing]) -> Standing | None:
    return min(standings, key=lambda standing: standing.rank, default=None)


def _earns_its_form(standing: Standing, written: Standing | None) -> bool:
    """Another form than the written one must gain clearly, beyond the noise of both times."""
    if written is None or is_written(standing.trial.config):
        return True
    (kinds, latency), noise = standing.rank, max(standing.timing.spread_us, written.timing.spread_us) / 2
    return (kinds, latency * LEAST_GAIN + noise) <= written.rank


def _gains(default: Standing | None, written: Standing | None, winner: Standing) -> Gains | None:
    if default is None or written is None:
        return None
    first, middle, last = (each.timing.latency_us for each in (default, written, winner))
    return Gains(tiles=round(first / middle, 3), formula=round(middle / last, 3))


def time_steadily(evaluator: Evaluator, outcomes: Sequence[Outcome], seconds: float) -> list[Timing] | Failure:
    """Time kernels in turns, and again while a spread is too wide. The last try counts, however it went."""
    for _ in range(_RETAKES):
        timings = evaluator.time_in_turns(outcomes, seconds)
        if isinstance(timings, Failure) or all(timing.is_steady for timing in timings):
            return timings
    return evaluator.time_in_turns(outcomes, seconds)


def as_reference(evaluator: Evaluator, outcome: Outcome, timing: Timing) -> Timing:
    """Measure what the nightly will compare with as the nightly does: alone, and in several processes."""
    if timing.yardstick_ratio is None:
        return timing
    rounds = [evaluator.time_in_turns([outcome], ROUND_SECONDS) for _ in range(_REFERENCE_ROUNDS)]
    readings = [timing, *(found[0] for found in rounds if not isinstance(found, Failure))]
    ratio = statistics.median(reading.yardstick_ratio or 0 for reading in readings)
    fastest = min(reading.undisturbed_us or math.inf for reading in readings)
    timing = replace(timing, yardstick_ratio=round(ratio, 5), undisturbed_us=fastest)
    return with_serial_ratio(evaluator, outcome, timing)


def with_serial_ratio(evaluator: Evaluator, outcome: Outcome, timing: Timing) -> Timing:
    rounds = [evaluator.time_serially(outcome) for _ in range(2 * _REFERENCE_ROUNDS if timing.yardstick_ratio else 0)]
    ratios = [ratio for ratio in rounds if not isinstance(ratio, Failure)]
    return replace(timing, serial_ratio=statistics.median_low(ratios) if ratios else None)


def _distinct(trials: list[Trial]) -> list[Trial]:
    """The first trial of each kernel."""
    first: dict[str, Trial] = {}
    for trial in trials:
        first.setdefault(trial.code, trial)
    return list(first.values())
