"""One tunable setting and its values."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from veritune.errors import InputError
from veritune.search.expression import Expression
from veritune.support import parsing

Setting = bool | int | float | str
# A config as the search handles it: one setting per knob, in the knobs' order.
Point = tuple[Setting, ...]


@dataclass(frozen=True)
class Knob:
    """While `when` is false the knob rests at its first value. An `open` knob accepts unlisted whole numbers too.

    A `reader` lets the knob take unlisted text, and raises `InputError` for text that does not suit.
    """

    name: str
    values: tuple[Setting, ...]
    when: Expression | None = None
    open: bool = False
    reader: Callable[[object], Setting] | None = field(default=None, compare=False)

    @cached_property
    def numeric(self) -> bool:
        return not any(isinstance(value, str | bool) for value in self.values)

    def read(self, given: object) -> Setting:
        """Return the setting that a user's value spells."""
        if self.reader:
            return self.reader(given)
        if self.open and self.numeric:
            return parsing.integer(given, self.name, minimum=0)
        if isinstance(self.values[0], bool):
            given = parsing.boolean(given, self.name)
        for value in self.values:
            if parsing.key(value) == parsing.key(given):
                return value
        raise InputError(f"{self.name} must be one of {', '.join(map(str, self.values))}, not {given!r}")

    def nearest(self, value: Setting) -> Setting:
        if self.reader and value not in self.values:
            with suppress(InputError):
                return self.reader(value)
        if not self.numeric or isinstance(value, str):
            return value if value in self.values else self.values[0]
        return min(self.values, key=lambda own: abs(math.asinh(float(own)) - math.asinh(value)))
