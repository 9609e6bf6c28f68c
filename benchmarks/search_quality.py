"""Our search beside random search and Optuna's TPE, on tables of measured times. Higher is better, and 1 is perfect."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import optuna
from matplotlib.figure import Figure

from common import ROOT, save_chart, table_header, table_row
from veritune.search.replay import Table
from veritune.search.space import Knob, Space
from veritune.search.strategy import Search
from veritune.workers.local import usable_cores

TRIALS = 128
OWN_TABLES = sorted((ROOT / "benchmarks" / "spaces").glob("*.csv"))


def random_search(table: Table, trials: int, seed: int) -> list[int]:
    return np.random.default_rng(seed).permutation(len(table.times))[:trials].tolist()


def tpe(table: Table, trials: int, seed: int) -> list[int]:
    """TPE knows no constraints, so each suggestion goes to the nearest config that is in the table and untried."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    knobs = table.space.knobs
    ranks = np.array(
        [[knob.values.index(value) for knob, value in zip(knobs, point, strict=True)] for point in table.space.rows]
    )
    widths = np.maximum(ranks.max(axis=0), 1)
    axes = {knob.name: optuna.distributions.IntDistribution(0, len(knob.values) - 1) for knob in knobs}
    sampler, tried = optuna.samplers.TPESampler(seed=seed), list[int]()
    study = optuna.create_study(direction="maximize", sampler=sampler)
    while len(tried) < min(trials, len(ranks)):
        asked = study.ask(axes)
        distances = (np.abs(ranks - [asked.params[name] for name in axes]) / widths).sum(axis=1)
        distances[tried] = np.inf
        tried.append(int(distances.argmin()))
        study.tell(asked, state=optuna.trial.TrialState.FAIL)  # it learns from the config that really ran
        params, seconds = dict(zip(axes, ranks[tried[-1]].tolist(), strict=True)), table.times[tried[-1]]
        study.add_trial(
            optuna.trial.create_trial(params=params, distributions=axes, value=1 / seconds if seconds else 0)
        )
    return tried


SEARCHES = {"Veritune": Table.replay, "Optuna TPE": tpe, "random": random_search}


def curve(name: str, path: Path, seeds: int) -> np.ndarray:
    """The mean score after each trial."""
    table = Table(path)
    runs = [SEARCHES[name](table, TRIALS, seed) for seed in range(seeds)]
    return np.array([[table.score(run[:count]) for count in range(1, TRIALS + 1)] for run in runs]).mean(axis=0)


def model_seconds_in_a_huge_space() -> float:
    space = Space([Knob(f"k{number}", tuple(range(1, 11))) for number in range(9)])
    search, start = Search(space, 0), time.perf_counter()
    for batch in search.batches(64):
        for config in batch:
            search.tell(config, 1 + sum((int(value) - 4) ** 2 for value in config.values()))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path, help="tables to average, beside our own")
    parser.add_argument("--seeds", type=int, default=20)
    args = parser.parse_args()
    groups = ({f"the mean of {len(args.tables)} GPU spaces": args.tables} if args.tables else {}) | {
        p.stem: [p] for p in OWN_TABLES
    }
    figure = Figure((4 * len(groups), 3.4), layout="constrained")
    table_header("space", "search", "16 trials", "32", "64", "128")
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        pending = {
            (name, path): pool.submit(curve, name, path, args.seeds)
            for paths in groups.values()
            for path in paths
            for name in SEARCHES
        }
        for panel, (group, paths) in zip(
            figure.subplots(1, len(groups), squeeze=False)[0], groups.items(), strict=True
        ):
            for name in SEARCHES:
                scores = np.mean([pending[name, path].result() for path in paths], axis=0)
                table_row(group, name, *(f"{scores[count - 1]:.3f}" for count in (16, 32, 64, 128)))
                panel.plot(range(1, TRIALS + 1), scores, label=name)
            panel.set(title=group, xlabel="trials", ylim=(0.6, 1.005))
            panel.grid(alpha=0.3)
    figure.axes[0].set_ylabel("best possible time / best found")
    figure.axes[0].legend()
    save_chart(figure, "search.png")
    print(f"Choosing 64 trials among 10^9 points takes {model_seconds_in_a_huge_space():.1f} s")


if __name__ == "__main__":
    main()
