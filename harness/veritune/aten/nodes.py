"""What a node of an ATen graph is: its operation, its arguments, its line and the frames that it suggests."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import fx

from veritune.aten import meanings
from veritune.aten.shapes import Frame, around, count, is_tensor, padded, shape_of
from veritune.lang.graph import topological_order
from veritune.lang.tracing import Origin
from veritune.support.files import PACKAGE

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
WIDE_INTEGERS = (torch.int32, torch.int64)
_TYPES = (*FLOATS, *WIDE_INTEGERS, torch.int8, torch.uint8, torch.int16, torch.bool)
RESHAPES = {"view", "reshape", "squeeze", "unsqueeze", "alias", "clone", "lift_fresh_copy"}
CONSTANTS = {"full": "fill_value", "full_like": "fill_value", "scalar_tensor": "s"}
VIEWS = {*RESHAPES, *CONSTANTS, "expand", "permute", "slice", "select", "detach", "arange"}
_ON_FLAGS = {"bitwise_not": "logical_not", "bitwise_and": "logical_and", "bitwise_or": "logical_or"}
_ON_FLAGS |= {"bitwise_xor": "logical_xor", "add": "logical_or", "mul": "logical_and"}
ELEMENTWISE = meanings.ELEMENTWISE | meanings.STEPWISE
ALONG_AN_AXIS = {*meanings.ROW_REDUCTIONS, *meanings.ALONG_ROWS, "select", "slice", "cat", "gather", "scatter"}
_KNOWN = {*ELEMENTWISE, *ALONG_AN_AXIS, *VIEWS, "_to_copy", "index"}
_NOT_THE_USERS = (str(Path(torch.__file__).parent), str(PACKAGE))


def name_of(node: fx.Node) -> str:
    """Return the name of its ATen operation, as the tables have it."""
    if node.target is operator.getitem and name_of(node.all_input_nodes[0]) == "log_sigmoid_forward":
        return "log_sigmoid"
    packet = getattr(node.target, "overloadpacket", None)
    if packet is None:
        return "python" if node.op == "call_function" else node.op
    name = str(packet).removeprefix("aten.")
    return _ON_FLAGS.get(name, name) if dtype_of(node) == torch.bool else name


def dtype_of(node: Any) -> Any:
    return node.meta["val"].dtype if is_tensor(node) else None


def arguments(node: fx.Node) -> dict[str, Any]:
    """Return its arguments by the names in its schema, with the defaults."""
    if node.target is operator.getitem:
        return arguments(node.all_input_nodes[0])
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    given = dict(zip((argument.name for argument in schema), node.args, strict=False)) | node.kwargs
    return {argument.name: given.get(argument.name, argument.default_value) for argument in schema}


def axes_of(node: fx.Node) -> list[int]:
    """Return the axes that it works along. An elementwise operation has none."""
    if name_of(node) not in ALONG_AN_AXIS:
        return []
    given = arguments(node)
    dim, rank = given.get("dim"), len(shape_of(given.get("self", node)))
    return sorted(axis % max(1, rank) for axis in ([dim] if isinstance(dim, int) else dim or range(rank)))


def ancestors(nodes: Iterable[fx.Node], stop: Callable[[fx.Node], bool] = lambda _: False) -> list[fx.Node]:
    """Return these nodes and all that they need, in the graph's order."""
    return sorted(topological_order(nodes, stop, lambda node: node.all_input_nodes))


def origin_in(stack_trace: str | None) -> Origin | None:
    """Return the innermost line of a stack trace that is the user's."""
    lines = re.findall(r'File "(.+?)", line (\d+)', stack_trace or "")
    return next((Origin(file, int(line)) for file, line in lines[::-1] if not file.startswith(_NOT_THE_USERS)), None)


def described(name: str, stack_trace: str | None) -> str:
    origin = origin_in(stack_trace)
    return f"`{name}` at {origin}" if origin else f"`{name}`"


def why_not_lifted(node: fx.Node) -> str:
    """Say why no kernel can compute this node in any frame, or return "" if one may."""
    if not is_tensor(node) or name_of(node) not in _KNOWN:
        return "has no kernel"
    # A single number of any type may be an operand.
    others = [dtype_of(x) for x in (node, *filter(shape_of, node.all_input_nodes)) if dtype_of(x) not in _TYPES]
    return f"has no kernel for {others[0]}" if others else node.meta.get("stays_because", "")


def frames(node: fx.Node) -> Iterator[Frame | None]:
    """Yield the frames that this one node suggests."""
    name, given = name_of(node), arguments(node)
    if name in ALONG_AN_AXIS:
        shape, axes = shape_of(given.get("self", node)), axes_of(node)
        yield around(shape, [axis for axis in range(len(shape)) if axis not in axes] if is_over_rows(node) else axes)
    elif name in ELEMENTWISE or name == "expand":
        shape = shape_of(node)
        if name not in ("expand", "eq") and all(count(shape_of(x)) != count(shape) for x in node.all_input_nodes):
            return  # all pairs of two lists, whose lengths may both vary
        for own in (padded(shape_of(x), shape) for x in node.all_input_nodes if count(shape_of(x)) != 1):
            if spread := [axis for axis, size in enumerate(shape) if own[axis] != size]:
                yield around(shape, spread) if spread[0] > 0 else None
                yield around(shape, [axis for axis, size in enumerate(own) if size != 1])


def is_over_rows(node: fx.Node) -> bool:
    """Whether this is a sum that takes in the first axis, which is taken for the batch's."""
    return name_of(node) == "sum" and axes_of(node)[:1] in ([0], [])
