"""A stand-in for bisheng and ccec, by the name that it is run under. It builds the kernel for the simulator.

It takes only the command lines that are known to work, and only what the chosen generation's headers declare.
FAKE_CCEC_FAILS makes both fail, and FAKE_BISHENG_FAILS only the one.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from veritune.targets.ascend.ascendc import compile as ascendc
from veritune.targets.ascend.cce import entry_name, parameters, without_launcher
from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.listing import Listing
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim.simulator import chip_numbers
from veritune.targets.ascend.sim.source import compile_kernel
from veritune.workers.job import CandidateError

CHIPS = {"dav-c100": "910", "dav-c220-vec": "910B2"}
FLAGS = {
    "bisheng": {"-fPIC", "-shared", "-xcce", "-O2", "-std=c++17", "-lascendcl", "-lruntime"},
    "ccec -c": {"-c", "-O2", "-fPIC", "-pthread"},
    "ccec link": {"--cce-fatobj-link", "-fPIC", "-shared", "-lascendcl", "-lruntime"},
}
OPTIONS = {
    "dav-c100": ["function-stack-size=16000", "record-overflow=false", "jump-expand=false", "mask-opt=false"],
    "dav-c220-vec": [
        *("stack-size=0x8000", "function-stack-size=0x8000", "record-overflow=false"),
        *("addr-transform", "dcci-insert-for-scalar=false"),
    ],
}


def compile_ascendc(text, chip):
    """Our header takes the place of CANN's. It has a vt_read_tiling of its own, which must not be the one that runs."""
    text = "#define vt_read_tiling card_read_tiling\n" + without_launcher(text).replace(
        '#include "kernel_tiling/', "//"
    )
    step = KernelLaunch(text, 1, [], [], listing=Listing((), {}), auto_sync="--cce-auto-sync=off" not in sys.argv)
    return ascendc.compile_kernel(step, chip)


def build(cce, arch, compile_kernel=compile_kernel):
    """Return the host library: the launcher that the source defines, which hands its kernel to the stand-in ACL."""
    chip, name = find(CHIPS[arch]), entry_name(cce)
    if not re.search(rf"void\s+{name}_do\s*\([^()]*\)\s*\{{[^{{}}]*{name}<<<", cce):
        raise CandidateError(f"the source has no launcher {name}_do")
    if re.search(r"\b(block_idx|set_va_reg_sb)\b", re.sub(r"#ifdef __CCE_AICORE__.*?#endif", "", cce, flags=re.DOTALL)):
        raise CandidateError("the pass for the host has no block_idx or set_va_reg_sb")
    if arch != "dav-c100" and "0x40000" in cce:
        raise CandidateError("the status word at 0x40000 is the first 910's")
    with tempfile.NamedTemporaryFile(dir=Path(sys.argv[0]).parent, suffix=".so", delete=False) as kernel:
        kernel.write(compile_kernel(cce, chip))
    launcher = f"""
        extern "C" void fake_launch(const char*, const char*, const double*, int, unsigned, void*, void**);
        extern "C" void {name}_do(unsigned blocks, void*, void* stream, void** args) {{
          static const double chip[] = {{{", ".join(str(float(number)) for number in chip_numbers(chip, 1))}}};
          fake_launch("{kernel.name}", "{arch}", chip, {len(parameters(cce))}, blocks, stream, args);
        }}"""
    library = Path(kernel.name).with_suffix(".host")
    subprocess.run(["g++", "-shared", "-fPIC", "-xc++", "-", "-o", library], input=launcher, text=True, check=True)
    return library.read_bytes()


program = Path(sys.argv[0]).name
if os.environ.get("FAKE_CCEC_FAILS") or os.environ.get(f"FAKE_{program.upper()}_FAILS"):
    sys.exit("error: the stand-in was told to fail")
parser = argparse.ArgumentParser(program, allow_abbrev=False)
parser.add_argument("source", type=Path)
parser.add_argument("-o", type=Path, required=True)
parser.add_argument("-L", type=Path)
parser.add_argument("--cce-aicore-arch", choices=CHIPS)
options = {word for before, word in itertools.pairwise(sys.argv) if before == "-mllvm"}
given, flags = parser.parse_known_args([word for word in sys.argv[1:] if word not in {"-mllvm", *options}])
if given.cce_aicore_arch and options != {f"-cce-aicore-{option}" for option in OPTIONS[given.cce_aicore_arch]}:
    sys.exit(f"error: Huawei's builds for {given.cce_aicore_arch} do not pass {sorted(options)}")
if given.source.suffix == ".asc":
    if program != "bisheng" or set(flags) - {"--cce-auto-sync=off"} != {"-shared", "-fPIC", "--npu-arch=dav-2201"}:
        sys.exit(f"error: {program} does not take {sys.argv[1:]}")
    given.o.write_bytes(build(given.source.read_text(), "dav-c220-vec", compile_ascendc))
    sys.exit()
step = program if program == "bisheng" else "ccec -c" if "-c" in flags else "ccec link"
if set(flags) != FLAGS[step] or (step != "ccec link") != bool(given.cce_aicore_arch):
    sys.exit(f"error: {step} does not take {sys.argv[1:]}")
try:
    linking = step == "ccec link"
    given.o.write_bytes(
        given.source.read_bytes() if linking else build(given.source.read_text(), given.cce_aicore_arch)
    )
except CandidateError as error:
    sys.exit(f"error: {error}")
