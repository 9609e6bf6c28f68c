"""Derive from an op one that takes some of its attributes as inputs, so that one kernel serves all their values."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from veritune.errors import InputError
from veritune.workloads.op import Op, Sampler, as_tuple, per_row


@cache
def with_attributes_as_inputs(op: Op, names: tuple[str, ...]) -> Op:
    """Each is a float32 input with a value per row, after the op's own, so one check covers its whole range."""
    spans = {name: each.run_time for name, each in op.attributes.items() if each.run_time}
    if len(set(names)) < len(names) or not set(names) <= spans.keys():
        raise InputError(f"{op.name} can take as an input: {', '.join(spans) or 'none of its attributes'}")
    own = len(op.inputs)

    def program(*values: Any, **fixed: float) -> Any:
        return op.program(*values[:own], **fixed, **dict(zip(names, values[own:], strict=True)))

    def in_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arrays: np.ndarray, **fixed: float) -> Any:
            columns = {name: array[:, None] for name, array in zip(names, arrays[own:], strict=True)}
            return function(*arrays[:own], **fixed, **columns)

        return call

    def reference(*arrays: np.ndarray, **fixed: float) -> list[np.ndarray]:
        """Outside the ranges there is no right answer."""
        is_inside = [np.clip(array, *spans[name]) == array for name, array in zip(names, arrays[own:], strict=True)]
        results = as_tuple(in_numpy(op.reference)(*arrays, **fixed))
        return [np.where(np.all(is_inside, axis=0), result.T, np.nan).T for result in results]

    derived = replace(
        op,
        program=program,
        reference=reference,
        scale=op.scale and in_numpy(op.scale),
        inputs={**op.inputs, **{name: per_row(_across(*spans[name]), "float32") for name in names}},
        attributes={name: each for name, each in op.attributes.items() if name not in names},
    )
    return derived.named_after(op, "+" + "+".join(names))


def _across(low: float, high: float) -> Sampler:
    def sample(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Anywhere in the range, at whole numbers and at its ends, and at every distance from the lower end."""
        anywhere = rng.uniform(low, high, shape)
        near_low = low + (high - low) * 10 ** rng.uniform(-5, 0, shape)
        forms = [anywhere, near_low, np.round(near_low), np.full(shape, high)]
        return np.choose(rng.choice(len(forms), shape, p=[0.3, 0.45, 0.2, 0.05]), forms)

    return sample
