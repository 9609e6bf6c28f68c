"""Standard output and error that never raise, so that a failed print cannot lose a result."""

import io
import os
from typing import Any, TextIO


class QuietFile(io.FileIO):
    """Drops what cannot be written. A reader that has left, such as `head`, is no `failure`; a full disk is one."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            pass
        except OSError as error:
            self.failure = error
        return len(data)


def never_raising(stream: TextIO | None) -> tuple[TextIO, QuietFile]:
    """Return a stream to use in place of `stream`, which is None if the shell has closed it."""
    raw = QuietFile(stream.fileno(), "w", closefd=False) if stream else QuietFile(os.devnull, "w")
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True), raw
