"""Judge graphs in NumPy on a few hundred hard rows. That is far cheaper than a check, and never replaces one."""

from collections.abc import Sequence

import numpy as np

from veritune.checking.compare import row_shares
from veritune.checking.input_set import InputSet
from veritune.checking.rows import Batch, joined
from veritune.checking.suite import Suite
from veritune.lang.evaluate import evaluate
from veritune.lang.graph import Value


class Precheck:
    """Rows of a suite's domain, with their reference and allowance. `inputs` has them by name."""

    def __init__(self, suite: Suite, inputs: Batch | None = None) -> None:
        self._suite, self.inputs = suite, inputs or suite.hard_sample()
        self._data = InputSet.of_rows(suite.workload, self.inputs, suite.tolerance)
        self._data.look_everywhere()

    def with_rows(self, rows: Batch) -> "Precheck":
        """A precheck that also has these rows, which `bad_rows` of the same suite gave."""
        return Precheck(self._suite, joined(self._suite.workload, [self.inputs, rows]))

    def share(self, roots: Sequence[Value]) -> float:
        """Compute a graph in float32, as kernels do, and judge it. `roots` are in the order of the op's outputs."""
        values = evaluate(roots, self.inputs, np.float32)
        return self.judge([values[root] for root in roots])

    def judge(self, outputs: Sequence[np.ndarray]) -> float:
        """The worst error as a share of its allowance, once each output is rounded to its type. Above 1 fails.

        It is infinite for a NaN or an infinity that should not be there.
        """
        tensors, worst = self._data.workload.signature.outputs, 0.0
        for position, (tensor, output) in enumerate(zip(tensors, outputs, strict=True)):
            with np.errstate(all="ignore"):
                rounded = output.astype(tensor.dtype)
            worst = max(worst, float(row_shares(self._data, position, rounded).max()))
        return worst
