"""The text of one kernel under construction, in terms of `builder.py`, and the UB that it needs."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from veritune.targets.ascend.lower import banks
from veritune.targets.ascend.lower.numbers import (
    Condition,
    Number,
    Runtime,
    Size,
    less,
    lesser,
    most,
    rounded_up,
)

BLOCK = 32  # bytes; vector operands and DMA move whole blocks
REPEAT = 8  # blocks
LANES = 64  # float32 values in a repeat
_USUAL_TURNS = 4  # of a loop that has no known limit


def size_of(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def akg_type(dtype: str) -> str:
    return {"bfloat16": "uint16", "bool": "int8"}.get(dtype, dtype)


def per_block(dtype: str) -> int:
    return BLOCK // size_of(dtype)


def constant(number: float, dtype: str = "float32") -> Runtime:
    """An infinity becomes the largest finite value, since the source has no way to spell it."""
    limit = float(np.finfo(np.float32).max)
    return Runtime(f'tvm.const({min(max(number, -limit), limit)!r}, "{dtype}")')


@dataclass(frozen=True)
class Place:
    """An address in UB or global memory. `offset` counts elements of `dtype`."""

    buffer: str
    dtype: str = "float32"
    offset: Number = 0
    loan: int | None = None  # in UB, which use of its buffer this is

    def plus(self, elements: Number) -> "Place":
        return replace(self, offset=self.offset + elements)

    def plus_blocks(self, blocks: Number) -> "Place":
        return self.plus(blocks * per_block(self.dtype))

    def typed(self, dtype: str) -> "Place":
        old, new = size_of(self.dtype), size_of(dtype)
        offset = self.offset * (old // new) if old >= new else self.offset // (new // old)
        return replace(self, dtype=dtype, offset=offset)

    @property
    def _start(self) -> Number:
        if self.loan is None:
            return self.offset
        return Runtime(f"half[{self.loan}] * {REPEAT * per_block(self.dtype)}") + self.offset

    def pointer(self, mode: str) -> str:
        return f'at({self.buffer}, "{akg_type(self.dtype)}", "{mode}", {self._start})'

    def get(self, index: Number = 0) -> Runtime:
        """A read by the scalar unit."""
        return Runtime(f'get({self.buffer}, "{self.dtype}", {self._start + index})')


class Line(str):
    """A line of a kernel's text, which knows the part of the program that it is there for."""

    purpose = ""


