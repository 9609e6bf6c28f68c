"""The one place where a workload and a config become the graph that a target lowers."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from veritune.errors import InputError
from veritune.forms.safety import RangeTest, UnsafeFormError
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import evaluate
from veritune.lang.formula import FORMULA, WRITTEN, with_formula
from veritune.lang.program import Program
from veritune.search.space import Config, Space
from veritune.support import parsing
from veritune.workloads.workload import Workload

_PROBE_ROWS = 4
_CLOSE = 1e-3  # of an output's largest value: far above any approximation's error


def graph_of(workload: Workload, config: Config) -> Program:
    return with_formula(workload.op.trace(workload), str(config.get(FORMULA, WRITTEN)))


def taking_formulas(space: Space, workload: Workload) -> Space:
    """Let the knob `formula` take the text of any form of the workload's program, unless a user's space pins it."""
    reader = partial(read_formula, workload)
    knobs = [replace(knob, reader=reader) if knob.name == FORMULA and knob.open else knob for knob in space.knobs]
    return replace(space, knobs=knobs)


def read_formula(workload: Workload, given: object) -> str:
    """Refuse text that is no form of the program as it now is, with these attributes, or is an unsafe one."""
    if parsing.key(given) == WRITTEN:
        return WRITTEN
    if error := _refusal(workload, workload.op.trace(workload), str(given)):
        raise error
    return str(given)


@lru_cache(maxsize=256)
def _refusal(workload: Workload, written: Program, formula: str) -> InputError | None:
    own, other = (resolve_gradients(list(each.outputs.values())) for each in (written, with_formula(written, formula)))
    try:
        values = evaluate([*own, *other], _moderate_inputs(workload))
        for name, right, got in zip(written.outputs, map(values.__getitem__, own), other, strict=True):
            is_defined = np.isfinite(right)
            allowed = _CLOSE * np.abs(right[is_defined]).max(initial=_CLOSE)
            if not np.all(np.abs(values[got] - right)[is_defined] <= allowed):
                return InputError(f"the formula gives another {name} than the op's program does")
        fault = RangeTest(workload).fault(other)
    except IndexError:
        return InputError(f"the formula names a class that the op does not, or one beyond the {workload.classes}")
    return UnsafeFormError(f"the formula is not safe: {fault}") if fault else None


def _moderate_inputs(workload: Workload) -> dict[str, np.ndarray]:
    few, rng = workload.with_rows(_PROBE_ROWS), np.random.default_rng(0)
    inputs: dict[str, np.ndarray] = {t.name: rng.uniform(0.1, 0.9, t.shape) for t in few.signature.inputs}
    if workload.op.labels and workload.labels != "dense":
        ids = np.arange(_PROBE_ROWS) % workload.classes
        inputs[workload.op.labels] = ids if workload.labels == "index" else ids[:, None] == np.arange(workload.classes)
    return inputs
