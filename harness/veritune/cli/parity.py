"""`veritune parity`."""

from pathlib import Path
from typing import Any

import click

from veritune import targets
from veritune.cli import flags
from veritune.cli.output import Reply, print_table, say
from veritune.store.results import Results
from veritune.support import parsing
from veritune.tuning.settings import read_settings
from veritune.workloads.options import LOSSES, MODELS


@click.command(
    help="Train one seeded MODEL with our kernels and with PyTorch's own loss, and compare the curves.\n\n"
    f"MODEL: {', '.join(MODELS)}."
)
@click.argument("model", default=MODELS[0])
@click.option(
    "--loss", metavar="NAME", multiple=True, help=f"{', '.join(LOSSES)}.  [default: all that the model takes]"
)
@click.option("--target", default="cpu", metavar="NAME", show_default=True, help="Where our kernels run.")
@click.option("--steps", metavar="N", help="Training steps.  [default: 100, or 5 for a head]")
@click.option("--seed", default="0", metavar="N", show_default=True, help="Seeds the model and the data.")
@click.option("--wrong-gradient", is_flag=True, help="Spoil our gradient on purpose, to see the check fail.")
@click.option("--plot", metavar="FILE", help="The chart to write.  [default: reports/parity.png in the results folder]")
@flags.results
def parity(model: str, target: str, wrong_gradient: bool, plot: str | None, **given: Any) -> Reply:
    model, target = parsing.choice(model, "model", MODELS), targets.read_name(target)
    losses = [parsing.choice(name, "loss", LOSSES) for name in given["loss"]]
    steps = None if given["steps"] is None else parsing.integer(given["steps"], "steps", 1)
    seed, folder = read_settings(seed=given["seed"]).seed, Results(given["results"]).folder

    from veritune.torch import parity as runs  # PyTorch is optional, and slow to import

    comparisons = [
        runs.compare(model, loss, target, steps, seed, wrong_gradient, folder)
        for loss in losses or runs.losses_of(model)
    ]
    path = Path(plot) if plot else folder / "reports" / "parity.png"
    runs.plot(comparisons, path)
    rows = []
    for run in comparisons:
        figures = str(len(run.ours)), f"{run.ours[0]:.5f}", f"{run.ours[-1]:.5f}", f"{run.max_difference:.1e}"
        rows.append((run.loss, *figures, "passed" if run.passed else "FAILED"))
    numbers = ("steps", "first", "last", "largest difference")
    print_table((f"{model} on {target}", *numbers, f"within {runs.TOLERANCE:g}"), rows, numbers)
    say(f"Chart: {path}")
    passed = all(run.passed for run in comparisons)
    summary = {"passed": passed, "plot": str(path), "runs": [run.to_json() for run in comparisons]}
    return Reply(summary, 0 if passed else 1)
