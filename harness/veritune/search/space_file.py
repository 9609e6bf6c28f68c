"""Read a tuning space from YAML. docs/tuning.md gives the format."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from veritune.errors import InputError
from veritune.search.expression import Expression, Scope
from veritune.search.space import Config, Knob, Requirement, Setting, Space
from veritune.support import parsing, yaml_file
from veritune.support.files import bundled
from veritune.support.yaml_file import Item

VERSION = 1
# Lists of values that depend on the machine or the compiler, which a knob takes with `from:`.
Sources = Mapping[str, Callable[[], Sequence[Setting]]]


def read_bundled(
    name: str, facts: Scope, sources: Sources, users_file: Path | None, requirement: Requirement | None = None
) -> Space:
    built_in = read(bundled("tuning_spaces") / name, facts, sources, requirement=requirement)
    return read(users_file, facts, sources, built_in, requirement) if users_file else built_in


def read(
    path: Path, facts: Scope, sources: Sources, built_in: Space | None = None, requirement: Requirement | None = None
) -> Space:
    """Read a space. A user's file is read against the `built_in` one, whose constraints and baselines it keeps."""
    keys = ("version", "knobs", "constraints", "costly", "defaults", *(() if built_in else ("baselines",)))
    top = yaml_file.read(path).mapping("a space", keys, required=["knobs"])
    if "version" in top:
        top["version"].read("version", lambda text: parsing.integer(text, "the space's version", 1, VERSION))
    inherited = {knob.name: knob for knob in built_in.knobs} if built_in else {}
    entries = top["knobs"].mapping("knobs", inherited or None)
    names = {*facts, *entries, *inherited}
    knobs = {name: _knob(name, item, names, sources, inherited.get(name)) for name, item in entries.items()}
    rules = top["constraints"].sequence("constraints") if "constraints" in top else []
    constraints = [*(built_in.constraints if built_in else ()), *(_expression(item, names) for item in rules)]
    costly = _expression(top["costly"], names) if "costly" in top else built_in.costly if built_in else None
    space = Space(list((inherited | knobs).values()), constraints, facts, costly=costly, requirement=requirement)
    space.defaults = _configs(space, top.get("defaults"))
    space.baselines = _configs(space, top.get("baselines")) or space.defaults[:1]
    if built_in:
        space.defaults = space.defaults or list(filter(None, map(space.adapt, built_in.defaults)))
        space.baselines = built_in.baselines
    return space


def _setting(text: str) -> Setting:
    for convert in (parsing.integer, parsing.number, parsing.boolean):
        with suppress(InputError):
            return convert(text, "a value")
    return text.strip().lower()


def _expression(item: Item, names: set[str]) -> Expression:
    return item.read("a constraint", lambda text: Expression(text, names, f"{item.path}:{item.line}"))


def _knob(name: str, item: Item, names: set[str], sources: Sources, inherited: Knob | None) -> Knob:
    fields = {"values": item}
    if isinstance(item.value, dict):
        fields = item.mapping(name, ("values", "from", "when", "open"))
    listed = fields["values"].one_or_more(name) if "values" in fields else []
    values = [entry.read(name, _setting) for entry in listed]
    if inherited:
        for index, entry in enumerate(listed):
            with entry.blamed():
                values[index] = inherited.read(values[index])
        inherited = replace(inherited, open=False)  # hints are moved to the values that the user lists
    if "from" in fields:
        values += sources[fields["from"].read("from", lambda text: parsing.choice(text, "source", sources))]()
    if not values:
        raise item.error(f"{name} has no values")
    knob = replace(inherited or Knob(name, ()), values=tuple(dict.fromkeys(values)))
    if "when" in fields:
        knob = replace(knob, when=_expression(fields["when"], names))
    if "open" in fields:
        knob = replace(knob, open=fields["open"].read("open", lambda text: parsing.boolean(text, "open")))
    return knob


def _configs(space: Space, item: Item | None) -> list[Config]:
    """Return the listed configs that suit this workload, in order."""
    knobs = [knob.name for knob in space.knobs]
    points = []
    for entry in item.sequence("a list of configs") if item else []:
        fields = dict(entry.mapping("a config", [*knobs, "when"]))
        when = _expression(fields.pop("when"), set(space.facts)) if "when" in fields else None
        wanted = {name: value.read(name, _setting) for name, value in fields.items()}
        if (when is None or when.holds(space.facts)) and (config := space.adapt(wanted)):
            points.append(space.point(config))
    return [space.config(point) for point in dict.fromkeys(points)]
