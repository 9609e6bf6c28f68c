"""Word the warnings that say where a check is blind, whatever kernel it runs."""

import linecache
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from veritune.checking.branches import Branch
from veritune.checking.domain import HALF_MAX, Domain, largest
from veritune.checking.expected import right_values
from veritune.checking.input_set import InputSet
from veritune.checking.rows import as_table, has_rows, rows_within, take
from veritune.checking.tolerance import UNDERFLOW_FLOOR
from veritune.errors import InputError
from veritune.lang.graph import Value
from veritune.lang.operations import COMPARISONS, Extent
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import BaseOp, Tensor

_SAMPLE_ELEMENTS = 2**12
_HEADROOM = 4  # real data may well be this much larger than the typical set
_SUMMED_ROWS = 16
_FEW_VALUES = 8
_LINES_SHOWN = 4
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "less": "<", "less_equal": "<=", "equal": "=="}
_PYTORCH_CHOICE = re.compile(r"where|clamp|clip|maximum|minimum|relu|masked_fill|[<>]|[=!]=")


def sample_rows(classes: int) -> int:
    """How many typical rows the warnings are judged on."""
    return rows_within(_SAMPLE_ELEMENTS, classes, fewest=2, most=256)


def of_results(typical: InputSet, summed_rows: int = 0) -> list[str]:
    """Warn of results that are too small or too large to be judged. A sum will be over `summed_rows` such rows."""
    _require_finite_scales(typical)
    return [*_where_zeros_pass(typical), *_overflows(typical), *_overflowing_sums(typical, summed_rows)]


def of_narrowing(op: BaseOp, domain: Domain, skipped: Sequence[str]) -> Iterator[str]:
    """Warn of a kernel that a model's masks would break, and of rows that the check leaves out."""
    logits = [argument for argument in op.arguments.values() if argument.role == "logits"]
    if domain < Domain.MASKED and any(argument.within > HALF_MAX for argument in logits):
        yield f"narrow domain: this kernel is only for {domain.words}, so not for masks of -1e9 or -inf"
    if skipped:
        yield f"narrowed check: these kinds of rows were skipped: {', '.join(skipped)}"


def located(op: BaseOp, warning: str) -> str:
    """Add to a warning the file and line that make a user's op."""
    variable = re.escape(op.spec.rpartition(":")[2].partition("+")[0])
    found = re.search(rf"^({variable} *[=:]|def compute\b)", op.source, re.MULTILINE)
    line = op.source.count("\n", 0, found.start() if found else 0) + 1
    return warning if op.is_built_in else f"{warning} ({op.path.name}:{line})"


def of_branches(op: BaseOp, untaken: Sequence[Branch]) -> dict[str, list[str]]:
    """Describe the branches that the user wrote, under the file and line of each."""
    found: dict[str, list[str]] = {}
    for branch in untaken:
        if (origin := branch.node.origin) is None or Path(origin.file) not in op.sources:
            continue
        code = linecache.getline(origin.file, origin.line).strip()
        if not op.from_pytorch or _PYTORCH_CHOICE.search(code):  # any other line only calls PyTorch's own choices
            words = f"`{code}`" if op.from_pytorch else _in_words(branch)
            found.setdefault(f"{Path(origin.file).name}:{origin.line}", []).append(words)
    return {place: list(dict.fromkeys(branches)) for place, branches in found.items()}


def untested_branches(by_line: dict[str, list[str]]) -> list[str]:
    """One warning for all, which names the first branch of each line."""
    parts = [
        f"{place}, {first}" + (f", or {len(others)} more there" if others else "")
        for place, (first, *others) in by_line.items()
    ]
    if len(parts) > _LINES_SHOWN:
        parts[_LINES_SHOWN:] = [f"{len(parts) - _LINES_SHOWN} more lines, which --json lists"]
    return [f"untested branch: no input goes this way at {'; at '.join(parts)}"] if parts else []


def _in_words(branch: Branch) -> str:
    if branch.node.op in COMPARISONS:
        return f"where {_text(branch.node)} is {'true' if branch.outcome else 'false'}"
    return f"where {_text(branch.node)} gives its {'second' if branch.gives_second else 'first'} argument"


