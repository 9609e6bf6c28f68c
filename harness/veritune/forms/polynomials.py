"""Multiply a graph's sums and products out, and factor them anew. That is many identities of a ring in one step."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence

from veritune.lang.graph import Value, as_value, topological_order

RING = ("add", "sub", "mul", "neg", "constant")
_NOISE = 1e-12  # what is left of terms that cancel, as a share of their size
Monomial = tuple[int, ...]  # the sorted numbers of its atoms, each as often as it is a factor
Polynomial = dict[Monomial, float]


def refactored(roots: Sequence[Value], binary: Value | None, rng: random.Random, most_terms: int) -> list[Value]:
    """A product that would have over `most_terms` terms stays a product. `binary` is 0 or 1, and so its own square."""
    ring = _Ring(binary, rng)
    expanded: dict[Value, Polynomial] = {}
    new: dict[Value, Value] = {}

    def factored(value: Value) -> Value:
        if value not in new:
            new[value] = ring.factored(expanded[value])
        return new[value]

    for value in topological_order(roots):
        if value.op not in RING:
            new[value] = value.with_args([factored(arg) for arg in value.args])
            expanded[value] = ring.atom(new[value])
            continue
        # A value per row is cheap as it is, and would be dear if it were multiplied out with one per element.
        args = [ring.atom(factored(x)) if _is_narrower(x, value) else expanded[x] for x in value.args]
        if value.op == "mul" and min(map(len, args)) > 1 and len(args[0]) * len(args[1]) > most_terms:
            args = [ring.atom(factored(x)) for x in value.args]
        expanded[value] = ring.apply(value, args)
    return [factored(root) for root in roots]


def _is_narrower(value: Value, user: Value) -> bool:
    return bool(value.args) and value.extent != user.extent


class _Ring:
    def __init__(self, binary: Value | None, rng: random.Random) -> None:
        self._atoms: list[Value] = []
        self._binary, self._rng = binary, rng

    def atom(self, value: Value) -> Polynomial:
        if value not in self._atoms:
            self._atoms.append(value)
        return {(self._atoms.index(value),): 1.0}

    def apply(self, value: Value, args: list[Polynomial]) -> Polynomial:
        if value.op == "constant":
            return {(): value.number} if math.isfinite(value.number) else self.atom(value)
        if value.op == "mul":
            return _collected([(self._product(m, n), a * b) for m, a in args[0].items() for n, b in args[1].items()])
        signs = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}[value.op]
        return _collected([(m, sign * a) for sign, arg in zip(signs, args, strict=True) for m, a in arg.items()])

    def _product(self, first: Monomial, second: Monomial) -> Monomial:
        repeated = [atom for atom in second if self._atoms[atom] is self._binary and atom in first]
        return tuple(sorted([*first, *(atom for atom in second if atom not in repeated)]))

    def factored(self, polynomial: Polynomial) -> Value:
        """Take out a factor in one atom if there is one. Else go by Horner's rule, in an atom that many terms have."""
        atoms = sorted({atom for monomial in polynomial for atom in monomial})
        if not atoms:
            return as_value(polynomial.get((), 0.0))
        self._rng.shuffle(atoms)
        for atom in atoms if len(atoms) > 1 else ():
            by_power = _by_power(polynomial, atom)
            common = by_power[max(by_power)]
            ratios = {(atom,) * power: _ratio(part, common) for power, part in by_power.items()}
            if all(ratios.values()):
                return self.factored(common) * self.factored(ratios)
        [atom] = self._rng.choices(atoms, [sum(atom in monomial for monomial in polynomial) ** 3 for atom in atoms])
        by_power = _by_power(polynomial, atom)
        result = self.factored(by_power[max(by_power)])
        for power in reversed(range(max(by_power))):
            result = result * self._atoms[atom] + self.factored(by_power.get(power, {}))
        return result


def _collected(terms: list[tuple[Monomial, float]]) -> Polynomial:
    parts: dict[Monomial, list[float]] = defaultdict(list)
    for monomial, coefficient in terms:
        parts[monomial].append(coefficient)
    totals = {monomial: math.fsum(numbers) for monomial, numbers in parts.items()}
    return {m: total for m, total in totals.items() if abs(total) > _NOISE * max(map(abs, parts[m]))}


def _by_power(polynomial: Polynomial, atom: int) -> dict[int, Polynomial]:
    parts: dict[int, Polynomial] = defaultdict(dict)
    for monomial, coefficient in polynomial.items():
        parts[monomial.count(atom)][tuple(other for other in monomial if other != atom)] = coefficient
    return dict(parts)


def _ratio(part: Polynomial, whole: Polynomial) -> float:
    """The number by which `whole` gives `part`, or 0 if there is none."""
    if part.keys() != whole.keys():
        return 0.0
    first, *others = (part[monomial] / whole[monomial] for monomial in whole)
    return first if all(math.isclose(other, first, rel_tol=_NOISE) for other in others) else 0.0
