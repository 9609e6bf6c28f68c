"""Printing. Markup is off everywhere, so that a user's text stays text."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from veritune.lang import formula
from veritune.lang.text import listing
from veritune.search.space import Config, shortened
from veritune.targets.base import Built
from veritune.targets.graphs import graph_of
from veritune.workloads.workload import Workload

STOPPED = 130  # the exit status after Ctrl-C
_LOG_WIDTH = 200  # a log has no edge to wrap at
Fields = list[tuple[str, str]]  # labels and their values


class Reply(NamedTuple):
    """What a command returns, once it has printed for people: the object for --json, and the exit status."""

    json: Any
    status: int = 0


def console(to_stderr: bool = False) -> Console:
    width = None if (sys.stderr if to_stderr else sys.stdout).isatty() else _LOG_WIDTH
    return Console(stderr=to_stderr, markup=False, highlight=False, emoji=False, width=width)


def say(text: str | Text = "", style: str | None = None) -> None:
    """Lines are never broken, so that paths and commands can be copied."""
    console().print(text, style=style, soft_wrap=True)


def complain(message: str) -> None:
    console(to_stderr=True).print(message, soft_wrap=True)


def under(label: str, lines: Iterable[str]) -> Fields:
    """Fields of which only the first shows the label."""
    return [("" if number else label, line) for number, line in enumerate(lines)]


def print_fields(fields: Iterable[tuple[str, str]]) -> None:
    for label, value in fields:
        say(Text.assemble((f"  {label:<10} ", "dim"), value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str | Text]], numeric: Sequence[str] = ()) -> None:
    columns = [Column(name, justify="right" if name in numeric else "left", overflow="fold") for name in header]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*row)
    console().print(table)


def print_formula(workload: Workload, config: Config, title: str) -> None:
    """Without line numbers, so that it can be pasted into the op's file."""
    parameters = [tensor.name for tensor in workload.signature.inputs] + ["**attributes"] * bool(workload.attributes)
    say(f"==== {title}", "bold")
    print(f"def program({', '.join(parameters)}):")
    for line in formula.body(graph_of(workload, config), workload.classes, prefix="vt."):
        print(f"    {line}")


def print_sources(workload: Workload, config: Config, built: Built | None) -> None:
    if not formula.is_written(config):
        print_formula(workload, config, f"formula {shortened(str(config[formula.FORMULA]))}, for {workload}")
    graph = workload.op.trace(workload).outputs
    traced = {"traced program": listing(graph)} if graph else {}
    for name, text in (traced | (built.sources if built else {})).items():
        say(f"==== {name}", "bold")
        for number, line in enumerate(text.splitlines(), 1):  # faults name lines by these numbers
            print(f"{number:4}  {line}")