def _text(value: Value, depth: int = 3) -> str:
    """A node as a formula, with what lies deep inside it left out."""
    if not value.args:
        return f"{value.detail:g}" if value.extent == Extent.SCALAR else str(value.detail)
    if depth == 0:
        return "..."
    args = [_text(arg, depth - 1) for arg in value.args]
    if value.op not in _SYMBOLS:
        return f"{value.op}({', '.join(args)})"
    infix = f" {_SYMBOLS[value.op]} ".join(args)
    return infix if value.op in COMPARISONS else f"({infix})"


def _require_finite_scales(data: InputSet) -> None:
    workload = data.workload
    if workload.op.scale is None or not data.tolerance.is_conditioned:
        return
    batch = take(workload, data.batch, data.chunks[0])
    values, scales = right_values(workload, batch), right_values(workload, batch, scales=True)
    for tensor, value, scale in zip(workload.signature.outputs, values, scales, strict=True):
        if (bad := ~np.isfinite(scale) & np.isfinite(value)).any():
            raise InputError(
                f"{workload.op.name}: the scale for {tensor.name} is {scale[bad][0]} where the result is "
                f"{value[bad][0]:.7g}, which would allow any error: make `scale` finite, or leave it out"
            )


def _overflows(data: InputSet) -> Iterator[str]:
    """A kernel rightly gives infinity for a result that its type cannot hold, so no comparison objects to that."""
    for tensor, expected in zip(data.workload.signature.outputs, data.expected, strict=True):
        if tensor.dtype in FLOATS and tensor.extent != Extent.CLASSES:
            sizes = np.nan_to_num(np.abs(as_table(expected, tensor)[:_SAMPLE_ELEMENTS])).max(axis=1)
            if (size := np.quantile(sizes, 0.9, method="lower")) * _HEADROOM > largest(tensor.dtype):
                yield _overflow(tensor, f"reaches {size:,.6g} on typical inputs")


def _overflowing_sums(data: InputSet, rows: int) -> Iterator[str]:
    """Real rows may all pull one way, so a sum is taken to have terms of one sign."""
    workload = data.workload
    sums = {at: tensor for at, tensor in enumerate(workload.signature.outputs) if not has_rows(tensor)}
    if not rows or not sums or workload.couples_rows:  # the results of the last need not grow with the rows
        return
    terms = [right_values(workload, take(workload, data.batch, [row])) for row in range(workload.rows)[:_SUMMED_ROWS]]
    for position, tensor in sums.items():
        size = rows * np.nan_to_num(np.abs([results[position] for results in terms])).mean()
        if size * _HEADROOM > largest(tensor.dtype):
            yield _overflow(tensor, f"sums {rows:,} rows, whose terms come to {size:,.0f} on typical inputs")


def _overflow(tensor: Tensor, finding: str) -> str:
    words = f"overflow: {tensor.name} {finding}, and {tensor.dtype} ends at {largest(tensor.dtype):,.6g}"
    return f'{words}: give the op output_dtype="float32"' if tensor.dtype == "float16" else words


def _where_zeros_pass(data: InputSet) -> Iterator[str]:
    for position, tensor in enumerate(data.workload.signature.outputs):
        rows = slice(0, sample_rows(data.workload.classes) if has_rows(tensor) else None)
        sizes = np.abs(as_table(data.expected[position], tensor)[rows])
        data.refine_allowance(position, rows, sizes)
        allowed = as_table(data.allowed[position], tensor)[rows]
        counted = sizes > 2 * UNDERFLOW_FLOOR.get(tensor.dtype, 0)
        if counted.any() and (share := (sizes <= allowed)[counted].mean()) > 0.5:
            yield f"wide tolerance: zeros would pass for {share:.0%} of {tensor.name}"
        elif not counted.any() and np.count_nonzero(sizes > 0) > _FEW_VALUES:
            yield f"wide tolerance: zeros would pass for {tensor.name}, which is too small for {tensor.dtype}"
