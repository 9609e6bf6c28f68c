"""Call a compiled CPU kernel. Nothing here needs TVM."""

import ctypes
import math
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from veritune.checking.rows import has_rows
from veritune.lang.operations import Extent
from veritune.search.space import Config
from veritune.support import native
from veritune.support.allocator import address, new_output
from veritune.targets.base import Built, Launcher, Stopwatch
from veritune.targets.cpu.plan import CpuPlan, PassesPlan
from veritune.workloads.workload import Workload

ENTRY = "veritune_kernel"
MAX_ARRAYS = 12
DRIVER = Path(__file__).with_name("driver.cc")
DRIVER_FLAGS = ("-O3", "-fopenmp")
_ELEMENTS_WORTH_A_THREAD = 8192
_NUMBERS = (
    *("block_rows", "tile_blocks", "thread_blocks", "scratch_bytes", "sum_floats", "sum_lanes", "classes", "planar"),
    *("inputs", "arrays", "passes", "over_rows", "kept_floats"),
)
_CALL = struct.Struct("5q")


class _Plan(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in _NUMBERS),
        ("row_bytes", ctypes.c_int64 * MAX_ARRAYS),
    )


def driver_path() -> Path:
    return native.cached_library("driver", [DRIVER], DRIVER_FLAGS)


@cache
def _driver() -> Callable[..., int]:
    run = ctypes.CDLL(str(driver_path())).veritune_call
    run.argtypes = (ctypes.c_void_p,) * 3
    return run


def plan_fields(workload: Workload, config: Config, built: Built[CpuPlan]) -> tuple[list[int], list[int]]:
    """Return the numbers of the driver's `Plan`, and its `row_bytes`."""
    signature = workload.signature
    block_elements = built.plan.block_rows * workload.classes
    wide = sum(1 << number for number, tensor in enumerate(signature.tensors) if tensor.extent == Extent.FULL)
    fields = vars(PassesPlan(**vars(built.plan))) | {
        "classes": workload.classes,
        "planar": wide if config["layout"] == "planes" else 0,
        "tile_blocks": math.ceil(int(config["tile"]) / block_elements),
        "thread_blocks": math.ceil(_ELEMENTS_WORTH_A_THREAD / block_elements),
        "inputs": len(signature.inputs),
        "arrays": len(signature.tensors),
    }
    row_bytes = [tensor.nbytes // workload.rows if has_rows(tensor) else 0 for tensor in signature.tensors]
    return [fields[name] for name in _NUMBERS], row_bytes


class CpuLauncher(Launcher):
    def __init__(self, workload: Workload, config: Config, built: Built[CpuPlan], cores: int) -> None:
        self._workload = workload
        self._library = native.load_bytes(built.binaries[0])
        numbers, row_bytes = plan_fields(workload, config, built)
        self._plan = _Plan(ctypes.cast(self._library[ENTRY], ctypes.c_void_p), *numbers, tuple(row_bytes))
        self._plan_address = ctypes.addressof(self._plan)
        self._pointers = struct.Struct(f"{len(row_bytes)}P").pack
        self._threads = min(int(config["threads"]) or cores, cores)
        self._run = _driver()

    def call(self, rows: int, arrays: Sequence[np.ndarray], threads: int | None = None) -> None:
        self.launch(rows, map(address, arrays), threads)

    def launch(
        self,
        rows: int,
        addresses: Iterable[int],
        threads: int | None = None,
        plane: int = 0,
        repeated: int = 0,
        summed: int = 0,
    ) -> None:
        """`Call` in driver.cc explains the arguments."""
        call = _CALL.pack(rows, min(threads or self._threads, self._threads), plane, repeated, summed)
        if self._run(self._plan_address, call, self._pointers(*addresses)):
            raise MemoryError("no memory for the kernel's per-thread tiles")

    def stopwatch(self, inputs: Sequence[np.ndarray]) -> Stopwatch:
        rows, outputs = self._workload.rows, self._workload.signature.outputs
        # Outputs are allocated inside the timed call, as they are in a user's.
        return _stopwatch(lambda: self.call(rows, [*inputs, *(new_output(t.shape, t.dtype) for t in outputs)]))


@lru_cache(maxsize=4)
def yardstick(workload: Workload, threads: int) -> Stopwatch:
    """Time fixed work over as many bytes, and on as many threads, as the workload's kernel."""
    source = Path(__file__).with_name("yardstick.cc")
    work = ctypes.CDLL(str(native.cached_library("yardstick", [source], ["-O3", "-fopenmp", "-march=native"])))
    count = max(256, sum(tensor.nbytes for tensor in workload.signature.tensors) // 12)
    threads = max(1, min(threads, math.prod(workload.shape) // _ELEMENTS_WORTH_A_THREAD))
    arrays = [np.full(count, 0.5, np.float32) for _ in range(3)]
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]
    return _stopwatch(lambda: work.veritune_yardstick(*pointers, ctypes.c_int64(count), threads))


def _stopwatch(action: Callable[[], object]) -> Stopwatch:
    def measure(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            action()
        return (time.perf_counter() - start) / calls * 1e6

    return measure
