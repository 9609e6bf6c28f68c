"""Find an op by its name, or in a user's file as `file.py` or `file.py:name`.

A built-in op as `name+gamma` takes that attribute as one more input. `OP+backward` is derived from any op,
and `OP+backward+x+y` gives the gradients of just those inputs.
"""

import os
import re
from functools import cache
from pathlib import Path
from typing import cast

from veritune.errors import InputError, unknown
from veritune.support import parsing
from veritune.support.files import bundled
from veritune.workloads.akg_op import AkgOp
from veritune.workloads.derived_backward import FORWARD_SUFFIX, SUFFIX, derived_backward, without_gradients
from veritune.workloads.imports import Importer, read_source
from veritune.workloads.op import BaseOp, Op, blaming
from veritune.workloads.run_time import with_attributes_as_inputs

_loaded: dict[Path, dict[str, BaseOp]] = {}


def find(spec: str | os.PathLike[str], relative_to: Path = Path()) -> BaseOp:
    if derived := re.fullmatch(rf"(.+){re.escape(SUFFIX)}((?:\+\w+)*)", str(spec), re.DOTALL):
        return derived_backward(find(derived[1], relative_to), tuple(derived[2].split("+")[1:]))
    if str(spec).endswith(FORWARD_SUFFIX):
        return without_gradients(find(str(spec).removesuffix(FORWARD_SUFFIX), relative_to))
    match = re.fullmatch(r"(.+\.py)(?::(\w+))?", str(spec), re.DOTALL)
    if not match:
        name, *inputs = str(spec).split("+")
        op = built_in()[parsing.choice(name if inputs else spec, "op", built_in())]
        return with_attributes_as_inputs(op, tuple(inputs)) if inputs else op
    path, name = (relative_to / Path(match[1]).expanduser()).resolve(), match[2]
    ops = load(path)
    if name is None and len(ops) > 1:
        raise InputError(f"{path} defines {', '.join(ops)}: name one, as in {match[1]}:{next(iter(ops))}")
    if name is not None and name not in ops:
        raise unknown(f"op in {path}", name, ops)
    return ops[name or next(iter(ops))]


def load(path: Path) -> dict[str, BaseOp]:
    """Return the ops of a user's file. It is run again once it, or a module that it imports, has been edited."""
    if path not in _loaded or not _is_current(next(iter(_loaded[path].values()))):
        _loaded[path] = _load(path, shipped=False)
    return _loaded[path]


@cache
def built_in() -> dict[str, Op]:
    paths = sorted(bundled("ops").glob("*.py"))
    return {name: cast(Op, op) for path in paths for name, op in _load(path, shipped=True).items()}


def with_akg(op: BaseOp) -> AkgOp:
    """Inside a job that has loaded AKG: return `op` from a run of its file in which `import akg` is real."""
    return cast(AkgOp, _execute(op.path, with_akg=True)[op.spec.rpartition(":")[2]])


def _execute(path: Path, with_akg: bool) -> dict[str, BaseOp]:
    """Run an op file and return its ops. A file with plain `compute` and `reference` functions is one AKG op."""
    importer = Importer(path, with_akg)
    importer.sources[path] = read_source(path)
    with blaming(path, "loading the file"):
        scope = importer.run()
    ops = {name: op for name, op in scope.items() if isinstance(op, BaseOp) and not name.startswith("_")}
    if not ops and "compute" in scope and "reference" in scope:
        functions = {name: scope[name] for name in ("compute", "reference", "inputs", "scale") if name in scope}
        ops = {_identifier(path.stem): AkgOp(**functions)}
    if not ops:
        raise InputError(f"{path} defines no veritune.Op, and no pair of functions `compute` and `reference`")
    for op in ops.values():
        op.path, op.sources = path, dict(importer.sources)
    return ops


def _load(path: Path, shipped: bool) -> dict[str, BaseOp]:
    ops = _execute(path, with_akg=False)
    stem = _identifier(path.stem)
    for name, op in ops.items():
        # A user's op is stored under its file's name too, so that it never takes the place of one of ours.
        op.name = name if shipped or (name == stem and name not in built_in()) else f"{stem}.{name}"
        op.spec = name if shipped else f"{path}:{name}"
    return ops


def _is_current(op: BaseOp) -> bool:
    return all(file.is_file() and read_source(file) == source for file, source in op.sources.items())


def _identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)
