"""`veritune parity`."""

from pathlib import Path

import click

from veritune import targets
from veritune.cli import flags
from veritune.cli.output import console, print_json, print_table
from veritune.store.results import Results
from veritune.support import parsing
from veritune.workloads.parity_options import LOSSES, MODELS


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
@flags.as_json
def parity(
    model: str,
    loss: tuple[str, ...],
    target: str,
    steps: str | None,
    seed: str,
    wrong_gradient: bool,
    plot: str | None,
    results: str | None,
    as_json: bool,
) -> int:
    model, target, folder = parsing.choice(model, "model", MODELS), targets.read_name(target), Results(results).folder
    losses = [parsing.choice(name, "loss", LOSSES) for name in loss]
    count = None if steps is None else parsing.integer(steps, "steps", 1)
    number = parsing.integer(seed, "the seed", 0, 2**63)

    from veritune.torch import parity as runs  # PyTorch is optional, and slow to import

    comparisons = [
        runs.compare(model, name, target, count, number, wrong_gradient, folder)
        for name in losses or runs.losses_of(model)
    ]
    path = Path(plot) if plot else folder / "reports" / "parity.png"
    runs.plot(comparisons, path)
    rows = [
        (
            c.loss,
            str(len(c.ours)),
            f"{c.ours[0]:.5f}",
            f"{c.ours[-1]:.5f}",
            f"{c.max_difference:.1e}",
            "passed" if c.passed else "FAILED",
        )
        for c in comparisons
    ]
    out, numbers = console(as_json), ("steps", "first", "last", "largest difference")
    print_table(out, (f"{model} on {target}", *numbers, f"within {runs.TOLERANCE:g}"), rows, numbers)
    out.print(f"Chart: {path}", soft_wrap=True)
    passed = all(comparison.passed for comparison in comparisons)
    if as_json:
        print_json({"passed": passed, "plot": str(path), "runs": [comparison.to_json() for comparison in comparisons]})
    return 0 if passed else 1
