"""Find what each line of an explicit kernel's CCE source is for, by building the kernel again with marks in it."""

import re
from collections.abc import Iterator
from dataclasses import replace

from veritune.targets.ascend.akg.recipe import Recipe
from veritune.targets.ascend.lower.code import Line
from veritune.targets.ascend.lower.kernels import ExplicitKernel

_MARK = re.compile(r"/\*@(\d+)\*/")
# Every address goes through `opaque`. Its name is only text to AKG, so a comment in it comes out in the source.
_MARKING = """
import inspect


def opaque(ctype, value):
    frame = inspect.currentframe()
    while frame.f_code.co_name != "body":
        frame = frame.f_back
    mark = f"/*@{frame.f_lineno - frame.f_code.co_firstlineno - 1}*/"
    return tvm.call_pure_extern({"bool": "bool", "int": "int32"}[ctype], ctype + mark, value)
"""


def marked(recipe: Recipe) -> Recipe:
    return replace(recipe, function=replace(recipe.function, source=recipe.function.source + _MARKING))


def without_marks(cce: str) -> str:
    return _MARK.sub("", cce)


def by_line(kernel: ExplicitKernel, marked_cce: str) -> Iterator[str]:
    """A line with no address, such as a flag or a barrier, is there for the next one that has."""
    body, waiting = kernel.code.body(), 0
    for text in marked_cce.split("\n"):
        waiting += 1
        if mark := _MARK.search(text):
            line = body[int(mark[1])]
            yield from [line.purpose if isinstance(line, Line) else ""] * waiting
            waiting = 0
    yield from [""] * waiting
