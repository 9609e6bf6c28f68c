"""Append-only files of JSON lines, which survive being cut in mid-line."""

import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from veritune.support.files import reading, writing


@dataclass(frozen=True)
class LogLine:
    """As text it is its place, whose number is counted only then."""

    text: bytes
    path: Path
    offset: int

    def __str__(self) -> str:
        with self.path.open("rb") as file:
            number = 1 + file.read(self.offset).count(b"\n")
        return f"{self.path}:{number}"


def read_lines(path: Path) -> Iterator[LogLine]:
    """Yield each whole line. A last line without its end was cut short by a crash."""
    with reading(path), path.open("rb") as file:
        offset = 0
        for text in file:
            if text.endswith(b"\n") and text.strip():
                yield LogLine(text.strip(), path, offset)
            offset += len(text)


def read_lines_backwards(path: Path) -> Iterator[LogLine]:
    """As `read_lines`, last first. The part of the file that is not asked for is never read."""
    with reading(path), path.open("rb") as file:
        if not path.stat().st_size:
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            end = data.rfind(b"\n")
            while end >= 0:
                start = data.rfind(b"\n", 0, end) + 1
                if text := data[start:end].strip():
                    yield LogLine(text, path, start)
                end = start - 1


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
