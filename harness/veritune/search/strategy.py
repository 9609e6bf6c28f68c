"""The search: propose a batch, be told its times, refit. docs/search.md has the reasons and the measurements."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from veritune.search.features import Encoder
from veritune.search.models import boosted_trees, gaussian_process
from veritune.search.space import Config, Point, Space

BATCH = 4  # fixed, so that a seed gives the same search on any number of cores
_RANDOM_TRIALS = 12
_POOL = 800
_LEADERS = 4
_CONFIDENCE = 2.0
_FAR = 3  # knobs in which a config must differ from every leader to count as elsewhere


@dataclass(frozen=True)
class Experience:
    """A trial of another workload: its speed relative to that workload's best, and how alike the workloads are."""

    config: Config
    speed: float
    weight: float


class Search:
    """`first` are proposed before anything else. `experience` stands in for the random trials of a cold start."""

    def __init__(
        self, space: Space, seed: int, first: Sequence[Config] = (), experience: Sequence[Experience] = ()
    ) -> None:
        self._space, self._seed, self._experience = space, seed, experience
        self._first = list(dict.fromkeys(map(space.point, first)))
        self._encoder = Encoder(space.knobs)
        self._speeds: dict[Point, float] = {}
        self._promising: list[Point] = []
        self.seconds = 0.0  # spent choosing
        self._threads = ThreadpoolController()

    def tell(self, config: Config, time: float | None) -> None:
        """Record a result. A failure has no time and counts as a speed of 0, which steers the models away."""
        self._speeds[self._space.point(config)] = 1 / time if time else 0.0

    def batches(self, trials: int) -> Iterator[list[Config]]:
        """Yield batches until `trials` results are known or the space is used up. Tell each before taking the next."""
        while len(self._speeds) < trials:
            start = time.perf_counter()
            with self._threads.limit(limits=1):  # idle BLAS threads would spin while kernels are being timed
                batch = self._propose()[: trials - len(self._speeds)]
            self.seconds += time.perf_counter() - start
            if not batch:
                return
            yield [self._space.config(point) for point in batch]

    def _propose(self) -> list[Point]:
        rng = np.random.default_rng([self._seed, len(self._speeds)])
        batch = self._untried(self._first)[:BATCH]
        if len(batch) < BATCH:
            drawn = self._untried(self._space.sample(rng, _POOL + len(self._speeds)))
            informed = self._experience or (len(self._speeds) >= _RANDOM_TRIALS and any(self._speeds.values()))
            batch += self._choose(drawn, rng) if informed else drawn
        return list(dict.fromkeys(batch))[:BATCH]

    def _choose(self, drawn: list[Point], rng: np.random.Generator) -> list[Point]:
        """Pick one config beside the leader, the trees' favourite, the process's favourite, and one from elsewhere."""
        ranked = sorted(self._speeds, key=lambda point: -self._speeds[point])
        around = filter(None, (self._untried(self._space.neighbours(point)) for point in ranked[: 3 * _LEADERS]))
        beside, *others = [*itertools.islice(around, _LEADERS)] or [[]]
        stepping_stones = [beside[at] for at in rng.permutation(len(beside))[:12]] + self._promising[:8]
        further = [point for stone in stepping_stones for point in self._space.neighbours(stone)]
        pool = self._untried(itertools.chain(beside, *others, further, self._promising, drawn))
        if not pool:
            return []

        trees, process, spread = self._scores(pool, rng)
        both = (trees + process) / 2
        self._promising = [pool[at] for at in np.argsort(spread - both, kind="stable")[:60]]
        places = self._encoder.coordinates(pool)
        leaders = self._encoder.coordinates(ranked[: max(1, len(ranked) // 5)] or pool[:1])
        elsewhere = (places[:, None] != leaders).sum(axis=2).min(axis=1) >= _FAR
        preferences = [both + 10 * (np.arange(len(pool)) < len(beside)), trees, process, both + 10 * elsewhere]
        chosen, crowding = [], np.zeros(len(pool))
        for preference in preferences:
            at = int(np.argmax(preference - crowding))
            chosen.append(pool[at])
            crowding += 0.5 * spread * ((places != places[at]).sum(axis=1) <= 1)
            crowding[at] = np.inf
        return chosen

    def _scores(self, pool: list[Point], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the optimistic speed of each point by the trees and by the process, and their mean uncertainty."""
        tried = list(self._speeds)
        speeds = np.array(list(self._speeds.values())) / (max(self._speeds.values(), default=0) or 1)
        features = self._encoder.features(tried + pool)
        expected = np.zeros(len(features))
        if self._experience:
            # Other workloads give a first guess, and this one's trials then teach the models where it is off.
            configs, past, weights = zip(*((e.config, e.speed, e.weight) for e in self._experience), strict=True)
            known = self._encoder.features([self._space.point(config) for config in configs])
            guess = boosted_trees(known, np.array(past), np.array(weights), features, rng)
            if not speeds.any():
                return guess.mean[len(tried) :], guess.optimistic(1)[len(tried) :], guess.spread[len(tried) :]
            expected = guess.mean
        count, surprise = len(tried), speeds - expected[: len(tried)]
        trees = boosted_trees(features[:count], surprise, np.ones(count), features[count:], rng)
        process = gaussian_process(self._encoder.landmarks(tried), surprise, self._encoder.landmarks(pool))
        confidence = _CONFIDENCE / 2 if self._experience else _CONFIDENCE
        by_trees, by_process = (expected[count:] + model.optimistic(confidence) for model in (trees, process))
        return by_trees, by_process, (trees.spread + process.spread) / 2

    def _untried(self, points: Iterator[Point] | Sequence[Point]) -> list[Point]:
        return [point for point in dict.fromkeys(points) if point not in self._speeds]
