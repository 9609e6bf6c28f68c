"""What the language's functions may know of the workload that a program is being traced for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from veritune.errors import InputError


@dataclass(frozen=True)
class Facts:
    """The row count is not among them, because one kernel may serve any number of rows."""

    classes: int
    has_float32_results: bool


_current: ContextVar[Facts] = ContextVar("facts")


@contextmanager
def tracing(facts: Facts) -> Iterator[None]:
    token = _current.set(facts)
    try:
        yield
    finally:
        _current.reset(token)


def current_facts() -> Facts:
    try:
        return _current.get()
    except LookupError:
        raise InputError("the language's functions work only inside an op's program; a reference uses NumPy") from None
