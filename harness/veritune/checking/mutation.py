"""Make new rows by changing old ones, for the evolutionary searches for a branch or a large error."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from veritune.checking.domain import largest
from veritune.checking.rows import Batch, has_rows, row_count
from veritune.checking.samples import Draw

_TINY = 1e-20


def mutated(
    draw: Draw, parents: Batch, limits: Mapping[str, float], constants: Sequence[float], together: bool = False
) -> Batch:
    """Change the inputs that have no sampler, and draw the others to suit.

    `limits` has the largest size for each role but the logits'. Elements move by steps of every size or onto one of
    `constants`, or else `together`: towards each other, or by one offset or factor.
    """
    workload, kept = draw.workload, {}
    rows = row_count(workload, parents)
    for tensor in filter(has_rows, workload.signature.inputs):
        name, argument = tensor.name, workload.op.arguments[tensor.name]
        if argument.role == "labels" and (workload.labels != "dense" or together):
            kept[name] = parents[name]
        elif argument.sample is None:
            old = parents[name].astype(np.float64).reshape(rows, -1)
            others = [parents[other] for other in parents if other not in (name, workload.op.labels, *draw.per_class)]
            new = _moved_together(old, others, draw.rng) if together else _stepped(old, constants, draw.rng)
            is_zero = (np.abs(new) < _TINY) | ((old == 0) & (argument.role == "labels"))
            limit = largest(tensor.dtype, limits.get(argument.role) or draw.reach(argument))
            new = np.where(is_zero, 0, np.clip(new, -limit, limit))
            kept[name] = new.astype(tensor.dtype).reshape(parents[name].shape)
    return replace(draw, rows=rows).inputs(kept)


def _stepped(old: np.ndarray, constants: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    rows, width = old.shape
    step = rng.normal(size=(rows, 1))
    changes = [
        old + step * 10 ** rng.uniform(-7, 1, (rows, 1)) * (np.abs(old) + 1),
        old * 10 ** (2 * step),
        np.broadcast_to(rng.choice(constants, (rows, 1)) * np.sign(step), old.shape),
    ]
    hit = rng.random(old.shape) < rng.choice([0, 1 / width, 1], (rows, 1), p=[0.3, 0.5, 0.2])
    return np.where(hit, np.choose(rng.choice(3, (rows, 1), p=[0.7, 0.2, 0.1]), changes), old)


def _moved_together(old: np.ndarray, others: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    rows, width = old.shape
    nearness = 10 ** rng.uniform(-4, 0, (rows, 1))
    centres = [old[:, :1], *(other.astype(np.float64).reshape(rows, -1)[:, :width] for other in others)]
    centre = centres[rng.integers(len(centres))]
    offset = rng.normal(size=(rows, 1)) * 10 ** rng.uniform(-1, 4, (rows, 1))
    factor = np.exp(rng.normal(size=(rows, 1)) * 10 ** rng.uniform(-2, 0.3, (rows, 1)))
    changes = [old, centre + nearness * (old - centre), old + offset, old * factor]
    return np.choose(rng.integers(len(changes), size=(rows, 1)), changes)
