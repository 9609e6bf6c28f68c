"""Compile one config with Apache TVM. Only build workers import this module."""

from dataclasses import replace
from pathlib import Path

import tvm
from tvm import tirx

from veritune.lang.passes import Pass, passes
from veritune.lang.program import Program
from veritune.lang.text import listing
from veritune.search.space import Config
from veritune.support import native
from veritune.support.files import digest
from veritune.targets.base import Built
from veritune.targets.cpu import machine, over_classes, over_planes, over_rows
from veritune.targets.cpu.column_sums import ColumnSums
from veritune.targets.cpu.emitter import Emitter, index
from veritune.targets.cpu.launcher import ENTRY, MAX_ARRAYS
from veritune.targets.cpu.plan import CpuPlan, PassesPlan
from veritune.targets.cpu.scope import KernelWriter
from veritune.targets.graphs import graph_of
from veritune.workers.job import CandidateError
from veritune.workloads.workload import Workload

_LAYOUTS = {"rows": over_rows.emit, "classes": over_classes.emit, "planes": over_planes.emit}


def build(workload: Workload, config: Config) -> Built[CpuPlan]:
    """Compile a function that does whole blocks of rows on one thread. driver.cc gives its parameters."""
    program = graph_of(workload, config)
    tensors = {tensor.name: tensor for tensor in workload.signature.tensors}
    emitter = Emitter()
    blocks, aligned = emitter.scalar_parameter("blocks"), emitter.scalar_parameter("aligned")
    scratch = emitter.array_parameter("scratch", "float32")
    buffers = {name: emitter.array_parameter(f"arg_{name}", tensor.dtype) for name, tensor in tensors.items()}
    first, *_, last = tensors
    if workload.in_place:  # through one pointer, since LLVM is told that no two overlap
        buffers[last] = buffers[first]
    for number in range(len(tensors), MAX_ARRAYS):
        emitter.array_parameter(f"unused{number}", "float32")
    rows, plane = emitter.scalar_parameter("rows"), emitter.scalar_parameter("plane")
    kernel = KernelWriter(emitter, config, workload, program.class_ids, buffers, blocks, scratch, aligned, rows, plane)
    steps = passes(program)
    is_plain = len(steps) == 1 and steps[0].over_rows
    plan, text = _emit_rows(kernel, program) if is_plain else _emit_passes(kernel, steps)

    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu(), **_features()})
    function = emitter.function().with_attr({"global_symbol": ENTRY, "tirx.noalias": True, "target": target})
    # The code is already scheduled and vectorised, so it goes straight to TVM's LLVM back end.
    module = tvm.IRModule({ENTRY: function})
    tvm.target.codegen.build_module(module, target).write_to_file("kernel.o")
    machine_code = Path("kernel.o").read_bytes()
    library = native.compile_shared({"kernel.o": machine_code}, ["kernel.o", "-nostdlib", "-s"])
    if isinstance(library, str):
        raise CandidateError(f"linking failed: {library.strip()[:300]}")
    sources = {"derived program": text, "TVM function": module.script()}
    return Built((library, machine_code), sources, plan, digest(library, vars(plan)))


def _emit_rows(kernel: KernelWriter, program: Program) -> tuple[CpuPlan, str]:
    """Emit one pass over the rows. Return its plan, and its listing."""
    layout, lanes = str(kernel.config["layout"]), int(kernel.config["lanes"])
    outputs = machine.legalised(program, gathers=layout == "classes", has_columns=layout == "rows")
    kernel = replace(kernel, outputs=machine.with_rows(outputs))
    sum_lanes = {"rows": lanes, "classes": 1, "planes": lanes * int(kernel.config.get("groups", 1))}[layout]
    sums = ColumnSums(kernel, outputs, sum_lanes)
    block_rows = _LAYOUTS[layout](kernel, sums)
    sums.emit_outputs()
    return CpuPlan(block_rows, 4 * kernel.scratch_floats, sums.floats, sums.lanes), listing(outputs)


def _emit_passes(kernel: KernelWriter, steps: list[Pass]) -> tuple[CpuPlan, str]:
    """The driver counts the passes in `turn`. One that has a single row is a call with no blocks."""
    emitter = kernel.emitter
    turn, kept = emitter.scalar_parameter("turn"), emitter.array_parameter("kept", "float32")
    names = [name for step in steps for name in step.program.outputs if name not in kernel.tensors]
    kept_at = {name: number * kernel.classes for number, name in enumerate(names)}
    kernel = replace(kernel, buffers=kernel.buffers | dict.fromkeys(names, kept), kept_at=kept_at)
    scalar: Config = {"layout": "planes", "lanes": 1, "groups": 1, "streaming": False, "prefetch": "none"}
    one_row = replace(kernel, config=scalar, blocks=index(1), rows=index(1), plane=index(1))
    emitted = []
    for number, step in enumerate(steps):
        with emitter.when(tirx.EQ(turn, index(number))):
            emitted.append(_emit_rows(kernel if step.over_rows else one_row, step.program))
    plans = [plan for plan, _ in emitted]
    widest = max(plans, key=lambda plan: plan.block_rows)
    over_rows = sum(step.over_rows << number for number, step in enumerate(steps))
    plan = PassesPlan(
        widest.block_rows,
        max(plan.scratch_bytes for plan in plans),
        max(plan.sum_floats for plan in plans),
        widest.sum_lanes,
        len(steps),
        over_rows,
        len(names) * kernel.classes,
    )
    return plan, "\n\n".join(text for _, text in emitted)


def _features() -> dict[str, list[str]]:
    """A virtual machine may hide instructions that its processor's model has."""
    have = native.processor()[1]
    hidden = [name for name in ("avx512f", "avx2", "avx", "fma", "f16c") if name not in have] if "sse2" in have else []
    hidden += ["sve"] if "asimd" in have and "sve" not in have else []
    return {"mattr": [f"-{name}" for name in hidden]} if hidden else {}
