"""Launch one kernel on the C++ runtime."""

import ctypes
import json
import platform
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from veritune.support import native
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.program import KernelLaunch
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


def load(binary: bytes) -> ctypes.CDLL:
    runtime()  # which the kernel calls into
    return native.load_bytes(binary)


def run(step: KernelLaunch, chip: Chip, arrays: Mapping[str, np.ndarray], timeline: bool = False) -> Report:
    """Compile a kernel that is no part of a plan, and analyse one launch."""
    return launch(load(source.compile_kernel(step, chip)), step, chip, arrays, timeline=timeline)


def launch(
    library: ctypes.CDLL,
    step: KernelLaunch,
    chip: Chip,
    arrays: Mapping[str, np.ndarray],
    analyse: bool = True,
    timeline: bool = False,
    cached: Collection[str] = (),
    sampling: int | None = None,
) -> Report:
    """`analyse` adds the hazard and overlap checks, and the cycle model. `cached` arrays start in the L2 cache."""
    parts = {  # the bytes that the kernel is given
        name: arrays[name].reshape(-1).view(np.uint8)[slice(*step.spans.get(name, (0, None)))]
        for name in step.arguments
        if name not in step.scalars
    }
    by_name = {name: _Buffer(bits) for name, bits in step.scalar_bits.items()}
    for name, part in parts.items():
        by_name[name] = _Buffer(part.ctypes.data, part.size, name in step.written, name in cached, name in step.preset)
    buffers = [by_name[name] for name in step.arguments]
    numbers = chip_numbers(chip, step.block_dim, step.has_tiling)
    settings = _RuntimeLaunch(
        entry=ctypes.cast(library[source.ENTRY], ctypes.c_void_p),
        chip=(ctypes.c_double * len(numbers))(*numbers),
        buffers=(_Buffer * len(buffers))(*buffers),
        buffer_count=len(buffers),
        blocks=step.block_dim,
        max_turns=_SPARE_TURNS + _TURNS_PER_BYTE * sum(buffer.size for buffer in buffers),
        stays_inside=step.stays_inside,
        analyse=analyse,
        timeline=analyse and timeline,
        sampling=sampling,
    )
    report = json.loads(runtime().vt_launch(ctypes.byref(settings)))
    for kind in ("faults", "warnings"):
        report[kind] = [Fault.worded(found, step) for found in report[kind]]
    return Report(**report)
