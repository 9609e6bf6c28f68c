"""Row reductions that run along a row's chunks. Each lane keeps a result of its own, and they are joined at the end."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from veritune.lang.graph import Value, instruction, leaf, node, rewrite
from veritune.lang.operations import Extent
from veritune.targets.ascend.kernel.records import LANES, Address
from veritune.targets.ascend.lower import vector
from veritune.targets.ascend.lower.strip import Strip
from veritune.targets.ascend.lower.tile import Sink


def in_one_pass(outputs: dict[str, Value]) -> dict[str, Value]:
    """Mark each `sum(exp(x - max(x)))` as `sum(rescaled(x))`, which the walk that finds the maximum can give too."""

    def rule(value: Value) -> Value:
        match value:
            case Value("sum", (Value("vexp", (Value("vsub", (x, Value("max", (same,)))),)),)) if x is same:
                return node("sum", instruction("rescaled", x))
        return value

    return dict(zip(outputs, rewrite(list(outputs.values()), rule), strict=True))


def with_maxima(reductions: Sequence[Value]) -> list[Value]:
    """The reductions, with the maximum that each rescaled sum is relative to."""
    maxima = [top for reduction in reductions if (top := _maximum_of(reduction)) is not None]
    return list(dict.fromkeys([*reductions, *maxima]))


def join(reduction: Value, lanes_of: Callable[[Value], Value]) -> Value:
    """The reduction's result, from the full value that holds each reduction's lanes."""
    lanes, top = lanes_of(reduction), _maximum_of(reduction)
    if top is not None:
        behind = instruction("vsub", lanes_of(top), join(top, lanes_of))
        lanes = instruction("vmul", lanes, instruction("vexp", behind))
    return node(reduction.op, lanes)


def _maximum_of(reduction: Value) -> Value | None:
    terms = reduction.args[0]
    return node("max", terms.args[0]) if terms.op == "rescaled" else None


class Totals:
    """`tile` has the rows, and one repeat of classes."""

    def __init__(self, tile: Strip, reductions: Sequence[Value]) -> None:
        self._tile = tile
        self.lanes = {reduction: tile.allocate_lanes() for reduction in with_maxima(reductions)}
        self._rescaled = {top: reduction for reduction in reductions if (top := _maximum_of(reduction)) is not None}
        self._fill("max", -math.inf)
        self.clear_sums()

    def clear_sums(self) -> None:
        self._fill("sum", 0.0)

    def sinks(self, chunk: Strip) -> list[tuple[Value, Sink]]:
        """What takes in each reduction's terms. A rescaled sum is fed along with its maximum."""
        return [
            (reduction.args[0], partial(self._take, chunk, reduction))
            for reduction in self.lanes
            if reduction not in self._rescaled.values()
        ]

    def joined(self) -> dict[Value, Address]:
        leaves = {reduction: leaf("lanes", str(number), Extent.FULL) for number, reduction in enumerate(self.lanes)}
        results = {reduction: join(reduction, leaves.__getitem__) for reduction in self.lanes}
        places = self._tile.keep(list(results.values()), {leaves[key]: place for key, place in self.lanes.items()})
        return {reduction: places[result] for reduction, result in results.items()}

    def _fill(self, op: str, number: float) -> None:
        for reduction, lanes in self.lanes.items():
            if reduction.op == op:
                vector.fill(self._tile.code, lanes, self._tile.rows * LANES, number)

    def _take(self, chunk: Strip, reduction: Value, terms: Address, owned: bool) -> None:
        code, usual = chunk.code, chunk.code.origin
        code.origin = reduction.origin or usual
        (self._rescale if reduction in self._rescaled else self._add)(chunk, reduction, terms, owned)
        code.origin = usual

    def _add(self, chunk: Strip, reduction: Value, terms: Address, owned: bool) -> None:
        """A chunk is summed apart from the total, which bounds the rounding error of a long sum."""
        own = chunk.allocate_lanes()
        chunk.reduce_to_lanes(reduction, own, terms)
        self._update("vadd" if reduction.op == "sum" else "vmax", self.lanes[reduction], self.lanes[reduction], own)

    def _rescale(self, chunk: Strip, top: Value, x: Address, owned: bool) -> None:
        code, peak, mass = chunk.code, self.lanes[top], self.lanes[self._rescaled[top]]
        fall, own, terms = chunk.allocate_lanes(), chunk.allocate_lanes(), x if owned else chunk.allocate(Extent.FULL)
        vector.convert(code, fall, peak, chunk.rows * LANES)
        chunk.accumulate("max", peak, x, False, top.args[0])
        # Each step on the lanes sits beside one on the chunk, so that the two share a barrier.
        views = chunk.view(terms, Extent.FULL), chunk.view(x, Extent.FULL), chunk.lanes_view(peak)
        vector.issue(code, "vsub", chunk.grid, *views)
        self._update("vsub", fall, fall, peak)
        chunk.apply("vexp", Extent.FULL, terms, (terms, Extent.FULL))
        self._update("vexp", fall, fall)
        chunk.accumulate("sum", own, terms, fresh=True)
        self._update("vmadd", mass, fall, own)

    def _update(self, name: str, *places: Address) -> None:
        vector.issue(self._tile.code, name, (self._tile.rows,), *map(vector.dense, places))
