"""Find CANN, and compile CCE source with it. Exports embed this file."""

import os
import shutil
import subprocess
from pathlib import Path

# CANN 8.5 and later, then earlier releases.
_USUAL_HOMES = ("/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest")
_COMPILER_FOLDERS = ("bin", "tools/ccec_compiler/bin", "compiler/ccec_compiler/bin")
_COMPLAINT_LENGTH = 600
# What Huawei's own builds give the code generator, in asc-devkit's bisheng_intf.cmake. The scalar unit's access to UB
# seems to need `addr-transform`. No overflow is recorded, since a masked logit causes one even in a good step.
_CODEGEN_OPTIONS = {
    "dav-c100": "function-stack-size=16000 record-overflow=false jump-expand=false mask-opt=false",
    "dav-c220-vec": "stack-size=0x8000 function-stack-size=0x8000 record-overflow=false addr-transform "
    "dcci-insert-for-scalar=false",
}


def find_library() -> Path | None:
    listed = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
    folders = [*listed, *(home / "lib64" for home in _homes())]
    return next((path.absolute() for folder in folders if (path := folder / "libascendcl.so").exists()), None)


def find_compilers() -> list[Path]:
    """Those that CANN has of `bisheng` and its older name `ccec`, in the order to try them."""
    folders = [str(home / part) for home in _homes() for part in _COMPILER_FOLDERS]
    path = os.pathsep.join([os.environ.get("PATH", ""), *folders])
    return [Path(found).absolute() for name in ("bisheng", "ccec") if (found := shutil.which(name, path=path))]


def compiler_versions() -> dict[str, str]:
    return {path.name: _run([str(path), "--version"]).stdout.strip() for path in find_compilers()}


class CompileError(RuntimeError):
    """No compiler of CANN's took the source."""


def compile_in(folder: Path, cce: str, arch: str) -> Path:
    """Return a library with the kernel and its `NAME_do` launcher, from the first compiler that can build one."""
    (folder / "kernel.cce").write_text(cce, encoding="utf-8")
    complaints = []
    for compiler in find_compilers():
        complaints.append(complaint_of(compiler, _commands(compiler.name, arch), folder))
        if not complaints[-1]:
            return folder / "kernel.so"
    raise CompileError("; ".join(complaints) or "neither bisheng nor ccec was found: source CANN's set_env.sh")


def complaint_of(compiler: Path, commands: list[list[str]], folder: Path) -> str:
    """Run the compiler with each list of arguments. Return why it failed, or nothing."""
    for arguments in commands:
        done = _run([str(compiler), *arguments], folder)
        if done.returncode:
            return f"{compiler.name} failed: {(done.stderr or done.stdout).strip()[:_COMPLAINT_LENGTH]}"
    return ""


def _commands(compiler: str, arch: str) -> list[list[str]]:
    """For bisheng, the command with which others have run such kernels on a 910B2. For ccec, the two that AKG runs."""
    options = [flag for option in _CODEGEN_OPTIONS[arch].split() for flag in ("-mllvm", f"-cce-aicore-{option}")]
    source, library = ["-O2", f"--cce-aicore-arch={arch}", *options, "kernel.cce"], find_library()
    linked = [f"-L{library.parent}", "-lascendcl", "-lruntime"] if library else []
    if compiler == "bisheng":
        return [["-fPIC", "-shared", "-xcce", "-std=c++17", *source, "-o", "kernel.so", *linked]]
    return [
        ["-c", *source, "-o", "kernel.o", "-fPIC", "-pthread"],
        ["--cce-fatobj-link", "-fPIC", "-shared", "-o", "kernel.so", "kernel.o", *linked],
    ]


def _homes() -> list[Path]:
    named = [os.environ.get(name) for name in ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")]
    return [Path(home) for home in (*named, *_USUAL_HOMES) if home]


def _run(command: list[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
