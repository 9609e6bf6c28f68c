"""Read a user's YAML file into a tree that remembers its lines, within fixed limits.

Scalars stay text. Whoever knows what a value means converts it with `parsing`, so `1e-4`, `"2"` and `08` read as
they look.
"""

import codecs
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import yaml

from veritune.errors import InputError, unknown
from veritune.support import parsing

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 16
MAX_VALUES = 1_000_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
T = TypeVar("T")


class LocatedError(InputError):
    """An input error whose message already starts with a file and line."""


@dataclass(slots=True)
class Item:
    """A value of the file. `size` counts the values under it, with aliases expanded."""

    path: Path
    line: int
    value: "str | list[Item] | dict[str, Item] | None"
    key_line: int = 0
    size: int = 1

    def error(self, cause: object) -> LocatedError:
        return LocatedError(f"{self.path}:{self.line}: {cause}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this item's place to any input error that has none."""
        try:
            yield
        except LocatedError:
            raise
        except InputError as error:
            raise self.error(error) from None

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            raise self.error(f"{what} must be a single value, not {self._kind()}")
        return self.value

    def read(self, what: str, convert: Callable[[str], T]) -> T:
        with self.blamed():
            return convert(self.text(what))

    def sequence(self, what: str) -> "list[Item]":
        if not isinstance(self.value, list):
            raise self.error(f"{what} must be a list, not {self._kind()}")
        if not self.value:
            raise self.error(f"{what} is an empty list")
        return self.value

    def one_or_more(self, what: str) -> "list[Item]":
        return self.sequence(what) if isinstance(self.value, list) else [self]

    def mapping(self, what: str, keys: Iterable[str] | None = None, required: Iterable[str] = ()) -> "dict[str, Item]":
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping of keys to values, not {self._kind()}")
        for name, item in self.value.items():
            if keys is not None and name not in keys:
                raise LocatedError(f"{self.path}:{item.key_line}: {unknown('key', name, keys)}")
        for name in required:
            if name not in self.value:
                raise self.error(f"{what} has no '{name}'")
        return self.value

    def _kind(self) -> str:
        kinds: dict[type, str] = {list: "a list", dict: "a mapping", type(None): "empty"}
        return kinds.get(type(self.value)) or repr(self.value)


def read(path: Path) -> Item:
    """Parse `path`. Keys are folded by `parsing.key`; anchors and `<<` merges are resolved."""
    text = _decode(path)
    try:
        return _Parser(path, yaml.parse(text, _LOADER)).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        lines = [*text.splitlines(), ""]
        if "\t" in lines[min(line, len(lines) - 1)]:
            raise LocatedError(f"{path}:{line + 1}: a tab; YAML is indented with spaces") from None
        start = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise LocatedError(f"{path}:{line + 1}: not valid YAML: {error.problem}{start}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise LocatedError(f"{path}:{line}: not a text file: {error.reason}") from None


def _decode(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return data.decode(encoding).replace("\u00a0", " ").rstrip("\x1a")
        except UnicodeDecodeError:
            continue
    raise InputError(f"{path} is not text in UTF-8 or UTF-16")


class _Parser:
    """Builds items from parser events, so that a limit is met before the rest of the file is looked at."""

    def __init__(self, path: Path, events: Iterator[yaml.Event]) -> None:
        self.path = path
        self.events = events
        self.anchors: dict[str, Item] = {}

    def document(self) -> Item:
        roots = [self._item(event, 0) for event in self.events if isinstance(event, yaml.NodeEvent)]
        roots = [root for root in roots if root.value is not None]
        if not roots:
            raise LocatedError(f"{self.path}:1: the file is empty")
        if len(roots) > 1:
            raise roots[1].error("a second YAML document; put everything in one")
        return roots[0]

    def _item(self, event: yaml.NodeEvent, depth: int) -> Item:
        item = Item(self.path, event.start_mark.line + 1 if event.start_mark else 1, None)
        if depth > MAX_DEPTH:
            raise item.error(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise item.error(f"the alias *{event.anchor} has no anchor before it")
            named = self.anchors[event.anchor]
            return Item(self.path, named.line, named.value, size=named.size)
        tag = getattr(event, "tag", None)
        if tag and tag.removeprefix("tag:yaml.org,2002:") not in ("str", "int", "float", "bool", "seq", "map"):
            raise item.error(f"the tag {tag} is not supported")
        if isinstance(event, yaml.ScalarEvent):
            item.value = None if not event.style and event.value.lower() in ("", "~", "null") else event.value
        else:
            children = []
            while isinstance(child := next(self.events), yaml.NodeEvent):
                children.append(self._item(child, depth + 1))
                item.size += children[-1].size
                if item.size > MAX_VALUES:
                    raise children[-1].error(f"the file expands past the limit of {MAX_VALUES:,} values")
            item.value = children if isinstance(event, yaml.SequenceStartEvent) else _pair_up(children)
        if event.anchor:
            self.anchors[event.anchor] = item
        return item


def _pair_up(children: list[Item]) -> dict[str, Item]:
    merged: dict[str, Item] = {}
    own: dict[str, Item] = {}
    last: Item | None = None
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = parsing.key(key.text("a key"))
        # Inside {braces}, YAML cuts `shape: 8,59,6` or `(8, 59, 6)` at each comma, and takes the rest for keys.
        if value.value is None and name.strip("()").isdigit() and last and isinstance(last.value, str):
            last.value += f",{name}"
        elif name == "<<":
            for source in value.one_or_more("'<<'"):
                merged = source.mapping("what '<<' merges") | merged
        elif name in own:
            raise key.error(f"duplicate key '{name}'; it is first given on line {own[name].key_line}")
        else:
            value.key_line = key.line
            own[name] = last = value
    return merged | own
