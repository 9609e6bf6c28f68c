"""Estimate a formula as a framework runs it eagerly: one kernel, and one launch, for each operation.

Each kernel is taken to be perfect, and waits only for its launch and its bytes. It is a model, not torch_npu's time.
"""

import math
from typing import TypedDict

from veritune.lang.autodiff import resolve_gradients
from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import CONDITION, Extent
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.sim import estimate
from veritune.workloads.workload import Workload

_NO_KERNEL = ("frozen", "nan_where")  # a framework's own kernels need neither
_LEAST_BYTES_PER_CORE = 16384  # Huawei's manual: smaller transfers do not reach full speed


class EagerEstimate(TypedDict):
    kernels: int
    total_us: float


def eager_estimate(workload: Workload, chip: Chip) -> EagerEstimate | None:
    """Return None for an op that has no formula."""
    kernels, constants = _kernels(list(workload.op.trace(workload).outputs.values())), chip.constants
    element_bytes = 4 if workload.dtype == "float32" else 2

    def size(value: Value) -> int:
        rows = workload.rows if Extent.ROWS in value.extent else 1
        classes = workload.classes if Extent.CLASSES in value.extent else 1
        return rows * classes * (1 if value.type == CONDITION else element_bytes)

    cycles, touched = 0.0, set[Value]()
    for result, operands in kernels.items():
        loaded, stored = sum(map(size, operands)), size(result)
        fits = loaded + stored <= constants["l2_mib"] * 2**20
        found = sum(map(size, operands & touched)) if fits else 0
        cycles += estimate.launch_cycles(math.ceil(max(loaded, stored) / _LEAST_BYTES_PER_CORE), chip)
        cycles += constants["load_latency"] + constants["store_latency"]
        cycles += estimate.memory_cycles(loaded - found, found, stored, chip)
        touched |= {result, *operands}
    return {"kernels": len(kernels), "total_us": round(cycles / constants["clock_mhz"], 2)} if kernels else None


def _kernels(outputs: list[Value]) -> dict[Value, set[Value]]:
    """Return each kernel's result, with the tensors that it reads."""
    # A function that states its own derivative, as `sigmoid` does, is one kernel, and so is that derivative.
    hints = [value.args for value in topological_order(outputs) if value.op == "with_slope"]
    resolved = resolve_gradients([*outputs, *(arg for hint in hints for arg in hint)])
    roots, parts = resolved[: len(outputs)], resolved[len(outputs) :]
    whole: dict[Value, tuple[Value, ...]] = {}
    for function, x, derivative in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        whole |= {each: (x,) for each in (function, derivative) if each is not x and x in topological_order([each])}

    def operands(value: Value) -> tuple[Value, ...]:
        return whole.get(value, value.args)

    return {
        value: {operand for operand in operands(value) if operand.op != "constant"}
        for value in topological_order(roots, operands=operands)
        if value.args and value.op not in _NO_KERNEL
    }
