"""Run steps in PyTorch, in float64, as the reference that a kernel is verified against."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from veritune.aten import meanings, steps
from veritune.aten.ops import StepProgram
from veritune.aten.steps import Step
from veritune.lang.evaluate import table_shapes
from veritune.workloads.op import shape_of


def _gather(x: Tensor, ids: Tensor, **_: bool) -> Tensor:
    rows = max(len(x), len(ids))
    return x.expand(rows, -1).gather(1, ids.clamp(0, x.shape[1] - 1).long().expand(rows, 1))


def _entropy(p: Tensor, target: Tensor) -> Tensor:
    """PyTorch refuses values outside 0 to 1, where a check only needs to see that there is no answer."""
    inside = (p >= 0) & (p <= 1) & (target >= 0) & (target <= 1)
    p, target = p.where(inside, 0.5), target.where(inside, 0.5)
    return functional.binary_cross_entropy(p, target, reduction="none").where(inside, torch.nan)


_OWN: dict[str, Any] = {
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
    "binary_cross_entropy_with_logits": lambda x, target: torch.ops.aten.binary_cross_entropy_with_logits(
        *torch.broadcast_tensors(x, target), None, None, 0
    ),
    "binary_cross_entropy": _entropy,
    "true_div": torch.div,
    "widened": lambda x, width: x.expand(-1, width),
    "class_index": lambda width: torch.arange(width)[None],
    "slice": lambda x, start, stop, step: x[:, start:stop:step],
    "cat": lambda *parts: torch.cat([part.expand(max(map(len, parts)), -1) for part in parts], 1),
    "gather": _gather,
    "labelled": _gather,
    "count": lambda x: x.sum(1, keepdim=True),
}


def evaluate(program: StepProgram, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the results and the gradients. On the way, each value has two axes, of length 1 where it does not vary."""
    rows, classes = next(array.shape for array in arrays if array.ndim == 2)
    shapes = table_shapes(rows, classes)
    given = {
        port.step: torch.tensor(array).double().reshape(shapes[port.extent]).requires_grad_(port in program.gradients)
        for port, array in zip(program.inputs, arrays, strict=True)
    }

    def apply(step: Step, *operands: Tensor) -> Tensor:
        op, options = step.op, dict(step.options)
        if op in ("column_sum", "total"):
            return operands[0].expand(rows, -1).sum(0 if op == "column_sum" else (0, 1), keepdim=True)
        if op in meanings.ROW_REDUCTIONS:
            options |= {"dim": 1 if op in ("argmax", "argmin", "prod") else [1], "keepdim": True}
        if op in meanings.ALONG_ROWS:
            options |= {"dim": 1, "half_to_float": False}
        return (_OWN.get(op) or getattr(torch.ops.aten, op))(*operands, **options).double()

    with torch.enable_grad():
        values = steps.run(program.roots, given, apply, lambda number: torch.full((1, 1), number, dtype=torch.float64))
        found = [values[port.step] for port in program.results] + gradients(
            [values[result] for result, _ in program.upstreams],
            [values[by] if by else 1.0 for _, by in program.upstreams],
            [given[port.step] for port in program.gradients],
        )
    pairs = zip(found, (port.extent for port in program.outputs), strict=True)
    return [x.detach().expand(shapes[extent]).reshape(shape_of(extent, rows, classes)).numpy() for x, extent in pairs]


def gradients(results: Sequence[Tensor], upstreams: Sequence[Tensor | float], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Return each input's gradient, which is 0 if no result depends on it."""
    pairs = zip(results, upstreams, strict=True)
    terms = [(result * upstream).sum() for result, upstream in pairs if result.requires_grad]
    if not terms or not inputs:
        return [torch.zeros_like(x) for x in inputs]
    return list(torch.autograd.grad(terms, inputs, materialize_grads=True))
