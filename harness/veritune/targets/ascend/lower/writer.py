"""Collect the records of one kernel as a layout writes them."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from veritune.lang.tracing import Origin
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.kernel.numbers import Expr, Number, less, lesser, most, rounded_up
from veritune.targets.ascend.kernel.records import (
    REPEAT_BYTES,
    Address,
    Body,
    Buffer,
    Compound,
    Group,
    If,
    Loop,
    Phase,
    ScalarLoad,
    ScalarStore,
    Statement,
)
from veritune.targets.ascend.kernel.reorder import reordered

PhaseKind = Literal["load", "compute", "store"]


class RecordWriter:
    """A statement goes to the compute stage of the innermost tile. The kernel itself is the outermost."""

    def __init__(self, chip: Chip, order: str = "written") -> None:
        self.chip, self.order = chip, order
        self.origin: Origin | str = "loading, storing and arranging the tile"
        self.mask: int | None = None
        self._phases = _no_phases()
        self._body = self._phases["compute"]
        self._set_up: list[Statement] = []
        self._constants: dict[Hashable, Address] = {}
        self._serials = itertools.count()

    def body(self) -> Body:
        return reordered(_as_records(self._phases | {"compute": self._set_up + self._phases["compute"]}), self.order)

    def add(self, statement: Statement) -> None:
        self._body.append(replace(statement, origin=self.origin))

    def allocate(self, name: str, size: Number, dtype: str = "float32", zeroed: bool = False) -> Address:
        """Return a new buffer of `size` bytes, rounded up to whole repeats so that an instruction needs no mask."""
        return Address(Buffer(name, rounded_up(most(size), REPEAT_BYTES), zeroed), dtype)

    def padded(self, address: Address, size: Number) -> Address:
        """Let `size` bytes of a buffer be read, though fewer may have been written."""
        assert isinstance(address.base, Buffer)
        address.base.size, address.base.zeroed = max(address.base.size, rounded_up(most(size), REPEAT_BYTES)), True
        return address

    def constant(self, key: Hashable, size: int, write: Callable[[Address], None], name: str = "constant") -> Address:
        """Return a buffer that `write` fills once, at the kernel's start."""
        if key not in self._constants:
            self._constants[key] = self.allocate(name, size)
            with self._into(self._set_up), self.masked(None):
                write(self._constants[key])
        return self._constants[key]

    def scalar_load(self, address: Address) -> Expr:
        variable = Expr("variable", name=f"element{next(self._serials)}")
        self.add(ScalarLoad(variable, address))
        return variable

    def scalar_store(self, address: Address, value: Number) -> None:
        self.add(ScalarStore(address, value))

    @contextmanager
    def tile(self) -> Iterator[None]:
        outer, self._phases = self._phases, _no_phases()
        with self.phase("compute"):
            yield
        self._body += _as_records(self._phases)
        self._phases = outer

    @contextmanager
    def phase(self, kind: PhaseKind) -> Iterator[None]:
        with self._into(self._phases[kind]):
            yield

    @contextmanager
    def masked(self, lanes: int | None) -> Iterator[None]:
        """Give vector instructions this mask, which has a bit for each active lane."""
        outer, self.mask = self.mask, lanes
        yield
        self.mask = outer

    @contextmanager
    def group(self) -> Iterator[None]:
        """Gather statements that do not depend on each other, so that no barrier comes between them."""
        with self._nested(lambda body: Group(body) if len(body) > 1 or isinstance(body[0], Compound) else body[0]):
            yield

    def loop(self, count: Number, name: str = "i") -> Iterator[Number]:
        """`for i in code.loop(n)` writes its body once, inside a loop of the kernel."""
        if count == 1:
            yield 0
        elif count != 0:
            limit = count if isinstance(count, int) else count.limit
            index = Expr("variable", name=f"{name}{next(self._serials)}", limit=limit and limit - 1)
            with self._nested(lambda body: Loop(body, index, count)):
                yield index

    def when(self, condition: Number) -> Iterator[None]:
        """`for _ in code.when(c)` writes its body under that condition, or not at all if it can never hold."""
        if isinstance(condition, Expr):
            with self._nested(lambda body: If(body, condition)):
                yield
        elif condition:
            yield

    def runs(self, count: Number, longest: int) -> Iterator[tuple[int, Number]]:
        """Cut a count into runs that fit an instruction's field. Yield where each starts, and its length."""
        for first in range(0, most(count), longest):
            for _ in self.when(less(first, count) if first else True):
                yield first, lesser(count - first, longest)

    @contextmanager
    def _nested(self, compound: Callable[[Body], Statement]) -> Iterator[None]:
        inner: list[Statement] = []
        with self._into(inner):
            yield
        if inner:
            self.add(compound(tuple(inner)))

    @contextmanager
    def _into(self, body: list[Statement]) -> Iterator[None]:
        outer, self._body = self._body, body
        yield
        self._body = outer


def _no_phases() -> dict[PhaseKind, list[Statement]]:
    return {"load": [], "compute": [], "store": []}


def _as_records(phases: dict[PhaseKind, list[Statement]]) -> Body:
    return tuple(Phase(tuple(body), kind) for kind, body in phases.items())
