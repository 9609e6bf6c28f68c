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
from veritune.search.tables.measurements import Measurements
from veritune.support import parsing
from veritune.workers.job import Failure, Job


@click.command()
@click.argument("file", metavar="TABLE")
@click.option("--objective", metavar="COLUMN", help="The column to optimise.  [default: the one that is a time]")
@click.option("--maximize/--minimize", default=None, help="Whether more or less is better.  [default: by its name]")
@click.option("--knobs", metavar="A,B,...", help="The columns that are knobs.  [default: all but results and notes]")
@click.option("--trials", default="128", metavar="N", show_default=True, help="Trials in each run.")
@click.option("--seeds", default="20", metavar="N", show_default=True, help="Runs, with the seeds 0, 1, 2...")
@click.option("--jobs", metavar="N", help="Runs at once.  [default: one per core]")
@flags.as_json
def replay(
    file: str,
    objective: str | None,
    maximize: bool | None,
    knobs: str | None,
    trials: str,
    seeds: str,
    jobs: str | None,
    as_json: bool,
) -> None:
    """Run the search against a table of measured times, and score it: the best possible time over the best found.

    TABLE is a CSV file with a column per knob and a column of times, or the JSON results of Kernel Tuner, KTT or
    any tuner that writes T4. It may be gzipped.
    """
    budget, count = parsing.integer(trials, "trials", 1), parsing.integer(seeds, "seeds", 1, 100_000)
    path, workers = Path(file), api.local_workers(jobs)
    table = Table(path, objective, maximize, knobs.split(",") if knobs else ())
    shares = [range(first, count, workers.width) for first in range(min(count, workers.width))]
    job = partial(Job, replay_seeds, timeout=float("inf"))
    by_seed: dict[int, list[int]] = {}
    for share, found in zip(
        shares, workers.map(lambda share: workers.run(job((table, budget, share))), shares), strict=True
    ):
        if isinstance(found, Failure):
            raise VerituneError(f"the replay failed: {found.cause}")
        by_seed.update(zip(share, found, strict=True))
    runs = [by_seed[seed] for seed in range(count)]
    marks = sorted({mark for mark in (16, 32, 64, 128) if mark < budget} | {budget})
    scores = {mark: statistics.mean(table.score(run[:mark]) for run in runs) for mark in marks}
    out = console(as_json)
    out.print(f"{path.name}: {len(table.times):,} configs; the mean score over {count} seeds", soft_wrap=True)
    print_fields(out, _how_it_was_read(table.measurements))
    print_fields(out, [(f"{mark} trials", f"{score:.3f}") for mark, score in scores.items()])
    if as_json:
        print_json({"score": scores[budget], "scores": scores, "runs": runs})


def _how_it_was_read(read: Measurements) -> list[tuple[str, str]]:
    best = min(filter(None, read.costs))
    goal = f"the highest is {1 / best:g}" if read.maximize else f"the lowest is {best:g}"
    fields = [
        ("objective", f"{read.objective}: {goal}{read.unit and ' '}{read.unit}, and {read.costs.count(None):,} failed"),
        ("knobs", ", ".join(read.knobs)),
        ("ignored", ", ".join(read.ignored_columns)),
        ("totals", ", ".join(f"{place} is left out" for place in read.ignored_rows)),
    ]
    return [(label, text) for label, text in fields if text]
