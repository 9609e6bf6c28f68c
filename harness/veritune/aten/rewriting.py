"""Rewrite a graph's loops over the batch, stacks and selections by a mask as work on whole tensors.

Each rewriter runs the graph while it is traced again.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, fx

from veritune.aten.nodes import ELEMENTWISE, ancestors, arguments, axes_of, dtype_of, name_of, why_not_lifted
from veritune.aten.shapes import is_tensor, shape_of, size_of

_JOINED_BY: dict[str, Callable[..., Tensor]] = {"sum": torch.add, "logsumexp": torch.logaddexp}


class NoRewriteError(Exception):
    """The graph must stay as it is."""


class Unstacker(fx.Interpreter):
    """Turns `cat([f(x[0]), f(x[1]), ...])` into one `f` of all of `x`, and a sum over a stack into additions."""

    def run_node(self, node: fx.Node) -> Any:
        if terms := _stacked_terms(node):
            joined = reduce(_JOINED_BY[name_of(node)], [self.env[term] for term in terms])
            return joined if arguments(node)["keepdim"] else joined.squeeze(axes_of(node)[0])
        if not (items := _loop_items(node)):
            return super().run_node(node)
        first, wholes = arguments(node)["tensors"][0], [self.env[item.all_input_nodes[0]] for item in items]

        def body(*given: Tensor) -> Tensor:
            values = dict(zip(items, given, strict=True))
            for inner in _loop_body(first, items):
                args, kwargs = fx.map_arg((inner.args, inner.kwargs), lambda x: values.get(x, self.env[x]))
                values[inner] = inner.target(*args, **kwargs)  # type: ignore[operator]
            return values[first]

        return body(*wholes) if name_of(items[0]) == "slice" else torch.vmap(body)(*wholes).flatten(0, 1)


def _stacked_terms(node: fx.Node) -> Sequence[fx.Node]:
    if name_of(node) not in _JOINED_BY or name_of(stack := node.all_input_nodes[0]) != "cat":
        return ()
    terms, [axis] = arguments(stack)["tensors"], axes_of(stack)
    is_plain = all(shape_of(x)[axis : axis + 1] == (1,) and dtype_of(x) == dtype_of(node) for x in terms)
    return terms if is_plain and axes_of(node) == [axis] and dtype_of(node) != torch.int64 else ()


def _loop_items(node: fx.Node) -> list[fx.Node]:
    """If this `cat` collects the turns of a loop, return the rows or the chunks that its first turn takes."""
    if name_of(node) != "cat" or axes_of(node) != [0] or not all(map(shape_of, parts := arguments(node)["tensors"])):
        return []
    starts = [0, *accumulate(shape_of(part)[0] for part in parts)]

    def is_item(x: fx.Node, turn: int) -> bool:
        if name_of(x) not in ("select", "slice") or axes_of(x) != [0]:
            return False
        given, rows = arguments(x), shape_of(x.args[0])[0]
        if name_of(x) == "select":
            return given["index"] == turn and rows == len(parts)
        start = given["start"] or 0
        return (start, start + shape_of(x)[0], given["step"], rows) == (starts[turn], starts[turn + 1], 1, starts[-1])

    turns = [[x for x in ancestors([part]) if is_item(x, turn)] for turn, part in enumerate(parts)]
    if len({_outline(part, items) for part, items in zip(parts, turns, strict=True)}) > 1:
        return []
    kinds = {name_of(item) for item in turns[0]}
    return turns[0] if kinds == {"select"} or (kinds == {"slice"} and _is_by_row(parts[0], turns[0])) else []


def _loop_body(root: fx.Node, items: Sequence[fx.Node]) -> list[fx.Node]:
    varying = dict.fromkeys(items)
    for node in ancestors([root]):
        if not varying.keys().isdisjoint(node.all_input_nodes):
            varying[node] = None
    return list(varying)[len(items) :]


def _outline(root: fx.Node, items: Sequence[fx.Node]) -> str:
    """Describe a turn of a loop, so that two are equal if they do the same to their items."""
    body = _loop_body(root, items)
    names = {item: f"an item of {item.args[0]}" for item in items} | {x: f"step {at}" for at, x in enumerate(body)}
    steps = [(x.target, fx.map_arg((x.args, x.kwargs), lambda y: names.get(y, y.name))) for x in body]
    return repr((steps, names.get(root)))


def _is_by_row(root: fx.Node, items: Sequence[fx.Node]) -> bool:
    """Whether a turn treats each row of its chunks alone, so that it can take all the rows at once."""
    body = _loop_body(root, items)
    return all(_keeps_rows(node, {*items, *body}) and name_of(node) not in ("view", "expand") for node in body)


def _keeps_rows(node: fx.Node, with_rows: Any) -> bool:
    """Whether each row of a node comes from that row of the operands that are `with_rows`, and from no other."""
    shape = shape_of(node)
    if why_not_lifted(node) or not shape or 0 in axes_of(node) or name_of(node) in ("permute", "arange"):
        return False
    tensors = [x for x in node.all_input_nodes if is_tensor(x)]
    if name_of(node) in ELEMENTWISE and any(len(shape_of(x)) != len(shape) for x in tensors if x in with_rows):
        return False
    others = [shape_of(x) for x in tensors if x not in with_rows]
    is_shared = all(len(other) < len(shape) or other[0] == 1 for other in others) or name_of(node) == "index"
    rows = {shape[0], *(size for x in tensors if x in with_rows for size in shape_of(x)[:1])}
    return is_shared and (len(rows) == 1 or all(size.is_Symbol for size in rows))  # each selection has its own symbol


class Unmasker(fx.Interpreter):
    """Computes on all of `x` what the graph computes on `x[mask]`, and applies the mask where that is summed or stored.

    `masks` has the mask of each tensor that now has all the rows, and of each size that counts them.
    """

    def run(self, *args: Any, **options: Any) -> Any:
        self.masks: dict[fx.Node, fx.Node] = {}
        return super().run(*args, **options)

    def run_node(self, node: fx.Node) -> Any:
        name, own = name_of(node), _mask_of(node)
        selected = [x for x in node.all_input_nodes if x in self.masks]
        masks = {self.masks[x] for x in selected} | ({own} if own else set())
        if not masks:
            return super().run_node(node)
        if name.startswith(("_assert", "sym_constrain")):
            return None
        if len(masks) > 1 or name == "output" or (own and node.args[0] in selected):
            raise NoRewriteError
        (x, *others), options = self.fetch_args_kwargs_from_env(node)
        mask = self.env[source := masks.pop()]
        if own and name == "index_put":
            return torch.where(_padded(mask, x), self._stored(node, others[1], mask, x), x)
        if name == "sum" and 0 in axes_of(node):
            return node.target(torch.where(_padded(mask.flatten(), x), x, 0), *others, **options)  # type: ignore[operator]
        if name in ELEMENTWISE and not any(map(is_tensor, selected)):  # as in a mean
            args = fx.map_arg(node.args, lambda x: self._counted(x, mask) if x in selected else self.env[x])
            return getattr(torch, name)(*args, **options).to(dtype_of(node))
        self.masks[node] = source
        if own:  # the other rows get a harmless value, and no gradient
            return torch.where(_padded(mask, x), x, x.new_full((), x.is_floating_point())).flatten(0, mask.dim() - 1)
        mixes_rows = is_tensor(node) and not (_keeps_rows(node, selected) and shape_of(node)[0].is_Symbol)
        if mixes_rows or (name in ELEMENTWISE and not all(map(is_tensor, selected))):
            raise NoRewriteError
        return super().run_node(node)

    def _stored(self, node: fx.Node, values: Tensor, mask: Tensor, x: Tensor) -> Tensor:
        """Return what `x[mask] = values` stores, shaped to line up with all of `x`."""
        if node.args[2] in self.masks and values.dim() == x.dim() - mask.dim() + 1:
            return values.unflatten(0, mask.shape)
        if node.args[2] in self.masks or values.dim() > x.dim() - mask.dim():
            raise NoRewriteError
        return values

    def _counted(self, size: fx.Node, mask: Tensor) -> Tensor:
        """Return the true value of a size that is a multiple of the selected rows."""
        expression = size_of(size.meta["val"])
        if not (expression.is_Symbol or (expression.is_Mul and all(x.is_Atom for x in expression.args))):
            raise NoRewriteError
        return mask.sum() * (self.env[size] // mask.numel())


def _mask_of(node: fx.Node) -> fx.Node | None:
    """Return the mask, if this is `x[mask]` or `x[mask] = values`."""
    if name_of(node) not in ("index", "index_put") or arguments(node).get("accumulate"):
        return None
    mask, *others = arguments(node)["indices"]
    return mask if not others and dtype_of(mask) == torch.bool and shape_of(mask) else None


def _padded(mask: Tensor, like: Tensor) -> Tensor:
    return mask[(..., *[None] * (like.dim() - mask.dim()))]


# Each rewriter, with what finds the nodes that it changes.
REWRITERS = {Unstacker: lambda node: _loop_items(node) or _stacked_terms(node), Unmasker: _mask_of}
