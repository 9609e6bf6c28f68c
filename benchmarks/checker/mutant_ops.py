"""Built-in ops with one fault in their arithmetic. The attribute `mutant` chooses it, and 0 is none."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import veritune as vt
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.graph import Value, as_value, node, topological_order
from veritune.lang.operations import COMPARISONS
from veritune.workloads import registry
from veritune.workloads.op import as_tuple

_OPERATORS = {
    "add": ("sub", "maximum"),
    "sub": ("add",),
    "mul": ("add", "div"),
    "div": ("mul",),
    "maximum": ("minimum",),
    "minimum": ("maximum",),
    "exp": ("expm1",),
    "expm1": ("exp",),
    "log": ("log1p",),
    "log1p": ("log",),
    "sum": ("max",),
    "weighted": ("mul",),
    "neg": ("abs",),
}
_COMPARISONS = {"less": ("less_equal", "equal"), "less_equal": ("less", "equal"), "equal": ("less_equal",)}


@dataclass(frozen=True)
class Mutation:
    kind: str
    words: str
    old: Value
    new: Callable[[], Value]


def mutations(roots: Sequence[Value]) -> list[Mutation]:
    return [
        Mutation(kind, f"{value.detail if value.op == 'input' else f'{value.op} (node {number})'}: {words}", value, new)
        for number, value in enumerate(topological_order(roots))
        if value.extent
        for kind, words, new in _changes(value)
    ]


def mutated(roots: Sequence[Value], mutation: Mutation) -> tuple[Value, ...]:
    new = {mutation.old: mutation.new()}
    for value in topological_order(roots):
        if value not in new:
            new[value] = node(value.op, *(new[arg] for arg in value.args), detail=value.detail) if value.args else value
    return tuple(new[root] for root in roots)


def _changes(value: Value) -> Iterator[tuple[str, str, Callable[[], Value]]]:
    def later(op: str, *args: Any, detail: Any = None) -> Callable[[], Value]:
        return lambda: node(op, *args, detail=detail)

    for op in _OPERATORS.get(value.op, ()):
        yield "operator", f"becomes {op}", later(op, *value.args)
    for op in _COMPARISONS.get(value.op, ()):
        yield "comparison", f"becomes {op}", later(op, *value.args)
    if value.op in ("less", "less_equal"):
        yield "comparison", "is reversed", later(value.op, *value.args[::-1])
    for position, arg in enumerate(value.args):
        if arg.op == "constant":
            for number in dict.fromkeys((arg.number * 1.003 or 0.003, arg.number + 1, -arg.number or -1.0)):
                args = (*value.args[:position], as_value(number), *value.args[position + 1 :])
                yield "constant", f"{arg.number:g} becomes {number:g}", later(value.op, *args, detail=value.detail)
        elif arg.extent == value.extent and not {arg.op, value.op} & set(COMPARISONS):
            yield "dropped term", f"only argument {position} is left", later("add", arg, 0.0)
    if value.op == "power":
        for exponent in (value.number + 0.003, value.number + 1):
            yield "constant", f"the exponent becomes {exponent:g}", later("power", *value.args, detail=exponent)
    # The guards that people add to be safe, which are right on ordinary data.
    if value.op in ("input", "exp", "log", "sub", "sum", "power", "shifted"):
        for size in (1e-8, 1e-3):
            yield "added guard", f"is 0 below {size:g}", later("where", abs(value) < size, 0.0, value)
            yield "added guard", f"has {size:g} added", later("add", value, size)
        for size in (30.0, 1e4):
            yield "added guard", f"is clamped to +-{size:g}", later("maximum", vt.minimum(value, size), -size)


def _mutable(name: str) -> vt.Op:
    op = registry.find(name)
    assert isinstance(op, vt.Op)
    right = op.program

    def program(*values: Value, mutant: float, **attributes: float) -> tuple[Value, ...]:
        roots = resolve_gradients(as_tuple(right(*values, **attributes)))
        return mutated(roots, mutations(roots)[int(mutant) - 1]) if mutant else tuple(roots)

    def unchanged(function: Any) -> Any:
        return function and (lambda *arrays, mutant, **attributes: function(*arrays, **attributes))

    attributes = {**op.attributes, "mutant": vt.Attribute(0)}
    return replace(
        op, program=program, reference=unchanged(op.reference), scale=unchanged(op.scale), attributes=attributes
    )


focal_loss = _mutable("focal_loss")
focalloss_grad = _mutable("focalloss_grad")
focalloss_labels_grad = _mutable("focalloss_labels_grad")
focal_alpha_loss = _mutable("focal_alpha_loss")
focal_alpha_ad = _mutable("focal_alpha_ad")
smoothed_focal_loss = _mutable("smoothed_focal_loss")
sigmoid_focal_ad = _mutable("sigmoid_focal_ad")
sigmoid_focal_terms = _mutable("sigmoid_focal_terms")
softmax_xent = _mutable("softmax_xent")
softmax_xent_grad = _mutable("softmax_xent_grad")
softmax_xent_ad = _mutable("softmax_xent_ad")
kl_div_grad = _mutable("kl_div_grad")
