"""Compile a candidate's CCE source for a card."""

import re
from pathlib import Path

from veritune.targets.ascend.card import cann
from veritune.targets.ascend.cce import entry_point, parameters, without_comments, without_launcher
from veritune.targets.ascend.chips.dialect import guarded
from veritune.workers.job import CandidateError


def compile_kernel(cce: str, arch: str) -> bytes:
    """Inside a job."""
    try:
        return cann.compile_in(Path.cwd(), with_launcher(cce), arch).read_bytes()
    except cann.CompileError as error:
        raise CandidateError(str(error)) from None


def with_launcher(cce: str) -> str:
    """AKG's source ends with the launcher that we call. Other source, and any with scalars, gets one of that form."""
    name, text = entry_point(cce)[0], guarded(without_comments(cce))
    has_launcher = re.search(rf'extern\s+"C"\s+void\s+{name}_do\s*\([^()]*void\s*\*\s*\*\s*\w+\s*\)', text)
    if has_launcher and not any(parameter.is_scalar for parameter in parameters(cce)):
        return text
    arguments = ", ".join(
        f"*({kind}*)&args[{number}]" if is_scalar else f"({kind}*)args[{number}]".replace("GM_ADDR", "uint8_t")
        for number, (_, kind, is_scalar) in enumerate(parameters(cce))
    )
    return (
        f"{without_launcher(text)}\n"
        f'extern "C" void {name}_do(uint32_t blocks, void* l2, void* stream, void** args) {{\n'
        f"  {name}<<<blocks, l2, stream>>>({arguments});\n}}\n"
    )
