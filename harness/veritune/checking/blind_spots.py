"""Word the warnings that say where a check is blind, whatever kernel it runs."""

import linecache
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from veritune.checking.branches import Branch, untaken
from veritune.checking.domain import HALF_MAX, Domain, largest
from veritune.checking.expected import right_values
from veritune.checking.input_set import InputSet
from veritune.checking.interpreter import Interpreter
from veritune.checking.rows import as_table, has_rows, rows_within, take
from veritune.checking.suite import TIMED_SET, Suite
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


@dataclass(frozen=True)
class BlindSpots:
    warnings: list[str]
    untaken: list[str]  # every branch of a user's program that no input takes


def blind_spots(suite: Suite) -> BlindSpots:
    def find() -> BlindSpots:
        op, by_line = suite.workload.op, _untaken_by_line(suite)
        warnings = [_located(op, warning) for warning in (*_of_narrowing(suite), *_of_results(suite))]
        if by_line:
            warnings.append(_untested_branches(by_line))
        return BlindSpots(warnings, [f"{place}, {branch}" for place, each in by_line.items() for branch in each])

    return suite.remembered("warnings", find)


def _of_narrowing(suite: Suite) -> Iterator[str]:
    """Warn of a kernel that a model's masks would break, and of rows that the check leaves out."""
    logits = [argument for argument in suite.workload.op.arguments.values() if argument.role == "logits"]
    if suite.domain < Domain.MASKED and any(argument.within > HALF_MAX for argument in logits):
        yield f"narrow domain: this kernel is only for {suite.domain.words}, so not for masks of -1e9 or -inf"
    if suite.skip_rows:
        yield f"narrowed check: these kinds of rows were skipped: {', '.join(suite.skip_rows)}"


def _of_results(suite: Suite) -> Iterator[str]:
    """Warn of results that are too small or too large to be judged."""
    rows = rows_within(_SAMPLE_ELEMENTS, suite.workload.classes, fewest=2, most=256)
    typical = suite.typical_sample(rows) if suite.is_drawn else suite.load(TIMED_SET)
    _require_finite_scales(typical)
    yield from _where_zeros_pass(typical, rows)
    yield from _overflows(typical)
    if suite.is_drawn and not suite.workload.couples_rows:  # the results of the last need not grow with the rows
        yield from _overflowing_sums(typical, suite.workload.rows)


def _located(op: BaseOp, warning: str) -> str:
    """Add to a warning the file and line that make a user's op."""
    variable = re.escape(op.spec.rpartition(":")[2].partition("+")[0])
    found = re.search(rf"^({variable} *[=:]|def compute\b)", op.source, re.MULTILINE)
    line = op.source.count("\n", 0, found.start() if found else 0) + 1
    return warning if op.is_built_in else f"{warning} ({op.path.name}:{line})"


def _untaken_by_line(suite: Suite) -> dict[str, list[str]]:
    """Describe the branches that the user wrote and no input takes, under the file and line of each."""
    op, found = suite.workload.op, dict[str, list[str]]()
    if op.is_built_in or not suite.is_drawn:  # the branches of a built-in op guard against what is not drawn
        return {}
    for branch in untaken(Interpreter(suite.workload), (batch for _, data in suite.sets() for batch in data.batches())):
        if (origin := branch.node.origin) is None or Path(origin.file) not in op.sources:
            continue
        code = linecache.getline(origin.file, origin.line).strip()
        if not op.from_pytorch or _PYTORCH_CHOICE.search(code):  # any other line only calls PyTorch's own choices
            words = f"`{code}`" if op.from_pytorch else _in_words(branch)
            found.setdefault(f"{Path(origin.file).name}:{origin.line}", []).append(words)
    return {place: list(dict.fromkeys(branches)) for place, branches in found.items()}


def _untested_branches(by_line: dict[str, list[str]]) -> str:
    """One warning for all, which names the first branch of each line."""
    parts = [
        f"{place}, {first}" + (f", or {len(others)} more there" if others else "")
        for place, (first, *others) in by_line.items()
    ]
    if len(parts) > _LINES_SHOWN:
        parts[_LINES_SHOWN:] = [f"{len(parts) - _LINES_SHOWN} more lines, which --json lists"]
    return f"untested branch: no input goes this way at {'; at '.join(parts)}"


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
    batch = next(data.batches())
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
    for position, tensor in enumerate(workload.signature.outputs):
        if not has_rows(tensor):
            single_rows = [take(workload, data.batch, [row]) for row in range(workload.rows)[:_SUMMED_ROWS]]
            size = rows * np.nan_to_num(np.abs([right_values(workload, row)[position] for row in single_rows])).mean()
            if size * _HEADROOM > largest(tensor.dtype):
                yield _overflow(tensor, f"sums {rows:,} rows, whose terms come to {size:,.0f} on typical inputs")


def _overflow(tensor: Tensor, finding: str) -> str:
    words = f"overflow: {tensor.name} {finding}, and {tensor.dtype} ends at {largest(tensor.dtype):,.6g}"
    return f'{words}: give the op output_dtype="float32"' if tensor.dtype == "float16" else words


def _where_zeros_pass(data: InputSet, most_rows: int) -> Iterator[str]:
    for position, tensor in enumerate(data.workload.signature.outputs):
        rows = slice(0, most_rows if has_rows(tensor) else None)
        sizes = np.abs(as_table(data.expected[position], tensor)[rows])
        data.refine_allowance(position, rows, sizes, least=0.5)
        allowed = as_table(data.allowed[position], tensor)[rows]
        counted = sizes > 2 * UNDERFLOW_FLOOR.get(tensor.dtype, 0)
        if counted.any() and (share := (sizes <= allowed)[counted].mean()) > 0.5:
            yield f"wide tolerance: zeros would pass for {share:.0%} of {tensor.name}"
        elif not counted.any() and np.count_nonzero(sizes > 0) > _FEW_VALUES:
            yield f"wide tolerance: zeros would pass for {tensor.name}, which is too small for {tensor.dtype}"
