"""The input sets of one check, with their references. Each is computed once per machine and kept on disk."""

import math
import os
import pickle
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import psutil
from filelock import FileLock, Timeout

from veritune.checking.branches import BranchSearch
from veritune.checking.domain import Domain
from veritune.checking.edges import edge_rows
from veritune.checking.fitting import Results, fit, per_class_inputs
from veritune.checking.hunt import Hunt
from veritune.checking.input_file import read_inputs
from veritune.checking.input_set import InputSet
from veritune.checking.interpreter import Interpreter
from veritune.checking.rows import Batch, as_batch, has_rows, has_sums, joined, put, row_count, take
from veritune.checking.samples import LOGIT_KINDS, Draw
from veritune.checking.survey import Survey, survey_of_draws, survey_of_inputs
from veritune.checking.tolerance import Tolerance
from veritune.errors import InputError
from veritune.lang.graph import Value
from veritune.lang.operations import Extent
from veritune.lang.text import listing
from veritune.support.files import digest, writing
from veritune.workers.job import SCRATCH_VARIABLE, shared_scratch
from veritune.workloads.workload import Workload

T = TypeVar("T")
_KEPT_BYTES = 2 * 2**30
_SMALL_ROW_COUNTS = (1, 67)
# One row; less than a block of each type; fewer than a chip's cores; less than a tile; a last share that overlaps.
_TAIL_ROW_COUNTS = (1, 5, 13, 23, 67, 301)
# Few rows need more sets: to meet every kind of row at the least, and if they are narrow, many mixtures of kinds.
_LEAST_HARD_ROWS, _ENOUGH_HARD_ROWS, _CHEAP_ELEMENTS, _MOST_HARD_SETS = len(LOGIT_KINDS), 3000, 2**16, 19
_PILOT_ELEMENTS = 2**14
_SAMPLE_ELEMENTS, _SAMPLE_ROWS = 2**13, 384
_SURVEY, _HUNT, _SAMPLE = range(3)  # each has random numbers of its own
TIMED_SET = "typical"
MANY_ELEMENTS = 2**17  # enough for several threads and tiles, and for an error that few rows show


