"""The tuning space of a user's AKG function: a tile for each axis, and some of AKG's attrs."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from veritune.errors import InputError
from veritune.search.space import Config, Knob, Point, Space
from veritune.support import parsing
from veritune.targets.ascend.akg.compiler import Tilings
from veritune.targets.ascend.akg.users import guesses, tiles
from veritune.targets.ascend.akg.users.tiles import Axis, Tiles
from veritune.workers.job import Failure
from veritune.workloads.workload import Workload

# The default scheduler comes last: it splits a graph into bands, and multiplies their tiles out for minutes.
_LISTING_SCHEDULERS = ("polytops", "isl", "default")
_MAX_TILINGS = 4000
_log = logging.getLogger("veritune")


@dataclass
class TileSpace(Space):
    """The search draws from `tilings`, but a user may give any tile, on any axis.

    The knob `tiling` says where a config's tiles come from: the function's `own` table, AKG's `automatic` choice,
    which has them all at 0, or `chosen`. It follows from the tiles, except that it alone can set `own` aside.
    """

    attributes: Space = field(kw_only=True)
    own: Tiles = field(kw_only=True)
    tilings: list[Tiles] = field(kw_only=True)
    row_length: int = field(kw_only=True)

    def spelled(self, tiling: Tiles, attributes: Mapping[str, object], automatic: bool = False) -> Config:
        tiling = tiling or ({} if automatic else self.own)
        source = "automatic" if not tiling else "own" if tiling == self.own else "chosen"
        axes = sorted({*tiling, *filter(None, (tiles.axis_of(knob.name) for knob in self.knobs))})
        named: Config = {tiles.knob_name(axis): tiling.get(axis, 0) for axis in axes}
        return {"tiling": source} | named | self.attributes.complete(attributes)  # type: ignore[arg-type]

    def admit(self, point: Point) -> Point | None:
        config = self.config(point)
        attributes = self.attributes.admit(self.attributes.point(config))
        if attributes is None:
            return None
        automatic = config["tiling"] == "automatic"
        return self.point(self.spelled(tiles.from_config(config), self.attributes.config(attributes), automatic))

    def check(self, given: Mapping[str, object]) -> Config:
        """Also takes AKG's own string, as `dim`."""
        rest = {name if tiles.axis_of(name) else parsing.key(name): value for name, value in given.items()}
        tiling = tiles.from_config(rest)
        if "dim" in rest and tiling and tiling != self.own:  # a default's own tiles give way
            raise InputError("give the tiles as a dim or as knobs, not as both")
        source = self.knobs[0].read(rest.pop("tiling", self.knobs[0].values[0]))
        if "dim" in rest:
            tiling = tiles.from_dim(str(rest.pop("dim")))
            source = "chosen" if tiling else "automatic"
        attributes = self.attributes.check({name: value for name, value in rest.items() if not tiles.axis_of(name)})
        return self.spelled(tiling, attributes, automatic=source == "automatic")

    def has_knobs_of(self, config: Config) -> bool:
        others = {name: value for name, value in config.items() if name != "tiling" and not tiles.axis_of(name)}
        return self.attributes.has_knobs_of(others)

    def is_costly(self, point: Point) -> bool:
        """AKG lists many tiles that cut a row into pieces of less than a block, which leave the vector unit idle."""
        innermost = [*tiles.from_config(self.config(point)).values()][-1:]
        least = min(self.row_length, guesses.BLOCK_ELEMENTS)
        return super().is_costly(point) or any(tile < least for tile in innermost)

    def neighbours(self, point: Point) -> Iterator[Point]:
        """Leaves out tiles larger than any that is known to fit."""
        for moved in super().neighbours(point):
            if _size(tiles.from_config(self.config(moved))) <= self._largest:
                yield moved

    def sample(self, rng: np.random.Generator, count: int) -> list[Point]:
        settings = self.attributes.enumerate()
        total = len(self.tilings) * len(settings)
        drawn = (divmod(int(at), len(settings)) for at in rng.choice(total, min(count, total), replace=False))
        return [self._point_of(self.tilings[tiling], settings[setting]) for tiling, setting in drawn]

    def enumerate(self) -> list[Point]:
        return list(itertools.starmap(self._point_of, itertools.product(self.tilings, self.attributes.enumerate())))

    def _point_of(self, tiling: Tiles, attributes: Point) -> Point:
        return self.point(self.spelled(tiling, self.attributes.config(attributes), automatic=not tiling))

    @cached_property
    def _largest(self) -> int:
        return max(map(_size, self.tilings))


def build(
    workload: Workload, attributes: Space, own: Tiles, candidates: list[Tiles], promising: Sequence[Tiles] = ()
) -> TileSpace:
    listed_axes = {axis for tiling in candidates for axis in tiling}
    promising = [tiling for tiling in promising if tiling.keys() <= listed_axes]  # AKG may have fused some
    step = len(candidates) // _MAX_TILINGS + 1
    tilings = list({tuple(tiling.items()): tiling for tiling in [{}, own, *promising, *candidates[::step]]}.values())
    knobs = [Knob("tiling", ("own", "automatic", "chosen"))]
    for axis in sorted({axis for tiling in tilings for axis in tiling}):
        knobs.append(Knob(tiles.knob_name(axis), tuple(sorted({t.get(axis, 0) for t in tilings})), open=True))
    space = TileSpace(
        [*knobs, *attributes.knobs],
        costly=attributes.costly,
        attributes=attributes,
        own=own,
        tilings=tilings,
        row_length=workload.classes,
        facts=attributes.facts,
    )
    defaults, baselines = (
        [space.spelled(own, c) for c in each] for each in (attributes.defaults, attributes.baselines)
    )
    suggestions = [space.spelled(tiling, {"scheduler": _LISTING_SCHEDULERS[0]}) for tiling in promising]
    return replace(space, defaults=defaults, baselines=baselines, suggestions=list(filter(space.contains, suggestions)))


def candidates(
    workload: Workload, attributes: Space, listing: Callable[[Config], Tilings | Failure], ub_bytes: int
) -> list[Tiles]:
    """AKG's own candidates, which `listing` asks for, or where it lists none, some that follow from the shapes."""
    causes = []
    for scheduler in _LISTING_SCHEDULERS:
        listed = listing(attributes.baselines[0] | {"scheduler": scheduler})
        if not isinstance(listed, Failure) and all(listed):
            axes: list[Axis] = [(band, axis) for band, axis in listed[0]]
            return [dict(sorted(zip(axes, tiling, strict=True))) for tiling in listed[1]]
        causes.append(f"{scheduler}: {listed.cause if isinstance(listed, Failure) else 'an empty list'}")
    found = guesses.from_shapes(workload, ub_bytes)
    outcome = "the tiles come from its shapes" if found else "it has no axis to tile, so only AKG's attrs are tuned"
    _log.warning(f"AKG lists no tiles for {workload} ({'; '.join(causes)}), and {outcome}")
    return found


def _size(tiling: Tiles) -> int:
    return math.prod(tiling.values())
