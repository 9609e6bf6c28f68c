"""Open a table, and decide which of its columns are knobs, which is the objective, and which rows are configs."""

import csv
import gzip
import math
import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from veritune.errors import InputError
from veritune.search.knob import Point
from veritune.search.tables import cells
from veritune.search.tables.json_results import read_json
from veritune.search.tables.sheet import Sheet, read_csv
from veritune.support import parsing

# A CSV file may start with a bracket too, as in "[run 3]".
_JSON = re.compile(r'\s*(\{|\[\s*([\[\]{"]|[-\d.]+\s*[,\]]\s*(?=[-\d]|\Z)))')
# These are matched against the words of a column's name.
_TIME = re.compile(r"\b((run)?times?|latency|duration|elapsed|cycles|cost|sec|seconds|[mnu\u00b5\u03bc]s)\b|^t$| s$")
_RATE = re.compile(r"\b([kmgt]?flops?|[kmgt]bps|per (s|sec|second)|throughput|bandwidth|speed(up)?|fps)\b")
_ASIDE = re.compile(
    r"\b(compil(e|ation)|build|verification|benchmark|strategy|framework) (time|[mnu]?s|seconds)\b"
    r"|\b(std|stddev|stdev|timestamp|stamp|date|notes?|comments?|remarks?|status|error|id|unnamed)\b|^(index|trial|)$"
)
_TOTAL = re.compile(r"((grand|sub) ?)?totals?:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(sum|mean|average|avg|median|min(imum)?|max(imum)?|best|count|std):?", re.IGNORECASE)
_COST_RANGE = 1e300  # a cost and its reciprocal are both finite
_FEW_ROWS = 8  # so few that a knob can differ in most of them, and a time can be the sum of the others, by chance


@dataclass(frozen=True)
class Measurements:
    """`costs` are the objective, inverted if it is maximised, and None for a failed config."""

    knobs: list[str]
    points: list[Point]
    costs: list[float | None]
    reading: dict[str, str]  # how the table was read, for the user to check


def read(
    path: Path, objective: str | None = None, maximize: bool | None = None, knobs: Sequence[str] = ()
) -> Measurements:
    """Whatever is left out is taken from the file, or the file is refused."""
    whole = _open(path)
    objective = _objective(whole, objective)
    unit = whole.units.get(objective, "")
    maximize = _is_maximised(objective, unit) if maximize is None else maximize
    summaries = _summary_rows(whole, objective)
    sheet = replace(whole, rows=[row for at, row in enumerate(whole.rows) if at not in summaries])
    mark = _decimal_mark(sheet, objective)
    costs = _costs(sheet, objective, maximize, mark)

    named = [parsing.choice(name, "column", sheet.names) for name in knobs]
    chosen = list(dict.fromkeys(named)) or sheet.knobs or _knob_columns(sheet, objective)
    if objective in chosen:
        raise InputError(f"{path}: {objective!r} cannot be both a knob and the objective")
    columns = {name: cells.settings(sheet.column(name), mark) for name in chosen}
    varying = [name for name in chosen if len(set(columns[name])) > 1] or chosen
    first: dict[Point, int] = {}
    for at, point in enumerate(zip(*(columns[name] for name in varying), strict=True)):
        if point in first and (named or not sheet.is_log):
            earlier = sheet.rows[first[point]].place
            raise InputError(
                f"{sheet.rows[at].place}: repeats the config of {earlier}; the knobs are {', '.join(varying)}"
            )
        first.setdefault(point, at)  # a search may come back to a config
    costs = [costs[at] for at in first.values()]
    if not any(costs):
        raise InputError(f"{path} needs a column per knob, and a column with at least one measured time")
    best = min(filter(None, costs))
    goal = f"the highest is {1 / best:g} {unit}" if maximize else f"the lowest is {best:g} {unit}"
    reading = {
        "objective": f"{objective}: {goal.rstrip()}, and {costs.count(None):,} failed",
        "knobs": ", ".join(varying),
        "ignored": ", ".join(name for name in sheet.names if name not in (*varying, objective)),
        "totals": ", ".join(f"{whole.rows[at].place} is left out" for at in sorted(summaries)),
    }
    return Measurements(varying, list(first), costs, reading)


def _open(path: Path) -> Sheet:
    try:
        data = path.read_bytes()
        text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig")
        text = unicodedata.normalize("NFC", text)  # an accent can be saved in two ways
        if "\0" in text:
            raise UnicodeError
        sheet = read_json(path, text) if _JSON.match(text) else read_csv(path, text)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV in UTF-8") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if not sheet.rows:
        raise InputError(f"{path} has no configs")
    return sheet


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).replace("/", " per ")
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _is_rate(name: str) -> bool:
    return bool(_RATE.search(_words(name))) and not _TIME.search(_words(name).partition(" per ")[0])


def _is_time(name: str) -> bool:
    return bool(_TIME.search(_words(name))) and not _is_rate(name)


