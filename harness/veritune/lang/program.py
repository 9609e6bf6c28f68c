"""A program as a graph, with what its workload promises of the inputs."""

from dataclasses import dataclass, field
from typing import Self

from veritune.lang.graph import Value, topological_order
from veritune.lang.tracing import Origin


@dataclass(frozen=True, eq=False)
class Program:
    """A traced program. `one_hot` is the labels' node when a row is known to have at most one label, of 1."""

    outputs: dict[str, Value]
    one_hot: Value | None
    class_ids: str | None
    logits: frozenset[str]
    _origins: dict[Value, Origin | None] = field(init=False, repr=False, default_factory=dict)

    def __post_init__(self) -> None:
        self._origins.update((value, value.origin) for value in topological_order(self.outputs.values()))

    def with_own_origins(self) -> Self:
        """Point the nodes at this program's lines again, as one that was traced since may share some of them."""
        for value, origin in self._origins.items():
            value.origin = origin
        return self
