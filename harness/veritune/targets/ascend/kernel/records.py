"""The records that a kernel is made of. `lower/` makes them, passes rewrite them, and a printer spells them out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from veritune.lang.tracing import Origin
from veritune.targets.ascend.kernel.numbers import BLOCK_INDEX, Expr, Number
from veritune.targets.ascend.sharing import Sharing
from veritune.workloads.op import Tensor

BLOCK = 32  # bytes; vector operands and DMA move whole blocks
REPEAT = 8  # blocks
REPEAT_BYTES = BLOCK * REPEAT
LANES = 64  # float32 values in a repeat
MAX_REPEATS = 255  # of one instruction; also the longest stride from a repeat to the next
UPDATES = ("vaxpy", "vmadd", "vmla")  # these instructions also read their output
Pipe = Literal["S", "V", "MTE2", "MTE3"]  # scalar, vector, loads and stores


def size_of(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def per_block(dtype: str) -> int:
    return BLOCK // size_of(dtype)


@dataclass(eq=False)
class Buffer:
    """`size` bytes of UB that hold one value. One with padding lanes, which are read but not written, is `zeroed`."""

    name: str
    size: int
    zeroed: bool = False


@dataclass(frozen=True)
class Address:
    """`offset` elements of `dtype` into a buffer, or into the tensor of that name in global memory."""

    base: Buffer | str
    dtype: str = "float32"
    offset: Number = 0

    def plus(self, elements: Number) -> "Address":
        return replace(self, offset=self.offset + elements)

    def plus_blocks(self, blocks: Number) -> "Address":
        return self.plus(blocks * per_block(self.dtype))

    def typed(self, dtype: str) -> "Address":
        old, new = size_of(self.dtype), size_of(dtype)
        offset = self.offset * (old // new) if old >= new else self.offset // (new // old)
        return replace(self, dtype=dtype, offset=offset)


@dataclass(frozen=True)
class Operand:
    """Where the blocks of each repeat lie. Both strides count blocks.

    In a `Transpose` the 16 blocks lie in pairs, `block_stride` apart, and the pairs lie `pair_stride` apart.
    """

    address: Address
    block_stride: Number = 1
    repeat_stride: Number = REPEAT
    pair_stride: Number = 0

    @property
    def buffer(self) -> Buffer:
        assert isinstance(self.address.base, Buffer)
        return self.address.base


class Access(NamedTuple):
    pipe: Pipe
    buffer: Buffer
    writes: bool


@dataclass(frozen=True, eq=False)
class Statement:
    origin: Origin | str = field(default="", kw_only=True)  # the user's line that it is there for, or else a few words

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        """What it does to UB, with all that is inside it."""
        match self:
            case Compound():
                return tuple(dict.fromkeys(use for statement in self.body for use in statement.accesses))
            case Vector() | Transpose():
                return _accesses("V", [self.dst.address], [source.address for source in self.sources])
            case Copy():
                return _accesses("MTE2" if self.is_load else "MTE3", [self.dst], [self.src])
            case ScalarLoad():
                return _accesses("S", [], [self.address])
            case ScalarStore():
                return _accesses("S", [self.address], [])
        return ()

    @cached_property
    def expressions(self) -> dict[Expr, None]:
        """Every expression in it and in all that is inside it, operands first."""
        own = {part: None for number in _numbers(self) for part in number.parts}
        return own | dict.fromkeys(expressions(self.body)) if isinstance(self, Compound) else own


Body = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Vector(Statement):
    """A vector instruction, by its CCE name. `mask` has a bit for each active lane, or is None for all of them.

    A reduction's results lie end to end. A `scalar` that is no float has the type of `dst`.
    """

    op: str
    dst: Operand
    sources: tuple[Operand, ...]
    repeats: Number
    scalar: float | Number | None = None
    mask: int | None = None


@dataclass(frozen=True, eq=False)
class Transpose(Statement):
    """`vnchwconv`: each repeat transposes a square of 16 blocks by 16 halfwords. It has one source."""

    dst: Operand
    sources: tuple[Operand]
    repeats: Number


@dataclass(frozen=True, eq=False)
class Copy(Statement):
    """A DMA of `bursts` runs. `length` and `global_gap` count blocks, or bytes if it is `exact`.

    `ub_gap` always counts blocks. Only the A2 and A3 have exact copies, and an exact load fills its last block.
    """

    dst: Address
    src: Address
    length: Number
    bursts: Number = 1
    ub_gap: Number = 0
    global_gap: Number = 0
    exact: bool = False

    @property
    def is_load(self) -> bool:
        return isinstance(self.src.base, str)


@dataclass(frozen=True, eq=False)
class ScalarLoad(Statement):
    variable: Expr
    address: Address


@dataclass(frozen=True, eq=False)
class ScalarStore(Statement):
    address: Address
    value: Number


@dataclass(frozen=True, eq=False)
class Compound(Statement):
    body: Body


@dataclass(frozen=True, eq=False)
class Loop(Compound):
    """`index` runs from 0 to `count`, which is at least 1 unless the loop is inside a `Group`."""

    index: Expr
    count: Number


@dataclass(frozen=True, eq=False)
class If(Compound):
    condition: Number


@dataclass(frozen=True, eq=False)
class Group(Compound):
    """Statements that need no flag or barrier among themselves. Passes move and order it as one instruction."""


@dataclass(frozen=True, eq=False)
class Phase(Compound):
    """One of the three stages of a tile, or of the whole kernel. Only the load stage fills the inputs' buffers."""

    kind: Literal["load", "compute", "store"]


