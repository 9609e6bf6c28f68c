"""Read a tuning space from YAML. docs/tuning.md gives the format."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from veritune.errors import InputError
from veritune.search.expression import Expression, Scope
from veritune.search.space import Config, Knob, Requirement, Setting, Space
from veritune.support import parsing, yaml_file
from veritune.support.files import bundled
from veritune.support.yaml_file import Item

VERSION = 2  # 2 added `groups`
# Lists of values that depend on the machine or the compiler, which a knob takes with `from:`.
Sources = Mapping[str, Callable[[], Sequence[Setting]]]
_Section = dict[str, Item]
_GROUP_KEYS = ("when", "knobs", "constraints")


@dataclass(frozen=True)
class KnobSyntax:
    """Reads a knob's name as it was typed, and each of its values, for a space whose knobs are the user's own."""

    name: Callable[[str], str] = parsing.key
    value: Callable[[str, str], Setting] = lambda _knob, text: _setting(text)


def read_bundled(
    name: str, facts: Scope, sources: Sources, users_file: Path | None, requirement: Requirement | None = None
) -> Space:
    built_in = read(bundled("tuning_spaces") / name, facts, sources, requirement=requirement)
    return read(users_file, facts, sources, built_in, requirement) if users_file else built_in


def read(
    path: Path,
    facts: Scope,
    sources: Sources,
    built_in: Space | None = None,
    requirement: Requirement | None = None,
    syntax: KnobSyntax | None = None,
) -> Space:
    """Read a space. A user's file is read against the `built_in` one, whose constraints and baselines it keeps."""
    keys = ("version", "knobs", "groups", "constraints", "costly", "defaults", "baselines")
    file = yaml_file.read(path)
    top = file.mapping("a space", keys)
    if "version" in top:
        top["version"].read("version", lambda text: parsing.integer(text, "the space's version", 1, VERSION))
    groups = top["groups"].mapping("groups") if "groups" in top else {}
    if not groups:
        file.mapping("a space", required=["knobs"])
    sections = [top, *(item.mapping(name, _GROUP_KEYS, required=["when"]) for name, item in groups.items())]

    reader = _SpaceReader(facts, sources, built_in, sections, syntax or KnobSyntax())
    for section in sections:
        reader.add(section)
    costly = reader.expression(top["costly"]) if "costly" in top else built_in.costly if built_in else None
    space = Space(list(reader.knobs.values()), reader.constraints, facts, costly=costly, requirement=requirement)
    space.defaults = _configs(space, top.get("defaults"))
    if built_in is None:
        space.baselines = _configs(space, top.get("baselines")) or space.defaults[:1]
        return space
    space.defaults = space.defaults or list(filter(None, map(space.adapt, built_in.defaults)))
    space.baselines = built_in.baselines
    if "baselines" in top and (_configs(built_in, top["baselines"]) or built_in.defaults[:1]) != built_in.baselines:
        raise top["baselines"].error("every speed-up is over the shipped baselines: leave them out, or as they were")
    return space


class _SpaceReader:
    """Gathers the knobs and constraints of a file's sections: its top level, then each group."""

    def __init__(
        self, facts: Scope, sources: Sources, built_in: Space | None, sections: list[_Section], syntax: KnobSyntax
    ) -> None:
        self._sources, self._syntax = sources, syntax
        self._inherited = {knob.name: knob for knob in built_in.knobs} if built_in else {}
        self._names = {*facts, *self._inherited, *(name for section in sections for name in self._entries(section))}
        self.knobs = dict(self._inherited)
        self.constraints = list(built_in.constraints) if built_in else []

    def add(self, section: _Section) -> None:
        """A group's knobs apply, and its constraints are tested, only where its `when` holds."""
        group = self.expression(section["when"]) if "when" in section else None
        for name, item in self._entries(section).items():
            self.knobs[name] = self._knob(name, item, group)
        for item in section["constraints"].sequence("constraints") if "constraints" in section else []:
            rule = self.expression(item)
            self.constraints.append(rule.only_where(group) if group else rule)

    def expression(self, item: Item) -> Expression:
        return _expression(item, self._names)

    def _entries(self, section: _Section) -> dict[str, Item]:
        entries = {}
        for item in section["knobs"].mapping("knobs", self._inherited or None).values() if "knobs" in section else ():
            with replace(item, line=item.key_line).blamed():
                entries[self._syntax.name(item.key)] = item
        return entries

    def _knob(self, name: str, item: Item, group: Expression | None) -> Knob:
        fields = {"values": item}
        if isinstance(item.value, dict):
            fields = item.mapping(name, ("values", "from", "when", "open"))
        inherited = self._inherited.get(name)
        # A user's knob is not open unless they say so, and hints are moved to the values that they list.
        knob = replace(inherited or Knob(name, ()), values=self._values(name, fields), open=False)
        if not knob.values:
            raise item.error(f"{name} has no values")
        if "when" in fields:
            knob = replace(knob, when=self.expression(fields["when"]))
        if group:
            knob = replace(knob, when=knob.when.and_also(group) if knob.when else group)
        if "open" in fields:
            knob = replace(knob, open=fields["open"].read("open", lambda text: parsing.boolean(text, "open")))
        return knob

    def _values(self, name: str, fields: _Section) -> tuple[Setting, ...]:
        def setting(text: str) -> Setting:
            value = self._syntax.value(name, text)
            return self._inherited[name].read(value) if self._inherited else value

        listed = fields["values"].one_or_more(name) if "values" in fields else []
        values = [entry.read(name, setting) for entry in listed]
        if "from" in fields:
            source = fields["from"].read("from", lambda text: parsing.choice(text, "source", self._sources))
            values += self._sources[source]()
        return tuple(dict.fromkeys(values))


def _setting(text: str) -> Setting:
    for convert in (parsing.integer, parsing.number, parsing.boolean):
        with suppress(InputError):
            return convert(text, "a value")
    return text.strip().lower()


def _expression(item: Item, names: set[str]) -> Expression:
    return item.read("a constraint", lambda text: Expression(text, names, f"{item.path}:{item.line}"))


def _configs(space: Space, item: Item | None) -> list[Config]:
    """Return the listed configs that suit this workload, in order."""
    knobs = {parsing.key(knob.name): knob.name for knob in space.knobs}
    points = []
    for entry in item.sequence("a list of configs") if item else []:
        fields = dict(entry.mapping("a config", [*knobs, "when"]))
        when = _expression(fields.pop("when"), set(space.facts)) if "when" in fields else None
        wanted = {knobs[name]: value.read(name, _setting) for name, value in fields.items()}
        if (when is None or when.holds(space.facts)) and (config := space.adapt(wanted)):
            points.append(space.point(config))
    return [space.config(point) for point in dict.fromkeys(points)]
