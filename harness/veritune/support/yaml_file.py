"""Read a user's YAML file into a tree that remembers its lines, within fixed limits.

Scalars stay text. Whoever knows what a value means converts it with `parsing`, so `1e-4`, `"2"` and `08` read as
they look.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from veritune.errors import InputError, unknown
from veritune.support import parsing

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 16
MAX_VALUES = 1_000_000
_TAGS = ("!", "str", "int", "float", "bool", "seq", "map")
T = TypeVar("T")


class LocatedError(InputError):
    """An input error whose message already starts with a file and line."""


@dataclass(slots=True)
class Item:
    """A value of the file. `size` counts the values under it, with aliases expanded. `key` is as it was typed."""

    path: Path
    line: int
    value: "str | list[Item] | dict[str, Item] | None"
    key_line: int = 0
    size: int = 1
    key: str = ""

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
    text = _read_text(path)
    try:
        roots = [root for root in _Composer(path, text).children(0) if root.value is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        lines = [*text.splitlines(), ""]
        if "\t" in lines[min(line, len(lines) - 1)]:
            raise LocatedError(f"{path}:{line + 1}: a tab; YAML is indented with spaces") from None
        start = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise LocatedError(f"{path}:{line + 1}: not valid YAML: {error.problem}{start}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1  # libyaml counts bytes
        raise LocatedError(f"{path}:{line}: not a text file: {error.reason}") from None
    if not roots:
        raise LocatedError(f"{path}:1: the file is empty")
    if len(roots) > 1:
        raise roots[1].error("a second YAML document; put everything in one")
    return roots[0]


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    # YAML's encodings are JSON's. A byte of any other does no harm in a comment, and is refused in a value.
    text = data.decode(json.detect_encoding(data), errors="replace")
    return text.replace("\N{NO-BREAK SPACE}", " ").rstrip("\x1a")


class _Composer:
    """Makes items of libyaml's events. Its own composer would overflow the stack on a deep file."""

    def __init__(self, path: Path, text: str) -> None:
        self._path, self._events = path, yaml.parse(text, yaml.CBaseLoader)
        self._anchored: dict[str, Item | None] = {}  # None while its collection is still open

    def children(self, depth: int) -> list[Item]:
        """Read up to the end of the open collection, or at depth 0 of the file."""
        children, size = [], 0
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                break
            if isinstance(event, yaml.NodeEvent):
                children.append(self._item(event, depth))
                size += children[-1].size
                if size > MAX_VALUES:
                    raise children[-1].error(f"the file expands past the limit of {MAX_VALUES:,} values")
        return children

    def _item(self, event: Any, depth: int) -> Item:
        item = Item(self._path, event.start_mark.line + 1, None)
        if depth > MAX_DEPTH:
            raise item.error(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchored:
                raise item.error(f"not valid YAML: found undefined alias {event.anchor!r}")
            if (original := self._anchored[event.anchor]) is None:
                raise item.error("this value holds an alias of itself")
            return replace(original)
        if event.tag and event.tag.removeprefix("tag:yaml.org,2002:") not in _TAGS:
            raise item.error(f"the tag {event.tag} is not supported")
        self._anchored[event.anchor] = None
        if isinstance(event, yaml.CollectionStartEvent):
            children = self.children(depth + 1)
            item.size += sum(child.size for child in children)
            item.value = children if isinstance(event, yaml.SequenceStartEvent) else _pair_up(children)
        elif "\N{REPLACEMENT CHARACTER}" in event.value:
            raise item.error(f"{event.value!r} is not in UTF-8 or UTF-16; save the file as one of those")
        elif event.style or event.value.lower() not in ("", "~", "null"):
            item.value = event.value
        self._anchored[event.anchor] = item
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
            value.key_line, value.key = key.line, key.text("a key").strip()
            own[name] = last = value
    return merged | own
