"""Drive AKG. It bundles an old TVM as top-level `tvm`, so these functions run only in workers of their own."""

import importlib
import multiprocessing
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from veritune.support.disk_cache import CacheEntry
from veritune.support.files import digest, source_digest
from veritune.targets.ascend.akg import toolchain
from veritune.targets.ascend.akg.recipe import Recipe
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.chips.dialect import adapt, guarded
from veritune.workers.job import CandidateError
from veritune.workloads.workload import Workload

T = TypeVar("T")
_OWN_SOURCE = source_digest("targets/ascend/akg/compiler.py")
_ONLY_SOURCE = "csim"  # the mode in which AKG emits the source, and does not call ccec
# The name, shape and dtype of each input.
Inputs = Sequence[tuple[str, tuple[int, ...], str]]


@dataclass(frozen=True)
class Graph:
    """AKG's tensors, and the attrs to build them with."""

    inputs: list[Any]
    outputs: list[Any]
    attrs: dict[str, Any]

    @property
    def tensors(self) -> list[Any]:
        return [*self.inputs, *self.outputs]

    def text(self) -> str:
        """The tensor expressions and the attrs, as AKG serialises them."""
        import akg

        return akg.tvm.save_json(akg.tvm.convert([self.tensors, sorted(self.attrs.items())]))

    def schedule(self) -> Any:
        import akg

        return akg.tvm.create_schedule([output.op for output in self.outputs])


def import_akg(section: str) -> None:
    root = toolchain.require_root()
    toolchain.identify(root)  # once, for all the jobs that are forked from this process
    os.environ["TVM_LIBRARY_PATH"] = str((root / toolchain.LIBRARY).parent)
    sys.path.insert(0, str(root / "_akg"))
    # Without a section, AKG builds for a chip with two cores.
    importlib.import_module("akg").tvm.get_global_func("cce.set_product_section")(section)


def compile_all(workload: Workload, recipes: list[Recipe], chip: Chip) -> list[tuple[str, int]]:
    """Return each kernel's CCE source and blockDim."""
    built = []
    for number, recipe in enumerate(recipes):
        name = kernel_name(workload, number)
        if recipe.kernel:
            built.append((guarded(_defined_by(recipe)(name)), recipe.kernel.blocks))
        else:
            key = chip.akg_section, name, recipe.function, recipe.attrs
            cce, blocks = cached(key, partial(_compile if len(recipes) == 1 else _compile_in_child, recipe, name))
            built.append((guarded(adapt(cce, chip.arch)), blocks))
    return built


def cached(key: object, ask_akg: Callable[[], T]) -> T:
    """Return what this AKG answered before, or ask it now. `key` holds all that it is given."""
    entry = CacheEntry("akg-builds", digest(key, toolchain.identify(toolchain.require_root()), _OWN_SOURCE))
    if (answer := entry.read()) is None:
        answer = ask_akg()
        entry.write(answer)
    return answer


def kernel_name(workload: Workload, number: int) -> str:
    return f"op_{workload.op.identifier}" + (f"_{number}" if number else "")


def placeholders(inputs: Inputs) -> list[Any]:
    import akg

    # Under any mode without "cloud" in it, `akg.lang` writes for the 310, and so takes a float32 exp in float16.
    os.environ["RUNTIME_MODE"] = "compile_cloud"
    return [akg.tvm.placeholder(shape, dtype, "in_" + re.sub(r"\W", "_", name)) for name, shape, dtype in inputs]


def emit(name: str, graph: Graph) -> tuple[str, int]:
    """Return the CCE source and its blockDim."""
    import akg

    emitted = []

    def capture(code: str, block_dim: int = 1, *_: object) -> str:
        emitted.append((code, max(1, int(block_dim))))
        return code

    os.environ["RUNTIME_MODE"] = _ONLY_SOURCE
    akg.tvm.register_func("tvm_callback_cce_postproc", capture, override=True)
    with refusals():
        akg.build(graph.schedule(), graph.tensors, "cce", name=name, attrs=graph.attrs, polyhedral=True)
    return emitted[-1]


def list_tilings(graph: Graph) -> tuple[list[list[int]], list[list[int]]]:
    """Return AKG's own tiling axes, as (band, axis), and its candidate tiles."""
    import akg

    os.environ["RUNTIME_MODE"] = _ONLY_SOURCE
    first = graph.inputs[0]
    binds = {first: akg.tvm.decl_buffer(first.shape, first.dtype, first.op.name)}  # or it segfaults
    attrs = {name: value for name, value in graph.attrs.items() if name != "dim"}
    attrs["prune_tuning_space_level"] = 1  # or it lists every integer
    with refusals():
        space = akg.lower(
            graph.schedule(), graph.tensors, name="space", binds=binds, attrs=attrs, polyhedral=True, tuning=True
        )
    return space.index_table.asnumpy().tolist(), space.tiling_candidate.asnumpy().tolist()


def tiling_space(recipe: Recipe, section: str) -> tuple[list[list[int]], list[list[int]]]:
    return cached((section, "tilings", recipe.function, recipe.attrs), lambda: list_tilings(_graph(recipe)))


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


def _compile_in_child(recipe: Recipe, name: str) -> tuple[str, int]:
    """AKG's output depends on what its process has built before, so each of several kernels gets a fresh one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        try:
            return child.submit(_compile, recipe, name).result()
        except BrokenExecutor:
            raise CandidateError(f"AKG crashed on {name}") from None


def _compile(recipe: Recipe, name: str) -> tuple[str, int]:
    return emit(name, _graph(recipe))


def _graph(recipe: Recipe) -> Graph:
    inputs = placeholders(recipe.function.inputs)
    with refusals():
        return Graph(inputs, _defined_by(recipe)(*inputs), recipe.attrs)


def _defined_by(recipe: Recipe) -> Callable[..., Any]:
    """Run the text that an export would hold, and return its `kernel`."""
    import akg

    scope = {"akg": akg, "tvm": akg.tvm}
    exec(recipe.function.source, scope)
    return scope["kernel"]
