"""The search: batched Bayesian optimisation by the upper confidence bound (UCB). docs/search.md has the outline.

Two surrogate models, XGBoost and a Gaussian process, predict each config's score, which grows with its speed.
"""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from veritune.search.features import Encoder
from veritune.search.gaussian_process import GaussianProcess, Posterior
from veritune.search.models import Estimated, Prediction, boosted_trees, prior_from_estimates
from veritune.search.ranking import Experience, Ranker
from veritune.search.space import Config, Point, Space

BATCH = 4  # fixed, so that a seed gives the same search on any number of cores
_RANDOM_TRIALS = 12
_RANKED_PER_BATCH = 3  # where the target describes its kernels; the last place is left for exploring
_ODD_SIZE_ODDS = 1 / 20  # of a size that is not a power of two, in the random trials
# The candidates that the models score in each round:
_RANDOM_CANDIDATES = 500
_LEADERS, _LEADERS_LOOKED_AT = 4, 12  # the untried neighbours of the best trials that still have any
_SECOND_STEPS = 12  # the neighbours of this many neighbours of the best trial
_CARRIED_OVER, _CARRIED_WITH_NEIGHBOURS = 40, 4  # the best of the round before
_WARM_EXPLORATION = 1 / 3  # a warm start has few trials, and a fair idea of where to spend them
_ELITE_ONE_IN, _FAR = 5, 3  # a config is far if it differs in 3 knobs from each of the best fifth of the trials


class _Acquisition(NamedTuple):
    """How one place in the batch is filled: by the candidate of `region` that has the highest UCB."""

    region: Literal["near the best", "anywhere", "far from the best"]
    tree_weight: float  # the rest of the prediction is the Gaussian process's
    exploration_weight: float  # in standard deviations


_ACQUISITIONS = [
    _Acquisition("near the best", tree_weight=0.5, exploration_weight=2),
    _Acquisition("anywhere", tree_weight=1, exploration_weight=3),
    _Acquisition("anywhere", tree_weight=0, exploration_weight=3),
    _Acquisition("far from the best", tree_weight=0, exploration_weight=3),
]


