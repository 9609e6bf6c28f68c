"""Keep exact what is exact in PyTorch.

A kernel's float32 is a few roundings from PyTorch's result, which is harmless until it meets a jump, such as `floor`.
"""

from collections.abc import Callable

import torch
from torch import fx

from veritune.aten.nodes import VIEWS, ancestors, arguments, dtype_of, name_of

COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_COMPARING = {*COMPARISONS, "sign", "argmax", "argmin"}
_ROUNDINGS = {"floor", "ceil", "trunc", "round"}
_CHOICES = {*VIEWS, "where", "clamp", "maximum", "minimum", "amax", "amin", "abs", "neg", "relu", "gather", "cat"}
_CHOICES |= {*_ROUNDINGS, "sign", "scatter", "placeholder"}
_CORRECTLY_ROUNDED = {*_CHOICES, "add", "sub", "mul", "div", "reciprocal", "sqrt", "sum", "_to_copy"}
_OFTEN_EXACT = {"log2", "log10", "pow", "prod"}  # in PyTorch, while a kernel takes logarithms
_CASTS = {"to", "type", "type_as", "half", "bfloat16"}
_LONGEST_CHAIN = 64  # of operations in one kernel


def mark(graph: fx.Graph) -> None:
    """Mark the nodes that must stay in PyTorch, that must divide truly, or that must be stored in their own type."""
    before_rounding = _numbers_before(graph, _rounds)
    for node in before_rounding | _numbers_before(graph, lambda node: name_of(node) in _COMPARING):
        name, dtype = name_of(node), dtype_of(node)
        if dtype is None or not dtype.is_floating_point or name in _CHOICES:
            continue
        node.meta["divides_truly"] = True
        if dtype.itemsize == 2 and not _is_the_users_cast(node):
            node.meta["stays_because"] = "must round to 16 bits as PyTorch does, since a choice depends on it"
        elif (name in _OFTEN_EXACT or node in before_rounding) and not _is_correctly_rounded(node):
            node.meta["stays_because"] = "must be as exact as in PyTorch, since it is then rounded or compared"
    depths: dict[fx.Node, int] = {}
    for node in graph.nodes:
        depths[node] = max((depths[x] for x in node.all_input_nodes), default=0) + 1
        node.meta["is_stored"] = _is_the_users_cast(node) or depths[node] % _LONGEST_CHAIN == 0
        if name_of(node) == "div" and node.kwargs.get("rounding_mode") == "floor":
            node.meta["stays_because"] = "must take its remainder exactly, as PyTorch does"


def _rounds(node: fx.Node) -> bool:
    if name_of(node) == "_to_copy":
        return dtype_of(node) != torch.bool and not dtype_of(node).is_floating_point
    return name_of(node) in _ROUNDINGS or node.kwargs.get("rounding_mode") is not None


def _is_the_users_cast(node: fx.Node) -> bool:
    """Whether it rounds to 16 bits, and is no part of an operation that PyTorch has taken apart."""
    if name_of(node) != "_to_copy" or dtype_of(node) not in (torch.float16, torch.bfloat16):
        return False
    return node.meta.get("custom", {}).get("user_function") in _CASTS and dtype_of(node.args[0]) != torch.bool


def _is_correctly_rounded(node: fx.Node) -> bool:
    return name_of(node) in _CORRECTLY_ROUNDED or (name_of(node) == "pow" and arguments(node)["exponent"] in (2, 0.5))


def _numbers_before(graph: fx.Graph, jumps: Callable[[fx.Node], bool]) -> set[fx.Node]:
    operands = [x for node in graph.nodes if jumps(node) for x in node.all_input_nodes]
    return set(ancestors(operands, stop=lambda node: dtype_of(node) in (None, torch.bool)))
