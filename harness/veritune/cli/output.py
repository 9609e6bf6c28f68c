"""Printing. Markup is off everywhere, so that a user's text stays text."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from veritune.lang import formula
from veritune.lang.formula import is_written
from veritune.lang.text import listing
from veritune.search.space import Config, shortened
from veritune.targets.base import Built
from veritune.targets.graphs import graph_of
from veritune.workloads.workload import Workload

_LOG_WIDTH = 200  # a log has no edge to wrap at


def console(to_stderr: bool) -> Console:
    width = None if (sys.stderr if to_stderr else sys.stdout).isatty() else _LOG_WIDTH
    return Console(stderr=to_stderr, markup=False, highlight=False, emoji=False, width=width)


def complain(message: str) -> None:
    console(True).print(message, soft_wrap=True)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=1), file=sys.__stdout__)


def print_fields(out: Console, fields: Iterable[tuple[str, str]]) -> None:
    """Lines are never broken, so that paths and commands can be copied."""
    for label, value in fields:
        out.print(Text.assemble((f"  {label:<10} ", "dim"), value), soft_wrap=True)


def print_table(
    out: Console, header: Sequence[str], rows: Iterable[Sequence[str | Text]], numeric: Sequence[str] = ()
) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(name, justify="right" if name in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    out.print(table)


def print_formula(out: Console, workload: Workload, config: Config, title: str) -> None:
    """Without line numbers, so that it can be pasted into the op's file."""
    parameters = [tensor.name for tensor in workload.signature.inputs] + ["**attributes"] * bool(workload.attributes)
    out.print(f"==== {title}", style="bold")
    print(f"def program({', '.join(parameters)}):", file=out.file)
    for line in formula.body(graph_of(workload, config), workload.classes, prefix="vt."):
        print(f"    {line}", file=out.file)


def print_sources(out: Console, workload: Workload, config: Config, built: Built | None) -> None:
    if not is_written(config):
        print_formula(out, workload, config, f"formula {shortened(str(config[formula.FORMULA]))}, for {workload}")
    graph = workload.op.trace(workload).outputs
    traced = {"traced program": listing(graph)} if graph else {}
    for name, text in (traced | (built.sources if built else {})).items():
        out.print(f"==== {name}", style="bold")
        for number, line in enumerate(text.splitlines(), 1):  # faults name lines by these numbers
            print(f"{number:4}  {line}", file=out.file)
