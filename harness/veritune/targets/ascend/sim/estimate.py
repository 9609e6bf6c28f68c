"""Put the cycle model's figures for each block together into an estimate for the chip."""

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import Any

from veritune.support import formatting
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.sim.simulator import PIPES, Report
from veritune.targets.base import Estimate


class CycleEstimate(Estimate):
    """`pipe_cycles` are the busy cycles of the slowest core, and `blocks` each kernel's blockDim."""

    cycles: int
    pipe_cycles: dict[str, int]
    bottleneck: str
    bandwidth_floor_us: float
    times_floor: float
    blocks: list[int]
    counts: dict[str, int]


def explain(estimate: CycleEstimate) -> dict[str, str]:
    pipes = ", ".join(f"{pipe} {cycles:,}" for pipe, cycles in estimate["pipe_cycles"].items())
    floor = formatting.duration(estimate["bandwidth_floor_us"])
    return {
        "cycles": f"{estimate['cycles']:,} (estimated), blockDim {' + '.join(map(str, estimate['blocks']))}",
        "per pipe": f"{pipes} busy cycles on the slowest core; the bottleneck is {estimate['bottleneck']}",
        "floor": f"{estimate['times_floor']:g} times the bandwidth floor of {floor}",
        "counts": formatting.counts(estimate["counts"]).replace("dmas", "DMAs"),
    }


def summarise(reports: Sequence[Report], chip: Chip, argument_bytes: int) -> CycleEstimate:
    """Estimate kernels that run one after another. Launch overhead is left out."""
    bandwidth, clock = chip.constants["chip_bytes_per_cycle"], chip.constants["clock_mhz"]
    cycles = 0.0
    busy: dict[str, float] = dict.fromkeys([*PIPES, "memory"], 0.0)
    counts: Counter[str] = Counter()
    for report in reports:
        placed = _place_blocks(report, chip)
        last_core, _, end = max(placed, key=lambda place: place[2])
        for (core, _, _), (_, *pipes) in zip(placed, report.blocks, strict=True):
            for pipe, held in zip(PIPES, pipes, strict=True):
                busy[pipe] += held * (core == last_core)
        # Each core's pipes were given a fair share of the bandwidth, but loads and stores also share it.
        moving = (report.counts["bytes_loaded"] + report.counts["bytes_stored"]) / bandwidth
        busy["memory"] += moving
        cycles += max(end, moving)
        counts.update(report.counts)
    floor = argument_bytes / bandwidth
    return {
        "time_us": round(cycles / clock, 4),
        "cycles": round(cycles),
        "pipe_cycles": {pipe: round(busy[pipe]) for pipe in PIPES},
        "bottleneck": max(busy, key=busy.__getitem__),
        "bandwidth_floor_us": round(floor / clock, 4),
        "times_floor": round(cycles / floor, 2),
        "blocks": [len(report.blocks) for report in reports],
        "counts": dict(counts),
    }


def trace_events(reports: Sequence[Report], chip: Chip) -> list[dict[str, Any]]:
    """The pipes' timeline in the Trace Event format, which Perfetto opens: a process per core, a thread per pipe."""
    events: list[dict[str, Any]] = []
    clock, kernel_start = chip.constants["clock_mhz"], 0.0
    for report in reports:
        placed = _place_blocks(report, chip)
        for block, pipe, line, name, start, end in report.timeline:
            core, block_start, _ = placed[block]
            times = {"ts": (kernel_start + block_start + start) / clock, "dur": (end - start) / clock}
            where = {"pid": core + 1, "tid": core * len(PIPES) + pipe + 1, "args": {"line": line, "block": block}}
            events.append({"name": name, "ph": "X", **times, **where})
        kernel_start += max(end for _, _, end in placed)
    for pid, tid in sorted({(event["pid"], event["tid"]) for event in events}):
        names = {"process_name": f"core {pid - 1} (estimated)", "thread_name": PIPES[(tid - 1) % len(PIPES)]}
        events += [
            {"name": kind, "ph": "M", "pid": pid, "tid": tid, "args": {"name": name}} for kind, name in names.items()
        ]
    return events


def _place_blocks(report: Report, chip: Chip) -> list[tuple[int, float, float]]:
    """Give each block to the core that is free first. Return each block's core, start and end."""
    cores = [(0.0, core) for core in range(chip.cores)]
    placed = []
    for cycles, *_ in report.blocks:
        start, core = heapq.heappop(cores)
        placed.append((core, start, start + cycles))
        heapq.heappush(cores, (start + cycles, core))
    return placed
