"""Turn a workload and an explicit config into kernels: usually one, and more where blocks must pool their results."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from veritune.lang.class_passes import class_passes
from veritune.lang.graph import Value, leaf, node, substitute, topological_order
from veritune.lang.legalise import legalise
from veritune.lang.operations import Extent
from veritune.lang.passes import passes
from veritune.lang.program import Program
from veritune.lang.rules.rule import Machine, Pricing
from veritune.search.space import Config
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.lower import columns, running
from veritune.targets.ascend.lower.code import LANES, Code, akg_type
from veritune.targets.ascend.lower.dense import Dense
from veritune.targets.ascend.lower.machine import machine
from veritune.targets.ascend.lower.numbers import Number, argument, most
from veritune.targets.ascend.lower.over_classes import OverClasses
from veritune.targets.ascend.lower.over_planes import OverPlanes
from veritune.targets.ascend.lower.over_rows import OverRows
from veritune.targets.ascend.lower.select import select, with_scalar_bounds
from veritune.targets.ascend.lower.stage import Stage, address, parameter, workspace
from veritune.targets.ascend.lower.strip import Form
from veritune.targets.ascend.sharing import Sharing
from veritune.targets.graphs import graph_of
from veritune.workloads.op import Tensor
from veritune.workloads.workload import Workload

LAYOUTS = ("over_rows", "over_classes", "wide", "flat", "planes")
_JOINED_ELEMENTS = 4096  # in a tile of the kernel that joins a split row's slices


@dataclass(frozen=True)
class ExplicitKernel:
    """It has a `sharing` if it takes any number of rows."""

    code: Code
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    sharing: Sharing | None = None

    def source(self) -> str:
        """`def kernel(*inputs)`, for plain AKG."""
        names = [parameter(tensor.name) for tensor in self.inputs + self.outputs]
        shapes = [(math.prod(tensor.shape),) for tensor in self.outputs]
        dtypes = [akg_type(tensor.dtype) for tensor in self.outputs]
        lines = [
            Path(__file__).with_name("builder.py").read_text(encoding="utf-8").partition("\n\n")[2],
            "",
            f"def body({', '.join(names)}):",
            *(f"    {line}" for line in self.code.body()),
            "\n",
            "def kernel(*inputs):",
            "    def write(ins, outs):",
            "        return body(*(buffer.data for buffer in [*ins, *outs]))\n",
            f'    outputs = tvm.extern({shapes}, list(inputs), write, name="result", dtype={dtypes})',
            "    return outputs if isinstance(outputs, list) else [outputs]\n",
        ]
        return "\n".join(lines)


def is_explicit(config: Config) -> bool:
    return config.get("layout") in LAYOUTS


def kernels(workload: Workload, config: Config, chip: Chip) -> list[ExplicitKernel]:
    signature, found = workload.signature, list[ExplicitKernel]()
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
            stage = Stage(
                argument("total") if workload.any_rows else workload.rows, workload.classes, inputs, outputs, {}
            )
            found += _Planner(stage, program, config, chip).kernels()
        else:
            stage = Stage(1, workload.classes, _as_one_row(inputs), _as_one_row(outputs), {})
            found += _Planner(stage, program, config | _for_one_row(workload.classes), chip).kernels()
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
    def __init__(self, stage: Stage, program: Program, config: Config, chip: Chip) -> None:
        """`stage` has the shape and the tensors, and gets its results here."""
        self.config, self.layout = config, str(config["layout"])
        self.cores = max(1, chip.cores // int(config["core_divisor"]))
        self.form = Form(int(config["group"]) if self.layout == "over_classes" else 1, bool(config["by_blocks"]))
        values = instructions(program, machine(config, chip), str(config["fuse"]), chip.has("vmaxs", "float32"))
        # An input that is a single number is no part of a tile: it is held as a constant is.
        numbers = {
            leaf("input", tensor.name, Extent.SCALAR): leaf("number", f"{at.buffer} {at.dtype}", Extent.SCALAR)
            for tensor, at in zip(stage.inputs, map(address, stage.inputs), strict=True)
            if tensor.extent == Extent.SCALAR
        }
        values = {name: substitute(value, numbers) for name, value in values.items()} if numbers else values
        results = {tensor.name: _widened(values[tensor.name], tensor) for tensor in stage.outputs}
        is_one_run = self.layout == "flat" and all(tensor.extent != Extent.ROWS for tensor in stage.inputs)
        self.any_rows, self.per_row = not isinstance(stage.rows, int), stage.classes if is_one_run else 1
        rows = stage.rows if self.any_rows else stage.rows * self.per_row  # a caller counts the elements itself
        self.stage = replace(
            stage, rows=rows, classes=stage.classes // self.per_row, results=results, class_ids=program.class_ids
        )

    def kernels(self) -> Iterator[ExplicitKernel]:
        stage = self.stage
        sums = [tensor for tensor in stage.outputs if tensor.extent == Extent.CLASSES]
        others = tuple(tensor for tensor in stage.outputs if tensor not in sums)
        partials = {f"partial {tensor.name}": stage.results[tensor.name] for tensor in sums}
        stage = replace(stage, outputs=others, results={tensor.name: stage.results[tensor.name] for tensor in others})
        if self.layout == "wide":
            # The totals of a wide row's classes do not fit UB, so the terms themselves go to the last kernel.
            rows, pitch = stage.rows, stage.classes
            spaces = tuple(workspace(name, Extent.FULL, self._room_for(rows), pitch) for name in partials)
            terms = {name: value.args[0] for name, value in partials.items()}
            yield from self._wide(replace(stage, outputs=others + spaces, results=stage.results | terms))
        else:
            layout = self._whole_rows(replace(stage, partials=partials))
            rows, pitch = argument("total") if self.any_rows else layout.code.blocks, layout.partial_pitch
            spaces = tuple(workspace(name, None, self._room_for(rows), pitch) for name in partials)
            yield ExplicitKernel(layout.emit(), stage.inputs, others + spaces, self._sharing(layout))
        for space, tensor in zip(spaces, sums, strict=True):
            yield ExplicitKernel(columns.emit(space, rows, pitch, tensor, self.cores), (space,), (tensor,))

    def _room_for(self, rows: Number) -> int:
        """For any number of rows a workspace states the size of one, which its caller multiplies."""
        return 1 if self.any_rows else most(rows)

    def _sharing(self, layout: OverRows | OverClasses) -> Sharing | None:
        return replace(layout.sharing, per_row=self.per_row) if self.any_rows else None

    def _whole_rows(self, stage: Stage) -> OverRows | OverClasses:
        config, prefetch = self.config, bool(self.config["prefetch"])
        if self.layout == "flat" and any(tensor.extent == Extent.ROWS for tensor in stage.inputs):
            return Dense(stage, self.cores, int(config["width"]), self.form.by_blocks, prefetch)
        if self.layout == "flat":
            return OverRows(stage, self.cores, int(config["width"]), False, prefetch)
        if self.layout == "planes":
            return OverPlanes(stage, self.cores, int(config["plane"]), False, prefetch)
        if self.layout == "over_rows":
            return OverRows(stage, self.cores, int(config["plane"]), config["transposes"] == 1, prefetch)
        return OverClasses(stage, self.cores, self.form, int(config["height"]), 0, 1, prefetch)

    def _in_chunks(self, stage: Stage, slices: int) -> ExplicitKernel:
        layout = OverClasses(
            stage, self.cores, self.form, 1, int(self.config["width"]), slices, bool(self.config["prefetch"])
        )
        return ExplicitKernel(layout.emit(), stage.inputs, stage.outputs, self._sharing(layout))

    def _wide(self, stage: Stage) -> Iterator[ExplicitKernel]:
        if not self.config["split"]:
            yield self._in_chunks(stage, 1)
            return
        rows = most(stage.rows)
        slices = max(1, min(self.cores // rows, stage.classes // (4 * LANES)))
        pending, inputs = dict(stage.results), stage.inputs
        while pending:
            sweep = next(iter(class_passes(pending)), None)
            reductions = running.with_maxima(sweep.reductions) if sweep else []
            lanes = {
                value: workspace(f"lanes {len(inputs)} {at}", Extent.FULL, rows, slices, LANES)
                for at, value in enumerate(reductions)
            }
            if sweep:
                outputs = (*map(stage.tensor, sweep.outputs), *lanes.values())
                partials = {tensor.name: value for value, tensor in lanes.items()}
                yield self._in_chunks(
                    replace(stage, inputs=inputs, outputs=outputs, results=sweep.outputs, partials=partials), slices
                )
                pending = {name: value for name, value in pending.items() if name not in sweep.outputs}
            if pending:
                join, pending = _join(stage, inputs, lanes, pending, slices)
                height = max(1, _JOINED_ELEMENTS // join.classes)
                yield ExplicitKernel(
                    OverClasses(join, self.cores, self.form, height, 0, 1, True).emit(), join.inputs, join.outputs
                )
                inputs += tuple(tensor for tensor in join.outputs if tensor not in stage.outputs)


def _join(
    stage: Stage, inputs: tuple[Tensor, ...], lanes: dict[Value, Tensor], pending: dict[str, Value], slices: int
) -> tuple[Stage, dict[str, Value]]:
    """Return the stage that joins the slices' lanes into per-row values, and the results that are left after it."""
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
    spaces = {value: workspace(f"joined {lanes[value].name}", Extent.ROWS, most(stage.rows)) for value in passed_on}
    results |= {tensor.name: joined[value] for value, tensor in spaces.items()}
    per_row = tuple(tensor for tensor in inputs if tensor.extent == Extent.ROWS)
    outputs = (*map(stage.tensor, ready), *spaces.values())
    leaves = {value: leaf("input", tensor.name, Extent.ROWS) for value, tensor in spaces.items()}
    join = Stage(stage.rows, slices * LANES, (*lanes.values(), *per_row), outputs, results)
    return join, {name: substitute(value, leaves) for name, value in left.items()}


def _widened(value: Value, output: Tensor) -> Value:
    """A derivative can come out with fewer axes than the tensor that holds it."""
    if output.extent == Extent.FULL and value.extent != Extent.FULL:
        return node("spread", value)
    if output.extent == Extent.ROWS and value.extent != Extent.ROWS:
        return node("max", node("spread", value))
    return value
