"""The search: propose a batch, be told its times, refit. docs/search.md has the reasons and the measurements."""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from veritune.search.estimates import Estimated, guess_from_estimates
from veritune.search.features import Encoder
from veritune.search.models import Prediction, boosted_trees, gaussian_process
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
        self._unchecked = space.without_requirement()  # for the pool; only what is picked from it gets tested
        self._estimates: dict[Point, Estimated] = {}
        self._encoder = Encoder(space.knobs)
        self._speeds: dict[Point, float] = {}
        self._promising: list[Point] = []
        self.seconds = 0.0  # spent choosing
        self._threads = ThreadpoolController()

    def tell(self, config: Config, time: float | None) -> None:
        """Record a result. A failure has no time and counts as a speed of 0, which steers the models away."""
        self._speeds[self._space.point(config)] = 1 / time if time else 0.0

    def tell_estimate(self, config: Config, time: float | None, counts: Mapping[str, float]) -> None:
        """Record a simulator's figures for any config, tried here or not. The models then learn only its error."""
        self._estimates[self._space.point(config)] = Estimated(1 / time if time else 0.0, counts)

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
        if len(batch) == BATCH:
            return batch
        drawn = self._untried(self._unchecked.sample(rng, _POOL + len(self._speeds)))
        guided = self._experience or self._estimates
        if guided or (len(self._speeds) >= _RANDOM_TRIALS and any(self._speeds.values())):
            chosen = self._choose(drawn, rng)
        else:
            chosen = self._allowed(sorted(drawn, key=self._space.is_costly), BATCH)
        if not chosen and self._space.requirement:  # few points meet it, so it is worth testing on all that are drawn
            chosen = self._untried(self._space.sample(rng, _POOL + len(self._speeds)))
        return list(dict.fromkeys(batch + chosen))[:BATCH]

    def _choose(self, drawn: list[Point], rng: np.random.Generator) -> list[Point]:
        """Pick one config beside the leader, the trees' favourite, the process's favourite, and one from elsewhere."""
        neighbours = self._unchecked.neighbours
        ranked = sorted(self._speeds, key=lambda point: -self._speeds[point])
        around = filter(None, (self._untried(neighbours(point)) for point in ranked[: 3 * _LEADERS]))
        beside, *others = [*itertools.islice(around, _LEADERS)] or [[]]
        stepping_stones = [beside[at] for at in rng.permutation(len(beside))[:12]] + self._promising[:8]
        further = [point for stone in stepping_stones for point in neighbours(stone)]
        pool = self._untried(itertools.chain(beside, *others, further, self._promising, drawn))
        if not pool:
            return []

        predictions = self._predict(pool, rng)
        confidence = _CONFIDENCE / 2 if self._experience or self._estimates else _CONFIDENCE
        trees, process = (prediction.optimistic(confidence) for prediction in predictions)
        mean, spread = np.mean(predictions, axis=0)
        both = (trees + process) / 2
        costly = np.array([self._space.is_costly(point) for point in pool])
        # Once a costly config leads, the others of its kind are no longer a long shot.
        costly_leads = any(self._speeds.values()) and self._space.is_costly(ranked[0])
        long_shot = costly & (mean <= 1) & (not costly_leads)
        self._promising = self._allowed((pool[at] for at in np.lexsort((spread - both, long_shot))), 60)

        places = self._encoder.coordinates(pool)
        leaders = self._encoder.coordinates(ranked[: max(1, len(ranked) // 5)] or pool[:1])
        elsewhere = (places[:, None] != leaders).sum(axis=2).min(axis=1) >= _FAR
        picks = [
            (both + 10 * (np.arange(len(pool)) < len(beside)), long_shot),
            (trees, long_shot),
            (process, long_shot),
            (both + 10 * elsewhere, costly),
        ]
        chosen: list[Point] = []
        crowding = np.zeros(len(pool))
        for preference, last_resort in picks:
            in_order = (pool[at] for at in np.lexsort((crowding - preference, last_resort)))
            for point in self._allowed((point for point in in_order if point not in chosen), 1):
                chosen.append(point)
                crowding += 0.5 * spread * ((places != places[pool.index(point)]).sum(axis=1) <= 1)
        return chosen

    def _predict(self, pool: list[Point], rng: np.random.Generator) -> tuple[Prediction, Prediction]:
        """Return the speed of each point, relative to the best so far, by the trees and by the process."""
        points, count = [*self._speeds, *pool], len(self._speeds)
        speeds = np.array(list(self._speeds.values())) / (max(self._speeds.values(), default=0) or 1)
        features, landmarks = self._encoder.features(points), self._encoder.landmarks(points)
        # A prior gives a first guess, and the trials then teach the models where it is off.
        guess = Prediction(np.zeros(len(points)), np.zeros(len(points)))
        if self._estimates:
            guess, figures = guess_from_estimates(self._estimates, self._encoder, points, speeds, rng)
            features, landmarks = np.hstack([features, figures]), np.hstack([landmarks, figures])
        elif self._experience:
            configs, past, weights = zip(*((e.config, e.speed, e.weight) for e in self._experience), strict=True)
            known = self._encoder.features([self._space.point(config) for config in configs])
            guess = boosted_trees(known, np.array(past), np.array(weights), features, rng)
        expected = guess.mean[count:]
        if not speeds.any():
            return Prediction(expected, np.zeros(len(pool))), Prediction(expected, guess.spread[count:])
        surprise = speeds - guess.mean[:count]
        trees = boosted_trees(features[:count], surprise, np.ones(count), features[count:], rng)
        process = gaussian_process(landmarks[:count], surprise, landmarks[count:])
        return Prediction(expected + trees.mean, trees.spread), Prediction(expected + process.mean, process.spread)

    def _allowed(self, points: Iterable[Point], count: int) -> list[Point]:
        """The first `count` of `points` that meet the space's requirement, which is tested on no more than that."""
        return list(itertools.islice(filter(self._space.meets_requirement, points), count))

    def _untried(self, points: Iterable[Point]) -> list[Point]:
        return [point for point in dict.fromkeys(points) if point not in self._speeds]
