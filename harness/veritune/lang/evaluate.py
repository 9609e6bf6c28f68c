"""Compute a graph in NumPy, by the meanings in the table of operations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from veritune.lang.graph import CLASS_NUMBERS, Value, topological_order
from veritune.lang.operations import NUMBER, OPERATIONS, Extent


def evaluate(
    roots: Iterable[Value],
    inputs: Mapping[str, np.ndarray],
    dtype: type = np.float64,
    overrides: Mapping[Value, Callable[..., Any]] | None = None,
) -> dict[Value, np.ndarray]:
    """Return the value of every node, as an array of two axes. Each has length 1 where the node does not vary.

    `inputs` have the shapes (rows, classes), (rows,) or (classes,). `overrides` give some nodes another meaning.
    """
    rows, classes = next(array.shape for array in inputs.values() if array.ndim == 2)
    shapes = table_shapes(rows, classes)
    values: dict[Value, np.ndarray] = {}
    with np.errstate(all="ignore"):
        for value in topological_order(roots):
            args, shape = [values[arg] for arg in value.args], shapes[value.extent]
            if overrides and value in overrides:
                values[value] = overrides[value](*args)
                continue
            result = inputs[str(value.detail)].reshape(shape) if value.op == "input" else apply(value, args, classes)
            array: np.ndarray = np.asarray(result, dtype if value.type == NUMBER else bool)
            values[value] = array if array.shape == shape else np.broadcast_to(array, shape)
    return values


def table_shapes(rows: int, classes: int) -> dict[Extent, tuple[int, int]]:
    return {Extent.SCALAR: (1, 1), Extent.ROWS: (rows, 1), Extent.CLASSES: (1, classes), Extent.FULL: (rows, classes)}


def apply(value: Value, args: Sequence[np.ndarray], classes: int) -> Any:
    """One node's operation on these arguments."""
    if not value.args:
        return np.arange(classes) if value is CLASS_NUMBERS else value.number
    details: list[object] = [] if value.detail is None else [value.detail]
    if value.op == "placed":
        details.append(classes)
    return OPERATIONS[value.op].meaning(*args, *details)