@dataclass(frozen=True, eq=False)
class Barrier(Statement):
    pipe: Pipe | Literal["ALL"]


# Only passes write the rest.
@dataclass(frozen=True, eq=False)
class Flag(Statement):
    """`set_flag` on the `source` pipe, or `wait_flag` on the `target` pipe."""

    action: Literal["set", "wait"]
    source: Pipe
    target: Pipe
    event: int


@dataclass(frozen=True, eq=False)
class SetMask(Statement):
    mask: int | None


@dataclass(frozen=True, eq=False)
class Define(Statement):
    variable: Expr
    value: Number


class Location(NamedTuple):
    """Buffers that are never live at once may share a `slot` of UB. `address` counts bytes."""

    slot: int
    address: int


@dataclass(frozen=True)
class KernelIR:
    """What each of `blocks` blocks runs. If it takes any number of rows, its `sharing` sets that count."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    blocks: int
    body: Body
    sharing: Sharing | None = None
    locations: Mapping[Buffer, Location] = field(default_factory=dict)  # once `memory.place` has run

    @cached_property
    def arguments(self) -> list[str]:
        """The integers that it is given after its tensors."""
        return sorted(part.name for part in expressions(self.body) if part.op == "argument" and part != BLOCK_INDEX)


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    """Yield each statement, and then those inside it."""
    for statement in body:
        yield statement
        if isinstance(statement, Compound):
            yield from walk(statement.body)


def without_stages(body: Body) -> Body:
    return tuple(part for one in body for part in (without_stages(one.body) if isinstance(one, Phase) else (one,)))


def with_numbers(record: Any, change: Callable[[Expr], Number]) -> Any:
    """Return the record with each of its own expressions changed. Those of a body inside it stay."""
    if isinstance(record, Expr):
        return change(record)
    if isinstance(record, tuple):
        return tuple(with_numbers(item, change) for item in record)
    if not isinstance(record, Statement | Operand | Address):
        return record
    return replace(record, **{name: with_numbers(value, change) for name, value in _own_fields(record).items()})


def expressions(body: Iterable[Statement]) -> list[Expr]:
    """Return every expression in the body once, operands first."""
    return list(dict.fromkeys(part for statement in body for part in statement.expressions))


def _numbers(record: object) -> Iterator[Expr]:
    if isinstance(record, Expr):
        yield record
    elif isinstance(record, tuple | Statement | Operand | Address):
        for value in record if isinstance(record, tuple) else _own_fields(record).values():
            yield from _numbers(value)


def _own_fields(record: Statement | Operand | Address) -> dict[str, Any]:
    return {own.name: getattr(record, own.name) for own in fields(record) if own.name not in ("body", "origin")}


def _accesses(pipe: Pipe, written: list[Address], read: list[Address]) -> tuple[Access, ...]:
    both = [(address.base, True) for address in written] + [(address.base, False) for address in read]
    return tuple(Access(pipe, base, writes) for base, writes in both if isinstance(base, Buffer))