@dataclass(frozen=True)
class Suite:
    """A recipe that is cheap to send to a worker. With `inputs_file`, the user's arrays are the only set.

    An evaluator gives each candidate its own `domain`. `skip_rows` are kinds of rows, from `traits.KINDS`.
    `any_rows` adds sets of fewer rows than the workload has, and `more_rows` lets a small one have a large set.
    """

    workload: Workload
    seed: int
    domain: Domain = Domain.ANY
    tolerance: Tolerance = field(default_factory=Tolerance)
    inputs_file: Path | None = None
    any_rows: bool = False
    skip_rows: tuple[str, ...] = ()
    more_rows: bool = False

    def __post_init__(self) -> None:
        if self.skip_rows and (self.inputs_file or not self.workload.op.arguments):
            raise InputError("--skip-rows narrows the rows that Veritune draws, and here the inputs are your own")

    def names(self) -> list[str]:
        if self.inputs_file:
            return [self.inputs_file.name]
        counts: tuple[int, ...] = (
            _TAIL_ROW_COUNTS if self.workload.any_rows else _SMALL_ROW_COUNTS if self.any_rows else ()
        )
        counts = counts[3:] if self.workload.planar else counts  # an image has at least 16 positions
        others = [f"rows-{rows}" for rows in counts if rows < max(self.workload.rows, self._cheap_rows)]
        others += [f"rows-{self._extra_rows}"] if self._extra_rows else []
        kind = "hard" if self.workload.op.arguments else "sample"
        return [*(f"{kind}-{number}" for number in range(self._hard_sets)), TIMED_SET, *others]

    def sets(self, roots: Sequence[Value] = ()) -> Iterator[tuple[str, InputSet]]:
        """Every set with its name. If the kernel's graph has bad rows, a last set has them."""
        for name in self.names():
            yield name, self.load(name)
        is_drawn = self.workload.op.arguments and not self.inputs_file
        if roots and is_drawn and (count := row_count(self.workload, bad := self.bad_rows(roots))):
            workload = self.workload.with_rows(count) if self.more_rows else self.workload
            yield "bred", self._stored(f"bred {_identity(roots)}", workload, partial(self._fill_around, bad))

    def load(self, name: str) -> InputSet:
        if name == TIMED_SET and self.seed and not self.inputs_file:  # a time may depend on the data, so that is fixed
            return replace(self, seed=0).load(name)
        rows = name.removeprefix("rows-") if name.startswith("rows-") and not self.inputs_file else None
        workload = self.workload.with_rows(int(rows)) if rows else self.workload
        return self._stored(name, workload, partial(self._fill, number=self.names().index(name)))

    def survey(self) -> Survey:
        return self._remembered("survey", self._new_survey)

    def bad_rows(self, roots: Sequence[Value]) -> Batch:
        """Breed rows on which a graph for this workload uses over half of its allowance. The worst come first."""
        if not self.workload.op.arguments:  # nothing is known of the values that its inputs may have
            return take(self.workload, self.hard_sample(), slice(0))
        return self._remembered(f"bad rows {_identity(roots)}", partial(self._hunt, roots))

    def hard_sample(self) -> Batch:
        """A few hundred hard rows, or as few as hold every kind where rows are wide."""
        workload = self.workload
        rows = int(np.clip(_SAMPLE_ELEMENTS // workload.classes, _LEAST_HARD_ROWS, _SAMPLE_ROWS))
        if not workload.op.arguments:  # its own sample must do, and a sum over the rows needs all of it
            own = as_batch(workload, workload.op.sample(workload, np.random.default_rng(self.seed)))
            return take(workload, own, slice(rows)) if all(map(has_rows, workload.signature.outputs)) else own
        witnesses = self.survey().witnesses
        draw = replace(self._pilot(_SAMPLE), rows=rows, calm=has_sums(workload))
        batch = joined(workload, [draw.inputs(self._per_class(0)), *witnesses[: rows // 4]])
        fit(replace(draw, rows=row_count(workload, batch)), batch, self.skip_rows)
        return batch

    def typical_sample(self, rows: int) -> Batch:
        """Ordinary rows of an op with declared inputs."""
        draw = replace(self._pilot(_SAMPLE), rows=rows, hard=False)
        fit(draw, batch := draw.inputs(self._per_class(0)), self.skip_rows)
        return batch

    def _stored(self, name: str, workload: Workload, fill: Callable[[InputSet], None]) -> InputSet:
        with self._folder(name) as (folder, lock, is_new):

            def mapped(file_name: str, shape: tuple[int, ...], dtype: str, grows: bool = False) -> np.ndarray:
                path = folder / file_name
                if is_new:  # written out, since a full disk would otherwise show only as a crash
                    np.zeros(shape, dtype).tofile(path)
                return np.asarray(np.memmap(path, dtype, "r+" if is_new or grows else "r")).reshape(shape)

            inputs, outputs = workload.signature.inputs, workload.signature.outputs
            data = InputSet(
                workload,
                self.tolerance,
                [mapped(f"in-{tensor.name}", tensor.shape, tensor.dtype) for tensor in inputs],
                [mapped(f"expected-{tensor.name}", tensor.shape, "float64") for tensor in outputs],
                [mapped(f"allowed-{tensor.name}", tensor.shape, "float32", grows=True) for tensor in outputs],
                mapped("looks", (workload.rows + 1,), "uint8", grows=True),
                lock,
            )
            if is_new:
                fill(data)
            return data

    def _remembered(self, name: str, work: Callable[[], T]) -> T:
        if SCRATCH_VARIABLE not in os.environ:  # outside a job, as when graphs are screened
            return work()
        with self._folder(name) as (folder, _, is_new):
            if is_new:
                (folder / "found").write_bytes(pickle.dumps(work()))
            return pickle.loads((folder / "found").read_bytes())

    @property
    def _cheap_rows(self) -> int:
        """Up to here, a kernel for any rows is also checked on more than its workload has."""
        return MANY_ELEMENTS // self.workload.classes if self.workload.any_rows else 0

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

    @contextmanager
    def _folder(self, name: str) -> Iterator[tuple[Path, FileLock, bool]]:
        """Hold the folder of a set, or of a finding, and say whether it has yet to be filled."""
        origin: object = self.seed, self.skip_rows
        if self.inputs_file:
            status = self.inputs_file.stat()
            origin = self.inputs_file.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        domain = None if name == TIMED_SET else self.domain
        sets, workload = shared_scratch() / "sets", self.workload
        folder = sets / digest(workload, workload.op.fingerprint(workload), self.tolerance, name, origin, domain)
        lock = FileLock(folder.with_suffix(".lock"))
        with writing(sets, "checks keep their references there"), lock:
            is_new = not (folder / "complete").exists()
            if is_new:
                if name == "survey" or math.prod(workload.shape) > _CHEAP_ELEMENTS:  # once will do for many small sets
                    _make_room(sets)
                folder.mkdir(parents=True, exist_ok=True)
            yield folder, lock, is_new
            (folder / "complete").touch()

    def _new_survey(self) -> Survey:
        if self.inputs_file or not self.workload.op.arguments:
            return survey_of_inputs(self.load(self.inputs_file.name if self.inputs_file else TIMED_SET))
        return survey_of_draws(self._pilot(_SURVEY), self._per_class(0), self.tolerance, self.skip_rows)

    def _pilot(self, purpose: int) -> Draw:
        rows = int(np.clip(_PILOT_ELEMENTS // self.workload.classes, 4, 1024))
        rng = np.random.default_rng([self.seed, purpose, 2])
        return Draw(self.workload, rng, rows, True, self.seed % 2**30, self.domain)

    def _hunt(self, roots: Sequence[Value]) -> Batch:
        interpreter, per_class = Interpreter(self.workload, roots), self._per_class(0)
        draw, starts = self._pilot(_HUNT), list[Batch]()
        if interpreter.roots != Interpreter(self.workload).roots:  # the hard sets have those of the written formula
            starts, _ = BranchSearch(interpreter, draw, per_class, self.skip_rows).run()
            starts += edge_rows(interpreter, draw, per_class)
        return Hunt(interpreter, draw, per_class, self.tolerance, self.skip_rows).run(starts)

    def _fill_around(self, bad: Batch, data: InputSet) -> None:
        """Put the bad rows first, as many as fit, and typical ones after them."""
        workload, per_class = data.workload, self._per_class(0)
        draw = replace(self._pilot(_HUNT), hard=False)
        for name, values in per_class.items():
            data.batch[name][...] = values
        for rows in data.chunks:
            draw = replace(draw, rows=rows.stop - rows.start)
            fit(draw, batch := draw.inputs(per_class), self.skip_rows)
            put(workload, data.batch, rows, batch)
        first = slice(row_count(workload, bad))
        put(workload, data.batch, first, take(workload, bad, slice(workload.rows)))
        data.answer_own_inputs()

    def _fill(self, data: InputSet, number: int) -> None:
        workload, rng = data.workload, np.random.default_rng([self.seed, number])
        if workload.op.arguments and not self.inputs_file:
            data.answer(self._drawn(data, number, rng))
            return
        given = read_inputs(self.inputs_file, workload) if self.inputs_file else workload.op.sample(workload, rng)
        for array, values in zip(data.inputs, given, strict=True):
            array[...] = values
        data.answer_own_inputs()

    def _per_class(self, number: int) -> Batch:
        """The odd hard sets have hard per-class inputs. The others share those of the survey's witnesses."""
        is_hard = number % 2 == 1 and number < self._hard_sets
        rng = np.random.default_rng([self.seed, number if is_hard else 0, 1])
        turn = (number // 2 * self.workload.classes + self.seed) % 2**30
        return per_class_inputs(Draw(self.workload, rng, 1, is_hard, turn))

    def _drawn(self, data: InputSet, number: int, rng: np.random.Generator) -> Iterator[tuple[Batch, Results]]:
        """Draw the set's inputs into `data` a few rows at a time, and yield those with their results."""
        workload, per_class = data.workload, self._per_class(number)
        is_hard = number != self._hard_sets
        draw = Draw(workload, rng, 0, is_hard, 0, self.domain, calm=has_sums(workload) and number % 2 == 0)
        draw.overflows = number > 0  # an element that overflows shows no fault of its own, so one set has none
        if per_class and number % 2 == 1 and number < self._hard_sets:
            class_values = self.survey().class_values[number // 2 :: self._hard_sets // 2]
            for place, (name, value) in enumerate(class_values[: workload.classes]):
                per_class[name][place] = value
        for name, values in per_class.items():
            data.batch[name][...] = values
        witnesses = []
        if workload.rows == self._extra_rows:
            witnesses = self.survey().witnesses
        elif number < self._hard_sets and (number % 2 == 0 or not per_class):
            every = 2 if per_class else 1
            witnesses = self.survey().witnesses[number // every :: math.ceil(self._hard_sets / every)]
        # A set of few rows goes on where the last one stopped. For others, a prime step moves every kind along.
        first_turn = self.seed + number * (workload.rows if workload.rows < len(LOGIT_KINDS) else 1009)
        for rows in data.chunks:
            draw = replace(draw, rows=rows.stop - rows.start, turn=(first_turn + rows.start) % 2**30)
            batch = draw.inputs(per_class)
            # They take at most every fourth row, counted across the sets, so that the drawn kinds keep most.
            for row in range(-number * workload.rows % 4, draw.rows, 4)[: len(witnesses)]:
                put(workload, batch, [row], witnesses.pop(0))
            results = fit(draw, batch, self.skip_rows)
            put(workload, data.batch, rows, batch)
            yield batch, results


def _identity(roots: Sequence[Value]) -> str:
    return digest(listing({str(position): root for position, root in enumerate(roots)}))


def require_memory(workload: Workload) -> None:
    """Refuse a shape whose check cannot fit, before anything is allocated."""
    needed = math.prod(workload.shape) * 48 + workload.classes * 200
    available = psutil.virtual_memory().available
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        available = min(available, int(limit.read_text()))
    if needed > available:
        raise InputError(
            f"shape {workload.shape} is too large: checking it needs about {needed / 2**30:,.1f} GiB of memory, "
            f"and {available / 2**30:,.1f} GiB is available"
        )


def _make_room(sets: Path) -> None:
    """Delete the sets that were used longest ago. A check that has one open keeps its mapping."""
    usage = []
    for marker in sets.glob("*/complete"):
        with suppress(OSError):
            usage.append(
                (marker.stat().st_mtime, sum(file.stat().st_size for file in marker.parent.iterdir()), marker.parent)
            )
    kept = 0
    for _, size, folder in sorted(usage, reverse=True):
        kept += size
        if kept > _KEPT_BYTES:
            with suppress(Timeout), FileLock(folder.with_suffix(".lock"), timeout=0):
                shutil.rmtree(folder, ignore_errors=True)
