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
from veritune.errors import InputError
from veritune.lifting.lift import lifted
from veritune.nightly.case import Case
from veritune.support import parsing, yaml_file
from veritune.support.yaml_file import Item
from veritune.tuning.settings import SETTINGS
from veritune.workloads import registry
from veritune.workloads.op import BaseOp, Source
from veritune.workloads.options import KERNEL_FILE, LANGUAGES, LOSSES, MODELS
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
        total += math.prod(map(len, entries[-1].axes.values()))
        if total > MAX_CASES:
            raise item.error(f"the list expands past the limit of {MAX_CASES:,} cases")
    if defaults:
        usable = _kernel_keys(registry.built_in().values()).union(_PARITY_KEYS, *(entry.keys for entry in entries))
        top["defaults"].mapping("defaults", usable)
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


class _Entry:
    """One item of `cases`. A default that does not apply to an op, such as gamma to cross entropy, is passed over."""

    def __init__(self, item: Item, defaults: dict[str, Item], find: Callable[[str], BaseOp]) -> None:
        self.item, self._find, own = item, find, item.mapping("a case")
        fields = defaults | own
        if "parity" in own:
            self.keys = set(_PARITY_KEYS)
        elif "op" in fields:
            self.keys = _kernel_keys(entry.read("op", find) for entry in fields["op"].one_or_more("op"))
        else:
            item.mapping("a case", _kernel_keys(registry.built_in().values()) | {"parity"})  # it may be misspelt
            raise item.error("the case has no 'op'")
        item.mapping("a case", self.keys)
        fields = {key: value for key, value in fields.items() if key in self.keys}
        self.stated = {key: _setting(key, fields.pop(key)) for key in list(fields) if key in (*_SETTINGS, *_FILES)}
        if "config" in fields:
            is_users = any(key in KERNEL_FILE for key in self.stated)  # a macro keeps its letter case
            knobs = fields.pop("config").mapping("config")
            self.stated["config"] = {knob.key if is_users else name: knob.text(name) for name, knob in knobs.items()}
        self.axes = {key: _shapes(value) if key == "shape" else value.one_or_more(key) for key, value in fields.items()}
        if "chip" in own and not any(map(targets.takes_chip, map(_target, self.axes.get("target", [None])))):
            raise own["chip"].error("chip applies only to the Ascend targets")

    def cases(self) -> Iterator[Case]:
        place = f"{self.item.path}:{self.item.line}"
        for combination in itertools.product(*self.axes.values()):
            chosen = dict(zip(self.axes, combination, strict=True))
            target = _target(chosen.pop("target", None))
            if "parity" in chosen:
                model = chosen["parity"].read("parity", partial(parsing.choice, what="parity model", names=MODELS))
                read_loss = partial(parsing.choice, what="loss", names=LOSSES)
                loss = chosen["loss"].read("loss", read_loss) if "loss" in chosen else LOSSES[0]
                yield Case(place, "cpu" if target == targets.AUTO else target, None, self.stated, (model, loss))
            else:
                chip = {"chip": chosen.pop("chip").read("chip", targets.read_chip)} if "chip" in chosen else {}
                stated = self.stated | chip if targets.takes_chip(target) else self.stated
                with self.item.blamed():
                    workload = self._workload(chosen)
                yield Case(place, target, workload, stated)

    def _workload(self, chosen: dict[str, Item]) -> Workload:
        op, inputs = chosen.pop("op").read("op", self._find), self.stated.get("inputs")
        names = {parsing.key(name): name for name in accepted_options(op)}
        options = {names[key]: _option(key, item) for key, item in chosen.items() if key in names}
        if inputs:
            options = implied_options(inputs, op, options)
        if "labels" in options and parsing.key(options["labels"]) != "index":
            options.pop("ignore_index", None)
        of_file = {key: value for key, value in self.stated.items() if key in KERNEL_FILE}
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
        if inputs:
            read_inputs(inputs, workload)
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
