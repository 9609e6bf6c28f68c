"""Compile and load C++ with the host's compiler."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from filelock import FileLock

from veritune.errors import ToolchainError
from veritune.support.files import cache_folder, digest, write_atomically, writing


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "g++")
    path = shutil.which(command[0])
    if path is None:
        raise ToolchainError(
            f"no C++ compiler: {command[0]} is not on PATH. Install g++ 12 or newer (apt install g++), or set CXX"
        )
    return [os.path.abspath(path), *command[1:]]  # noqa: PTH100 - resolving links would break ccache


def compile_shared(files: dict[str, str | bytes], arguments: Sequence[str]) -> bytes | str:
    """Write `files` to a scratch folder and compile there. Return the library, or the compiler's complaints."""
    with writing(cache_folder()), tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for file_name, content in files.items():
            (scratch / file_name).write_bytes(content.encode() if isinstance(content, str) else content)
        command = [*compiler(), "-shared", "-fPIC", "-pipe", "-o", "out.so", *arguments]
        environment = {**os.environ, "LC_ALL": "C"}
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace", env=environment)
        return done.stderr if done.returncode else (scratch / "out.so").read_bytes()


def cached_library(name: str, sources: Sequence[Path], flags: Sequence[str]) -> Path:
    """Compile our own C++ once per version, compiler and processor."""
    files: dict[str, str | bytes] = {path.name: path.read_bytes() for path in sources}
    path = cache_folder("native") / f"{name}-{digest(files, flags, compiler(), processor())}.so"
    if not path.exists():
        with writing(path), FileLock(path.with_suffix(".lock")):
            if not path.exists():
                units = [file_name for file_name in files if file_name.endswith(".cc")]
                library = compile_shared(files, ["-std=c++17", *units, *flags])
                if isinstance(library, str):
                    raise ToolchainError(
                        f"{compiler()[0]} cannot compile the {name}; use g++ 12 or newer:\n{library[:800]}"
                    )
                write_atomically(path, library)
    return path


def load_bytes(library: bytes) -> ctypes.CDLL:
    # In the cache rather than the system's temporary folder, which is often mounted noexec.
    folder = cache_folder("native")
    with writing(folder), tempfile.NamedTemporaryFile(dir=folder, suffix=".so") as file:
        file.write(library)
        file.flush()
        return ctypes.CDLL(file.name)


@cache
def processor() -> tuple[str, tuple[str, ...]]:
    """Return the processor's model and its instruction set features."""
    info = Path("/proc/cpuinfo")
    first = info.read_text().partition("\n\n")[0] if info.exists() else ""
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}
    numbers = [fields[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in fields]
    model = " ".join([fields.get("model name") or platform.machine(), *numbers])
    return model, tuple(sorted((fields.get("flags") or fields.get("Features") or "").split()))
