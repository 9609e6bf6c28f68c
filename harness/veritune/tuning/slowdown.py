"""Decide whether a kernel has become slower than its record, on a machine that may be noisy."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace

from veritune.measure.timing import ROUND_SECONDS, Timing
from veritune.store.formats import Record

THRESHOLD = 1.15  # half way to the 30% that must be caught
_ESTIMATE_THRESHOLD = 1.001  # an estimate has no noise
_GAIN_OF_THE_SAME_CODE = 1.5  # less than this may be a shared host on a good night
_CONFIRMATIONS, _QUIETEST = 6, 3
_SECOND_OPINIONS = 2
_CALL_NOISE_US = 4  # a call from Python varies by this much, whatever the kernel does
_PATIENCE, _LOADED = 3, 1.05  # further rounds to wait for quiet, while the yardstick is this much slower
_OVERLOADED = 3  # a yardstick this much slower was waiting rather than working, and says little about the kernel
_CALM_SPREAD = 0.15  # of the median
_BEYOND_LOAD = 1.5  # no load makes every reading this much slower, the yardstick allowed for
_SERIAL_ROUND, _SERIAL_ROUNDS, _CLEARANCE = 7, 3, 1.06


@dataclass(frozen=True)
class Judgement:
    """`least_change` is that of the most favourable reading."""

    timing: Timing
    change: float
    slower: bool
    machine_change: float | None  # how much longer the yardstick took than when the record was made
    least_change: float
    is_calm: bool  # whether the machine was as quiet as a verdict needs

    @property
    def is_doubtful(self) -> bool:
        return (self.machine_change or 1) > _OVERLOADED

    @property
    def is_inconclusive(self) -> bool:
        """Whether load alone may explain the change, or hide one."""
        return not self.is_calm and (self.least_change <= _BEYOND_LOAD or self.is_doubtful)

    @property
    def is_far_too_busy(self) -> bool:
        """Whether more readings would be a waste of time."""
        return self.is_inconclusive and not self.timing.is_steady


def judge(record: Record, measure: Callable[[float], Timing]) -> Judgement:
    """`measure(seconds)` times the kernel beside the yardstick, in a new process each time.

    A burst of load can outlast one judgement, so a kernel is slower only if several in a row say so.
    """
    found = _judge_once(record, measure)
    for _ in range(_SECOND_OPINIONS):
        if not (found.slower and found.timing.yardstick_ratio) or found.is_far_too_busy:
            break
        found = _judge_once(record, measure)
    return found


def _judge_once(record: Record, measure: Callable[[float], Timing]) -> Judgement:
    """A first reading that is well under the threshold, and needs no excuse from the yardstick, settles it.

    Any other is repeated, and the median of the quietest readings decides: load does not slow all work alike.
    """
    timings = [measure(ROUND_SECONDS)]
    found = compare(record, timings)
    if record.time_kind == "estimated":
        return found
    if found.change <= (1 + THRESHOLD) / 2 and found.change * (found.machine_change or 1) <= THRESHOLD:
        return found
    for count in range(1, (1 + _PATIENCE) * _CONFIRMATIONS + 1):
        if found.is_far_too_busy:
            break
        timings.append(measure(ROUND_SECONDS))
        least = min(_change(record, timing) for timing in timings)
        found = replace(compare(record, _quietest(timings)), least_change=least)
        if count % _CONFIRMATIONS == 0 and (found.is_calm or not found.slower):
            break
    return found


def judge_serially(record: Record, found: Judgement, measure: Callable[[], float]) -> Judgement:
    """Judge by the work on one thread, which a busy machine still shows. Near the threshold more readings are taken."""
    assert record.serial_ratio
    changes: list[float] = []
    for _ in range(_SERIAL_ROUNDS):
        changes += [measure() / record.serial_ratio for _ in range(_SERIAL_ROUND)]
        change = statistics.median(changes)
        if not THRESHOLD / _CLEARANCE < change < THRESHOLD * _CLEARANCE:
            break
    is_noise = (record.undisturbed_us or record.time_us) * (change - 1) < _CALL_NOISE_US
    return replace(found, change=change, slower=change > THRESHOLD and not is_noise)


def confirmed_gain(record: Record, found: Judgement, measure: Callable[[float], Timing], code: str) -> Timing | None:
    """A time that is surely better than the record's. Later runs are held to it, so a lucky one must not count."""
    if record.time_kind == "estimated":
        return found.timing if found.change * _ESTIMATE_THRESHOLD < 1 else None
    needed = _GAIN_OF_THE_SAME_CODE if code == record.code else THRESHOLD
    timings = [found.timing]
    while all(max(_changes(record, timing)) * needed < 1 for timing in timings):
        if len(timings) > _CONFIRMATIONS:
            return sorted(timings, key=lambda timing: timing.yardstick_ratio or timing.median_us)[len(timings) // 2]
        timings.append(measure(ROUND_SECONDS))
    return None


def compare(record: Record, timings: list[Timing]) -> Judgement:
    """Judge by the median of readings that have already been taken."""
    change = statistics.median_low(_change(record, timing) for timing in timings)
    typical = next(timing for timing in timings if _change(record, timing) == change)
    slower = change > (THRESHOLD if record.time_kind == "measured" else _ESTIMATE_THRESHOLD)
    if typical.yardstick_ratio and typical.median_us * (1 - 1 / change) < _CALL_NOISE_US:
        slower = False
    machine_change = _machine_change(record, typical)
    is_calm = (machine_change or 1) <= _LOADED and typical.spread_us <= _CALM_SPREAD * typical.median_us
    return Judgement(typical, change, slower, machine_change, change, is_calm or not typical.yardstick_ratio)


def _quietest(timings: list[Timing]) -> list[Timing]:
    """By the product of the kernel's and the yardstick's time, since either alone would bias their ratio."""
    loads = {t: t.undisturbed_us**2 / t.yardstick_ratio for t in timings if t.undisturbed_us and t.yardstick_ratio}
    return sorted(timings, key=loads.__getitem__)[:_QUIETEST] if loads else timings


def _machine_change(record: Record, timing: Timing) -> float | None:
    if record.yardstick_ratio and timing.yardstick_ratio and record.undisturbed_us and timing.undisturbed_us:
        return (timing.undisturbed_us / timing.yardstick_ratio) / (record.undisturbed_us / record.yardstick_ratio)
    return None


def _change(record: Record, timing: Timing) -> float:
    """The yardstick has noise of its own, so it can excuse a kernel but never accuse one."""
    return min(_changes(record, timing))


def _changes(record: Record, timing: Timing) -> list[float]:
    """The time over the record's: against the yardstick, and as it is."""
    if not (record.yardstick_ratio and timing.yardstick_ratio):
        return [timing.median_us / record.time_us]  # a card runs nothing else, and needs no yardstick
    changes = [timing.yardstick_ratio / record.yardstick_ratio]
    if record.undisturbed_us and timing.undisturbed_us:
        changes.append(timing.undisturbed_us / record.undisturbed_us)
    return changes
