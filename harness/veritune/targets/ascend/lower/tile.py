"""Evaluate a graph of instructions on one tile. A layout says how the tile's values lie in UB."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from veritune.lang.graph import Value
from veritune.lang.operations import Extent
from veritune.targets.ascend.kernel.numbers import Number, most
from veritune.targets.ascend.kernel.records import REPEAT, Address
from veritune.targets.ascend.lower import constants, vector
from veritune.targets.ascend.lower.order import in_order
from veritune.targets.ascend.lower.vector import RepeatGrid, View
from veritune.targets.ascend.lower.writer import RecordWriter

COMBINES = {"sum": "vadd", "max": "vmax"}
_RUN = 8  # repeats
# Takes a finished value, and whether its buffer is now the taker's to change.
Sink = Callable[[Address, bool], None]


class VectorTile(ABC):
    """A full value covers `grid`: groups of rows by steps along the classes, with a repeat at each point."""

    def __init__(self, code: RecordWriter, grid: RepeatGrid) -> None:
        self.code, self.grid = code, grid
        self.landed: set[Value] = set()  # inputs that are read where they were loaded, and must stay as they are
        self.halves: dict[Value, Address] = {}  # inputs that are also at hand in float16, for their maximum

    @abstractmethod
    def elements(self, extent: Extent) -> Number:
        """The float32 values that a buffer of this extent holds."""

    @abstractmethod
    def view(self, place: Address, extent: Extent) -> View:
        """A value of any extent, as an operand over the whole grid."""

    @abstractmethod
    def special(self, value: Value, operands: list[Address]) -> Address | None:
        """Compute what depends on the layout, such as an input or a reduction. None for a plain instruction."""

    def operands(self, value: Value) -> Sequence[Value]:
        return value.args

    def is_padded(self, extent: Extent) -> bool:
        """Whether an instruction may leave some lanes of such a value's last repeat, or between its rows, unwritten."""
        return False

    def allocate(self, extent: Extent, name: str = "value") -> Address:
        return self.code.allocate(name, 4 * self.elements(extent), zeroed=self.is_padded(extent))

    def apply(
        self, name: str, extent: Extent, to: Address, *sources: tuple[Address, Extent], scalar: float | None = None
    ) -> None:
        """One instruction over a value of `extent`. Its sources are broadcast to that."""
        if name == "vconv_s322f32":
            sources = tuple((place.typed("int32"), own) for place, own in sources)
        elif name.startswith("vconv"):
            to = to.typed("int32")
        operands = [(to, extent), *sources]
        if all(own in (extent, Extent.SCALAR) for _, own in operands):
            grid = vector.repeats(self.elements(extent))
            views = [vector.dense(place) if own else View(place, (0,)) for place, own in operands]
        else:
            grid = self.grid
            views = [self.view(place, own) if own else View(place, (0, 0)) for place, own in operands]
        vector.issue(self.code, name, grid, *views, scalar=scalar)

    def has_long_runs(self, extent: Extent) -> bool:
        [repeats] = vector.repeats(self.elements(extent))
        return repeats % _RUN == 0 and most(repeats) >= 4 * _RUN

    def bound(self, name: str, extent: Extent, to: Address, source: Address, number: float) -> None:
        """One repeat of the number would share banks with every second one of `source`. A run of them need not."""
        [repeats], run = vector.repeats(self.elements(extent)), (_RUN * REPEAT, REPEAT)
        numbers = View(constants.filled_with(self.code, number, _RUN), (0, REPEAT))
        vector.issue(self.code, name, (repeats // _RUN, _RUN), View(to, run), View(source, run), numbers, along=1)

    def evaluate(self, sinks: Sequence[tuple[Value, Sink]], known: Mapping[Value, Address]) -> None:
        """Compute each value and hand it to its sink. What is `known` is read, and left as it is."""
        _Evaluation(self, known).run(sinks)

    def keep(self, values: Sequence[Value], known: Mapping[Value, Address]) -> dict[Value, Address]:
        """Compute the values that are not known yet, and return where they lie."""
        evaluation = _Evaluation(self, known)
        wanted = [value for value in dict.fromkeys(values) if value not in known]
        evaluation.run([], wanted)
        return {value: evaluation.places[value] for value in wanted}


class _Evaluation:
    def __init__(self, tile: VectorTile, known: Mapping[Value, Address]) -> None:
        self.tile, self.known, self.places = tile, known, dict(known)
        self.uses: Counter[Value] = Counter()  # those that are still to come
        self.all_uses: Counter[Value] = Counter()

    def run(self, sinks: Sequence[tuple[Value, Sink]], kept: Sequence[Value] = ()) -> None:
        roots = [*(value for value, _ in sinks), *kept]
        order = in_order(roots, self._operands)
        self.uses.update([*roots, *(operand for value in order for operand in self._operands(value))])
        self.all_uses = self.uses.copy()
        for value in order:
            if value not in self.known:
                code, usual = self.tile.code, self.tile.code.origin
                code.origin = f"reading {value.detail}" if value.op == "input" else value.origin or usual
                self.places[value] = self._compute(value)
                code.origin = usual
            for sink in (sink for root, sink in sinks if root is value):
                sink(self.places[value], self._dies(value))
                self.uses[value] -= 1

    def _operands(self, value: Value) -> Sequence[Value]:
        return () if value in self.known else self.tile.operands(value)

    def _dies(self, value: Value, uses: int = 1) -> bool:
        """Whether these are a value's last uses, and its buffer may then be overwritten."""
        is_shared = value in self.known or value in self.tile.landed or value.op in ("constant", "number", "pick")
        return self.uses[value] == uses and not is_shared

    def _compute(self, value: Value) -> Address:
        if value.op == "constant":
            return constants.filled_with(self.tile.code, value.number)
        if value.op == "number":
            name, _, dtype = str(value.detail).rpartition(" ")
            return constants.given(self.tile.code, Address(name, dtype))
        operands = self._operands(value)
        place = self.tile.special(value, [self.places[operand] for operand in operands])
        if place is None:
            place = self._instruction(value, operands)
        if value.op != "pick":  # which lies in its row's buffer, so that one is never overwritten
            self.uses.subtract(operands)
        return place

    def _instruction(self, value: Value, operands: Sequence[Value]) -> Address:
        tile, extent = self.tile, value.extent
        sources = [(self.places[operand], operand.extent) for operand in operands]
        spare = [at for at, x in enumerate(operands) if x.extent == extent and self._dies(x, operands.count(x))]
        scalar = None if value.detail is None else value.number
        if value.op in ("fma", "vaxpy"):
            return self._fused(value, sources, [at for at in spare if operands.count(operands[at]) == 1], scalar)
        if extent != Extent.FULL and tile.code.order != "written":
            # Overwriting an operand takes a barrier after its other readers, which costs more than a small buffer.
            spare = [at for at in spare if self.all_uses[operands[at]] == operands.count(operands[at])]
        is_in_place = spare and not value.op.startswith("vconv")
        to = sources[spare[0]][0] if is_in_place else tile.allocate(extent, value.op.removeprefix("v"))
        if value.op == "spread":
            tile.apply("vor", extent, to, *sources, *sources)
        elif value.op in ("vmax", "vmin") and operands[1].op == "constant" and tile.has_long_runs(extent):
            tile.bound(value.op, extent, to, sources[0][0], operands[1].number)
        else:
            tile.apply(value.op, extent, to, *sources, scalar=scalar)
        return to

    def _fused(
        self, value: Value, sources: list[tuple[Address, Extent]], spare: list[int], scalar: float | None
    ) -> Address:
        """A fused instruction updates one of its operands. If all are still needed, it takes two instructions."""
        tile, extent = self.tile, value.extent
        *factors, addend = sources
        if len(factors) in spare:
            tile.apply("vmla" if value.op == "fma" else "vaxpy", extent, addend[0], *factors, scalar=scalar)
            return addend[0]
        if spare and value.op == "fma":
            to = factors[spare[0]][0]
            tile.apply("vmadd", extent, to, factors[1 - spare[0]], addend)
            return to
        to = factors[0][0] if spare else tile.allocate(extent, value.op.removeprefix("v"))
        tile.apply("vmul" if value.op == "fma" else "vmuls", extent, to, *factors, scalar=scalar)
        tile.apply("vadd", extent, to, (to, extent), addend)
        return to
