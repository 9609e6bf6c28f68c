"""Pick the winner of a search: check the leaders again on fresh inputs, and time them in turns."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from veritune.lang.formula import is_written
from veritune.measure.evaluator import Evaluator, Outcome
from veritune.measure.timing import ROUND_SECONDS, Timing
from veritune.measure.trial import Trial
from veritune.search.space import Config
from veritune.store.formats import doubts
from veritune.workers.job import Failure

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
        return doubts(self.trial.warnings), self.timing.median_us


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """The verified trials, best first, by the rule of `Standing.rank`."""
    verified = [trial for trial in trials if trial.time_us]
    return sorted(verified, key=lambda trial: (doubts(trial.warnings), trial.time_us))


@dataclass
class Final:
    """The end of a search. `reject` hears of each finalist that fails.

    When `hurried`, the user has interrupted and is waiting: timing is short, and new inputs are drawn only for a leader
    whose formula the search has changed.
    """

    evaluator: Evaluator
    reject: Callable[[Trial], None]
    hurried: bool = False

    def __post_init__(self) -> None:
        self._measured = self.evaluator.target.time_kind == "measured"
        self._outcomes: dict[str, Outcome] = {}
        self._draws_anew = not self.hurried

    @property
    def seed(self) -> int:
        """Of the inputs that the finalists are checked on."""
        return self.evaluator.suite.seed + 1 if self._draws_anew else self.evaluator.suite.seed

    def decide(
        self, trials: Sequence[Trial], baselines: Sequence[Config], incumbent: Config | None
    ) -> tuple[Standing | None, Standing | None]:
        """Return the winner and the baseline."""
        best_first = ranked(trials)
        self._draws_anew |= not all(is_written(trial.config) for trial in best_first[:1])
        untuned = [trial for trial in best_first if trial.config in baselines]
        untuned.sort(key=lambda trial: trial.time_us or 0)  # the fastest is the baseline, with warnings or not
        leaders, base, holder = self._survivors(
            (best_first, _FINALISTS if self._measured and not self.hurried else 1),
            (untuned, 1),
            ([trial for trial in best_first if trial.config == incumbent], 1),
        )
        field = {trial.code: trial for trial in (*leaders, *base, *holder)}
        timings = {code: Timing(trial.time_us or 0, 0.0) for code, trial in field.items()}
        if self._measured and field:
            timings = self._race(list(field.values()))

        def standings(finalists: Sequence[Trial]) -> list[Standing]:
            return [Standing(trial, timings[trial.code]) for trial in finalists if trial.code in timings]

        winner = min(standings(list(field.values())), key=lambda standing: standing.rank, default=None)
        baseline, held = next(iter(standings(base)), None), next(iter(standings(holder)), None)
        if winner and held and self._keeps_its_place(held, winner, baseline):
            winner = held
        if winner and self._measured and not self.hurried:
            timing = as_reference(self.evaluator, self._outcomes[winner.trial.code], winner.timing)
            winner = Standing(winner.trial, timing)
        return winner, baseline

    def _keeps_its_place(self, held: Standing, winner: Standing, baseline: Standing | None) -> bool:
        if doubts(held.trial.warnings) > doubts(winner.trial.warnings) or (baseline and baseline.rank < held.rank):
            return False
        return winner.timing.median_us >= held.timing.median_us * (_MARGIN if self._measured else 1)

    def _survivors(self, *queues: tuple[list[Trial], int]) -> list[list[Trial]]:
        """From each queue, return as many distinct kernels as it wants, taking the first that pass again."""
        failed: set[str] = set()
        while True:
            chosen = [_distinct(trials, failed)[:wanted] for trials, wanted in queues]
            unchecked = _distinct([trial for trials in chosen for trial in trials], set(self._outcomes))
            if not unchecked or not (self._draws_anew or self._measured):
                return chosen
            checked = self.evaluator.workers.map(lambda t: self.evaluator.examine(t.config, self.seed), unchecked)
            for trial, outcome in zip(unchecked, list(checked), strict=True):
                self._outcomes[trial.code] = outcome
                if not outcome.passed:
                    failed.add(trial.code)
                    self.reject(outcome.trial.model_copy(update={"budgeted": trial.budgeted}))

    def _race(self, field: list[Trial]) -> dict[str, Timing]:
        outcomes = [self._outcomes[trial.code] for trial in field]
        if self.hurried:
            timings = self.evaluator.time_in_turns(outcomes, _HURRIED_SECONDS)
        else:
            timings = time_steadily(self.evaluator, outcomes, _RACE_SECONDS)
        if not isinstance(timings, Failure):
            return {trial.code: timing for trial, timing in zip(field, timings, strict=True)}
        # One of them has brought the worker down. Find which, and race the rest.
        alone = {}
        for trial, outcome in zip(field, outcomes, strict=True):
            found = self.evaluator.time_in_turns([outcome], _HURRIED_SECONDS) if len(field) > 1 else timings
            if isinstance(found, Failure):
                self.reject(trial.model_copy(update={"status": "crashed", "cause": found.cause, "time_us": None}))
            else:
                alone[trial.code] = found[0]
        if 0 < len(alone) < len(field):
            return self._race([trial for trial in field if trial.code in alone])
        return alone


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
    return with_serial_ratio(
        evaluator, outcome, replace(timing, yardstick_ratio=round(ratio, 5), undisturbed_us=fastest)
    )


def with_serial_ratio(evaluator: Evaluator, outcome: Outcome, timing: Timing) -> Timing:
    rounds = [evaluator.time_serially(outcome) for _ in range(2 * _REFERENCE_ROUNDS if timing.yardstick_ratio else 0)]
    ratios = [ratio for ratio in rounds if not isinstance(ratio, Failure)]
    return replace(timing, serial_ratio=statistics.median_low(ratios) if ratios else None)


def _distinct(trials: list[Trial], without: set[str]) -> list[Trial]:
    """The first trial of each kernel whose code is not in `without`."""
    first: dict[str, Trial] = {}
    for trial in trials:
        if trial.code not in without:
            first.setdefault(trial.code, trial)
    return list(first.values())