def _objective(sheet: Sheet, named: str | None) -> str:
    if named := named or sheet.objective:
        return parsing.choice(named, "column", sheet.names)
    measures = [name for name in sheet.names if not _ASIDE.search(_words(name))]
    found = list(filter(_is_time, measures)) or list(filter(_is_rate, measures))
    if len(found) > 1:  # a knob can have a name like `time_tile`, but it has few values
        found = [name for name in found if _varies_like_a_result(sheet, name)] or found
    if len(found) != 1:
        raise InputError(
            f"{sheet.path}: cannot tell which of the columns {', '.join(map(repr, found or sheet.names))} "
            "to optimise: name it with --objective, and check that the first row is a header"
        )
    return found[0]


def _varies_like_a_result(sheet: Sheet, name: str) -> bool:
    filled = list(filter(None, sheet.column(name)))
    return len(set(filled)) > max(_FEW_ROWS, len(filled) / 2)


def _is_maximised(objective: str, unit: str) -> bool:
    for name in (unit, objective):
        if _is_rate(name) or _is_time(name) or name == "s":
            return _is_rate(name)
    raise InputError(f"cannot tell whether more or less of {objective!r} is better: add --maximize or --minimize")


def _summary_rows(sheet: Sheet, objective: str) -> set[int]:
    """Find the rows of totals and averages. Words such as `sum` and `max` can be a knob's values too."""
    names = [name for name in sheet.names if name != objective and not _ASIDE.search(_words(name))]
    if sheet.is_log or not names:
        return set()
    numeric = {name for name in names if _is_numbers_and_labels(sheet.column(name))}
    found = set()
    for at, row in enumerate(sheet.rows):
        filled = [name for name in names if row.cells[name]]
        labelled = [name for name in filled if _is_label(row.cells[name])]
        alone = labelled and len(filled) == 1 < len(names)
        says_total = any(_TOTAL.fullmatch(row.cells[name]) for name in labelled) and at == len(sheet.rows) - 1
        if not filled or alone or says_total or numeric & set(labelled):
            found.add(at)

    column = [text for at, text in enumerate(sheet.column(objective)) if at not in found]
    mark = [*cells.decimal_marks(column), "."][0]
    values = [cells.number(text, mark) or 0 for text in column]
    last = max(set(range(len(sheet.rows))) - found, default=0)
    if sum(map(bool, values)) > _FEW_ROWS and math.isclose(values[-1], sum(values[:-1]), rel_tol=1e-3):
        found.add(last)
    elif len(column) > 2:
        for name in names:
            if not sheet.rows[last].cells[name] and all(row.cells[name] for row in sheet.rows[:last]):
                raise InputError(f"{sheet.rows[last].place}: {name!r} is empty; if this row is no config, delete it")
    return found


def _is_numbers_and_labels(column: Sequence[str]) -> bool:
    texts = [text for text in column if text and not cells.is_number(text)]
    return len(texts) == len(set(texts)) < len(column) and all(map(_is_label, texts))


def _is_label(text: str) -> bool:
    return bool(_TOTAL.fullmatch(text) or _STATISTIC.fullmatch(text))


def _decimal_mark(sheet: Sheet, objective: str) -> str:
    marks = cells.decimal_marks(sheet.column(objective))
    if len(marks) != 1:
        row = next(row for row in sheet.rows if "," in row.cells[objective])
        raise InputError(
            f"{row.place}: cannot tell whether the comma in {row.cells[objective]} is a decimal mark: "
            "write the column with decimal points and no thousands separators"
        )
    return marks[0]


def _costs(sheet: Sheet, objective: str, maximize: bool, mark: str) -> list[float | None]:
    costs: list[float | None] = []
    for row in sheet.rows:
        text = row.cells[objective]
        value = cells.number(text, mark)
        if cells.means_failure(text) or (maximize and value == 0):
            costs.append(None)
        elif value is None or not 1 / _COST_RANGE <= value <= _COST_RANGE:
            raise InputError(
                f"{row.place}: {objective} must be a positive number, or empty for a failure, not {text!r}"
            )
        else:
            costs.append(1 / value if maximize else value)
    return costs


def _knob_columns(sheet: Sheet, objective: str) -> list[str]:
    """Leave out other results, notes and row numbers. As knobs, they would show the search what it has not tried."""

    def distinct(names: Sequence[str]) -> int:
        return len(set(zip(*map(sheet.column, names), strict=True)))

    knobs = [name for name in sheet.names if name not in (objective, *sheet.results)]
    configs = distinct(knobs) if sheet.is_log else len(sheet.rows)
    by_name = [name for name in knobs if _is_time(name) or _is_rate(name) or _ASIDE.search(_words(name))]
    by_variety = [name for name in knobs if _varies_like_a_result(sheet, name)]
    for name in dict.fromkeys(by_name + by_variety[::-1]):
        others = [other for other in knobs if other != name]
        if distinct(others) == configs or (name in by_name and name in by_variety):
            knobs = others
    return knobs
