"""Say what the wrong elements of an output have in common, since that mostly points at the fault."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from veritune.checking.input_set import InputSet
from veritune.checking.large_batch import HeldRows
from veritune.checking.row_kinds import RowKind, kinds_of_rows
from veritune.checking.rows import any_in_row, dense_labels, has_rows, take
from veritune.lang.operations import Extent
from veritune.workloads.op import Tensor

_BY_CHANCE = 1e-4  # a pattern is named only if scattered errors would show it less often than this
_CLASSES_SHOWN = 8
_MOST_KINDS = 4
_SAMPLE = 2**16


@dataclass(frozen=True)
class ShownRow:
    """One row's inputs. Of a wide row only the `classes` that matter most are kept."""

    index: tuple[int, ...]
    classes: list[int]
    inputs: dict[str, list[float] | float]


@np.errstate(all="ignore")
def shared(data: InputSet, position: int, output: np.ndarray, wrong: np.ndarray, held: HeldRows | None) -> list[str]:
    outputs = data.workload.signature.outputs
    tensor = outputs[position]
    is_per_class = tensor.extent == Extent.CLASSES
    width = 1 if tensor.extent == Extent.ROWS or (len(tensor.shape) < 2 and not is_per_class) else tensor.shape[-1]
    wrong = wrong.reshape(-1, width)
    places, wrong_rows = np.flatnonzero(wrong), any_in_row(wrong)
    places = places[:: math.ceil(len(places) / _SAMPLE)]
    found = ["every element is wrong"] if wrong.all() else []
    if has_rows(tensor):
        found += _shared_kinds(data, wrong_rows)
    if not held:
        found += _places(wrong_rows, "row", "rows")
    elif not wrong.all():
        first, last = held.rows[wrong_rows][[0, -1]]
        found.append(f"of the rows that were compared, all are in rows {first} to {last}")
    found += _places(any_in_row(wrong.T), "class", "classes", tries=len(places))
    if tensor.extent == Extent.FULL and data.workload.op.labels and width > 1:
        found += _labelled(data, places)
    found += _values(output.reshape(-1)[places].astype(np.float64), data.expected[position].reshape(-1)[places])
    return [f"{tensor.name}: {words}" for words in found] if len(outputs) > 1 else found


def row_of(data: InputSet, tensor: Tensor, index: tuple[int, ...]) -> ShownRow | None:
    workload = data.workload
    if not has_rows(tensor):
        return None
    leading = index[: len(workload.shape) - 1]
    row = take(workload, data.batch, np.ravel_multi_index(leading, workload.shape[:-1]))
    row = {name: np.asarray(values, np.float64) for name, values in row.items()}
    telling = list(index[len(leading) :])
    for name, argument in workload.op.arguments.items():
        if argument.role == "labels":
            telling += np.flatnonzero(dense_labels(workload, row[name]))[:2].tolist()
        elif argument.role == "logits":
            telling += [*np.argsort(row[name])[-2:].tolist(), int(row[name].argmin())]
    others = range(min(workload.classes, _CLASSES_SHOWN))
    classes = sorted(list(dict.fromkeys([*telling, *others]))[:_CLASSES_SHOWN])
    return ShownRow(leading, classes, {name: (v[classes] if v.ndim else v).tolist() for name, v in row.items()})


def _is_telling(share: float, hits: int) -> bool:
    """Whether it says something that `hits` errors all fell within this share of the places."""
    return share < 0.9 and share**hits < _BY_CHANCE


