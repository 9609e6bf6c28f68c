"""Price a form as its lowering would compile it, and screen it in the kernel's arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from veritune.checking.precheck import Precheck
from veritune.lang.evaluate import evaluate
from veritune.lang.formula import have_same_axes
from veritune.lang.graph import Value, topological_order
from veritune.lang.legalise import legalise
from veritune.lang.operations import Extent
from veritune.lang.program import Program
from veritune.lang.rules.rule import Pricing

_LEAST_WEIGHT = 0.02  # an instruction has a cost of its own, however few values it works on


@dataclass(eq=False)
class Form:
    """`share` is the worst error as a share of its allowance, once the form has been screened."""

    roots: tuple[Value, ...]
    legal: list[Value]
    cost: float
    share: float | None = None


class Judge:
    """It remembers every form that it has priced, in `forms`."""

    def __init__(self, written: Program, pricing: Pricing, screen: Precheck, classes: int) -> None:
        self.written, self.pricing, self.screen = written, pricing, screen
        narrow = max(1 / classes, _LEAST_WEIGHT)
        self.weights = {
            Extent.FULL: 1.0,
            Extent.ROWS: narrow,
            Extent.CLASSES: _LEAST_WEIGHT,
            Extent.SCALAR: 0.0,
        }
        self.forms: dict[int, Form] = {}
        self.may_overflow = pricing.allows_overflow

    def program(self, roots: Sequence[Value]) -> Program:
        return replace(self.written, outputs=dict(zip(self.written.outputs, roots, strict=True)))

    def price(self, roots: Sequence[Value]) -> Form:
        key = _identity(roots)
        if key not in self.forms:
            program = self.program(roots)
            legal = legalise(program, self.pricing.machine)
            cost = sum(charge * self._weight(value) for value, charge in self.pricing.charges(legal))
            fits = have_same_axes(self.written.outputs, program.outputs)
            self.forms[key] = Form(tuple(roots), list(legal.values()), cost if fits else math.inf)
        return self.forms[key]

    def passes(self, form: Form) -> bool:
        if form.share is None:
            values = evaluate(form.legal, self.screen.inputs, np.float32)
            is_refused = form.cost == math.inf or (not self.may_overflow and _overflows(values))
            form.share = math.inf if is_refused else self.screen.judge([values[root] for root in form.legal])
        return form.share <= 1

    def overflows(self, form: Form) -> bool:
        return _overflows(evaluate(form.legal, self.screen.inputs, np.float32))

    def use(self, screen: Precheck) -> None:
        """Take a screen with more rows. What has passed so far must pass again."""
        self.screen = screen
        for form in self.forms.values():
            if form.share is not None and form.share <= 1:
                form.share = None

    def _weight(self, value: Value) -> float:
        """A reduction works on its argument's elements."""
        return max(self.weights[part.extent] for part in (value, *value.args))


def _overflows(values: dict[Value, np.ndarray]) -> bool:
    """Whether an operation makes an infinity of finite numbers."""
    for value, array in values.items():
        if value.args and (is_new := np.isinf(array)).any():
            for arg in value.args:
                is_new = is_new & np.isfinite(values[arg])
            if is_new.any():
                return True
    return False


def _identity(roots: Sequence[Value]) -> int:
    """The same for graphs that differ only in the order of a sum's or a product's two sides."""
    keys: dict[Value, int] = {}
    for value in topological_order(roots):
        args = [keys[arg] for arg in value.args]
        keys[value] = hash((value.op, repr(value.detail), *(sorted(args) if value.op in ("add", "mul") else args)))
    return hash(tuple(keys[root] for root in roots))
