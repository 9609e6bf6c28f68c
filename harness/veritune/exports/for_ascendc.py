"""Write an op's kernel as an Ascend C operator project, and verify that text. docs/export.md lists the files."""

import re
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from veritune.errors import InputError, VerificationError
from veritune.exports import parts
from veritune.exports.parts import Files
from veritune.kernels import verifier
from veritune.kernels.verifier import VerifyResult
from veritune.lang.operations import Extent
from veritune.lang.text import listing
from veritune.measure.evaluator import Evaluator
from veritune.search.space import Config, describe
from veritune.support.files import write_together
from veritune.targets.ascend.ascendc.names import Names, camel_case, comment, pascal_case, snake_case, wrapped
from veritune.targets.ascend.ascendc.printer import AscendCPrinter
from veritune.targets.ascend.base import AscendTarget
from veritune.targets.ascend.kernel.records import KernelIR
from veritune.targets.ascend.lower import kernels as explicit
from veritune.targets.ascend.sharing import MOST_ELEMENTS
from veritune.targets.ascend.sources.user_kernel import TAKES_MASKS
from veritune.targets.base import Target
from veritune.targets.graphs import graph_of
from veritune.workers.local import Workers
from veritune.workloads import kernel_file
from veritune.workloads.op import Source, Tensor
from veritune.workloads.workload import Workload

DEFAULT_CHIP = "910B2"
_LAYOUTS = {
    "over_rows": "a tile of rows is transposed into one plane per class, so that lanes run over the rows",
    "over_classes": "a tile is some whole rows, and lanes run along the classes",
    "wide": "a row is too wide for UB, so each pass goes along it in chunks",
    "flat": "rows stay end to end, and a tile is a run of elements",
}
_SIZES = {"FULL": "rows * CLASSES", "ROWS": "rows", "CLASSES": "CLASSES", "SCALAR": "1"}
_DATA_TYPES = {"float32": "DT_FLOAT", "bfloat16": "DT_BF16"}


@dataclass(frozen=True)
class _Stage:
    """One of the kernels, which run one after another in a single launch. It is the first to write `temporaries`."""

    name: str
    suffix: str
    kernel: KernelIR
    printer: AscendCPrinter
    temporaries: list[Tensor]
    partial_rows: str  # for any rows: how many rows of partial sums it, or the kernel before, leaves


def require_support(workload: Workload, target: Target) -> None:
    if not isinstance(target, AscendTarget) or not target.chip.has("set_mask_count"):
        raise InputError(f"Ascend C is for the A2 and A3: give an Ascend target and a chip such as {DEFAULT_CHIP}")
    if workload.source != Source.GRAPH:
        remedy = ": --lift it" if workload.source == Source.AKG_FUNCTION else ""
        raise InputError(f"only a graph can be printed as Ascend C, and this is {workload.source.value}{remedy}")


def verified(cce: VerifyResult) -> tuple[Files, list[VerifyResult]]:
    """Return the project of a verified kernel, and the checks of its text. The first is on the kernel's own rows."""
    workload, target, config = cce.suite.workload, cce.target, cce.config
    assert isinstance(target, AscendTarget)
    if not explicit.is_explicit(config):
        raise InputError(f"AKG schedules the layout {config['layout']} itself: give a --config with one of ours")
    project = files(workload, target, config, most_general(workload, target, config))
    results = [_check(project, cce, workload)]
    if results[0].passed and (doubts := sorted(set(results[0].warnings) - set(cce.warnings))):
        raise VerificationError(f"Veritune printed Ascend C that draws a warning, so nothing was written: {doubts[0]}")
    if workload.any_rows:  # a project is tiled for one shape at a time
        others = {1, 2 * target.chip.cores + 1} - {workload.rows}
        results += [_check(project, cce, workload.with_rows(rows)) for rows in sorted(others)]
    return project, results


def most_general(workload: Workload, target: Target, config: Config) -> Workload:
    """Even for a fixed shape a kernel for any rows is better, since it divides them among the cores that it finds."""
    flexible = replace(workload, any_rows=True)
    space = target.space(flexible)
    is_possible = not config["split"] and space.admit(space.point(config))
    return flexible if is_possible else workload


def as_kernel_of(workload: Workload, project: Files, folder: Path) -> Workload:
    """Write the project, and return the workload that `--ascendc FOLDER --no-auto-sync` names."""
    write_together(folder, project)
    file = kernel_file.read(workload, workload.signature, ascendc=folder, auto_sync=False)
    return replace(workload, kernel_file=file, any_rows=False)