class Search:
    """Proposes configs and learns from their times. `first` go first, and `experience` replaces the random trials."""

    def __init__(
        self, space: Space, seed: int, first: Sequence[Config] = (), experience: Sequence[Experience] = ()
    ) -> None:
        self._space, self._seed, self._experience = space, seed, experience
        self._first = list(dict.fromkeys(map(space.point, first)))
        self._unchecked = space.without_requirement()  # only the candidates that are picked get tested
        self._neighbours = cache(lambda point: list(self._unchecked.neighbours(point)))
        self._estimates: dict[Point, Estimated] = {}
        self._encoder = Encoder(space.knobs)
        self._process = GaussianProcess()
        self._ranker = Ranker(space, self._encoder, experience)
        self._times: dict[Point, float | None] = {}
        self._scores: dict[Point, float] = {}
        self._carried: list[Point] = []
        self.seconds = 0.0  # spent choosing
        self._threads = ThreadpoolController()

    def tell(self, config: Config, time: float | None) -> None:
        """Record a result. A failure has no time and counts as a score of 0, which steers the models away."""
        point = self._space.point(config)
        self._times[point], self._scores[point] = time, _score(time)

    def tell_estimate(self, config: Config, time: float | None, counts: Mapping[str, float]) -> None:
        """Record a simulator's figures for any config, tried here or not. The models then learn only its error."""
        self._estimates[self._space.point(config)] = Estimated(_score(time), counts)

    def batches(self, trials: int) -> Iterator[list[Config]]:
        """Yield batches until `trials` results are known or the space is used up. Tell each before taking the next."""
        while len(self._scores) < trials:
            start = time.perf_counter()
            with self._threads.limit(limits=1):  # idle BLAS threads would spin while kernels are being timed
                batch = self._propose()[: trials - len(self._scores)]
            self.seconds += time.perf_counter() - start
            if not batch:
                return
            yield [self._space.config(point) for point in batch]

    def _propose(self) -> list[Point]:
        rng = np.random.default_rng([self._seed, len(self._scores)])
        batch = self._untried(self._first)[:BATCH]
        if len(batch) == BATCH:
            return batch
        drawn = self._untried(self._unchecked.sample(rng, _RANDOM_CANDIDATES + len(self._scores)))
        guided = self._experience or self._estimates
        if guided or (len(self._scores) >= _RANDOM_TRIALS and any(self._scores.values())):
            chosen = self._by_ucb(drawn, rng)
        else:
            chosen = self._at_random(drawn, rng)
        if not chosen and self._space.requirement:  # few points meet it, so it is worth testing on all that are drawn
            chosen = self._untried(self._space.sample(rng, _RANDOM_CANDIDATES + len(self._scores)))
        if ranked := self._ranker.best_first(self._times, chosen + drawn, rng)[:_RANKED_PER_BATCH]:
            turn = len(self._scores) // BATCH % BATCH  # each acquisition gets the last place in its turn
            chosen = ranked + chosen[turn:] + chosen
        return list(dict.fromkeys(batch + chosen))[:BATCH]

    def _at_random(self, drawn: list[Point], rng: np.random.Generator) -> list[Point]:
        """Draw a batch that favours powers of two, as hardware does. A plain draw from many sizes seldom meets one."""
        order = rng.exponential(size=len(drawn)) / _ODD_SIZE_ODDS ** self._encoder.odd_sizes(drawn)
        costly = [self._space.is_costly(point) for point in drawn]
        return self._allowed((drawn[at] for at in np.lexsort((order, costly))), BATCH)

    def _by_ucb(self, drawn: list[Point], rng: np.random.Generator) -> list[Point]:
        """Fill a batch with the best candidate of each acquisition."""
        ranked = sorted(self._scores, key=lambda point: -self._scores[point])
        near, candidates = self._candidates(ranked, drawn, rng)
        if not candidates:
            return []
        trees, process = self._predict(candidates, rng)
        mean = (trees.mean + process.mean) / 2

        # A costly config goes last, unless it is expected to be a new best, or one of its kind leads.
        costly = np.array([self._space.is_costly(point) for point in candidates])
        costly_leads = any(self._scores.values()) and self._space.is_costly(ranked[0])
        long_shot = costly & (mean <= 1) & (not costly_leads)
        self._carried = [candidates[at] for at in np.lexsort((-mean - process.std, long_shot))[:_CARRIED_OVER]]

        elite = self._encoder.coordinates(ranked[: max(1, len(ranked) // _ELITE_ONE_IN)] or candidates[:1])
        distance = (self._encoder.coordinates(candidates)[:, None] != elite).sum(axis=2).min(axis=1)
        outside = {
            "near the best": np.arange(len(candidates)) >= len(near),
            "anywhere": np.zeros(len(candidates), bool),
            "far from the best": distance < _FAR,
        }
        exploration = _WARM_EXPLORATION if self._experience or self._estimates else 1
        chosen: list[Point] = []
        for region, tree_weight, exploration_weight in _ACQUISITIONS:
            predicted = tree_weight * (trees.mean + trees.std) + (1 - tree_weight) * process.mean
            upper_bound = predicted + exploration * exploration_weight * process.std
            goes_last = costly if region == "far from the best" else long_shot
            best_first = (candidates[at] for at in np.lexsort((-upper_bound, outside[region], goes_last)))
            for point in self._allowed((point for point in best_first if point not in chosen), 1):
                chosen.append(point)
                process.assume_tried(candidates.index(point))
        return chosen

    def _candidates(
        self, ranked: list[Point], drawn: list[Point], rng: np.random.Generator
    ) -> tuple[list[Point], list[Point]]:
        """Return the best trial's untried neighbours, and all the points worth scoring, which begin with those."""
        around = filter(None, (self._untried(self._neighbours(point)) for point in ranked[:_LEADERS_LOOKED_AT]))
        near, *others = [*itertools.islice(around, _LEADERS)] or [[]]
        starts = [near[at] for at in rng.permutation(len(near))[:_SECOND_STEPS]]
        starts += self._carried[:_CARRIED_WITH_NEIGHBOURS]
        further = [point for start in starts for point in self._neighbours(start)]
        return near, self._untried(itertools.chain(near, *others, further, self._carried, drawn))

    def _predict(self, candidates: list[Point], rng: np.random.Generator) -> tuple[Prediction, Posterior]:
        """Return each model's prediction of the candidates' scores, where the best so far has 1."""
        points = [*self._scores, *candidates]
        tried, untried = slice(len(self._scores)), slice(len(self._scores), None)
        scores = np.array(list(self._scores.values())) / (max(self._scores.values(), default=0) or 1)
        features, embedding = self._encoder.features(points), self._encoder.embedding(points)

        # The prior mean comes from a simulator, or from other workloads.
        prior = np.zeros(len(points))
        if self._estimates:
            prior, figures = prior_from_estimates(self._estimates, self._encoder, points, scores, rng)
            features = np.hstack([features, figures])
            embedding = embedding._replace(continuous=np.hstack([embedding.continuous, figures]))
        elif self._experience:
            configs, speeds, weights = zip(*((e.config, e.speed, e.weight) for e in self._experience), strict=True)
            known = self._encoder.features([self._space.point(config) for config in configs])
            prior = boosted_trees(known, np.sqrt(speeds), np.array(weights), features, rng).mean
        expected = prior[untried]
        if not scores.any():
            posterior = Posterior.without_trials(expected, embedding.rows(untried))
            return Prediction(expected, np.zeros(len(candidates))), posterior

        # Both models learn what the prior got wrong.
        residuals = scores - prior[tried]
        trees = boosted_trees(features[tried], residuals, np.ones(len(residuals)), features[untried], rng)
        posterior = self._process.predict(embedding.rows(tried), residuals, embedding.rows(untried))
        return Prediction(expected + trees.mean, trees.std), replace(posterior, mean=expected + posterior.mean)

    def _allowed(self, points: Iterable[Point], count: int) -> list[Point]:
        """The first `count` of `points` that meet the space's requirement, which is tested on no more than that."""
        return list(itertools.islice(filter(self._space.meets_requirement, points), count))

    def _untried(self, points: Iterable[Point]) -> list[Point]:
        fresh = (point for point in dict.fromkeys(points) if point not in self._scores)
        return [point for point in fresh if not self._space.is_known_to_fail(point)]


def _score(time: float | None) -> float:
    """The root of the speed. Speed itself would make all slow configs look alike, and hide the way out of them."""
    return time**-0.5 if time else 0.0
