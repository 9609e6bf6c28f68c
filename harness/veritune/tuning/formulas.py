"""Get forms of the program for the knob `formula`, and tell what the winning one gained."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from veritune.checking.suite import Suite
from veritune.errors import InputError
from veritune.lang.formula import FORMULA, WRITTEN
from veritune.measure.evaluator import Evaluator
from veritune.search.space import Config, Space
from veritune.targets.base import Target
from veritune.targets.graphs import read_formula
from veritune.workers.job import Failure, Job

LEAST_TRIALS = 16  # a smaller budget has no room for other forms, unless the written one needs mending
_SEARCHES = 2  # independent ones, and as many on any machine, so that a seed gives the same forms
_FEWEST_ROUNDS, _MOST_ROUNDS = 24, 400  # between them, one for each trial
_SECONDS = 600
_OFFERED = 4


def find(evaluator: Evaluator, config: Config, trials: float, say: Callable[[str], None]) -> list[str]:
    """Return forms that pass the tests in NumPy, cheapest first under this config. The effort grows with `trials`.

    They are cheaper than the written form, or else it fails those tests. None has been verified yet.
    """
    rounds = int(min(max(trials, _FEWEST_ROUNDS), _MOST_ROUNDS))
    known = evaluator.target, evaluator.suite_for(config), config
    jobs = [Job(_search, (*known, rounds, number), _SECONDS) for number in range(_SEARCHES)]
    costs: dict[str, tuple[int, float]] = {}
    notes: dict[str, None] = {}
    for found in evaluator.workers.map(evaluator.workers.run, jobs):
        if isinstance(found, Failure):
            notes[f"the search over formulas failed: {found.cause}"] = None
        elif isinstance(found, str):
            notes[f"the formula stays as written: {found}"] = None
        else:
            costs |= {formula: (place, cost) for place, (formula, cost) in enumerate(found)}
    for note in notes:
        say(note)
    return sorted(sorted(costs, key=costs.__getitem__)[:_OFFERED], key=lambda formula: costs[formula][1])


def _search(target: Target, suite: Suite, config: Config, rounds: int, number: int) -> list[tuple[str, float]] | str:
    """Inside a job. Return each form with its cost, or why there can be none."""
    os.environ["RAYON_NUM_THREADS"] = "1"  # egglog's order of terms must not depend on the machine
    from veritune.forms import search  # egglog is slow to import

    try:
        found = search.find(suite, target.pricing(suite.workload, config), rounds, number)
    except search.NoSearchError as error:
        return str(error)
    return [(formula, cost) for formula, cost in found if _is_a_form(suite, formula)]


def _is_a_form(suite: Suite, formula: str) -> bool:
    """One that was found on shorter rows may hold their length."""
    try:
        read_formula(suite.workload, formula)
    except InputError:
        return False
    return True


def is_searched(space: Space, config: Config) -> bool:
    """Whether the space lets this config take another form."""
    knob = next((knob for knob in space.knobs if knob.name == FORMULA and knob.reader), None)
    return knob is not None and (knob.when is None or knob.when.holds({**space.facts, **config}))


def offering(space: Space, formulas: Sequence[str]) -> Space:
    """The knob's values rise towards the first of `formulas`, which lets the models tell better forms from worse."""
    values = tuple(dict.fromkeys([WRITTEN, *reversed(dict.fromkeys(formulas))]))
    return replace(space, knobs=[replace(knob, values=values) if knob.reader else knob for knob in space.knobs])
