"""Read the little that Veritune needs from CCE source."""

import re

from veritune.workers.job import CandidateError

_ENTRY = re.compile(r"__global__[^;{}()]*?\bvoid\s+(\w+)\s*\(([^()]*)\)\s*\{")
_NOT_A_TYPE = {"__gm__", "__restrict__", "__restrict", "const", "volatile"}


def blank(text: str) -> str:
    """Keep only the line ends, so that what follows keeps its line numbers."""
    return "\n" * text.count("\n")


def without_comments(cce: str) -> str:
    return re.sub(
        r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', lambda m: m[1] or f" {blank(m[0])}", cce, flags=re.DOTALL
    )


def entry_point(cce: str) -> tuple[str, list[str]]:
    """Return the kernel's name and the element type of each of its parameters."""
    kernels = _ENTRY.findall(without_comments(cce))
    if len(kernels) != 1:
        raise CandidateError(f"does not compile: expected one `__global__` function, and found {len(kernels)}")
    name, parameters = kernels[0]
    words = [re.findall(r"\w+", parameter) for parameter in parameters.split(",") if parameter.strip()]
    return name, [next((word for word in parameter if word not in _NOT_A_TYPE), "void") for parameter in words]
