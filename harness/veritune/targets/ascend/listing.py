"""Where each line of a preprocessed kernel comes from, so that reports can name the user's own file and line."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Listing:
    """`origins` has a file's name and a line of it for each line of the kernel. `files` has the user's texts."""

    origins: tuple[tuple[str, int], ...]
    files: Mapping[str, str]

    def place(self, line: int) -> str:
        """Name a line as `huber.cpp:45`."""
        name, number = self._origin(line)
        return f"{name}:{number}" if name in self.files else "the launch"

    def statement(self, line: int) -> str:
        """Return a line as the user wrote it."""
        name, number = self._origin(line)
        lines = self.files.get(name, "").split("\n")
        text = lines[number - 1].strip() if 0 < number <= len(lines) else ""
        return text.encode(errors="replace").decode()  # a comment may be in any encoding

    def _origin(self, line: int) -> tuple[str, int]:
        return self.origins[line - 1] if 0 < line <= len(self.origins) else ("", 0)
