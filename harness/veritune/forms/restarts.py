"""Random restarts for the search: the program in terms of other functions, multiplied out and factored anew."""

import itertools
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from veritune.errors import InputError
from veritune.forms.egraph import EGraph
from veritune.forms.expansions import EXPANSIONS, expanded, named
from veritune.forms.judge import Judge, PricedForm
from veritune.forms.polynomials import RING, refactored
from veritune.forms.saturation import Saturator
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.graph import Value, topological_order

_MOST_TERMS = 2500
# The functions that neither overflow nor cancel are cheap here, so that an extraction prefers them.
_SAFE_PRICES = {"weighted": 0.5, "add": 1, "mul": 1, "recip": 12, "div": 12, "log1p": 15, "expm1": 15}
_SAFE_PRICES |= {"exp": 20, "log": 20}
_SAFE_PRICE_OF_OTHERS = 3
_BASES = 4  # the most that are drawn from one start
_DRAWS_PER_BASIS = 8
_PRODUCT_SIZES = (None, None, 3, 4, 4, 6, 9, 120)  # the most terms to multiply a product out to; None factors nothing


def repairs(written: Sequence[Value], saturator: Saturator) -> Iterator[list[Value]]:
    """The program with the language's safe functions, wherever it writes one out. That comes before any derivative."""
    roots = named(written)
    for _ in range(2):  # one idiom may show only once another has been found
        terms = saturator.saturate(tuple(roots), _MOST_TERMS)
        prices = np.array([_SAFE_PRICES.get(term.op, _SAFE_PRICE_OF_OTHERS) * bool(term.args) for term in terms.terms])
        with suppress(InputError):
            roots = _extracted(terms, roots, prices)
            yield resolve_gradients(roots)


def bases(roots: Sequence[Value], saturator: Saturator, binary: Value | None, rng: random.Random) -> list[list[Value]]:
    """Return `roots`, and the same in terms of other functions. Those that need the fewest functions come first."""
    terms = saturator.saturate(tuple(roots), _MOST_TERMS)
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
    return [choice.build(choice.ranked(terms.class_of[root])[0], {}) for root in roots]


def explore(bases: Sequence[Sequence[Value]], judge: Judge, rng: random.Random, count: int) -> list[PricedForm]:
    """Write the bases out in turn, in random ways. Return the best form that passes of each kind, cheapest first."""
    ways = [itertools.cycle(rng.sample(choices, len(choices))) for choices in map(_ways, bases)]
    best: dict[tuple[int, int | None], PricedForm] = {}
    for number in range(count):
        basis, most_terms = kind = number % len(bases), rng.choice(_PRODUCT_SIZES)
        with suppress(InputError):
            form = judge.price(_written_out(bases[basis], next(ways[basis]), most_terms, judge.written.one_hot, rng))
            if (kind not in best or form.cost < best[kind].cost) and judge.passes(form):
                best[kind] = form
    return sorted(dict.fromkeys(best.values()), key=lambda form: form.cost)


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


def _written_out(
    roots: Sequence[Value], ways: dict[str, int], most_terms: int | None, binary: Value | None, rng: random.Random
) -> list[Value]:
    if most_terms is not None:
        # Written with a sigmoid, these two bring a sum that may cancel with one around them.
        roots = expanded(roots, {name: way for name, way in ways.items() if name in ("erf", "tanh")})
        roots = refactored(roots, binary, rng, most_terms)
    return resolve_gradients(expanded(roots, ways))
