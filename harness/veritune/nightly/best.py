"""The best time that a case has had. Its record may be far older, and would then hide the loss of a later gain."""

from collections.abc import Sequence

from veritune.nightly.history import Best, CaseResult
from veritune.store.formats import Record


def best_so_far(past: Sequence[CaseResult], saved: Record) -> Best | None:
    """`past` has the case's last runs, oldest first. Each carries the best before it, so none is ever forgotten."""
    found = []
    for case in reversed(past):
        if case.stored_time_us is None:
            continue
        is_same_method = case.timing_version in (None, saved.timing_version)
        if case.accepted or not is_same_method or case.stored_time_us < saved.time_us:  # a slower record was accepted
            break
        if case.best and (case.best.launch_us is not None or saved.time_kind == "measured"):
            found.append(case.best)
        # Any estimate is confirmed. An earlier release did not say by which cycle model, but its record does.
        is_comparable = case.timing_version is not None or case.stored_time_us == saved.time_us
        if case.time_kind == "estimated" and case.time_us and case.change and is_comparable:
            launch_us = (case.total_us or case.time_us) - case.time_us
            found.append(Best(run=case.run, time_us=case.time_us, launch_us=launch_us))
    faster = [best for best in reversed(found) if best.pace < Best.of(saved.timing, "").pace]
    return min(faster, key=lambda best: best.pace, default=None)


def as_baseline(best: Best | None, saved: Record) -> Record:
    if best is None:
        return saved
    estimate = {"time_us": best.time_us, "total_us": best.time_us + (best.launch_us or 0)}
    return saved.model_copy(update=best.model_dump(exclude={"run", "launch_us"}) | {"estimate": estimate})
