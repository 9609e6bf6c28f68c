"""Where Veritune's own files are, and how it writes any file."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from veritune.errors import StoreError

PACKAGE = Path(__file__).resolve().parents[1]


def bundled(folder: str) -> Path:
    """Return `ops`, `tuning_spaces` or `results`: inside the package when installed, at the top of a checkout."""
    installed = PACKAGE / "data" / folder
    return installed if installed.is_dir() else PACKAGE.parents[1] / folder


def cache_folder(*parts: str) -> Path:
    """Return a folder of the user's cache. Everything in it can be made again."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("VERITUNE_CACHE") or Path(base) / "veritune").absolute().joinpath(*parts)
    with writing(folder, "set VERITUNE_CACHE to a writable folder"):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def writing(path: Path, remedy: str = "nothing that was there before has changed") -> Iterator[None]:
    """Turn a full disk or a read-only folder into an error that names the path."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror or error}; {remedy}") from error


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` so that a reader, or a crash, sees either the old file or the new one."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def digest(*parts: object) -> str:
    """Return a short hash of bytes, or of values with a stable `repr`."""
    state = hashlib.sha256()
    for part in parts:
        state.update(hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
    return state.hexdigest()[:16]


@cache
def source_digest(*patterns: str) -> str:
    """Hash the package's files that match the patterns."""
    paths = sorted(path for pattern in patterns for path in PACKAGE.glob(pattern))
    if not paths:
        raise FileNotFoundError(f"no source matches {patterns}")
    return digest(*(without_prose(path.read_text(encoding="utf-8")) for path in paths))


def without_prose(source: str) -> str:
    """Drop docstrings, whole-line comments and blank lines, so that rewording them makes no result stale."""
    code = re.sub(r'^[ \t]*(?:"""(?:(?!""")[\s\S])*"""|# .*|// .*)[ \t]*$', "", source, flags=re.MULTILINE)
    return "\n".join(filter(str.strip, code.splitlines()))
