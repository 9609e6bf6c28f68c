"""Compile and load C++ with the host's compiler."""

import ctypes
import itertools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from filelock import FileLock

from veritune.errors import StoreError, ToolchainError
from veritune.support.files import cache_folder, cache_root, digest, read_sealed, require_space, write_sealed, writing

_loads = itertools.count(1)


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "g++")
    path = shutil.which(command[0])
    if path is None:
        raise ToolchainError(
            f"no C++ compiler: {command[0]} is not on PATH. Install g++ 12 or newer (apt install g++), or set CXX"
        )
    return [os.path.abspath(path), *command[1:]]  # noqa: PTH100 - resolving links would break ccache


def compile_shared(files: Mapping[str, str | bytes], arguments: Sequence[str]) -> bytes | str:
    """Write `files` to a scratch folder and compile there. Return the library, or the compiler's complaints."""
    with (
        writing(Path(tempfile.gettempdir()), "set TMPDIR to a folder with room"),
        tempfile.TemporaryDirectory() as name,
    ):
        scratch = Path(name)
        for file_name, content in files.items():
            (scratch / file_name).write_bytes(content.encode() if isinstance(content, str) else content)
        command = [*compiler(), "-shared", "-fPIC", "-pipe", "-o", "out.so", *arguments]
        environment = {**os.environ, "LC_ALL": "C"}
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace", env=environment)
        if done.returncode:
            require_space(scratch)
            return done.stderr
        return (scratch / "out.so").read_bytes()


def cached_library(name: str, sources: Sequence[Path], flags: Sequence[str]) -> Path:
    """Compile our own C++ once per version, compiler and processor, and again if the file has been damaged."""
    files = {path.name: path.read_bytes() for path in sources}
    folder = cache_folder("native")
    if os.statvfs(cache_root()).f_flag & os.ST_NOEXEC:
        raise StoreError(
            f"the cache {cache_root()} is mounted noexec, so no library there can be loaded; "
            "set VERITUNE_CACHE to a folder on another file system"
        )
    path = folder / f"{name}-{digest(files, flags, compiler(), processor())}.so"
    build_once(path, name, files, ["-std=c++17", *(each for each in files if each.endswith(".cc")), *flags])
    return path


def build_once(path: Path, name: str, files: Mapping[str, str | bytes], arguments: Sequence[str]) -> None:
    """Compile our own C++ into the cache file `path`, unless that is there and whole."""
    if read_sealed(path) is not None:
        return
    with writing(path), FileLock(path.with_suffix(".lock")):
        if read_sealed(path) is None:  # unless another process has built it meanwhile
            built = compile_shared(files, arguments)
            if isinstance(built, str):
                raise ToolchainError(f"{compiler()[0]} cannot compile the {name}; use g++ 12 or newer:\n{built[:2000]}")
            write_sealed(path, built)


def load_bytes(library: bytes) -> ctypes.CDLL:
    """Load from memory, which needs no folder that is writable or may hold programs."""
    # The loader knows a library by its path, and descriptors are used again. So each load writes its number into the
    # path, in binary, with "./" and "/", neither of which changes where the path leads.
    prefix = f"{next(_loads):b}".replace("0", "/").replace("1", "./")
    with os.fdopen(os.memfd_create("veritune-kernel"), "wb") as file:
        file.write(library)
        file.flush()
        return ctypes.CDLL(f"/proc/self/fd/{prefix}{file.fileno()}")


@cache
def processor() -> tuple[str, tuple[str, ...]]:
    """Return the processor's model and its instruction set features."""
    info = Path("/proc/cpuinfo")
    first = info.read_text().partition("\n\n")[0] if info.exists() else ""
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}
    numbers = [fields[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in fields]
    model = " ".join([fields.get("model name") or platform.machine(), *numbers])
    return model, tuple(sorted((fields.get("flags") or fields.get("Features") or "").split()))
