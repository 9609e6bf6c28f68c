"""Random restarts for the search: the program in terms of other functions, multiplied out and factored anew."""

import itertools
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from veritune.errors import InputError
from veritune.forms.egraph import EGraph
from veritune.forms.expansions import EXPANSIONS, expanded, named
from veritune.forms.judge import Judge, PricedForm
from veritune.forms.polynomials import PRODUCT_SIZES, RING, refactored
from veritune.forms.saturation import Saturator
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.graph import Value, topological_order
from veritune.lang.program import Program

_MOST_TERMS = 2500
# The functions that neither overflow nor cancel are cheap here, so that an extraction prefers them.
_SAFE_PRICES = {"weighted": 0.5, "add": 1, "mul": 1, "recip": 12, "div": 12, "log1p": 15, "expm1": 15}
_SAFE_PRICES |= {"exp": 20, "log": 20}
_SAFE_PRICE_OF_OTHERS = 3
_BASES = 4  # the most that are drawn from one start
_DRAWS_PER_BASIS = 8
_SHARE_OF_FRESH_RESTARTS = 0.7
_PARENTS = 3


def repairs(written: Program, saturator: Saturator) -> Iterator[list[Value]]:
    """The program with the language's safe functions, wherever it writes one out. That comes before any derivative."""
    roots = named(list(written.outputs.values()))
    for _ in range(2):  # one idiom may show only once another has been found
        terms = saturator.saturate(roots, _MOST_TERMS)
        prices = np.array([_SAFE_PRICES.get(term.op, _SAFE_PRICE_OF_OTHERS) * bool(term.args) for term in terms.terms])
        with suppress(InputError):
            roots = _extracted(terms, roots, prices)
            yield resolve_gradients(roots)


def bases(roots: Sequence[Value], saturator: Saturator, binary: Value | None, rng: random.Random) -> list[list[Value]]:
    """Return `roots`, and the same in terms of other functions. Those that need the fewest functions come first."""
    terms = saturator.saturate(roots, _MOST_TERMS)
    found = {frozenset(_functions(roots)): list(roots)}
    for _ in range(_BASES * _DRAWS_PER_BASIS):
        # Where sums are cheap and functions have very unlike prices, a few functions come to stand for the others.
        scarcity = [10 ** rng.uniform(0, 3) for _ in range(terms.classes)]
        of_kind = {op: 10 ** rng.uniform(0, 1) for op in sorted({term.op for term in terms.terms})}
        of_kind |= dict.fromkeys(EXPANSIONS.keys() - {"erf"}, 0.3) | {"weighted": rng.choice([0, 0, 1])}
        prices = [
            0.01 if term.op in ("add", "mul") else of_kind[term.op] * scarcity[term.args[0]] if term.args else 0
            for term in terms.terms
        ]
        with suppress(InputError):  # a term may lack an axis that the language needs, as a sum of a constant does
            basis = _extracted(terms, roots, np.array(prices))
            found.setdefault(frozenset(_functions(refactored(basis, binary, random.Random(0), 120))), basis)
    own, *others = found
    return [found[key] for key in (own, *sorted(others, key=len)[:_BASES])]


def _functions(roots: Sequence[Value]) -> list[Value]:
    return [value for value in topological_order(roots) if value.args and value.op not in RING]


def _extracted(terms: EGraph, roots: Sequence[Value], prices: np.ndarray) -> list[Value]:
    choice = terms.cheapest(prices, {})
    build = choice.builder({})
    return [build(choice.ranked(terms.class_of[root])[0]) for root in roots]


@dataclass(frozen=True)
class _Restart:
    """`ways` says how each function is written out. With `most_terms` of None, nothing is factored anew."""

    basis: int
    ways: dict[str, int]
    most_terms: int | None
    seed: float


def explore(bases: Sequence[Sequence[Value]], judge: Judge, rng: random.Random, count: int) -> list[PricedForm]:
    """Return the best form that passes of each kind, cheapest first. The later restarts vary one of those."""
    ways = [rng.sample(choices, len(choices)) for choices in map(_ways, bases)]
    planned = [
        _Restart(basis, choices[turn], most_terms, rng.random())
        for turn in range(max(map(len, ways)))
        for basis, choices in enumerate(ways)
        if turn < len(choices)
        for most_terms in (4, None if judge.written.one_hot is None else 120)
    ]
    best: dict[tuple[int, int | None], tuple[PricedForm, _Restart]] = {}
    for number in range(count):
        attempt = planned[number % len(planned)]
        if best and number >= min(len(planned), count * _SHARE_OF_FRESH_RESTARTS):
            _, parent = rng.choice(sorted(best.values(), key=lambda entry: entry[0].cost)[:_PARENTS])
            factored_anew = replace(parent, most_terms=rng.choice(PRODUCT_SIZES), seed=rng.random())
            attempt = rng.choice([factored_anew, factored_anew, replace(parent, ways=rng.choice(ways[parent.basis]))])
        with suppress(InputError):
            form = judge.price(_written_out(attempt, bases[attempt.basis], judge.written.one_hot))
            kind = attempt.basis, attempt.most_terms
            if (kind not in best or form.cost < best[kind][0].cost) and judge.passes(form):
                best[kind] = form, attempt
    return sorted((form for form, _ in best.values()), key=lambda form: form.cost)


def _ways(roots: Sequence[Value]) -> list[dict[str, int]]:
    """Every choice of a way for each function. A sigmoid takes the way that shares its exponential with a softplus."""
    names = {value.op for value in topological_order(roots)} & EXPANSIONS.keys()
    names |= {"sigmoid"} if names & {"erf", "tanh"} else set()  # they may be written with one
    numbers = itertools.product(*(range(len(EXPANSIONS[name])) for name in sorted(names)))
    choices = [dict(zip(sorted(names), choice, strict=True)) for choice in numbers]
    if {"sigmoid", "softplus"} <= names:
        shared = range(len(EXPANSIONS["sigmoid"]))
        return [ways for ways in choices if ways["sigmoid"] == (ways["softplus"] if ways["softplus"] in shared else 0)]
    return choices


def _written_out(attempt: _Restart, roots: Sequence[Value], binary: Value | None) -> list[Value]:
    if attempt.most_terms is not None:
        # Written with a sigmoid, these two bring a sum that may cancel with one around them.
        roots = expanded(roots, {name: way for name, way in attempt.ways.items() if name in ("erf", "tanh")})
        roots = refactored(roots, binary, random.Random(attempt.seed), attempt.most_terms)
    return resolve_gradients(expanded(roots, attempt.ways))


def as_the_language_has_it(roots: Sequence[Value]) -> list[Value]:
    return resolve_gradients(expanded(roots, dict.fromkeys(EXPANSIONS, 0)))
