"""Pick the winner of a search: check the leaders again on fresh inputs, and time them in turns."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from veritune.measure.evaluator import Evaluator, Outcome
from veritune.measure.timing import ROUND_SECONDS, Timing
from veritune.measure.trial import Trial
from veritune.search.space import Config
from veritune.workers.job import Failure

_FINALISTS = 6
_RACE_SECONDS, _HURRIED_SECONDS = 1.2, 0.3
_REFERENCE_ROUNDS = 4
_MARGIN = 0.99  # a challenger must beat the incumbent by more than a median's own noise


@dataclass(frozen=True)
class Standing:
    """A verified config, with the time that is stored for it."""

    trial: Trial
    timing: Timing


def decide(
    evaluator: Evaluator,
    trials: Sequence[Trial],
    baselines: Sequence[Config],
    incumbent: Config | None,
    seed: int | None,
    reject: Callable[[Trial], None],
) -> tuple[Standing | None, Standing | None]:
    """Return the winner and the baseline. With no `seed`, the user is waiting, and nothing new is checked."""
    ranked = sorted((trial for trial in trials if trial.time_us), key=lambda trial: trial.time_us or 0)
    measured = evaluator.target.time_kind == "measured"
    outcomes: dict[str, Outcome] = {}

    def survivors(candidates: list[Trial], wanted: int) -> list[Trial]:
        distinct = list({trial.code: trial for trial in reversed(candidates)}.values())
        waiting, passed = [trial for trial in candidates if trial in distinct], list[Trial]()
        if seed is None and not measured:
            return waiting[:wanted]
        while waiting and len(passed) < wanted:
            batch, waiting = waiting[: wanted - len(passed)], waiting[wanted - len(passed) :]
            checked = evaluator.workers.map(lambda trial: evaluator.examine(trial.config, seed), batch)
            for trial, outcome in zip(batch, list(checked), strict=True):
                if outcome.passed:
                    outcomes[trial.code] = outcome
                    passed.append(trial)
                else:
                    reject(outcome.trial.model_copy(update={"budgeted": trial.budgeted}))
        return passed

    leaders = survivors(ranked, _FINALISTS if measured and seed is not None else 1)
    base = survivors([trial for trial in ranked if trial.config in baselines], 1)
    holder = survivors([trial for trial in ranked if trial.config == incumbent], 1)
    field = list({trial.code: trial for trial in (*leaders, *base, *holder)}.values())
    timings = {trial.code: Timing(trial.time_us or 0, 0.0, None) for trial in field}
    if measured and field:
        timings = _race(evaluator, [outcomes[trial.code] for trial in field], seed is None, reject)
    standings = {trial.code: Standing(trial, timings[trial.code]) for trial in field if trial.code in timings}
    winner = min(standings.values(), key=lambda standing: standing.timing.median_us, default=None)
    baseline, held = (standings.get(found[0].code) if found else None for found in (base, holder))
    if winner and held and winner is not baseline:
        close = winner.timing.median_us >= held.timing.median_us * (_MARGIN if measured else 1)
        winner = held if close and not (baseline and baseline.timing.median_us < held.timing.median_us) else winner
    if winner and measured and seed is not None:
        winner = Standing(winner.trial, as_reference(evaluator, outcomes[winner.trial.code], winner.timing))
    return winner, baseline


def as_reference(evaluator: Evaluator, outcome: Outcome, timing: Timing) -> Timing:
    """Measure what the nightly will compare with as the nightly does: alone, and in several processes."""
    if timing.yardstick_ratio is None:
        return timing
    rounds = [evaluator.time_in_turns([outcome], ROUND_SECONDS) for _ in range(_REFERENCE_ROUNDS)]
    readings = [timing, *(found[0] for found in rounds if not isinstance(found, Failure))]
    ratio = statistics.median(reading.yardstick_ratio or 0 for reading in readings)
    fastest = min(reading.undisturbed_us or math.inf for reading in readings)
    return replace(timing, yardstick_ratio=round(ratio, 5), undisturbed_us=fastest)


def _race(
    evaluator: Evaluator, field: list[Outcome], hurried: bool, reject: Callable[[Trial], None]
) -> dict[str, Timing]:
    timings = evaluator.time_in_turns(field, _HURRIED_SECONDS if hurried else _RACE_SECONDS)
    if not isinstance(timings, Failure):
        return {outcome.trial.code: timing for outcome, timing in zip(field, timings, strict=True)}
    # One of them has brought the worker down. Find which, and race the rest.
    steady = []
    for outcome in field:
        alone = evaluator.time_in_turns([outcome], _HURRIED_SECONDS) if len(field) > 1 else timings
        if isinstance(alone, Failure):
            reject(outcome.trial.model_copy(update={"status": "crashed", "cause": alone.cause, "time_us": None}))
        else:
            steady.append((outcome, alone[0]))
    if 0 < len(steady) < len(field):
        return _race(evaluator, [outcome for outcome, _ in steady], hurried, reject)
    return {outcome.trial.code: timing for outcome, timing in steady}
