"""Read the little that Veritune needs from CCE source."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from veritune.workers.job import CandidateError

_ENTRY = re.compile(r"__global__[^;{}()]*?\bvoid\s+(\w+)\s*\(([^()]*)\)\s*\{")
_LAUNCHER = re.compile(r'(?:extern\s+"C"\s+)?void\s+\w+\s*\([^(){}]*\)\s*\{[^{}]*<<<[^{}]*\}')
_QUALIFIER = re.compile(r"\b(__gm__|__restrict(__)?|const|volatile|struct|std::)\b|\[\[.*?\]\]|=.*", re.DOTALL)
COMMENT_OR_STRING = re.compile(r"""//[^\r\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
FIRST_LINE = "#line 1\n"  # ends what Veritune puts before a user's file
C_TYPES = {"float16": "half", "bfloat16": "bfloat16_t", "float32": "float", "bool": "bool"}
C_TYPES |= {f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)}
# The types that a kernel can take by value.
SCALAR_TYPES = {kind: dtype for dtype, kind in C_TYPES.items() if dtype != "bfloat16"}
SCALAR_TYPES |= {"int": "int32", "unsigned": "uint32"}
_OTHER_SPELLINGS = {"size_t": "uint64_t", "long": "int64_t", "short": "int16_t"}


class Parameter(NamedTuple):
    """`kind` is a pointer's element type, or a scalar's own."""

    name: str
    kind: str
    is_scalar: bool

    def bits(self, value: float) -> int:
        """A scalar travels in the low bytes of the pointer-sized slot that an address would have."""
        return int.from_bytes(np.array(value, SCALAR_TYPES[self.kind]).tobytes(), "little")


def blank(text: str) -> str:
    """Keep only the line ends, so that what follows keeps its line numbers."""
    return "\n" * text.count("\n")


def numbered_lines(cce: str) -> list[str]:
    """The lines that faults and timelines count."""
    return cce.split(FIRST_LINE, 1)[-1].split("\n")


def statement(cce: str, line: int) -> str:
    """A line's text, without the casts of its pointers."""
    lines = numbered_lines(cce)
    return re.sub(r"\(__(?:ubuf|gm)__ +\w+ \*\)", "", lines[line - 1].strip()) if 0 < line <= len(lines) else ""


def without_comments(cce: str) -> str:
    return COMMENT_OR_STRING.sub(lambda found: f" {blank(found[0])}" if found[0][0] == "/" else found[0], cce)


def without_launcher(cce: str) -> str:
    """Drop the host function that starts the kernel with `<<<...>>>`."""
    return _LAUNCHER.sub(lambda match: blank(match[0]), cce)


def entry_name(cce: str) -> str:
    return _signature(cce)[0]


@lru_cache(maxsize=64)  # each launch of a kernel for any rows asks
def parameters(cce: str) -> list[Parameter]:
    return list(map(read_parameter, listed_items(_signature(cce)[1])))


def listed_items(text: str | None) -> list[str]:
    """The parameters or arguments between a pair of brackets."""
    return [item.strip() for item in (text or "").split(",") if item.strip() not in ("", "void")]


def read_parameter(declaration: str) -> Parameter:
    words = re.findall(r"\w+", _QUALIFIER.sub(" ", declaration)) or ["void"]
    kind = words[0] if words[0] in SCALAR_TYPES or len(words) < 3 else words[-2]
    kind = _OTHER_SPELLINGS.get(kind, kind)
    return Parameter(words[-1], kind, is_scalar=kind in SCALAR_TYPES and "*" not in declaration)


def _signature(cce: str) -> tuple[str, str]:
    kernels = _ENTRY.findall(without_comments(cce))
    if len(kernels) != 1:
        raise CandidateError(f"does not compile: expected one `__global__` function, and found {len(kernels)}")
    return kernels[0]
