"""What the text of a table's cells means."""

import math
import re
from collections.abc import Sequence

from veritune.search.knob import Setting

_FAILED = re.compile(r"|-+|\u2014|#?n/?a|nan|null|none|inf(inity)?|fail(ed)?|error|timeout|\w+config", re.IGNORECASE)
_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([, '\u00a0\u202f][0-9]{3})+(\.[0-9]*)?")
_SWAP_MARKS = str.maketrans(",.", ".,")


def means_failure(text: str) -> bool:
    return bool(_FAILED.fullmatch(text))


def number(text: str, decimal_mark: str) -> float | None:
    if decimal_mark == ",":
        text = text.translate(_SWAP_MARKS)
    if _GROUPED.fullmatch(text):
        text = re.sub(r"[^0-9.+-]", "", text)
    return float(text) if _PLAIN.fullmatch(text) and math.isfinite(float(text)) else None


def is_number(text: str) -> bool:
    return number(text, ".") is not None or number(text, ",") is not None


def decimal_marks(column: Sequence[str]) -> list[str]:
    """The marks under which every number of `column` can be read. With no comma in sight, a point is a point."""
    return _marks_that_fit(column) if any("," in text and is_number(text) for text in column) else ["."]


def _marks_that_fit(column: Sequence[str]) -> list[str]:
    numbers = list(filter(is_number, set(column)))
    return [mark for mark in ".," if all(number(text, mark) is not None for text in numbers)]


def settings(column: Sequence[str], usual_mark: str) -> list[Setting]:
    """Read a knob's values as numbers where they are numbers. Different texts stay different, but for `8` and `8.0`."""
    mark = usual_mark if usual_mark in _marks_that_fit(column) else [*decimal_marks(column), "."][0]
    meanings = {text: text if (value := number(text, mark)) is None else value for text in set(column)}
    if len(set(meanings.values())) < len({text.removesuffix(".0") for text in meanings}):
        return list(column)  # such as the pairs "1,2" and "1,20", or the versions "3.1" and "3.10"
    return [meanings[text] for text in column]
