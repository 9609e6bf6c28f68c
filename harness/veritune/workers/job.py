"""What is sent to a worker, and what comes back when it dies."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from veritune.errors import ToolchainError

T = TypeVar("T")
SCRATCH_VARIABLE = "VERITUNE_SCRATCH"
_OWN_SIGNALS = ("SEGV", "BUS", "ILL", "FPE", "ABRT")
# A function that imports a compiler or PyTorch, with its arguments. It runs once, in the server that forks the jobs.
Preload = tuple[Callable[..., object], tuple[Any, ...]]
# Inside a job: what to undo once its result is written, since a job runs no `atexit` handlers.
at_end = ExitStack()


@dataclass(frozen=True)
class Job(Generic[T]):
    """A call to make in a fresh process. A `timed` job needs its machine or card to itself."""

    function: Callable[..., T]
    args: tuple[Any, ...]
    timeout: float
    preload: Preload | None = None
    timed: bool = False
    second_preload: Preload | None = None

    @property
    def preloads(self) -> list[Preload]:
        return list(filter(None, (self.preload, self.second_preload)))


@dataclass(frozen=True)
class Failure:
    """A job that gave no result. `log` is the end of what it printed."""

    kind: Literal["raised", "crashed", "timed_out"]
    cause: str
    log: str = ""
    is_unforeseen: bool = False  # it raised something other than a `CandidateError`

    @property
    def is_a_bug(self) -> bool:
        """Whether the job's own code broke, as opposed to refusing, or running into a limit."""
        return self.is_unforeseen or self.cause.startswith(tuple(f"killed by SIG{name}" for name in _OWN_SIGNALS))


class CandidateError(Exception):
    """Raised inside a job to reject its candidate with a message that needs no traceback."""


class PreloadError(ToolchainError):
    """A server could not import what a job needs."""


def was_stopped(cause: str) -> bool:
    """Whether a `Failure`'s cause tells of a process that died, which the machine or a limit may have brought about."""
    return cause.startswith(("killed by", "exited early", "out of memory", "its worker was killed"))


def shared_scratch() -> Path:
    """Inside a job: a folder that the jobs of one run share on this machine, and that goes when the run ends."""
    return Path(os.environ[SCRATCH_VARIABLE])
