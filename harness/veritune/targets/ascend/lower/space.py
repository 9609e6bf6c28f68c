"""What the tuning space needs to know of a workload and a chip to offer the explicit layouts."""

import math
from functools import lru_cache

from veritune.lang.graph import topological_order
from veritune.lang.operations import REDUCTIONS, Extent
from veritune.lang.passes import OVER_ROWS
from veritune.search.space import Config, Features, Requirement
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.features import features
from veritune.targets.ascend.kernel import memory
from veritune.targets.ascend.kernel.numbers import ceil_div, rounded_up
from veritune.targets.ascend.kernel.records import LANES, size_of
from veritune.targets.ascend.lower import kernels
from veritune.targets.graphs import graph_of
from veritune.workloads.op import Program
from veritune.workloads.workload import Workload

_SMALLEST_TILE_BYTES = 4  # for each element of a tile
_ELEMENTS_WORTH_A_LAUNCH = 1024  # the cheapest op takes as long on these as launching one more core does


def facts(workload: Workload, program: Program, chip: Chip) -> dict[str, object]:
    tensors, values = workload.signature.tensors, topological_order(program.outputs.values())
    has_reduction = _reduces(program)
    needs_rows = has_reduction or any(value.op in ("class_numbers", "placed", *OVER_ROWS) for value in values)
    narrow = {tensor for tensor in tensors if tensor.extent not in (Extent.FULL, Extent.SCALAR)}
    per_row_inputs = {t for t in workload.signature.inputs if t.extent == Extent.ROWS and t.dtype != "int64"}
    has_row_output = any(tensor.extent == Extent.ROWS for tensor in workload.signature.outputs)
    return {
        "few_rows": kernels.few_rows(chip, workload.classes, has_reduction, has_row_output),
        "rows_worth_transposing": kernels.rows_worth_transposing(chip, workload.classes),
        "chip_cores": chip.cores,
        **{f"most_{name}": sizes[-1] for name, sizes in tile_sizes(workload, chip).items()},
        "has_blocks": kernels.has_blocks(chip),
        "has_float16": workload.dtype == "float16",
        "has_float32_input": any(t.dtype == "float32" and t.extent == Extent.FULL for t in workload.signature.inputs),
        "has_class_ids": program.class_ids is not None,
        "has_reduction": has_reduction,
        "has_weights": any(value.op == "weighted" for value in values),
        "has_row_output": has_row_output,
        "has_class_output": any(value.op in OVER_ROWS for value in values),
        "has_bfloat16": any(tensor.dtype == "bfloat16" for tensor in tensors),
        "all_16_bit": all(
            size_of(tensor.dtype) == 2 for tensor in tensors if Extent.ROWS in (tensor.extent or Extent.SCALAR)
        ),
        "is_elementwise": not needs_rows and not narrow,
        "only_reads_rows": not needs_rows and program.class_ids is None and bool(narrow) and narrow <= per_row_inputs,
        "has_bytes": any(size_of(tensor.dtype) == 1 for tensor in tensors),
    }


def tile_sizes(workload: Workload, chip: Chip) -> dict[str, list[int]]:
    """The values of each size knob, up to what one core may have in all, or UB could hold at best."""
    most = int(chip.constants["ub_bytes"]) // (2 * _SMALLEST_TILE_BYTES)
    elements = workload.rows * workload.classes
    cores = min(chip.cores, math.ceil(math.sqrt(elements / _ELEMENTS_WORTH_A_LAUNCH)))  # as `Sharing.launch` reckons
    rows, per_core = ceil_div(workload.rows, cores), ceil_div(elements, cores)
    multiple = LANES if workload.planar else 256 if size_of(workload.dtype) == 2 else 128
    return {
        "plane_rows": _sizes(multiple, min(rows, most // workload.classes)),
        "tile_rows": _sizes(1, max(8, min(rows, most // workload.classes))),
        "chunk_widths": _sizes(16 * LANES, min(max(workload.classes, per_core), most)),
    }


class Preview:
    """Lowers a candidate without building it. What AKG will make of a scheduled one is not known until it is built."""

    def __init__(self, workload: Workload, chip: Chip) -> None:
        self._workload, self._chip = workload, chip
        # The search asks for a candidate's features just after it has asked whether that fits.
        self._lowered = lru_cache(maxsize=1)(lambda settings: kernels.kernels(workload, dict(settings), chip))
        self.requirement = Requirement(
            self._fits, "its buffers do not fit in UB, or its formula does not suit its layout"
        )

    def features(self, config: Config) -> Features | None:
        if not kernels.is_explicit(config):
            return None
        lowered = self._lowered(tuple(config.items()))
        return features(lowered, self._workload.rows, config["layout"] == "wide", self._chip)

    def _fits(self, config: Config) -> bool:
        if config["layout"] == "flat" and _reduces(graph_of(self._workload, config)):  # as a found formula may
            return False
        lowered = self._lowered(tuple(config.items())) if kernels.is_explicit(config) else []
        return all(memory.ub_bytes(kernel) <= self._chip.constants["ub_bytes"] for kernel in lowered)


def _reduces(program: Program) -> bool:
    return any(value.op in (*REDUCTIONS, "shifted") for value in topological_order(program.outputs.values()))


def _sizes(unit: int, largest: int) -> list[int]:
    """Multiples of `unit` that grow by about a quarter. Those of 8 units and more are multiples of 8."""
    multiples = [1, 2, 3, 4, 5, 6, 7, 8]
    if unit > 1:
        multiples += [10, 12, 14, 16, 20, 24, 28, 32]
    else:
        multiples += [16, 24, 32, 40, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024]
    sizes = [unit * multiple for multiple in multiples]
    reach = next((size for size in sizes if size >= rounded_up(largest, unit)), sizes[-1])
    return [size for size in sizes if size <= reach]
