"""Drive AKG. It bundles an old TVM as top-level `tvm`, so it runs only in workers of its own."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from veritune.support.disk_cache import CacheEntry
from veritune.support.files import digest, source_digest
from veritune.targets.ascend.akg import toolchain
from veritune.targets.ascend.akg.polyhedral import ONLY_SOURCE, Graph, traced
from veritune.targets.ascend.akg.recipe import Recipe
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.chips.dialect import adapt, guarded
from veritune.workers.job import CandidateError, Failure, Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

T = TypeVar("T")
_LISTING_SECONDS = 60
_OWN_SOURCE = source_digest("targets/ascend/akg/compiler.py", "targets/ascend/akg/polyhedral.py")
Tilings = tuple[list[list[int]], list[list[int]]]  # AKG's tiling axes, as (band, axis), and its candidate tiles


def import_akg(section: str) -> None:
    root = toolchain.require_root()
    toolchain.identify(root)  # once, for all the jobs that are forked from this process
    os.environ["TVM_LIBRARY_PATH"] = str((root / toolchain.LIBRARY).parent)
    sys.path.insert(0, str(root / "_akg"))
    # Without a section, AKG builds for a chip with two cores.
    importlib.import_module("akg").tvm.get_global_func("cce.set_product_section")(section)


def kernel_name(workload: Workload, number: int) -> str:
    return f"op_{workload.op.identifier}" + (f"_{number}" if number else "")


def compile_all(workload: Workload, recipes: list[Recipe], chip: Chip) -> list[tuple[str, int]]:
    """Return each kernel's CCE source and blockDim."""
    compile_one = _compile if len(recipes) == 1 or recipes[0].kernel else _compile_in_child
    return [compile_one(recipe, kernel_name(workload, number), chip) for number, recipe in enumerate(recipes)]


def compile_graph(graph: Graph, name: str, chip: Chip) -> tuple[str, int]:
    cce, blocks = _cached(graph, (chip.akg_section, name), lambda: graph.emit(name))
    return guarded(adapt(cce, chip.arch)), blocks


def listed_tilings(workers: Workers, make_graph: Callable[[], Graph], chip: Chip) -> Tilings | Failure:
    """From outside a job: ask AKG in one."""
    section = chip.akg_section
    return workers.run(Job(_list_tilings, (make_graph, section), _LISTING_SECONDS, (import_akg, (section,))))


def _list_tilings(make_graph: Callable[[], Graph], section: str) -> Tilings:
    import akg

    graph = make_graph()

    def ask_akg() -> Tilings:
        os.environ["RUNTIME_MODE"] = ONLY_SOURCE
        first, tensors = graph.inputs[0], graph.inputs + graph.outputs
        binds = {first: akg.tvm.decl_buffer(first.shape, first.dtype, first.op.name)}  # or it segfaults
        attrs = graph.with_attrs({"dim": "", "prune_tuning_space_level": 1}).attrs  # or it lists every integer
        space = akg.lower(
            graph.schedule(), tensors, name="space", binds=binds, attrs=attrs, polyhedral=True, tuning=True
        )
        return space.index_table.asnumpy().tolist(), space.tiling_candidate.asnumpy().tolist()

    return _cached(graph, (section, "tilings"), ask_akg)


@contextmanager
def refusals() -> Iterator[None]:
    """Cut an error of AKG's down to its cause, without the native stack."""
    import akg

    try:
        yield
    except akg.tvm.TVMError as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip() and "[bt]" not in line]
        cause = next((line for line in lines if line.startswith("TVMError")), lines[-1]).removeprefix("TVMError: ")
        raise CandidateError(f"AKG refused: {cause[:240]}") from None


def _cached(graph: Graph, question: object, ask_akg: Callable[[], T]) -> T:
    """Return what this AKG answered before about the same graph, or ask it now."""
    version = toolchain.identify(toolchain.require_root()), _OWN_SOURCE
    with refusals():
        entry = CacheEntry("akg-builds", digest(_serialised(graph), question, version))
        if (answer := entry.read()) is None:
            entry.write(answer := ask_akg())
    return answer


def _serialised(graph: Graph) -> tuple[str, list[object]]:
    """AKG's own text of the tensor expressions and attrs, and their numbers, of which that has only six digits."""
    from akg import tvm

    nodes: list[Any] = []
    for stage in graph.schedule().stages:
        body = getattr(stage.op, "body", [])
        for part in [body] if isinstance(body, tvm.stmt.Stmt) else body:
            tvm.ir_pass.PostOrderVisit(part, nodes.append)
    text = tvm.save_json(tvm.convert([graph.inputs + graph.outputs, sorted(graph.attrs.items())]))
    return text, [node.value for node in nodes if isinstance(node, tvm.expr.FloatImm)]


def _compile_in_child(recipe: Recipe, name: str, chip: Chip) -> tuple[str, int]:
    """AKG's output depends on what its process has scheduled before, so each of several kernels gets a fresh one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        try:
            return child.submit(_compile, recipe, name, chip).result()
        except BrokenExecutor:
            raise CandidateError(f"AKG crashed on {name}") from None


def _compile(recipe: Recipe, name: str, chip: Chip) -> tuple[str, int]:
    if recipe.kernel:
        return guarded(_defined_by(recipe)(name)), recipe.kernel.blocks
    return compile_graph(akg_graph(recipe), name, chip)


def akg_graph(recipe: Recipe) -> Graph:
    with refusals():
        return traced(_defined_by(recipe), recipe.inputs).with_attrs(recipe.attrs)


def _defined_by(recipe: Recipe) -> Callable[..., Any]:
    """Run the text that an export would hold, and return its `kernel`."""
    import akg

    scope = {"akg": akg, "tvm": akg.tvm}
    exec(recipe.source, scope)
    return scope["kernel"]
