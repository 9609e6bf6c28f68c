"""Where Veritune's own files are, and how it writes any file."""

import errno
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from veritune.errors import StoreError

PACKAGE = Path(__file__).resolve().parents[1]
_FULL_DISK_BYTES = 2**20
_DIGEST_LENGTH = 16


def bundled(folder: str) -> Path:
    """Return `ops`, `tuning_spaces` or `results`: inside the package when installed, at the top of a checkout."""
    installed = PACKAGE / "data" / folder
    return installed if installed.is_dir() else PACKAGE.parents[1] / folder


def cache_root() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("VERITUNE_CACHE") or Path(base) / "veritune").absolute()


def cache_folder(*parts: str) -> Path:
    """Return a folder of the user's cache. All in it can be made again. A read-only cache may lack the folder."""
    folder = cache_root().joinpath(*parts)
    if not is_read_only(cache_root()):
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
    return folder


def is_read_only(folder: Path) -> bool:
    return folder.is_dir() and not os.access(folder, os.W_OK)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Leave the block quietly if there is no such file, and name the path in any other error."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def writing(path: Path, remedy: str = "nothing that was there before has changed") -> Iterator[None]:
    """Turn a full disk or a read-only folder into an error that names the path."""
    try:
        yield
    except OSError as error:
        if path.is_relative_to(cache_root()):
            remedy = "that is Veritune's cache: make room there, or set VERITUNE_CACHE to a writable folder"
        raise StoreError(f"cannot write {path}: {error.strerror or error}; {remedy}") from error


def require_space(folder: Path) -> None:
    """Call this when a tool has failed in `folder`: on a full disk, its own account would mislead."""
    with writing(folder):
        if shutil.disk_usage(folder).free < _FULL_DISK_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` so that a reader, or a crash, sees either the old file or the new one."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content.encode(errors="surrogateescape") if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_together(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Write files that belong together into a folder that may hold others. Put last the file that a reader opens first.

    All are written in full before any takes its place, and all old ones leave before a new one arrives. So a failure
    keeps the old set, and not even SIGKILL leaves the last file without the rest, or files of two sets side by side.
    """
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as name, _locked(folder), ExitStack() as undo:
            new, old = Path(name, "new"), Path(name, "old")
            for file, content in files.items():
                if (folder / file).is_dir():
                    raise IsADirectoryError(errno.EISDIR, f"{file} is a folder")
                write_atomically(new / file, content)
            moves = [(folder / file, old / file) for file in reversed(list(files)) if (folder / file).exists()]
            for source, destination in moves + [(new / file, folder / file) for file in files]:
                undo.callback(_move_if_present, destination, source)
                _move_if_present(source, destination)
            undo.pop_all()


def _move_if_present(source: Path, destination: Path) -> None:
    if source.exists():
        destination.parent.mkdir(parents=True, exist_ok=True)
        source.replace(destination)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the folder itself, which leaves no lock file among the user's."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def write_sealed(path: Path, content: bytes) -> None:
    """Write a cache entry with its hash at the end, where it does not hinder a loader of libraries."""
    write_atomically(path, content + digest(content).encode())


def read_sealed(path: Path) -> bytes | None:
    """Return what `write_sealed` wrote, or None if that is missing or damaged."""
    with suppress(OSError):
        stored = path.read_bytes()
        content, seal = stored[:-_DIGEST_LENGTH], stored[-_DIGEST_LENGTH:]
        if seal == digest(content).encode():
            return content
    return None


def digest(*parts: object) -> str:
    """Return a short hash of bytes, or of values with a stable `repr`."""
    state = hashlib.sha256()
    for part in parts:
        state.update(hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
    return state.hexdigest()[:_DIGEST_LENGTH]


@cache
def source_digest(*patterns: str) -> str:
    """Hash the package's files that match the patterns."""
    paths = sorted(path for pattern in patterns for path in PACKAGE.glob(pattern))
    if not paths:
        raise FileNotFoundError(f"no source matches {patterns}")
    return digest(*(without_prose(path.read_text(encoding="utf-8")) for path in paths))


def without_prose(source: str) -> str:
    """Drop docstrings, whole-line comments and blank lines, so that rewording them empties no cache."""
    code = re.sub(r'^[ \t]*(?:"""(?:(?!""")[\s\S])*"""|# .*|// .*)[ \t]*$', "", source, flags=re.MULTILINE)
    return "\n".join(filter(str.strip, code.splitlines()))
