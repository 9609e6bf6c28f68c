"""Turn a workload and an explicit config into kernels: usually one, and more where blocks must pool their results."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from veritune.lang.class_passes import class_passes
from veritune.lang.graph import Value, leaf, node, substitute, topological_order
from veritune.lang.legalise import legalise
from veritune.lang.operations import Extent
from veritune.lang.passes import passes
from veritune.lang.program import Program
from veritune.lang.rules.rule import Machine, Pricing
from veritune.search.space import Config
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel.numbers import Number, argument, most
from veritune.targets.ascend.kernel.records import (
    LANES,
    KernelIR,
)
from veritune.targets.ascend.lower import columns, running
from veritune.targets.ascend.lower.dense import Dense
from veritune.targets.ascend.lower.machine import machine
from veritune.targets.ascend.lower.over_classes import OverClasses
from veritune.targets.ascend.lower.over_planes import OverPlanes
from veritune.targets.ascend.lower.over_rows import OverRows
from veritune.targets.ascend.lower.select import select, with_scalar_bounds
from veritune.targets.ascend.lower.spec import KernelSpec, address, workspace
from veritune.targets.ascend.lower.strip import RepeatShape
from veritune.targets.graphs import graph_of
from veritune.workloads.op import Tensor
from veritune.workloads.workload import Workload

LAYOUTS = ("over_rows", "over_classes", "wide", "flat", "planes")
_JOINED_ELEMENTS = 4096  # in a tile of the kernel that joins a split row's slices


def is_explicit(config: Config) -> bool:
    return config.get("layout") in LAYOUTS


def kernels(workload: Workload, config: Config, chip: Chip) -> list[KernelIR]:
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
            spec = KernelSpec(
                argument("total") if workload.any_rows else workload.rows, workload.classes, inputs, outputs, {}
            )
            found += _Planner(spec, program, config, chip).kernels()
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
    def __init__(self, spec: KernelSpec, program: Program, config: Config, chip: Chip) -> None:
        """`spec` has the shape and the tensors, and gets its results here."""
        self.config, self.chip, self.layout = config, chip, str(config["layout"])
        self.cores = max(1, chip.cores // int(config["core_divisor"]))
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

    def _whole_rows(self, spec: KernelSpec) -> OverRows | OverClasses:
        config, common = self.config, (spec, self.chip, self.cores)
        if self.layout == "flat" and any(tensor.extent == Extent.ROWS for tensor in spec.inputs):
            return Dense(*common, int(config["width"]), self.form.by_blocks)
        if self.layout == "flat":
            return OverRows(*common, int(config["width"]))
        if self.layout == "planes":
            return OverPlanes(*common, int(config["plane"]))
        if self.layout == "over_rows":
            return OverRows(*common, int(config["plane"]), once=config["transposes"] == 1)
        return OverClasses(*common, self.form, int(config["height"]))

    def _in_chunks(self, spec: KernelSpec, slices: int) -> KernelIR:
        return self._written(OverClasses(spec, self.chip, self.cores, self.form, 1, int(self.config["width"]), slices))

    def _wide(self, spec: KernelSpec) -> Iterator[KernelIR]:
        if not self.config["split"]:
            yield self._in_chunks(spec, 1)
            return
        rows = most(spec.rows)
        slices = max(1, min(self.cores // rows, spec.classes // (4 * LANES)))
        pending, inputs = dict(spec.results), spec.inputs
        while pending:
            class_pass = next(iter(class_passes(pending)), None)
            reductions = running.with_maxima(class_pass.reductions) if class_pass else []
            lanes = {
                value: workspace(f"lanes {len(inputs)} {at}", Extent.FULL, rows, slices, LANES)
                for at, value in enumerate(reductions)
            }
            if class_pass:
                outputs = (*map(spec.tensor, class_pass.outputs), *lanes.values())
                partials = {tensor.name: value for value, tensor in lanes.items()}
                yield self._in_chunks(
                    replace(spec, inputs=inputs, outputs=outputs, results=class_pass.outputs, partials=partials), slices
                )
                pending = {name: value for name, value in pending.items() if name not in class_pass.outputs}
            if pending:
                join, pending = _join(spec, inputs, lanes, pending, slices)
                height = max(1, _JOINED_ELEMENTS // join.classes)
                yield self._written(OverClasses(join, self.chip, self.cores, self.form, height))
                inputs += tuple(tensor for tensor in join.outputs if tensor not in spec.outputs)


def _join(
    spec: KernelSpec, inputs: tuple[Tensor, ...], lanes: dict[Value, Tensor], pending: dict[str, Value], slices: int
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
    spaces = {value: workspace(f"joined {lanes[value].name}", Extent.ROWS, most(spec.rows)) for value in passed_on}
    results |= {tensor.name: joined[value] for value, tensor in spaces.items()}
    per_row = tuple(tensor for tensor in inputs if tensor.extent == Extent.ROWS)
    outputs = (*map(spec.tensor, ready), *spaces.values())
    leaves = {value: leaf("input", tensor.name, Extent.ROWS) for value, tensor in spaces.items()}
    join = KernelSpec(spec.rows, slices * LANES, (*lanes.values(), *per_row), outputs, results)
    return join, {name: substitute(value, leaves) for name, value in left.items()}


def _widened(value: Value, output: Tensor) -> Value:
    """A derivative can come out with fewer axes than the tensor that holds it."""
    if output.extent == Extent.FULL and value.extent != Extent.FULL:
        return node("spread", value)
    if output.extent == Extent.ROWS and value.extent != Extent.ROWS:
        return node("max", node("spread", value))
    return value
