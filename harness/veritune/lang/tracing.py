"""What is known while a graph is being made: the classes in a row, and the user's line that a node comes from."""

import inspect
import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from veritune.errors import InputError


@dataclass(frozen=True)
class Origin:
    """A line of a user's program. `trace` numbers the tracing that met it, since programs share their equal nodes."""

    file: str
    line: int
    trace: int = field(default=0, compare=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


_LANGUAGE = Path(__file__).parent
_OUR_CODE, _BUILT_IN_OPS = f"{_LANGUAGE.parent}/", f"{_LANGUAGE.parent}/data/"
_trace_numbers = itertools.count(1)
_trace: ContextVar[int] = ContextVar("trace", default=0)
_classes: ContextVar[int] = ContextVar("classes")
_stated_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)


@contextmanager
def tracing(classes: int) -> Iterator[None]:
    """Trace a program. It is not told the row count, because one kernel may serve any number of rows."""
    with _setting(_classes, classes), _setting(_trace, next(_trace_numbers)), _setting(_stated_origin, None):
        yield


def traced_classes() -> int:
    try:
        return _classes.get()
    except LookupError:
        raise InputError("the language's functions work only inside an op's program; a reference uses NumPy") from None


def made_from(origin: Origin | None) -> AbstractContextManager[None]:
    """Give new nodes this origin, or keep the one in force if it is None."""
    return _setting(_stated_origin, origin or _stated_origin.get())


def current_origin() -> Origin | None:
    """The origin that `made_from` stated, or else the line of the program being traced that called the language."""
    origin, trace = _stated_origin.get(), _trace.get()
    if not trace:
        return origin
    if origin:
        return replace(origin, trace=trace)
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(f"{_LANGUAGE}/"):
        frame = frame.f_back
    if frame is None or _is_ours(frame.f_code.co_filename):
        return None
    return Origin(frame.f_code.co_filename, frame.f_lineno, trace)


def _is_ours(file: str) -> bool:
    return file.startswith(_OUR_CODE) and not file.startswith(_BUILT_IN_OPS)


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
