"""Compile CCE or Ascend C for the simulator, refusing what the chip lacks. Line numbers are kept throughout."""

import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from veritune.support import native
from veritune.support.disk_cache import CacheEntry
from veritune.support.files import cache_folder, cache_root, digest, is_read_only, source_digest
from veritune.targets.ascend.ascendc.errors import compile_error
from veritune.targets.ascend.cce import (
    blank,
    entry_name,
    numbered_lines,
    parameters,
    without_comments,
    without_launcher,
)
from veritune.targets.ascend.chips.chip import Chip, chips
from veritune.targets.ascend.listing import Listing
from veritune.targets.ascend.preprocessor import first_error
from veritune.targets.ascend.program import KernelLaunch
from veritune.workers.job import CandidateError

RUNTIME = Path(__file__).with_name("runtime")
ENTRY = "vt_entry"
_FLAGS = ["-std=c++17", "-O0", "-w", "-fmax-errors=1", "-fno-exceptions", f"-I{RUNTIME}"]
# The instrumentation of the address sanitizer hands the simulator each access through a plain pointer.
_ASCEND_C_FLAGS = [f"-I{RUNTIME.parents[1] / 'ascendc/include'}", "-fsanitize=kernel-address", "-DVT_PLAIN_POINTERS"]
# The runtime has loaded the standard libraries, so a kernel need not be linked with them.
_LINK_FLAGS = ["-s", "-Wl,-Bsymbolic", "-nodefaultlibs", "-lgcc"]
# In the order of the runtime's `Type`: each dtype's name in a conversion, and in C++.
_TYPES = {
    "float16": ("f16", "half"),
    "bfloat16": ("bf16", "bfloat16_t"),
    "float32": ("f32", "float"),
    "int8": ("s8", "int8_t"),
    "uint8": ("u8", "uint8_t"),
    "int16": ("s16", "int16_t"),
    "uint16": ("u16", "uint16_t"),
    "int32": ("s32", "int32_t"),
    "uint32": ("u32", "uint32_t"),
    "int64": ("s64", "int64_t"),
}
_ROUNDINGS = {"a": "kNearestAway", "f": "kFloor", "c": "kCeil", "z": "kTruncate", "o": "kOdd"}
_CONVERSION = re.compile(r"\b(vconv_([a-z]+(?:8|16|32|64))2([a-z]+(?:8|16|32|64))([rafczo]?))\b")
_QUALIFIERS = r"(?:(?:const|volatile)\s+)*"
_POINTER = re.compile(
    rf"{_QUALIFIERS}(?:__(?P<space>ubuf|gm)__\s+{_QUALIFIERS}(?P<type>\w+)|(?P<type2>\w+)\s+__(?P<space2>ubuf|gm)__)"
    r"(?:\s+const)?\s*\*(?:\s*__restrict(?:__)?)?"
)
_REFERENCE = re.compile(r"\bauto *&&? *(\w+\s*=)([^;,]*\]|\s*\*[^;,]*);")
_IGNORED = re.compile(r"^[ \t]*#[ \t]*include\b.*|\[aicore\]|\b__(?:aicore|vector)__\b(?![ \t]*(?:\[|$))", re.MULTILINE)
_CUBE = re.compile(r"\b(__(?:ca|cb|cc|cbuf)__|mad|load_(?:cbuf|gm)_to_c\w+|img2col\w*|copy_\w*(?:cbuf|_cc)\w*)\b")
_LAST_ARGUMENTS = {
    "vcadd": " (it takes 6 on the first 910, and on later chips a 7th, which is 0)",
    "vcmax": " (it takes 6 on the first 910, and on later chips a 7th, as VALUE_INDEX)",
    "vcmin": " (it takes 6 on the first 910, and on later chips a 7th, as VALUE_INDEX)",
    "vsel": " (it takes 10, and only on later chips an 11th, the mode)",
}


def compile_kernel(step: KernelLaunch, chip: Chip) -> bytes:
    """Return a host library whose `ENTRY` calls the kernel with an array of simulated addresses."""
    return _compile_ascendc(step, step.listing, chip) if step.listing else _compile_cce(step.cce, chip)


def _compile_cce(cce: str, chip: Chip) -> bytes:
    text = without_comments(cce)
    if cube := _CUBE.search(text):
        line = len(numbered_lines(text[: cube.start()]))
        raise CandidateError(f"cube unit: line {line} uses {cube[0]}, and the cube unit is not simulated")
    text = _POINTER.sub(_pointer_type, re.sub(r"(?<!define )\bGM_ADDR\b", "__gm__ uint8_t*", without_launcher(text)))
    text = re.sub(r"\b(?:reinterpret|static)_cast\s*<\s*(vt::\w+<\w+>|u?int\d+_t)\s*>", r"\1", text)
    text = _IGNORED.sub("", _REFERENCE.sub(r"auto&& \1 vt::reference_to(\2);", text))
    library = _compile_with_entry(f"{text}\n", _call(cce, "vt::Argument{{at[{}]}}"), chip, "loops.h", [])
    if isinstance(library, str):
        raise CandidateError(_compile_error(library, cce, chip))
    return library


