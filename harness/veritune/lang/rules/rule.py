"""What a rule is, and what it may know: of the lowering, of the workload, and of the graph around its node."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from veritune.lang.graph import Value, topological_order
from veritune.lang.program import Program


@dataclass(frozen=True)
class Machine:
    """A lowering's account of itself: the operations that it has, with their costs, and the options that it takes."""

    costs: Mapping[str, float]
    options: frozenset[str] = frozenset()

    def has(self, op: str) -> bool:
        return op in self.costs

    def __hash__(self) -> int:
        return hash((frozenset(self.costs), self.options))


@dataclass(frozen=True)
class Pricing:
    """What a lowering charges. `charges` gives each instruction of a legalised graph, with its cost for one vector."""

    machine: Machine
    charges: Callable[[dict[str, Value]], Iterable[tuple[Value, float]]]


@dataclass
class RuleContext:
    """The graph as it was before the rule began."""

    program: Program
    machine: Machine
    roots: Sequence[Value]

    @cached_property
    def values(self) -> dict[Value, None]:
        return dict.fromkeys(topological_order(self.roots))

    @cached_property
    def ops(self) -> set[str]:
        return {value.op for value in self.values}

    @cached_property
    def uses(self) -> Counter[Value]:
        return Counter(arg for value in self.values for arg in value.args)


@dataclass(frozen=True)
class Rule:
    """`replace` is given each node of the operation `op`. It returns an equal one, or None to leave it.

    A rule that `lowers` its operation serves only lowerings that lack it. `needs` is an operation that the lowering
    must have, and `option` one that it must take.
    """

    replace: Callable[[Value, RuleContext], Value | None]
    op: str
    lowers: bool = False
    needs: str | None = None
    option: str | None = None

    def suits(self, machine: Machine) -> bool:
        if self.lowers and machine.has(self.op):
            return False
        has_enough = self.needs is None or machine.has(self.needs)
        return has_enough and (self.option is None or self.option in machine.options)

    def applied_in(self, context: RuleContext) -> Callable[[Value], Value | None]:
        return lambda value: self.replace(value, context) if value.op == self.op else None
