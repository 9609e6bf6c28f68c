"""Propose a tuning space from the constants that size a kernel's buffers."""

import re
from collections.abc import Callable

from veritune.search.space import Knob, Setting
from veritune.targets.ascend import knobs
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.preprocessor import expression_end
from veritune.workloads.source_files import SourceFiles

_NAME = re.compile(r"\b[A-Za-z_]\w*")
_TILE = re.compile(r"tile|chunk", re.IGNORECASE)
# Facts of the hardware, and bounds on the shape, which are not there to be chosen.
_FIXED = re.compile(r"lanes|align|byte|bl(oc)?k_?size|per_bl|repeat|mask|^max_(?!.*(tile|chunk))", re.IGNORECASE)
_SMALLEST_TILE = 128  # a smaller constant that only leads to a buffer's size is a factor or a flag
_SCALES = [1, 1 / 8, 1 / 4, 1 / 2, 2, 4, 8, 16, 32, 64]
_FIELD_SCALES = [1, 1 / 8, 1 / 4, 1 / 2, 2]  # a tiling often fills UB already
_LEAST_BYTES_PER_ELEMENT = 8  # of a tile: two buffers of float32
_WHOLE_BLOCKS = 32  # elements that fill blocks of UB in any type
_BUFFER_COUNTS = (1, 2)
_CORE_STEP = 8


def propose(
    sources: SourceFiles, chip: Chip, own_values: Callable[[list[str]], dict[str, Setting | None]]
) -> list[Knob]:
    """Each knob's first value is the source's own."""
    code = knobs.code_of(sources)
    counts, sizes = _buffer_names(code)
    leading = _leading_to(sizes, code)
    own = own_values([*counts, *leading, knobs.BLOCK_DIM])
    whole = {name: value for name, value in own.items() if type(value) is int and value > 0}
    fields = [name for name in leading if knobs.is_field(sources, name)]

    def is_choice(name: str) -> bool:
        is_size = name in sizes or _TILE.search(name) or whole[name] >= _SMALLEST_TILE
        is_plain = re.search(rf"\b{name}\b[ \t=(]*\d[\d\s*<()uUlL]*(;|$)", code, re.MULTILINE)
        return bool(is_size and is_plain) and not _FIXED.search(name) and name not in (*counts, *fields)

    tiles = {name: _SCALES for name in leading if name in whole and is_choice(name)}
    tiles_of_host = [name for name in fields if name in whole and _TILE.search(name)][:1]
    largest = chip.constants["ub_bytes"] / _LEAST_BYTES_PER_ELEMENT
    values = {name: [whole[name], *_BUFFER_COUNTS] for name in counts if name in whole}
    for name, scales in (tiles or dict.fromkeys(tiles_of_host, _FIELD_SCALES)).items():
        scaled = [whole[name] * scale for scale in scales]
        scaled[1:] = [size - size % _WHOLE_BLOCKS if size > _WHOLE_BLOCKS else size for size in scaled[1:]]
        values[name] = [int(size) for size in scaled if size % 1 == 0 and size <= max(largest, whole[name])]
    # A tiling that shares out the work itself would no longer fit another number of blocks.
    if re.search(r"\b(GetBlockNum|get_block_num|block_num)\b", re.sub(r"ASSERT\s*\([^;]*", "", code)):
        first = [whole[knobs.BLOCK_DIM]] if knobs.BLOCK_DIM in whole else []
        values[knobs.BLOCK_DIM] = [*first, *range(chip.cores, 0, -_CORE_STEP)]
    return [Knob(name, tuple(dict.fromkeys(listed))) for name, listed in values.items()]


def _buffer_names(code: str) -> tuple[list[str], list[str]]:
    """Return the names in InitBuffer's counts of buffers, and those in its lengths."""
    counts, sizes = [], []
    for call in re.finditer(r"\bInitBuffer\s*\(", code):
        arguments, end = [], call.end() - 1
        while code[end : end + 1] in ("(", ","):
            start, end = end + 1, expression_end(code, end + 1)
            arguments.append(_NAME.findall(code, start, end))
        counts += arguments[1] if len(arguments) == 3 else []
        sizes += arguments[-1]
    return list(dict.fromkeys(counts)), list(dict.fromkeys(sizes))


def _leading_to(names: list[str], code: str) -> list[str]:
    """Add the names from which these are worked out, through the tiling too, nearest first."""
    found = list(names)
    for name in found:
        for given in re.finditer(rf"\b{name}\s*=(?!=)([^;]*)|\bset_{name}\s*\(([^;]*)|#\s*define\s+{name}\b(.*)", code):
            found += {word: 0 for word in _NAME.findall(given[1] or given[2] or given[3] or "") if word not in found}
    return found
