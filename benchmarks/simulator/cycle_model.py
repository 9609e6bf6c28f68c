"""Fit the cycle model's constants on some times that Huawei measured, and score it on all the others.

It exits 1 if the chips' data files do not hold the fitted constants.
"""

import ctypes
import math
import sys
from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.ascend import cann_times
from benchmarks.common import table_header, table_row
from benchmarks.simulator import huawei_examples
from veritune.targets.ascend.chips.chip import chips, find
from veritune.targets.ascend.chips.dialect import adapt
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim import estimate, simulator, source

SIGMOIDS = {f"sigmoid {case.number}": case for case in cann_times.cases() if case.op == "sigmoid"}
EXAMPLES = huawei_examples.EXAMPLES | {
    name: huawei_examples.sigmoid(math.prod(case.shape), case.dtype, case.measured_us)
    for name, case in SIGMOIDS.items()
}
CHIP = find("910B1")
# Each constant, and the one time that sets it, in an order in which each depends only on those before.
FITS = {
    "vector_latency": ("bank_conflict_ub 1, none", "total"),
    "read_write_conflict": ("bank_conflict_ub 5, read and write", "total"),
    "memory_efficiency": ("data_copy 3, 64 x 2 KiB", "MTE2"),
    "shared_bytes_per_cycle": ("data_copy 7, all at one address", "MTE2"),
    "dma_issue": ("data_copy 1, 128 B", "MTE2"),
    "load_latency": ("add 1, one core", "MTE2"),
    "store_latency": ("add 1, one core", "MTE3"),
    "scalar_access": ("add 0, scalar", "total"),
}
# A launch is timed on one core by an add, and on 48 by the sigmoids that are so short that it is much of their time.
ONE_CORE = "add 1, one core"
SHORT = [name for name, case in SIGMOIDS.items() if case.number % 2 and case.measured_us < 10]
FITTED = {name for name, _ in FITS.values()} | set(SHORT)
# These repeat a fitted time to within 0.05%, so they are no test.
REPEATS = {"bank_conflict_ub 4, delayed write", "bank_conflict_ub 6, in place", "bank_conflict_ub 8, broadcast apart"}
# These repeat the vector time of add 3, which then counts only once.
SAME_VECTOR_TIME = {"add 4, two buffers", "add 5, loads bypass L2"}
KINDS = {"task": "whole runs", "total": "whole runs", "V": "vector pipe", "MTE2": "load pipe", "MTE3": "store pipe"}


@cache
def compiled(body: str) -> tuple[ctypes.CDLL, KernelLaunch]:
    cce = (
        'extern "C" __global__ void example(__gm__ half* x, __gm__ half* y, __gm__ half* z, int turns, int STEP) {\n'
        f"{body}\n}}"
    )
    step = KernelLaunch(adapt(cce, CHIP.arch), 1, [*"xyz", "turns", "STEP"], ["z"])
    return simulator.load(source.compile_kernel(step, CHIP)), step


def run(name: str, turns: int, constants: dict[str, float]) -> dict[str, float]:
    """The L2 cache shrinks with the data, so that a short loop overflows it as the whole example does."""
    example = EXAMPLES[name]
    chip = find(example.chip)
    smaller_cache = {"l2_mib": chip.constants["l2_mib"] * turns / example.turns}
    chip = replace(chip, constants=chip.constants | constants | smaller_cache)
    chip.constants["sustained_bytes_per_cycle"] = (
        chip.constants["chip_bytes_per_cycle"] * chip.constants["memory_efficiency"]
    )
    library, step = compiled(example.body)
    step = replace(step, block_dim=example.blocks, scalars={"turns": turns, "STEP": example.step})
    arrays = {name: np.zeros(example.blocks * turns * example.step, np.float32) for name in "xyz"}
    report = simulator.launch(library, step, chip, arrays)
    assert not report.stopped, report.faults
    found = estimate.summarise([report], chip, 1)
    pipes = {pipe: cycles / chip.constants["clock_mhz"] for pipe, cycles in found["pipe_cycles"].items()}
    return {"task": found["total_us"], "total": found["time_us"], **pipes}


def predict(name: str, constants: dict[str, float]) -> dict[str, float]:
    """Run two short loops, and continue the line through them to the example's length."""
    example = EXAMPLES[name]
    short = run(name, example.sample, constants)
    if example.sample == example.turns:
        return short
    long, further = run(name, 2 * example.sample, constants), example.turns / example.sample - 1
    return {what: short[what] + further * (long[what] - short[what]) for what in short}


def fit(predicted: dict[str, dict[str, float]]) -> dict[str, float]:
    found: dict[str, float] = {}
    for constant, (name, what) in FITS.items():
        guesses = [CHIP.constants[constant], 1.05 * CHIP.constants[constant]]
        times = [predict(name, found | {constant: guess})[what] for guess in guesses]
        found[constant] = float(np.polyval(np.polyfit(times, guesses, 1), EXAMPLES[name].measured[what]))
    on_one = EXAMPLES[ONE_CORE].measured["task"] - EXAMPLES[ONE_CORE].measured["total"]
    on_all = float(np.mean([EXAMPLES[name].measured["task"] - predicted[name]["total"] for name in SHORT]))
    per_core, fixed = np.polyfit([1, 48], [on_one, on_all], 1)
    return found | {"launch_us": float(fixed), "launch_us_per_core": float(per_core)}


def use_of(name: str, what: str) -> str:
    """Each run counts once as a whole. Its pipes' times are shown apart, and are no further test of the total."""
    if name in FITTED:
        return "of the fitted runs"
    is_timed_twice = what == "total" and "task" in EXAMPLES[name].measured
    if name in REPEATS or is_timed_twice or (name in SAME_VECTOR_TIME and what == "V"):
        return "repeats of another time"
    if name in SIGMOIDS:
        return "sigmoid, odd and long" if SIGMOIDS[name].number % 2 else "sigmoid, even"
    return f"set aside: {KINDS[what]}"


def main() -> int:
    predicted = {name: predict(name, {}) for name in EXAMPLES}
    ratios: dict[str, list[float]] = {}
    table_header("Example", "Time of", "Use", "Measured, us", "Model, us", "Model / measured")
    for name, example in EXAMPLES.items():
        for what, measured in example.measured.items():
            use, model = use_of(name, what), predicted[name][what]
            ratios.setdefault(use, []).append(model / measured)
            table_row(name, what, use, f"{measured:,.1f}", f"{model:,.1f}", f"{model / measured:.2f}")
    print()
    table_header("Times", "Count", "Model / measured", "Within 25%")
    for use, found in sorted(ratios.items()):
        table_row(use, len(found), f"{min(found):.2f} to {max(found):.2f}", sum(abs(x - 1) <= 0.25 for x in found))
    constants = fit(predicted)
    print("\nfitted:", ", ".join(f"{name} {value:.3g}" for name, value in constants.items()))
    wrong = {
        n for chip in chips().values() for n, value in constants.items() if abs(chip.constants[n] / value - 1) > 0.02
    }
    if wrong:
        print(f"the data files differ in {', '.join(sorted(wrong))}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
