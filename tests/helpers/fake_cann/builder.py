"""What the stand-in compiler does with a source: it builds the kernel for the simulator."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from veritune.targets.ascend.cce import entry_name, parameters, without_launcher
from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.listing import Listing
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim.simulator import chip_numbers
from veritune.targets.ascend.sim.source import compile_kernel
from veritune.workers.job import CandidateError


def compile_ascendc(text, chip, auto_sync):
    """Our header takes the place of CANN's. It has a vt_read_tiling of its own, which must not be the one that runs."""
    text = "#define vt_read_tiling card_read_tiling\n" + without_launcher(text).replace(
        '#include "kernel_tiling/', "//"
    )
    step = KernelLaunch(text, 1, [], [], listing=Listing((), {}), auto_sync=auto_sync)
    return compile_kernel(step, chip)


def build(cce, chip_name, is_ascendc, auto_sync, output):
    """Write the host library: the launcher that the source defines, which hands its kernel to the stand-in ACL."""
    chip, name = find(chip_name), entry_name(cce)
    if not re.search(rf"void\s+{name}_do\s*\([^()]*\)\s*\{{[^{{}}]*{name}<<<", cce):
        sys.exit(f"error: the source has no launcher {name}_do")
    if re.search(r"\b(block_idx|set_va_reg_sb)\b", re.sub(r"#ifdef __CCE_AICORE__.*?#endif", "", cce, flags=re.DOTALL)):
        sys.exit("error: the pass for the host has no block_idx or set_va_reg_sb")
    if chip.arch != "dav-c100" and "0x40000" in cce:
        sys.exit("error: the status word at 0x40000 is the first 910's")
    try:
        binary = (
            compile_ascendc(cce, chip, auto_sync) if is_ascendc else compile_kernel(KernelLaunch(cce, 1, [], []), chip)
        )
    except CandidateError as error:
        sys.exit(f"error: {error}")
    with tempfile.NamedTemporaryFile(dir=output.parent, suffix=".so", delete=False) as kernel:
        kernel.write(binary)
    launcher = f"""
        extern "C" void fake_launch(const char*, const char*, const double*, int, unsigned, void*, void**);
        extern "C" void {name}_do(unsigned blocks, void*, void* stream, void** args) {{
          static const double chip[] = {{{", ".join(str(float(number)) for number in chip_numbers(chip, 1))}}};
          fake_launch("{kernel.name}", "{chip.arch}", chip, {len(parameters(cce))}, blocks, stream, args);
        }}"""
    library = Path(kernel.name).with_suffix(".host")
    subprocess.run(["g++", "-shared", "-fPIC", "-xc++", "-", "-o", library], input=launcher, text=True, check=True)
    library.rename(output)
