"""Call a user's AKG function as AKG's own `op_build` would, which only a job that has loaded AKG can do."""

import inspect
import math
import sys
import traceback
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from veritune.errors import InputError
from veritune.search.space import Config
from veritune.targets.ascend.akg import compiler
from veritune.targets.ascend.akg.polyhedral import Graph, traced
from veritune.targets.ascend.akg.recipe import device_dtypes, scheduling_attrs
from veritune.targets.ascend.akg.users import tiles
from veritune.targets.ascend.chips.chip import Chip
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers
from veritune.workloads import registry
from veritune.workloads.akg_op import AkgOp
from veritune.workloads.op import as_tuple, blaming
from veritune.workloads.workload import Workload

T = TypeVar("T")
_CALL_SECONDS = 120


class OwnTiling(NamedTuple):
    """The `dim` that the function chooses for itself, and the `key` that it looks for in which `table`, if any."""

    dim: str
    table: str | None = None
    key: Any = None


def ask(question: Callable[[Workload], T], workload: Workload, chip: Chip) -> T:
    """From outside a job: run `question` in one, once for each text of the op's files."""
    return _ask(question, workload, chip.akg_section, workload.op.digest)


@lru_cache(maxsize=256)
def _ask(question: Callable[[Workload], Any], workload: Workload, section: str, _op_digest: str) -> Any:
    found = Workers().run(Job(question, (workload,), _CALL_SECONDS, (compiler.import_akg, (section,))))
    if isinstance(found, Failure):
        raise InputError(f"{workload.op.path}: the AKG function of {workload.op.name} failed: {found.cause}")
    return found


def own_tiling(workload: Workload, chip: Chip) -> OwnTiling:
    return ask(_watch_tables, workload, chip)


def device_inputs(workload: Workload) -> list[tuple[str, tuple[int, ...], str]]:
    dtypes = device_dtypes(workload)
    return [(tensor.name, tensor.shape, dtypes[tensor.name]) for tensor in workload.signature.inputs]


def attrs_of(config: Config, own_dim: str) -> dict[str, Any]:
    """What a config lays over the function's own attrs."""
    chosen = tiles.from_config(config)
    is_own = config.get("tiling", "chosen" if chosen else "own") == "own"
    attrs = scheduling_attrs(config) | {"dim": own_dim.strip() if is_own else tiles.to_dim(chosen)}
    return attrs if config.get("inline", True) else attrs | {"enable_auto_inline": False}


def graph(workload: Workload, config: Config) -> Graph:
    own = call(workload, registry.with_akg(workload.op))
    return own.with_attrs(attrs_of(config, own.attrs.get("dim", "")))


def call(workload: Workload, op: AkgOp, before_registered: Callable[[], None] = lambda: None) -> Graph:
    """Return the function's outputs, checked against its reference's, and its own attrs with any registered `dim`."""
    from akg.utils import custom_tiling

    with blaming(op.path, f"the AKG function of {workload.op.name}"), compiler.refusals():
        own = traced(partial(op.compute, **workload.op_attributes), device_inputs(workload))
        registered = custom_tiling.set_dim_func_map.get(getattr(op.compute, "__name__", None))
        if inspect.isfunction(registered):
            before_registered()
            arguments = inspect.signature(op.compute).bind(*own.inputs, **workload.op_attributes)
            arguments.apply_defaults()
            wanted = len(inspect.signature(registered).parameters)
            own.attrs["dim"] = as_tuple(registered(*arguments.args[:wanted]))[0] or own.attrs.get("dim", "")
    if "dim" in own.attrs:
        own.attrs["dim"] = str(own.attrs["dim"] or "")
    found = [(math.prod(map(int, output.shape)), output.dtype) for output in own.outputs]
    expected = [(math.prod(tensor.shape), tensor.dtype) for tensor in workload.signature.outputs]
    if found != expected:
        raise InputError(f"{op.path}: the AKG function gives (elements, dtype) {found}, but its reference {expected}")
    return own


def _watch_tables(workload: Workload) -> OwnTiling:
    """Each op builds its key in its own way, so the only way to learn it is to watch it being looked up."""
    op = registry.with_akg(workload.op)
    lookups: dict[int, tuple[str, Any]] = {}
    for module in list(sys.modules.values()):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if "dim_map" in name.lower() and type(value) is dict:
                setattr(module, name, _WatchedTable(value, name, lookups))
    attrs = call(workload, op, lookups.clear).attrs
    if "dim" not in attrs or not lookups:
        return OwnTiling(attrs.get("dim", ""))
    return OwnTiling(attrs["dim"], *lookups[min(lookups)])  # the outermost: the ops that it calls have tables too


class _WatchedTable(dict[Any, Any]):
    """`lookups` gets the table's name and the key, for the first lookup at each depth of the stack."""

    def __init__(self, entries: dict[Any, Any], name: str, lookups: dict[int, tuple[str, Any]]) -> None:
        super().__init__(entries)
        self._name, self._lookups = name, lookups

    def __contains__(self, key: object) -> bool:
        self._lookups.setdefault(len(traceback.extract_stack()), (self._name, key))
        return super().__contains__(key)

    def __getitem__(self, key: object) -> Any:
        if key not in self:
            raise KeyError(key)
        return super().__getitem__(key)

    def get(self, key: object, default: Any = None) -> Any:
        return super().__getitem__(key) if key in self else default

    def keys(self) -> Any:
        return self  # `key in table.keys()` is how AKG's ops ask
