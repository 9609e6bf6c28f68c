"""The pipes' timeline in the Trace Event format, which Perfetto opens: a process per core, a thread per pipe."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.listing import Listing
from veritune.targets.ascend.sim import estimate
from veritune.targets.ascend.sim.faults import PIPES
from veritune.targets.ascend.sim.simulator import Report


def events(reports: Sequence[Report], chip: Chip, listing: Listing | None = None) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for report, start in zip(reports, estimate.starts(reports, chip), strict=True):
        found += _kernel_events(report, chip, start, listing.place if listing else int)
    for pid, tid in sorted({(event["pid"], event["tid"]) for event in found}):
        names = {"process_name": f"core {pid - 1} (estimated)", "thread_name": PIPES[(tid - 1) % len(PIPES)]}
        found += [
            {"name": kind, "ph": "M", "pid": pid, "tid": tid, "args": {"name": name}} for kind, name in names.items()
        ]
    return found


def _kernel_events(
    report: Report, chip: Chip, kernel_start: float, place: Callable[[int], object]
) -> Iterator[dict[str, Any]]:
    """A span for each instruction, and a mark for each fault."""
    placed, clock = estimate.place_blocks(report, chip), chip.constants["clock_mhz"]

    def at(block: int, pipe: int, time: float) -> dict[str, Any]:
        core, block_start, _ = placed[block]
        return {"ts": (kernel_start + block_start + time) / clock, "pid": core + 1, "tid": core * len(PIPES) + pipe + 1}

    for block, pipe, line, name, start, end in report.timeline:
        span = {"name": name, "ph": "X", "dur": (end - start) / clock, "args": {"line": place(line), "block": block}}
        yield span | at(block, pipe, start)
    for fault in report.faults:
        details = {
            "fault": fault.text,
            "line": place(fault.line),
            "other_line": place(fault.other_line),
            "block": fault.block,
        }
        mark = {"name": f"fault: {fault.kind}", "cat": "fault", "ph": "i", "s": "g", "args": details}
        yield mark | at(fault.block, fault.pipe, fault.time)
