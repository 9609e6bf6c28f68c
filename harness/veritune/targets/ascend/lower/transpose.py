"""Between rows as they lie in memory, and planes: one run of all the rows' values for each class.

`vnchwconv` turns a square of 16 x 16 halfwords, whose 16 blocks may lie anywhere. A pack is as many rows as fill
`classes` blocks: 16 of a 16-bit type, or 8 of a 32-bit one, whose values cross as two halfwords each. Turning the same
block of 16 packs gives blocks that each hold one halfword of the same row in every pack. For a 16-bit type those
already are planes, with the rows in another order. Turning each class's blocks again restores the order, and joins the
halves of a 32-bit value.
"""

from dataclasses import dataclass, replace

from veritune.targets.ascend.kernel.numbers import Number, compute, most, named
from veritune.targets.ascend.kernel.records import LANES, MAX_REPEATS, Address, Operand, Transpose, size_of
from veritune.targets.ascend.lower import vector
from veritune.targets.ascend.lower.vector import RepeatGrid, View
from veritune.targets.ascend.lower.writer import RecordWriter

_SQUARE = 16  # blocks


@dataclass(frozen=True)
class _Squares:
    """Where the squares lie, in blocks. `steps` lead to the next group of 16 packs, and to a group's next square.

    A square's blocks lie in pairs: the two of a pair are `gap` apart, and one pair is `pair_gap` from the next.
    """

    steps: RepeatGrid
    gap: Number = 1
    pair_gap: Number = 2


@dataclass(frozen=True)
class _Turn:
    """The squares on the side nearer memory, and on that nearer the planes."""

    near: _Squares
    far: _Squares


def square_rows(dtype: str) -> int:
    """Return the rows of 16 packs. A transpose takes a multiple of that."""
    return 256 if size_of(dtype) == 2 else 128


@dataclass(frozen=True)
class Transposer:
    """With `once`, a 16-bit type is turned only once."""

    code: RecordWriter
    rows: Number
    classes: int
    once: bool = False

    def turned(self, raw: Address) -> Address:
        """Return the planes in the type of `raw`."""
        for turn in self._turns(raw.dtype):
            raw = self._apply(turn, raw, self._allocate(raw.dtype), inward=True)
        return raw

    def to_planes(self, raw: Address, turned: Address | None = None) -> Address:
        """Return a new buffer of float32 planes."""
        turned = turned or self.turned(raw)
        if raw.dtype == "float32" and turned is not raw:
            return turned
        planes = self._allocate("float32")
        self._convert(planes, turned, inward=True)
        return planes

    def maximum(self, turned: Address) -> Address:
        """Return each row's maximum in float32, from float16 planes, of which a repeat takes twice as many."""
        code, classes = self.code, self.classes
        halves, result = code.allocate("max", 2 * self.rows, "float16"), code.allocate("max", 4 * self.rows)
        terms = View(turned, (8 * classes, 1), gap=classes) if self.once else View(turned, (8, self.rows // 16))
        vector.fold(code, "vmax", (self.rows // (2 * LANES), classes), View(halves, (8, 0)), terms, fresh=True)
        vector.convert(code, result, halves, self.rows)
        return result

    def to_memory(self, raw: Address, planes: Address) -> None:
        turns, place = self._turns(raw.dtype)[::-1], planes
        if raw.dtype != "float32" or not turns:
            place = self._allocate(raw.dtype) if turns else raw
            self._convert(planes, place, inward=False)
        for number, turn in enumerate(turns, 1):
            place = self._apply(turn, place, raw if number == len(turns) else self._allocate(raw.dtype), inward=False)

    def repeat_plane(self, raw: Address, plane: Address) -> None:
        """Fill `raw` as if every class had this one plane of float32."""
        by_pack, by_class = self._turns("float32")
        from_one_plane = replace(by_class, far=_Squares((_SQUARE, 0)))
        self._apply(by_pack, self._apply(from_one_plane, plane, self._allocate("float32"), False), raw, inward=False)

    def _allocate(self, dtype: str) -> Address:
        return self.code.allocate("planes", self.rows * self.classes * size_of(dtype), dtype)

    def _counts(self, dtype: str) -> tuple[Number, Number]:
        """Return the groups of 16 packs, and the blocks in a pack.

        Where the rows may end in any order, fewer groups of longer packs take fewer instructions. The length grows
        only by an odd factor, since an even one would put more of a square's blocks into the same bank.
        """
        groups = self.rows // square_rows(dtype)
        if not self.once:
            return groups, self.classes
        power_of_two = named("groups", compute("&", groups, 0 - groups), most(groups))
        return power_of_two, named("stretch", groups // power_of_two) * self.classes

    def _turns(self, dtype: str) -> list[_Turn]:
        """From memory to the planes."""
        _, blocks = self._counts(dtype)
        halves, group = size_of(dtype) // 2, _SQUARE * blocks
        packs = _Squares((group, 1), gap=blocks, pair_gap=2 * blocks)
        by_pack = _Turn(packs, _Squares((group, _SQUARE)))
        if self.once:
            return [by_pack]
        of_a_class = packs if halves == 1 else _Squares((group, 2), gap=1, pair_gap=2 * blocks)
        by_class = _Turn(of_a_class, _Squares((_SQUARE, self.rows * halves // 16)))
        return [by_pack, by_class] if self.classes > 1 else []

    def _apply(self, turn: _Turn, source: Address, to: Address, inward: bool) -> Address:
        """The longer axis of the squares becomes the repeat count, since each instruction needs 32 addresses set."""
        code, counts = self.code, self._counts(to.dtype)
        along, across = (0, 1) if most(counts[0]) > most(counts[1]) else (1, 0)
        read, written = (turn.near, turn.far) if inward else (turn.far, turn.near)

        def operand(place: Address, squares: _Squares, number: Number, first: int) -> Operand:
            start = place.typed("uint16").plus_blocks(number * squares.steps[across] + first * squares.steps[along])
            return Operand(start, squares.gap, squares.steps[along], squares.pair_gap)

        with code.group():
            for number in code.loop(counts[across]):
                for first, count in code.runs(counts[along], MAX_REPEATS):
                    code.add(
                        Transpose(operand(to, written, number, first), (operand(source, read, number, first),), count)
                    )
        return to

    def _convert(self, planes: Address, stored: Address, inward: bool) -> None:
        if not self.once:
            to, source = (planes, stored) if inward else (stored, planes)
            return vector.convert(self.code, to, source, self.rows * self.classes)
        # The conversion's strides gather each class's blocks for nothing.
        wide, narrow = View(planes, (self.rows // 8, 8)), View(stored, (1, 4 * self.classes), self.classes)
        to_view, source_view = (wide, narrow) if inward else (narrow, wide)
        name = vector.conversion(source_view.place.dtype, to_view.place.dtype)
        vector.issue(self.code, name, (self.classes, self.rows // LANES), to_view, source_view)