class Code:
    """Buffers are lent by kind. One that is given back serves again, and grows to the largest size asked of it."""

    def __init__(self, blocks: int = 1) -> None:
        self.blocks = blocks
        self.purpose = "loading, storing and arranging the tile"
        self._sizes: dict[str, int] = {}
        self._kinds: dict[str, str] = {}
        self._free: list[str] = []
        self._constants: dict[Hashable, Place] = {}
        self._loans = 0
        self._wishes: dict[tuple[int, int], float] = defaultdict(float)
        self._clashes: Counter[tuple[str, str]] = Counter()
        self._turns = 1  # how often the line being written will run
        self._opening: list[str] = []
        self._lines: list[str] = []
        self._set_up: list[str] = []
        self._depth = 0
        self._in_scope = False
        self._counters = itertools.count()

    @property
    def block(self) -> Number:
        return Runtime("k.block") if self.blocks > 1 else 0

    @property
    def ub_bytes(self) -> int:
        return sum(self._sizes.values())

    def take(self, kind: str, size: Number, dtype: str = "float32") -> Place:
        """Lend `size` bytes, rounded up to whole repeats so that an instruction needs no mask."""
        name = next((name for name in self._free if self._kinds[name] == kind), None)
        if name is None:
            name = f"{kind}_{len(self._sizes)}"
            self._kinds[name], self._sizes[name] = kind, 0
        else:
            self._free.remove(name)
        self._loans += 1
        return self.grown(Place(name, dtype, loan=self._loans - 1), size)

    def grown(self, place: Place, size: Number) -> Place:
        with_room_to_move = rounded_up(most(size) + BLOCK * REPEAT, 2 * BLOCK * REPEAT)
        self._sizes[place.buffer] = max(self._sizes[place.buffer], with_room_to_move)
        return place

    def give_back(self, *places: Place) -> None:
        self._free += [place.buffer for place in places]

    def read_together(self, a: Place, b: Place, cycles: float) -> None:
        """Note two sources that would save these cycles in different banks."""
        if a.loan is not None and b.loan is not None and a.loan != b.loan:
            apart = sum(x.offset * size_of(x.dtype) // (BLOCK * REPEAT) for x in (a, b) if isinstance(x.offset, int))
            self._wishes[min(a.loan, b.loan), max(a.loan, b.loan)] += cycles * self._turns * (-1 if apart % 2 else 1)

    def written_while_read(self, to: Place, source: Place, repeats: int) -> None:
        """Note an output and a source that should lie far apart."""
        if to.buffer != source.buffer:
            self._clashes[to.buffer, source.buffer] += repeats * self._turns

    def opened(self) -> None:
        """The first loads have been issued. Constants are written next, while those are under way."""
        self._opening, self._lines = self._lines, []

    def constant(self, key: Hashable, size: int, write: Callable[[Place], None]) -> Place:
        """A buffer that `write` fills once, near the kernel's start."""
        if key not in self._constants:
            self._constants[key] = self.take("constant", size)
            here = self._lines, self._depth, self._in_scope, self._turns
            self._lines, self._depth, self._in_scope, self._turns = self._set_up, 0, False, 1
            write(self._constants[key])
            self._lines, self._depth, self._in_scope, self._turns = here
        return self._constants[key]

    def call(self, pipe: str, name: str, *arguments: object) -> None:
        with self.on(pipe):
            self._line(f'k.call("{name}", {", ".join(map(str, arguments))})')

    def put(self, place: Place, index: Number, value: Number) -> None:
        """A write by the scalar unit."""
        self.call("S", "PUT", place.pointer("w"), index, value)

    def put_if_within(self, place: Place, index: Number, count: int, value: Number) -> None:
        """The same, unless the index lies outside 0 to `count`."""
        self.call("S", "PUT_IF_WITHIN", place.pointer("w"), index, count, value)

    def copy_if_within(self, to: Place, source: Place, index: Number, count: int) -> None:
        """The scalar unit copies one element of `source`, unless the index lies outside 0 to `count`."""
        self.call("S", "COPY_IF_WITHIN", to.pointer("w"), source.pointer("r"), index, count)

    @contextmanager
    def on(self, pipe: str) -> Iterator[None]:
        """Gather instructions that do not depend on each other, so that no barrier comes between them."""
        if self._in_scope:
            yield
            return
        self._in_scope = True
        with self._under(f'with k.on("{pipe}"):'):
            yield
        self._in_scope = False

    @contextmanager
    def on_vector_with_scalars(self) -> Iterator[None]:
        """A scope of vector instructions whose arguments the scalar unit reads from UB."""
        with self._under('with k.on("S"):'), self.on("V"):
            yield

    def loop(self, count: Number) -> Iterator[Number]:
        """`for i in code.loop(n)` writes its body once, inside a loop of the kernel."""
        if count == 1:
            yield 0
        elif count != 0:
            turns = most(count) if isinstance(count, int | Size) else _USUAL_TURNS
            name = f"i{next(self._counters)}"
            with self._under(f'with k.loop({count}, "{name}") as {name}:'):
                self._turns *= turns
                yield Runtime(name)
                self._turns //= turns

    def runs(self, count: Number, longest: int) -> Iterator[tuple[int, Number]]:
        """Cut a count into runs that fit an instruction's field. Yield where each starts, and its length."""
        for first in range(0, most(count), longest):
            for _ in self.when(less(first, count) if first else True):
                left = count - first if most(count) - first <= longest else lesser(count - first, longest)
                yield first, left if left == count else Size.of(left, min(longest, most(count) - first))

    def let(self, value: Number) -> Number:
        """Compute a number once, for the rest of the loop or branch that this is in."""
        # AKG's storage planner reads freed memory, and often crashes, at a variable that is loaded outside any loop.
        if isinstance(value, int) or (self._turns == 1 and "get(" in value.text):
            return value
        name = f"n{next(self._counters)}"
        self._line(f'{name} = k.let("{name}", {value})')
        return Runtime(name)

    def when(self, condition: Condition) -> Iterator[None]:
        """`for _ in code.when(c)` writes its body under that condition, or not at all if it can never hold."""
        if isinstance(condition, Runtime):
            with self._under(f"with k.when({condition}):"):
                yield
        elif condition:
            yield

    def body(self) -> list[str]:
        start = [f"k = Builder({self.blocks})", f"half = {banks.choose_halves(self._loans, self._wishes)}"]
        start += [f'{name} = k.buffer("{name}", {size})' for name, size in self._sizes.items()]
        # AKG lays buffers out in the order of their first use.
        order = banks.choose_order(self._sizes, self._clashes)
        start += [f'k.call("NEEDED", {Place(name).pointer("r")})' for name in order]
        # It would start a new buffer where a dying one lies, and an instruction's operands must not overlap.
        end = [
            'with k.on("V"):',
            *(f'    k.call("STILL_NEEDED", {Place(name).pointer("r")})' for name in self._sizes),
        ]
        return [*start, *self._opening, *self._set_up, *self._lines, *end, "return k.ir.get()"]

    def _line(self, text: str) -> None:
        line = Line("    " * self._depth + text)
        line.purpose = self.purpose
        self._lines.append(line)

    @contextmanager
    def _under(self, heading: str) -> Iterator[None]:
        self._line(heading)
        length = len(self._lines)
        self._depth += 1
        yield
        self._depth -= 1
        if len(self._lines) == length:
            self._lines.pop()
