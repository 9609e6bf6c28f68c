"""Turn a workload and an explicit config into kernels: usually one, and more where blocks must pool their results."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from veritune.lang.class_passes import class_passes
from veritune.lang.graph import Value, leaf, node, substitute, topological_order
from veritune.lang.legalise import legalise
from veritune.lang.operations import REDUCTIONS, Extent
from veritune.lang.passes import passes
from veritune.lang.program import Program
from veritune.lang.rules.rule import Machine, Pricing
from veritune.search.space import Config
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel.numbers import Number, argument, most
from veritune.targets.ascend.kernel.records import LANES, KernelIR, size_of
from veritune.targets.ascend.lower import columns, dma, running
from veritune.targets.ascend.lower.dense import Dense
from veritune.targets.ascend.lower.machine import machine
from veritune.targets.ascend.lower.over_classes import OverClasses
from veritune.targets.ascend.lower.over_planes import OverPlanes
from veritune.targets.ascend.lower.over_rows import OverRows
from veritune.targets.ascend.lower.select import select, with_scalar_bounds
from veritune.targets.ascend.lower.spec import KernelSpec, address, workspace
from veritune.targets.ascend.lower.strip import RepeatShape
from veritune.targets.ascend.lower.tiling import Ends, LayoutOptions
from veritune.targets.ascend.sharing import Sharing
from veritune.targets.graphs import graph_of
from veritune.workloads.op import Tensor
from veritune.workloads.workload import Workload

LAYOUTS = ("over_rows", "over_classes", "wide", "flat", "planes")
_JOINED_ELEMENTS = 16384  # in a tile of the kernel that joins a split row's slices
_MOST_JOINED = 16  # slices of a row, for any number of rows: a join's tile must have room for the most
_NARROWEST_SLICE = 256  # classes
_WIDE_WITH_A_JOIN, _WIDE_WITHOUT_A_JOIN = 40_000, 2048  # the classes from which it pays to divide a row
_LEAD_MARGIN = 1.5  # a short first tile hides most of a load, not all
_USUAL_CYCLES = 2  # a repeat, for an input's conversion or a reduction


def is_explicit(config: Config) -> bool:
    return config.get("layout") in LAYOUTS


def kernels(workload: Workload, config: Config, chip: Chip, for_few: bool = True) -> list[KernelIR]:
    """For any number of rows there may be a second set, `for_few` rows. A batch runs the set that suits it."""
    if workload.any_rows and not for_few:
        config = config | {"split": False}
    signature, found = workload.signature, list[KernelIR]()
    tensors = {tensor.name: tensor for tensor in signature.tensors}
    steps = passes(graph_of(workload, config))
    for step in steps:
        program = step.program
        tensors |= {
            name: workspace(name, Extent.CLASSES, workload.classes) for name in program.outputs if name not in tensors
        }
        read = {value.detail for value in topological_order(program.outputs.values()) if value.op == "input"}
        inputs = signature.inputs if len(steps) == 1 else tuple(tensors[name] for name in tensors if name in read)
        outputs = tuple(tensors[name] for name in program.outputs)
        if step.over_rows:
            rows = argument("total") if workload.any_rows else workload.rows
            spec = KernelSpec(rows, workload.classes, inputs, outputs, {})
            few = _few_whole_rows(spec, config, chip) if workload.any_rows and for_few and len(steps) == 1 else 0
            found += _Planner(spec, program, config, chip, few).kernels()
            if few:
                found += _Planner(spec, program, config | _for_few_rows(spec.classes, chip), chip, few, True).kernels()
        else:
            spec = KernelSpec(1, workload.classes, _as_one_row(inputs), _as_one_row(outputs), {})
            found += _Planner(spec, program, config | _for_one_row(workload.classes), chip).kernels()
    return found


def _as_one_row(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(replace(tensor, extent=Extent.FULL if tensor.extent else Extent.ROWS) for tensor in tensors)


def _for_one_row(classes: int) -> Config:
    layout = "over_rows" if classes < 16 else "over_classes" if classes <= 1024 else "wide"
    sizes: Config = {"plane": 128, "height": 1, "width": 1024, "group": 8 if classes < LANES else 1}
    return sizes | {"layout": layout, "transposes": 2, "split": False, "one_pass": False}


def _for_few_rows(classes: int, chip: Chip) -> Config:
    tile: Config = {"group": 8, "height": 64} if classes < LANES else {"group": 1, "height": 8, "scatter": True}
    return tile | {"layout": "over_classes", "by_blocks": has_blocks(chip), "first_tile": 0, "last_tile": 0}


def _few_whole_rows(spec: KernelSpec, config: Config, chip: Chip) -> int:
    """Return the most rows that are too few for this layout, which pads each core's to 8 or to 128 and more."""
    if any(tensor.extent == Extent.CLASSES for tensor in spec.outputs):
        return 0
    if config["layout"] == "over_rows":
        return rows_worth_transposing(chip, spec.classes) - 1
    return 8 * chip.cores - 1 if config["group"] == 8 and spec.classes >= LANES else 0


