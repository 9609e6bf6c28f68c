"""Run a traced program in NumPy, to see what its inputs make it do. It never supplies a right answer."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from veritune.checking.rows import Batch
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import evaluate
from veritune.lang.graph import Value, topological_order
from veritune.workloads.workload import Workload


class Interpreter:
    """`nodes` is empty for an op that has no traced program. Every value is a two-dimensional array, or a number."""

    def __init__(self, workload: Workload, roots: Iterable[Value] | None = None) -> None:
        """`roots` are the results of another formula than the written one."""
        self.workload = workload
        self.roots = resolve_gradients(list(workload.op.trace(workload).outputs.values() if roots is None else roots))
        self.nodes = topological_order(self.roots)
        self.constants = [0.0, *(node.number for node in self.nodes if node.op == "constant")]

    def run(
        self, batch: Batch, dtype: type = np.float32, overrides: Mapping[Value, Callable[..., Any]] | None = None
    ) -> dict[Value, Any]:
        """Return the value of every node. `overrides` give some nodes another function of their arguments."""
        sums = [] if self.workload.couples_rows else [node for node in self.nodes if node.op == "column_sum"]
        shares = dict.fromkeys(sums, np.asarray)  # they say more than their sum
        return evaluate(self.roots, batch, dtype, {**shares, **(overrides or {})}) if self.roots else {}
