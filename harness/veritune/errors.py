"""Exceptions for what a user can put right. A candidate that fails is data, not an exception: see `Trial`."""

import difflib
from collections.abc import Iterable


class VerituneError(Exception):
    """Base class. The command line prints the message and exits with `exit_status`."""

    exit_status = 1


class VerificationError(VerituneError):
    """No kernel passed its check."""


class InputError(VerituneError, ValueError):
    """An argument, array or file is wrong."""

    exit_status = 2


class StoreError(VerituneError):
    """A results or cache folder cannot be read or written."""

    exit_status = 2


class ToolchainError(VerituneError):
    """A compiler, library or device is missing."""

    exit_status = 3


class InternalError(VerituneError):
    """Veritune's own code failed, and nothing is known to be wrong with the op."""

    exit_status = 4

    def __init__(self, message: str) -> None:
        suffix = "; this is a fault of Veritune, and not of the op: please report it"
        super().__init__(message.removesuffix(suffix) + suffix)  # a worker makes it anew from its text


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """Return the error for a name outside `known`, with the nearest one as a suggestion."""
    choices = sorted(known)
    close = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f"did you mean '{close[0]}'? " if close else ""
    return InputError(f"unknown {what} {name!r}: {hint}(choose from {', '.join(choices) or 'nothing'})")
