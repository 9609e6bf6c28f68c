"""The input sets of one check, with their references. Each is computed once per machine and kept on disk."""

import math
import pickle
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock, Timeout

from veritune.checking import branches
from veritune.checking.adversarial import adversarial_rows
from veritune.checking.domain import Domain
from veritune.checking.expected import Results, per_class_inputs, redraw_unusable, usable_inputs
from veritune.checking.input_file import read_inputs
from veritune.checking.input_set import InputSet
from veritune.checking.interpreter import Interpreter
from veritune.checking.large_batch import held_part, require_bytes
from veritune.checking.rows import Batch, as_batch, has_rows, has_sums, joined, put, row_count, rows_within, take
from veritune.checking.samples import LOGIT_KINDS, Draw
from veritune.checking.tolerance import Tolerance
from veritune.errors import InputError
from veritune.lang.graph import Value
from veritune.lang.operations import Extent
from veritune.lang.text import listing
from veritune.support.files import digest, writing
from veritune.workers.job import shared_scratch
from veritune.workloads.workload import Workload

T = TypeVar("T")
_KEPT_BYTES = 2 * 2**30
_BYTES_PER_ELEMENT, _BYTES_PER_CLASS = 48, 200  # that a check needs
_SMALL_ROW_COUNTS = [1, 67]
# One row; less than a block of each type; fewer than a chip's cores; less than a tile; a last share that overlaps.
_TAIL_ROW_COUNTS = [1, 5, 13, 23, 67, 301]
_FEWEST_POSITIONS = 16  # of an image
# Few rows need more sets: to meet every kind of row at the least, and if they are narrow, many mixtures of kinds.
_LEAST_HARD_ROWS, _ENOUGH_HARD_ROWS, _CHEAP_ELEMENTS, _MOST_HARD_SETS = len(LOGIT_KINDS), 3000, 2**16, 19
_PILOT_ELEMENTS = 2**14
_SAMPLE_ELEMENTS, _SAMPLE_ROWS = 2**13, 384
_BRANCHES, _ADVERSARIAL, _SAMPLE = range(3)  # each has random numbers of its own
_EVERY_FOURTH = 4  # of the rows may be aimed at branches, so that the drawn kinds keep most
_PRIME_STEP, _TURNS = 1009, 2**30
TIMED_SET = "typical"
MANY_ELEMENTS = 2**17  # enough for several threads and tiles, and for an error that few rows show


