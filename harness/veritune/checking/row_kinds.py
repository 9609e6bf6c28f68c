"""The kinds of rows, as they can be told from the inputs. They explain a failure, and `--skip-rows` names them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from veritune.checking.domain import HALF_MAX
from veritune.checking.rows import Batch, any_in_row, dense_labels
from veritune.lang.operations import Extent
from veritune.support import parsing
from veritune.workloads.op import Argument
from veritune.workloads.workload import Workload

# Each completes "rows with ...". The braces take the input's name.
KINDS = {
    "no-label": "no label",
    "several-labels": "several labels of 1",
    "soft-labels": "soft labels",
    "weighted-labels": "a weighted label",
    "negative-labels": "a negative label",
    "ties": "a tie for the largest of {}",
    "confident": "one class of {} above p = 0.99",
    "large-logits": "{} beyond +-80, where exp overflows or vanishes",
    "huge-logits": "{} beyond +-65504",
    "masked": "masked {}",
    "nan": "NaN in {}",
    "narrow": "{} spread by under 1% of its mean",
    "zero-values": "{} = 0",
    "small-values": "|{}| < 0.25",
    "large-values": "|{}| > 2",
    "negative-values": "{} < 0",
}
_MASK = -9984  # -1e4, as bfloat16 rounds it


@dataclass(frozen=True)
class RowKind:
    name: str
    words: str
    rows: np.ndarray  # whether each row is of this kind


def read_skipped(value: object) -> tuple[str, ...]:
    """Read kinds of rows from a list, or from text with commas."""
    if not value:
        return ()
    parts = value if isinstance(value, Iterable) and not isinstance(value, str) else str(value).split(",")
    return tuple(sorted({parsing.choice(part, "kind of row", KINDS) for part in parts}))


@np.errstate(all="ignore")
def kinds_of_rows(workload: Workload, batch: Batch) -> list[RowKind]:
    return [
        RowKind(kind, KINDS[kind].format(name), any_in_row(flags))
        for name, argument in workload.op.arguments.items()
        for kind, flags in _of_input(workload, argument, batch[name])
    ]


def _of_input(workload: Workload, argument: Argument, array: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each kind that this input can be of, with the rows or the elements that make it so."""
    if argument.role == "labels":
        labels = dense_labels(workload, array)
        count, positive = np.count_nonzero(labels, axis=1), np.count_nonzero(labels > 0, axis=1)
        fractional = ((labels > 0) & (labels < 1)).any(axis=1)
        yield "no-label", count == 0
        yield "several-labels", np.count_nonzero(labels == 1, axis=1) > 1
        yield "soft-labels", fractional & (positive > 1)
        yield "weighted-labels", (labels > 1).any(axis=1) | (fractional & (positive == 1))
        yield "negative-labels", labels < 0
        return
    if Extent.ROWS not in argument.extent or argument.sample:
        return
    values = array.astype(np.float64)
    if argument.role == "logits":
        top = values.max(axis=1, keepdims=True)
        masked = np.isneginf(values) | ((values <= _MASK) & (top > _MASK / 2))
        yield "ties", np.count_nonzero(values == top, axis=1) > 1
        yield "confident", np.exp(values - top).sum(axis=1) < 1 / 0.99
        yield "large-logits", (np.abs(values) > 80) & ~masked
        yield "huge-logits", (np.abs(values) > HALF_MAX) & np.isfinite(values)
        yield "masked", masked
        yield "nan", np.isnan(values)
    else:
        yield "zero-values", values == 0
        yield "small-values", (np.abs(values) < 0.25) & (values != 0)
        yield "large-values", np.abs(values) > 2
        yield "negative-values", values < 0
    if argument.extent == Extent.FULL and workload.classes > 1:
        yield "narrow", values.std(axis=1) < np.abs(values.mean(axis=1)) / 100
