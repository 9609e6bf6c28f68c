"""Compile a kernel's text for a card, with CANN's own compiler and kernel_operator.h."""

import subprocess
from pathlib import Path

from veritune.errors import ToolchainError
from veritune.targets.ascend.card import cann
from veritune.targets.ascend.cce import entry_point, parameters
from veritune.targets.ascend.program import KernelLaunch
from veritune.workers.job import CandidateError

_COMPLAINT_LENGTH = 600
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


def compile_for_card(step: KernelLaunch) -> bytes:
    """Inside a job: return a library with the kernel and its `NAME_do` launcher."""
    bisheng = next((path for path in cann.find_compilers() if path.name == "bisheng"), None)
    if bisheng is None:
        raise ToolchainError("Ascend C needs bisheng, from a CANN that compiles .asc files. Or use --target ascend-sim")
    name = entry_point(step.cce)[0]
    arguments = ", ".join(
        f"*({each.kind}*)&args[{number}]" if each.is_scalar else f"(uint8_t*)args[{number}]"
        for number, each in enumerate(parameters(step.cce))
    )
    Path("kernel.asc").write_text(
        f"{_PRELUDE}{step.cce.replace('__global__ __aicore__', '__global__ __vector__')}"
        f'extern "C" void {name}_do(uint32_t blocks, void*, void* stream, void** args) {{\n'
        f"  {name}<<<blocks, 0, stream>>>({arguments});\n}}\n",
        encoding="utf-8",
    )
    flags = ["-shared", "-fPIC", "--npu-arch=dav-2201", *([] if step.auto_sync else ["--cce-auto-sync=off"])]
    command = [str(bisheng), *flags, "kernel.asc", "-o", "kernel.so"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CandidateError(f"bisheng failed: {(done.stderr or done.stdout).strip()[:_COMPLAINT_LENGTH]}")
    return Path("kernel.so").read_bytes()
