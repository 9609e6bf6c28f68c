"""Rewrites that make a graph cheaper on any target. They match on structure, never on an op's name."""

from collections.abc import Sequence
from functools import cache

from veritune.lang.functions import exp, row_sum, weighted
from veritune.lang.graph import Extent, Value, as_value, node, ordered, rewrite


def pick_labelled_class(roots: Sequence[Value], labels: Value) -> list[Value]:
    """With at most one label of 1 in a row, compute whatever it weights once per row instead of once per class."""

    @cache
    def at_label(value: Value) -> Value:
        if Extent.CLASSES not in value.extent:
            return value
        if value is labels:
            return as_value(1.0)
        if value.op in ("input", "shifted", "one_hot", "gradient"):
            return row_sum(weighted(labels, value))
        return node(value.op, *map(at_label, value.args), detail=value.detail)

    def rule(value: Value) -> Value:
        if value.op == "weighted" and value.args[0] is labels:
            return weighted(labels, at_label(value.args[1]))
        if value.op == "sum" and value.args[0].op == "weighted" and value.args[0].args[0] is labels:
            return weighted(row_sum(labels), value.args[0].args[1])
        return value

    return rewrite(roots, rule)


def share_exponentials(roots: Sequence[Value]) -> list[Value]:
    """Compute `exp(z - log(sum(exp(z))))` as `exp(z) / sum(exp(z))`, which saves an exponential per element."""

    def rule(value: Value) -> Value:
        match value:
            case Value("exp", (Value("sub", (z, Value("log", (total,)))),)) if z.op == "shifted":
                if total is row_sum(exp(z)):
                    return exp(z) / total
        return value

    return rewrite(roots, rule)


def hoist_row_factors(roots: Sequence[Value]) -> list[Value]:
    """Multiply per-row factors with each other before they meet a full-sized value."""
    uses: dict[Value, int] = {}
    for value in ordered(roots):
        for arg in value.args:
            uses[arg] = uses.get(arg, 0) + 1

    def rule(value: Value) -> Value:
        match value:
            case Value("mul", (Value("mul", (wide, first)) as inner, second)) if uses.get(inner, 1) == 1:
                if wide.extent == Extent.FULL and (first.extent | second.extent) in Extent.ROWS:
                    return wide * (first * second)
        return value

    return rewrite(roots, rule)


def expand_power(base: Value, exponent: float, fraction: Value | None = None) -> Value:
    """Return `base ** exponent` for a positive exponent by squaring, given the power of its fractional part."""
    whole = int(exponent)
    if fraction is not None:
        # Ending on one more factor of the base lets `q ** gamma` reuse `q ** (gamma - 1)`.
        return fraction if whole == 0 else expand_power(base, exponent - 1, fraction) * base
    if whole == 1:
        return base
    if whole % 2:
        return expand_power(base, whole - 1) * base
    half = expand_power(base, whole // 2)
    return half * half


def whole_power(base: Value, exponent: float) -> Value:
    """For a whole exponent of either sign."""
    product = expand_power(base, abs(exponent))
    return product if exponent > 0 else 1 / product


def expm1_near_zero(x: Value) -> Value:
    """The Taylor series, which is as exact as float32 within +-0.25."""
    return x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))


def substitute(root: Value, replacements: dict[Value, Value]) -> Value:
    new = dict(replacements)
    for value in ordered([root], stop=lambda value: value in replacements):
        if value not in new:
            new[value] = node(value.op, *(new[arg] for arg in value.args), detail=value.detail) if value.args else value
    return new[root]
