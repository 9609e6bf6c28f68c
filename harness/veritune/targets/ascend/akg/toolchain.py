"""Find or fetch AKG. It has no package of its own: it ships inside the mindspore wheel."""

import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.progress import Progress

from veritune.errors import ToolchainError
from veritune.support.files import cache_folder, digest, writing

VERSION = "2.7.2"
LIBRARY = Path("lib/plugin/ascend/libakg.so")


@dataclass(frozen=True)
class Wheel:
    platform: str
    sha256: str
    megabytes: int


# AKG's Python is plain source, so the wheels for Python 3.11 serve every version.
WHEELS = {
    "x86_64": Wheel("manylinux1_x86_64", "5335d6a6522d8e0a1555a4136b95bb3fb0628b8883665d840f60e510dacb6dcd", 776),
    "aarch64": Wheel("manylinux2014_aarch64", "44f300e14f5edfbb7a73380d61771390c0e12682c2f4bf98e930255f319df96d", 363),
}
_SIZES = "sizes.json"
_REMEDY = f"Set AKG_ROOT to the `mindspore` folder of an unpacked mindspore {VERSION} wheel for Linux"


def existing_root() -> Path | None:
    """Return the folder that holds `_akg`, if AKG_ROOT names one or it has been fetched."""
    if named := os.environ.get("AKG_ROOT"):
        for root in (Path(named), Path(named) / "mindspore"):
            if _is_complete(root):
                os.environ["AKG_ROOT"] = str(root.resolve())  # workers run in another folder
                return root.resolve()
        raise ToolchainError(f"AKG_ROOT is {named}, which has no _akg/ and {LIBRARY}. {_REMEDY}, or unset it")
    return _cached_root() if _is_intact(_cached_root()) else None


def require_root() -> Path:
    if root := existing_root():
        return root
    wheel = WHEELS.get(platform.machine()) if sys.platform == "linux" else None
    if wheel is None:
        raise ToolchainError(
            f"AKG is built for Linux on x86-64 and aarch64, not {sys.platform} on {platform.machine()}"
        )
    root = _cached_root()
    with writing(root.parent), FileLock(root.parent / "fetch.lock"):
        if not _is_intact(root):
            _fetch(wheel, root)
    return root


@cache
def identify(root: Path) -> str:
    """Name the compiler by its library, since AKG_ROOT may hold any build."""
    return f"akg {digest((root / LIBRARY).read_bytes())}"


def _cached_root() -> Path:
    return cache_folder("akg") / f"mindspore-{VERSION}-{platform.machine()}"


def _is_complete(root: Path) -> bool:
    return (root / "_akg" / "akg" / "__init__.py").is_file() and (root / LIBRARY).is_file()


def _is_intact(root: Path) -> bool:
    """Whether every file that was fetched still has its size."""
    try:
        sizes = json.loads((root / _SIZES).read_bytes())
        return all((root / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def _fetch(wheel: Wheel, root: Path) -> None:
    """Work in a folder of its own and rename it at the end, so that an interruption leaves nothing half done."""
    console = Console(stderr=True)
    console.print(f"Fetching AKG, once: 45 MB out of the mindspore {VERSION} wheel, which has {wheel.megabytes} MB")
    staging = root.with_name("incomplete")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        archive = _download(wheel, staging, console)
        with archive.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if found != wheel.sha256:
            raise ToolchainError(f"{archive.name} has SHA-256 {found}, not the pinned {wheel.sha256}. {_REMEDY}")
        with zipfile.ZipFile(archive) as contents:
            wanted = [
                name for name in contents.namelist() if name.startswith(("mindspore/_akg/", f"mindspore/{LIBRARY}"))
            ]
            contents.extractall(staging, wanted)
            sizes = {name.removeprefix("mindspore/"): contents.getinfo(name).file_size for name in wanted}
        files = {name: size for name, size in sizes.items() if not name.endswith("/")}
        (staging / "mindspore" / _SIZES).write_text(json.dumps(files))
        # As pip would: every new worker imports it.
        subprocess.run([sys.executable, "-m", "compileall", "-qq", staging / "mindspore"], capture_output=True)
        shutil.rmtree(root, ignore_errors=True)
        (staging / "mindspore").rename(root)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _download(wheel: Wheel, folder: Path, console: Console) -> Path:
    """Have pip fetch the wheel, with the user's own configuration. What it prints is shown only if it fails."""
    command = [sys.executable, "-m", "pip", "download", f"mindspore=={VERSION}", "--no-deps", "--only-binary=:all:"]
    command += [
        "--quiet",
        "--no-cache-dir",
        "--python-version=3.11",
        f"--platform={wheel.platform}",
        f"--dest={folder}",
    ]
    log, environment = folder / "pip.log", os.environ | {"TMPDIR": str(folder)}
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment) as pip,
        Progress(console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        bar = progress.add_task("Downloading", total=wheel.megabytes * 10**6)
        while pip.poll() is None:
            with suppress(OSError):  # pip moves its files about
                progress.update(bar, completed=max((file.stat().st_size for file in folder.rglob("*.whl")), default=0))
            time.sleep(0.2)
    archive = next(folder.glob("*.whl"), None)
    if pip.returncode or archive is None:
        raise ToolchainError(
            f"pip could not download mindspore {VERSION}, which holds AKG:\n{log.read_text()}Try again. Or: {_REMEDY}"
        )
    return archive
