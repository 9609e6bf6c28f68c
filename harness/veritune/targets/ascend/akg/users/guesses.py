"""Tiles for a user's AKG function that follow from its shapes alone."""

import math

import numpy as np

from veritune.targets.ascend.akg.users.tiles import Tiles
from veritune.workloads.workload import Workload

BLOCK_ELEMENTS = 16
_TILES_TO_AN_AXIS = 24
_TILES_TO_A_CORE = (1, 2, 4, 8, 16, 32, 64)
_EVEN_SPLITS = 3


def from_shapes(workload: Workload, ub_bytes: int) -> list[Tiles]:
    """One axis is split. Those inside it are whole, and those outside at 1."""
    lengths, room = _lengths_and_room(workload, ub_bytes)
    found: list[Tiles] = []
    for axis, length in enumerate(lengths):
        inside = lengths[axis + 1 :]
        for tile in _tiles_for(length, room // math.prod(inside)):
            found.append(_in_first_band([*[1] * axis, tile, *inside]))
    return found


def even_splits(workload: Workload, ub_bytes: int, cores: int) -> list[Tiles]:
    """The largest tiles that give every core the same number of them. AKG seldom lists these, as they leave a tail."""
    lengths, room = _lengths_and_room(workload, ub_bytes)
    found: list[Tiles] = []
    for count in (cores * each for each in _TILES_TO_A_CORE):
        for axis, length in enumerate(lengths[:-1]):
            pieces = math.ceil(count / math.prod(lengths[:axis]))
            if pieces <= length:
                tile = math.ceil(length / pieces)
                if tile > BLOCK_ELEMENTS:  # so that per-row values start on a block
                    tile = math.ceil(tile / BLOCK_ELEMENTS) * BLOCK_ELEMENTS
                inside = lengths[axis + 1 :]
                tiling = _in_first_band([*[1] * axis, tile])
                if tile * math.prod(inside) <= room and tiling not in found:
                    found.append(tiling)
                break
    return found[:_EVEN_SPLITS]


def _lengths_and_room(workload: Workload, ub_bytes: int) -> tuple[list[int], int]:
    """AKG's axes are those of the largest tensor, less any of length 1. The room is in elements of each tensor."""
    tensors = workload.signature.tensors
    largest = max(tensors, key=lambda tensor: math.prod(tensor.shape))
    room = ub_bytes // np.dtype(largest.dtype).itemsize // len(tensors)
    return [length for length in largest.shape if length > 1], room


def _tiles_for(length: int, limit: int) -> list[int]:
    """Divisors leave no tail, and powers of two are aligned."""
    sizes = [size for size in range(1, min(length, limit) + 1) if length % size == 0 or size.bit_count() == 1]
    return sizes[-_TILES_TO_AN_AXIS:]


def _in_first_band(sizes: list[int]) -> Tiles:
    return {(0, axis): size for axis, size in enumerate(sizes)}
