"""Price a form as its lowering would compile it, and test it in NumPy: on hard rows, and over the whole range."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from veritune.checking.compare import row_shares
from veritune.checking.input_set import InputSet
from veritune.checking.rows import joined, row_count
from veritune.checking.suite import Suite
from veritune.forms.safety import RangeTest
from veritune.lang.evaluate import evaluate
from veritune.lang.formula import have_same_axes
from veritune.lang.graph import Value, topological_order
from veritune.lang.legalise import legalise
from veritune.lang.operations import Extent
from veritune.lang.program import Program
from veritune.lang.rules.rule import Pricing

_LEAST_WEIGHT = 0.02  # an instruction has a cost of its own, however few values it works on


@dataclass(eq=False)
class PricedForm:
    """`share` is the worst error as a share of its allowance, once the form has met the hard rows."""

    roots: tuple[Value, ...]
    legal: list[Value]
    cost: float
    share: float | None = None


class Judge:
    """It remembers every form that it has priced. Its tests are far cheaper than a check, and never replace one."""

    def __init__(self, suite: Suite, pricing: Pricing, classes: int) -> None:
        self.suite, self.pricing, self.written = suite, pricing, suite.workload.op.trace(suite.workload)
        self.hard_rows = InputSet.of_rows(suite.workload, suite.hard_sample(), suite.tolerance)
        narrow = max(1 / classes, _LEAST_WEIGHT)
        self.weights = {Extent.FULL: 1.0, Extent.ROWS: narrow, Extent.CLASSES: _LEAST_WEIGHT, Extent.SCALAR: 0.0}
        self.stressed: set[PricedForm] = set()
        self._forms: dict[int, PricedForm] = {}
        self._ranges = RangeTest(suite.workload)

    def program(self, roots: Sequence[Value]) -> Program:
        return replace(self.written, outputs=dict(zip(self.written.outputs, roots, strict=True)))

    def price(self, roots: Sequence[Value]) -> PricedForm:
        key = _identity(roots)
        if key not in self._forms:
            program = self.program(roots)
            legal = legalise(program, self.pricing.machine)
            cost = sum(charge * self._weight(value) for value, charge in self.pricing.charges(legal))
            fits = have_same_axes(self.written.outputs, program.outputs)
            self._forms[key] = PricedForm(tuple(roots), list(legal.values()), cost if fits else math.inf)
        return self._forms[key]

    def passes(self, form: PricedForm) -> bool:
        if form.share is None:
            form.share = worst_share(self.hard_rows, form.legal) if form.cost < math.inf else math.inf
            if form.share <= 1 and self._ranges.fault(form.roots, thorough=False):
                form.share = math.inf
        return form.share <= 1

    def cheapest_first(self, dearest: float = math.inf) -> Iterator[PricedForm]:
        """The forms so far that pass. Each is tested only once it is asked for."""
        by_cost = sorted(self._forms.values(), key=lambda form: form.cost)
        return (form for form in by_cost if form.cost <= dearest and self.passes(form))

    def survives_stress(self, form: PricedForm) -> bool:
        """Search for rows that a form fails on. They join the hard rows, and so stop all forms with that weakness."""
        if form in self.stressed:
            return self.passes(form)
        self.stressed.add(form)
        suite, workload = self.suite, self.suite.workload
        if self._ranges.fault(form.roots):
            form.share = math.inf
        elif suite.is_drawn and row_count(workload, bad := suite.bad_rows(form.legal)):
            self.hard_rows = InputSet.of_rows(workload, joined(workload, [self.hard_rows.batch, bad]), suite.tolerance)
            for other in self._forms.values():
                if other.share is not None and other.share <= 1:  # it must pass again
                    other.share = None
        return self.passes(form)

    def _weight(self, value: Value) -> float:
        """A reduction works on its argument's elements."""
        return max(self.weights[part.extent] for part in (value, *value.args))


@np.errstate(all="ignore")
def worst_share(data: InputSet, roots: Sequence[Value]) -> float:
    """Compute a graph in float32, as kernels do. Return its worst error as a share of the allowance: above 1 fails."""
    values, tensors = evaluate(roots, data.batch, np.float32), data.workload.signature.outputs
    outputs = [values[root].astype(tensor.dtype) for root, tensor in zip(roots, tensors, strict=True)]
    return max(float(row_shares(data, position, output, least=0).max()) for position, output in enumerate(outputs))


def _identity(roots: Sequence[Value]) -> int:
    """The same for graphs that differ only in the order of a sum's or a product's two sides."""
    keys: dict[Value, int] = {}
    for value in topological_order(roots):
        args = [keys[arg] for arg in value.args]
        keys[value] = hash((value.op, repr(value.detail), *(sorted(args) if value.op in ("add", "mul") else args)))
    return hash(tuple(keys[root] for root in roots))
