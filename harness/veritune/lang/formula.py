"""Another form of a program, as the text that the knob `formula` holds."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from veritune.errors import InputError
from veritune.lang import text
from veritune.lang.graph import Value, node, rewrite, topological_order
from veritune.lang.idioms import with_exact_quotients
from veritune.lang.program import Program

FORMULA, WRITTEN = "formula", "written"  # the knob, and its value for the program as it stands
LEAST_GAIN = 1.03  # over the written form, for another to be saved


def is_written(config: Mapping[str, object]) -> bool:
    return config.get(FORMULA, WRITTEN) == WRITTEN


def formula_of(form: Program, classes: int) -> str:
    return "; ".join(body(form, classes))


def body(form: Program, classes: int, prefix: str = "") -> list[str]:
    """Write the statements of a program that traces to `form`."""
    roots = rewrite(list(form.outputs.values()), lambda value: value.args[1] if value.op == "unless_ignored" else None)
    has_gradients = any(value.op in ("gradient", "whole_gradient") for value in topological_order(roots))
    if not has_gradients:  # `frozen` only stops a derivative
        roots = rewrite(roots, lambda value: value.args[0] if value.op == "frozen" else None)
    return text.statements(roots, _arguments(form), classes, prefix)


@lru_cache(maxsize=256)
def with_formula(written: Program, formula: str) -> Program:
    """The program that has the outputs, and makes the promises, of the `written` one."""
    if formula == WRITTEN:
        return written
    try:
        results = text.parse(formula, {name: value for value, name in _arguments(written).items()})
    except InputError as error:
        raise InputError(f'the formula is neither "{WRITTEN}" nor a program for this op: {error}') from None
    if len(results) != len(written.outputs):
        raise InputError(f"the formula returns {len(results)} values for the outputs {', '.join(written.outputs)}")
    results = with_exact_quotients(results)
    outputs = {name: _like(own, new) for (name, own), new in zip(written.outputs.items(), results, strict=True)}
    if not have_same_axes(written.outputs, outputs):
        raise InputError("the formula's results do not have the shapes of the op's outputs")
    return replace(written, outputs=outputs)


def have_same_axes(first: dict[str, Value], second: dict[str, Value]) -> bool:
    return all((a.extent, a.type) == (second[name].extent, second[name].type) for name, a in first.items())


def _arguments(program: Program) -> dict[Value, str]:
    """A program gets class ids as one-hot labels."""
    values = topological_order(program.outputs.values(), stop=lambda value: value.op == "one_hot")
    inputs = {value: str(value.detail) for value in values if value.op == "input" and value.detail != program.class_ids}
    return inputs | {value: str(program.class_ids) for value in values if value.op == "one_hot"}


def _like(written: Value, result: Value) -> Value:
    """Skip the rows that the written result skips."""
    if written.op == result.op == "column_sum":
        return node("column_sum", _like(written.args[0], result.args[0]))
    return written.with_args([written.args[0], result]) if written.op == "unless_ignored" else result
