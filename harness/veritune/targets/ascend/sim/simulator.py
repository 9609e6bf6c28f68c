"""Launch one kernel on the C++ runtime."""

import ctypes
import itertools
import json
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from veritune.support import native
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.sim import source

PIPES = ("S", "V", "MTE2", "MTE3")
_COSTS = (
    *("issue", "sync", "loop", "scalar_access", "queue_depth", "vector_minimum", "vector_latency", "bank_groups"),
    *("dma_issue", "dma_burst", "dma_latency", "dma_bytes_per_cycle"),
)
_SETTINGS = ("buffer_count", "blocks", "ub_bytes", "max_turns", "analyse", "timeline")
# No kernel that ends has come near this many loop turns.
_SPARE_TURNS, _TURNS_PER_BYTE = 20_000_000, 50


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_int64), ("is_output", ctypes.c_int64))


@dataclass(frozen=True)
class Report:
    """`blocks` has, for each block, its cycles and then the busy cycles of each pipe."""

    faults: list[str]
    blocks: list[list[float]]
    counts: dict[str, int]
    timeline: list[list[Any]]


def runtime_path() -> Path:
    # With the host's own instructions, float16 conversion is not a library call.
    tuned = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    return native.cached_library("simulator", sorted(source.RUNTIME.iterdir()), ["-O2", tuned, "-ffp-contract=off"])


@cache
def _runtime() -> tuple[ctypes.CDLL, list[str], type[ctypes.Structure]]:
    library = ctypes.CDLL(str(runtime_path()), ctypes.RTLD_GLOBAL)  # kernels find the intrinsics in it
    library.vt_op_name.restype = library.vt_launch.restype = ctypes.c_char_p
    ops = [name.decode() for name in itertools.takewhile(bool, map(library.vt_op_name, itertools.count()))]

    class Launch(ctypes.Structure):
        _fields_ = (
            ("entry", ctypes.c_void_p),
            ("buffers", ctypes.POINTER(_Buffer)),
            *((name, ctypes.c_int64) for name in _SETTINGS),
            ("costs", ctypes.c_double * (len(_COSTS) + 2 * len(ops))),
        )

    return library, ops, Launch


class SimulatedKernel:
    """`arguments` names the kernel's arguments, for faults."""

    def __init__(self, library: bytes, cce: str, block_dim: int, arguments: Sequence[str], chip: Chip) -> None:
        self._cce, self._block_dim, self._arguments, self._chip = cce, block_dim, arguments, chip
        _runtime()
        self._library = native.load_bytes(library)

    def launch(self, arrays: Sequence[np.ndarray], written: Sequence[bool], analyse: bool, timeline: bool) -> Report:
        """`analyse` adds the hazard check and the cycle model."""
        runtime, ops, launch_type = _runtime()
        constants = self._chip.constants
        share = constants["chip_bytes_per_cycle"] / min(self._block_dim, self._chip.cores)
        constants = constants | {"dma_bytes_per_cycle": min(constants["core_bytes_per_cycle"], share)}
        per_repeat = self._chip.per_repeat | dict.fromkeys(("copy_gm_to_ubuf", "copy_ubuf_to_gm"), (0, 0))
        costs = [constants[name] for name in _COSTS] + [cycles for op in ops for cycles in per_repeat[op]]
        buffers = [_Buffer(array.ctypes.data, array.nbytes, out) for array, out in zip(arrays, written, strict=True)]
        launch = launch_type(
            entry=ctypes.cast(self._library[source.ENTRY], ctypes.c_void_p),
            buffers=(_Buffer * len(buffers))(*buffers),
            buffer_count=len(buffers),
            blocks=self._block_dim,
            ub_bytes=int(constants["ub_bytes"]),
            max_turns=_SPARE_TURNS + _TURNS_PER_BYTE * sum(array.nbytes for array in arrays),
            analyse=analyse,
            timeline=analyse and timeline,
            costs=tuple(costs),
        )
        report = json.loads(runtime.vt_launch(ctypes.byref(launch)))
        faults = [source.describe_fault(fault, self._cce, self._arguments) for fault in report.pop("faults")]
        return Report(faults, **report)
