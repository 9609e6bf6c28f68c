"""Find or fetch AKG. It has no package of its own: it ships inside the mindspore wheel."""

import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock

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
_WANTED = ("mindspore/_akg/", f"mindspore/{LIBRARY}")
_SIZES = "sizes.json"
_REMEDY = f"Set AKG_ROOT to the `mindspore` folder of an unpacked mindspore {VERSION} wheel for Linux"


def existing_root() -> Path | None:
    """Return the folder that holds `_akg`, if AKG_ROOT names one or it has been fetched."""
    if named := os.environ.get("AKG_ROOT"):
        for root in (Path(named), Path(named) / "mindspore"):
            if (root / "_akg/akg/__init__.py").is_file() and (root / LIBRARY).is_file():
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


def _is_intact(root: Path) -> bool:
    """Whether every file that was fetched still has its size."""
    try:
        sizes = json.loads((root / _SIZES).read_bytes())
        return all((root / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def _fetch(wheel: Wheel, root: Path) -> None:
    """Work in a folder of its own and rename it at the end, so that an interruption leaves nothing half done."""
    notice = f"Fetching AKG, once: 45 MB out of the mindspore {VERSION} wheel, which has {wheel.megabytes} MB"
    print(notice, file=sys.stderr, flush=True)
    staging = root.with_name("incomplete")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        archive = _download(wheel.platform, staging)
        with archive.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if found != wheel.sha256:
            raise ToolchainError(f"{archive.name} has SHA-256 {found}, not the pinned {wheel.sha256}. {_REMEDY}")
        with zipfile.ZipFile(archive) as contents:
            wanted = [file for file in contents.infolist() if file.filename.startswith(_WANTED) and not file.is_dir()]
            contents.extractall(staging, wanted)
        sizes = {file.filename.removeprefix("mindspore/"): file.file_size for file in wanted}
        (staging / "mindspore" / _SIZES).write_text(json.dumps(sizes))
        # As pip would: every new worker imports it.
        subprocess.run([sys.executable, "-m", "compileall", "-qq", staging / "mindspore"], capture_output=True)
        shutil.rmtree(root, ignore_errors=True)
        (staging / "mindspore").rename(root)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _download(platform_tag: str, folder: Path) -> Path:
    """Have pip fetch the wheel, with the user's own configuration. Its progress goes to standard error."""
    command = [sys.executable, "-m", "pip", "download", f"mindspore=={VERSION}", "--no-deps", "--only-binary=:all:"]
    command += ["--no-cache-dir", "--python-version=3.11", f"--platform={platform_tag}", f"--dest={folder}"]
    environment = os.environ | {"TMPDIR": str(folder)}
    pip = subprocess.run(command, stdout=sys.__stderr__, stderr=subprocess.PIPE, text=True, env=environment)
    archive = next(folder.glob("*.whl"), None)
    if pip.returncode or archive is None:
        raise ToolchainError(
            f"pip could not download mindspore {VERSION}, which holds AKG:\n{pip.stderr}Try again. Or: {_REMEDY}"
        )
    return archive
