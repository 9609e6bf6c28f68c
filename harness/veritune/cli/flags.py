"""Flags that several commands share. Values stay text here; `parsing` reads them, as it does for YAML."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from veritune.errors import InputError, unknown
from veritune.support.formatting import flag
from veritune.tuning.settings import CHECKING, SEARCH
from veritune.workloads import registry
from veritune.workloads.options import ATTRIBUTES, TENSORS, WORKLOAD, Option
from veritune.workloads.workload import accepted_options

Decorator = Callable[[Any], Any]
SHAPE_LIST_SUFFIXES = (".yaml", ".yml")


def _together(*options: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def _of(options: Mapping[str, Option]) -> Decorator:
    """A flag that is not given has the value None, a switch too."""
    flags = []
    for name, option in options.items():
        names = f"{flag(name)}/{flag(f'no_{name}')}" if option.is_on else flag(name)
        is_flag = option.metavar is None
        flags.append(click.option(names, metavar=option.metavar, is_flag=is_flag, default=None, help=option.help))
    return _together(*flags)


workload = _together(
    _of(WORKLOAD),
    click.option("--attr", "attrs", metavar="NAME=X", multiple=True, help="Any other attribute of the op."),
)
checking = _of(CHECKING)
search = _of(SEARCH)
chip = click.option("--chip", metavar="NAME", help="The Ascend chip, as 910 or 910B2.  [default: the card's, or 910]")
device = click.option("--device", metavar="IDS", help="Ascend cards to use, as 0 or 0,1.  [default: $DEVICE_ID or 0]")
target = _together(
    click.option(
        "--target", metavar="NAME", help="ascend, ascend-sim, cpu, or auto: the first of those that works here."
    ),
    device,
    chip,
)
results = click.option(
    "--results", metavar="DIR", help="The results folder.  [default: $VERITUNE_RESULTS or ./results]"
)
narrowing = _together(
    workload,
    click.option("--target", metavar="NAME", help="Only this target."),
    click.option("--chip", metavar="NAME", help="Only this Ascend chip."),
    results,
)
as_json = click.option(
    "--json", is_flag=True, expose_value=False, help="Print one JSON object, and all else to standard error."
)
jobs = click.option("--jobs", metavar="N", help="Builds to run at once.  [default: one per core]")
placement = _together(
    jobs,
    click.option("--ray", metavar="ADDRESS", help="Spread the work over this Ray cluster."),
)
one_kernel = _together(
    click.argument("op"),
    workload,
    target,
    click.option("--config", metavar="JSON", help="Use this config; knobs left out take default values."),
    click.option("--dim", metavar="STRING", help="For an AKG function: band, axis and two tiles, for each axis."),
    checking,
    results,
)
show_source = click.option(
    "--show-source", is_flag=True, help="Print the traced and derived program and the generated source."
)


def keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, as the Python API takes them."""
    return {name: value for name, value in given.items() if value is not None and name != "attrs"} | of_workload(given)


def of_workload(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that name the workload."""
    options = {name: given[name] for name in WORKLOAD}
    for pair in given["attrs"]:
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--attr takes NAME=VALUE, not {pair!r}")
        options[_attribute(name.strip())] = value
    return {name: value for name, value in options.items() if value is not None}


def _attribute(name: str) -> str:
    """Options travel as keywords beside the command's own, so a stray name must not pass for one of those."""
    command = click.get_current_context().params
    if not command["op"] or command["op"].lower().endswith(SHAPE_LIST_SUFFIXES):
        return name
    op = registry.find(command["op"])
    is_flag = name in command and name not in TENSORS | ATTRIBUTES
    if name not in accepted_options(op):
        error = unknown(f"attribute of {op.name}:", name, op.attributes)
        raise InputError(f"{error}; {name} is an argument of the command itself") if is_flag else error
    if is_flag:
        raise InputError(f"{op.name} has an attribute named {name}, as an argument of this command is: rename it")
    return name
