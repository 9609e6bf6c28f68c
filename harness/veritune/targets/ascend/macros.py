"""The macros of a user's CCE file, as knobs. A macro's value is a number, so it can never become code."""

import difflib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from veritune.errors import InputError
from veritune.search.space import Config, Setting, Space
from veritune.support import parsing
from veritune.targets.ascend.cce import FIRST_LINE, blank, without_comments
from veritune.workloads.kernel_file import KernelFile
from veritune.workloads.options import read_block_dim

BLOCK_DIM = "block_dim"


@dataclass
class MacroSpace(Space):
    """The search draws from the knobs, but a config may set any macro of the file to any number."""

    file: KernelFile = field(kw_only=True)

    def check(self, given: Mapping[str, object]) -> Config:
        config: Config = {BLOCK_DIM: self.file.block_dim} if self.file.block_dim else {}
        config |= {knob_name(self.file, name): read_value(name, value) for name, value in given.items()}
        if BLOCK_DIM not in config:
            raise InputError(self.why_no_default)
        return config

    def applying(self, config: Mapping[str, Setting]) -> Config:
        return dict(config)


def knob_name(file: KernelFile, name: str) -> str:
    """Return the knob that a user's name stands for. A macro keeps its letter case."""
    if parsing.key(name) == BLOCK_DIM:
        return BLOCK_DIM
    code = without_comments(file.text)
    words = set(re.findall(r"\b[A-Za-z_]\w*", code, re.ASCII))
    if name not in words:
        alike = [word for word in words if word.lower() == name.lower()] or difflib.get_close_matches(name, words, 1)
        raise InputError(f"{file.path.name} has no macro {name!r}" + (f"; did you mean {alike[0]}?" if alike else ""))
    if re.search(rf"#\s*define\s+{name}\(", code):
        raise InputError(f"the macro {name} takes arguments, so it cannot be a knob")
    return name


def read_value(name: str, value: object) -> Setting:
    """As in C, 2 is a whole number and 2.0 is not."""
    if parsing.key(name) == BLOCK_DIM:
        return read_block_dim(value)
    text = str(value).strip()
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,15}", text):
        return int(text, 16)
    if re.fullmatch(r"[+-]?[0-9_]+", text):
        return parsing.integer(text, name, -(2**63) + 1, 2**63 - 1)
    with suppress(InputError):
        return parsing.boolean(text, name)
    return parsing.number(re.sub(r"(?<=[0-9.])[fF]$", "", text), f"the macro {name}", -3e38, 3e38)


def own_values(file: KernelFile, names: list[str]) -> Config:
    """The numbers that the file itself gives to these macros."""
    found: Config = {}
    for name in names:
        if definition := _definition(name).search(without_comments(file.text)):
            with suppress(InputError):
                found[name] = read_value(name, definition["value"].strip("() \t"))
    return found


def defined(text: str, config: Config) -> str:
    """The source with a config's macros. They replace the file's own definitions, and no line changes its number."""
    lines = {name: f"#define {name} {_literal(value)}" for name, value in config.items() if name != BLOCK_DIM}
    for name, line in lines.items():
        text = _definition(name).sub(lambda own, line=line: line + blank(own[0]), text)  # type: ignore[misc]
    return "".join(f"{line}\n" for line in lines.values()) + FIRST_LINE + text if lines else text


def _definition(name: str) -> re.Pattern[str]:
    """It ends with its last line, or where a comment starts."""
    return re.compile(rf"^[ \t]*#[ \t]*define[ \t]+{name}\b(?P<value>(?:\\\n|(?!/[*/]).)*)", re.MULTILINE)


def _literal(value: Setting) -> str:
    text = f"{value!r}f" if isinstance(value, float) else str(int(value))
    return f"({text})" if text.startswith("-") else text
