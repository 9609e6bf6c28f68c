"""Launch one kernel on the C++ runtime."""

import copy
import ctypes
import json
import platform
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from veritune.support import native
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.listing import Listing
from veritune.targets.ascend.sim import source
from veritune.targets.ascend.sim.faults import Fault

# No kernel that ends has come near this many loop turns.
_SPARE_TURNS, _TURNS_PER_BYTE = 20_000_000, 50
_EXACT_MATHS = ["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"]


class _Buffer(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("size", "is_output", "is_cached", "is_preset")),
    )


class _RuntimeLaunch(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("chip", ctypes.POINTER(ctypes.c_double)),
        ("buffers", ctypes.POINTER(_Buffer)),
        *((name, ctypes.c_int64) for name in ("buffer_count", "blocks", "max_turns")),
        *((name, ctypes.c_int64) for name in ("stays_inside", "analyse", "timeline")),
        ("sampling", ctypes.c_void_p),
    )


@dataclass(frozen=True)
class Report:
    """`blocks` has, for each block that began, its cycles and then the busy cycles of each pipe."""

    faults: list[Fault]
    warnings: list[Fault]
    stopped: bool  # by a fault, in the last of `blocks`
    blocks: list[list[float]]
    counts: dict[str, int]
    timeline: list[list[Any]]
    bytes_fetched: int  # from the memory, for loads
    bytes_found: int  # by loads, in the L2 cache
    ub_bytes: int
    slowest_core: dict[str, Any]  # the `CoreAccount` of runtime/profile.h
    start: float  # the cycles before a block's first instruction


def runtime_path() -> Path:
    # With the host's own instructions, float16 conversion is not a library call.
    tuned = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    return native.cached_library("simulator", sorted(source.RUNTIME.iterdir()), ["-O2", tuned, *_EXACT_MATHS])


@cache
def runtime() -> ctypes.CDLL:
    library = ctypes.CDLL(str(runtime_path()), ctypes.RTLD_GLOBAL)  # kernels find the intrinsics in it
    library.vt_fact_names.restype = library.vt_op_names.restype = library.vt_launch.restype = ctypes.c_char_p
    return library


def chip_numbers(chip: Chip, block_dim: int, has_tiling: bool = False) -> list[float]:
    """The runtime's `Chip`. Each busy core gets an equal share of the bandwidths, and of the L2 cache."""
    constants, cores = chip.constants, min(block_dim, chip.cores)
    of_memory, of_l2 = constants["sustained_bytes_per_cycle"] / cores, constants["l2_bytes_per_cycle"] / cores
    facts = {
        **constants,
        **chip.rules,
        "cores": chip.cores,
        "saturates": chip.saturates,
        "load_bytes_per_cycle": min(constants["load_bytes_per_cycle"], of_memory),
        "l2_load_bytes_per_cycle": min(constants["l2_load_bytes_per_cycle"], of_l2),
        "shared_load_bytes_per_cycle": min(
            constants["l2_load_bytes_per_cycle"], constants["shared_bytes_per_cycle"] / cores
        ),
        "start": has_tiling * (constants["project_start"] + cores * constants["project_start_per_core"]),
        "store_bytes_per_cycle": min(constants["store_bytes_per_cycle"], of_l2),
        "l2_bytes_per_core": constants["l2_mib"] * 2**20 / cores,
    }
    per_repeat = [chip.per_repeat.get(op, [0, 0]) for op in runtime().vt_op_names().decode().split()]
    return [facts[name] for name in runtime().vt_fact_names().decode().split()] + [
        cycles for pair in per_repeat for cycles in pair
    ]


class SimulatedKernel:
    """`arguments` names the kernel's arguments, for faults. Only Ascend C has a `listing`."""

    def __init__(
        self,
        library: bytes,
        cce: str,
        block_dim: int,
        arguments: Sequence[str],
        chip: Chip,
        stays_inside: bool = False,
        listing: Listing | None = None,
    ) -> None:
        self._cce, self._block_dim, self._arguments, self._stays_inside = cce, block_dim, arguments, stays_inside
        self._listing = listing
        runtime()  # which the kernel calls into
        self._chip, self.library = chip, native.load_bytes(library)

    def with_blocks(self, block_dim: int) -> "SimulatedKernel":
        other = copy.copy(self)
        other._block_dim = block_dim
        return other

    def launch(
        self,
        arguments: Sequence[np.ndarray | int],
        written: Sequence[bool],
        analyse: bool,
        timeline: bool,
        cached: Collection[str] = (),
        preset: Collection[str] = (),
        has_tiling: bool = False,
        sampling: int | None = None,
    ) -> Report:
        """An integer is a scalar's bits. `analyse` adds the hazard and overlap checks, and the cycle model.

        `cached` names the arguments that start in the L2 cache, and `preset` the written ones that already have values.
        A kernel that `has_tiling` is slow to start.
        """
        buffers = [
            _Buffer(given)
            if isinstance(given, int)
            else _Buffer(given.ctypes.data, given.nbytes, is_written, name in cached, name in preset)
            for given, is_written, name in zip(arguments, written, self._arguments, strict=True)
        ]
        numbers = chip_numbers(self._chip, self._block_dim, has_tiling)
        launch = _RuntimeLaunch(
            entry=ctypes.cast(self.library[source.ENTRY], ctypes.c_void_p),
            chip=(ctypes.c_double * len(numbers))(*numbers),
            buffers=(_Buffer * len(buffers))(*buffers),
            buffer_count=len(buffers),
            blocks=self._block_dim,
            max_turns=_SPARE_TURNS + _TURNS_PER_BYTE * sum(buffer.size for buffer in buffers),
            stays_inside=self._stays_inside,
            analyse=analyse,
            timeline=analyse and timeline,
            sampling=sampling,
        )
        report = json.loads(runtime().vt_launch(ctypes.byref(launch)))
        for kind in ("faults", "warnings"):
            report[kind] = [Fault.worded(found, self._cce, self._arguments, self._listing) for found in report[kind]]
        return Report(**report)
