"""Keep results that are slow to make in the user's cache, where every process and command finds them."""

import os
import pickle
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from veritune.support.files import cache_folder, cache_root, is_read_only, read_sealed, write_sealed

_MOST_ENTRIES = 2000  # in one folder


@dataclass(frozen=True)
class CacheEntry:
    """One pickled value. `key` is a digest of all that the value depends on."""

    folder: str
    key: str

    @property
    def path(self) -> Path:
        return cache_folder(self.folder) / f"{self.key}.pickle"

    def read(self) -> Any:
        """Return the value, or None if it is missing or damaged."""
        content = read_sealed(self.path)
        if content is None:
            return None
        with suppress(OSError):  # the cache may be read-only
            os.utime(self.path)
        return pickle.loads(content)

    def write(self, value: object) -> None:
        """Store the value, unless the cache is read-only, and evict the entries that were used least recently."""
        if is_read_only(cache_root()):
            return
        write_sealed(self.path, pickle.dumps(value))
        # Dating every entry takes as long as compiling a kernel, so it waits until a quarter of them can go.
        if sum(name.endswith(".pickle") for name in os.listdir(self.path.parent)) <= _MOST_ENTRIES:  # noqa: PTH208
            return
        with suppress(FileNotFoundError):  # another process is evicting too
            entries = sorted(self.path.parent.glob("*.pickle"), key=lambda entry: entry.stat().st_mtime)
            for entry in entries[: -_MOST_ENTRIES * 3 // 4]:
                entry.unlink()
                entry.with_suffix(".lock").unlink(missing_ok=True)
