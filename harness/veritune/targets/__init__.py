"""Find targets by name. Each folder here exports its own as `TARGETS`."""

import importlib
import logging
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from veritune.errors import InputError, ToolchainError
from veritune.support import parsing
from veritune.targets.base import Target

AUTO = "auto"
_log = logging.getLogger("veritune")


@cache
def known() -> dict[str, type[Target]]:
    """Every target, in the order that `auto` prefers them."""
    folders = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]
    kinds = [kind for folder in folders for kind in importlib.import_module(f"{__name__}.{folder}").TARGETS]
    return {kind.name: kind for kind in sorted(kinds, key=lambda kind: kind.auto_rank)}


def read_name(name: object) -> str:
    return parsing.choice(name, "target", [AUTO, *known()])


def read_chip(name: object) -> str:
    return next(kind for kind in known().values() if kind.takes_chip).read_chip(str(name))


def chip_of(name: str, device: str) -> str | None:
    """The chip of a stored result. A device that has one ends with its name."""
    with suppress(InputError, KeyError):
        return known()[name].read_chip(device.rpartition(" ")[2])
    return None


def takes_chip(name: str) -> bool:
    return name == AUTO or known()[name].takes_chip


def select(name: str, device: object = None, say: Callable[[str], None] = _log.info, chip: str | None = None) -> Target:
    """Return the named target, which never falls back, or for `auto` the first that this machine can serve."""
    name, device_ids = read_name(name), parsing.device_ids(device)
    if name != AUTO:
        return known()[name].locate(device_ids, chip)
    passed_over: list[str] = []
    for kind in known().values():
        reason = "it takes no chip" if chip is not None and not kind.takes_chip else kind.why_absent()
        if reason is None:
            try:
                target = kind.locate(device_ids, chip)
            except ToolchainError as error:
                if kind.checks_alone:  # a card is present, and its owner must hear why it cannot be used
                    raise
                reason = str(error)
            else:
                say(f"target auto is {kind.name}" + (f" ({'; '.join(passed_over)})" if passed_over else ""))
                return target
        passed_over.append(f"not {kind.name}: {reason}")
    raise ToolchainError("this machine can serve no target:\n  " + "\n  ".join(passed_over))