def _shared_kinds(data: InputSet, wrong: np.ndarray) -> Iterator[str]:
    parts = [kinds_of_rows(data.workload, batch) for batch in data.batches()]
    kinds = [replace(same[0], rows=np.concatenate([kind.rows for kind in same])) for same in zip(*parts, strict=True)]
    count = int(wrong.sum())
    kinds = sorted((kind for kind in kinds if (kind.rows & wrong).any()), key=lambda kind: kind.rows.sum())
    covers = [[kind] for kind in kinds if kind.rows[wrong].all()][:1]
    union = _few_that_cover(kinds, wrong)
    if union and _rows_of(union).mean() < (_rows_of(covers[0]).mean() / 2 if covers else 2 / 3):
        covers.insert(0, union)
    for cover in covers:
        rows = _rows_of(cover)
        if _is_telling(rows.mean(), max(1, count - 2 * (len(cover) - 1))):
            words = ", or with ".join(f"{kind.words} ({kind.name})" for kind in cover)
            yield f"all are in rows with {words}: {count:,} of the {np.count_nonzero(rows):,} such rows are wrong"
            return
    for kind in kinds if count >= 10 else ():
        share, usual = kind.rows[wrong].mean(), kind.rows.mean()
        if share >= 0.75 and share > 2 * usual:
            yield f"{share:.0%} of the wrong rows have {kind.words} ({kind.name}), against {usual:.0%} of all rows"
            return


def _few_that_cover(kinds: list[RowKind], wrong: np.ndarray) -> list[RowKind]:
    """Take the kinds whose rows are most often wrong, until they hold every wrong row. Too many explain nothing."""
    union: list[RowKind] = []
    left = np.ones_like(wrong)
    while len(union) < _MOST_KINDS and kinds:
        # The few rows added below the line keep a rare kind from winning by luck.
        rates = [
            np.count_nonzero(kind.rows & left & wrong) / (np.count_nonzero(kind.rows & left) + 4) for kind in kinds
        ]
        union.append(kinds[int(np.argmax(rates))])
        left &= ~union[-1].rows
        if not (left & wrong).any():
            return union
    return []


def _rows_of(kinds: list[RowKind]) -> np.ndarray:
    return np.logical_or.reduce([kind.rows for kind in kinds])


def _places(wrong: np.ndarray, one: str, many: str, tries: int | None = None) -> Iterator[str]:
    """Look along one axis for a tail, a stretch such as one block takes, or a lane."""
    at, size = np.flatnonzero(wrong), len(wrong)
    first, last, hits = int(at[0]), int(at[-1]), tries or len(at)
    span = last - first + 1
    if size == 1:
        return
    if span == 1:
        yield f"all are in {one} {first}" + (", the last" if last == size - 1 else "")
    elif _is_telling(span / size, hits) or (last == size - 1 and span < size and span == len(at) and hits > 20):
        if last == size - 1:
            yield f"all are in the tail, the last {span:,} of {size:,} {many} ({first} to {last})"
        else:
            yield f"all are in one block of {span:,} {many}, {first} to {last} of {size:,}"
    elif periods := [2**power for power in range(1, 13) if 2**power * 3 <= span]:
        shares = [(np.ptp(at % period) + 1) / period for period in periods]
        period = periods[int(np.argmin(shares))]
        low, high = (at % period).min(), (at % period).max()
        if min(shares) <= 0.5 and _is_telling(min(shares), len(at) - 2):
            places = f"place {low}" if low == high else f"places {low} to {high}"
            yield f"all are at {places} of each {period} {many}"


def _labelled(data: InputSet, places: np.ndarray) -> Iterator[str]:
    workload = data.workload
    labels = data.batch[str(workload.op.labels)]
    if workload.labels == "index":
        is_labelled = labels[places // workload.classes] == places % workload.classes
    else:
        is_labelled = labels.reshape(-1)[places] != 0
    if is_labelled.all() and _is_telling(0.5, len(places)):
        yield "all are at labelled classes"
    if not is_labelled.any() and _is_telling(1 - 1 / workload.classes, len(places)):
        yield "none is at a labelled class"


def _values(got: np.ndarray, expected: np.ndarray) -> Iterator[str]:
    ratios = got / expected
    if np.isnan(got).all():
        yield "all are NaN, computed or never written"
    elif np.isinf(got).all():
        yield "all are infinite"
    elif np.isnan(expected).all():
        yield "all should be NaN"
    elif not got.any():
        yield "all are 0"
    elif not expected.any():
        yield "all should be 0"
    elif len(got) > 3 and np.isfinite(ratios).all() and np.allclose(ratios, np.median(ratios), rtol=2e-3, atol=0):
        yield f"all are about {np.median(ratios):.5g} times the right value"
