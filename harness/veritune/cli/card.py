"""`veritune check-card`."""

import click

from veritune import api
from veritune.cli import flags
from veritune.cli.output import console, print_json, print_table
from veritune.kernels import card_check
from veritune.search.space import describe
from veritune.support import formatting


@click.command("check-card")
@flags.device
@click.option("--shape", default="8,8732,6", show_default=True, help="The shape to check at.")
@flags.as_json
def check_card(device: str | None, shape: str, as_json: bool) -> int:
    """Verify kernels on an Ascend card, and set its measured times beside the simulator's estimates."""
    rows = list(card_check.compare(api.select_target("ascend", device), shape))
    table = [
        (
            row.workload,
            describe(row.config),
            row.cause or "passed",
            formatting.duration(row.measured_us),
            formatting.duration(row.estimated_us),
            formatting.ratio(row.measured_over_estimated),
        )
        for row in rows
    ]
    numbers = ("measured", "estimated", "ratio")
    print_table(console(as_json), ("workload", "config", "on the card", *numbers), table, numbers)
    if as_json:
        print_json({"kernels": [vars(row) for row in rows]})
    return 1 if any(row.cause for row in rows) or not rows else 0
