"""Choose a region's input ranges, and write its kernels as op files, which are built and tuned like any other."""

import logging
import re
import sys
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from veritune.aten.ops import UPSTREAM_RANGE, StepProgram
from veritune.aten.ranges import InputRange
from veritune.lang.operations import Extent
from veritune.support.files import cache_folder, cache_root, digest, is_read_only, write_atomically
from veritune.workloads.op import shape_of

_PILOT_ELEMENTS, _PILOT_ROWS = 2**14, (14, 420)
_PILOT_SIZES = (-4, 4)  # powers of ten
_FINITE_ENOUGH = 0.97  # of the rows that are finite in the narrowest ranges
_LARGEST_RESULT = 1e37
_temporary_folder = cache(partial(tempfile.TemporaryDirectory, prefix="veritune-"))  # it goes when Python exits
_FILE = '''"""Written by veritune.torch.fuse. Each step is an ATen operation on a table of rows and classes."""

from math import inf, nan

from veritune.aten.ops import Port, StepProgram, op_of
from veritune.aten.ranges import InputRange
from veritune.aten.steps import Step
from veritune.lang.operations import Extent

{program}
{name} = op_of(PROGRAM, {ranges!r})
'''


def candidates(program: StepProgram, seen: list[InputRange], classes: int) -> list[list[InputRange]]:
    """Return the widest ranges in which the program is finite, then narrower ones in case float32 cannot follow."""
    widest, least = seen, _FINITE_ENOUGH * _finite_share(program, seen, classes)
    for at, own in enumerate(seen):
        trials = ([*widest[:at], wider, *widest[at + 1 :]] for wider in own.wider())
        widest = next((trial for trial in trials if _finite_share(program, trial, classes) >= least > 0), widest)
    rounded = [own._replace(size=min(own.rounded.size, wide.size)) for own, wide in zip(seen, widest, strict=True)]
    return [list(ranges) for ranges in dict.fromkeys(map(tuple, (widest, rounded, seen)))]


def write(name: str, program: StepProgram, ranges: Sequence[InputRange], words: str) -> str:
    """Return the op's spec. `words` describe the ranges, which are said once."""
    name = re.sub(r"\W|^[\W\d_]+", "", name, flags=re.ASCII)
    text = _FILE.format(name=name, program=program.source(), ranges=ranges)
    path = cache_folder("fused") / f"fused_{digest(text)[:12]}.py"
    logging.getLogger("veritune").info("%s: the domain of the check is %s", name, words)
    if not path.is_file() or path.read_text() != text:
        path = Path(_temporary_folder().name, path.name) if is_read_only(cache_root()) else path
        write_atomically(path, text)
        print(f"veritune: the domain on which {name} is checked: {words}", file=sys.stderr)
    return f"{path}:{name}"


def _finite_share(program: StepProgram, ranges: Sequence[InputRange], classes: int) -> float:
    """Return the share of some hard rows whose results float32 can hold."""
    rows, rng = int(np.clip(_PILOT_ELEMENTS // classes, *_PILOT_ROWS)), np.random.default_rng(0)
    marks, arrays = program.constants, []
    for port, own in zip(program.inputs, [*ranges, *[UPSTREAM_RANGE] * len(program.upstreams)], strict=True):
        shape = shape_of(port.extent, rows, classes)
        values = (rng.uniform(-1, 1, shape).T * np.logspace(*_PILOT_SIZES, shape[0])).T
        arrays.append(own.draw(marks, rng, True, values))
    finite = [np.abs(result) < _LARGEST_RESULT for result in program.reference(*arrays)]
    pairs = zip(finite, program.outputs, strict=True)
    by_row = [x.reshape(rows, -1).all(1) for x, port in pairs if Extent.ROWS in port.extent]
    return float(np.mean(np.all(by_row or finite, axis=0)))
