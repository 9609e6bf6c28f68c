"""A set of configs: knobs, their values, and the constraints between them."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from veritune.errors import InputError, unknown
from veritune.search.expression import Expression, Scope
from veritune.search.grid import Grid
from veritune.search.knob import Knob, Point, Setting
from veritune.support import parsing
from veritune.support.files import digest

__all__ = ["Config", "Features", "Knob", "Point", "Requirement", "Setting", "Space", "describe"]

Config = dict[str, Setting]
Features = dict[str, float]
_ENUMERATION_LIMIT = 10_000
_MOST_DRAWS, _PATIENT_DRAWS, _FEWEST_SAMPLES = 200, 3, 32


def describe(config: Mapping[str, Setting]) -> str:
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in config.items()}
    return " ".join(f"{name}={shortened(text)}" for name, text in texts.items())


def shortened(text: str) -> str:
    """A formula is too long for a line, so it goes by a tag."""
    return f"#{digest(text)[:6]}" if "return " in text else text


@dataclass(frozen=True)
class Requirement:
    """A target's own constraint, too slow to test on every point. `message` says what is wrong where it fails."""

    holds: Callable[[Config], bool]
    message: str


@dataclass
class Space:
    """`defaults` are tried in order when nothing is tuned. The fastest of `baselines` that verifies is the baseline.

    Configs for which `costly` holds take long to try and are seldom the best, so the search tries few of them.
    It tries all of `suggestions` early. `features` describes a config's kernel without building it, if it can.
    """

    knobs: Sequence[Knob]
    constraints: Sequence[Expression] = ()
    facts: Scope = field(default_factory=dict)
    defaults: list[Config] = field(default_factory=list)
    baselines: list[Config] = field(default_factory=list)
    costly: Expression | None = None
    requirement: Requirement | None = None
    suggestions: list[Config] = field(default_factory=list)
    why_no_default: str = ""
    features: Callable[[Config], Features | None] | None = None
    proposal: str = ""  # for the user, if the space was worked out from their source

    def config(self, point: Point) -> Config:
        return {knob.name: value for knob, value in zip(self.knobs, point, strict=True)}

    def point(self, config: Mapping[str, Setting]) -> Point:
        return tuple(config.get(knob.name, knob.values[0]) for knob in self.knobs)

    def complete(self, config: Mapping[str, Setting]) -> Config:
        """Give each knob that `config` lacks its resting value, as for a config saved before that knob was added."""
        return self.config(self.point(config))

    def applying(self, config: Mapping[str, Setting]) -> Config:
        """Return `config` without the knobs that rest or have only one value."""
        applying = self._applying(config)
        resting = {knob.name: knob.values[0] for knob in self.knobs if knob.name not in applying}
        return {name: value for name, value in config.items() if (name, value) not in resting.items()}

    def admit(self, point: Point) -> Point | None:
        """Return `point` with its idle knobs at rest, or None if it breaks a constraint."""
        scope = self._settle(point)
        if not all(rule.holds(scope) for rule in self.constraints):
            return None
        point = self.point(scope)
        return point if self.meets_requirement(point) else None

    def meets_requirement(self, point: Point) -> bool:
        if self.requirement is None:
            return True
        if point not in self._meets:
            self._meets[point] = self.requirement.holds(self.config(point))
        return self._meets[point]

    def is_known_to_fail(self, point: Point) -> bool:
        return not self._meets.get(point, True)

    def without_requirement(self) -> "Space":
        return replace(self, requirement=None) if self.requirement else self

    def is_costly(self, point: Point) -> bool:
        return self.costly is not None and self.costly.holds({**self.facts, **self.config(point)})

    def has_knobs_of(self, config: Config) -> bool:
        """Whether `config` comes from a space like this one. It may lack knobs that were added since."""
        if not config.keys() <= {knob.name for knob in self.knobs}:
            return False
        applying = self._applying(config)
        return 2 * len(applying & config.keys()) > len(applying) or not applying

    def contains(self, config: Config) -> bool:
        point = self.point(config)
        listed = all(knob.open or value in knob.values for knob, value in zip(self.knobs, point, strict=True))
        return listed and self.has_knobs_of(config) and self.admit(point) == point

    def check(self, given: Mapping[str, object]) -> Config:
        """Validate a user's config. Knobs that it leaves out come from the first default that fits."""
        knobs = {knob.name: knob for knob in self.knobs}
        for name in given:
            if parsing.key(name) not in knobs:
                raise unknown("knob", name, knobs)
        chosen = {parsing.key(name): knobs[parsing.key(name)].read(value) for name, value in given.items()}
        # Only a saved config spells out resting knobs. What it lacks was added since, and rests too.
        was_saved = self.has_knobs_of(chosen) and self.applying(chosen) != chosen
        for default in [{}, *self.defaults] if was_saved else [*self.defaults, {}]:
            point = self.admit(self.point(default | chosen))
            if point is not None and chosen.items() <= self.config(point).items():
                return self.config(point)
        scope = self._settle(self.point([*self.defaults, {}][0] | chosen))
        causes = [f"it breaks `{rule.text}`" for rule in self.constraints if not rule.holds(scope)]
        idle = [knobs[name] for name in chosen if scope[name] != chosen[name]]
        causes += [f"{knob.name} applies only when `{knob.when.text}`" for knob in idle if knob.when]
        if self.requirement and not causes:
            causes.append(self.requirement.message)
        raise InputError(f"the config is outside the space: {'; '.join(dict.fromkeys(causes))}")

    def adapt(self, config: Mapping[str, Setting]) -> Config | None:
        """Fit a config from another workload into this space, moving at most one number to meet the constraints."""
        wanted = self.point(config)
        point = tuple(
            value if knob.open and knob.numeric and type(value) is int else knob.nearest(value)
            for knob, value in zip(self.knobs, wanted, strict=True)
        )
        moves = [
            (abs(math.asinh(float(value)) - math.asinh(float(point[axis]))), axis, value)
            for axis, knob in enumerate(self.knobs)
            if knob.numeric
            for value in knob.values
        ]
        options = [point, *((*point[:axis], value, *point[axis + 1 :]) for _, axis, value in sorted(moves))]
        found = next(filter(None, map(self.admit, options)), None)
        return None if found is None else self.config(found)

    def neighbours(self, point: Point) -> Iterator[Point]:
        """Yield the points that differ from `point` in one knob."""
        for axis, knob in enumerate(self.knobs):
            for value in knob.values:
                if value != point[axis] and (moved := self.admit((*point[:axis], value, *point[axis + 1 :]))):
                    yield moved

    def sample(self, rng: np.random.Generator, count: int) -> list[Point]:
        """Return up to `count` different points, all equally likely. A large space is never enumerated."""
        if self.listed is not None:
            return [self.listed[index] for index in rng.permutation(len(self.listed))[:count]]
        found: dict[Point, None] = {}
        for draws in range(1, _MOST_DRAWS + 1):
            found.update(dict.fromkeys(filter(None, map(self.admit, self._grid.draw(rng, count)))))
            # Where constraints reject most points, settle for fewer.
            enough = max(_FEWEST_SAMPLES, count // 2 if draws < _PATIENT_DRAWS else 0)
            if len(found) >= min(count, enough):
                break
        return list(found)[:count]

    @cached_property
    def listed(self) -> list[Point] | None:
        """Every point, if the space is small enough to list."""
        return self.enumerate() if self._grid.size <= _ENUMERATION_LIMIT else None

    def enumerate(self) -> list[Point]:
        return list(dict.fromkeys(filter(None, map(self.admit, self._grid))))

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self.knobs, self.facts)

    @cached_property
    def _meets(self) -> dict[Point, bool]:
        return {}

    def _applying(self, config: Mapping[str, Setting]) -> set[str]:
        scope = self._settle(self.point(config))
        free = [knob for knob in self.knobs if len(knob.values) > 1]
        return {knob.name for knob in free if knob.when is None or knob.when.holds(scope)}

    def _settle(self, point: Point) -> Scope:
        scope = {**self.facts, **self.config(point)}
        for knob in self.knobs:
            if knob.when and scope[knob.name] != knob.values[0] and not knob.when.holds(scope):
                scope[knob.name] = knob.values[0]
        return scope
