"""Time a check of each right Ascend C case, and a trial of a search, as whole commands on a freshly edited source."""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

CASES = Path(__file__).parents[2] / "tests/data/ascendc"
TRIALS = 16


def timed(command: str, case: dict, *flags: str) -> tuple[float, float, dict]:
    """Return the seconds on the clock and of the processor, and the command's result."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(CASES, folder, dirs_exist_ok=True)
        for source in Path(folder).rglob("*.cpp"):  # so that no build is found in the cache
            source.write_text(f"{source.read_text()}\nconstexpr long edited = {time.time_ns()};\n")
        words = [command, case["op"], "--ascendc", case["ascendc"], "--target", "ascend-sim", "--chip", "910B2"]
        for key in ("shape", "dtype", "labels", "block_dim"):
            words += [f"--{key.replace('_', '-')}", str(case[key])] if key in case else []
        start, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        arguments = [sys.executable, "-m", "veritune", *words, *flags, "--json"]
        done = subprocess.run(arguments, cwd=folder, capture_output=True, check=True)
        processor = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
        return time.monotonic() - start, processor, json.loads(done.stdout)


def main() -> None:
    cases = {case["name"]: case for case in yaml.safe_load((CASES / "cases.yaml").read_text()) if "counts" in case}
    timed("verify", cases["rms_norm_float16"])  # precompiles the headers, as a first command does once
    for name, case in cases.items():
        clock, processor, _ = timed("verify", case)
        print(f"check of {name}: {clock:.1f} s, {processor:.1f} s of processor time", flush=True)
    for name in ("hinge", "squared_error_sum"):
        clock, processor, result = timed("tune", cases[name], "--trials", str(TRIALS), "--jobs", "1")
        print(
            f"trial of {name}: {clock / TRIALS:.1f} s, {processor / TRIALS:.1f} s of processor time; "
            f"{result['speed_up']:.2f}x with {result['config']}, of {result['trials']}",
            flush=True,
        )


if __name__ == "__main__":
    main()
