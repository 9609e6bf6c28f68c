"""Find and read the files of a user's kernel: one source with its headers, or an Ascend C project."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from veritune.errors import InputError

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
KERNEL_FOLDER, HOST_FOLDER = "op_kernel", "op_host"
# Host code for the 950, for callers of the op, and for its tests.
_NOT_TILING = re.compile(r"arch35|regbase|\b(op_api|tests?)/|\baclnn_")


@dataclass(frozen=True)
class SourceFiles:
    """Files are named by their paths from the folder that holds them all. Bytes that are not UTF-8 are surrogates.

    `hosts` are a project's host sources. `includes` gives the file that an #include means, by the includer and name.
    """

    texts: dict[str, str]
    kernel: str
    hosts: tuple[str, ...]
    includes: dict[tuple[str, str], str]

    def __hash__(self) -> int:
        return hash(tuple(self.texts.items()))

    def reached_from(self, *units: str) -> list[str]:
        """Return the units, and all that they include."""
        found = list(units)
        for name in found:
            found += {to: 0 for (by, _), to in self.includes.items() if by == name and to not in found}
        return found


def read_cce(path: Path) -> SourceFiles:
    text = _read(path).encode(errors="replace").decode().replace("\r\n", "\n")
    return SourceFiles({path.name: text}, path.name, (), {})


def read_ascendc(path: Path) -> SourceFiles:
    """`path` is a file, a project's folder, or the kernel to take from a project that has several."""
    kernel = _kernel_of(path) if path.is_dir() else path
    project = kernel.parent.parent
    hosts = _hosts_of(project, kernel) if kernel.parent.name == KERNEL_FOLDER else []
    if path.is_dir() and not hosts:
        raise InputError(f"{path} has no {HOST_FOLDER}/*.cpp with the op's definition and tiling")
    folders = [kernel.parent, *([project / HOST_FOLDER, project, project.parent] if hosts else [])]
    paths, texts, includes = [kernel, *hosts], {}, {}
    for file in paths:
        texts[file] = _read(file)
        for name in INCLUDE.findall(texts[file]):
            # CANN installs each op's kernel folder under the op's name, so ../add/x.h is in that op's op_kernel/.
            installed = project / re.sub(r"^(\.\./\w+)/", rf"\1/{KERNEL_FOLDER}/", name)
            places = [
                Path(os.path.normpath(place)) for place in (*(at / name for at in (file.parent, *folders)), installed)
            ]
            if found := next(filter(os.path.isfile, places if hosts else places[:-1]), None):
                includes[file, name] = found
                paths += [found] if found not in paths else []
    root = os.path.commonpath([file.parent for file in paths])
    names = {file: file.relative_to(root).as_posix() for file in paths}
    return SourceFiles(
        {names[file]: text for file, text in texts.items()},
        names[kernel],
        tuple(names[file] for file in hosts),
        {(names[file], name): names[found] for (file, name), found in includes.items()},
    )


def _kernel_of(project: Path) -> Path:
    sources = sorted(file for file in project.glob(f"{KERNEL_FOLDER}/*") if file.suffix in (".cpp", ".asc", ".cc"))
    kernels = [file for file in sources if "__global__" in _read(file)] or sources
    kernels = [file for file in kernels if not file.stem.endswith("_apt")] or kernels  # those are for the 950
    if not kernels:
        raise InputError(f"{project} has no {KERNEL_FOLDER}/*.cpp: --ascendc takes a file, or a project's folder")
    if len(kernels) > 1:
        names = ", ".join(file.name for file in kernels)
        raise InputError(f"{project} has the kernels {names}: name one, as in --ascendc {kernels[0]}")
    return kernels[0]


def _hosts_of(project: Path, kernel: Path) -> list[Path]:
    """In a project of several ops, each has files that are named after its kernel."""
    sources = sorted(project.glob(f"{HOST_FOLDER}/**/*.cpp"))
    hosts = [file for file in sources if not _NOT_TILING.search(file.relative_to(project).as_posix())]
    others = {file.stem for file in kernel.parent.glob("*.cpp")} - {kernel.stem}
    return [file for file in hosts if re.sub("_(def|tiling|infershape)$", "", file.stem) not in others]


def _read(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if b"\0" in content:
        raise InputError(f"{path} is not text that a C++ compiler reads: if it is UTF-16, save it as UTF-8")
    return re.sub(r"\r(?!\n)", "\n", content.decode("utf-8-sig", "surrogateescape"))
