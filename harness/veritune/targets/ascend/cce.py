"""Read the little that Veritune needs from CCE source."""

import re

from veritune.workers.job import CandidateError

_ENTRY = re.compile(r"__global__[^;{}()]*?\bvoid\s+(\w+)\s*\(([^()]*)\)\s*\{")
_LAUNCHER = re.compile(r'(?:extern\s+"C"\s+)?void\s+\w+\s*\([^(){}]*\)\s*\{[^{}]*<<<[^{}]*\}')
_ASCEND_C = re.compile(r"\b(?:AscendC|LocalTensor|GlobalTensor|TPipe|TQue|TBuf)\b")
_NOT_A_TYPE = {"__gm__", "__restrict__", "__restrict", "const", "volatile"}


def blank(text: str) -> str:
    """Keep only the line ends, so that what follows keeps its line numbers."""
    return "\n" * text.count("\n")


def without_comments(cce: str) -> str:
    return re.sub(
        r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', lambda m: m[1] or f" {blank(m[0])}", cce, flags=re.DOTALL
    )


def without_launcher(cce: str) -> str:
    """Drop the host function that starts the kernel with `<<<...>>>`."""
    return _LAUNCHER.sub(lambda match: blank(match[0]), cce)


def sign_of_ascend_c(text: str) -> str | None:
    """A name from Ascend C, Huawei's C++ library over CCE, if `text` uses one."""
    found = _ASCEND_C.search(without_comments(text))
    return found[0] if found else None


def entry_point(cce: str) -> tuple[str, list[str]]:
    """Return the kernel's name and the element type of each of its parameters."""
    kernels = _ENTRY.findall(without_comments(cce))
    if len(kernels) != 1:
        raise CandidateError(f"does not compile: expected one `__global__` function, and found {len(kernels)}")
    name, parameters = kernels[0]
    words = [re.findall(r"\w+", parameter) for parameter in parameters.split(",") if parameter.strip()]
    return name, [next((word for word in parameter if word not in _NOT_A_TYPE), "void") for parameter in words]
