"""Make a record from a verified, timed config."""

from collections.abc import Callable, Sequence

from veritune.lang.formula import is_written
from veritune.measure.evaluator import Evaluator
from veritune.measure.timing import Timing
from veritune.measure.trial import Trial, count_by_cause, count_by_status
from veritune.store.formats import Record, SearchSummary, Verification, doubts
from veritune.store.results import Results
from veritune.support import formatting
from veritune.targets.base import OUR_DEFAULT
from veritune.tuning import slowdown
from veritune.tuning.finalists import Decision


def new_record(
    results: Results, evaluator: Evaluator, decision: Decision, seeds: list[int], search: SearchSummary | None
) -> Record:
    suite, target, winner, baseline = evaluator.suite, evaluator.target, decision.winner, decision.baseline
    measured = target.time_kind == "measured"
    verification = Verification(
        rule=f"every element against float64 NumPy, {suite.tolerance.describe(suite.workload.dtype)}",
        input_sets=evaluator.suite_for(winner.trial.config).names(),
        seeds=seeds,
        skip_rows=list(suite.skip_rows),
        max_abs_error=winner.trial.max_abs_error,
    )
    return Record.model_validate(
        results.identity(suite.workload, target)
        | {
            "version": Record.VERSION,
            "fingerprint": {"compiler": target.toolchain_fingerprint()["compiler"]},
            "config": winner.trial.config,
            "applying": list(evaluator.space.applying(winner.trial.config)),
            "code": winner.trial.code,
            "warnings": winner.trial.warnings,
            "timing_version": target.timing_version,
            "time_us": winner.timing.median_us,
            "time_kind": target.time_kind,
            "spread_us": winner.timing.spread_us if measured else None,
            "yardstick_ratio": winner.timing.yardstick_ratio,
            "undisturbed_us": winner.timing.undisturbed_us,
            "serial_ratio": winner.timing.serial_ratio,
            "estimate": winner.trial.estimate,
            "baseline_config": baseline and baseline.trial.config,
            "baseline_time_us": baseline and baseline.timing.median_us,
            "baseline_estimate": baseline and baseline.trial.estimate,
            "gains": decision.gains,
            "verification": verification,
            "search": search,
        }
    )


def successor(
    new: Record, saved: Record, holder: Trial | None, accept: bool, say: Callable[[str], None]
) -> Record | None:
    """Return what the store should hold: `new`, or `saved` if it stands. None means that `new` would hide a slowdown.

    `holder` is the saved config's trial in this search.
    """
    if saved.why_not_comparable(new.timing_version):
        return new
    if _still_stands(saved, new) and not accept:
        return saved
    if not slowdown.compare(saved, [new.timing]).slower:
        return new
    times = both_times(new.timing, saved)
    # If the recorded kernel itself ran, the final is a better judge than a time from another day.
    has_lost = holder and holder.status == "ok" and saved.code in (holder.code, None) and holder.code != new.code
    if accept:
        say(f"accepted a slower kernel: {times}")
    elif holder and holder.status == "wrong":
        say(f"the saved config is wrong, so a slower one replaces it: {times}")
    elif holder and has_lost and doubts(holder.warnings) > doubts(new.warnings):
        say(f"the saved config has warnings, so a slower, clean one replaces it: {times}")
    elif has_lost and not is_written(saved.config) and is_written(new.config):
        say(f"the saved formula gains too little, so the written one replaces it: {times}")
    elif not (holder and holder.code == saved.code and new.time_kind == "measured"):
        say(f"the best kernel found takes {times}. The record stays; --accept replaces it")
        return None
    return _with_time_of(new, saved) if new.code == saved.code and not accept else new


def _still_stands(saved: Record, new: Record) -> bool:
    """Whether `new` has the same kernel, passed by the same rule, and no figure that `saved` lacks."""
    same = ["code", "warnings", *(["latency_us"] if new.time_kind == "estimated" else [])]
    return (
        all(getattr(saved, name) == getattr(new, name) for name in same)
        and saved.verification.rule == new.verification.rule
        and new.baseline_name in (saved.baseline_name, OUR_DEFAULT, None)
        and all(getattr(saved, name) or not getattr(new, name) for name in ("gain", "speed_up", "serial_ratio"))
    )


def _with_time_of(record: Record, saved: Record) -> Record:
    """Keep an earlier reading of the same kernel, so that timing it again never eases the nightly's baseline."""
    kept = {name: getattr(saved, name) for name in ("time_us", "spread_us", "yardstick_ratio", "undisturbed_us")}
    kept["serial_ratio"] = saved.serial_ratio or record.serial_ratio
    baseline_time_us = record.speed_up and round(record.speed_up * saved.time_us, 3)
    return record.model_copy(update=kept | {"baseline_time_us": baseline_time_us})


def both_times(timing: Timing, saved: Record, source: str = "the record") -> str:
    now, then = formatting.durations(timing.latency_us, saved.latency_us, saved.time_kind)
    return f"{now}{' with the launch' if timing.launch_us else ''}, where {source} had {then}"


def summarise_search(history: Sequence[Trial], seed: int) -> SearchSummary:
    trials = [trial for trial in history if trial.budgeted]
    curve: list[tuple[int, float]] = []
    fewest_doubts = min((doubts(trial.warnings) for trial in trials if trial.time_us), default=0)
    for number, trial in enumerate(trials, 1):
        could_win = doubts(trial.warnings) == fewest_doubts
        if could_win and trial.latency_us and (not curve or trial.latency_us < curve[-1][1]):
            curve.append((number, trial.latency_us))
    return SearchSummary(seed=seed, trials=count_by_status(trials), rejects=count_by_cause(trials), curve=curve)
