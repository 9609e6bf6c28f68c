"""Search for rows on which a graph fails in float32: an evolutionary search that keeps the rows of largest error."""

from collections.abc import Sequence

import numpy as np

from veritune.checking.compare import row_shares
from veritune.checking.domain import LOSS_SCALE
from veritune.checking.expected import is_usable
from veritune.checking.input_set import InputSet
from veritune.checking.interpreter import Interpreter
from veritune.checking.mutation import mutated
from veritune.checking.rows import Batch, finite_rows, has_rows, joined, row_count, rows_within, take
from veritune.checking.samples import Draw
from veritune.checking.tolerance import Tolerance

_SUSPECT = 0.5  # of the allowance; a target's own exp and sums may use the rest
_NEGLIGIBLE = 0.05
_MOST_ROWS = 16  # that the search returns
_GENERATIONS = 12
_ELEMENTS = 2**17  # in all the generations together
_CHILDREN_PER_PARENT = 8
_LIMITS = {"labels": 100.0, "value": 2 * LOSS_SCALE}  # as far as drawn rows go


def adversarial_rows(interpreter: Interpreter, draw: Draw, tolerance: Tolerance, starts: Sequence[Batch]) -> Batch:
    """Return rows that use over half of their allowance, worst first. `starts` are tried beside those of `draw`."""
    workload, rng = draw.workload, draw.rng

    def scored(batch: Batch, least: float) -> tuple[Batch, np.ndarray]:
        """The rows that a check can use, and how much of its allowance each uses. Below `least` that is a bound."""
        batch = take(workload, batch, is_usable(draw, batch))
        shares = np.zeros(row_count(workload, batch))
        if len(shares):
            data, values = InputSet.of_rows(workload, batch, tolerance), interpreter.run(batch)
            for position, (tensor, root) in enumerate(zip(workload.signature.outputs, interpreter.roots, strict=True)):
                if has_rows(tensor):
                    shares = np.maximum(shares, row_shares(data, position, values[root], least))
        return batch, shares

    size = rows_within(_ELEMENTS // _GENERATIONS, workload.classes, fewest=4, most=128)
    batch, shares = scored(joined(workload, [draw.inputs(), *starts]), _NEGLIGIBLE)
    for generation in range(min(_GENERATIONS, _ELEMENTS // (size * workload.classes))):
        order = np.lexsort((rng.random(len(shares)), -shares))
        # A row with a mask or a NaN can be a suspect, but a change would take it out of the domain.
        parents = order[finite_rows(workload, batch)[order]][: max(2, size // _CHILDREN_PER_PARENT)]
        if np.count_nonzero(shares > 1) >= _MOST_ROWS or len(parents) == 0:
            break
        chosen = take(workload, batch, rng.choice(parents, size))
        children = mutated(draw, chosen, _LIMITS, interpreter.constants, together=generation % 2 == 0)
        children, their_shares = scored(children, np.clip(shares[parents[-1]], _NEGLIGIBLE, _SUSPECT))
        survivors = np.union1d(parents, order[:_MOST_ROWS])
        batch = joined(workload, [take(workload, batch, survivors), children])
        shares = np.concatenate([shares[survivors], their_shares])
    worst = np.argsort(-shares, kind="stable")[:_MOST_ROWS]
    return take(workload, batch, worst[shares[worst] > _SUSPECT])
