"""`veritune check-card`."""

import json
import platform
from pathlib import Path
from typing import Any

import click

from veritune import __version__
from veritune.cli import flags
from veritune.cli.output import Reply, print_table, say
from veritune.kernels import card_check
from veritune.search.space import describe
from veritune.support import formatting, parsing
from veritune.support.files import write_atomically
from veritune.targets.ascend.card import cann
from veritune.targets.ascend.card.target import Ascend
from veritune.targets.ascend.chips.chip import find

_REPORT_VERSION = 2  # from which on an estimate has the first launch
_ONE_OF_EACH_GENERATION = ("910", "910B2")


@click.command("check-card")
@flags.device
@click.option("--shape", default="8,8732,6", show_default=True, help="The shape for the layouts of few classes.")
@click.option("--compile-only", is_flag=True, help="Only compile with CANN, which needs no card.")
@click.option("--chip", metavar="NAME", help="The chip to compile for.  [default: one of each generation]")
@click.option("--out", metavar="FILE", default="card-report.json", show_default=True, help="The report to write.")
def check_card(device: str | None, shape: str, compile_only: bool, chip: str | None, out: str) -> Reply:
    """Verify and time kernels on an Ascend card, try what the simulator assumes, and write a report to send back."""
    if compile_only:
        targets = [Ascend.without_card(find(name)) for name in ([chip] if chip else _ONE_OF_EACH_GENERATION)]
    else:
        targets = [Ascend.locate(parsing.device_ids(device), chip)]
    kernels: list[dict[str, Any]] = []
    questions: list[dict[str, Any]] = []
    report = {
        "version": _REPORT_VERSION,
        "veritune": __version__,
        "host": platform.machine(),
        "chips": [target.device for target in targets],
        "compilers": cann.compiler_versions(),
        "compile_only": compile_only,
        "kernels": kernels,
        "questions": questions,
    }

    def save() -> None:
        """After each step, so that a run which is stopped still leaves what it found."""
        write_atomically(Path(out), json.dumps(report, indent=1) + "\n")

    save()
    rows: list[tuple[str, ...]] = []
    for target in targets:
        for row in (card_check.compile_only if compile_only else card_check.compare)(target, shape):
            kernels.append(vars(row))
            save()
            rows.append((row.workload, describe(row.config), *_outcome(row, compile_only)))
    numbers = () if compile_only else ("measured", "estimated", "ratio")
    print_table(("workload", "config", "with CANN" if compile_only else "on the card", *numbers), rows, numbers)
    if not compile_only:
        rows = []
        for answer in card_check.ask(targets[0]):
            questions.append(vars(answer))
            save()
            assumed = "the same" if answer.card == answer.simulator else answer.simulator
            rows.append((answer.question, answer.cause or answer.card, assumed))
        say()
        print_table(("question", "on the card", "in the simulator"), rows)
    say(f"\nWrote {out}. Please send it to Veritune's issue tracker, whatever it says.")
    return Reply(report, 1 if any(each["cause"] for each in kernels + questions) or not kernels else 0)


def _outcome(row: card_check.Row, compile_only: bool) -> list[str]:
    if compile_only:
        return [row.cause or "compiled"]
    times = map(formatting.duration, (row.measured_us, row.estimated_us))
    return [row.cause or "passed", *times, formatting.ratio(row.measured_over_estimated)]
