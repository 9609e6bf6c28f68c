"""Turn a workload and a config into what AKG is given: DSL functions and their attrs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from veritune.lang.operations import Extent
from veritune.search.space import Config
from veritune.targets.ascend.akg.printer import AkgPrinter
from veritune.targets.ascend.akg.scheduled import dsl, stages
from veritune.targets.ascend.akg.scheduled.machine import legalised
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel import passes
from veritune.targets.ascend.kernel.records import KernelIR
from veritune.targets.ascend.lower import kernels as explicit
from veritune.targets.graphs import graph_of
from veritune.workloads.workload import Workload

_JOINING_TILE = 16  # rows; the fewest whose float16 results fill a 32-byte block
# The first two keep the graph in one loop nest. isl handles tail tiles better, but stalls on many classes.
_SCHEDULERS: dict[str, dict[str, Any]] = {
    "isl": {"pragma_disable_whole_component": False, "pragma_disable_schedule_shift": True},
    "polytops": {"enable_polytops": "always"},
    "default": {},
}


@dataclass(frozen=True)
class Recipe:
    """One kernel, whose `source` defines `kernel`. Each input is (buffer, shape, dtype).

    An explicit one has its records, and no attrs. `rows` is given if it does only some of them.
    """

    source: str
    inputs: Sequence[tuple[str, tuple[int, ...], str]]
    outputs: list[str]
    attrs: dict[str, Any]
    rows: range | None = None
    kernel: KernelIR | None = None


def device_dtypes(workload: Workload) -> dict[str, str]:
    """The vector unit has no 64-bit integers, so class ids are narrowed on the host."""
    return {tensor.name: tensor.dtype.replace("int64", "int32") for tensor in workload.signature.tensors}


def scheduling_attrs(config: Config) -> dict[str, Any]:
    """AKG's attrs for the knobs that every scheduled kernel has."""
    attrs = {"enable_multicore": int(config["cores"]) or True, "enable_double_buffer": config["buffers"] != 1}
    quadruple = {"enable_quadruple_buffer": True} if config["buffers"] == 4 else {}
    return _SCHEDULERS[str(config["scheduler"])] | attrs | quadruple


def recipes(workload: Workload, config: Config, chip: Chip) -> list[Recipe]:
    if not explicit.is_explicit(config):
        return _scheduled(workload, config)
    steps = []
    for lowered in explicit.kernels(workload, config, chip):
        kernel = passes.finished(lowered, chip, bool(config["prefetch"]))
        inputs = [(tensor.name, tensor.shape, tensor.dtype) for tensor in kernel.inputs]
        outputs = [tensor.name for tensor in kernel.outputs]
        steps.append(Recipe(AkgPrinter(kernel, chip).source(), inputs, outputs, {}, kernel=kernel))
    return steps


def _scheduled(workload: Workload, config: Config) -> list[Recipe]:
    program, signature, layout = graph_of(workload, config), workload.signature, str(config["layout"])
    outputs = legalised(program, config)
    attrs = scheduling_attrs(config) | {"enable_auto_inline": False, "enable_bisect_optimize": bool(config["bisect"])}
    # Per-row values are few, so they cross in scalar loops: AKG's build time grows fast with the number of steps.
    wide = [tensor.name for tensor in signature.tensors if tensor.extent == Extent.FULL and config["pieces"]]
    methods = dict.fromkeys(program.logits, "sum")
    if workload.op.labels and workload.labels == "onehot":
        methods[workload.op.labels] = "exact"
    pieces = {name: methods.get(name, "scaled") for name in wide}

    def recipe(stage: stages.Stage, layout: str, tile: int, rows: range | None = None) -> Recipe:
        writer = dsl.DslWriter(stage, layout, device_dtypes(workload), pieces)
        inputs = [(name, tensor.shape, tensor.dtype) for name, tensor in writer.parameters.items()]
        # Band 0, axis 0, then the tile twice. The class axis is left whole: AKG cannot split it. No `dim` is automatic.
        dim = {"dim": f"0 0 {tile} {tile}"} if tile else {}
        return Recipe(writer.source(), inputs, list(stage.outputs), attrs | dim, rows)

    if layout == "chunked":
        parts = stages.chunked(outputs, workload.rows, workload.classes, int(config["chunk"]))
        tile = int(config["chunk_tile"])
        return [recipe(part, "plain", _JOINING_TILE if part.joins_chunks else tile) for part in parts]
    whole = stages.whole(outputs, signature.inputs, workload.rows, workload.classes)
    tile, tail = int(config["packs" if layout == "packed" else "tile"]), int(config["tail"])
    left = workload.rows % (dsl.PACK * tile * int(config["round"])) if tail else 0
    if not left:
        return [recipe(whole, layout, tile)]
    # AKG transposes a short last tile in scalar loops, and a short last round leaves cores idle.
    cut = workload.rows - left
    return [
        recipe(replace(whole, rows=cut), layout, tile, range(cut)),
        recipe(replace(whole, rows=left), "plain", min(tail, left), range(cut, workload.rows)),
    ]
