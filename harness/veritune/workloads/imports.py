"""Run an op file with private copies of the user's modules that it imports.

Python keeps one module to a name for the life of a process. That would give `old/op.py` and `new/op.py` the same
`helper`, hide an edit to it, and let its `import akg` through. Installed packages are shared as usual.
"""

import ast
import builtins
import importlib
import importlib.util
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from veritune.errors import InputError

AKG_PACKAGES = ("akg", "tvm", "topi")
_serial_numbers = itertools.count()


class Importer:
    """One run of an op file. A module is known by its place: its file, or its folder if it is a package."""

    def __init__(self, op_file: Path, with_akg: bool) -> None:
        self.op_file, self.with_akg = op_file, with_akg
        self.modules: dict[Path, ModuleType] = {}
        self.places: dict[str, Path | None] = {}
        self.sources: dict[Path, str] = {}
        importlib.invalidate_caches()

    def run(self) -> dict[str, Any]:
        """Return the op file's names. `sources` then holds every file of the user's that its code can import."""
        scope = vars(self._module(self.op_file))
        unread = list(self.sources)
        while unread:  # an import inside a function has not run yet
            for file in map(_code_of, self._named_in(unread.pop())):
                if file.is_file() and file not in self.sources:
                    self.sources[file] = read_source(file)
                    unread.append(file)
        return scope

    def _import(
        self,
        name: str,
        scope: Mapping[str, Any] | None = None,
        _locals: object = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        top, *rest = name.split(".")
        if level:
            assert scope is not None
            first, rest = Path(scope["__file__"]).parents[level - 1], name.split(".") if name else []
        elif top in AKG_PACKAGES and not self.with_akg:
            return _Inert()
        elif own := self._own_place(top):
            first = own
        else:
            try:
                return builtins.__import__(name, fromlist=fromlist or ())
            except ModuleNotFoundError as error:
                # An installed package that needs AKG gets a private copy too, in which that import is inert.
                needs_akg = str(error.name).partition(".")[0] in AKG_PACKAGES and not self.with_akg
                if not needs_akg or (installed := self._place(top)) is None:
                    raise
                first = self.places[top] = installed
        place = first
        self._module(place)
        for part in rest:
            if (child := self._import_child(place, part)) is None:
                raise ModuleNotFoundError(f"No module named {'.' * level + name!r}", name=name)
            place = child
        for part in fromlist or ():
            for wanted in getattr(self.modules[place], "__all__", ()) if part == "*" else [part]:
                if not hasattr(self.modules[place], wanted):
                    self._import_child(place, wanted)
        return self.modules[place if fromlist else first]

    def _import_child(self, package: Path, name: str) -> Path | None:
        child = _child(package, name)
        if child is not None and child not in self.modules:
            setattr(self.modules[package], name, self._module(child))
        elif child is not None:
            vars(self.modules[package]).setdefault(name, self.modules[child])
        return child

    def _module(self, place: Path) -> ModuleType:
        if place in self.modules:
            return self.modules[place]
        file = _code_of(place)
        module = ModuleType(f"{place.stem}#{next(_serial_numbers)}")
        vars(module).update(__file__=str(file), __builtins__=vars(builtins) | {"__import__": self._import})
        self.modules[place] = sys.modules[module.__name__] = module  # dataclasses look their module up there
        if file.is_file():
            if file not in self.sources:
                self.sources[file] = read_source(file)
            try:
                exec(compile(self.sources[file], str(file), "exec"), vars(module))
            except BaseException:
                del self.modules[place]
                raise
        return module

    def _own_place(self, name: str) -> Path | None:
        """Where a top-level module is, if it is the user's own."""
        if name in (*AKG_PACKAGES, "veritune", "__main__") or name in sys.stdlib_module_names:
            return None
        if name not in self.places:
            place = self._place(name)
            if place is None:
                return None  # the op file may yet add to sys.path
            is_neighbour = place.parent == self.op_file.parent
            is_installed = not is_neighbour and any(place.parent.glob("*.dist-info"))
            self.places[name] = None if is_installed or _is_compiled(place) else place
        return self.places[name]

    def _place(self, name: str) -> Path | None:
        spec = PathFinder.find_spec(name, [str(self.op_file.parent), str(package_root(self.op_file)), *sys.path])
        if spec is None and name not in sys.modules:
            spec = importlib.util.find_spec(name)  # an editable install
        elif spec is None:
            spec = getattr(sys.modules[name], "__spec__", None)
        found = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
        return Path(found).resolve() if found and Path(found).exists() else None

    def _named_in(self, file: Path) -> Iterator[Path]:
        """Yield the places of the user's modules that the import statements of `file` name."""
        try:
            statements = list(ast.walk(ast.parse(self.sources[file])))
        except SyntaxError:
            return  # it is reported if the import ever runs
        for statement in statements:
            if isinstance(statement, ast.Import):
                level, paths = 0, [alias.name.split(".") for alias in statement.names]
            elif isinstance(statement, ast.ImportFrom):
                package = statement.module.split(".") if statement.module else []
                level, paths = statement.level, [[*package, alias.name] for alias in statement.names]
            else:
                continue
            for parts in paths:
                place = file.parents[level - 1] if level else self._own_place(parts.pop(0))
                while place is not None:
                    yield place
                    place = _child(place, parts.pop(0)) if parts else None


def package_root(file: Path) -> Path:
    """The folder above the outermost package that holds `file`, or else its own folder."""
    return next(folder for folder in file.parents if not _code_of(folder).is_file())


def read_source(path: Path) -> str:
    try:
        return importlib.util.decode_source(path.read_bytes())
    except (OSError, UnicodeDecodeError, SyntaxError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _code_of(place: Path) -> Path:
    return place / "__init__.py" if place.is_dir() else place


def _child(package: Path, name: str) -> Path | None:
    folder, file = package / name, package / f"{name}.py"
    if file.is_file() and not (folder / "__init__.py").is_file():
        return file
    return folder if folder.is_dir() else None


def _is_compiled(place: Path) -> bool:
    """A process cannot hold two copies of an extension module."""
    files = place.rglob("*") if place.is_dir() else [place]
    return any(file.name.endswith(tuple(EXTENSION_SUFFIXES)) for file in files)


class _Inert:
    """Stands for anything from AKG, whose bundled TVM must stay out of every process but the build workers."""

    __all__: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> "_Inert":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: object, **kwargs: object) -> "_Inert":
        return self

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        return ()
