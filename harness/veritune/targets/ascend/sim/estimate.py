"""Put the cycle model's figures for each block together into an estimate for the chip."""

import heapq
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NotRequired

import numpy as np

from veritune.support import formatting
from veritune.targets.ascend.chips.chip import Chip, find
from veritune.targets.ascend.sim.faults import PIPES
from veritune.targets.ascend.sim.simulator import Report
from veritune.targets.base import Estimate

PIPE_WORDS = {"S": "the scalar unit", "V": "the vector pipe", "MTE2": "the load pipe", "MTE3": "the store pipe"}
_COLUMNS = 100


class CycleEstimate(Estimate):
    """`pipe_cycles` are the busy cycles of the slowest core, and `blocks` each kernel's blockDim.

    `activity` has a digit for each hundredth of the time: how busy each pipe of that core is then, from 0 to 9.
    """

    cycles: int
    pipe_cycles: dict[str, int]
    bottleneck: str
    bandwidth_floor_us: float
    times_floor: float
    blocks: list[int]
    counts: dict[str, int]
    chip: NotRequired[str]  # records of the first cycle model have neither
    launch_us: NotRequired[float]
    activity: NotRequired[dict[str, str]]


def explain(estimate: CycleEstimate) -> dict[str, str]:
    chip, bottleneck = find(estimate.get("chip")), estimate["bottleneck"]
    pipes = ", ".join(f"{pipe} {cycles:,}" for pipe, cycles in estimate["pipe_cycles"].items())
    cycles = f"{estimate['cycles']:,} (estimated), blockDim {' + '.join(map(str, estimate['blocks']))}"
    if launches := estimate.get("launch_us"):
        cycles += f", with {formatting.duration(launches)} to launch the kernels after the first"
    bound = "the memory's bandwidth bounds it"
    if bottleneck in PIPE_WORDS:
        share = estimate["pipe_cycles"][bottleneck] / max(estimate["cycles"], 1)
        bound = f"{PIPE_WORDS[bottleneck]} bounds it, busy for {share:.0%} of the time"
        digits = estimate.get("activity", {}).get(bottleneck, "")
        idle = {"first": len(digits) - len(digits.lstrip("0")), "last": len(digits) - len(digits.rstrip("0"))}
        if ends := [f"the {end} {columns / _COLUMNS:.0%}" for end, columns in idle.items() if columns >= 5]:
            bound += f" and idle for {' and '.join(ends)}"
    floor = formatting.duration(estimate["bandwidth_floor_us"])
    return {
        "chip": f"{chip.name} ({chip.generation}), {chip.cores} cores at {chip.constants['clock_mhz']} MHz",
        "cycles": cycles,
        "per pipe": f"{pipes} busy cycles on the slowest core; the bottleneck is {bottleneck}",
        "floor": f"{estimate['times_floor']:g} times the bandwidth floor of {floor}; {bound}",
        "counts": formatting.counts(estimate["counts"]).replace("dmas", "DMAs"),
    }


def summarise(reports: Sequence[Report], chip: Chip, argument_bytes: int) -> CycleEstimate:
    """Estimate kernels that run one after another. Every candidate pays for one launch: only `total_us` has it."""
    clock = chip.constants["clock_mhz"]
    launches = sum(launch_cycles(report, chip) for report in reports[1:])
    cycles = launches + sum(kernel_cycles(report, chip) for report in reports)
    busy = {"memory": sum(_memory_cycles(report, chip) for report in reports)} | dict.fromkeys(PIPES, 0.0)
    counts: Counter[str] = Counter()
    for report in reports:
        placed = place_blocks(report, chip)
        last_core, _, _ = max(placed, key=lambda place: place[2])
        for (core, _, _), (_, *pipes) in zip(placed, report.blocks, strict=True):
            for pipe, held in zip(PIPES, pipes, strict=True):
                busy[pipe] += held * (core == last_core)
        counts.update(report.counts)
    floor = argument_bytes / chip.constants["chip_bytes_per_cycle"]
    return {
        "time_us": round(cycles / clock, 4),
        "total_us": round((cycles + launch_cycles(reports[0], chip)) / clock, 4),
        "cycles": round(cycles),
        "pipe_cycles": {pipe: round(busy[pipe]) for pipe in PIPES},
        "bottleneck": max(busy, key=busy.__getitem__),
        "bandwidth_floor_us": round(floor / clock, 4),
        "times_floor": round(cycles / floor, 2),
        "blocks": [len(report.blocks) for report in reports],
        "counts": dict(counts),
        "chip": chip.key,
        "launch_us": round(launches / clock, 4),
        "activity": _activity(reports, chip, cycles),
    }


def starts(reports: Sequence[Report], chip: Chip) -> list[float]:
    """The cycle at which each kernel begins."""
    found = [0.0]
    for before, report in itertools.pairwise(reports):
        found.append(found[-1] + kernel_cycles(before, chip) + launch_cycles(report, chip))
    return found


def _activity(reports: Sequence[Report], chip: Chip, cycles: float) -> dict[str, str]:
    edges, busy_so_far = np.linspace(0, max(cycles, 1), _COLUMNS + 1), np.zeros((len(PIPES), _COLUMNS + 1))
    for report, start in zip(reports, starts(reports, chip), strict=True):
        core = report.slowest_core
        for total, bins in zip(busy_so_far, core["bins"], strict=True):
            total += np.interp(edges, start + core["bin_cycles"] * np.arange(len(bins) + 1), np.cumsum([0, *bins]))
    shares = np.diff(busy_so_far) / edges[1]
    digits = np.where(shares < 1e-6, 0, np.clip(np.round(shares * 9), 1, 9)).astype(int)
    return {pipe: "".join(map(str, row)) for pipe, row in zip(PIPES, digits, strict=True)}


def kernel_cycles(report: Report, chip: Chip) -> float:
    """The cores' time, unless the memory needs longer for all that they ask of it."""
    return max(_memory_cycles(report, chip), *(end for _, _, end in place_blocks(report, chip)))


def launch_cycles(report: Report, chip: Chip) -> float:
    cores, constants = min(len(report.blocks), chip.cores), chip.constants
    return (constants["launch_us"] + cores * constants["launch_us_per_core"]) * constants["clock_mhz"]


def place_blocks(report: Report, chip: Chip) -> list[tuple[int, float, float]]:
    """Give each block to the core that is free first. Return each block's core, start and end."""
    cores = [(0.0, core) for core in range(chip.cores)]
    placed = []
    for cycles, *_ in report.blocks:
        start, core = heapq.heappop(cores)
        placed.append((core, start, start + cycles))
        heapq.heappush(cores, (start + cycles, core))
    return placed


def _memory_cycles(report: Report, chip: Chip) -> float:
    """Stores stay in the L2 cache, as far as it has room for them beside what was loaded."""
    constants, stored = chip.constants, report.counts["bytes_stored"]
    overflow = report.bytes_fetched + stored - constants["l2_mib"] * 2**20
    written_back = min(stored, max(0, overflow))
    in_memory, in_l2 = report.bytes_fetched + written_back, report.bytes_found + stored - written_back
    return in_memory / constants["chip_bytes_per_cycle"] + in_l2 / constants["l2_bytes_per_cycle"]
