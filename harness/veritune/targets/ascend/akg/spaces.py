"""The Ascend tuning spaces, with their tiles seeded from AKG's own candidates."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from veritune.lang.graph import Extent, ordered
from veritune.search import space_file
from veritune.search.space import Knob, Point, Space
from veritune.targets.ascend.akg import compiler
from veritune.targets.ascend.akg.recipe import recipes
from veritune.targets.ascend.akg.scheduled.prepare import has_select
from veritune.targets.ascend.chips.chip import Chip
from veritune.workers.job import Failure, Job, Preload
from veritune.workers.local import Workers
from veritune.workloads.akg_op import AkgOp
from veritune.workloads.op import Op
from veritune.workloads.workload import Workload

_SPACE_SECONDS = 60
_ROW_TILES = 24
_MAX_TILINGS = 2000


@dataclass
class _TilingSpace(Space):
    """The first knobs are tiles, which must form one of `tilings`."""

    tilings: set[Point] = field(default_factory=set)

    def admit(self, point: Point) -> Point | None:
        return super().admit(point) if any(point[:size] in self.tilings for size in range(len(point))) else None


def for_workload(workload: Workload, chip: Chip, preload: Preload, workers: Workers | None, file: Path | None) -> Space:
    facts = {"rows": workload.rows, "classes": workload.classes, "ub_bytes": chip.constants["ub_bytes"]}

    def ask_akg(space: Space) -> tuple[list[list[int]], list[list[int]]]:
        plain = next((config for config in space.baselines if config["scheduler"] == "polytops"), space.baselines[0])
        recipe = recipes(workload, space.baselines[0] if isinstance(workload.op, AkgOp) else plain)[0]
        found = (workers or Workers()).run(Job(compiler.tiling_space, (workload, recipe), _SPACE_SECONDS, preload))
        return ([], []) if isinstance(found, Failure) else found

    if isinstance(workload.op, AkgOp):
        attributes = space_file.read_bundled("akg_function.ascend.yaml", facts, {}, file)
        return _with_tilings(attributes, *ask_akg(attributes))

    assert isinstance(workload.op, Op)
    program = workload.op.trace(workload)
    facts |= {
        "has_select": has_select(program),
        "has_class_input": any(tensor.extent == Extent.CLASSES for tensor in workload.signature.inputs),
        "has_wide_types": any(tensor.dtype != "float16" for tensor in workload.signature.tensors),
        "has_softmax": any(value.op == "shifted" for value in ordered(program.outputs.values())),
    }

    def read(tiles: Sequence[int]) -> Space:
        chunks = [size for size in range(256, 2049) if workload.classes % size == 0 and size < workload.classes]
        aligned = [size for size in chunks if size % 16 == 0]
        sources: space_file.Sources = {
            "akg_tiles": lambda: tiles,
            "chunk_sizes": lambda: _thinned(aligned or chunks, 6),
        }
        return space_file.read_bundled("rowwise.ascend.yaml", facts, sources, file)

    space = read([])
    if workers is None or workload.classes > 16384:
        return space
    axes, candidates = ask_akg(space)
    return read(_thinned(sorted({tiling[0] for tiling in candidates if axes}), _ROW_TILES))


def _thinned(values: Sequence[int], count: int) -> list[int]:
    """Keep about `count` of the sorted values, evenly spaced in their logarithm."""
    if len(values) <= count:
        return list(values)
    marks = np.geomspace(max(1, values[0]), values[-1], count)
    return sorted({min(values, key=lambda value: abs(value - mark)) for mark in marks})


def _with_tilings(attributes: Space, axes: list[list[int]], candidates: list[list[int]]) -> Space:
    """Add a knob per tiling axis. All tiles at 0 leave the tiling to AKG."""
    step = len(candidates) // _MAX_TILINGS + 1
    tilings: list[Point] = [(0,) * len(axes), *(tuple(tiling) for tiling in candidates[::step] if axes)]
    columns = zip(axes, zip(*tilings, strict=True), strict=True)
    knobs = [Knob(f"tile_{band}_{axis}", tuple(sorted(set(values)))) for (band, axis), values in columns]
    space = _TilingSpace([*knobs, *attributes.knobs], attributes.constraints, attributes.facts, tilings=set(tilings))
    space.listed = [tiling + rest for tiling, rest in itertools.product(dict.fromkeys(tilings), attributes.enumerate())]
    space.defaults = [space.config(space.point(config)) for config in attributes.defaults]
    space.baselines = [space.config(space.point(config)) for config in attributes.baselines]
    return space
