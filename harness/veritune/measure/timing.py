"""Measure kernels on real hardware. These functions run inside a worker that has the machine to itself."""

import os
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass

import numpy as np
import psutil

from veritune.checking.suite import TIMED_SET, Suite
from veritune.measure.trial import Trial, first_launch_us
from veritune.search.space import Config
from veritune.targets.base import Built, Stopwatch, Target
from veritune.workers.job import at_end

_SAMPLE_US = 1000  # short, so that some samples fall between a neighbour's time slices
_WARM_UP_SECONDS = 0.02  # a new process's threads take this long to settle on their cores
_TRIAL_SECONDS = 0.06
_CLEAR_LOSER = 1.5
_SERIAL_SAMPLE_US, _SERIAL_SECONDS = 300, 0.1
ROUND_SECONDS = 0.4  # of one kernel beside the yardstick
_WIDEST_SPREAD = 0.5  # of the median


@dataclass(frozen=True)
class Timing:
    """`spread_us` is the interquartile range. `yardstick_ratio` is `undisturbed_us` over the yardstick's."""

    median_us: float
    spread_us: float
    yardstick_ratio: float | None = None
    undisturbed_us: float | None = None
    serial_ratio: float | None = None  # from `time_serially`
    launch_us: float = 0.0  # what an estimate's time leaves out

    @staticmethod
    def estimated(trial: Trial) -> "Timing":
        return Timing(trial.time_us or 0, 0, launch_us=first_launch_us(trial.estimate))

    @property
    def latency_us(self) -> float:
        return round(self.median_us + self.launch_us, 4)

    @property
    def yardstick_us(self) -> float | None:
        return self.undisturbed_us and self.yardstick_ratio and self.undisturbed_us / self.yardstick_ratio

    @property
    def is_steady(self) -> bool:
        """A reading whose samples lie further apart says more about the machine's load than about the kernel."""
        return self.spread_us <= _WIDEST_SPREAD * self.median_us


def time_candidate(target: Target, suite: Suite, config: Config, built: Built, best_us: float | None) -> float:
    """A quick reading for the search, cut short for a kernel that is clearly slower than the best so far."""
    [watch] = _stopwatches(target, suite, [(config, built)])
    calls = _warm_up(target, watch)
    with _steadied(target, watch):
        samples = [watch(calls) for _ in range(3)]
        deadline = time.perf_counter() + _TRIAL_SECONDS
        while not (best_us and min(samples) > _CLEAR_LOSER * best_us) and time.perf_counter() < deadline:
            samples.append(watch(calls))
        return statistics.median(samples)


def time_in_turns(
    target: Target, suite: Suite, kernels: Sequence[tuple[Config, Built]], seconds: float
) -> list[Timing]:
    """Time the kernels and the yardstick in rotation, so that the machine's drift falls on all alike."""
    watches = _stopwatches(target, suite, kernels)
    yardsticks = [target.reference_stopwatch(suite.workload, config) for config, _ in kernels]
    everything = list(dict.fromkeys([*watches, *filter(None, yardsticks)]))
    calls = {watch: _warm_up(target, watch) for watch in everything}
    samples: dict[Stopwatch, list[float]] = {watch: [] for watch in everything}
    deadline = time.perf_counter() + seconds
    while len(samples[watches[0]]) < 7 or time.perf_counter() < deadline:
        for watch in everything:
            with _steadied(target, watch):
                samples[watch].append(watch(calls[watch]))
        everything.append(everything.pop(0))
    timings = []
    medians = medians_by_round([samples[watch] for watch in watches])
    for watch, yardstick, median in zip(watches, yardsticks, medians, strict=True):
        lower, _, upper = statistics.quantiles(samples[watch], n=4)
        fast = _undisturbed(samples[watch])
        ratio = round(fast / _undisturbed(samples[yardstick]), 5) if yardstick else None
        timings.append(Timing(round(median, 3), round(upper - lower, 3), ratio, round(fast, 3)))
    return timings


