"""Search for forms of a workload's program, and return a few along the front of cost and accuracy."""

import itertools
import math
import random
from contextlib import suppress
from dataclasses import replace

from veritune.checking.suite import Suite
from veritune.errors import InputError
from veritune.forms import descent, restarts
from veritune.forms.expansions import EXPANSIONS, expanded, named
from veritune.forms.judge import Judge, PricedForm
from veritune.forms.saturation import Saturator
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.formula import LEAST_GAIN, formula_of
from veritune.lang.graph import topological_order
from veritune.lang.passes import passes
from veritune.lang.rules.rule import Pricing
from veritune.workloads.workload import Workload

MOST_NODES = 300
_MOST_CLASSES = 96
_ROUND_WORK = 60 * 40_000  # the nodes times the hard rows' elements, up to which a search gets all of its rounds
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
    # Where the program does not depend on the length of a row, short rows test it sooner.
    short = replace(suite.workload, shape=(suite.workload.rows, min(suite.workload.classes, _MOST_CLASSES)))
    judged = suite
    with suppress(InputError):
        judged = replace(suite, workload=short) if _text(short) == text else suite
    judge = Judge(judged, pricing, suite.workload.classes)
    elements = max(array.size for array in judge.hard_rows.inputs)
    rounds = max(_FEWEST_ROUNDS, round(rounds * min(1, _ROUND_WORK / (nodes * elements))))
    front = _search(judge, random.Random(f"{suite.seed} {number}"), rounds)
    return [(formula_of(judge.program(form.roots), judged.workload.classes), form.cost) for form in front]


def _text(workload: Workload) -> str:
    written = workload.op.trace(workload)
    roots = resolve_gradients(list(written.outputs.values()))
    return formula_of(replace(written, outputs=dict(zip(written.outputs, roots, strict=True))), workload.classes)


def _search(judge: Judge, rng: random.Random, rounds: int) -> list[PricedForm]:
    written, one_hot = list(judge.written.outputs.values()), judge.written.one_hot
    saturator = Saturator(judge.suite.workload.classes, one_hot)
    as_written = judge.price(resolve_gradients(written))
    written_passes = judge.passes(as_written) and judge.survives_stress(as_written)

    # The starts have one node for each function, such as a sigmoid. Written out as usual, they are the nearest forms.
    starts = [resolve_gradients(named(written))]
    if not written_passes:
        starts += restarts.repairs(written, saturator)
    for roots in starts:
        judge.price(resolve_gradients(expanded(roots, dict.fromkeys(EXPANSIONS, 0))))
    nearest = _leader(judge)
    bases = [basis for roots in starts for basis in restarts.bases(roots, saturator, one_hot, rng)]
    far = restarts.explore(bases, judge, rng, rounds * _RESTARTS_PER_ROUND)

    # Several forms descend side by side, in stages. After each stage the dearest drops out.
    beam = list(dict.fromkeys(far[: _BEAM_WIDTH - 1] + nearest))
    for width in range(_BEAM_WIDTH, 0, -1):
        for _ in range(math.ceil(rounds / _BEAM_WIDTH / width)):
            beam = [descent.improve(form, judge, saturator, rng) for form in beam]
        for leader in _leader(judge):
            judge.survives_stress(leader)
        beam = [form for form in beam if judge.passes(judge.price(form.roots))] or _leader(judge)
        beam = sorted(beam, key=lambda form: form.cost)[: width - 1]
    return _front(judge, as_written.cost / LEAST_GAIN if written_passes else math.inf)


def _leader(judge: Judge) -> list[PricedForm]:
    """The cheapest form that passes, if any does."""
    return list(itertools.islice(judge.cheapest_first(), 1))


def _front(judge: Judge, dearest: float) -> list[PricedForm]:
    """The cheapest two forms, and one that is clearly more accurate."""
    front: list[PricedForm] = []
    most_tests = len(judge.stressed) + _MOST_STRESS_TESTS
    for form in judge.cheapest_first(dearest):
        is_safer = all((form.share or 0) < _CLEARLY_MORE_ACCURATE * (other.share or 1) for other in front)
        if (len(front) < 2 or is_safer) and judge.survives_stress(form):
            front.append(form)
        if len(front) == _OFFERED or len(judge.stressed) >= most_tests:
            break
    return front
