"""Count what a kernel does from its records, so that the search can rank candidates without building them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from veritune.search.ranking import ROOFLINE
from veritune.search.space import Features
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel.numbers import BLOCK_INDEX, Expr, Number, argument, ceil_div, substituted
from veritune.targets.ascend.kernel.records import (
    BLOCK,
    UPDATES,
    Body,
    Compound,
    Copy,
    If,
    KernelIR,
    Loop,
    Phase,
    ScalarLoad,
    ScalarStore,
    Transpose,
    Vector,
    walk,
)
from veritune.targets.ascend.sharing import launches

Tally = Counter[str]
_PIPES = ("vector", "load", "store")
_HAZARDS = ("dependent", "paired reads", "strided", "scalar", "issue")  # what may add to a pipe's own cycles
_HALF_THE_BANK_GROUPS = 8  # blocks that lie a multiple of this apart meet in the same banks


def features(kernels: Sequence[KernelIR], rows: int, sums_by_row: bool, chip: Chip) -> Features:
    """A roofline in microseconds, and the cycles of each kind as shares of it. Shares carry over to other ops."""
    cycles: dict[str, float] = dict.fromkeys(("launch", "memory", "fill and drain", *_PIPES, *_HAZARDS), 0.0)
    constants, roofline, tiles = chip.constants, 0.0, 0
    launched = launches([kernel.sharing or kernel.blocks for kernel in kernels], rows, sums_by_row, plane=rows)
    for kernel, (blocks, scalars, _) in zip(kernels, launched, strict=True):
        if not blocks:  # it is for another number of rows
            continue
        known: dict[Expr, Number] = {argument(name): value for name, value in scalars.items()}
        block = _tally(kernel.body, known | {BLOCK_INDEX: 0}, chip)  # no block has more work than the first
        own: dict[str, float] = {name: block[name] * ceil_div(blocks, chip.cores) for name in (*_PIPES, *_HAZARDS)}
        own["memory"] = block["bytes"] * blocks / constants["chip_bytes_per_cycle"]
        own["fill and drain"] = (own["load"] + own["store"]) / max(1, block["tiles"])
        launch_us = constants["launch_us"] + min(blocks, chip.cores) * constants["launch_us_per_core"]
        own["launch"] = launch_us * constants["clock_mhz"]
        busiest = max(own["vector"] + own["dependent"], own["load"], own["store"], own["memory"])
        roofline += own["launch"] + own["fill and drain"] + busiest
        cycles = {name: total + own[name] for name, total in cycles.items()}
        tiles = max(tiles, block["tiles"])
    shares = {name: round(total / roofline, 4) for name, total in cycles.items()}
    return shares | {"tiles": tiles, "kernels": len(kernels), ROOFLINE: round(roofline / constants["clock_mhz"], 4)}


def _tally(body: Body, known: Mapping[Expr, Number], chip: Chip) -> Tally:
    def value(number: Number) -> int:
        found = substituted(number, known)
        return found if isinstance(found, int) else found.limit or 1  # it depends on the data

    constants, tally, last_written = chip.constants, Tally(), None
    for statement in body:
        match statement:
            case Loop():
                # The last tile is often shorter than the others. The turns of an inner loop are all alike.
                turns = value(statement.count)
                has_tail = turns > 1 and any(isinstance(part, Phase) for part in walk(statement.body))
                for index, times in {0: turns - 1, turns - 1: 1}.items() if has_tail else [(0, max(turns, 0))]:
                    turn = _tally(statement.body, {**known, statement.index: index}, chip)
                    tally.update({name: count * times for name, count in turn.items()})
                tally["tiles"] += turns * has_tail
            case If() if not value(statement.condition):
                pass
            case Compound():
                tally.update(_tally(statement.body, known, chip))
            case Vector() | Transpose():
                op, repeats = statement.op if isinstance(statement, Vector) else "vnchwconv", value(statement.repeats)
                read = (*statement.sources, *([statement.dst] if op in UPDATES else []))
                strides = [value(operand.block_stride) for operand in (statement.dst, *read)]
                tally["vector"] += round(repeats * chip.per_repeat.get(op.partition("_")[0], [1])[0])
                tally["dependent"] += round(constants["vector_latency"]) * any(x.buffer is last_written for x in read)
                tally["paired reads"] += repeats * (len(read) > 1)
                tally["strided"] += repeats * any(stride and stride % _HALF_THE_BANK_GROUPS == 0 for stride in strides)
                tally["issue"] += 1
                last_written = statement.dst.buffer
            case Copy():
                pipe, bursts = "load" if statement.is_load else "store", value(statement.bursts)
                size = bursts * value(statement.length) * (1 if statement.exact else BLOCK)
                overhead = constants["dma_issue"] + bursts * constants["dma_burst"]
                tally.update({pipe: round(overhead + size / constants[f"{pipe}_bytes_per_cycle"]), "bytes": size})
            case ScalarLoad() | ScalarStore():
                tally["scalar"] += round(constants["scalar_access"])
    return tally
