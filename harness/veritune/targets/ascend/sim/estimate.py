"""Put the cycle model's figures for each block together into an estimate for the chip."""

import heapq
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NotRequired

import numpy as np

from veritune.support import formatting
from veritune.targets.ascend.chips.chip import Chip, find
from veritune.targets.ascend.sim.faults import PIPES
from veritune.targets.ascend.sim.simulator import Report
from veritune.targets.base import Estimate

PIPE_WORDS = {"S": "the scalar unit", "V": "the vector pipe", "MTE2": "the load pipe", "MTE3": "the store pipe"}
_COLUMNS = 100
_NEAR_THE_FLOOR = 1.3  # loads that take less than this many floors are waiting for the memory, not for their pipe
_PIPE_REMEDIES = {
    "S": "take larger tiles, and replace scalar accesses, short loops and mask writes by vector instructions",
    "V": "look for a cheaper formula, full repeats, and sources in different banks",
    "MTE2": "load longer bursts, and load once what every tile or core needs",
    "MTE3": "store longer bursts",
}


class CycleEstimate(Estimate):
    """`pipe_cycles` are the busy cycles of the slowest core, and `blocks` each kernel's blockDim.

    `activity` has a digit for each hundredth of the time: how busy each pipe of that core is then, from 0 to 9.
    `start_cycles` are those before a project's first instruction, and `core_use` the share of all cores' time after
    that in which they have a block. `eager` is added by whoever knows the formula.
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
    start_cycles: NotRequired[int]
    core_use: NotRequired[float]
    eager: NotRequired[dict[str, Any]]


def explain(estimate: CycleEstimate) -> dict[str, str]:
    chip, bottleneck = find(estimate.get("chip")), estimate["bottleneck"]
    pipes = ", ".join(f"{pipe} {cycles:,}" for pipe, cycles in estimate["pipe_cycles"].items())
    cycles = f"{estimate['cycles']:,} (estimated), blockDim {' + '.join(map(str, estimate['blocks']))}"
    if launches := estimate.get("launch_us"):
        cycles += f", with {formatting.duration(launches)} to launch the kernels after the first"
    bound = "the memory's bandwidth bounds it"
    if bottleneck in PIPE_WORDS:
        share = estimate["pipe_cycles"][bottleneck] / max(estimate["cycles"], 1)
        bound = f"{PIPE_WORDS[bottleneck]} is busy for {share:.0%} of the time"
        digits = estimate.get("activity", {}).get(bottleneck, "")
        idle = {"first": len(digits) - len(digits.lstrip("0")), "last": len(digits) - len(digits.rstrip("0"))}
        if ends := [f"the {end} {columns / _COLUMNS:.0%}" for end, columns in idle.items() if columns >= 5]:
            bound += f" and idle for {' and '.join(ends)}"
    floor = formatting.duration(estimate["bandwidth_floor_us"])
    words = {"main cost": largest_cost(estimate, chip)} if "core_use" in estimate else {}
    if eager := estimate.get("eager"):
        times = formatting.ratio(eager["total_us"] / estimate["total_us"])
        words["eager"] = (
            f"{formatting.duration(eager['total_us'])}, or {times} as long, with one kernel for each of the formula's "
            f"{eager['kernels']} operations: a model of eager execution, not a measurement of torch_npu"
        )
    return words | {
        "chip": f"{chip.name} ({chip.generation}), {chip.cores} cores at {chip.constants['clock_mhz']} MHz",
        "cycles": cycles,
        "per pipe": f"{pipes} busy cycles on the slowest core; the bottleneck is {bottleneck}",
        "floor": f"{estimate['times_floor']:g} times the bandwidth floor of {floor}; {bound}",
        "counts": formatting.counts(estimate["counts"]).replace("dmas", "DMAs"),
    }


def largest_cost(estimate: CycleEstimate, chip: Chip) -> str:
    """Divide `total_us` among its causes. Name the largest, with what to try."""
    clock, start, used = chip.constants["clock_mhz"], estimate["start_cycles"], min(max(estimate["blocks"]), chip.cores)
    total, floor = estimate["total_us"] * clock, estimate["bandwidth_floor_us"] * clock
    work = max(estimate["cycles"] - estimate["launch_us"] * clock - start, 1)
    busy = estimate["pipe_cycles"] | {"S": estimate["pipe_cycles"]["S"] - start}
    pipe = max(busy, key=busy.__getitem__)
    # What would be left with the work spread evenly, and every further core launched.
    more_launch = launch_cycles(chip.cores, chip) - launch_cycles(used, chip)
    spread = min(work, max(work * estimate["core_use"], floor) + more_launch)
    if estimate["bottleneck"] == "memory" or (pipe == "MTE2" and spread < _NEAR_THE_FLOOR * floor):
        costs = {"the memory's bandwidth; only fewer bytes help, as by a narrower type or by fusing more": spread}
    else:
        on_pipe = spread * busy[pipe] / work
        costs = {
            f"{PIPE_WORDS[pipe]}; {_PIPE_REMEDIES[pipe]}": on_pipe,
            "pipes that wait for each other; try several tiles on each core, with two buffers": spread - on_pipe,
        }
    unused = f"{chip.cores - used} of {chip.cores} have no block" if used < chip.cores else "their shares are uneven"
    costs[f"idle cores, since {unused}; divide the work evenly among more of them"] = work - spread
    fewer = "fewer kernels or cores" if len(estimate["blocks"]) > 1 else "fewer cores"
    costs[f"the launch{' and the start' if start else ''}; try {fewer}, or give one launch more work"] = total - work
    cause = max(costs, key=costs.__getitem__)
    return f"{costs[cause] / total:.0%} of the time with the launch goes to {cause}"


def summarise(reports: Sequence[Report], chip: Chip, argument_bytes: int) -> CycleEstimate:
    """Estimate kernels that run one after another. Every candidate pays for one launch: only `total_us` has it."""
    clock = chip.constants["clock_mhz"]
    launches = sum(launch_cycles(len(report.blocks), chip) for report in reports[1:])
    cycles = launches + sum(kernel_cycles(report, chip) for report in reports)
    busy = {"memory": sum(_memory_cycles(report, chip) for report in reports)} | dict.fromkeys(PIPES, 0.0)
    counts: Counter[str] = Counter()
    in_blocks = until_last_core = 0.0
    for report in reports:
        placed = place_blocks(report, chip)
        last_core, _, last_end = max(placed, key=lambda place: place[2])
        in_blocks += sum(end - begin - report.start for _, begin, end in placed)
        until_last_core += last_end - report.start
        for (core, _, _), (_, *pipes) in zip(placed, report.blocks, strict=True):
            for pipe, held in zip(PIPES, pipes, strict=True):
                busy[pipe] += held * (core == last_core)
        counts.update(report.counts)
    start = sum(report.start for report in reports)
    after_start = busy | {"S": busy["S"] - start}
    floor = argument_bytes / chip.constants["chip_bytes_per_cycle"]
    return {
        "time_us": round(cycles / clock, 4),
        "total_us": round((cycles + launch_cycles(len(reports[0].blocks), chip)) / clock, 4),
        "cycles": round(cycles),
        "pipe_cycles": {pipe: round(busy[pipe]) for pipe in PIPES},
        "bottleneck": max(after_start, key=after_start.__getitem__),
        "bandwidth_floor_us": round(floor / clock, 4),
        "times_floor": round(cycles / floor, 2),
        "blocks": [len(report.blocks) for report in reports],
        "counts": dict(counts),
        "chip": chip.key,
        "launch_us": round(launches / clock, 4),
        "activity": _activity(reports, chip, cycles),
        "start_cycles": round(start),
        "core_use": round(in_blocks / max(until_last_core * chip.cores, 1), 3),
    }


def starts(reports: Sequence[Report], chip: Chip) -> list[float]:
    """The cycle at which each kernel begins."""
    found = [0.0]
    for before, report in itertools.pairwise(reports):
        found.append(found[-1] + kernel_cycles(before, chip) + launch_cycles(len(report.blocks), chip))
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
    return max(report.start + _memory_cycles(report, chip), *(end for _, _, end in place_blocks(report, chip)))


def launch_cycles(blocks: int, chip: Chip) -> float:
    cores, constants = min(blocks, chip.cores), chip.constants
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


def memory_cycles(fetched: float, found: float, stored: float, chip: Chip) -> float:
    """Time the bytes that are fetched from the memory, found in the L2 cache, and stored.

    Stores stay in the cache, as far as it has room for them beside what was loaded.
    """
    constants = chip.constants
    written_back = min(stored, max(0, fetched + stored - constants["l2_mib"] * 2**20))
    in_memory, in_l2 = fetched + written_back, found + stored - written_back
    return in_memory / constants["sustained_bytes_per_cycle"] + in_l2 / constants["l2_bytes_per_cycle"]


def _memory_cycles(report: Report, chip: Chip) -> float:
    return memory_cycles(report.bytes_fetched, report.bytes_found, report.counts["bytes_stored"], chip)
