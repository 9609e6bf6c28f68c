"""A set of configs: knobs, their values, and the constraints between them."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from veritune.errors import InputError, unknown
from veritune.search.expression import Expression, Scope
from veritune.support import parsing

Setting = bool | int | float | str
Config = dict[str, Setting]
# A config as the search handles it: one setting per knob, in the knobs' order.
Point = tuple[Setting, ...]
_ENUMERATION_LIMIT = 5000


def describe(config: Mapping[str, Setting]) -> str:
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in config.items()}
    return " ".join(f"{name}={text}" for name, text in texts.items())


@dataclass(frozen=True)
class Knob:
    """While `when` is false the knob rests at its first value. An `open` knob accepts unlisted whole numbers too."""

    name: str
    values: tuple[Setting, ...]
    when: Expression | None = None
    open: bool = False

    @cached_property
    def numeric(self) -> bool:
        return not any(isinstance(value, str | bool) for value in self.values)

    def read(self, given: object) -> Setting:
        """Return the setting that a user's value spells."""
        if self.open:
            return parsing.integer(given, self.name, minimum=0)
        if isinstance(self.values[0], bool):
            given = parsing.boolean(given, self.name)
        for value in self.values:
            if parsing.key(value) == parsing.key(given):
                return value
        raise InputError(f"{self.name} must be one of {', '.join(map(str, self.values))}, not {given!r}")

    def nearest(self, value: Setting) -> Setting:
        if not self.numeric or isinstance(value, str):
            return value if value in self.values else self.values[0]
        return min(self.values, key=lambda own: abs(math.asinh(float(own)) - math.asinh(value)))


@dataclass
class Space:
    """`defaults` are tried in order when nothing is tuned. The fastest of `baselines` that verifies is the baseline."""

    knobs: Sequence[Knob]
    constraints: Sequence[Expression] = ()
    facts: Scope = field(default_factory=dict)
    defaults: list[Config] = field(default_factory=list)
    baselines: list[Config] = field(default_factory=list)

    def config(self, point: Point) -> Config:
        return {knob.name: value for knob, value in zip(self.knobs, point, strict=True)}

    def point(self, config: Mapping[str, Setting]) -> Point:
        return tuple(config.get(knob.name, knob.values[0]) for knob in self.knobs)

    def admit(self, point: Point) -> Point | None:
        """Return `point` with its idle knobs at rest, or None if it breaks a constraint."""
        scope = self._settle(point)
        return self.point(scope) if all(rule.holds(scope) for rule in self.constraints) else None

    def has_knobs_of(self, config: Config) -> bool:
        return config.keys() == {knob.name for knob in self.knobs}

    def contains(self, config: Config) -> bool:
        point = self.point(config)
        listed = all(knob.open or value in knob.values for knob, value in zip(self.knobs, point, strict=True))
        return listed and self.config(point) == config and self.admit(point) == point

    def check(self, given: Mapping[str, object]) -> Config:
        """Validate a user's config. Knobs that it leaves out come from the first default that fits."""
        knobs = {knob.name: knob for knob in self.knobs}
        for name in given:
            if parsing.key(name) not in knobs:
                raise unknown("knob", name, knobs)
        chosen = {parsing.key(name): knobs[parsing.key(name)].read(value) for name, value in given.items()}
        for default in [*self.defaults, {}]:
            point = self.admit(self.point(default | chosen))
            if point is not None and chosen.items() <= self.config(point).items():
                return self.config(point)
        scope = self._settle(self.point([*self.defaults, {}][0] | chosen))
        causes = [f"it breaks `{rule.text}`" for rule in self.constraints if not rule.holds(scope)]
        idle = [knobs[name] for name in chosen if scope[name] != chosen[name]]
        causes += [f"{knob.name} applies only when `{knob.when.text}`" for knob in idle if knob.when]
        raise InputError(f"the config is outside the space: {'; '.join(causes)}")

    def adapt(self, config: Mapping[str, Setting]) -> Config | None:
        """Fit a config from another workload into this space, moving at most one number to meet the constraints."""
        wanted = self.point(config)
        point = tuple(
            value if knob.open and type(value) is int else knob.nearest(value)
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
        """Return up to `count` different points at random. A large space is never enumerated."""
        if self.listed is not None:
            return [self.listed[index] for index in rng.permutation(len(self.listed))[:count]]
        found: dict[Point, None] = {}
        for attempt in range(200):
            columns = [[knob.values[i] for i in rng.integers(len(knob.values), size=count)] for knob in self.knobs]
            found.update(dict.fromkeys(filter(None, map(self.admit, zip(*columns, strict=True)))))
            if len(found) >= count // 2 or (attempt >= 2 and len(found) >= 32):
                break
        return list(found)[:count]

    @cached_property
    def listed(self) -> list[Point] | None:
        """Every point, if the space is small enough to list."""
        if math.prod(len(knob.values) for knob in self.knobs) > _ENUMERATION_LIMIT:
            return None
        return self.enumerate()

    def enumerate(self) -> list[Point]:
        every = itertools.product(*(knob.values for knob in self.knobs))
        return list(dict.fromkeys(filter(None, map(self.admit, every))))

    def _settle(self, point: Point) -> Scope:
        scope = {**self.facts, **self.config(point)}
        for knob in self.knobs:
            if knob.when and not knob.when.holds(scope):
                scope[knob.name] = knob.values[0]
        return scope
