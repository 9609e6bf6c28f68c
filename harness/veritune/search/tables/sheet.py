"""A table as its file has it: named columns of text."""

import csv
import gzip
import io
import json
import statistics
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from veritune.errors import InputError
from veritune.search.tables.cells import is_number

_SEPARATORS = "\t;|,"  # the comma is last, so that it loses a tie where it is the decimal mark
_KERNEL_TUNER_FAILURE = 1e20  # the time that its early releases give a failed config


class Row(NamedTuple):
    place: str  # the file and line, for messages
    cells: dict[str, str]


@dataclass
class Sheet:
    """`knobs` and `objective` are set where the file itself says which columns those are."""

    path: Path
    names: list[str]
    rows: list[Row]
    knobs: list[str] = field(default_factory=list)
    objective: str | None = None

    def column(self, name: str) -> list[str]:
        return [row.cells[name] for row in self.rows]


def read_sheet(path: Path) -> Sheet:
    try:
        data = path.read_bytes()
        text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        sheet = _kernel_tuner_cache(path, text) if text.lstrip().startswith("{") else _csv(path, text)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV in UTF-8") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if not sheet.rows:
        raise InputError(f"{path} has no configs")
    return sheet


def _csv(path: Path, text: str) -> Sheet:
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
        rows.append(Row(f"{path}:{line}", {name: cell for name, cell in zip(header, cells, strict=False) if name}))
    return Sheet(path, names, rows)


def _holds_units(cells: list[str], next_cells: list[str]) -> bool:
    """Whether a line under the header gives units: it has no number at all, where the next has several."""
    return not any(map(is_number, cells)) and sum(map(is_number, next_cells)) > 1 and bool({"", "-"} & {*cells[:-1]})


def _kernel_tuner_cache(path: Path, text: str) -> Sheet:
    text = text.rstrip()
    if text.endswith(","):  # a run that is under way, or was stopped, leaves the file open
        text = text.removesuffix(",") + "}}"
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    knobs, cache = document.get("tune_params_keys"), document.get("cache")
    if not isinstance(knobs, list) or not isinstance(cache, dict):
        raise InputError(f"{path} is not a Kernel Tuner cache file: it needs 'tune_params_keys' and 'cache'")
    knobs = list(map(str, knobs))
    for key, entry in cache.items():
        if not isinstance(entry, dict) or not entry.keys() >= set(knobs):
            raise InputError(f"{path}: the entry {key!r} does not give every one of 'tune_params_keys'")

    scalars = (name for entry in cache.values() for name, value in entry.items() if not isinstance(value, list))
    names = list(dict.fromkeys([*knobs, *scalars]))
    rows = []
    for key, entry in cache.items():
        time = entry.get("time")
        failed = (
            "__error__" in entry or (isinstance(time, str) and not is_number(time)) or time == _KERNEL_TUNER_FAILURE
        )
        cells = {name: "" if failed and name not in knobs else str(entry.get(name, "")) for name in names}
        rows.append(Row(f"{path}: the entry {key!r}", cells))
    objective = document.get("objective", "time")
    if isinstance(objective, list):
        objective = objective[0] if len(objective) == 1 else None
    return Sheet(path, names, rows, knobs, objective and str(objective))