@dataclass(frozen=True)
class Suite:
    """Makes a check's input sets, and is cheap to send to a worker.

    With `inputs_file`, the user's arrays are the only set. An evaluator gives each candidate its own `domain`.
    `skip_rows` are kinds of rows, from `row_kinds.KINDS`. `any_rows` adds sets of fewer rows than the workload has,
    and `more_rows` lets a small one have a large set. Outside a job, the sets are kept in `scratch`.
    """

    workload: Workload
    seed: int
    domain: Domain = Domain.ANY
    tolerance: Tolerance = field(default_factory=Tolerance)
    inputs_file: Path | None = None
    any_rows: bool = False
    skip_rows: tuple[str, ...] = ()
    more_rows: bool = False
    scratch: Path | None = None

    def __post_init__(self) -> None:
        if self.skip_rows and not self.is_drawn:
            raise InputError("--skip-rows narrows the rows that Veritune draws, and here the inputs are your own")

    @property
    def held(self) -> Workload:
        """The rows that a set has: all of the workload's, unless those are too many to hold."""
        return self.workload if self.inputs_file else held_part(self.workload)

    @property
    def is_drawn(self) -> bool:
        """Whether the inputs are Veritune's to draw."""
        return bool(self.workload.op.arguments) and not self.inputs_file

    def names(self) -> list[str]:
        if self.inputs_file:
            return [self.inputs_file.name]
        kind = "hard" if self.workload.op.arguments else "sample"
        return [*(f"{kind}-{number}" for number in range(self._hard_sets)), TIMED_SET, *self._other_sizes]

    def sets(self, roots: Sequence[Value] = ()) -> Iterator[tuple[str, InputSet]]:
        """Every set with its name. If the kernel's graph has bad rows, a last set has them."""
        for name in self.names():
            yield name, self.load(name)
        if roots and self.is_drawn and (count := row_count(self.workload, bad := self.bad_rows(roots))):
            workload = self.workload.with_rows(count) if self.more_rows else self.held
            yield "bred", self._stored(f"bred {_identity(roots)}", workload, partial(self._fill_around, bad))

    def load(self, name: str) -> InputSet:
        if self.inputs_file:  # the user's arrays stand for every set
            return self._stored("given", self.workload, partial(self._fill, number=0))
        # A time may depend on the data, so all seeds and domains share the set that is timed.
        suite = replace(self, seed=0, domain=Domain.ANY) if name == TIMED_SET else self
        fill = partial(suite._fill, number=self.names().index(name))
        return suite._stored(name, self._other_sizes.get(name, self.held), fill)

    def bad_rows(self, roots: Sequence[Value]) -> Batch:
        """Search for rows on which a graph for this workload uses over half of its allowance. The worst come first."""

        def search() -> Batch:
            interpreter, draw = Interpreter(self.workload, roots), self._pilot(_ADVERSARIAL)
            is_written = interpreter.roots == Interpreter(self.workload).roots  # the hard sets cover its branches
            starts = [] if is_written else branches.aimed_rows(interpreter, draw)
            return adversarial_rows(interpreter, draw, self.tolerance, starts)

        return self.remembered(f"bad rows {_identity(roots)}", search)

    def hard_sample(self) -> Batch:
        """A few hundred hard rows, or as few as hold every kind where rows are wide."""
        workload = self.workload
        rows = rows_within(_SAMPLE_ELEMENTS, workload.classes, _LEAST_HARD_ROWS, _SAMPLE_ROWS)
        if not workload.op.arguments:  # its own sample must do, and a sum over the rows needs all of it
            own = as_batch(workload, workload.op.sample(workload, np.random.default_rng(self.seed)))
            return take(workload, own, slice(rows)) if all(map(has_rows, workload.signature.outputs)) else own
        draw = replace(self._pilot(_SAMPLE), rows=rows, calm=has_sums(workload))
        batch = joined(workload, [draw.inputs(), *self._branch_inputs[0][: rows // _EVERY_FOURTH]])
        redraw_unusable(draw, batch)
        return batch

    def typical_sample(self, rows: int) -> InputSet:
        """Ordinary rows of an op with declared inputs."""
        return InputSet.of_rows(self.workload, usable_inputs(self._pilot(_SAMPLE).typical(rows)), self.tolerance)

    def remembered(self, name: str, work: Callable[[], T]) -> T:
        """Do some work once for all the jobs on this machine."""
        with self._folder(name) as (folder, _, is_new):
            if is_new:
                (folder / "found").write_bytes(pickle.dumps(work()))
            return pickle.loads((folder / "found").read_bytes())

    def _stored(self, name: str, workload: Workload, fill: Callable[[InputSet], None]) -> InputSet:
        with self._folder(name) as (folder, lock, is_new):

            def mapped(file_name: str, shape: tuple[int, ...], dtype: str, grows: bool = False) -> np.ndarray:
                path = folder / file_name
                if is_new:  # written out, since a full disk would otherwise show only as a crash
                    np.zeros(shape, dtype).tofile(path)
                return np.asarray(np.memmap(str(path), dtype, "r+" if is_new or grows else "r")).reshape(shape)

            inputs, outputs = workload.signature.inputs, workload.signature.outputs
            data = InputSet(
                workload,
                self.tolerance,
                [mapped(f"in-{tensor.name}", tensor.shape, tensor.dtype) for tensor in inputs],
                [mapped(f"expected-{tensor.name}", tensor.shape, "float64") for tensor in outputs],
                [mapped(f"allowed-{tensor.name}", tensor.shape, "float32", grows=True) for tensor in outputs],
                mapped("effects", (workload.rows + 1,), "uint8", grows=True),
                lock,
            )
            if is_new:
                fill(data)
            return data

    @property
    def _other_sizes(self) -> dict[str, Workload]:
        """The sets that have another number of rows than the workload."""
        workload, counts, most = self.workload, _SMALL_ROW_COUNTS if self.any_rows else [], self.held.rows
        if workload.any_rows:  # where that is cheap, it is also checked on more rows than it has
            counts, most = _TAIL_ROW_COUNTS, max(most, MANY_ELEMENTS // workload.classes)
        fewest = _FEWEST_POSITIONS if workload.planar else 1
        counts = [rows for rows in counts if fewest <= rows < most] + [self._extra_rows]
        return {f"rows-{rows}": workload.with_rows(rows) for rows in counts if rows}

    @property
    def _extra_rows(self) -> int:
        """The size of the large set, or 0 where the workload's own two hard sets have as many rows."""
        rows = MANY_ELEMENTS // self.workload.classes
        return rows if self.more_rows and self.workload.op.arguments and rows > 2 * self.workload.rows else 0

    @property
    def _hard_sets(self) -> int:
        arguments = self.workload.op.arguments
        cheap = _CHEAP_ELEMENTS // self.workload.classes if arguments else 0
        if self._extra_rows and all(Extent.ROWS in argument.extent for argument in arguments.values()):
            cheap = 0  # the large set has the mixtures, but each set has only one draw of a per-class input
        wanted = max(_LEAST_HARD_ROWS, min(_ENOUGH_HARD_ROWS, cheap))
        return min(max(2, math.ceil(wanted / self.workload.rows)), _MOST_HARD_SETS)

    @cached_property
    def _key(self) -> str:
        status = self.inputs_file and self.inputs_file.stat()
        version = status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return digest(self, self.workload.op.fingerprint(self.workload), version)

    @contextmanager
    def _folder(self, name: str) -> Iterator[tuple[Path, FileLock, bool]]:
        """Hold the folder of a set, or of a finding, and say whether it has yet to be filled."""
        sets = (self.scratch or shared_scratch()) / "sets"
        folder = sets / digest(self._key, name)
        lock = FileLock(folder.with_suffix(".lock"))
        with writing(sets, "checks keep their references there"), lock:
            is_new = not (folder / "complete").exists()
            if is_new:
                if name == "warnings" or math.prod(self.workload.shape) > _CHEAP_ELEMENTS:  # once for many small sets
                    _make_room(sets)
                folder.mkdir(parents=True, exist_ok=True)
            yield folder, lock, is_new
            (folder / "complete").touch()

    def _pilot(self, purpose: int) -> Draw:
        """A draw of a few hard rows, with the per-class inputs of the even sets."""
        rows = rows_within(_PILOT_ELEMENTS, self.workload.classes, fewest=4, most=1024)
        return self._draw([self.seed, purpose, 2], 0, rows=rows, hard=True, turn=self.seed % _TURNS)

    def _draw(self, seeds: list[int], number: int, **settings: Any) -> Draw:
        """A draw for the set of this `number`. Only the odd hard sets have hard per-class inputs."""
        is_hard = number % 2 == 1 and number < self._hard_sets
        rng = np.random.default_rng([self.seed, number if is_hard else 0, 1])
        turn = (number // 2 * self.workload.classes + self.seed) % _TURNS
        per_class = per_class_inputs(Draw(self.workload, rng, 1, is_hard, turn))
        if is_hard and per_class:
            rare_values = self._branch_inputs[1][number // 2 :: self._hard_sets // 2]
            for place, (name, value) in enumerate(rare_values[: self.workload.classes]):
                per_class[name][place] = value
        settings |= {"domain": self.domain, "per_class": per_class, "skipped": self.skip_rows}
        return Draw(self.workload, np.random.default_rng(seeds), **settings)

    @cached_property
    def _branch_inputs(self) -> tuple[list[Batch], list[tuple[str, float]]]:
        """Single rows, and then values of per-class inputs, that cover the written formula's branches."""

        def search() -> tuple[list[Batch], list[tuple[str, float]]]:
            interpreter, draw = Interpreter(self.workload), self._pilot(_BRANCHES)
            rows = branches.aimed_rows(interpreter, draw)
            return rows, branches.per_class_values(interpreter, draw, rows)

        return self.remembered("branches", search)

    def _fill_around(self, bad: Batch, data: InputSet) -> None:
        """Put the bad rows first, as many as fit, and typical ones after them."""
        workload, draw = data.workload, self._pilot(_ADVERSARIAL)
        for rows in data.chunks:
            put(workload, data.batch, rows, usable_inputs(draw.typical(rows.stop - rows.start)))
        put(workload, data.batch, slice(row_count(workload, bad)), take(workload, bad, slice(workload.rows)))
        data.answer()

    def _fill(self, data: InputSet, number: int) -> None:
        workload, rng = data.workload, np.random.default_rng([self.seed, number])
        if self.is_drawn:
            data.answer(self._drawn(data, number))
            return
        given = read_inputs(self.inputs_file, workload) if self.inputs_file else workload.op.sample(workload, rng)
        for array, values in zip(data.inputs, given, strict=True):
            array[...] = values
        data.answer()

    def _drawn(self, data: InputSet, number: int) -> Iterator[Results]:
        """Draw the set's inputs into `data` a few rows at a time, and yield the results of those."""
        workload, calm = data.workload, has_sums(data.workload) and number % 2 == 0
        # An element that overflows shows no fault of its own, so one set has none.
        draw = self._draw([self.seed, number], number, rows=0, hard=number != self._hard_sets, overflows=number > 0)
        aimed_rows = []
        if workload.rows == self._extra_rows:
            aimed_rows = list(self._branch_inputs[0])
        elif number < self._hard_sets and (number % 2 == 0 or not draw.per_class):
            every = 2 if draw.per_class else 1
            aimed_rows = self._branch_inputs[0][number // every :: math.ceil(self._hard_sets / every)]
        # A set of few rows goes on where the last one stopped. For others, a prime step moves every kind along.
        first_turn = self.seed + number * (workload.rows if workload.rows < len(LOGIT_KINDS) else _PRIME_STEP)
        first_place = -number * workload.rows % _EVERY_FOURTH  # they are counted across the sets
        for rows in data.chunks:
            draw = replace(draw, rows=rows.stop - rows.start, turn=(first_turn + rows.start) % _TURNS, calm=calm)
            batch = draw.inputs()
            for row in range(first_place, draw.rows, _EVERY_FOURTH)[: len(aimed_rows)]:
                put(workload, batch, [row], aimed_rows.pop(0) | draw.per_class)
            results = redraw_unusable(draw, batch)
            put(workload, data.batch, rows, batch)
            yield results


def _identity(roots: Sequence[Value]) -> str:
    return digest(listing({str(position): root for position, root in enumerate(roots)}))


def require_memory(workload: Workload) -> None:
    """Refuse a shape whose check cannot fit, before anything is allocated."""
    elements = math.prod(held_part(workload).shape)
    require_bytes(workload, elements * _BYTES_PER_ELEMENT + workload.classes * _BYTES_PER_CLASS)


def _make_room(sets: Path) -> None:
    """Delete the sets that were used longest ago. A check that has one open keeps its mapping."""
    usage = []
    for marker in sets.glob("*/complete"):
        with suppress(OSError):
            size = sum(file.stat().st_size for file in marker.parent.iterdir())
            usage.append((marker.stat().st_mtime, size, marker.parent))
    kept = 0
    for _, size, folder in sorted(usage, reverse=True):
        kept += size
        if kept > _KEPT_BYTES:
            with suppress(Timeout), FileLock(folder.with_suffix(".lock"), timeout=0):
                shutil.rmtree(folder, ignore_errors=True)
