"""Lanes over classes, for wider rows: one pass along each row per round of reductions.

A block is `rows` rows. Each pass leaves a vector of partial results per row; those are reduced together into one
vector with a lane per row, on which the per-row maths runs once for the whole block.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext

import numpy as np
from tvm import tirx

from veritune.lang.class_passes import ClassPass, class_passes, per_class, per_row_operands
from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import Extent
from veritune.targets.cpu import machine
from veritune.targets.cpu.block import ClassStep, LoopingBlock
from veritune.targets.cpu.emitter import Expr, index, spread
from veritune.targets.cpu.maths import Maths
from veritune.targets.cpu.writer import KernelWriter

_FULLY_UNROLLED_VECTORS = 8
_WORTH_AVOIDING = 4  # instructions
_WORTH_PATCHING = 16  # vectors in a row
_KEPT = {"nothing": (), "exp": ("exp",), "all": ("exp", "weighted")}


def emit(kernel: KernelWriter) -> int:
    """Emit the loop over blocks, and return the rows in a block."""
    rows = int(kernel.config["rows"])
    with kernel.loop(kernel.blocks) as block:
        _ClassesBlock(kernel, rows, kernel.let(block * rows)).emit()
    return rows


class _ClassesBlock(LoopingBlock):
    """Within `_each_row`, `row` is the row's number in the block, and `start` the index of its first element."""

    chunk = 2048  # it also fits the L1 cache

    def emit(self) -> None:
        kernel, lanes, self.chains = self.kernel, int(self.config["lanes"]), int(self.config["unroll"])
        self.padded_classes = kernel.classes + -kernel.classes % lanes
        self.statistics = machine.softmax_statistics(kernel.outputs) if self.config["one_pass"] else []
        passes = class_passes(kernel.outputs, [value for pair in self.statistics for value in pair])
        self.plan(passes, lanes, self.count * self.padded_classes)
        for value in topological_order(kernel.outputs.values()) if kernel.overwritten else ():
            if value.op == "labelled":  # read it while it is still there
                self.rows[value]
        for top, total in self.statistics:
            self._one_pass(top, total)
        for number, class_pass in enumerate(passes):
            self._emit_pass(number, class_pass)
        self.write_rows()

    def _skips(self, value: Value) -> bool:
        costly = value.op == "weighted" and machine.cost(value.args[1:]) >= _WORTH_AVOIDING
        return costly and bool(self.config["skip_zeros"])

    def _is_worth_keeping(self, value: Value) -> bool:
        return value.op in _KEPT[str(self.config["keep"])] and machine.cost([value], list(self.kept)) >= _WORTH_AVOIDING

    def _fetch_row(self, value: Value) -> Expr | None:
        return self._labelled(str(value.detail)) if value.op == "labelled" else super()._fetch_row(value)

    def _labelled(self, name: str) -> Expr:
        """Each row's element at its class id. An id that names no class gives 0, and reads inside the row."""
        kernel, one, place = self.kernel, Maths(self.kernel, 1), self.kernel.reserve(self.count)
        for row in self._each_row():
            number = self._class_id("int32")
            is_class = tirx.LT(one.cast(number, "uint32"), one.constant(kernel.classes, "uint32"))
            column = one.cast(one.where(is_class, number, one.constant(0, "int32")), "int64")
            kernel.store(kernel.scratch, row + place, one.where(is_class, kernel.read(name, self.start + column), 0.0))
        return kernel.load(kernel.scratch, place, self.count)

    def _class_id(self, dtype: str = "int64") -> Expr:
        return Maths(self.kernel, 1).cast(
            self.kernel.read(str(self.kernel.class_ids), self.first_row + self.row), dtype
        )

    def _each_row(self) -> Iterator[Expr]:
        count = index(self.count)
        if self.kernel.sums:  # a padded row must add nothing
            count = tirx.Min(count, self.kernel.rows - self.first_row)
        with self.kernel.loop(count) if self.count > 1 else nullcontext(index(0)) as self.row:
            self.start = self.kernel.let((self.first_row + self.row) * self.kernel.classes)
            yield self.row

    def _steps(self, base: Expr, length: int) -> Iterator[ClassStep]:
        vectors, tail = divmod(length, self.lanes)
        rounds = vectors // self.chains if vectors > _FULLY_UNROLLED_VECTORS else 0
        if rounds:
            with self.kernel.loop(rounds) as turn:
                here = self.kernel.let(base + turn * (self.chains * self.lanes))
                yield from (ClassStep(here, chain * self.lanes, chain) for chain in range(self.chains))
        yield from (ClassStep(base, at * self.lanes, at % self.chains) for at in range(rounds * self.chains, vectors))
        if tail:
            yield ClassStep(base, length - self.lanes, vectors % self.chains, self.lanes - tail)

    def _locate(self, step: ClassStep) -> tuple[Expr, Expr]:
        return self.maths.lane_numbers(step.column), self.row * self.padded_classes + step.column + step.repeated

    def _read(self, value: Value, step: ClassStep) -> Expr:
        if self.saved and value.detail == self.kernel.overwritten and (step.repeated or step.holds_label):
            return self.saved["label" if step.holds_label else "last"]
        place = self.start + step.column if value.extent == Extent.FULL else step.column
        return self.kernel.read(str(value.detail), place, self.lanes)

    def _write(self, name: str, step: ClassStep, value: Expr) -> None:
        if name in self.kernel.sums:
            self.kernel.add_to_sum(name, step.column, self._once(value, step))
        else:
            self.kernel.write(name, self.start + step.column, value)

    def _prefetch(self, number: int, step: ClassStep) -> None:
        """While this pass computes, fetch what later passes will touch, and the next block of what has been read."""
        so_far = per_class([root for class_pass in self.passes[: number + 1] for root in class_pass.roots])
        read = {value.detail for value in so_far if value.op == "input"}
        for name in () if self.statistics else self.prefetched:
            self._prefetch_ahead(name, step, self.count * self.kernel.classes if name in read else 0)

    def _prefetch_ahead(self, name: str, step: ClassStep, elements: int) -> None:
        fresh = range(step.offset + step.repeated, step.offset + self.lanes)
        self.kernel.prefetch(name, self.start + step.base + elements, fresh)

    def _emit_pass(self, number: int, class_pass: ClassPass) -> None:
        kernel = self.kernel
        operands = per_row_operands(class_pass.roots, self._stored_before(number))
        spilled = {value: self._spill(self.rows[value]) for value in operands}
        partials = {value: kernel.reserve(self.count * self.lanes) for value in class_pass.reductions}
        # A last pass that only writes long rows takes no notice of the class id, and is patched afterwards.
        writes_only = not class_pass.reductions and kernel.sums.keys().isdisjoint(class_pass.outputs)
        is_long = kernel.classes >= _WORTH_PATCHING * self.lanes
        patches_label = bool(kernel.class_ids) and writes_only and is_long and class_pass is self.passes[-1]
        for row in self._each_row():
            per_row = {value: spread(get(row), self.lanes) for value, get in spilled.items()}
            self.saved = self._save(patches_label) if kernel.overwritten and class_pass.outputs else {}
            for value, total in self._along_classes(number, per_row, unlabelled=patches_label).items():
                kernel.store(kernel.scratch, row * self.lanes + partials[value], total)
            for step in self._labelled_steps() if patches_label else ():
                scope = self._scope(number, step, per_row)
                for name, value in class_pass.outputs.items():
                    self._write(name, step, scope[value])
        for value, place in partials.items():
            self.rows.known[value] = self._across_lanes(value.op, place)

    def _save(self, patches_label: bool) -> dict[str, Expr]:
        """Before a pass overwrites its input, read the vectors that are needed again: the last, and the label's."""
        kernel, lanes = self.kernel, self.lanes
        columns = {"last": index(kernel.classes - lanes)}
        if patches_label:
            vector = tirx.truncdiv(tirx.Max(self._class_id(), index(0)), index(lanes))
            columns["label"] = tirx.Min(vector * lanes, columns["last"])
        return {key: kernel.read(str(kernel.overwritten), self.start + at, lanes) for key, at in columns.items()}

    def _labelled_steps(self) -> Iterator[ClassStep]:
        """Loop over the vectors that depend on the class id: the label's, or all of an ignored row's."""
        kernel, lanes, number = self.kernel, self.lanes, self._class_id()
        vectors, tail = divmod(kernel.classes, lanes)
        is_ignored = tirx.EQ(number, index(kernel.workload.ignore_index or 0))
        in_whole_vector = tirx.And(tirx.GE(number, index(0)), tirx.LT(number, index(vectors * lanes)))
        first = kernel.let(tirx.Select(is_ignored, index(0), tirx.truncdiv(number, index(lanes))))
        count = kernel.let(tirx.Select(is_ignored, index(vectors), tirx.Select(in_whole_vector, index(1), index(0))))
        with kernel.loop(count) as vector:
            yield ClassStep(kernel.let((first + vector) * lanes), holds_label=True)
        if tail:
            yield ClassStep(index(0), kernel.classes - lanes, repeated=lanes - tail)

    def _one_pass(self, top: Value, total: Value) -> None:
        """Find a row's max and its sum of exponentials while reading it from memory once. Each lane has its own max."""
        kernel, maths, lanes, name = self.kernel, self.maths, self.lanes, str(top.args[0].detail)
        tops, totals = kernel.reserve(lanes), kernel.reserve(lanes)
        for _ in self._each_row():
            peak, mass = kernel.let(maths.constant(float(np.finfo(np.float32).min))), kernel.let(maths.identity("sum"))
            for chunk in self._chunks():
                peaks, masses = self._chains(peak), self._chains(maths.identity("sum"))
                for step in self._steps(*chunk):
                    self._accumulate("max", peaks, kernel.read(name, self.start + step.column, lanes), step)
                new_peak = maths.fold("max", peaks)
                for step in self._steps(*chunk):
                    self._prefetch_ahead(name, step, self.chunk)
                    shifted = maths.sub(kernel.read(name, self.start + step.column, lanes), new_peak)
                    self._accumulate("sum", masses, maths.exp_of_negative(shifted), step)
                rescaled = maths.mul(mass, maths.exp_of_negative(maths.sub(peak, new_peak)))
                kernel.assign(mass, maths.fold("sum", [rescaled, *masses]))
                kernel.assign(peak, new_peak)
            kernel.store(kernel.scratch, tops, peak)
            self.rows.known[top] = self._across_lanes("max", tops)
            behind = maths.sub(peak, spread(self.rows.known[top], lanes))
            kernel.store(kernel.scratch, totals, maths.mul(mass, maths.exp_of_negative(behind)))
            found, one = self._across_lanes("sum", totals), self.rows.maths
            # A row of nothing but -inf has no softmax.
            self.rows.known[total] = one.where(one.equal(found, 0.0), math.nan, found)

    def _spill(self, vector: Expr) -> Callable[[Expr], Expr]:
        """Store a value that has a lane per row, and return a way to read one row's."""
        if self.count == 1:
            return lambda _: vector
        kernel, place, dtype = self.kernel, self.kernel.reserve(self.count), str(vector.ty.dtype).partition("x")[0]
        kernel.store(kernel.scratch, place, tirx.reinterpret(self.rows.maths.floats, vector))
        return lambda row: tirx.reinterpret(dtype, kernel.load(kernel.scratch, row + place, 1))

    def _across_lanes(self, reduction: str, place: int) -> Expr:
        """Reduce one vector per row to one lane per row. Each level merges neighbouring lanes of two vectors."""
        kernel, lanes = self.kernel, self.lanes
        vectors = [kernel.load(kernel.scratch, place + row * lanes, lanes) for row in range(self.count)]
        while len(vectors) * lanes > self.count:
            pairs = [vectors[at : at + 2] for at in range(0, len(vectors), 2)]
            length = lanes * len(pairs[0])
            lanes = length // 2
            halves = [[kernel.shuffle(pair, range(first, length, 2)) for first in (0, 1)] for pair in pairs]
            vectors = [Maths(kernel, lanes).combine(reduction, *half) for half in halves]
        return vectors[0]
