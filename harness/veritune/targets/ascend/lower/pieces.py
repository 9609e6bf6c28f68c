"""Cut an axis into shares for the blocks, and a share into pieces that fit UB."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from veritune.targets.ascend.lower.code import Code
from veritune.targets.ascend.lower.numbers import (
    Condition,
    Number,
    Size,
    argument,
    ceil_div,
    greater,
    less,
    lesser,
)
from veritune.targets.ascend.sharing import MOST_BLOCKS, share_of


@dataclass(frozen=True)
class Piece:
    """`following` is the piece after it, which exists where `has_following` holds."""

    start: Number
    size: Number
    following: "Piece | None" = None
    has_following: Condition = False
    is_first: Condition = False  # known only in an `OpenWalk`


class Pieces(Protocol):
    @property
    def first(self) -> Piece: ...

    @property
    def largest(self) -> int: ...

    def pieces(self, code: Code) -> Iterator[Piece]: ...


@dataclass(frozen=True)
class Shares:
    """Every block takes `size` of `total`. The last ends with the axis, and may repeat some of the one before."""

    total: Number
    size: Number

    @staticmethod
    def of(total: Number, cores: int, granule: int, most: int | None = None) -> "Shares":
        """If the total is known only when the kernel is launched, its caller then chooses the size in the same way."""
        if isinstance(total, int):
            return Shares(total, share_of(total, cores, granule, most))
        return Shares(total, Size.of(argument("share"), most) if most else argument("share"))

    @property
    def count(self) -> int:
        """The blocks, or as many as there may be."""
        return (
            ceil_div(self.total, self.size)
            if isinstance(self.total, int) and isinstance(self.size, int)
            else MOST_BLOCKS
        )

    def start(self, block: Number) -> Number:
        return lesser(block * self.size, self.total - self.size)


@dataclass(frozen=True)
class Walk:
    """One piece of `odd` elements if that is not 0, then `count` of `size`. The odd one leads, for a quick start."""

    odd_start: Number
    odd: int
    start: Number
    size: int
    count: int

    @staticmethod
    def over(start: Number, total: int, size: int) -> "Walk":
        count, odd = divmod(total, size)
        return Walk(start, odd, start + odd, size, count)

    @property
    def first(self) -> Piece:
        return Piece(self.odd_start, self.odd) if self.odd else Piece(self.start, self.size)

    @property
    def largest(self) -> int:
        return max(self.odd, self.size if self.count else 0)

    def starts_on_multiples_of(self, unit: int) -> bool:
        is_one_piece = bool(self.odd) + self.count == 1
        return is_one_piece or (self.odd % unit == 0 and self.size % unit == 0)

    def pieces(self, code: Code) -> Iterator[Piece]:
        if self.odd:
            yield Piece(self.odd_start, self.odd, Piece(self.start, self.size), self.count > 0)
        for turn in code.loop(self.count):
            start = self.start + turn * self.size
            yield Piece(start, self.size, Piece(start + self.size, self.size), less(turn, self.count - 1))


class OpenWalk:
    """A walk whose length is known only when the kernel runs. One body serves every piece, of up to `largest`.

    Pieces are whole `granule`s. The odd one comes first if `odd_leads`, and otherwise last.
    """

    def __init__(self, code: Code, start: Number, total: Number, largest: int, granule: int, odd_leads: bool) -> None:
        self.largest, self._start, self._granule = largest, start, granule
        self._longest, self._total = largest // granule, code.let(ceil_div(total, granule))
        self._count = code.let(ceil_div(self._total, self._longest))
        self._lead = code.let(self._total - (self._count - 1) * self._longest) if odd_leads else self._longest
        self.first = self._piece(code, 0)

    def starts_on_multiples_of(self, unit: int) -> bool:
        return self.largest % unit == 0

    def pieces(self, code: Code) -> Iterator[Piece]:
        for turn in code.loop(self._count):
            this = self._piece(code, turn)
            yield Piece(this.start, this.size, self._piece(code, turn + 1), less(turn + 1, self._count), less(turn, 1))

    def _piece(self, code: Code, turn: Number) -> Piece:
        end = self._lead + turn * self._longest
        begin = code.let(greater(end - self._longest, 0)) if turn != 0 else 0
        units = code.let(lesser(end, self._total) - begin)
        return Piece(self._start + begin * self._granule, Size.of(units, self._longest, self._granule))


def walk_over(
    code: Code, start: Number, total: Number, size: int, granule: int = 1, odd_leads: bool = True
) -> Walk | OpenWalk:
    if isinstance(total, int):
        return Walk.over(start, total, size)
    return OpenWalk(code, start, total, size, granule, odd_leads)
