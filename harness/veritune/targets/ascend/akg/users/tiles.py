"""A tiling in its three spellings: knobs, AKG's `dim` string, and an entry of a `set_dim_map`."""

import re
from collections.abc import Mapping

from veritune.errors import InputError
from veritune.support import parsing

Axis = tuple[int, int]  # a band, which is one loop nest, and an axis in it
Tiles = dict[Axis, int]  # an axis that is left out is tiled by AKG
MAX_TILE = 2**31 - 1
_MAX_AXIS = 63


def knob_name(axis: Axis) -> str:
    return f"tile_{axis[0]}_{axis[1]}"


def axis_of(knob: str) -> Axis | None:
    match = re.fullmatch(r"tile_(\d{1,2})_(\d{1,2})", knob, re.ASCII)
    return (int(match[1]), int(match[2])) if match else None


def from_config(config: Mapping[str, object]) -> Tiles:
    named = {axis: parsing.integer(tile, name, 0, MAX_TILE) for name, tile in config.items() if (axis := axis_of(name))}
    return {axis: tile for axis, tile in sorted(named.items()) if tile}


def from_dim(dim: str) -> Tiles:
    """The second tile of each axis is for the cube unit's buffers, and changes no vector kernel."""
    words = dim.split()
    if len(words) % 4:
        raise InputError(f'a dim has four numbers for each axis (band, axis, tile, tile), as in "0 0 8 8", not {dim!r}')
    tiles: Tiles = {}
    for at in range(0, len(words), 4):
        band, axis = (parsing.integer(word, "a dim's band or axis", 0, _MAX_AXIS) for word in words[at : at + 2])
        tile = parsing.integer(words[at + 2], "a dim's tile", 0, MAX_TILE)
        parsing.integer(words[at + 3], "a dim's second tile", 0, MAX_TILE)
        if (band, axis) in tiles:
            raise InputError(f"the dim {dim!r} names axis {axis} of band {band} twice")
        tiles[band, axis] = tile
    return {axis: tile for axis, tile in sorted(tiles.items()) if tile}


def to_dim(tiles: Tiles) -> str:
    return " ".join(f"{band} {axis} {tile} {tile}" for (band, axis), tile in tiles.items())


def to_table_entry(dim: str) -> tuple[tuple[int, ...], ...]:
    """As `custom_tiling.set_dims` takes it. The short form serves the first axes of band 0."""
    tiles = from_dim(dim)
    if list(tiles) == [(0, axis) for axis in range(len(tiles))]:
        return tuple((tile, tile) for tile in tiles.values())
    return tuple((*axis, tile, tile) for axis, tile in tiles.items())
