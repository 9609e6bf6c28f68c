"""Read a shape list into cases. The whole file is checked before any of it runs."""

import fnmatch
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from veritune import targets
from veritune.checking.suite import read_inputs, require_memory
from veritune.errors import InputError, unknown
from veritune.support import parsing, yaml_file
from veritune.support.files import digest
from veritune.support.yaml_file import Item, LocatedError
from veritune.workloads import registry
from veritune.workloads.op import BaseOp
from veritune.workloads.parity_options import LOSSES, MODELS
from veritune.workloads.workload import OPTIONS, Workload, accepted_options

VERSION = 1
MAX_CASES = 10_000
# Keys that are not part of the workload, and how each is read.
_SETTINGS: dict[str, Any] = {
    "name": str,
    "optional": partial(parsing.boolean, what="optional"),
    "device": parsing.device_ids,
    "seed": partial(parsing.integer, what="seed", minimum=0, maximum=2**63),
    "trials": partial(parsing.integer, what="trials", minimum=1),
    "steps": partial(parsing.integer, what="steps", minimum=1),
    **{key: partial(parsing.number, what=key, minimum=0) for key in ("rtol", "atol")},
    **{key: partial(parsing.number, what=key, minimum=0.001) for key in ("timeout", "time_budget")},
}
_FILES = ("inputs", "space")
_PARITY_KEYS = ("parity", "loss", "steps", "target", "name", "optional", "seed", "timeout")


@dataclass(frozen=True)
class Case:
    """A workload to verify and time or, if `parity` is (model, loss), a training run to compare."""

    place: str
    target: str
    workload: Workload | None
    parity: tuple[str, str] | None
    settings: dict[str, Any]

    @property
    def title(self) -> str:
        what = str(self.workload) if self.workload else f"parity {' '.join(self.parity or ())}"
        return f"{self.settings['name']}: {what}" if "name" in self.settings else what

    @property
    def key(self) -> str:
        return digest(self.target, self.workload and self.workload.key, self.parity, sorted(self.settings.items()))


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
    cases = {case.key: case for entry in entries for case in entry.cases()}
    return list(cases.values())


def select(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    """Keep the cases that match any pattern. Each word of a pattern must match a word of the title or the target."""

    def matches(case: Case, pattern: str) -> bool:
        words = [word.rstrip(":") for word in f"{case.title} {case.target}".lower().split()]
        return all(fnmatch.filter(words, wanted) for wanted in pattern.lower().split())

    chosen = [case for case in cases if not patterns or any(matches(case, pattern) for pattern in patterns)]
    if not chosen:
        raise InputError(
            f"no case matches {' or '.join(map(repr, patterns))}; a case's words are like: {cases[0].title}"
        )
    return chosen


def _kernel_keys(ops: Any) -> set[str]:
    attributes = {parsing.key(name) for op in ops for name in accepted_options(op)}
    return {"op", "target", "config", *_FILES, *attributes, *_SETTINGS} - {"steps"}


def _require_known(fields: dict[str, Item], keys: set[str]) -> None:
    for key, item in fields.items():
        if key not in keys:
            raise LocatedError(f"{item.path}:{item.key_line}: {unknown('key', key, keys)}")


class _Entry:
    """One item of `cases`. A default that does not apply to an op, such as gamma to cross entropy, is passed over."""

    def __init__(self, item: Item, defaults: dict[str, Item], find: Any) -> None:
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
        self.settings = {
            key: _setting(key, fields.pop(key)) for key in (*_SETTINGS, *_FILES, "config") if key in fields
        }
        self.axes = {key: _shapes(value) if key == "shape" else value.one_or_more(key) for key, value in fields.items()}
        self.count = math.prod(map(len, self.axes.values()))

    def cases(self) -> Iterator[Case]:
        for combination in itertools.product(*self.axes.values()):
            chosen = dict(zip(self.axes, combination, strict=True))
            target = chosen.pop("target").read("target", targets.read_name) if "target" in chosen else targets.AUTO
            place = f"{self.item.path}:{self.item.line}"
            if self.is_parity:
                model = chosen["parity"].read("parity", partial(parsing.choice, what="parity model", names=MODELS))
                read_loss = partial(parsing.choice, what="loss", names=LOSSES)
                loss = chosen["loss"].read("loss", read_loss) if "loss" in chosen else LOSSES[0]
                yield Case(place, "cpu" if target == targets.AUTO else target, None, (model, loss), self.settings)
            else:
                yield Case(place, target, self._workload(self.ops[id(chosen.pop("op"))], chosen), None, self.settings)

    def _workload(self, op: BaseOp, chosen: dict[str, Item]) -> Workload:
        names = {parsing.key(name): name for name in accepted_options(op)}
        options = {names[key]: _option(key, item) for key, item in chosen.items() if key in names}
        if "labels" in options and parsing.key(options["labels"]) != "index":
            options.pop("ignore_index", None)
        try:
            workload = Workload.create(op, **options)
            require_memory(workload)
        except InputError as error:
            raise _culprit(op, options, chosen, error, self.item).error(error) from None
        with self.item.blamed():
            workload.signature  # noqa: B018 - traces the program, which may refuse these options
            if "inputs" in self.settings:
                read_inputs(self.settings["inputs"], workload)
        return workload


def _culprit(op: BaseOp, options: dict[str, Any], chosen: dict[str, Item], error: InputError, case: Item) -> Item:
    """Return the value without which the error goes away."""
    for name in sorted(options, key=lambda name: (name == "labels", name not in OPTIONS)):
        try:
            require_memory(Workload.create(op, **{other: value for other, value in options.items() if other != name}))
        except InputError as remaining:
            if str(remaining)[:30] == str(error)[:30]:
                continue
        return chosen[parsing.key(name)]
    return case


def _option(key: str, item: Item) -> object:
    if key == "shape" and isinstance(item.value, list):
        return [extent.text("an extent") for extent in item.sequence("shape")]
    return item.text(key)


def _setting(key: str, item: Item) -> Any:
    if key == "config":
        return {name: value.text(name) for name, value in item.mapping("config").items()}
    if key in _FILES:
        path = (item.path.parent / item.text(key)).absolute()
        if not path.is_file():
            raise item.error(f"{key}: there is no file {path}")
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
