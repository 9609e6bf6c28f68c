"""Cut an axis into shares for the blocks, and a share into pieces that fit UB."""

from collections.abc import Iterator
from dataclasses import dataclass

from veritune.targets.ascend.akg.explicit.code import Code, Condition, Number, less, rounded_up


@dataclass(frozen=True)
class Piece:
    """`following` is the piece after it, which exists where `has_following` holds."""

    start: Number
    size: int
    following: "Piece | None" = None
    has_following: Condition = False


@dataclass(frozen=True)
class Shares:
    """Every block takes `size` of `total`. The last ends with the axis, and may repeat some of the one before."""

    total: int
    size: int

    @staticmethod
    def of(total: int, cores: int, granule: int, most: int | None = None) -> "Shares":
        """Shares of whole granules, unless there is less than one in all. Beyond `most`, blocks take turns."""
        waves = -(-total // (cores * most)) if most else 1
        even = rounded_up(-(-total // (cores * waves)), granule)
        return Shares(total, min(even, total // granule * granule or total))

    @property
    def count(self) -> int:
        return -(-self.total // self.size)

    def start(self, block: Number) -> Number:
        excess = self.count * self.size - self.total
        return block * self.size - (block // (self.count - 1) * excess if excess else 0)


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

    def pieces(self, code: Code) -> Iterator[Piece]:
        if self.odd:
            yield Piece(self.odd_start, self.odd, Piece(self.start, self.size), self.count > 0)
        for turn in code.loop(self.count):
            start = self.start + turn * self.size
            yield Piece(start, self.size, Piece(start + self.size, self.size), less(turn, self.count - 1))
