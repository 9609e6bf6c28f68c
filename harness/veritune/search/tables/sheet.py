"""A table as its file has it: named columns of text. This is also where CSV is read."""

import csv
import io
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from veritune.errors import InputError
from veritune.search.tables.cells import is_number

_SEPARATORS = "\t;|,"  # the comma is last, so that it loses a tie where it is the decimal mark


class SheetRow(NamedTuple):
    place: str  # the file and line, for messages
    cells: dict[str, str]


@dataclass
class Sheet:
    """`knobs`, `objective` and other `results` are set where the file itself says which columns those are.

    A tuner's log has no rows of totals, and may have a config more than once.
    """

    path: Path
    names: list[str]
    rows: list[SheetRow]
    knobs: list[str] = field(default_factory=list)
    objective: str | None = None
    results: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    is_log: bool = False

    def column(self, name: str) -> list[str]:
        return [row.cells[name] for row in self.rows]


def read_csv(path: Path, text: str) -> Sheet:
    separator = max(_SEPARATORS, key=lambda mark: sum(mark in line for line in text.splitlines()))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    lines = [(line, cells) for line, cells in lines if any(cells)]
    if not lines:
        raise InputError(f"{path} is empty")

    # Titles above the header fill fewer cells than it does. It may itself leave one out, above a column of row numbers.
    filled = [sum(map(bool, cells)) for _, cells in lines]
    enough = max(2, statistics.mode(filled) - 1)
    start = next((at for at, count in enumerate(filled) if count >= enough), None)
    if start is None:
        raise InputError(f"{path} needs a column per knob and one of times, separated by commas, semicolons or tabs")
    (header_line, header), *body = lines[start:]
    names = list(filter(None, header))
    if number := next(filter(is_number, names), None):
        raise InputError(f"{path}:{header_line}: expected a header that names the columns, but found {number}")
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"{path}:{header_line}: two columns are named {repeated!r}")

    if len(body) > 1 and _holds_units(body[0][1], body[1][1]):
        del body[0]
    width = header.index(names[-1]) + 1
    rows = []
    for line, cells in body:
        is_remark = not any(cells[1:]) and (cells[0].startswith("#") or (len(names) > 2 and " " in cells[0]))
        if is_remark or cells == header:
            continue
        if len(cells) < width or any(cells[width:]):
            raise InputError(f"{path}:{line}: {len(cells)} fields, where the header has {width}")
        rows.append(SheetRow(f"{path}:{line}", dict(zip(header, cells, strict=False))))
    return Sheet(path, names, rows)


def _holds_units(cells: list[str], next_cells: list[str]) -> bool:
    """Whether a line under the header gives units: it has no number at all, where the next has several."""
    return not any(map(is_number, cells)) and sum(map(is_number, next_cells)) > 1 and bool({"", "-"} & {*cells[:-1]})
