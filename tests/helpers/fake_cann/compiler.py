"""A stand-in for bisheng and ccec, by the name that it is run under. It builds the kernel for the simulator.

It takes only the command lines that are known to work, and only what the chosen generation's headers declare.
FAKE_CCEC_FAILS makes both fail, and FAKE_BISHENG_FAILS only the one.
"""

import argparse
import hashlib
import itertools
import os
import runpy
import sys
from pathlib import Path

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


def build(source, arch, output):
    """Many tests build the same kernel, and importing Veritune takes longer than compiling one. So builds are kept."""
    text, auto_sync = source.read_text(), "--cce-auto-sync=off" not in sys.argv
    key = hashlib.sha256(repr((text, arch, source.suffix, auto_sync)).encode()).hexdigest()
    kept = Path(sys.argv[0]).with_name(key)
    if not kept.exists():
        builder = runpy.run_path(str(Path(__file__).with_name("builder.py")))["build"]
        builder(text, CHIPS[arch], source.suffix == ".asc", auto_sync, kept)
    output.write_bytes(kept.read_bytes())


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
    build(given.source, "dav-c220-vec", given.o)
    sys.exit()
step = program if program == "bisheng" else "ccec -c" if "-c" in flags else "ccec link"
if set(flags) != FLAGS[step] or (step != "ccec link") != bool(given.cce_aicore_arch):
    sys.exit(f"error: {step} does not take {sys.argv[1:]}")
if step == "ccec link":
    given.o.write_bytes(given.source.read_bytes())
else:
    build(given.source, given.cce_aicore_arch, given.o)
