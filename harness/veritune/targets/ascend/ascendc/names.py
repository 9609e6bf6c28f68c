"""The names and comments of a printed kernel, which come from the user's tensors and lines."""

import linecache
import re
from collections.abc import Hashable
from functools import partial
from pathlib import Path

from veritune.lang.tracing import Origin

WIDTH = 120


class Names:
    """Gives each thing an identifier of its own, with a number if its words have been taken."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}

    def of(self, thing: Hashable, wanted: str) -> str:
        if thing not in self._given:
            taken = set(self._given.values())
            options = [wanted, *(f"{wanted}{number}" for number in range(2, len(taken) + 3))]
            self._given[thing] = next(name for name in options if name not in taken)
        return self._given[thing]


def pascal_case(text: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", text))


def camel_case(text: str) -> str:
    name = pascal_case(text)
    return name[0].lower() + name[1:] if name[:1].isalpha() else f"t{name}"


def snake_case(name: str) -> str:
    """As CANN derives a kernel's name from its operator's."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def assigned_by(origin: Origin | str) -> str:
    """The variable that the user's line assigns, if it does."""
    line = "" if isinstance(origin, str) else linecache.getline(origin.file, origin.line)
    found = re.match(r"\s*(\w+)\s*[-+*/]?=(?!=)(?!\s*lambda)", line, re.ASCII)
    return found[1] if found else ""


def subject_of(origin: Origin | str) -> str:
    """What a step works towards: the input that it reads, or that variable."""
    is_reading = isinstance(origin, str) and origin.startswith("reading ")
    return str(origin).removeprefix("reading ") if is_reading else assigned_by(origin)


def described(origin: Origin | str, with_text: bool) -> str:
    if isinstance(origin, str):
        return f"{origin[0].upper()}{origin[1:]}."
    place = f"{Path(origin.file).name}:{origin.line}"
    return f"{place}: {linecache.getline(origin.file, origin.line)}" if with_text else f"{place}, continued"


def comment(text: str) -> str:
    """One line of comment. A backslash, or its trigraph, would join the next line to it."""
    return "// " + " ".join(text.replace("\\", "/").replace("??/", "?/").split())


def wrapped(source: str) -> str:
    """Break each line that is too long: code after its outermost comma if it can, and a comment at any space."""
    lines = []
    for line in source.split("\n"):
        lead = re.split(r"[^ /]", line, maxsplit=1)[0]
        while len(line) > WIDTH:
            spaces = [at for at in range(WIDTH // 3, WIDTH + 1) if line[at] == " "] or [WIDTH]
            at = spaces[-1] if "//" in lead else max(spaces, key=partial(_break_rank, line))
            lines.append(line[:at])
            line = f"{lead}    {line[at:].lstrip()}"
        lines.append(line)
    return "\n".join(lines)


def _break_rank(line: str, at: int) -> tuple[bool, int, int]:
    depth = sum(map(line[:at].count, "([{")) - sum(map(line[:at].count, ")]}"))
    return line[:at].endswith((",", "||", "{")), -depth, at
