"""What ranking before building gains: the search with and without the kernels' features, beside random search.

Each starts from the first default, keeps to the explicit layouts and the written formula, and is scored by `total_us`.
Kernels are simulated but not checked. The workloads run in order, and each learns from the one before it.
"""

import argparse
import statistics
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from benchmarks.common import ROOT, table_header, table_row
from benchmarks.search.ranking_job import simulate
from veritune import targets
from veritune.search.ranking import Experience
from veritune.search.space import Point, Space
from veritune.search.strategy import Search
from veritune.targets.base import Target
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

CASES: list[tuple[str, dict[str, Any]]] = [
    (f"{ROOT}/examples/rms_norm.py:rms_norm", {"shape": (200, 1280)}),
    ("softmax_xent", {"shape": (1500, 100), "labels": "index"}),
    ("kl_div_grad", {"shape": (3000, 21)}),
    ("sigmoid_focal_loss", {"shape": (2000, 40)}),
]
RANDOM_TRIALS = 200


def compare(target: Target, workload: Workload, trials: int, seeds: int, past: list[Experience]) -> list[Experience]:
    """Print a row of the table, and return the trials that the next workload may learn from."""
    space = target.space(workload)

    @cache
    def total_us(point: Point) -> float | None:
        config = space.config(point)
        if space.is_costly(point):
            return None
        found = Workers().run(
            Job(simulate, (target, workload, config), 120, target.build_job(workload, config).preload)
        )
        assert not isinstance(found, Failure), (config, found)
        return found

    def searched(space: Space, seed: int, experience: list[Experience]) -> list[Point]:
        search, tried = Search(space, seed, space.defaults[:1], experience), []
        for batch in search.batches(trials):
            for config in batch:
                tried.append(space.point(config))
                search.tell(config, total_us(tried[-1]))
        return tried

    def best(points: list[Point]) -> float:
        return min(filter(None, map(total_us, [space.point(space.defaults[0]), *points])))

    drawn = space.without_requirement().sample(np.random.default_rng(0), 100 * RANDOM_TRIALS)
    explicit = (point for point in drawn if not space.is_costly(point) and space.meets_requirement(point))
    at_random = [point for point, _ in zip(explicit, range(RANDOM_TRIALS), strict=False)]
    cells = [f"{best(at_random[:count]):.2f}" for count in (0, trials, RANDOM_TRIALS)]
    for variant, experience in ((replace(space, features=None), []), (space, []), (space, past)):
        runs = [searched(variant, seed, experience) for seed in range(seeds)]
        means = (statistics.mean(best(run[:count]) for run in runs) for count in (trials // 4, trials))
        cells.append(" / ".join(f"{mean:.2f}" for mean in means))
    table_row(workload, *cells)
    assert space.features
    times = {point: time for point in runs[0] if (time := total_us(point))}
    return [
        Experience(space.config(point), best(runs[0]) / time, 1, time, space.features(space.config(point)))
        for point, time in times.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chip", default="910B2")
    for name, default in (("--cases", len(CASES)), ("--trials", 48), ("--seeds", 3)):
        parser.add_argument(name, type=int, default=default)
    args = parser.parse_args()
    marks = f"{args.trials // 4} / {args.trials} trials"
    searches = (f"{name}, {marks}" for name in ("Knobs only", "With features", "And the op before"))
    table_header("Workload", "Default, us", f"Random, {args.trials}", f"Random, {RANDOM_TRIALS}", *searches)
    target, past = targets.select("ascend-sim", chip=args.chip), list[Experience]()
    for op, options in CASES[: args.cases]:
        past = compare(target, Workload.create(op, **options), args.trials, args.seeds, past)


if __name__ == "__main__":
    main()
