"""Decide whether a kernel has become slower than its record, on a machine that may be noisy.

A reading times the kernel beside the yardstick, which is fixed work. If the yardstick is slower than when the record
was made, so is the machine, and that much is forgiven. A reading that looks slow is repeated, and the quietest decide.
"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace

from veritune.measure.timing import ROUND_SECONDS, Timing
from veritune.store.formats import Record

Measure = Callable[[float], Timing]  # takes a reading of so many seconds, in a new process

# Times as ratios to the record's.
THRESHOLD = 1.15  # slower than this fails; it is half way to the 30% that must be caught
_ESTIMATE_THRESHOLD = 1.001  # an estimate has no noise
_CLEARLY_UNCHANGED = 1.075  # one reading below this is enough
_BEYOND_LOAD = 1.5  # no load makes every reading this much slower, the yardstick allowed for
_GAIN_OF_THE_SAME_CODE = 1.5  # a smaller gain may be a shared host on a good night
_CLEAR_OF_THRESHOLD = 1.06  # a result on one thread that lies nearer than this is measured again
_CALL_NOISE_US = 4  # a call from Python varies by this much, whatever the kernel does

# The yardstick's time as a ratio to what it was.
_CALM_YARDSTICK = 1.05
_STALLED_YARDSTICK = 3  # it was waiting rather than working, and says little about the kernel
_CALM_SPREAD = 0.15  # of the median

_READINGS_PER_ROUND, _MOST_ROUNDS, _QUIETEST_READINGS = 6, 4, 3
_VERDICTS_IN_A_ROW = 3
_SERIAL_READINGS_PER_ROUND, _MOST_SERIAL_ROUNDS = 7, 3


@dataclass(frozen=True)
class Judgement:
    """`change` is the typical reading's time over the record's, and `least_change` that of the fastest reading."""

    timing: Timing
    change: float
    slower: bool
    yardstick_change: float
    least_change: float
    is_calm: bool  # whether the machine was as quiet as a verdict needs

    @property
    def is_doubtful(self) -> bool:
        return self.yardstick_change > _STALLED_YARDSTICK

    @property
    def is_inconclusive(self) -> bool:
        """Whether load alone may explain the change, or hide one."""
        return not self.is_calm and (self.least_change <= _BEYOND_LOAD or self.is_doubtful)

    @property
    def is_far_too_busy(self) -> bool:
        """Whether more readings would be a waste of time."""
        return self.is_inconclusive and not self.timing.is_steady


def judge(record: Record, measure: Measure) -> Judgement:
    """Call a kernel slower only if several verdicts in a row do, since a burst of load can outlast one."""
    for _ in range(_VERDICTS_IN_A_ROW):
        found = _judge_once(record, measure)
        if not (found.slower and found.timing.yardstick_ratio) or found.is_far_too_busy:
            break
    return found


def _judge_once(record: Record, measure: Measure) -> Judgement:
    """Take one reading. Unless that is clearly fine, take rounds of them until the machine is calm."""
    timings = [measure(ROUND_SECONDS)]
    found = compare(record, timings)
    is_fine = found.change <= _CLEARLY_UNCHANGED and found.change * found.yardstick_change <= THRESHOLD
    if is_fine or record.time_kind == "estimated":
        return found
    for count in range(1, _MOST_ROUNDS * _READINGS_PER_ROUND + 1):
        if found.is_far_too_busy:
            break
        timings.append(measure(ROUND_SECONDS))
        least = min(_change(record, timing) for timing in timings)
        found = replace(compare(record, _quietest(timings)), least_change=least)
        if count % _READINGS_PER_ROUND == 0 and (found.is_calm or not found.slower):
            break
    return found


def judge_serially(record: Record, found: Judgement, measure: Callable[[], float]) -> Judgement:
    """Judge by the work on one thread, which a busy machine still shows. Near the threshold more readings are taken."""
    assert record.serial_ratio
    changes: list[float] = []
    for _ in range(_MOST_SERIAL_ROUNDS):
        changes += [measure() / record.serial_ratio for _ in range(_SERIAL_READINGS_PER_ROUND)]
        change = statistics.median(changes)
        if not THRESHOLD / _CLEAR_OF_THRESHOLD < change < THRESHOLD * _CLEAR_OF_THRESHOLD:
            break
    is_noise = (record.undisturbed_us or record.time_us) * (change - 1) < _CALL_NOISE_US
    return replace(found, change=change, slower=change > THRESHOLD and not is_noise)


def confirmed_gain(record: Record, found: Judgement, measure: Measure, code: str) -> Timing | None:
    """Return a time that a whole round of readings shows to beat the record. Later runs are held to it."""
    if record.time_kind == "estimated":
        return found.timing if found.change < 1 else None
    needed = _GAIN_OF_THE_SAME_CODE if code == record.code else THRESHOLD
    timings = [found.timing]
    while max(_changes(record, timings[-1])) * needed < 1:
        if len(timings) > _READINGS_PER_ROUND:
            return sorted(timings, key=lambda timing: timing.yardstick_ratio or timing.median_us)[len(timings) // 2]
        timings.append(measure(ROUND_SECONDS))
    return None


def compare(record: Record, timings: list[Timing]) -> Judgement:
    """Judge by the median of readings that have already been taken."""
    typical = sorted(timings, key=lambda timing: _change(record, timing))[(len(timings) - 1) // 2]
    change = _change(record, typical)
    if not typical.yardstick_ratio:  # an estimate, or a card, which runs nothing else
        slower = change > (THRESHOLD if record.time_kind == "measured" else _ESTIMATE_THRESHOLD)
        return Judgement(typical, change, slower, 1, change, is_calm=True)
    slower = change > THRESHOLD and typical.median_us * (1 - 1 / change) >= _CALL_NOISE_US
    then, now = record.timing.yardstick_us, typical.yardstick_us
    yardstick_change = now / then if now and then else 1
    is_calm = yardstick_change <= _CALM_YARDSTICK and typical.spread_us <= _CALM_SPREAD * typical.median_us
    return Judgement(typical, change, slower, yardstick_change, change, is_calm)


def _quietest(timings: list[Timing]) -> list[Timing]:
    """By the product of the kernel's and the yardstick's time, since either alone would bias their ratio."""
    loads = {t: t.undisturbed_us * t.yardstick_us for t in timings if t.undisturbed_us and t.yardstick_us}
    return sorted(timings, key=loads.__getitem__)[:_QUIETEST_READINGS] if loads else timings


def _change(record: Record, timing: Timing) -> float:
    """The yardstick has noise of its own, so it can excuse a kernel but never accuse one."""
    return min(_changes(record, timing))


def _changes(record: Record, timing: Timing) -> list[float]:
    """The time over the record's: against the yardstick, and as it is."""
    if not (record.yardstick_ratio and timing.yardstick_ratio):
        return [timing.latency_us / record.latency_us]
    changes = [timing.yardstick_ratio / record.yardstick_ratio]
    if record.undisturbed_us and timing.undisturbed_us:
        changes.append(timing.undisturbed_us / record.undisturbed_us)
    return changes
