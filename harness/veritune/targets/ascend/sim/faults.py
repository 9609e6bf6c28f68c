"""Put the runtime's faults into words, with the lines, the buffers and the source."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from veritune.targets.ascend.cce import statement

_ARGUMENT_SHIFT = 36
_UB_BUFFER = re.compile(r"__ubuf__\s+\w+\s*\*\s*(\w+)\s*=\s*\([^()]*\)\s*(?:get_imm)?\s*\(?\s*(0x[0-9a-fA-F]+|\d+)")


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
    def worded(cls, found: Sequence[Any], cce: str, arguments: Sequence[str]) -> Self:
        kind, detail, line, address, other_line, pipe, block, time, _ = found
        own = statement(cce, line)
        places = [f"line {line}"] if line else []
        places += [_place(address, own, cce, arguments)] if address != -1 else []
        places += [f"block {block}"] if line else []
        text = f"{kind}: {', '.join(places)}: {detail}" + (f" [{own[:160]}]" if own else "")
        if other_line:
            other = statement(cce, other_line)
            text += f" [line {other_line}, {_place(address, other, cce, arguments)}: {other[:160]}]"
        return cls(text, kind, line, other_line, pipe, block, time)


def _place(address: int, text: str, cce: str, arguments: Sequence[str]) -> str:
    if argument := max(address, 0) >> _ARGUMENT_SHIFT:
        return f"{arguments[min(argument, len(arguments)) - 1]} + {address % 2**_ARGUMENT_SHIFT} bytes"
    # Buffers share addresses in UB, so prefer one that the statement names.
    starts = {name: int(offset, 16 if "x" in offset else 10) for name, offset in _UB_BUFFER.findall(cce)}
    named = [name for name in re.findall(r"\w+", text) if name in starts]
    below = [name for name in named if starts[name] <= address] or named
    below = below or [name for name in starts if starts[name] <= address]
    if not below:
        return f"UB + {address} bytes"
    nearest = max(below, key=starts.__getitem__)
    return f"{nearest} + {address - starts[nearest]} bytes"
