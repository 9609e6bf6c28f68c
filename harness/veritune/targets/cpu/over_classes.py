"""Lanes over classes, for wider rows: one pass along each row per round of reductions.

A block is `rows` rows. Each pass leaves a vector of partial results per row; those are reduced together into one
vector with a lane per row, on which the per-row maths runs once for the whole block.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
from tvm import tirx

from veritune.lang.class_passes import ClassPass, class_passes, per_class, per_row_operands
from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import Extent
from veritune.targets.cpu import machine
from veritune.targets.cpu.block import RowBlock
from veritune.targets.cpu.column_sums import ColumnSums
from veritune.targets.cpu.emitter import Cell, Expr, index, spread
from veritune.targets.cpu.maths import Maths
from veritune.targets.cpu.scope import KernelWriter, Scope, combine, fold, identity

# Sums are gathered chunk by chunk, which bounds their rounding error; a chunk also fits the L1 cache.
_CHUNK_CLASSES = 2048
_FULLY_UNROLLED_VECTORS = 8
_WORTH_AVOIDING = 4  # instructions
_WORTH_PATCHING = 16  # vectors in a row


@dataclass(frozen=True)
class _RowVector:
    """One vector of a row. The last ends with the row, so its first `repeated` lanes have been seen before."""

    base: Expr
    offset: int
    chain: int
    repeated: int = 0
    holds_label: bool = False

    @property
    def column(self) -> Expr:
        return self.base + self.offset


def emit(kernel: KernelWriter, sums: ColumnSums) -> int:
    """Emit the loop over blocks, and return the rows in a block."""
    rows = int(kernel.config["rows"])
    with kernel.emitter.loop(kernel.blocks) as block:
        _ClassesBlock(kernel, sums, rows, kernel.emitter.let(block * rows)).emit()
    return rows


class _ClassesBlock(RowBlock):
    def __init__(self, kernel: KernelWriter, sums: ColumnSums, rows: int, first_row: Expr) -> None:
        super().__init__(kernel, sums, rows, first_row)
        self.lanes, self.chains = int(self.config["lanes"]), int(self.config["unroll"])
        self.maths = Maths(self.emitter, self.lanes)
        self.statistics = machine.softmax_statistics(kernel.outputs) if self.config["one_pass"] else []
        self.passes = class_passes(kernel.outputs, [value for pair in self.statistics for value in pair])
        self.kept = self._plan_keeping()
        self.heaviest = max(self.passes, key=self._steady_cost, default=None)
        self.saved: dict[str, Expr] = {}

    def emit(self) -> None:
        for value in topological_order(self.kernel.outputs.values()) if self.kernel.overwritten else ():
            if value.op == "labelled":  # read it while it is still there
                self.rows[value]
        for top, total in self.statistics:
            self._one_pass(top, total)
        for number, class_pass in enumerate(self.passes):
            self._emit_pass(number, class_pass)
        self.write_rows()

    def _skips(self, value: Value) -> bool:
        costly = value.op == "weighted" and machine.cost(value.args[1:]) >= _WORTH_AVOIDING
        return costly and bool(self.config["skip_zeros"])

    def _always_computed(self, class_pass: ClassPass, free: list[Value]) -> list[Value]:
        skipped = [value for value in per_class(class_pass.roots, free) if self._skips(value)]
        return per_class(class_pass.roots, [*free, *skipped]) + skipped

    def _steady_cost(self, class_pass: ClassPass) -> int:
        earlier = [value for value, (made, _) in self.kept.items() if made < self.passes.index(class_pass)]
        return machine.cost(class_pass.roots, earlier + list(filter(self._skips, per_class(class_pass.roots))))

    def _plan_keeping(self) -> dict[Value, tuple[int, int]]:
        """Choose what a pass stores for later ones: for each value, the pass that makes it and its place."""
        kept: dict[Value, tuple[int, int]] = {}
        made: dict[Value, int] = {}
        for number, class_pass in enumerate(self.passes):
            for value in per_class(class_pass.roots, list(kept)):
                wanted = {"nothing": False, "exp": value.op == "exp", "all": value.op in ("exp", "weighted")}
                costly = machine.cost([value], list(kept)) >= _WORTH_AVOIDING
                if wanted[str(self.config["keep"])] and value in made and costly:
                    kept[value] = made[value], self.kernel.reserve(self.count * self._padded_classes)
            made = dict.fromkeys(self._always_computed(class_pass, list(kept)), number) | made
        return kept

    @property
    def _padded_classes(self) -> int:
        return self.kernel.classes + -self.kernel.classes % self.lanes

    def _fetch_row(self, value: Value) -> Expr | None:
        return self._labelled(str(value.detail)) if value.op == "labelled" else super()._fetch_row(value)

    def _labelled(self, name: str) -> Expr:
        """Each row's element at its class id. An id that names no class gives 0, and reads inside the row."""
        kernel, one, place = self.kernel, Maths(self.emitter, 1), self.kernel.reserve(self.count)
        for row, start in self._each_row():
            number = kernel.read(str(kernel.class_ids), self.first_row + row, one)
            is_class = tirx.LT(one.cast(number, "uint32"), one.constant(kernel.classes, "uint32"))
            column = one.cast(one.where(is_class, number, one.constant(0, "int32")), "int64")
            element = one.where(is_class, kernel.read(name, start + column, one), one.constant(0.0))
            self.emitter.store(kernel.scratch, row + place, 1, element)
        return self.emitter.load(kernel.scratch, place, self.count)

    def _each_row(self) -> Iterator[tuple[Expr, Expr]]:
        """Loop over the block, giving each row's number and the index of its first element."""
        count = index(self.count)
        if self.sums.places:  # a padded row must add nothing
            count = tirx.Min(count, self.kernel.rows - self.first_row)
        with self.emitter.loop(count) if self.count > 1 else nullcontext(index(0)) as row:
            yield row, self.emitter.let((self.first_row + row) * self.kernel.classes)

    def _steps(self, base: Expr, length: int) -> Iterator[_RowVector]:
        """Loop over the vectors of a chunk."""
        vectors, tail = divmod(length, self.lanes)
        rounds = vectors // self.chains if vectors > _FULLY_UNROLLED_VECTORS else 0
        if rounds:
            with self.emitter.loop(rounds) as turn:
                here = self.emitter.let(base + turn * (self.chains * self.lanes))
                yield from (_RowVector(here, chain * self.lanes, chain) for chain in range(self.chains))
        yield from (_RowVector(base, at * self.lanes, at % self.chains) for at in range(rounds * self.chains, vectors))
        if tail:
            yield _RowVector(base, length - self.lanes, vectors % self.chains, self.lanes - tail)

    def _emit_pass(self, number: int, class_pass: ClassPass) -> None:
        kernel, emitter = self.kernel, self.emitter
        stored = {value: place for value, (made, place) in self.kept.items() if made < number}
        to_store = {value: place for value, (made, place) in self.kept.items() if made == number}
        per_row = per_row_operands(class_pass.roots, list(stored))
        spilled = {value: self._spill(self.rows[value]) for value in per_row}
        partials = {value: kernel.reserve(self.count * self.lanes) for value in class_pass.reductions}
        patches_label = bool(kernel.class_ids and class_pass.outputs) and self._can_patch_label(class_pass)
        for row, start in self._each_row():
            shared = {value: spread(get(row), self.lanes) for value, get in spilled.items()}
            totals = {value: emitter.cell(identity(self.maths, value)) for value in class_pass.reductions}
            self.saved = self._save(row, start, patches_label) if kernel.overwritten and class_pass.outputs else {}
            for chunk in self._chunks(_CHUNK_CLASSES):
                chains = {value: self._chains(identity(self.maths, value)) for value in class_pass.reductions}
                for step in self._steps(*chunk):
                    scope, slot = self._scope(row, start, step, stored, shared)
                    scope.unlabelled = patches_label
                    if class_pass is self.heaviest and not self.statistics:
                        self._prefetch(start, step, self.passes[: number + 1])
                    for value, place in to_store.items():
                        emitter.store(kernel.scratch, slot + place, self.lanes, scope[value])
                    for value in class_pass.reductions:
                        self._accumulate(value, chains[value][step.chain], scope[value.args[0]], step)
                    for name, value in class_pass.outputs.items():
                        if name in self.sums.places:
                            self.sums.add(name, step.column, self.maths, self._once(scope[value], step))
                        else:
                            kernel.write(name, start + step.column, self.maths, scope[value])
                for value, total in totals.items():
                    total.set(fold(self.maths, value, [cell.get() for cell in (*chains[value], total)]))
            if patches_label:
                self._patch_label(class_pass, row, start, stored, shared)
            for value, total in totals.items():
                emitter.store(kernel.scratch, row * self.lanes + partials[value], self.lanes, total.get())
        for value, place in partials.items():
            self.rows.known[value] = self._across_lanes(value, place)

    def _scope(
        self, row: Expr, start: Expr, step: _RowVector, stored: dict[Value, int], shared: dict[Value, Expr]
    ) -> tuple[Scope, Expr]:
        """Return the values at one step, and its slot among those that are kept."""
        slot = row * self._padded_classes + step.column + step.repeated
        fetch, numbers = partial(self._fetch, start, step, slot, stored), self.maths.lane_numbers(step.column)
        return Scope(self.kernel, self.maths, fetch, numbers, self._skips, dict(shared)), slot

    def _save(self, row: Expr, start: Expr, patches_label: bool) -> dict[str, Expr]:
        """Before a pass overwrites its input, read the vectors that are needed again: the last, and the label's."""
        kernel, lanes, one = self.kernel, self.lanes, Maths(self.emitter, 1)
        last = index(kernel.classes - lanes)
        columns = {"last": last}
        if patches_label:
            number = one.cast(kernel.read(str(kernel.class_ids), self.first_row + row, one), "int64")
            columns["label"] = tirx.Min(tirx.truncdiv(tirx.Max(number, index(0)), index(lanes)) * lanes, last)
        return {key: kernel.read(str(kernel.overwritten), start + at, self.maths) for key, at in columns.items()}

    def _can_patch_label(self, class_pass: ClassPass) -> bool:
        """Whether a pass only writes outputs, and is long enough to leave the class id to `_patch_label`."""
        writes_only = not class_pass.reductions and self.sums.places.keys().isdisjoint(class_pass.outputs)
        return writes_only and class_pass is self.passes[-1] and self.kernel.classes >= _WORTH_PATCHING * self.lanes

    def _patch_label(
        self, class_pass: ClassPass, row: Expr, start: Expr, stored: dict[Value, int], shared: dict[Value, Expr]
    ) -> None:
        """After a pass that took no notice of the class id, write again the vectors that depend on it."""
        kernel, emitter, lanes = self.kernel, self.emitter, self.lanes

        def write(step: _RowVector) -> None:
            scope, _ = self._scope(row, start, step, stored, shared)
            for name, value in class_pass.outputs.items():
                kernel.write(name, start + step.column, self.maths, scope[value])

        one, (vectors, tail) = Maths(emitter, 1), divmod(kernel.classes, lanes)
        number = one.cast(kernel.read(str(kernel.class_ids), self.first_row + row, one), "int64")
        is_ignored = tirx.EQ(number, index(kernel.workload.ignore_index or 0))
        in_whole_vector = tirx.And(tirx.GE(number, index(0)), tirx.LT(number, index(vectors * lanes)))
        first = emitter.let(tirx.Select(is_ignored, index(0), tirx.truncdiv(number, index(lanes))))
        count = emitter.let(tirx.Select(is_ignored, index(vectors), tirx.Select(in_whole_vector, index(1), index(0))))
        with emitter.loop(count) as vector:
            write(_RowVector(emitter.let((first + vector) * lanes), 0, 0, holds_label=True))
        if tail:
            write(_RowVector(index(0), kernel.classes - lanes, 0, lanes - tail))

    def _one_pass(self, top: Value, total: Value) -> None:
        """Find a row's max and its sum of exponentials while reading it from memory once. Each lane has its own max."""
        kernel, maths, name = self.kernel, self.maths, str(top.args[0].detail)
        tops, totals = kernel.reserve(self.lanes), kernel.reserve(self.lanes)
        lowest = maths.constant(float(np.finfo(np.float32).min))
        for _, start in self._each_row():
            peak, mass = self.emitter.cell(lowest), self.emitter.cell(identity(self.maths, total))
            for chunk in self._chunks(_CHUNK_CLASSES):
                peaks, masses = self._chains(peak.get()), self._chains(identity(self.maths, total))
                for step in self._steps(*chunk):
                    self._accumulate(top, peaks[step.chain], kernel.read(name, start + step.column, maths), step)
                new_peak = fold(maths, top, [cell.get() for cell in peaks])
                for step in self._steps(*chunk):
                    if self.config["prefetch"] != "none":
                        kernel.prefetch(name, start + step.base + _CHUNK_CLASSES, self._covered(step))
                    term = maths.exp_of_negative(maths.sub(kernel.read(name, start + step.column, maths), new_peak))
                    self._accumulate(total, masses[step.chain], term, step)
                rescaled = maths.mul(mass.get(), maths.exp_of_negative(maths.sub(peak.get(), new_peak)))
                mass.set(fold(maths, total, [rescaled, *(cell.get() for cell in masses)]))
                peak.set(new_peak)
            self.emitter.store(kernel.scratch, tops, self.lanes, peak.get())
            self.rows.known[top] = self._across_lanes(top, tops)
            behind = maths.sub(peak.get(), spread(self.rows.known[top], self.lanes))
            self.emitter.store(kernel.scratch, totals, self.lanes, maths.mul(mass.get(), maths.exp_of_negative(behind)))
            found, one = self._across_lanes(total, totals), self.rows.maths
            # A row of nothing but -inf has no softmax.
            self.rows.known[total] = one.where(one.equal(found, one.constant(0.0)), one.constant(math.nan), found)

    def _fetch(self, start: Expr, step: _RowVector, slot: Expr, stored: dict[Value, int], value: Value) -> Expr | None:
        if value in stored:
            return self.emitter.load(self.kernel.scratch, slot + stored[value], self.lanes)
        assert value.extent != Extent.ROWS, "per-row values are worked out before the pass"
        if value.op != "input":
            return None
        if self.saved and value.detail == self.kernel.overwritten and (step.repeated or step.holds_label):
            return self.saved["label" if step.holds_label else "last"]
        place = start + step.column if value.extent == Extent.FULL else step.column
        return self.kernel.read(str(value.detail), place, self.maths)

    def _prefetch(self, start: Expr, step: _RowVector, so_far: list[ClassPass]) -> None:
        """While this pass computes, fetch what later passes will touch, and the next block of what has been read."""
        read = {value.detail for class_pass in so_far for value in per_class(class_pass.roots) if value.op == "input"}
        for name in self._prefetched():
            ahead = self.count * self.kernel.classes if name in read else 0
            self.kernel.prefetch(name, start + step.base + ahead, self._covered(step))

    def _covered(self, step: _RowVector) -> range:
        return range(step.offset + step.repeated, step.offset + self.lanes)

    def _chains(self, initial: Expr) -> list[Cell]:
        return [self.emitter.cell(initial) for _ in range(self.chains)]

    def _accumulate(self, reduction: Value, cell: Cell, term: Expr, step: _RowVector) -> None:
        term = self._once(term, step) if reduction.op == "sum" else term
        cell.set(combine(self.maths, reduction, cell.get(), term))

    def _once(self, term: Expr, step: _RowVector) -> Expr:
        """Keep out of a sum the lanes that it has had already."""
        if not step.repeated:
            return term
        fresh = tirx.GE(self.maths.lane_numbers(0), self.maths.constant(step.repeated, "int32"))
        return self.maths.where(fresh, term, self.maths.constant(-0.0))

    def _spill(self, vector: Expr) -> Callable[[Expr], Expr]:
        """Store a value that has a lane per row, and return a way to read one row's."""
        if self.count == 1:
            return lambda _: vector
        place, dtype = self.kernel.reserve(self.count), str(vector.ty.dtype).partition("x")[0]
        self.emitter.store(self.kernel.scratch, place, self.count, tirx.reinterpret(self.rows.maths.floats, vector))
        return lambda row: tirx.reinterpret(dtype, self.emitter.load(self.kernel.scratch, row + place, 1))

    def _across_lanes(self, reduction: Value, place: int) -> Expr:
        """Reduce one vector per row to one lane per row. Each level merges neighbouring lanes of two vectors."""
        lanes = self.lanes
        vectors = [self.emitter.load(self.kernel.scratch, place + row * lanes, lanes) for row in range(self.count)]
        while len(vectors) * lanes > self.count:
            pairs = [vectors[at : at + 2] for at in range(0, len(vectors), 2)]
            length = lanes * len(pairs[0])
            lanes = length // 2
            halves = [[self.emitter.shuffle(pair, range(first, length, 2)) for first in (0, 1)] for pair in pairs]
            vectors = [combine(Maths(self.emitter, lanes), reduction, *half) for half in halves]
        return vectors[0]
