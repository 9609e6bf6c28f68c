"""Read a shape list into cases. The whole file is checked before any of it runs."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from veritune import targets
from veritune.checking.input_file import implied_options, read_inputs
from veritune.errors import InputError, unknown
from veritune.lifting.lift import lifted
from veritune.nightly.case import Case, CaseSettings
from veritune.support import parsing, yaml_file
from veritune.support.yaml_file import Item, LocatedError
from veritune.tuning.settings import SETTINGS
from veritune.workloads import registry
from veritune.workloads.op import BaseOp, Source
from veritune.workloads.options import KERNEL_FILE, LANGUAGES
from veritune.workloads.parity_options import LOSSES, MODELS
from veritune.workloads.workload import Workload, accepted_options

VERSION = 1
MAX_CASES = 10_000
# How each setting that is a single value is read.
_SETTINGS: dict[str, Callable[[str], Any]] = {
    "name": str,
    "optional": partial(parsing.boolean, what="optional"),
    "device": parsing.device_ids,
    "steps": partial(parsing.integer, what="steps", minimum=1),
    **{key: option.read for key, option in KERNEL_FILE.items()},
    **{key: option.read for key, option in SETTINGS.items() if option.metavar},  # the switches are the run's alone
}
_FILES = ("inputs", "space")
_PARITY_KEYS = ("parity", "loss", "steps", "target", "name", "optional", "seed", "timeout")
# A bad workload is blamed on the first option that spoils it. These come first, since others depend on them.
_LEADING_OPTIONS = ("shape", "dtype", "labels")


def read(path: Path) -> list[Case]:
    top = yaml_file.read(path).mapping("a shape list", ("version", "defaults", "cases", "anchors"), required=["cases"])
    if "version" in top:
        top["version"].read("version", lambda text: parsing.integer(text, "the list's version", 1, VERSION))
    defaults = top["defaults"].mapping("defaults") if "defaults" in top and top["defaults"].value else {}
    find = cache(partial(registry.find, relative_to=path.parent))
    entries, total = [], 0
    for item in top["cases"].sequence("cases"):
        entries.append(_Entry(item, defaults, find))
        total += entries[-1].count
        if total > MAX_CASES:
            raise item.error(f"the list expands past the limit of {MAX_CASES:,} cases")
    usable = {key for entry in entries for key in entry.keys} | {
        *_PARITY_KEYS,
        *_kernel_keys(registry.built_in().values()),
    }
    _require_known(defaults, usable)
    cases = _with_op_files([case for entry in entries for case in entry.cases()], path.parent)
    return list({case.key: case for case in cases}.values())


def _with_op_files(cases: list[Case], folder: Path) -> Iterator[Case]:
    """Tell apart ops that have the same name in different files."""
    specs = defaultdict(set)
    for workload in (case.workload for case in cases if case.workload):
        specs[workload.op.name].add(workload.spec)
    for case in cases:
        op = case.workload.op if case.workload else None
        yield replace(case, op_file=op.origin(folder)) if op and len(specs[op.name]) > 1 else case


def _kernel_keys(ops: Iterable[BaseOp]) -> set[str]:
    attributes = {parsing.key(name) for op in ops for name in accepted_options(op)}
    return {"op", "target", "chip", "config", "lift", *_FILES, *attributes, *_SETTINGS} - {"steps"}


def _require_known(fields: dict[str, Item], keys: set[str]) -> None:
    for key, item in fields.items():
        if key not in keys:
            raise LocatedError(f"{item.path}:{item.key_line}: {unknown('key', key, keys)}")


class _Entry:
    """One item of `cases`. A default that does not apply to an op, such as gamma to cross entropy, is passed over."""

    def __init__(self, item: Item, defaults: dict[str, Item], find: Callable[[str], BaseOp]) -> None:
        self.item, own = item, item.mapping("a case")
        self.is_parity = "parity" in own
        self.ops: dict[int, BaseOp] = {}
        if not self.is_parity:
            if "op" not in own and "op" not in defaults:
                _require_known(own, _kernel_keys(registry.built_in().values()) | {"parity"})
                raise item.error("the case has no 'op'")
            self.ops = {id(entry): entry.read("op", find) for entry in (defaults | own)["op"].one_or_more("op")}
        self.keys = set(_PARITY_KEYS) if self.is_parity else _kernel_keys(self.ops.values())
        _require_known(own, self.keys)
        fields = {key: value for key, value in (defaults | own).items() if key in self.keys}
        stated = {key: _setting(key, fields.pop(key)) for key in list(fields) if key in (*_SETTINGS, *_FILES, "config")}
        of_file = {key: stated.pop(key) for key in KERNEL_FILE if key in stated}
        self.settings = CaseSettings(**stated, kernel_file=of_file)
        if of_file and self.settings.config:  # a macro keeps its letter case
            typed = [value.key for value in (defaults | own)["config"].mapping("config").values()]
            self.settings = replace(self.settings, config=dict(zip(typed, self.settings.config.values(), strict=True)))
        self.axes = {key: _shapes(value) if key == "shape" else value.one_or_more(key) for key, value in fields.items()}
        self.count = math.prod(map(len, self.axes.values()))
        if "chip" in own and not any(map(targets.takes_chip, map(_target, self.axes.get("target", [None])))):
            raise own["chip"].error("chip applies only to the Ascend targets")

    def cases(self) -> Iterator[Case]:
        for combination in itertools.product(*self.axes.values()):
            chosen = dict(zip(self.axes, combination, strict=True))
            target = _target(chosen.pop("target", None))
            place = f"{self.item.path}:{self.item.line}"
            if self.is_parity:
                model = chosen["parity"].read("parity", partial(parsing.choice, what="parity model", names=MODELS))
                read_loss = partial(parsing.choice, what="loss", names=LOSSES)
                loss = chosen["loss"].read("loss", read_loss) if "loss" in chosen else LOSSES[0]
                yield Case(place, "cpu" if target == targets.AUTO else target, None, (model, loss), self.settings)
            else:
                chip = chosen.pop("chip").read("chip", targets.read_chip) if "chip" in chosen else None
                settings = replace(self.settings, chip=chip if targets.takes_chip(target) else None)
                yield Case(place, target, self._workload(self.ops[id(chosen.pop("op"))], chosen), None, settings)

    def _workload(self, op: BaseOp, chosen: dict[str, Item]) -> Workload:
        names = {parsing.key(name): name for name in accepted_options(op)}
        options = {names[key]: _option(key, item) for key, item in chosen.items() if key in names}
        with self.item.blamed():
            if self.settings.inputs:
                options = implied_options(self.settings.inputs, op, options)
            if "labels" in options and parsing.key(options["labels"]) != "index":
                options.pop("ignore_index", None)
            of_file = dict(self.settings.kernel_file)
            of_file |= {key: self.item.path.parent / of_file[key] for key in LANGUAGES if key in of_file}
            try:
                workload = Workload.create(op, **options, **of_file)
            except InputError:
                _blame_an_option(op, options, chosen)
                raise
            wants_lifting = "lift" in chosen and chosen["lift"].read("lift", partial(parsing.boolean, what="lift"))
            # As with other defaults, it is passed over for an op that it does not apply to.
            if wants_lifting and (workload.source == Source.AKG_FUNCTION or "lift" in self.item.mapping("a case")):
                workload = lifted(workload)
            workload.signature  # noqa: B018 - traces the program, which may refuse these options
            if self.settings.inputs:
                read_inputs(self.settings.inputs, workload)
        return workload


def _blame_an_option(op: BaseOp, options: dict[str, Any], chosen: dict[str, Item]) -> None:
    """Make the workload with one more option at a time, so that the error gets the line of the one that causes it."""
    so_far = {}
    for name in sorted(options, key=lambda name: name not in _LEADING_OPTIONS):
        so_far[name] = options[name]
        if parsing.key(name) in chosen:
            with chosen[parsing.key(name)].blamed():
                Workload.create(op, **so_far)


def _target(item: Item | None) -> str:
    return item.read("target", targets.read_name) if item else targets.AUTO


def _option(key: str, item: Item) -> object:
    if key == "shape" and isinstance(item.value, list):
        return [extent.text("an extent") for extent in item.sequence("shape")]
    return item.text(key)


def _setting(key: str, item: Item) -> Any:
    if key == "config":
        return {name: value.text(name) for name, value in item.mapping("config").items()}
    if key in ("skip_rows", "arg_order"):
        item = replace(item, value=",".join(kind.text(key) for kind in item.one_or_more(key)))
    if key in _FILES:
        path = (item.path.parent / item.text(key)).absolute()
        if not path.is_file():
            raise item.error(f"{key}: there is no file {path}")
        if key == "space":
            yaml_file.read(path)  # its knobs wait for a target, which this machine may lack
        return path
    return item.read(key, _SETTINGS[key])


def _shapes(item: Item) -> list[Item]:
    """A list of whole numbers is one shape. Any other list holds several."""
    parts = item.one_or_more("shape")
    texts = [part.value.strip() for part in parts if isinstance(part.value, str)]
    if len(texts) < len(parts):
        return parts
    if any(text.count("(") != text.count(")") for text in texts):  # YAML has cut `[(8, 6), (4, 6)]` at its commas
        pieces = re.findall(r"\([^()]*\)|[^,]+", ",".join(texts))
        return [Item(item.path, item.line, piece) for piece in pieces]
    return parts if all(re.search(r"[,xX*\u00d7\s]", text) for text in texts) else [item]