def has_blocks(chip: Chip) -> bool:
    return chip.has("vbrcb") and chip.has("vcgmax", "float32")


def rows_worth_transposing(chip: Chip, classes: int) -> int:
    """Return the fewest rows for which `over_rows` beats `over_classes`, which the first 910 is slower at."""
    return 1 if classes < 16 else 32 if classes < 32 and not has_blocks(chip) else 32 * classes


@lru_cache(maxsize=256)
def instructions(program: Program, machine: Machine, fuse: str, has_scalar_bounds: bool) -> dict[str, Value]:
    outputs = select(legalise(program, machine), fuse)
    if has_scalar_bounds:
        outputs = with_scalar_bounds(outputs)
    return running.in_one_pass(outputs) if "one_pass" in machine.options else outputs


def pricing(config: Config, chip: Chip) -> Pricing:
    """An overflow sets the chip's status flag, which a loss scaler reads, even where the result is right."""
    lowering = machine(config, chip)

    def charges(outputs: dict[str, Value]) -> Iterator[tuple[Value, float]]:
        for value in topological_order(select(outputs, "vaxpy").values()):
            if value.args:
                yield value, chip.per_repeat[value.op][0] if value.op in chip.per_repeat else 1

    return Pricing(lowering, charges)


class _Planner:
    def __init__(
        self, spec: KernelSpec, program: Program, config: Config, chip: Chip, few: int = 0, is_for_few: bool = False
    ) -> None:
        """`spec` has the shape and the tensors, and gets its results here. `few` rows or fewer have other kernels."""
        self.config, self.chip, self.layout = config, chip, str(config["layout"])
        self.cores = max(1, chip.cores // (int(config["core_divisor"]) or 1))
        self.sharing = Sharing(self.cores, 1, few=few / self.cores, is_for_few=is_for_few)
        self.form = RepeatShape(int(config["group"]) if self.layout == "over_classes" else 1, bool(config["by_blocks"]))
        values = instructions(program, machine(config, chip), str(config["fuse"]), chip.has("vmaxs", "float32"))
        # An input that is a single number is no part of a tile: it is held as a constant is.
        numbers = {
            leaf("input", tensor.name, Extent.SCALAR): leaf("number", f"{tensor.name} {at.dtype}", Extent.SCALAR)
            for tensor, at in zip(spec.inputs, map(address, spec.inputs), strict=True)
            if tensor.extent == Extent.SCALAR
        }
        values = {name: substitute(value, numbers) for name, value in values.items()} if numbers else values
        results = {tensor.name: _widened(values[tensor.name], tensor) for tensor in spec.outputs}
        is_one_run = self.layout == "flat" and all(tensor.extent != Extent.ROWS for tensor in spec.inputs)
        self.any_rows, self.per_row = not isinstance(spec.rows, int), spec.classes if is_one_run else 1
        rows = spec.rows if self.any_rows else spec.rows * self.per_row  # a caller counts the elements itself
        self.spec = replace(
            spec, rows=rows, classes=spec.classes // self.per_row, results=results, class_ids=program.class_ids
        )

    def kernels(self) -> Iterator[KernelIR]:
        spec = self.spec
        sums = [tensor for tensor in spec.outputs if tensor.extent == Extent.CLASSES]
        others = tuple(tensor for tensor in spec.outputs if tensor not in sums)
        partials = {f"partial {tensor.name}": spec.results[tensor.name] for tensor in sums}
        spec = replace(spec, outputs=others, results={tensor.name: spec.results[tensor.name] for tensor in others})
        if self.layout == "wide":
            # The totals of a wide row's classes do not fit UB, so the terms themselves go to the last kernel.
            rows, pitch = spec.rows, spec.classes
            spaces = tuple(workspace(name, Extent.FULL, self._room_for(rows), pitch) for name in partials)
            terms = {name: value.args[0] for name, value in partials.items()}
            yield from self._wide(replace(spec, outputs=others + spaces, results=spec.results | terms))
        else:
            layout = self._whole_rows(replace(spec, partials=partials))
            rows, pitch = argument("total") if self.any_rows else layout.blocks, layout.partial_pitch
            spaces = tuple(workspace(name, None, self._room_for(rows), pitch) for name in partials)
            yield replace(self._written(layout), outputs=others + spaces)
        for space, tensor in zip(spaces, sums, strict=True):
            yield columns.summing_kernel(space, rows, pitch, tensor, self.chip, self.cores)

    def _room_for(self, rows: Number) -> int:
        """For any number of rows a workspace states the size of one, which its caller multiplies."""
        return 1 if self.any_rows else most(rows)

    def _written(self, layout: OverRows | OverClasses) -> KernelIR:
        layout.write()
        sharing = replace(layout.sharing, per_row=self.per_row) if self.any_rows else None
        return KernelIR(layout.spec.inputs, layout.spec.outputs, layout.blocks, layout.code.body(), sharing)

    def _options(self, spec: KernelSpec, sharing: Sharing) -> LayoutOptions:
        config = self.config
        if not config["core_divisor"]:
            sharing = replace(sharing, row_cost=_row_cost(spec, self.layout, self.chip))
        ends = Ends(int(config["first_tile"]), int(config["last_tile"]), _long_tile(spec, self.chip))
        return LayoutOptions(self.chip, sharing, ends, int(config["depth"]), str(config["order"]))

    def _whole_rows(self, spec: KernelSpec) -> OverRows | OverClasses:
        config, options = self.config, self._options(spec, self.sharing)
        if self.layout == "flat" and any(tensor.extent == Extent.ROWS for tensor in spec.inputs):
            return Dense(spec, options, int(config["width"]), self.form.by_blocks)
        if self.layout == "flat":
            return OverRows(spec, options, int(config["width"]))
        if self.layout == "planes":
            return OverPlanes(spec, options, int(config["plane"]))
        if self.layout == "over_rows":
            return OverRows(spec, options, int(config["plane"]), once=config["transposes"] == 1)
        return OverClasses(spec, options, self.form, int(config["height"]))

    def _in_chunks(self, spec: KernelSpec, sharing: Sharing) -> OverClasses:
        return OverClasses(spec, self._options(spec, sharing), self.form, 1, int(self.config["width"]))

    def _wide(self, spec: KernelSpec) -> Iterator[KernelIR]:
        """For any number of rows, `split` gives both kinds of kernel, and each batch runs those that suit it."""
        sharing, is_split = self.sharing, bool(self.config["split"])
        if is_split and self.any_rows:
            has_row_output = any(tensor.extent == Extent.ROWS for tensor in spec.outputs)
            has_reduction = any(value.op in REDUCTIONS for value in spec.values)
            few = few_rows(self.chip, spec.classes, has_reduction, has_row_output) or 1
            sharing = replace(sharing, few=few / self.chip.cores)
        if not is_split or self.any_rows:
            yield self._written(self._in_chunks(spec, sharing))
        if is_split:
            yield from self._split(spec, replace(sharing, is_for_few=self.any_rows))

    def _split(self, spec: KernelSpec, sharing: Sharing) -> Iterator[KernelIR]:
        """Each pass along the classes is a kernel, after which another joins the results of a row's slices."""
        most_slices = min(self.cores, spec.classes // _NARROWEST_SLICE)
        pending, inputs, room = dict(spec.results), spec.inputs, self._room_for(spec.rows)
        while pending:
            class_pass = next(iter(class_passes(pending)), None)
            lanes: dict[Value, Tensor] = {}
            slices: Number = 1
            if class_pass:
                partials = {
                    f"lanes {len(inputs)} {at}": value
                    for at, value in enumerate(running.with_maxima(class_pass.reductions))
                }
                own = replace(spec, inputs=inputs, results=class_pass.outputs, partials=partials)
                layout = self._in_chunks(
                    own,
                    replace(
                        sharing, slices=min(most_slices, _MOST_JOINED) if partials and self.any_rows else most_slices
                    ),
                )
                slices = layout.slices
                lanes = {
                    value: workspace(name, Extent.FULL, room, most(slices), LANES) for name, value in partials.items()
                }
                yield replace(self._written(layout), outputs=(*map(spec.tensor, class_pass.outputs), *lanes.values()))
                pending = {name: value for name, value in pending.items() if name not in class_pass.outputs}
            if pending:
                join, pending = _join(spec, inputs, lanes, pending, slices, room)
                height = max(1, _JOINED_ELEMENTS // (join.classes * max(len(lanes), 1)))
                options = replace(self._options(join, sharing), ends=Ends())
                yield self._written(OverClasses(join, options, self.form, height))
                inputs += tuple(tensor for tensor in join.outputs if tensor not in spec.outputs)


def few_rows(chip: Chip, classes: int, has_reduction: bool, has_row_output: bool) -> int:
    """Return the most rows for which dividing each among the cores pays for the further launches."""
    if has_row_output and not dma.is_exact(chip) and classes >= _WIDE_WITHOUT_A_JOIN:
        return 8 * chip.cores - 1  # undivided, a core would take 8 or 16 rows
    if not has_reduction:
        return chip.cores // 2 if classes >= _WIDE_WITHOUT_A_JOIN else 0
    return chip.cores // 2 if classes >= _WIDE_WITH_A_JOIN else 0


def _long_tile(spec: KernelSpec, chip: Chip) -> int:
    """Estimate the rows whose first input takes so long to load that a further tile's barriers cost less."""
    constants, sizes = chip.constants, [size_of(tensor.dtype) for tensor in spec.read if tensor.extent == Extent.FULL]
    rate = min(constants["load_bytes_per_cycle"], constants["chip_bytes_per_cycle"] / chip.cores)
    cycles = _LEAD_MARGIN * len(spec.values) * constants["vector_latency"]
    return math.ceil(cycles * rate / (sizes[0] * spec.classes)) if sizes else 0


def _row_cost(spec: KernelSpec, layout: str, chip: Chip) -> float:
    """Estimate a row's cycles over those that launching one more core takes. In a small batch no pipes overlap."""
    constants, classes = chip.constants, spec.classes
    full = [value for value in spec.values if Extent.FULL in (value.extent, *(arg.extent for arg in value.args))]
    repeats = sum(chip.per_repeat.get(value.op, [_USUAL_CYCLES])[0] for value in full) + len(spec.written)
    cycles = classes * repeats / LANES
    for tensor in (tensor for tensor in spec.read + spec.written if tensor.extent == Extent.FULL):
        rate = constants["load_bytes_per_cycle" if tensor in spec.read else "store_bytes_per_cycle"]
        cycles += classes * size_of(tensor.dtype) / rate
        if layout == "over_classes" and classes % dma.fewest(chip, [tensor.dtype]):  # each row takes two DMAs
            cycles += 2 * (constants["dma_issue"] + constants["issue"])
    return round(cycles / (constants["launch_us_per_core"] * constants["clock_mhz"]), 6)


def _join(
    spec: KernelSpec,
    inputs: tuple[Tensor, ...],
    lanes: dict[Value, Tensor],
    pending: dict[str, Value],
    slices: Number,
    room: int,
) -> tuple[KernelSpec, dict[str, Value]]:
    """Return the spec that joins the slices' lanes into per-row values, and the results that are left after it."""
    joined = {value: running.join(value, lambda key: leaf("input", lanes[key].name, Extent.FULL)) for value in lanes}

    def below_joins(value: Value) -> list[Value]:
        return topological_order([value], stop=lambda part: part in joined)

    ready = [
        name
        for name, value in pending.items()
        if all(part in joined or Extent.CLASSES not in part.extent for part in below_joins(value))
    ]
    results = {name: substitute(pending[name], joined) for name in ready}
    left = {name: value for name, value in pending.items() if name not in ready}
    passed_on = {part: None for value in left.values() for part in below_joins(value) if part in joined}
    spaces = {value: workspace(f"joined {lanes[value].name}", Extent.ROWS, room) for value in passed_on}
    results |= {tensor.name: joined[value] for value, tensor in spaces.items()}
    per_row = tuple(tensor for tensor in inputs if tensor.extent == Extent.ROWS)
    outputs = (*map(spec.tensor, ready), *spaces.values())
    leaves = {value: leaf("input", tensor.name, Extent.ROWS) for value, tensor in spaces.items()}
    join = KernelSpec(
        spec.rows, most(slices) * LANES, (*lanes.values(), *per_row), outputs, results, row_length=slices * LANES
    )
    return join, {name: substitute(value, leaves) for name, value in left.items()}


def _widened(value: Value, output: Tensor) -> Value:
    """A derivative can come out with fewer axes than the tensor that holds it."""
    if output.extent == Extent.FULL and value.extent != Extent.FULL:
        return node("spread", value)
    if output.extent == Extent.ROWS and value.extent != Extent.ROWS:
        return node("max", node("spread", value))
    return value
