"""What can be learnt of a check before any kernel runs: the rows that it must add, and where it is blind."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from veritune.checking.branches import BranchSearch
from veritune.checking.edges import edge_rows
from veritune.checking.input_set import InputSet
from veritune.checking.rows import Batch, as_rows, has_rows
from veritune.checking.samples import Draw
from veritune.checking.tolerance import UNDERFLOW_FLOOR, Tolerance

_SAMPLE_ELEMENTS = 2**12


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
    return Survey(list(_where_zeros_pass(data)))


def survey_of_draws(draw: Draw, per_class: Batch, tolerance: Tolerance, skipped: Collection[str]) -> Survey:
    """`per_class` has the per-class inputs of the sets that will get the witnesses."""
    search = BranchSearch(draw, per_class, skipped)
    witnesses, untaken = search.run()
    witnesses += edge_rows(draw, per_class)
    class_values = {branch: found for branch in untaken if (found := search.per_class_value(branch))}
    untaken = [branch for branch in untaken if branch not in class_values]
    typical = replace(draw, hard=False, rows=_sample_rows(draw.workload.classes))
    data = InputSet.of(draw.workload.with_rows(typical.rows), list(typical.inputs().values()), tolerance)
    return Survey(
        list(_where_zeros_pass(data)), witnesses, list(class_values.values()), list(dict.fromkeys(map(str, untaken)))
    )


def _sample_rows(classes: int) -> int:
    return int(np.clip(_SAMPLE_ELEMENTS // classes, 2, 256))


def _where_zeros_pass(data: InputSet) -> Iterator[str]:
    workload, outputs = data.workload, data.workload.signature.outputs
    rows = np.unique(np.linspace(0, workload.rows - 1, _sample_rows(workload.classes)).astype(int))
    if data.tolerance.is_conditioned and any(map(has_rows, outputs)):
        with data.lock:
            data.probe(rows[data.looks[rows] == 0])
    for tensor, expected, allowed in zip(outputs, data.expected, data.allowed, strict=True):
        if has_rows(tensor):
            expected, allowed = as_rows(expected, tensor)[rows], as_rows(allowed, tensor)[rows]
        sizes = np.abs(expected)
        counted = sizes > 2 * UNDERFLOW_FLOOR.get(tensor.dtype, 0)
        if counted.any() and (share := (sizes <= allowed)[counted].mean()) > 0.5:
            yield f"wide tolerance: zeros would pass for {share:.0%} of {tensor.name}"
        elif not counted.any() and np.count_nonzero(sizes > 0) > 8:
            yield f"wide tolerance: zeros would pass for {tensor.name}, which is too small for {tensor.dtype}"
