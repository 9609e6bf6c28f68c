"""Append-only files of JSON lines, which survive being cut in mid-line."""

import os
from pathlib import Path

from filelock import FileLock

from veritune.errors import StoreError
from veritune.support.files import writing


def read_lines(path: Path) -> list[tuple[str, bytes]]:
    """Return each whole line with its place. A last line without its end was cut short by a crash."""
    try:
        *whole, _ = path.read_bytes().split(b"\n")
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from None
    return [(f"{path}:{number}", line) for number, line in enumerate(whole, 1) if line.strip()]


def append_line(path: Path, line: str | None, header: str | None = None) -> None:
    """Add `line`, after `header` if the file is new."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / ".lock"), path.open("a+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                size = file.truncate(path.read_bytes().rfind(b"\n") + 1)
            text = "".join(f"{part}\n" for part in (None if size else header, line) if part).encode()
            while text:
                text = text[file.write(text) :]
