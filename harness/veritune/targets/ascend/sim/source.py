"""Compile CCE source for the simulator, and name what its faults point at. Line numbers are kept throughout."""

import re
from collections.abc import Sequence
from pathlib import Path

from veritune.support import native
from veritune.targets.ascend.cce import blank, entry_point, without_comments
from veritune.workers.job import CandidateError

RUNTIME = Path(__file__).with_name("runtime")
ENTRY = "vt_entry"
_ARGUMENT_SHIFT = 40
_QUALIFIERS = r"(?:(?:const|volatile)\s+)*"
_POINTER = re.compile(
    rf"{_QUALIFIERS}(?:__(?P<space>ubuf|gm)__\s+{_QUALIFIERS}(?P<type>\w+)|(?P<type2>\w+)\s+__(?P<space2>ubuf|gm)__)"
    r"(?:\s+const)?\s*\*(?:\s*__restrict(?:__)?)?"
)
_LAUNCHER = re.compile(r'(?:extern\s+"C"\s+)?void\s+\w+\s*\([^(){}]*\)\s*\{[^{}]*<<<[^{}]*\}')
_CUBE = re.compile(r"\b(__(?:ca|cb|cc|cbuf)__|mad|load_(?:cbuf|gm)_to_c\w+|img2col\w*|copy_\w*(?:cbuf|_cc)\w*)\b")
_UB_BUFFER = re.compile(r"__ubuf__\s+\w+\s*\*\s*(\w+)\s*=\s*\([^()]*\)\s*(?:get_imm)?\s*\(?\s*(0x[0-9a-fA-F]+|\d+)")


def compile_kernel(cce: str) -> bytes:
    """Return a host library whose `ENTRY` calls the kernel with an array of simulated addresses."""
    text = without_comments(cce)
    if cube := _CUBE.search(text):
        line = text.count("\n", 0, cube.start()) + 1
        raise CandidateError(f"cube unit: line {line} uses {cube[0]}, and the cube unit is not simulated")
    name, parameters = entry_point(text)
    text = _LAUNCHER.sub(lambda match: blank(match[0]), text)
    text = _POINTER.sub(_pointer_type, text)
    text = re.sub(r"\b(?:reinterpret|static)_cast\s*<\s*(vt::\w+<\w+>)\s*>", r"\1", text)
    text = re.sub(
        r"^[ \t]*#[ \t]*include\b.*|\[aicore\]|\b__aicore__\b(?![ \t]*(?:\[|$))", "", text, flags=re.MULTILINE
    )
    arguments = ", ".join(f"vt::Argument{{at[{number}]}}" for number in range(len(parameters)))
    unit = (
        f'#include "cce.h"\n#line 1 "kernel.cce"\n{text}\n'
        f'extern "C" void {ENTRY}(const int64_t* at) {{ {name}({arguments}); }}\n'
    )
    flags = ["-std=c++17", "-O0", "-w", "-s", "-fmax-errors=1", "-Wl,-Bsymbolic", f"-I{RUNTIME}"]
    library = native.compile_shared({"kernel.cc": unit}, [*flags, "kernel.cc"])
    if isinstance(library, str):
        raise CandidateError(_compile_error(library, cce))
    return library


def describe_fault(fault: Sequence[object], cce: str, arguments: Sequence[str]) -> str:
    """Word one of the runtime's faults, with the line, the buffer and the source."""
    kind, detail, line, address, _, block = fault
    assert isinstance(line, int) and isinstance(address, int)
    lines = cce.splitlines()
    statement = lines[line - 1].strip() if 0 < line <= len(lines) else ""
    places = [f"line {line}"] if line else []
    if argument := max(address, 0) >> _ARGUMENT_SHIFT:
        name = arguments[min(argument, len(arguments)) - 1]
        places.append(f"{name} + {address % 2**_ARGUMENT_SHIFT} bytes")
    elif address != -1:
        places.append(_ub_place(address, statement, cce))
    places += [f"block {block}"] if line else []
    shown = re.sub(r"\(__(?:ubuf|gm)__ +\w+ \*\)", "", statement)[:160]
    return f"{kind}: {', '.join(places)}: {detail}" + (f" [{shown}]" if shown else "")


def _ub_place(address: int, statement: str, cce: str) -> str:
    """Buffers share addresses, so prefer one that the statement names."""
    starts = {name: int(offset, 16 if "x" in offset else 10) for name, offset in _UB_BUFFER.findall(cce)}
    named = [name for name in re.findall(r"\w+", statement) if name in starts]
    below = [name for name in named if starts[name] <= address] or named
    below = below or [name for name in starts if starts[name] <= address]
    if not below:
        return f"UB + {address} bytes"
    nearest = max(below, key=starts.__getitem__)
    return f"{nearest} + {address - starts[nearest]} bytes"


def _pointer_type(match: re.Match[str]) -> str:
    kind = "Ub" if (match["space"] or match["space2"]) == "ubuf" else "Gm"
    return f"vt::{kind}<{match['type'] or match['type2']}> {blank(match[0])}"


def _compile_error(complaints: str, cce: str) -> str:
    place = re.search(r"kernel\.cce:(\d+):", complaints[max(0, complaints.find("error") - 40) :]) or re.search(
        r"kernel\.cce:(\d+):", complaints
    )
    message = re.search(r"error: (.*)", complaints)
    cause = message[1] if message else complaints.strip()
    line = f"line {min(int(place[1]), len(cce.splitlines()))}" if place else "the file"
    missing = re.match(r"'(\w+)' was not declared", cause)
    if missing and re.search(rf"\b{missing[1]}\s*\(", cce):
        return f"unknown intrinsic: {line} calls {missing[1]}, which the simulator does not have"
    return f"does not compile: {line}: {cause[:300]}"
