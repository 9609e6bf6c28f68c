"""Find an op by its name, or in a user's file as `file.py` or `file.py:name`."""

import builtins
import os
import re
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from veritune.errors import InputError, unknown
from veritune.support import parsing
from veritune.support.files import bundled
from veritune.workloads.akg_op import AkgOp
from veritune.workloads.op import BaseOp, blaming


def find(spec: str | os.PathLike[str], relative_to: Path = Path()) -> BaseOp:
    match = re.fullmatch(r"(.+\.py)(?::(\w+))?", str(spec), re.DOTALL)
    if not match:
        return built_in()[parsing.choice(spec, "op", built_in())]
    path, name = (relative_to / Path(match[1]).expanduser()).resolve(), match[2]
    ops = load(path)
    if name is None and len(ops) > 1:
        raise InputError(f"{path} defines {', '.join(ops)}: name one, as in {match[1]}:{next(iter(ops))}")
    if name is not None and name not in ops:
        raise unknown(f"op in {path}", name, ops)
    return ops[name or next(iter(ops))]


def load(path: Path) -> dict[str, BaseOp]:
    """Return the ops of a user's file."""
    return _load(path, _read(path), False)


@cache
def built_in() -> dict[str, BaseOp]:
    paths = sorted(bundled("ops").glob("*.py"))
    return {name: op for path in paths for name, op in _load(path, _read(path), True).items()}


def execute(path: Path, source: str, importer: Callable[..., Any] = builtins.__import__) -> dict[str, BaseOp]:
    """Run an op file and return its ops. A file with plain `compute` and `reference` functions is one AKG op."""
    scope: dict[str, Any] = {"__name__": __name__, "__file__": str(path)}
    scope["__builtins__"] = vars(builtins) | {"__import__": importer}
    with blaming(path, "loading the file"):
        exec(compile(source, str(path), "exec"), scope)
    ops = {name: op for name, op in scope.items() if isinstance(op, BaseOp) and not name.startswith("_")}
    if not ops and "compute" in scope and "reference" in scope:
        functions = {name: scope[name] for name in ("compute", "reference", "inputs", "scale") if name in scope}
        return {_identifier(path.stem): AkgOp(**functions)}
    if not ops:
        raise InputError(f"{path} defines no veritune.Op, and no pair of functions `compute` and `reference`")
    return ops


@lru_cache(maxsize=64)
def _load(path: Path, source: str, shipped: bool) -> dict[str, BaseOp]:
    ops = execute(path, source, _import_without_akg)
    stem = _identifier(path.stem)
    for name, op in ops.items():
        # A user's op is stored under its file's name too, so that it never takes the place of one of ours.
        op.name = name if shipped or (name == stem and name not in built_in()) else f"{stem}.{name}"
        op.spec, op.path, op.source = name if shipped else f"{path}:{name}", path, source
    return ops


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


class _Inert:
    """Stands for anything from AKG, whose bundled TVM must stay out of every process but the build workers."""

    __all__: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> "_Inert":
        return self

    def __call__(self, *args: object, **kwargs: object) -> "_Inert":
        return self


def _import_without_akg(name: str, *args: Any, **kwargs: Any) -> Any:
    return _Inert() if name.partition(".")[0] in ("akg", "tvm", "topi") else builtins.__import__(name, *args, **kwargs)
