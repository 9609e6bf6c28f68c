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
from veritune.workloads.workload import Workload

ENTRY = "veritune_kernel"
MAX_ARRAYS = 12
DRIVER = Path(__file__).with_name("driver.cc")
DRIVER_FLAGS = ("-O3", "-fopenmp")
_ELEMENTS_WORTH_A_THREAD = 8192
_ONE_PASS = {"passes": 1, "over_rows": 1, "kept_floats": 0}
_CALL = struct.Struct("5q")
CpuPlan = dict[str, int]  # those fields of the driver's `Plan` that the build decides


def driver_path() -> Path:
    return native.cached_library("driver", [DRIVER], DRIVER_FLAGS)


@cache
def _driver() -> Callable[..., int]:
    run = ctypes.CDLL(str(driver_path())).veritune_call
    run.argtypes = (ctypes.c_void_p,) * 3
    return run


def plan_numbers(workload: Workload, config: Config, plan: CpuPlan) -> list[int]:
    """Return the fields of `Plan` in driver.cc that follow the kernel's address."""
    tensors, block_elements = workload.signature.tensors, plan["block_rows"] * workload.classes
    wide = sum(1 << number for number, tensor in enumerate(tensors) if tensor.extent == Extent.FULL)
    fields = {
        "block_rows": plan["block_rows"],
        "tile_blocks": math.ceil(int(config["tile"]) / block_elements),
        "thread_blocks": math.ceil(_ELEMENTS_WORTH_A_THREAD / block_elements),
        **{name: plan[name] for name in ("scratch_bytes", "sum_floats", "sum_lanes")},
        "classes": workload.classes,
        "planar": wide if config["layout"] == "planes" else 0,
        "inputs": len(workload.signature.inputs),
        "arrays": len(tensors),
        **{name: plan.get(name, usual) for name, usual in _ONE_PASS.items()},
    }
    row_bytes = [tensor.nbytes // workload.rows if has_rows(tensor) else 0 for tensor in tensors]
    return [*fields.values(), *row_bytes, *[0] * (MAX_ARRAYS - len(tensors))]


class CpuLauncher(Launcher):
    def __init__(self, workload: Workload, config: Config, built: Built[CpuPlan], cores: int) -> None:
        self._workload, self._config = workload, config
        self._library = native.load_bytes(built.binaries[0])
        numbers = plan_numbers(workload, config, built.plan)
        entry = ctypes.cast(self._library[ENTRY], ctypes.c_void_p).value
        self._plan = struct.pack(f"P{len(numbers)}q", entry, *numbers)
        self._pointers = struct.Struct(f"{len(workload.signature.tensors)}P").pack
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
        if self._run(self._plan, call, self._pointers(*addresses)):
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
