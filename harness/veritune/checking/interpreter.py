"""Run a traced program in NumPy, to see what its inputs make it do. It never supplies a right answer."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from veritune.checking.rows import Batch
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import evaluate
from veritune.lang.graph import Value, topological_order
from veritune.workloads.workload import Workload

NodeValues = dict[Value, np.ndarray]  # each has two axes, of length 1 where the node does not vary
Overrides = Mapping[Value, Callable[..., Any]]  # other functions of some nodes' arguments


class Interpreter:
    """Runs the written formula, or the one whose results are `roots`. An op with no traced program has no `nodes`."""

    def __init__(self, workload: Workload, roots: Iterable[Value] | None = None) -> None:
        self.workload = workload
        self.roots = resolve_gradients(list(workload.op.trace(workload).outputs.values() if roots is None else roots))
        self.nodes = topological_order(self.roots)
        self.constants = [0.0, *(node.number for node in self.nodes if node.op == "constant")]

    def run(self, batch: Batch, dtype: type = np.float32, overrides: Overrides | None = None) -> NodeValues:
        """Return the value of every node. A result that sums the rows gives each row's term, which says more."""
        sums = [] if self.workload.couples_rows else [node for node in self.nodes if node.op == "column_sum"]
        terms = dict.fromkeys(sums, np.asarray)
        return evaluate(self.roots, batch, dtype, {**terms, **(overrides or {})}) if self.roots else {}
