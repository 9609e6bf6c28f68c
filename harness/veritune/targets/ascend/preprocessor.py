"""Read a user's C++ through the host compiler's preprocessor, so that every #if is decided as a compiler would."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from veritune.support import native
from veritune.targets.ascend.cce import COMMENT_OR_STRING
from veritune.workers.job import CandidateError
from veritune.workloads.source_files import INCLUDE, SourceFiles

NOT_FOUND = "no such header: "  # the compiler repeats it among its complaints, since it may be their cause
_HEADER_OF_CANN = re.compile(
    r"^(kernel_\w+|securec|error_util|std\w+|string|math)\.h$"
    r"|^(lib|impl|\w+_api|ascendc|acl|kernel_tiling|register|tiling|graph|exe_graph|platform|log|util|op_host|op_common)/"
)
_SCRATCH_NAME = re.compile(r"(?:\./)?vt_file_(\d+)\.cc")
_SIZES = {"half": 2, "bfloat16_t": 2, "float": 4, "int": 4, "int32_t": 4, "uint32_t": 4, "int64_t": 8}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: int(a / b) if isinstance(a + b, int) else a / b,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
}
CAST = re.compile(r"static_cast\s*<[\w\s]+>|\(\s*(?:u?int\d+_t|size_t|int|unsigned)\s*\)")


class SourceLine(NamedTuple):
    file: str  # empty for a line of ours
    number: int
    text: str


def masked(text: str) -> str:
    """Put spaces in place of comments and strings, so that a match in the result has its place in `text`."""
    return COMMENT_OR_STRING.sub(lambda match: re.sub(r"[^\r\n]", " ", match[0]), text)


def expression_end(code: str, start: int) -> int:
    """Return where the expression that starts here meets a comma, a semicolon or a bracket that it did not open."""
    depth = 0
    for mark in re.compile(r"[][(){},;]").finditer(code, start):
        if depth == 0 and mark[0] in ")]},;":
            return mark.start()
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
    return len(code)


def scratch_name(sources: SourceFiles, name: str) -> str:
    return f"vt_file_{list(sources.texts).index(name)}.cc"


def laid_out(sources: SourceFiles, *units: str, keeps: Callable[[str], bool] = lambda _: False) -> dict[str, bytes]:
    """Return the units' files under scratch names. An #include of any other file is dropped, unless it `keeps` it."""

    def redirected(name: str, include: re.Match[str]) -> str:
        if found := sources.includes.get((name, include[1])):
            return f'#include "{scratch_name(sources, found)}"'
        if include[0].endswith('"') and not _HEADER_OF_CANN.search(include[1]):
            return f'#pragma message("{NOT_FOUND}{include[1].replace(chr(92), "/")}")'
        return include[0] if keeps(include[0]) else ""

    files: dict[str, bytes] = {}
    for name in sources.reached_from(*units):
        text = INCLUDE.sub(lambda include, name=name: redirected(name, include), sources.texts[name])  # type: ignore[misc]
        # GCC takes two files with the same text for one, under #pragma once.
        files[scratch_name(sources, name)] = f"{text}\n// {len(files)}\n".encode(errors="surrogateescape")
    return files


def with_own_names(sources: SourceFiles, message: str) -> str:
    return _SCRATCH_NAME.sub(lambda match: list(sources.texts)[int(match[1])], message)


def first_error(complaints: str, files: str = _SCRATCH_NAME.pattern) -> tuple[str, str]:
    """Return the place and the words of a compiler's first error. The place is the nearest that `files` matches."""
    before, _, after = complaints.partition("error: ")
    place = re.compile(rf"^{files}:\d+", re.MULTILINE)
    # The error's own line comes last, after those that led to it, of which the nearest is first.
    found = place.match(before.rpartition("\n")[2]) or re.search(
        rf"{place.pattern}(?=:\d+: +required from)", before, re.MULTILINE
    )
    found = found or place.search(complaints)
    return found[0] if found else "the source", after.partition("\n")[0] or complaints.strip()


def preprocess(sources: SourceFiles, unit: str, before: str = "", after: str = "") -> list[SourceLine]:
    """Return the lines of `unit` that are not empty, with its headers in place and its macros expanded."""
    main = f'{before}\n#include "{scratch_name(sources, unit)}"\n{after}\n'
    flags = ["-E", "-std=c++17", "-w", "-undef", "-nostdinc", "main.cc"]
    output = native.compile_shared({"main.cc": main, **laid_out(sources, unit)}, flags)
    if isinstance(output, str):
        raise CandidateError("does not compile: " + with_own_names(sources, ": ".join(first_error(output))))
    lines, file, number = [], "", 0
    for text in output.decode(errors="replace").split("\n"):
        if marker := re.match(r'# (\d+) "(.*)"', text):
            file = with_own_names(sources, marker[2]) if _SCRATCH_NAME.fullmatch(marker[2]) else ""
            number = int(marker[1])
            continue
        if text.strip():
            lines.append(SourceLine(file, number, text))
        number += 1
    return lines


def evaluate(expression: str, code: str, depth: int = 8) -> int | float | bool | None:
    """Work out plain arithmetic, whose names `code` gives a value once. Return None for anything else."""
    text = re.sub(r"sizeof\s*\(\s*(\w+)\s*\)", lambda size: str(_SIZES.get(size[1], "?")), expression)
    text = re.sub(r"\b(0[xX][\da-fA-F]+|\d[\d.']*(?:[eE][-+]?\d+)?)[uUlLfF]*", r"\1", CAST.sub("", text))

    def value(node: ast.AST) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name("true" | "false" as word):
                return word == "true"
            case ast.Name(name) if depth:
                (given,) = set(re.findall(rf"(?<![.>])\b{name}\s*=(?!=)([^;,]+)", code))
                return evaluate(given, code, depth - 1)
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
        return None

    try:
        return value(ast.parse(" ".join(text.replace("'", "").split()), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, KeyError, ArithmeticError):
        return None
