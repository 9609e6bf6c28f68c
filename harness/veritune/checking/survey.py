"""What can be learnt of a check before any kernel runs: the rows that it must add, and where it is blind."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from veritune.checking.branches import BranchSearch
from veritune.checking.domain import largest
from veritune.checking.edges import edge_rows
from veritune.checking.fitting import right_values
from veritune.checking.input_set import InputSet
from veritune.checking.interpreter import Interpreter
from veritune.checking.rows import Batch, as_table, has_rows, take
from veritune.checking.samples import Draw
from veritune.checking.tolerance import UNDERFLOW_FLOOR, Tolerance
from veritune.lang.operations import Extent
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import Tensor

_SAMPLE_ELEMENTS = 2**12
_HEADROOM = 4  # real data may well be this much larger than the typical set
_SUMMED_ROWS = 16


@dataclass(frozen=True)
class Survey:
    """`witnesses` are single rows that take rare branches or lie at a threshold.

    `class_values` are per-class values that take a rare branch. `untaken` names the branches that nothing takes.
    """

    warnings: list[str]
    witnesses: list[Batch] = field(default_factory=list)
    class_values: list[tuple[str, float]] = field(default_factory=list)
    untaken: list[str] = field(default_factory=list)


def survey_of_inputs(data: InputSet) -> Survey:
    return Survey([*_where_zeros_pass(data), *_overflows(data)])


def survey_of_draws(draw: Draw, per_class: Batch, tolerance: Tolerance, skipped: Collection[str]) -> Survey:
    """`per_class` has the per-class inputs of the sets that will get the witnesses."""
    interpreter = Interpreter(draw.workload)
    search = BranchSearch(interpreter, draw, per_class, skipped)
    witnesses, untaken = search.run()
    witnesses += edge_rows(interpreter, draw, per_class)
    class_values = {branch: found for branch in untaken if (found := search.per_class_value(branch))}
    untaken = [branch for branch in untaken if branch not in class_values]
    typical = replace(draw, hard=False, rows=_sample_rows(draw.workload.classes))
    data = InputSet.of_rows(draw.workload, typical.inputs(), tolerance)
    warnings = [*_where_zeros_pass(data), *_overflows(data), *_overflowing_sums(data, draw.workload.rows)]
    return Survey(warnings, witnesses, list(class_values.values()), list(dict.fromkeys(map(str, untaken))))


def _sample_rows(classes: int) -> int:
    return int(np.clip(_SAMPLE_ELEMENTS // classes, 2, 256))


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
    if workload.couples_rows:  # its results need not grow with the rows
        return
    singles = range(min(workload.rows, _SUMMED_ROWS) if sums else 0)
    terms = [right_values(workload, take(workload, data.batch, [row])) for row in singles]
    for position, tensor in sums.items():
        size = rows * np.nan_to_num(np.abs([results[position] for results in terms])).mean()
        if size * _HEADROOM > largest(tensor.dtype):
            yield _overflow(tensor, f"sums {rows:,} rows, whose terms come to {size:,.0f} on typical inputs")


def _overflow(tensor: Tensor, finding: str) -> str:
    words = f"overflow: {tensor.name} {finding}, and {tensor.dtype} ends at {largest(tensor.dtype):,.6g}"
    return f'{words}: give the op output_dtype="float32"' if tensor.dtype == "float16" else words


def _where_zeros_pass(data: InputSet) -> Iterator[str]:
    for position, tensor in enumerate(data.workload.signature.outputs):
        rows = slice(0, _sample_rows(data.workload.classes) if has_rows(tensor) else None)
        sizes = np.abs(as_table(data.expected[position], tensor)[rows])
        data.look_closer(position, rows, sizes)
        allowed = as_table(data.allowed[position], tensor)[rows]
        counted = sizes > 2 * UNDERFLOW_FLOOR.get(tensor.dtype, 0)
        if counted.any() and (share := (sizes <= allowed)[counted].mean()) > 0.5:
            yield f"wide tolerance: zeros would pass for {share:.0%} of {tensor.name}"
        elif not counted.any() and np.count_nonzero(sizes > 0) > 8:
            yield f"wide tolerance: zeros would pass for {tensor.name}, which is too small for {tensor.dtype}"
