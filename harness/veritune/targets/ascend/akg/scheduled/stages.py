"""Divide a program into kernels: one, or for a row too wide for UB, a sequence over chunks of classes."""

from dataclasses import dataclass

from veritune.lang.class_passes import class_passes, per_class
from veritune.lang.graph import CLASS_NUMBERS, Value, leaf, node, substitute, topological_order
from veritune.lang.operations import Extent
from veritune.targets.ascend import program
from veritune.workloads.op import Tensor


@dataclass(frozen=True)
class Stage:
    """One kernel. It sees its buffers as (rows, classes) and (rows,), whatever shape another stage gives them."""

    rows: int
    classes: int
    outputs: dict[str, Value]
    joins_chunks: bool = False
    declared: tuple[Tensor, ...] = ()  # inputs that come first, in this order, whether they are used or not

    @property
    def inputs(self) -> dict[str, Extent]:
        used = {
            str(value.detail): value.extent for value in topological_order(self.outputs.values()) if value.op == "input"
        }
        return {tensor.name: tensor.extent or Extent.FULL for tensor in self.declared} | used


def _numbers(count: int, step: int) -> Value:
    """The input that holds 0, step, 2 * step..., which the host supplies."""
    return leaf("input", f"{program.CLASS_NUMBERS} {count} {step}", Extent.CLASSES)


def whole(outputs: dict[str, Value], inputs: tuple[Tensor, ...], rows: int, classes: int) -> Stage:
    numbers = {CLASS_NUMBERS: _numbers(classes, 1)}
    return Stage(rows, classes, {name: substitute(value, numbers) for name, value in outputs.items()}, declared=inputs)


def chunked(outputs: dict[str, Value], rows: int, classes: int, chunk: int) -> list[Stage]:
    """Treat each chunk as a row of its own, so that all cores have work.

    A walk along the classes leaves one partial result per chunk. A small kernel before the next walk joins those,
    and copies each per-row value that the walk needs to every chunk.
    """
    chunks = classes // chunk
    stages: list[Stage] = []
    joined: dict[Value, Value] = {}
    local: dict[Value, Value] = {}
    for class_pass in class_passes(outputs):
        copies: dict[str, Value] = {}
        for value in per_class(class_pass.roots):
            if CLASS_NUMBERS in value.args and value not in local:  # a class id becomes relative to its chunk
                name = f"chunk ids {len(local)}"
                copies[name] = value.args[1] - _numbers(chunks, chunk)
                local[value] = _numbers(chunk, 1) - leaf("input", name, Extent.ROWS)
            for arg in () if value in local else value.args:
                if arg.extent == Extent.ROWS and arg not in local:
                    name = f"copies {len(local)}"
                    copies[name] = node("spread", substitute(arg, joined))
                    local[arg] = leaf("input", name, Extent.ROWS)
        # One output to a kernel: AKG splits unrelated outputs into loop nests that it then tiles wrongly.
        stages += [Stage(rows, chunks, {name: value}, True) for name, value in copies.items()]
        for name, value in class_pass.outputs.items():
            stages.append(Stage(rows * chunks, chunk, {name: substitute(value, local)}))
        for reduction in class_pass.reductions:
            name = f"partial {len(joined)}"
            partial = node(reduction.op, substitute(reduction.args[0], local), detail=reduction.detail)
            stages.append(Stage(rows * chunks, chunk, {name: partial}))
            joined[reduction] = node(reduction.op, leaf("input", name, Extent.FULL), detail=reduction.detail)
    per_row = {name: substitute(value, joined) for name, value in outputs.items() if value.extent == Extent.ROWS}
    return stages + [Stage(rows, chunks, {name: value}, True) for name, value in per_row.items()]
