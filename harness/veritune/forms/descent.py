"""Improve a form one node at a time. A node is priced against what the rest of the graph computes anyway."""

import itertools
import math
import random
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from veritune.errors import InputError
from veritune.forms.egraph import EGraph, ENode
from veritune.forms.expansions import EXPANSIONS
from veritune.forms.judge import Judge, PricedForm
from veritune.forms.polynomials import PRODUCT_SIZES, RING, refactored
from veritune.forms.saturation import Saturator
from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import Extent

_MOST_TERMS = 700
_TRIES_PER_NODE = 3
_LEAST_TO_FACTOR = 4  # the identities reach every form of fewer sums and products
_SLACK = 1.2  # the prices here are rough, so a term that looks this much dearer is still worth the lowering's own
_SHARED = 0.8  # the parts that would go may share some of their cost
_TEMPERATURE = 0.3  # a step uphill by one plain instruction is taken about one time in thirty
_ROUGH_PRICES = {"power": 4.0, "where": 3.0, "expm1": 14.0, "log1p": 7.0}  # for a lowering that lacks them


def improve(form: PricedForm, judge: Judge, saturator: Saturator, rng: random.Random) -> PricedForm:
    """Offer each node its other terms once, and return the form that this ends at. Every step passes the precheck."""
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
        place = _Place(old, form, judge)
        equal_terms = place.other_terms(terms, class_of, prices * noise.uniform(0.85, 1.15, len(prices)))
        for new in itertools.chain(place.other_factorings(rng), equal_terms):
            with suppress(InputError):
                rebuilt = _rebuilt(values, old, new)
                other = judge.price([rebuilt[root] for root in form.roots])
                is_cheap = other.cost <= form.cost - _TEMPERATURE * math.log(1 - rng.random())
                if other is not form and is_cheap and judge.passes(other):
                    class_of |= {rebuilt[value]: class_of[value] for value in values if value in class_of}
                    form = PricedForm(tuple(rebuilt[root] for root in form.roots), other.legal, other.cost, other.share)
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


class _Place:
    """A node in its graph. What stays in the graph without it is free, and what would go with it is not."""

    def __init__(self, old: Value, form: PricedForm, judge: Judge) -> None:
        self.old, self.judge, above = old, judge, {old}
        for value in topological_order(form.roots):
            if not above.isdisjoint(value.args):
                above.add(value)
        rest = topological_order(form.roots, stop=lambda value: value is old)
        self.staying = dict.fromkeys(value for value in rest if value not in above)
        self.limit = self.price(old) + _SLACK

    def leaving(self, value: Value) -> list[Value]:
        return [part for part in topological_order([value], stop=self.staying.__contains__) if part not in self.staying]

    def price(self, value: Value) -> float:
        parts = [part for part in self.leaving(value) if part.args and part.op != "neg"]
        return sum(_price(part.op, self.judge) * self.judge.weights[part.extent] for part in parts)

    def other_factorings(self, rng: random.Random) -> Iterator[Value]:
        """Functions stay whole, and so do some of the sums and products that the rest of the graph needs."""
        if self.old.op not in RING or sum(part.op in RING for part in self.leaving(self.old)) < _LEAST_TO_FACTOR:
            return
        functions = {value for value in topological_order([self.old]) if value.op not in RING}
        for share in (1.0, 0.5):
            shared = {value for value in self.staying if value.args and rng.random() < share}
            [new] = refactored(
                [self.old], self.judge.written.one_hot, rng, rng.choice(PRODUCT_SIZES), functions | shared
            )
            if self.price(new) <= self.limit:
                yield new

    def other_terms(self, terms: EGraph, class_of: dict[Value, int], prices: np.ndarray) -> Iterator[Value]:
        at_hand = dict.fromkeys(self.staying, 0.0) | {part: self.price(part) for part in self.leaving(self.old)[:-1]}
        dearest_first = sorted(at_hand, key=at_hand.__getitem__, reverse=True)
        given = {class_of[value]: value for value in dearest_first if value in class_of}
        owner = class_of[self.old]
        if owner in given:
            yield given[owner]
            return
        choice = terms.cheapest(prices, {key: at_hand[value] * _SHARED for key, value in given.items()}, owner)
        build = choice.builder(given)
        for place in choice.ranked(owner)[:_TRIES_PER_NODE]:
            if choice.totals[place] <= self.limit:
                with suppress(InputError):  # a term may lack an axis that the language needs
                    yield build(place)


def _rebuilt(values: list[Value], old: Value, new: Value) -> dict[Value, Value]:
    rebuilt: dict[Value, Value] = {}
    for value in values:
        rebuilt[value] = new if value is old else value.with_args([rebuilt[arg] for arg in value.args])
    return rebuilt
