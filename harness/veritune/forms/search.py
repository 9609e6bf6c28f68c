"""Search for forms of a workload's program, and return a few along the front of cost and accuracy."""

import itertools
import math
import random
import sys
from contextlib import suppress
from dataclasses import replace

from veritune.checking.precheck import Precheck
from veritune.checking.rows import row_count
from veritune.checking.suite import Suite
from veritune.errors import InputError
from veritune.forms import descent, leaps
from veritune.forms.judge import Form, Judge
from veritune.forms.saturation import Saturator
from veritune.forms.spellings import named
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.formula import formula_of
from veritune.lang.graph import topological_order
from veritune.lang.legalise import shared_work
from veritune.lang.passes import passes
from veritune.lang.rules.rule import Pricing
from veritune.workloads.workload import Workload

MOST_NODES = 300
_MOST_CLASSES = 96
_SWEEP_WORK = 60 * 40_000  # the nodes times the screened elements, up to which a search gets all of its sweeps
_LEAPS_PER_SWEEP = 3
_WALKERS = 4
_OFFERED = 3
_LEAST_GAIN = 0.99
_MOST_HUNTS = 10


class NoSearchError(Exception):
    """The program has to keep its written form."""


def find(suite: Suite, pricing: Pricing, sweeps: int, number: int = 0) -> list[tuple[str, float]]:
    """Return formulas with their costs. The work is bounded by `sweeps`, and each `number` is another search."""
    written = suite.workload.op.trace(suite.workload)
    nodes = len(topological_order(resolve_gradients(list(written.outputs.values()))))
    if nodes > MOST_NODES:
        raise NoSearchError(f"it has {nodes} operations, and the search takes at most {MOST_NODES}")
    if len(passes(written)) > 1:
        raise NoSearchError("it computes with a sum over the rows, which takes several passes")
    try:
        text = _text(suite.workload)
    except InputError as error:
        raise NoSearchError(error) from None
    # Where the program does not depend on the length of a row, short rows screen it sooner.
    short = replace(suite.workload, shape=(suite.workload.rows, min(suite.workload.classes, _MOST_CLASSES)))
    classes, screened = suite.workload.classes, suite
    with suppress(InputError):
        screened = replace(suite, workload=short) if _text(short) == text else suite
    search = _Search(screened, pricing, classes, random.Random(f"{suite.seed} {number}"))
    elements = max(array.size for array in search.judge.screen.inputs.values())
    return search.run(max(4, round(sweeps * min(1, _SWEEP_WORK / (nodes * elements)))))


def _text(workload: Workload) -> str:
    written = workload.op.trace(workload)
    roots = resolve_gradients(list(written.outputs.values()))
    return formula_of(replace(written, outputs=dict(zip(written.outputs, roots, strict=True))), workload.classes)


class _Search:
    def __init__(self, suite: Suite, pricing: Pricing, classes: int, rng: random.Random) -> None:
        workload = suite.workload
        self.suite, self.rng, self.written = suite, rng, workload.op.trace(workload)
        self.judge = Judge(self.written, pricing, Precheck(suite), classes)
        self.saturator = Saturator(workload.classes, self.written.one_hot)
        self.hunted: set[Form] = set()

    def run(self, sweeps: int) -> list[tuple[str, float]]:
        judge, written = self.judge, self.written
        as_written = judge.price(resolve_gradients(list(written.outputs.values())))
        judge.may_overflow = judge.may_overflow or self._overflows_harmlessly(as_written)
        written_passes = judge.passes(as_written) and self._survives_a_hunt(as_written)
        starts = [resolve_gradients(named(list(written.outputs.values())))]
        if not written_passes:
            starts += leaps.repairs(written, self.saturator)
        starts = [shared_work(judge.program(roots), judge.pricing.machine) for roots in starts]
        for roots in starts:
            judge.price(leaps.as_the_language_has_it(roots))
        nearest = self._best(1)
        bases = [basis for roots in starts for basis in leaps.bases(roots, self.saturator, written.one_hot, self.rng)]
        far = leaps.leap(bases, judge, self.rng, sweeps * _LEAPS_PER_SWEEP)
        self._walk(list(dict.fromkeys(far[: _WALKERS - 1] + nearest)), sweeps)
        front = self._front(as_written.cost * _LEAST_GAIN if written_passes else sys.float_info.max)
        return [(formula_of(judge.program(form.roots), self.suite.workload.classes), form.cost) for form in front]

    def _overflows_harmlessly(self, form: Form) -> bool:
        self.judge.may_overflow = True
        passes, form.share = self.judge.passes(form), None
        self.judge.may_overflow = False
        return passes and self.judge.overflows(form)

    def _walk(self, walkers: list[Form], sweeps: int) -> None:
        """Several forms descend side by side, in stages. After each stage the dearest drops out."""
        judge = self.judge
        for count in reversed(range(1, _WALKERS + 1)):
            for _ in range(math.ceil(sweeps / _WALKERS / count)):
                walkers = [descent.sweep(form, judge, self.saturator, self.rng) for form in walkers]
            for leader in self._best(1):
                self._survives_a_hunt(leader)
            walkers = [form for form in walkers if judge.passes(judge.price(form.roots))] or self._best(1)
            walkers = sorted(walkers, key=lambda form: form.cost)[: count - 1]

    def _best(self, count: int) -> list[Form]:
        by_cost = sorted(self.judge.forms.values(), key=lambda form: form.cost)
        return list(itertools.islice(filter(self.judge.passes, by_cost), count))

    def _survives_a_hunt(self, form: Form) -> bool:
        """Breed rows against a form. They stay in the screen, and so stop every form that has the same weakness."""
        if form not in self.hunted:
            self.hunted.add(form)
            rows = self.suite.bad_rows(form.legal)
            if row_count(self.suite.workload, rows):
                self.judge.use(self.judge.screen.with_rows(rows))
        return self.judge.passes(form)

    def _front(self, dearest: float) -> list[Form]:
        """The cheapest form, and others that are either about as cheap or clearly more accurate."""
        front: list[Form] = []
        hunts = len(self.hunted) + _MOST_HUNTS
        for form in sorted(self.judge.forms.values(), key=lambda form: form.cost):
            if form.cost > dearest or len(front) == _OFFERED or len(self.hunted) >= hunts:
                break
            if not self.judge.passes(form):
                continue
            is_safer = all((form.share or 0) < 0.7 * (other.share or 1) for other in front)
            if (len(front) < 2 or is_safer) and self._survives_a_hunt(form):
                front.append(form)
        return front
