"""Run a traced program in NumPy, to see what its inputs make it do. It never supplies a right answer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from veritune.checking.rows import Batch
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.graph import Extent, Value, ordered
from veritune.workloads.op import Op
from veritune.workloads.workload import Workload

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "abs", "exp", "expm1", "log", "log1p", "sqrt", "where")},
    **{name: getattr(np, name) for name in ("maximum", "minimum", "less", "less_equal", "equal")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "sum": lambda x: x.sum(axis=1, keepdims=True),
    "max": lambda x: x.max(axis=1, keepdims=True),
    "shifted": lambda x: x - x.max(axis=1, keepdims=True),
    "weighted": lambda labels, x: np.where(labels == 0, 0, labels * x),
    "nan_where": lambda witness, x: np.where(np.isnan(witness), witness, x),
    "column_sum": lambda x: x,  # each row's share says more than their sum
}


class Interpreter:
    """`nodes` is empty for an op that has no traced program. Every value is a two-dimensional array, or a number."""

    def __init__(self, workload: Workload) -> None:
        self.workload, op = workload, workload.op
        self.roots = resolve_gradients(list(op.trace(workload).outputs.values())) if isinstance(op, Op) else []
        self.nodes = ordered(self.roots)

    def run(
        self, batch: Batch, dtype: type = np.float32, overrides: Mapping[Value, Callable[..., Any]] | None = None
    ) -> dict[Value, Any]:
        """Return the value of every node. `overrides` give some nodes another function of their arguments."""
        values: dict[Value, Any] = {}
        with np.errstate(all="ignore"):
            for node in self.nodes:
                args = [values[arg] for arg in node.args]
                override = (overrides or {}).get(node)
                values[node] = override(*args) if override else self._compute(node, args, batch, dtype)
        return values

    def _compute(self, node: Value, args: Sequence[Any], batch: Batch, dtype: type) -> Any:
        match node.op:
            case "constant":
                return dtype(node.number)
            case "input":
                array: np.ndarray = batch[str(node.detail)].astype(dtype)
                return array[:, None] if node.extent == Extent.ROWS else np.atleast_2d(array)
            case "one_hot":
                return (args[0] == np.arange(self.workload.classes)).astype(dtype)
            case "unless_ignored":
                return np.where(args[0] == self.workload.ignore_index, 0, args[1])
            case "power":
                return np.where((args[0] <= 0) & (node.number % 1 != 0), 0, args[0] ** dtype(node.number))
        return _FUNCTIONS[node.op](*args)
