"""An e-graph as egglog leaves it: classes of equal terms, and the extraction of the cheapest way to compute each."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from veritune.lang.graph import Value, as_value, node
from veritune.lang.operations import OPERATIONS, Extent

_LEAST_COST = 1e-3  # so that no class is cheapest by way of itself


class ENode(NamedTuple):
    """One way to compute the class `owner` from the classes `args`. `like` is a node of that kind, or a leaf."""

    owner: int
    op: str
    args: tuple[int, ...]
    like: Value | None

    def made_of(self, args: Sequence[Value]) -> Value:
        if self.like is not None:
            return self.like.with_args(args) if args else self.like
        if self.op in ("recip", "div"):
            return args[0] / args[1] if self.op == "div" else as_value(1.0) / args[0]
        if self.op in ("maximum", "minimum") and args[0].op == "constant":  # the lowerings expect a bound second
            args = args[::-1]
        return node(self.op, *args)


class EGraph:
    """`class_of` has the class of each value that was put in. `extents` has the axes of each term."""

    def __init__(self, terms: list[ENode], class_of: dict[Value, int], classes: int) -> None:
        self.terms, self.class_of, self.classes = sorted(terms, key=lambda term: term.owner), class_of, classes
        self.owners = np.array([term.owner for term in self.terms])
        self.starts = np.searchsorted(self.owners, np.arange(classes + 1))
        # An argument counts once, and a missing one is the extra class `classes`, which is free.
        self._args = np.array([[*dict.fromkeys(term.args), classes, classes, classes][:3] for term in self.terms]).T
        self.extents = self._extents()

    def cheapest(self, costs: np.ndarray, given: Mapping[int, float], without: int | None = None) -> "Choice":
        """Price each class as a tree. `given` has other prices for some, and the class `without` may not be used."""
        ceiling = np.full(self.classes + 1, np.inf)
        ceiling[[*given, self.classes]] = [*given.values(), 0]
        best, costs = ceiling, costs + _LEAST_COST
        while True:
            totals = costs + best[self._args].sum(axis=0)
            lowered = ceiling.copy()
            np.minimum.at(lowered, self.owners, totals)
            if without is not None:
                lowered[without] = np.inf
            if np.array_equal(lowered, best):
                return Choice(self, totals, best, {owner for owner, price in given.items() if best[owner] >= price})
            best = lowered

    def _extents(self) -> np.ndarray:
        """A class has only the axes that all of its terms have."""
        fixed = np.array([_fixed_extent(term) for term in self.terms])
        of_class = np.append(np.full(self.classes, Extent.FULL.value), 0)
        while True:
            of_term = np.where(fixed >= 0, fixed, np.bitwise_or.reduce(of_class[self._args]))
            narrowed = of_class.copy()
            np.bitwise_and.at(narrowed, self.owners, of_term)
            if np.array_equal(narrowed, of_class):
                return of_term
            of_class = narrowed


def _fixed_extent(term: ENode) -> int:
    if term.like is not None and not term.args:
        return term.like.extent.value
    extent = OPERATIONS[term.op].extent if term.op in OPERATIONS else None
    return -1 if extent is None else extent.value


class Choice(NamedTuple):
    """`totals` has the price of each term, and `best` of each class. Those in `taken_as_given` need no term."""

    terms: EGraph
    totals: np.ndarray
    best: np.ndarray
    taken_as_given: set[int]

    def ranked(self, owner: int) -> np.ndarray:
        """The places of a class's terms, cheapest first."""
        start, end = self.terms.starts[owner : owner + 2]
        return start + np.argsort(self.totals[start:end], kind="stable")

    def build(self, place: int, given: Mapping[int, Value]) -> Value:
        """Build the term at a place, from the cheapest terms of its arguments."""
        built, waiting = {owner: given[owner] for owner in self.taken_as_given}, [self.terms.terms[place]]
        while waiting:
            term = waiting[-1]
            if missing := [arg for arg in term.args if arg not in built]:
                waiting.append(self.terms.terms[self.ranked(missing[0])[0]])
            else:
                built[waiting.pop().owner] = term.made_of([built[arg] for arg in term.args])
        return built[term.owner]
