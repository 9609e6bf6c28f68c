"""Time a case's verified kernel, and hold it against its record or make it the new one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from veritune.measure.evaluator import Evaluator, Outcome
from veritune.measure.timing import ROUND_SECONDS, Timing
from veritune.nightly.history import Best, CaseResult, job_error
from veritune.store.formats import Record
from veritune.store.results import Results
from veritune.tuning import slowdown
from veritune.tuning.finalists import Decision, Standing, as_reference, time_steadily, with_serial_ratio
from veritune.tuning.records import both_times, new_record
from veritune.workers.job import Failure

T = TypeVar("T")
_GLANCE_SECONDS = 0.1  # for a time that is compared with nothing


def judge(
    result: CaseResult, evaluator: Evaluator, outcome: Outcome, saved: Record | None, past: Sequence[CaseResult] = ()
) -> None:
    """`past` has the case's earlier runs on this device, oldest first."""
    measure = partial(_measure, evaluator, outcome)
    if outcome.trial.estimate:
        result.total_us = outcome.trial.estimate.get("total_us")
    if saved is None:
        result.time_us = measure(_GLANCE_SECONDS).median_us
        return
    result.stored_time_us, result.gain, result.speed_up = saved.time_us, saved.gain, saved.speed_up
    result.timing_version = evaluator.target.timing_version
    reason, code = saved.why_not_comparable(result.timing_version), outcome.trial.code
    # A record's time on one thread holds even if its machine was disturbed.
    if reason and not (saved.serial_ratio and saved.timing_version == result.timing_version and saved.code != code):
        result.time_us = measure(_GLANCE_SECONDS).median_us
        result.notes.insert(0, f"the record's time was not compared: {reason}. Renew it with --accept or --tune")
        return
    if saved.code and saved.code != code:
        result.notes.insert(0, "the saved config now builds to other code; --accept makes that the baseline")
    result.best = best_so_far(past, saved)
    baseline = result.best.in_place_of(saved) if result.best else saved
    found = slowdown.judge(baseline, measure)
    is_unchanged = baseline.code == code and not found.slower and found.timing.is_steady and not found.is_doubtful
    if is_unchanged or not (reason or found.is_inconclusive):
        _note_judgement(result, found, baseline)
    elif baseline.code == code:
        result.time_us = found.timing.median_us
        result.notes.append("the machine was too busy to compare the time, and the kernel's code has not changed")
    elif baseline.serial_ratio:
        result.notes.append("the machine was busy, so the kernel's work on one thread was compared")
        serially = partial(_reading, partial(evaluator.time_serially, outcome))
        _note_judgement(result, slowdown.judge_serially(baseline, found, serially), baseline)
    else:
        result.notes.append("the machine was busy, so the time proves little; --accept adds a figure that holds then")
        _note_judgement(result, replace(found, slower=found.slower and found.timing.is_steady), baseline)
    if not reason and (gain := slowdown.confirmed_gain(baseline, found, measure, code)):
        result.best = Best.of(with_serial_ratio(evaluator, outcome, gain), result.run, code)


def best_so_far(past: Sequence[CaseResult], saved: Record) -> Best | None:
    """A record may be far older than the case's best time, and would then hide the loss of a later gain.

    Each run carries the best before it, so none is ever forgotten.
    """
    for case in reversed(past):
        if case.stored_time_us is None:
            continue
        is_same_method = case.timing_version in (None, saved.timing_version)
        if case.accepted or not is_same_method or case.stored_time_us < saved.time_us:  # a slower record was accepted
            break
        if case.best and (case.best.launch_us is not None or saved.time_kind == "measured"):  # early ones lack it
            return case.best if case.best.pace < Best.of(saved.timing, "").pace else None
    return None


def accept(result: CaseResult, evaluator: Evaluator, outcome: Outcome, saved: Record | None, results: Results) -> None:
    timing = as_reference(evaluator, outcome, _measure(evaluator, outcome, ROUND_SECONDS, steadily=True))
    search = saved.search if saved else None
    record = new_record(results, evaluator, Decision(Standing(outcome.trial, timing)), [evaluator.suite.seed], search)
    if saved and _is_same_kernel(record, saved):  # else the untuned baseline may have changed too
        record.baseline_config, record.baseline_estimate = saved.baseline_config, saved.baseline_estimate
        drift = record.time_us / saved.time_us
        record.baseline_time_us = saved.baseline_time_us and round(saved.baseline_time_us * drift, 4)
        record.gains = saved.gains if saved.gain else None
    record = results.save(evaluator.workload, evaluator.target, record, saved)
    result.time_us, result.total_us, result.change = record.time_us, record.total_us, 1.0
    result.gain, result.speed_up = record.gain, record.speed_up
    result.stored_time_us, result.accepted = (saved or record).time_us, True
    times = f": {both_times(record.timing, saved)}" if saved else ""
    result.notes.insert(0, f"accepted as the new baseline{times}")
    if reason := record.why_not_comparable(record.timing_version):
        result.notes.append(f"warning: later runs will not be compared with it, since {reason}")


def _is_same_kernel(record: Record, saved: Record) -> bool:
    if record.timing_version != saved.timing_version:
        return False
    return record.code == saved.code if saved.code else not slowdown.compare(saved, [record.timing]).slower


def _measure(evaluator: Evaluator, outcome: Outcome, seconds: float, steadily: bool = False) -> Timing:
    if evaluator.target.time_kind == "estimated":
        return Timing.estimated(outcome.trial)
    take = partial(time_steadily, evaluator) if steadily else evaluator.time_in_turns
    return _reading(partial(take, [outcome], seconds))[0]


def _reading(take: Callable[[], T | Failure]) -> T:
    found = take()
    if isinstance(found, Failure) and found.kind == "timed_out":  # the machine may have stalled; a hang comes again
        found = take()
    if isinstance(found, Failure):
        raise job_error("the kernel's timing", found)
    return found


def _note_judgement(result: CaseResult, judgement: slowdown.Judgement, baseline: Record) -> None:
    result.time_us, result.change = judgement.timing.median_us, round(judgement.change, 4)
    if judgement.slower:
        result.status = "slower"
        than = f"its stored baseline: {both_times(judgement.timing, baseline)}"
        if result.best:
            times = both_times(judgement.timing, baseline, f"the run of {result.best.run[:10]}")
            than = f"its best time: {times}. --accept resets that"
        result.notes.insert(0, f"{round(100 * (judgement.change - 1), 1):g}% slower than {than}")
