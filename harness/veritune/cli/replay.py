"""`veritune replay`."""

import math
import statistics
from pathlib import Path
from typing import Any

import click
import numpy as np

from veritune.cli.output import Reply, print_fields, say
from veritune.errors import VerituneError
from veritune.search.replay import Table
from veritune.support import parsing
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers


@click.command()
@click.argument("file", metavar="TABLE")
@click.option("--objective", metavar="COLUMN", help="The column to optimise.  [default: the one that is a time]")
@click.option("--maximize/--minimize", default=None, help="Whether more or less is better.  [default: by its name]")
@click.option("--knobs", metavar="A,B,...", help="The columns that are knobs.  [default: all but results and notes]")
@click.option("--trials", default="128", metavar="N", show_default=True, help="Trials in each run.")
@click.option("--seeds", default="20", metavar="N", show_default=True, help="Runs, with the seeds 0, 1, 2...")
@click.option("--jobs", metavar="N", help="Runs at once.  [default: one per core]")
def replay(file: str, objective: str | None, maximize: bool | None, knobs: str | None, **given: Any) -> Reply:
    """Run the search against a table of measured times, and score it: the best possible time over the best found.

    TABLE is a CSV file with a column per knob and a column of times, or the JSON results of Kernel Tuner, KTT or
    any tuner that writes T4. It may be gzipped.
    """
    trials, seeds = parsing.integer(given["trials"], "trials", 1), parsing.integer(given["seeds"], "seeds", 1, 100_000)
    path, workers = Path(file), Workers(given["jobs"])
    table = Table(path, objective, maximize, knobs.split(",") if knobs else ())
    shares = np.array_split(range(seeds), min(seeds, workers.width))
    runs: list[list[int]] = []
    for found in workers.map(workers.run, [Job(table.replays, (trials, share.tolist()), math.inf) for share in shares]):
        if isinstance(found, Failure):
            raise VerituneError(f"the replay failed: {found.cause}")
        runs += found
    marks = [*(mark for mark in (16, 32, 64, 128) if mark < trials), trials]
    scores = {mark: statistics.mean(table.score(run[:mark]) for run in runs) for mark in marks}
    say(f"{path.name}: {len(table.times):,} configs; the mean score over {seeds} seeds")
    print_fields((label, text) for label, text in table.measurements.reading.items() if text)
    print_fields((f"{mark} trials", f"{score:.3f}") for mark, score in scores.items())
    return Reply({"score": scores[trials], "scores": scores, "runs": runs})
