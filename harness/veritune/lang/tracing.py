"""What is known while a graph is being made: the classes in a row, and the user's line that a node comes from."""

import inspect
import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from traceback import walk_stack
from typing import NamedTuple

from veritune.errors import InputError


@dataclass(frozen=True)
class Origin:
    """A line of a user's program. `trace` numbers the tracing that met it, since programs share their equal nodes."""

    file: str
    line: int
    trace: int = field(default=0, compare=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


_OUR_CODE = f"{Path(__file__).parents[1]}/"
_LANGUAGE, _BUILT_IN_OPS = f"{_OUR_CODE}lang/", f"{_OUR_CODE}data/"
_trace_numbers = itertools.count(1)


class _State(NamedTuple):
    """`classes` and `trace` are 0 outside a program. `origin` is the one that `made_from` has stated."""

    classes: int
    trace: int
    origin: Origin | None


_state = ContextVar("tracing", default=_State(0, 0, None))  # noqa: B039


def tracing(classes: int) -> AbstractContextManager[None]:
    """Trace a program. It is not told the row count, because one kernel may serve any number of rows."""
    return _in_state(_State(classes, next(_trace_numbers), None))


def traced_classes() -> int:
    if not (classes := _state.get().classes):
        raise InputError("the language's functions work only inside an op's program; a reference uses NumPy")
    return classes


def made_from(origin: Origin | None) -> AbstractContextManager[None]:
    """Give new nodes this origin, or keep the one in force if it is None."""
    classes, trace, stated = _state.get()
    return _in_state(_State(classes, trace, origin or stated))


def current_origin() -> Origin | None:
    """The origin that `made_from` stated, or else the line of the program being traced that called the language."""
    _, trace, origin = _state.get()
    if not trace:
        return origin
    if origin:
        return Origin(origin.file, origin.line, trace)
    callers = ((frame.f_code.co_filename, line) for frame, line in walk_stack(inspect.currentframe()))
    file, line = next((file, line) for file, line in callers if not file.startswith(_LANGUAGE))
    return None if file.startswith(_OUR_CODE) and not file.startswith(_BUILT_IN_OPS) else Origin(file, line, trace)


@contextmanager
def _in_state(state: _State) -> Iterator[None]:
    token = _state.set(state)
    try:
        yield
    finally:
        _state.reset(token)