def _compile_ascendc(step: KernelLaunch, listing: Listing, chip: Chip) -> bytes:
    block = f"vt::start_block({int(step.auto_sync)}); {_call(step.cce, 'vt::base + at[{}]')}"
    library = _compile_with_entry(step.cce, block, chip, "kernel_operator.h", _ASCEND_C_FLAGS)
    if isinstance(library, str):
        place, cause = first_error(library, r"kernel\.cce")
        raise compile_error(listing.place(int(place.partition(":")[2] or 0)), cause, library)
    return library


def _call(cce: str, pointer: str) -> str:
    """`pointer` is the format of an address, given its argument's number."""
    arguments = [
        f"*({kind}*)vt_scalar_argument({number})" if is_scalar else pointer.format(number)
        for number, (_, kind, is_scalar) in enumerate(parameters(cce))
    ]
    return f"{entry_name(cce)}({', '.join(arguments)});"


def _compile_with_entry(text: str, block: str, chip: Chip, header: str, flags: list[str]) -> bytes | str:
    unit = f'#line 1 "kernel.cce"\n{text}extern "C" void {ENTRY}(const int64_t* at) {{ {block} }}\n'
    prelude = f'{_declarations(chip)}#include "{header}"\n'
    return compile_with_prelude(prelude, _FLAGS + flags, {"kernel.cc": unit}, _LINK_FLAGS, {})


def compile_with_prelude(
    prelude: str, flags: Sequence[str], units: dict[str, str], link: Sequence[str], included: Mapping[str, bytes]
) -> bytes | str:
    """Compile `units` that each begin with `prelude`, which includes headers of ours and is precompiled.

    Return the library, which is cached, or the compiler's complaints.
    """
    toolchain = native.compiler(), Path(native.compiler()[0]).stat().st_mtime, platform.machine()
    header = f"prelude-{digest(prelude, source_digest('targets/ascend/**/*.h'), flags, toolchain)}.h"
    entry = CacheEntry("simulated-kernels", digest(header, units, link, included))
    library: bytes | str | None = entry.read()
    if library is None:
        folder = cache_folder("native")
        if not is_read_only(cache_root()):
            arguments = [*flags, "-c", "-xc++-header", header]
            native.build_once(folder / f"{header}.gch", "simulator's header", {header: prelude}, arguments)
        begun = {name: f"#include <{header}>\n{text}" for name, text in units.items()}
        files: dict[str, str | bytes] = {header: prelude, **included, **begun}
        # The compiler takes the precompiled header from the first folder if it can, and else the text from the second.
        library = native.compile_shared(files, [*flags, f"-I{folder}", "-I.", *units, *link])
        if isinstance(library, bytes):
            entry.write(library)
    return library


def _declarations(chip: Chip) -> str:
    """Declare the chip's intrinsics: the types that each takes, its header, and its conversions."""
    typed = {name for other in chips().values() for name, dtypes in other.instructions.items() if dtypes}
    lines = ["namespace vt {"]
    for name in sorted(typed):
        taken = sum(1 << number for number, dtype in enumerate(_TYPES) if chip.has(name, dtype))
        lines.append(f"constexpr unsigned types_of_{name} = {taken};")
    lines += ["}", f'#include "{chip.arch}.h"', "#define VT_CONVERSIONS(X) \\"]
    c_types = dict(_TYPES.values())
    for name, source, target, suffix in _CONVERSION.findall(" ".join(chip.instructions)):
        lines.append(f"X({name}, {c_types[source]}, {c_types[target]}, {_ROUNDINGS.get(suffix, 'kNearestEven')}) \\")
    return "\n".join(lines) + "\n\nVT_CONVERSIONS(VT_CONVERSION)\n"


def _pointer_type(match: re.Match[str]) -> str:
    kind = "Ub" if (match["space"] or match["space2"]) == "ubuf" else "Gm"
    return f"vt::{kind}<{match['type'] or match['type2']}> {blank(match[0])}"


def _compile_error(complaints: str, cce: str, chip: Chip) -> str:
    # An error inside an intrinsic comes after the line that called it.
    before, _, after = complaints.partition("error: ")
    cause = after.partition("\n")[0] or complaints.strip()
    places = re.findall(r"kernel\.cce:(\d+):", before)[-1:] or re.findall(r"kernel\.cce:(\d+):", after)
    line = f"line {min(int(places[0]), len(cce.splitlines()))}" if places else "the file"
    lacks = f"not on this chip: {line}: the {chip.name}"
    if "half precision operation" in cause:
        return f"does not compile: {line}: Huawei's compiler refuses scalar arithmetic in half; convert to float first"
    if refused := re.search(r"no such type of (\w+)", cause):
        if not chip.has(refused[1]):
            return f"{lacks} has no {refused[1]}"
        return f"{lacks} has {refused[1]} only for {', '.join(chip.instructions[refused[1]])}"
    if missing := re.match(r"'(\w+)' was not declared", cause):
        if any(other.has(missing[1]) for other in chips().values()) or re.fullmatch(r"EVENT_ID\d+", missing[1]):
            return f"{lacks} has no {missing[1]}"
        if re.search(rf"\b{missing[1]}\s*\(", cce):
            return f"unknown intrinsic: {line} calls {missing[1]}, which the simulator does not have"
    if unmatched := re.match(r"no matching function for call to '(\w+)\(", cause):
        hint = _LAST_ARGUMENTS.get(unmatched[1], "")
        return f"does not compile: {line}: the {chip.name} has no {unmatched[1]} with these arguments{hint}"
    return f"does not compile: {line}: {cause[:300]}"
