"""Drive AKG. It bundles an old TVM as top-level `tvm`, so these functions run only in workers of their own."""

import importlib
import math
import multiprocessing
import os
import pickle
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from veritune.errors import InputError
from veritune.search.space import Config
from veritune.targets.ascend.akg import toolchain
from veritune.targets.ascend.akg.recipe import Recipe
from veritune.workers.job import CandidateError
from veritune.workloads import registry
from veritune.workloads.akg_op import AkgOp
from veritune.workloads.op import as_tuple, blaming
from veritune.workloads.workload import Workload

# The name, shape and dtype of each input.
Inputs = Sequence[tuple[str, tuple[int, ...], str]]

# The first two keep the graph in one loop nest. isl handles tail tiles better, but stalls on many classes.
_SCHEDULERS: dict[str, dict[str, Any]] = {
    "isl": {"pragma_disable_whole_component": False, "pragma_disable_schedule_shift": True},
    "polytops": {"enable_polytops": "always"},
    "default": {},
}


@dataclass(frozen=True)
class Graph:
    """AKG's tensors, and the attrs to build them with."""

    inputs: list[Any]
    outputs: list[Any]
    attrs: dict[str, Any]

    @property
    def tensors(self) -> list[Any]:
        return [*self.inputs, *self.outputs]

    def schedule(self) -> Any:
        import akg

        return akg.tvm.create_schedule([output.op for output in self.outputs])


def import_akg(section: str) -> None:
    root = toolchain.require_root()
    os.environ["TVM_LIBRARY_PATH"] = str((root / toolchain.LIBRARY).parent)
    sys.path.insert(0, str(root / "_akg"))
    # Without a section, AKG builds for a chip with two cores.
    importlib.import_module("akg").tvm.get_global_func("cce.set_product_section")(section)


def compile_all(workload: Workload, recipes: list[Recipe]) -> list[tuple[str, int]]:
    """Return each kernel's CCE source and blockDim."""
    if len(recipes) == 1:
        return [_compile(workload, recipes[0], kernel_name(workload, 0))]
    results = []
    for number, recipe in enumerate(recipes):
        # AKG's output depends on what its process has built before, so each kernel gets a fresh one.
        child = multiprocessing.get_context("fork").Process(target=_compile_to_file, args=(workload, recipe, number))
        child.start()
        child.join()
        result = "AKG crashed" if child.exitcode else pickle.loads(Path(f"{number}.result").read_bytes())
        if isinstance(result, str):
            raise CandidateError(f"{result}, in kernel {number}")
        results.append(result)
    return results


def kernel_name(workload: Workload, number: int) -> str:
    return f"op_{workload.op.name.replace('.', '_')}" + (f"_{number}" if number else "")


def attrs_of(config: Config) -> dict[str, Any]:
    """AKG's attrs for the knobs `scheduler`, `cores` and `buffers`."""
    attrs = _SCHEDULERS[str(config["scheduler"])] | {
        "enable_multicore": int(config["cores"]) or True,
        "enable_double_buffer": config["buffers"] != 1,
    }
    return attrs | ({"enable_quadruple_buffer": True} if config["buffers"] == 4 else {})


def placeholders(inputs: Inputs) -> list[Any]:
    import akg

    os.environ["RUNTIME_MODE"] = "csim"  # emit the source, and do not call ccec
    return [akg.tvm.placeholder(shape, dtype, "in_" + re.sub(r"\W", "_", name)) for name, shape, dtype in inputs]


def emit(name: str, graph: Graph, polyhedral: bool = True) -> tuple[str, int]:
    """Return the CCE source and its blockDim."""
    import akg

    emitted = []

    def capture(code: str, block_dim: int = 1, *_: object) -> str:
        emitted.append((code, max(1, int(block_dim))))
        return code

    akg.tvm.register_func("tvm_callback_cce_postproc", capture, override=True)
    with _refusals():
        akg.build(graph.schedule(), graph.tensors, "cce", name=name, attrs=graph.attrs, polyhedral=polyhedral)
    return emitted[-1]


def list_tilings(graph: Graph) -> tuple[list[list[int]], list[list[int]]]:
    """Return AKG's own tiling axes, as (band, axis), and its candidate tiles."""
    import akg

    first = graph.inputs[0]
    binds = {first: akg.tvm.decl_buffer(first.shape, first.dtype, first.op.name)}  # or it segfaults
    attrs = {name: value for name, value in graph.attrs.items() if name != "dim"}
    attrs["prune_tuning_space_level"] = 1  # or it lists every integer
    with _refusals():
        space = akg.lower(
            graph.schedule(), graph.tensors, name="space", binds=binds, attrs=attrs, polyhedral=True, tuning=True
        )
    return space.index_table.asnumpy().tolist(), space.tiling_candidate.asnumpy().tolist()


def tiling_space(workload: Workload, recipe: Recipe) -> tuple[list[list[int]], list[list[int]]]:
    return list_tilings(_graph(workload, recipe))


@contextmanager
def _refusals() -> Iterator[None]:
    import akg

    try:
        yield
    except akg.tvm.TVMError as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip() and "[bt]" not in line]
        cause = next((line for line in lines if line.startswith("TVMError")), lines[-1]).removeprefix("TVMError: ")
        raise CandidateError(f"AKG refused: {cause[:240]}") from None


def _compile_to_file(workload: Workload, recipe: Recipe, number: int) -> None:
    result: object
    try:
        result = _compile(workload, recipe, kernel_name(workload, number))
    except CandidateError as error:
        result = str(error)
    Path(f"{number}.result").write_bytes(pickle.dumps(result))


def _compile(workload: Workload, recipe: Recipe, name: str) -> tuple[str, int]:
    return emit(name, _graph(workload, recipe), getattr(recipe, "polyhedral", True))


def _graph(workload: Workload, recipe: Recipe) -> Graph:
    import akg

    inputs = placeholders(recipe.function.inputs)
    if not recipe.function.source:
        outputs, own = _call_users_function(workload, inputs)
        return Graph(inputs, outputs, own | recipe.attrs)
    scope = {"akg": akg, "tvm": akg.tvm}
    exec(recipe.function.source, scope)
    with _refusals():
        return Graph(inputs, scope["kernel"](*inputs), recipe.attrs)


def _call_users_function(workload: Workload, inputs: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Return the function's outputs, checked against its reference's, and the attrs that it returns with them."""
    known = workload.op
    assert isinstance(known, AkgOp)
    op = registry.with_akg(known)
    with blaming(known.path, f"the AKG function of {known.name}"):
        returned = [part for item in as_tuple(op.compute(*inputs, **workload.op_attributes)) for part in as_tuple(item)]
        outputs = [part for part in returned if hasattr(part, "op")]
    found = [(math.prod(map(int, output.shape)), output.dtype) for output in outputs]
    wanted = [(math.prod(tensor.shape), tensor.dtype) for tensor in workload.signature.outputs]
    if found != wanted:
        raise InputError(f"{known.path}: the AKG function gives (elements, dtype) {found}, but its reference {wanted}")
    return outputs, {key: value for part in returned if isinstance(part, dict) for key, value in part.items()}
