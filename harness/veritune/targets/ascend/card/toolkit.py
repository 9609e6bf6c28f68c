"""Compile a candidate's CCE or Ascend C for a card, into a library with the kernel and its `NAME_do` launcher."""

import re
from pathlib import Path

from veritune.errors import ToolchainError
from veritune.targets.ascend.card import cann
from veritune.targets.ascend.cce import entry_name, parameters, without_comments, without_launcher
from veritune.targets.ascend.chips.dialect import guarded
from veritune.targets.ascend.program import KernelLaunch
from veritune.workers.job import CandidateError

# What a project's build would add. The workspace is only the kernel's own part, as on the simulator.
_PRELUDE = """\
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>
#include <type_traits>
#include "kernel_operator.h"
#include "kernel_tiling/kernel_tiling.h"
__aicore__ inline void vt_read_tiling(void* to, uint32_t size, GM_ADDR from) {
  for (uint32_t at = 0; at < size; ++at) static_cast<uint8_t*>(to)[at] = from[at];
}
namespace AscendC {
__aicore__ inline GM_ADDR vt_user_workspace(GM_ADDR workspace) { return workspace; }
}
#define GetUserWorkspace vt_user_workspace
#line 1
"""


def compile_kernel(step: KernelLaunch, arch: str) -> bytes:
    """Inside a job."""
    if step.listing:
        return _compile_ascendc(step)
    try:
        return cann.compile_in(Path.cwd(), _launchable(step.cce), arch).read_bytes()
    except cann.CompileError as error:
        complaint = str(error)
    raise CandidateError(complaint)  # out here, or the log would show our own traceback as its cause


def _launchable(cce: str) -> str:
    """AKG's source ends with the launcher that we call. Other source, and any with scalars, gets one."""
    text = guarded(without_comments(cce))
    has_launcher = re.search(rf'extern\s+"C"\s+void\s+{entry_name(cce)}_do\s*\([^()]*void\s*\*\s*\*\s*\w+\s*\)', text)
    if has_launcher and not any(parameter.is_scalar for parameter in parameters(cce)):
        return text
    return f"{without_launcher(text)}\n{launcher_of(cce)}"


def _compile_ascendc(step: KernelLaunch) -> bytes:
    """It takes CANN's own kernel_operator.h."""
    bisheng = next((path for path in cann.find_compilers() if path.name == "bisheng"), None)
    if bisheng is None:
        raise ToolchainError("Ascend C needs bisheng, from a CANN that compiles .asc files. Or use --target ascend-sim")
    kernel = step.cce.replace("__global__ __aicore__", "__global__ __vector__")
    Path("kernel.asc").write_text(_PRELUDE + kernel + launcher_of(step.cce), encoding="utf-8")
    flags = ["-shared", "-fPIC", "--npu-arch=dav-2201", *([] if step.auto_sync else ["--cce-auto-sync=off"])]
    if complaint := cann.complaint_of(bisheng, [[*flags, "kernel.asc", "-o", "kernel.so"]], Path.cwd()):
        raise CandidateError(complaint)
    return Path("kernel.so").read_bytes()


def launcher_of(cce: str) -> str:
    """A launcher of the form of AKG's."""
    arguments = ", ".join(
        f"*({kind}*)&args[{number}]" if is_scalar else f"({kind}*)args[{number}]".replace("GM_ADDR", "uint8_t")
        for number, (_, kind, is_scalar) in enumerate(parameters(cce))
    )
    return (
        f'extern "C" void {entry_name(cce)}_do(uint32_t blocks, void*, void* stream, void** args) {{\n'
        f"  {entry_name(cce)}<<<blocks, 0, stream>>>({arguments});\n}}\n"
    )
