"""`veritune replay`."""

import statistics
from functools import partial
from pathlib import Path

import click

from veritune import api
from veritune.cli import flags
from veritune.cli.output import console, print_fields, print_json
from veritune.errors import VerituneError
from veritune.search.replay import Table, replay_seeds
from veritune.support import parsing
from veritune.workers.job import Failure, Job


@click.command()
@click.argument("space", metavar="SPACE.csv.gz")
@click.option("--trials", default="128", metavar="N", show_default=True, help="Trials in each run.")
@click.option("--seeds", default="20", metavar="N", show_default=True, help="Runs, with the seeds 0, 1, 2...")
@click.option("--jobs", metavar="N", help="Runs at once.  [default: one per core]")
@flags.as_json
def replay(space: str, trials: str, seeds: str, jobs: str | None, as_json: bool) -> None:
    """Run the search against a table of measured times, and score it: the best possible time over the best found."""
    budget, count = parsing.integer(trials, "trials", 1), parsing.integer(seeds, "seeds", 1, 100_000)
    path, workers = Path(space).absolute(), api.local_workers(jobs)
    table = Table(path)
    shares = [range(first, count, workers.width) for first in range(min(count, workers.width))]
    job = partial(Job, replay_seeds, timeout=float("inf"))
    by_seed: dict[int, list[int]] = {}
    for share, found in zip(
        shares, workers.map(lambda share: workers.run(job((path, budget, share))), shares), strict=True
    ):
        if isinstance(found, Failure):
            raise VerituneError(f"the replay failed: {found.cause}")
        by_seed.update(zip(share, found, strict=True))
    runs = [by_seed[seed] for seed in range(count)]
    marks = sorted({mark for mark in (16, 32, 64, 128) if mark < budget} | {budget})
    scores = {mark: statistics.mean(table.score(run[:mark]) for run in runs) for mark in marks}
    out = console(as_json)
    out.print(f"{path.name}: {len(table.times):,} configs; the mean score over {count} seeds", soft_wrap=True)
    print_fields(out, [(f"{mark} trials", f"{score:.3f}") for mark, score in scores.items()])
    if as_json:
        print_json({"score": scores[budget], "scores": scores, "runs": runs})
