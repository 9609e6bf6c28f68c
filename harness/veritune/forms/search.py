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
from veritune.forms import descent, restarts
from veritune.forms.expansions import named
from veritune.forms.judge import Judge, PricedForm
from veritune.forms.safety import RangeTest
from veritune.forms.saturation import Saturator
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.formula import LEAST_GAIN, formula_of
from veritune.lang.graph import topological_order
from veritune.lang.legalise import shared_work
from veritune.lang.passes import passes
from veritune.lang.rules.rule import Pricing
from veritune.workloads.workload import Workload

MOST_NODES = 300
_MOST_CLASSES = 96
_ROUND_WORK = 60 * 40_000  # the nodes times the prechecked elements, up to which a search gets all of its rounds
_RESTARTS_PER_ROUND = 3
_BEAM_WIDTH = 4
_OFFERED = 3
_CLEARLY_MORE_ACCURATE = 0.7  # of another form's error
_FEWEST_ROUNDS = 4
_MOST_STRESS_TESTS = 10


class NoSearchError(Exception):
    """The program has to keep its written form."""


def find(suite: Suite, pricing: Pricing, rounds: int, number: int = 0) -> list[tuple[str, float]]:
    """Return formulas with their costs. The work is bounded by `rounds`, and each `number` is another search."""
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
    # Where the program does not depend on the length of a row, short rows precheck it sooner.
    short = replace(suite.workload, shape=(suite.workload.rows, min(suite.workload.classes, _MOST_CLASSES)))
    classes, prechecked = suite.workload.classes, suite
    with suppress(InputError):
        prechecked = replace(suite, workload=short) if _text(short) == text else suite
    search = _Search(prechecked, pricing, classes, random.Random(f"{suite.seed} {number}"))
    elements = max(array.size for array in search.judge.precheck.inputs.values())
    return search.run(max(_FEWEST_ROUNDS, round(rounds * min(1, _ROUND_WORK / (nodes * elements)))))


def _text(workload: Workload) -> str:
    written = workload.op.trace(workload)
    roots = resolve_gradients(list(written.outputs.values()))
    return formula_of(replace(written, outputs=dict(zip(written.outputs, roots, strict=True))), workload.classes)


class _Search:
    def __init__(self, suite: Suite, pricing: Pricing, classes: int, rng: random.Random) -> None:
        workload = suite.workload
        self.suite, self.rng, self.written = suite, rng, workload.op.trace(workload)
        self.judge = Judge(self.written, pricing, Precheck(suite), RangeTest(workload), classes)
        self.saturator = Saturator(workload.classes, self.written.one_hot)
        self.stressed: set[PricedForm] = set()

    def run(self, rounds: int) -> list[tuple[str, float]]:
        judge, written = self.judge, self.written
        as_written = judge.price(resolve_gradients(list(written.outputs.values())))
        written_passes = judge.passes(as_written) and self._survives_stress(as_written)
        starts = [resolve_gradients(named(list(written.outputs.values())))]
        if not written_passes:
            starts += restarts.repairs(written, self.saturator)
        starts = [shared_work(judge.program(roots), judge.pricing.machine) for roots in starts]
        for roots in starts:
            judge.price(restarts.as_the_language_has_it(roots))
        nearest = self._best(1)
        bases = [
            basis for roots in starts for basis in restarts.bases(roots, self.saturator, written.one_hot, self.rng)
        ]
        far = restarts.explore(bases, judge, self.rng, rounds * _RESTARTS_PER_ROUND)
        self._beam_search(list(dict.fromkeys(far[: _BEAM_WIDTH - 1] + nearest)), rounds)
        front = self._front(as_written.cost / LEAST_GAIN if written_passes else sys.float_info.max)
        return [(formula_of(judge.program(form.roots), self.suite.workload.classes), form.cost) for form in front]

    def _beam_search(self, beam: list[PricedForm], rounds: int) -> None:
        """Several forms descend side by side, in stages. After each stage the dearest drops out."""
        judge = self.judge
        for count in reversed(range(1, _BEAM_WIDTH + 1)):
            for _ in range(math.ceil(rounds / _BEAM_WIDTH / count)):
                beam = [descent.improve(form, judge, self.saturator, self.rng) for form in beam]
            for leader in self._best(1):
                self._survives_stress(leader)
            beam = [form for form in beam if judge.passes(judge.price(form.roots))] or self._best(1)
            beam = sorted(beam, key=lambda form: form.cost)[: count - 1]

    def _best(self, count: int) -> list[PricedForm]:
        by_cost = sorted(self.judge.forms.values(), key=lambda form: form.cost)
        return list(itertools.islice(filter(self.judge.passes, by_cost), count))

    def _survives_stress(self, form: PricedForm) -> bool:
        """Breed rows against a form. They stay in the precheck, and so stop every form that has the same weakness."""
        if form not in self.stressed:
            self.stressed.add(form)
            if self.judge.ranges.fault(form.roots):
                form.share = math.inf
                return False
            rows = self.suite.bad_rows(form.legal)
            if row_count(self.suite.workload, rows):
                self.judge.use(self.judge.precheck.with_rows(rows))
        return self.judge.passes(form)

    def _front(self, dearest: float) -> list[PricedForm]:
        """The cheapest form, and others that are either about as cheap or clearly more accurate."""
        front: list[PricedForm] = []
        most_tests = len(self.stressed) + _MOST_STRESS_TESTS
        for form in sorted(self.judge.forms.values(), key=lambda form: form.cost):
            if form.cost > dearest or len(front) == _OFFERED or len(self.stressed) >= most_tests:
                break
            if not self.judge.passes(form):
                continue
            is_safer = all((form.share or 0) < _CLEARLY_MORE_ACCURATE * (other.share or 1) for other in front)
            if (len(front) < 2 or is_safer) and self._survives_stress(form):
                front.append(form)
        return front
