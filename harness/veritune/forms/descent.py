"""Improve a form one node at a time. A node is priced against what the rest of the graph computes anyway."""

import math
import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from veritune.errors import InputError
from veritune.forms.egraph import EGraph, ENode
from veritune.forms.expansions import EXPANSIONS
from veritune.forms.judge import Judge, PricedForm
from veritune.forms.saturation import Saturator
from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import Extent

_MOST_TERMS = 700
_TRIES_PER_NODE = 3
_SLACK = 1.2  # the prices here are rough, so a term that looks this much dearer is still worth the lowering's own
_SHARED = 0.8  # the parts that would go may share some of their cost
_NOISE = 0.15  # on the prices, so that each round tries other terms
_TEMPERATURE = 0.3  # a step uphill by one plain instruction is taken about one time in thirty
_ROUGH_PRICES = {"power": 4.0, "where": 3.0, "expm1": 14.0, "log1p": 7.0}  # for a lowering that lacks them


def improve(form: PricedForm, judge: Judge, saturator: Saturator, rng: random.Random) -> PricedForm:
    """Offer each node its other terms once, and return the form that this ends at. Every step passes the tests."""
    terms = saturator.saturate(form.roots, _MOST_TERMS)
    prices = _prices(terms, judge)
    class_of = dict(terms.class_of)
    classes = list(dict.fromkeys(owner for value, owner in class_of.items() if value.args))
    rng.shuffle(classes)
    noise = np.random.default_rng(rng.getrandbits(32))
    for owner in classes:
        values = topological_order(form.roots)
        old = next((value for value in reversed(values) if class_of.get(value) == owner and value.args), None)
        if old is None:
            continue
        noisy_prices = prices * noise.uniform(1 - _NOISE, 1 + _NOISE, len(prices))
        for new in _equal_terms(old, form, judge, terms, class_of, noisy_prices):
            with suppress(InputError):
                rebuilt = _rebuilt(values, old, new)
                other = judge.price([rebuilt[root] for root in form.roots])
                is_cheap = other.cost <= form.cost - _TEMPERATURE * math.log(1 - rng.random())
                if other is not form and is_cheap and judge.passes(other):
                    class_of |= {rebuilt[value]: class_of[value] for value in values if value in class_of}
                    form = replace(other, roots=tuple(rebuilt[root] for root in form.roots))
                    break
    return form


def _prices(terms: EGraph, judge: Judge) -> np.ndarray:
    weights = {extent.value: weight for extent, weight in judge.weights.items()}
    signs = {term.owner for term in terms.terms if term.like is not None and term.like.is_constant(-1)}

    def price(term: ENode, extent: int) -> float:
        if term.op in EXPANSIONS:
            return math.inf
        if not term.args or (term.op == "mul" and not signs.isdisjoint(term.args)):
            return 0.0
        return _price(term.op, judge) * weights[Extent.FULL.value if term.op == "sum" else extent]

    return np.array(list(map(price, terms.terms, terms.extents.tolist())))


def _price(op: str, judge: Judge) -> float:
    return judge.pricing.machine.costs.get("div" if op == "recip" else op) or _ROUGH_PRICES.get(op, 1.0)


def _equal_terms(
    old: Value, form: PricedForm, judge: Judge, terms: EGraph, class_of: dict[Value, int], prices: np.ndarray
) -> Iterator[Value]:
    """Offer what could replace a node. What stays in the graph without it is free, and what goes with it is not."""
    free, above = dict[Value, float](), {old}
    for value in topological_order(form.roots, stop=lambda value: value is old):
        if value is old or not above.isdisjoint(value.args):
            above.add(value)
        else:
            free[value] = 0.0

    def leaving(value: Value) -> list[Value]:
        return [part for part in topological_order([value], stop=free.__contains__) if part not in free]

    def price(value: Value) -> float:
        parts = [part for part in leaving(value) if part.args and part.op != "neg"]
        return sum(_price(part.op, judge) * judge.weights[part.extent] for part in parts)

    at_hand = free | {part: price(part) for part in leaving(old)[:-1]}
    dearest_first = sorted(at_hand, key=at_hand.__getitem__, reverse=True)
    given = {class_of[value]: value for value in dearest_first if value in class_of}
    if (owner := class_of[old]) in given:
        yield given[owner]
        return
    choice = terms.cheapest(prices, {key: at_hand[value] * _SHARED for key, value in given.items()}, owner)
    dearest = price(old) + _SLACK
    for place in choice.ranked(owner)[:_TRIES_PER_NODE]:
        if choice.totals[place] <= dearest:
            with suppress(InputError):  # a term may lack an axis that the language needs
                yield choice.build(place, given)


def _rebuilt(values: list[Value], old: Value, new: Value) -> dict[Value, Value]:
    rebuilt: dict[Value, Value] = {}
    for value in values:
        rebuilt[value] = new if value is old else value.with_args([rebuilt[arg] for arg in value.args])
    return rebuilt
