"""Rewrite parts of a row into whole rows and per-row values, which is all that a lowering knows.

A narrow part becomes one per-row value for each of its classes. A wide one stays where it is in its row, and whatever
is computed at the other classes is masked away. Wide parts that must change places become per-row values too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from veritune.lang.functions import column_sum, equal, floor, maximum, row_max, row_sum, where, with_slope
from veritune.lang.graph import CLASS_NUMBERS, Value, as_value, node, placed, places, topological_order
from veritune.lang.operations import NUMBER, Extent
from veritune.lang.tracing import made_from

_NARROW = 8


@dataclass(frozen=True)
class _InPlace:
    row: Value
    classes: range


_Part = _InPlace | list[Value]


def without_parts(roots: Sequence[Value], classes: int) -> list[Value]:
    flattener = _Flattener(classes)
    for value in topological_order(roots):
        with made_from(value.origin):
            flattener.add(value)
    return [flattener.whole[root] for root in roots]


class _Flattener:
    def __init__(self, classes: int) -> None:
        self.everywhere = range(classes)
        self.whole: dict[Value, Value] = {}
        self.parts: dict[Value, _Part] = {}

    def add(self, value: Value) -> None:
        if value.op == "part":
            self._keep(value, [self._sliced(self._part(value.args[0]), places(value))])
        elif value.op == "concat":
            self._keep(value, list(map(self._part, value.args)))
        elif value.op == "part_index":
            self.parts[value] = [as_value(number) for number in range(value.width or 0)]
        elif value.width is not None:
            self.parts[value] = self._elementwise(value)
        elif value.args and value.args[0].width is not None:
            self.whole[value] = self._reduced(value, self.parts[value.args[0]])
        else:
            self.whole[value] = value.with_args([self.whole[arg] for arg in value.args])

    def _part(self, value: Value) -> _Part:
        if Extent.CLASSES not in value.extent:
            return [self.whole[value]]
        return self.parts[value] if value in self.parts else _InPlace(self.whole[value], self.everywhere)

    def _keep(self, value: Value, pieces: list[_Part]) -> None:
        if value.width is None:
            self.whole[value] = self._row(pieces, value.extent)
        else:
            self.parts[value] = pieces[0] if len(pieces) == 1 else [x for piece in pieces for x in _columns(piece)]

    def _sliced(self, part: _Part, chosen: Sequence[int]) -> _Part:
        if isinstance(part, list):
            return [part[at] for at in chosen]
        classes = [part.classes[at] for at in chosen]
        if len(classes) <= _NARROW or classes[1] < classes[0]:
            return [_pick(part.row, at) for at in classes]
        return _InPlace(part.row, range(classes[0], classes[-1] + 1, classes[1] - classes[0]))

    def _elementwise(self, value: Value) -> _Part:
        parts = {arg: self.parts[arg] for arg in value.args if arg.width is not None}
        first = next(iter(parts.values()))
        if value.op == "column_sum":
            part = first if isinstance(first, _InPlace) else _InPlace(placed(dict(enumerate(first))), range(len(first)))
            return _InPlace(column_sum(self._only(part, 0.0)), part.classes)
        if value.op == "shifted":
            if isinstance(first, _InPlace):
                return _InPlace(node("shifted", self._only(first, -math.inf)), first.classes)
            top = node("frozen", reduce(maximum, first))
            return [column - top for column in first]
        spans = {getattr(part, "classes", None) for arg, part in parts.items() if arg.op != "part_index"}
        if len(spans) == 1 and (classes := spans.pop()):
            return _InPlace(value.with_args([self._at(arg, classes) for arg in value.args]), classes)
        columns = {arg: _columns(part) for arg, part in parts.items()}
        return [
            value.with_args([columns[arg][at] if arg in columns else self.whole[arg] for arg in value.args])
            for at in range(value.width or 0)
        ]

    def _at(self, value: Value, classes: range) -> Value:
        """An operand of what is computed in place. The mask keeps the other classes out of its gradient."""
        if value.op == "part_index":
            return (CLASS_NUMBERS - classes.start) / classes.step
        part = self.parts.get(value)
        if isinstance(part, _InPlace) and value.op not in ("part", "concat"):
            return part.row
        source = part.row if isinstance(part, _InPlace) else self.whole[value]
        is_number = source.op != "constant" and source.type == NUMBER
        return self._only(_InPlace(source, classes), 1.0) if is_number else source

    def _reduced(self, value: Value, part: _Part) -> Value:
        if value.op == "pick":
            return _columns(self._sliced(part, [int(value.number)]))[0]
        is_sum = value.op in ("sum", "class_sum")
        if isinstance(part, _InPlace):
            return row_sum(self._only(part, 0.0)) if is_sum else row_max(self._only(part, -math.inf))
        if is_sum:
            return sum(part[1:], part[0])
        top = reduce(maximum, part)
        ties = [where(equal(column, top), 1.0, 0.0) for column in part]
        at_ties = [where(equal(column, top), column, 0.0) for column in part]
        return with_slope(top, sum(at_ties[1:], at_ties[0]), 1 / sum(ties[1:], ties[0]))

    def _row(self, pieces: list[_Part], extent: Extent) -> Value:
        staying, moved, start = [], dict[int, Value](), 0
        for piece in pieces:
            length = len(piece.classes if isinstance(piece, _InPlace) else piece)
            if isinstance(piece, _InPlace) and piece.classes == range(start, start + length):
                staying.append(self._only(piece, 0.0))
            else:
                moved |= dict(enumerate(_columns(piece), start))
            start += length
        if extent == Extent.CLASSES:
            staying += [where(equal(CLASS_NUMBERS, at), column, 0.0) for at, column in moved.items()]
        elif moved:
            staying.append(placed(moved))
        return sum(staying[1:], staying[0])

    def _only(self, part: _InPlace, elsewhere: float) -> Value:
        start, stop, step = part.classes.start, part.classes.stop, part.classes.step
        tests = [start <= CLASS_NUMBERS] * (start > 0) + [stop > CLASS_NUMBERS] * (stop < self.everywhere.stop)
        if step > 1:
            tests.append(equal(floor((CLASS_NUMBERS - start + 0.5) / step) * step, CLASS_NUMBERS - start))
        return where(reduce(Value.__and__, tests), part.row, elsewhere) if tests else part.row


def _columns(part: _Part) -> list[Value]:
    return part if isinstance(part, list) else [_pick(part.row, at) for at in part.classes]


def _pick(row: Value, at: int) -> Value:
    if row.type != NUMBER:
        return row.with_args([_pick(arg, at) for arg in row.args])
    return node("pick", row, detail=float(at))
