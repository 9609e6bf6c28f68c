"""Price a form as its lowering would compile it, and test it in NumPy: on hard rows, and over the whole range."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from veritune.checking.precheck import Precheck
from veritune.forms.safety import RangeTest
from veritune.lang.formula import have_same_axes
from veritune.lang.graph import Value, topological_order
from veritune.lang.legalise import legalise
from veritune.lang.operations import Extent
from veritune.lang.program import Program
from veritune.lang.rules.rule import Pricing

_LEAST_WEIGHT = 0.02  # an instruction has a cost of its own, however few values it works on


@dataclass(eq=False)
class PricedForm:
    """`share` is the worst error as a share of its allowance, once the form has been prechecked."""

    roots: tuple[Value, ...]
    legal: list[Value]
    cost: float
    share: float | None = None


class Judge:
    """It remembers every form that it has priced, in `forms`."""

    def __init__(self, written: Program, pricing: Pricing, precheck: Precheck, ranges: RangeTest, classes: int) -> None:
        self.written, self.pricing, self.precheck, self.ranges = written, pricing, precheck, ranges
        narrow = max(1 / classes, _LEAST_WEIGHT)
        self.weights = {
            Extent.FULL: 1.0,
            Extent.ROWS: narrow,
            Extent.CLASSES: _LEAST_WEIGHT,
            Extent.SCALAR: 0.0,
        }
        self.forms: dict[int, PricedForm] = {}

    def program(self, roots: Sequence[Value]) -> Program:
        return replace(self.written, outputs=dict(zip(self.written.outputs, roots, strict=True)))

    def price(self, roots: Sequence[Value]) -> PricedForm:
        key = _identity(roots)
        if key not in self.forms:
            program = self.program(roots)
            legal = legalise(program, self.pricing.machine)
            cost = sum(charge * self._weight(value) for value, charge in self.pricing.charges(legal))
            fits = have_same_axes(self.written.outputs, program.outputs)
            self.forms[key] = PricedForm(tuple(roots), list(legal.values()), cost if fits else math.inf)
        return self.forms[key]

    def passes(self, form: PricedForm) -> bool:
        if form.share is None:
            form.share = self.precheck.share(form.legal) if form.cost < math.inf else math.inf
            if form.share <= 1 and self.ranges.fault(form.roots, thorough=False):
                form.share = math.inf
        return form.share <= 1

    def use(self, precheck: Precheck) -> None:
        """Take a precheck with more rows. What has passed so far must pass again."""
        self.precheck = precheck
        for form in self.forms.values():
            if form.share is not None and form.share <= 1:
                form.share = None

    def _weight(self, value: Value) -> float:
        """A reduction works on its argument's elements."""
        return max(self.weights[part.extent] for part in (value, *value.args))


def _identity(roots: Sequence[Value]) -> int:
    """The same for graphs that differ only in the order of a sum's or a product's two sides."""
    keys: dict[Value, int] = {}
    for value in topological_order(roots):
        args = [keys[arg] for arg in value.args]
        keys[value] = hash((value.op, repr(value.detail), *(sorted(args) if value.op in ("add", "mul") else args)))
    return hash(tuple(keys[root] for root in roots))
