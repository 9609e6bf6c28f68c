"""What a node of an ATen graph is: its operation, its arguments, its types and the frames that it suggests."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from veritune.aten import meanings
from veritune.aten.shapes import (
    Frame,
    around,
    count,
    is_tensor,
    padded,
    shape_of,
)

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_WIDE_INTEGERS = (torch.int32, torch.int64)
_NARROW_INTEGERS = (torch.int8, torch.uint8, torch.int16)
RESHAPES = {"view", "reshape", "squeeze", "unsqueeze", "alias", "clone", "lift_fresh_copy"}
CONSTANTS = {"full": "fill_value", "full_like": "fill_value", "scalar_tensor": "s"}
_ON_FLAGS = {"bitwise_not": "logical_not", "bitwise_and": "logical_and", "bitwise_or": "logical_or"}
_ON_FLAGS |= {"bitwise_xor": "logical_xor", "add": "logical_or", "mul": "logical_and"}
ELEMENTWISE = meanings.ELEMENTWISE | meanings.STEPWISE
ALONG_AN_AXIS = {*meanings.ROW_REDUCTIONS, *meanings.ALONG_ROWS, "select", "slice", "cat", "gather", "scatter"}


def name_of(node: fx.Node) -> str:
    """That of its ATen operation, as the tables have it."""
    if node.target is operator.getitem and name_of(node.all_input_nodes[0]) == "log_sigmoid_forward":
        return "log_sigmoid"
    packet = getattr(node.target, "overloadpacket", None)
    if packet is None:
        return "python" if node.op == "call_function" else node.op
    name = str(packet).removeprefix("aten.")
    return _ON_FLAGS.get(name, name) if is_tensor(node) and node.meta["val"].dtype == torch.bool else name


def arguments(node: fx.Node) -> dict[str, Any]:
    """By the names in its schema, with the defaults."""
    if node.target is operator.getitem:
        return arguments(node.all_input_nodes[0])
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    given = dict(zip((argument.name for argument in schema), node.args, strict=False)) | node.kwargs
    return {argument.name: given.get(argument.name, argument.default_value) for argument in schema}


def reduced_axes(node: fx.Node) -> list[int]:
    given = arguments(node)
    dim, rank = given.get("dim"), len(shape_of(given["self"]))
    return [axis % max(1, rank) for axis in ([dim] if isinstance(dim, int) else dim or range(rank))]


def can_lift(node: fx.Node) -> bool:
    known = {*ELEMENTWISE, *ALONG_AN_AXIS, *RESHAPES, *CONSTANTS, "_to_copy", "expand", "permute", "arange", "index"}
    return is_tensor(node) and name_of(node) in known


def frames(node: fx.Node) -> Iterator[Frame | None]:
    """The frames that this one node suggests."""
    name, given = name_of(node), arguments(node)
    if name in ALONG_AN_AXIS:
        shape = shape_of(node if name == "cat" else given["self"])
        axes = reduced_axes(node) if name in meanings.ROW_REDUCTIONS else [given["dim"]]
        if name == "sum" and is_over_rows(node):
            axes = [axis for axis in range(len(shape)) if axis not in axes]
        yield around(shape, axes)
    elif name in ELEMENTWISE or name == "expand":
        shape = shape_of(node)
        for own in (padded(shape_of(x), shape) for x in node.all_input_nodes if count(shape_of(x)) != 1):
            if spread := [axis for axis, size in enumerate(shape) if own[axis] != size]:
                yield around(shape, spread) if spread[0] > 0 else None
                yield around(shape, [axis for axis, size in enumerate(own) if size != 1])


def is_over_rows(node: fx.Node) -> bool:
    """Whether this sum takes in the first axis, which is taken for the batch's."""
    return 0 in reduced_axes(node) or not shape_of(arguments(node)["self"])


def has_our_types(node: fx.Node) -> bool:
    """A single number of any type may be an operand."""
    operands = [x for x in node.all_input_nodes if is_tensor(x) and shape_of(x)]
    tensors = [x.meta["val"] for x in (node, *operands)]
    return all(x.dtype in (*FLOATS, *_WIDE_INTEGERS, *_NARROW_INTEGERS, torch.bool) for x in tensors)


def is_wide_integer(node: Any) -> bool:
    return is_tensor(node) and node.meta["val"].dtype in _WIDE_INTEGERS
