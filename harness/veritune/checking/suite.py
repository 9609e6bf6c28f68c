"""The input sets of one check, with their references. Each is computed once per machine and kept on disk."""

import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
from filelock import FileLock, Timeout

from veritune.checking.compare import Tolerance
from veritune.checking.domain import Domain
from veritune.checking.input_file import read_inputs
from veritune.checking.samples import ROW_KINDS, Draw
from veritune.errors import InputError
from veritune.lang.graph import Extent
from veritune.support.files import digest, writing
from veritune.workers.job import shared_scratch
from veritune.workloads.op import Op, Tensor
from veritune.workloads.workload import Workload

_CHUNK_ELEMENTS = 2**18
_KEPT_BYTES = 2 * 2**30
_SMALL_ROW_COUNTS = (1, 67)


@dataclass(frozen=True)
class InputSet:
    workload: Workload
    inputs: list[np.ndarray]
    expected: list[np.ndarray]
    allowed: list[np.ndarray]


@dataclass(frozen=True)
class Suite:
    """A recipe that is cheap to send to a worker. With `inputs_file`, the user's arrays are the only set."""

    workload: Workload
    seed: int
    domain: Domain | bool = Domain.ANY
    tolerance: Tolerance = field(default_factory=Tolerance)
    inputs_file: Path | None = None
    any_rows: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.domain, bool):
            object.__setattr__(self, "domain", Domain.ANY if self.domain else Domain.HALF_RANGE)

    def names(self) -> list[str]:
        if self.inputs_file:
            return [self.inputs_file.name]
        # Few rows need more sets to meet every kind of row and of labels.
        hard = min(max(2, math.ceil(2 * ROW_KINDS / self.workload.rows)), 18)
        others = [f"rows-{rows}" for rows in _SMALL_ROW_COUNTS if self.any_rows and rows < self.workload.rows]
        return [*(f"hard-{number}" for number in range(hard)), "typical", *others]

    def load(self, name: str) -> InputSet:
        rows = name.removeprefix("rows-") if name.startswith("rows-") and not self.inputs_file else None
        workload = self.workload.with_rows(int(rows)) if rows else self.workload
        sets = shared_scratch() / "sets"
        folder = sets / digest(workload, workload.op.fingerprint(workload), self.tolerance, name, self._origin(name))
        signature = workload.signature
        with writing(sets, "checks keep their references there"), FileLock(folder.with_suffix(".lock")):
            if not (folder / "complete").exists():
                _make_room(sets)
                folder.mkdir(parents=True, exist_ok=True)
                self._write(workload, name, folder)
            (folder / "complete").touch()
            return InputSet(
                workload,
                [_mapped(folder / f"in-{tensor.name}", tensor, tensor.dtype) for tensor in signature.inputs],
                [_mapped(folder / f"expected-{tensor.name}", tensor, "float64") for tensor in signature.outputs],
                [_mapped(folder / f"allowed-{tensor.name}", tensor, "float32") for tensor in signature.outputs],
            )

    def _origin(self, name: str) -> object:
        """What the inputs of a set depend on. The typical set is the same in every domain."""
        if self.inputs_file:
            status = self.inputs_file.stat()
            return self.inputs_file.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return self.seed, None if name == "typical" else self.domain

    def _write(self, workload: Workload, name: str, folder: Path) -> None:
        signature = workload.signature
        for number, arrays in enumerate(self._chunks(workload, name)):
            results = workload.op.expect(workload, arrays)
            if len(results) != len(signature.outputs):
                raise InputError(f"the reference of {workload.op.name} must return {len(signature.outputs)} arrays")
            pieces = {
                f"in-{tensor.name}": array
                for tensor, array in zip(signature.inputs, arrays, strict=True)
                if number == 0 or tensor.extent != Extent.CLASSES
            }
            for tensor, (value, scale) in zip(signature.outputs, results, strict=True):
                with np.errstate(all="ignore"):
                    pieces[f"expected-{tensor.name}"] = value.astype(np.float64)
                    pieces[f"allowed-{tensor.name}"] = self.tolerance.allowed(value, scale, tensor.dtype).astype("f4")
            for file_name, piece in pieces.items():
                with (folder / file_name).open("ab" if number else "wb") as file:
                    file.write(piece.tobytes())

    def _chunks(self, workload: Workload, name: str) -> Iterator[Sequence[np.ndarray]]:
        """Yield the inputs a few rows at a time, so that the float64 reference needs little memory."""
        op = workload.op
        number = self.names().index(name)
        rng = np.random.default_rng([self.seed, number])
        given = read_inputs(self.inputs_file, workload) if self.inputs_file else None
        if not isinstance(op, Op):
            yield given or op.sample(workload, rng)
            return
        step = max(1, _CHUNK_ELEMENTS // workload.classes)
        fixed: dict[str, np.ndarray] = {}
        for start in range(0, workload.rows, step):
            if given:
                pairs = zip(given, workload.signature.inputs, strict=True)
                yield [_rows(array, tensor, slice(start, start + step)) for array, tensor in pairs]
            else:
                turn = start + number * (workload.rows if workload.rows < ROW_KINDS else 4) + self.seed
                rows = min(step, workload.rows - start)
                yield Draw(workload, rng, rows, name != "typical", turn % 2**30, self.domain).inputs(op, fixed)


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


def _rows(array: np.ndarray, tensor: Tensor, rows: slice) -> np.ndarray:
    if tensor.extent == Extent.CLASSES:
        return array
    return (array.reshape(-1, array.shape[-1]) if tensor.extent == Extent.FULL else array.reshape(-1))[rows]


def _mapped(path: Path, tensor: Tensor, dtype: str) -> np.ndarray:
    flat = np.memmap(path, dtype, "r")
    if flat.size != math.prod(tensor.shape):
        raise InputError(f"the reference gives {flat.size} values for {tensor.name}, whose shape is {tensor.shape}")
    return np.asarray(flat).reshape(tensor.shape)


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