def _check(project: Files, cce: VerifyResult, workload: Workload) -> VerifyResult:
    """A project that fails is kept, for the command that reproduces the failure."""
    folder = Path(tempfile.mkdtemp(prefix="veritune-ascendc-"))
    suite = replace(cce.suite, workload=as_kernel_of(workload, project, folder / "project"))
    evaluator = Evaluator(cce.target, suite, Workers())
    result = verifier.first_that_verifies(evaluator, verifier.choices(evaluator, None, None))
    if result.passed:
        shutil.rmtree(folder)
    return result


def files(workload: Workload, target: Target, config: Config, lowered: Workload) -> Files:
    """`lowered` is the workload that the kernel is made for. It may take any rows where `workload` does not."""
    assert isinstance(target, AscendTarget)
    op_type = pascal_case(f"{workload.op.symbol} custom")  # as CANN has a Softmax of its own
    op_type = op_type if op_type[0].isalpha() else f"Op{op_type}"
    name, signature = snake_case(op_type), workload.signature
    kernels = explicit.kernels(lowered, config, target.chip, for_few=False)  # a project runs all of its kernels
    tensors, stages, partial_rows = list(signature.tensors), [], ""
    for number, kernel in enumerate(kernels, 1):
        suffix = str(number) if len(kernels) > 1 else ""
        printer = AscendCPrinter(kernel, target.chip, bool(config["prefetch"]), workload.classes)
        temporaries = [tensor for tensor in kernel.outputs if tensor.name not in (known.name for known in tensors)]
        if kernel.sharing:
            partial_rows = "rows" if config["layout"] == "wide" else f"blocks{suffix}"
        class_name = f"Kernel{op_type.removesuffix('Custom')}{suffix}"
        stages.append(_Stage(class_name, suffix, kernel, printer, temporaries, partial_rows))
        tensors += temporaries
    names = Names()
    context = {
        "name": name,
        "op_type": op_type,
        "header": _header(workload, target, config, op_type),
        "stages": stages,
        "inputs": signature.inputs,
        "outputs": signature.outputs,
        "full_input": [tensor.extent for tensor in signature.inputs].index(Extent.FULL),
        "addresses": {tensor.name: names.of(tensor.name, camel_case(f"{tensor.name} addr")) for tensor in tensors},
        "public_names": {t.name: names.of(t, re.sub(r"\W", "_", t.name, flags=re.ASCII)) for t in signature.tensors},
        "data_types": {tensor.dtype: _DATA_TYPES.get(tensor.dtype, f"DT_{tensor.dtype.upper()}") for tensor in tensors},
        "sizes": _SIZES,
        "classes": workload.classes,
        "rows": (1, MOST_ELEMENTS // workload.classes) if workload.any_rows else (workload.rows,) * 2,
        "any_rows": workload.any_rows,
        "core_divisor": config["core_divisor"],
    }
    kernel_text = parts.render("ascendc_kernel.cpp.j2", context)
    texts = {
        f"op_kernel/{name}.cpp": kernel_text,
        f"op_kernel/{name}_utils.h": parts.render("ascendc_utils.h.j2", {"transposes": "Squares(" in kernel_text}),
        f"op_host/{name}.cpp": parts.render("ascendc_host.cpp.j2", context),
        f"op_host/{name}_tiling.h": parts.render("ascendc_tiling.h.j2", context),
        "CMakeLists.txt": parts.render("ascendc_cmake.j2", context),
    }
    return {file: wrapped(text) for file, text in texts.items()}


def _header(workload: Workload, target: Target, config: Config, op_type: str) -> list[str]:
    """The lines of the comment that opens the kernel."""

    def shape(tensor: Tensor) -> str:
        has_any_rows = workload.any_rows and tensor.extent in (Extent.FULL, Extent.ROWS)
        return ", ".join(map(str, ("rows", *tensor.shape[1:]) if has_any_rows else tensor.shape))

    tensors = [f"{tensor.name}: {tensor.dtype} [{shape(tensor)}]" for tensor in workload.signature.tensors]
    ids = [f"A class id is below {workload.classes}, or {workload.ignore_index} for a row that is ignored."]
    knobs = describe(target.space(workload).applying(config))
    return [
        comment(f"{op_type}: {workload}, written and verified by Veritune for the A2 and A3."),
        "// Formula, in float32:",
        *(comment(line).replace("//", "//    ", 1) for line in listing(graph_of(workload, config).outputs).split("\n")),
        comment(f"Domain ({TAKES_MASKS}): {target.domain(workload, config).describe(workload)}."),
        *map(comment, ids if workload.labels == "index" else []),
        comment(f"Tensors, dense and row-major: {'; '.join(tensors)}."),
        comment(f"Layout: {_LAYOUTS[str(config['layout'])]} ({knobs})."),
    ]
