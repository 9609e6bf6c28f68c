"""Put the runtime's faults into words, with the lines, the buffers and the source."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from veritune.targets.ascend.cce import statement
from veritune.targets.ascend.listing import Listing
from veritune.targets.ascend.program import KernelLaunch

PIPES = ("S", "V", "MTE2", "MTE3")
_ARGUMENT_SHIFT = 36
_LONGEST_STATEMENT = 160
_UB_BUFFER = re.compile(r"__ubuf__\s+\w+\s*\*\s*(\w+)\s*=\s*\([^()]*\)\s*(?:get_imm)?\s*\(?\s*(0x[0-9a-fA-F]+|\d+)")
_ASCEND_C_REMEDIES = {
    "race": "give each core its own bytes, or put a SyncAll between them",
    "overlapping cores": "store the tail with DataCopyPad, which writes exactly its bytes",
    "uncleared output": "give the output InitValue(0), or clear it and call SyncAll first",
    "unwritten output": "check each core's share, and its tail: DataCopy rounds down to 32 bytes, DataCopyPad does not",
    "stale read": "call DataCacheCleanAndInvalid after the SetValue",
    "misaligned": "start a LocalTensor at a multiple of 32 bytes",
}


class Allocation(NamedTuple):
    """The buffers of one `InitBuffer`. A queue passes them from the pipe `producer` to `consumer`."""

    address: int
    size: int
    buffers: int
    producer: int
    consumer: int
    line: int


@dataclass(frozen=True)
class Fault:
    """`time` is in cycles since its block began. Only a hazard has an `other_line`."""

    text: str
    kind: str
    line: int
    other_line: int
    pipe: int
    block: int
    time: float

    def __str__(self) -> str:
        return self.text

    @classmethod
    def worded(cls, found: Sequence[Any], step: KernelLaunch) -> Self:
        kind, detail, line, address, other_line, pipe, block, time, allocations = found
        arguments, allocations = step.arguments, [Allocation(*each) for each in allocations]
        terms = _AscendCTerms(step.listing, allocations) if step.listing else _CceTerms(step.cce)

        def memory(line: int) -> str:
            if argument := max(address, 0) >> _ARGUMENT_SHIFT:
                return f"{arguments[min(argument, len(arguments)) - 1]} + {address % 2**_ARGUMENT_SHIFT} bytes"
            name, start = terms.buffer(address, line)
            return f"{name} + {address - start} bytes"

        places = [terms.place(line)] if line else []
        places += [memory(line)] if address != -1 else []
        places += [f"block {block}"] if line else []
        detail = re.sub(r"\bline (\d+)", lambda match: terms.place(int(match[1])), detail)
        text = f"{kind}: {', '.join(places)}: {detail}{terms.advice(kind, detail, address)}"
        if own := terms.statement(line):
            text += f" [{own[:_LONGEST_STATEMENT]}]"
        if other_line:
            other = terms.statement(other_line)[:_LONGEST_STATEMENT]
            text += f" [{terms.place(other_line)}, {memory(other_line)}: {other}]"
        return cls(text, kind, line, other_line, pipe, block, time)


@dataclass(frozen=True)
class _CceTerms:
    cce: str

    def place(self, line: int) -> str:
        return f"line {line}"

    def statement(self, line: int) -> str:
        return statement(self.cce, line)

    def buffer(self, address: int, line: int) -> tuple[str, int]:
        """Return a buffer's name and start. Buffers share addresses in UB, so prefer one that the line names."""
        starts = {name: int(offset, 16 if "x" in offset else 10) for name, offset in _UB_BUFFER.findall(self.cce)}
        named = [name for name in re.findall(r"\w+", self.statement(line)) if name in starts]
        below = [name for name in named if starts[name] <= address] or named
        below = below or [name for name in starts if starts[name] <= address]
        return max(((name, starts[name]) for name in below), key=lambda buffer: buffer[1], default=("UB", 0))

    def advice(self, kind: str, detail: str, address: int) -> str:
        return ""


class _AscendCTerms:
    def __init__(self, listing: Listing, allocations: list[Allocation]) -> None:
        self.place, self.statement, self._allocations = listing.place, listing.statement, allocations

    def buffer(self, address: int, line: int) -> tuple[str, int]:
        holder = self._holder(address)
        return (self._name(holder), holder.address) if holder else ("UB", 0)

    def advice(self, kind: str, detail: str, address: int) -> str:
        """Return the likely remedy, to follow the detail."""
        if kind == "ub overflow":
            sizes = [f"{self._name(each)} {each.buffers} x {each.size:,}" for each in self._allocations]
            return f" ({', '.join(sizes)}); make the tiles smaller, or use fewer buffers"
        if kind == "hazard" and (pipes := re.match(r"(\w+) \w+ what (\w+)", detail)):
            return f"; {self._ordering(pipes[2], pipes[1], self._holder(address))}"
        return f"; {_ASCEND_C_REMEDIES[kind]}" if kind in _ASCEND_C_REMEDIES else ""

    def _ordering(self, first: str, then: str, holder: Allocation | None) -> str:
        route = (PIPES[holder.producer], PIPES[holder.consumer]) if holder else None
        if first == then:
            return f"put PipeBarrier<PIPE_{first}>() between them"
        if holder and route == (first, then):
            return f"an EnQue and DeQue on {self._name(holder)} is likely missing between them"
        if holder and route == (then, first):
            return f"the FreeTensor on {self._name(holder)} likely comes too early, before the tensor's last use"
        return f"no queue orders these two pipes here, so put SetFlag and WaitFlag<HardEvent::{first}_{then}> between"

    def _holder(self, address: int) -> Allocation | None:
        latest_first = reversed(self._allocations)
        return next((each for each in latest_first if 0 <= address - each.address < each.size * each.buffers), None)

    def _name(self, allocation: Allocation) -> str:
        """Read a queue's name from its `InitBuffer`, of which a line may have several."""
        names = re.findall(r"InitBuf\w+\s*\(\s*(?:this\s*->\s*)?([^,]+),", self.statement(allocation.line))
        place = [each for each in self._allocations if each.line == allocation.line].index(allocation)
        return names[place % len(names)].strip() if names else f"the buffer of {self.place(allocation.line)}"
