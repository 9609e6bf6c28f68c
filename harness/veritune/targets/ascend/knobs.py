"""The knobs of a user's kernel: its macros, its constants, the fields of its tiling, and its number of blocks.

Setting one edits a copy of the source. A value is a number, so it can never become code.
"""

import difflib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from veritune.errors import InputError
from veritune.search.space import Config, Setting, Space
from veritune.support import parsing
from veritune.targets.ascend.cce import blank
from veritune.targets.ascend.preprocessor import CAST, evaluate, expression_end, masked, preprocess
from veritune.workers.job import CandidateError
from veritune.workloads.kernel_file import KernelFile
from veritune.workloads.options import read_block_dim
from veritune.workloads.source_files import SourceFiles

BLOCK_DIM = "block_dim"
_Span = tuple[int, int]


@dataclass
class SourceSpace(Space):
    """The search draws from the knobs, but a config may set any knob of the source to any number.

    `launch` has the number of blocks for a config that gives none.
    """

    file: KernelFile = field(kw_only=True)
    launch: Config = field(kw_only=True)

    def check(self, given: Mapping[str, object]) -> Config:
        config = self.launch | {knob_name(self.file, name): read_value(name, value) for name, value in given.items()}
        if BLOCK_DIM not in config and self.why_no_default:
            raise InputError(self.why_no_default)
        return config

    def applying(self, config: Mapping[str, Setting]) -> Config:
        return dict(config)


def code_of(sources: SourceFiles) -> str:
    return "\n".join(map(masked, sources.texts.values()))


def knob_name(file: KernelFile, name: str) -> str:
    """Return the knob that a user's name stands for. It keeps its letter case."""
    if parsing.key(name) == BLOCK_DIM:
        return BLOCK_DIM
    code = code_of(file.sources)
    words = set(re.findall(r"\b(?:set_)?([A-Za-z_]\w*)", code, re.ASCII))
    if name not in words:
        alike = [word for word in words if word.lower() == name.lower()] or difflib.get_close_matches(name, words, 1)
        kinds = "macro" if file.language == "cce" else "macro, constant or tiling field"
        raise InputError(f"{file.path.name} has no {kinds} {name!r}" + (f"; did you mean {alike[0]}?" if alike else ""))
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
    return parsing.number(re.sub(r"(?<=[0-9.])[fF]$", "", text), f"the knob {name}", -3e38, 3e38)


def own_values(sources: SourceFiles, names: Iterable[str], predefined: str = "") -> dict[str, Setting | None]:
    """Return the value of each name that is a macro or a constant as the source stands: None if it is no number."""
    names = list(names)
    probes = "".join(f"#ifdef {name}\nconst vt_macro_{name} = {name};\n#endif\n" for name in names)
    # An #error may ask for the very macro that a config will give.
    texts = {name: re.sub(r"(?m)^[ \t]*#[ \t]*error\b", "//", text) for name, text in sources.texts.items()}
    found: dict[str, Setting | None] = {}
    for unit in (*sources.hosts, sources.kernel) if names else ():
        with suppress(CandidateError):  # the build will report it
            lines = preprocess(replace(sources, texts=texts), unit, predefined, probes)
            code = masked("\n".join(line.text for line in lines))
            for name in names:
                for start, end in (_constants(code, f"vt_macro_{name}") or _constants(code, name))[:1]:
                    found[name] = evaluate(code[start:end].strip() or "true", code)
    return found


def applied(sources: SourceFiles, config: Config, predefined: str = "") -> tuple[str, SourceFiles]:
    """Return lines to put before the source, and the source with the config's values. No line changes its number."""
    texts, macros = dict(sources.texts), {}
    for name, value in config.items():
        codes = {file: masked(text) for file, text in texts.items()}
        spans = {
            file: [origin for span in found for origin in _origins(codes[file], span)]
            for file, found in _settings(sources, texts, name).items()
        } or {file: found for file, code in codes.items() if (found := _constants(code, name))}
        for file, found in spans.items():
            for start, end in sorted(set(found), reverse=True):
                text = texts[file]
                line_breaks = "".join(re.findall(r"\r?\n[ \t]*", text[start:end]))
                texts[file] = text[:start] + line_breaks + _literal(value) + text[end:]
        is_macro = any(_definition(name).search(code) for code in codes.values())
        if name != BLOCK_DIM and (is_macro or not spans):
            macros[name] = value

    defined, prologue = own_values(sources, macros, predefined), ""
    for name, value in macros.items():
        line = "" if value is False else f"#define {name} {_literal(int(value) if value is True else value)}"
        for file, text in texts.items():
            texts[file] = _definition(name).sub(lambda own, line=line: line + blank(own[0]), text)  # type: ignore[misc]
        if value is False:
            prologue += f"constexpr bool {name} = false;  // not a macro, so that #ifdef finds none\n"
        elif name not in defined:
            prologue += f"{line}\n"
    return prologue, replace(sources, texts=texts)


def noting_fields(sources: SourceFiles, names: Iterable[str]) -> SourceFiles:
    """Return the source with a host that reports what it puts in these fields."""
    texts = dict(sources.texts)
    for name in names:
        for file, spans in _settings(sources, texts, name).items():
            for start, end in reversed(spans):
                text = texts[file]
                texts[file] = f'{text[:start]}::vt::noted("{name}", {text[start:end]}){text[end:]}'
    return replace(sources, texts=texts)


def is_field(sources: SourceFiles, name: str) -> bool:
    return bool(_settings(sources, sources.texts, name))


def _settings(sources: SourceFiles, texts: Mapping[str, str], name: str) -> dict[str, list[_Span]]:
    """Find, in each file, what the host gives to a field of the tiling, or as the number of blocks."""
    if name == BLOCK_DIM:
        files, pattern = list(texts), r"(?:\bSetBlockDim\s*\(|<<<)\s*"
    else:
        files = sources.reached_from(*sources.hosts)
        pattern = rf"(?<!\bthis)(?:\.|->)\s*(?:set_{name}\s*\(|{name}\s*=(?!=))\s*"
    return {file: found for file in files if (found := _expressions_after(pattern, masked(texts[file])))}


def _origins(code: str, span: _Span) -> list[_Span]:
    """Follow a variable to where it is assigned, so that what is worked out from it changes too."""
    variable = re.fullmatch(r"[\s(]*([A-Za-z_]\w*)[\s)]*", CAST.sub("", code[slice(*span)]))
    assignments = _expressions_after(rf"(?<![.>])\b{variable[1]}\s*=(?!=)\s*", code) if variable else []
    return assignments or [span]


def _constants(code: str, name: str) -> list[_Span]:
    return _expressions_after(rf"\bconst(?:expr)?\b[\w\s:<>]*?(?:=[^;(){{}}]*,\s*)?\b{name}\s*=(?!=)\s*", code)


def _expressions_after(pattern: str, code: str) -> list[_Span]:
    return [(match.end(), expression_end(code, match.end())) for match in re.finditer(pattern, code)]


def _definition(name: str) -> re.Pattern[str]:
    """It ends with its last line, or where a comment starts."""
    return re.compile(rf"^[ \t]*#[ \t]*define[ \t]+{name}\b(?:\\\r?\n|(?![ \t]*/[*/])[^\r\n])*", re.MULTILINE)


def _literal(value: Setting) -> str:
    text = f"{value!r}f" if isinstance(value, float) else str(value).lower()
    return f"({text})" if text.startswith("-") else text
