"""Compile one config with Apache TVM. Only build workers import this module."""

from contextlib import nullcontext
from pathlib import Path

import tvm
from tvm import tirx

from veritune.lang.passes import Pass, passes
from veritune.lang.text import listing
from veritune.search.space import Config
from veritune.support import native
from veritune.support.files import digest
from veritune.targets.base import Built
from veritune.targets.cpu import machine, over_classes, over_planes, over_rows
from veritune.targets.cpu.emitter import index
from veritune.targets.cpu.launcher import ENTRY, CpuPlan
from veritune.targets.cpu.writer import KernelWriter
from veritune.targets.graphs import graph_of
from veritune.workers.job import CandidateError
from veritune.workloads.workload import Workload

_LAYOUTS = {"rows": over_rows.emit, "classes": over_classes.emit, "planes": over_planes.emit}
_SINGLE_ROW: Config = {"layout": "planes", "lanes": 1, "groups": 1, "streaming": False, "prefetch": "none"}


def build(workload: Workload, config: Config) -> Built[CpuPlan]:
    """Compile a function that does whole blocks of rows on one thread."""
    program = graph_of(workload, config)
    steps = passes(program)
    kernel = KernelWriter(workload, program.class_ids, [name for step in steps for name in step.program.outputs])
    plans, listings = [], []
    for number, step in enumerate(steps):
        with kernel.when(tirx.EQ(kernel.turn, index(number))) if len(steps) > 1 else nullcontext():
            plan, text = _emit_pass(kernel, step, config if step.over_rows else _SINGLE_ROW)
        plans.append(plan)
        listings.append(text)
    plan = max(plans, key=lambda each: each["block_rows"])
    plan |= {room: max(each[room] for each in plans) for room in ("scratch_bytes", "sum_floats")}
    if len(steps) > 1:
        over_rows = sum(step.over_rows << number for number, step in enumerate(steps))
        plan |= {"passes": len(steps), "over_rows": over_rows, "kept_floats": len(kernel.kept_at) * workload.classes}

    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu(), **_features()})
    function = kernel.function().with_attr({"global_symbol": ENTRY, "tirx.noalias": True, "target": target})
    # The code is already scheduled and vectorised, so it goes straight to TVM's LLVM back end.
    module = tvm.IRModule({ENTRY: function})
    tvm.target.codegen.build_module(module, target).write_to_file("kernel.o")
    machine_code = Path("kernel.o").read_bytes()
    library = native.compile_shared({"kernel.o": machine_code}, ["kernel.o", "-nostdlib", "-s"])
    if isinstance(library, str):
        raise CandidateError(f"linking failed: {library.strip()[:300]}")
    sources = {"derived program": "\n\n".join(listings), "TVM function": module.script()}
    return Built((library, machine_code), sources, plan, digest(library, plan))


def _emit_pass(kernel: KernelWriter, step: Pass, config: Config) -> tuple[CpuPlan, str]:
    """Return the pass's plan, and its listing."""
    layout, lanes = str(config["layout"]), int(config["lanes"])
    outputs = machine.legalised(step.program, gathers=layout == "classes", has_columns=layout == "rows")
    sum_lanes = {"rows": lanes, "classes": 1, "planes": lanes * int(config["groups"])}[layout]
    kernel.begin_pass(config, outputs, sum_lanes, step.over_rows)
    sum_floats = kernel.scratch_floats
    plan = {"block_rows": _LAYOUTS[layout](kernel), "scratch_bytes": 4 * kernel.scratch_floats}
    kernel.write_sums()
    return plan | {"sum_floats": sum_floats, "sum_lanes": sum_lanes}, listing(outputs)


def _features() -> dict[str, list[str]]:
    """A virtual machine may hide instructions that its processor's model has."""
    have = native.processor()[1]
    hidden = [name for name in ("avx512f", "avx2", "avx", "fma", "f16c") if name not in have] if "sse2" in have else []
    hidden += ["sve"] if "asimd" in have and "sve" not in have else []
    return {"mattr": [f"-{name}" for name in hidden]} if hidden else {}