def medians_by_round(samples: Sequence[Sequence[float]]) -> list[float]:
    """Each kernel's usual share of a round, times the usual round. For one kernel that is its plain median.

    A shared machine flips between a fast and a slow state, and plain medians can fall on either side of the gap.
    """
    rounds = np.mean(samples, axis=0)
    return [float(np.median(np.divide(each, rounds)) * np.median(rounds)) for each in samples]


def time_serially(target: Target, suite: Suite, config: Config, built: Built) -> float:
    """The processor time of a kernel on one thread, over the yardstick's.

    On a busy machine threads wait for each other through whole time slices, and no clock then says much of a kernel.
    One thread waits for nobody, and two samples that follow each other meet the same neighbours.
    """
    config = config | {"threads": 1}
    watches = _stopwatches(target, suite, [(config, built)])
    watches += filter(None, [target.reference_stopwatch(suite.workload, config)])
    calls = [max(1, round(_SERIAL_SAMPLE_US / min(watch(1) for _ in range(3)))) for watch in watches]
    ratios: list[float] = []
    deadline = time.thread_time() + _SERIAL_SECONDS
    while len(ratios) < 5 or time.thread_time() < deadline:
        kernel, yardstick = map(_processor_time, watches, calls)
        ratios.append(kernel / yardstick)
    return round(statistics.median(ratios), 5)


def _processor_time(watch: Stopwatch, calls: int) -> float:
    watch(1)  # refills the caches
    start = time.thread_time()
    on_the_clock = watch(calls)
    return min((time.thread_time() - start) / calls * 1e6 or on_the_clock, on_the_clock)  # its own clock may be coarse


def _undisturbed(samples: list[float]) -> float:
    """Interference only ever adds time, so the fast end of the samples is the steadiest."""
    return float(np.quantile(samples, 0.1))


def _stopwatches(target: Target, suite: Suite, kernels: Sequence[tuple[Config, Built]]) -> list[Stopwatch]:
    pairs = zip(suite.load(TIMED_SET).inputs, suite.workload.signature.inputs, strict=True)
    inputs = [np.resize(array, tensor.shape) for array, tensor in pairs]  # a large batch repeats the rows that are held
    launchers = [at_end.enter_context(closing(target.launcher(suite.workload, *kernel))) for kernel in kernels]
    return [launcher.stopwatch(inputs) for launcher in launchers]


@contextmanager
def _steadied(target: Target, watch: Stopwatch) -> Iterator[float]:
    """Yield the time of a call that starts the kernel's threads, and refills the caches that another has emptied."""
    first = watch(1)
    with threads_apart() if target.on_host_cores else nullcontext():
        yield first


def _warm_up(target: Target, watch: Stopwatch) -> int:
    """Return how many calls make one sample."""
    deadline = time.perf_counter() + _WARM_UP_SECONDS
    with _steadied(target, watch) as fastest:
        while time.perf_counter() < deadline:
            fastest = min(fastest, watch(1))
    return max(1, round(_SAMPLE_US / max(fastest, 1.0)))


@contextmanager
def threads_apart() -> Iterator[None]:
    """Give each thread of this process a core of its own.

    Beside a busy neighbour, Linux may put two of a kernel's threads on one core. Each then spins through its time slice
    waiting for the other, and every kernel reads as the same few milliseconds.

    A thread keeps the core that it is on, unless another has it: fixed cores would collide with other tuners.
    The caller is freed afterwards, since a thread that it starts would inherit its one core.
    """
    allowed = os.sched_getaffinity(0)
    places = _places()
    spare, taken = sorted(allowed - set(places.values())), set[int]()
    try:
        for thread, core in places.items():
            if core in taken and not spare:
                continue
            chosen = spare.pop() if core in taken else core
            taken.add(chosen)
            with suppress(OSError):  # the thread has ended
                os.sched_setaffinity(thread, {chosen})
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _places() -> dict[int, int]:
    """The core of each thread. The caller comes last, so that it is the one to move back if it has strayed."""
    places, caller = {}, threading.get_native_id()
    for thread in sorted((each.id for each in psutil.Process().threads()), key=lambda thread: thread == caller):
        with suppress(psutil.Error):
            places[thread] = psutil.Process(thread).cpu_num()
    return places
