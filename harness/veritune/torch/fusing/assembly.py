"""Put the regions of a partition into its graph, each as one call."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

import torch
from torch import Tensor, fx

from veritune.aten.nodes import FLOATS, name_of
from veritune.aten.ops import Formula, Port
from veritune.aten.shapes import PER_ROW, SCALAR, Kind, count, is_tensor, shape_of
from veritune.aten.terms import Lifted, Term, as_steps, reachable
from veritune.torch import private
from veritune.torch.fusing import in_graph
from veritune.torch.fusing.partition import Group, Partition, Root, symbols
from veritune.torch.fusing.region import Owner, Region

aten = torch.ops.aten


def assemble(
    module: fx.GraphModule, partition: Partition, owner: Owner, labels: Mapping[fx.Node, str], types: Sequence[Any]
) -> fx.GraphModule:
    """`types` are those that the target's kernels read as they are."""
    old, new = module.graph, fx.Graph()
    known, copies = symbols(old), dict[fx.Node, fx.Node]()
    calls = [_Call(group, partition, types) for group in partition.groups]
    call_of = {root.node: call for call in calls for root in call.roots}

    def copy(node: fx.Node) -> fx.Node:
        if node in copies:
            return copies[node]
        if call := call_of.get(node):
            sizes = [new.call_method("size", (copy(known[symbol][1]), known[symbol][2])) for symbol in call.symbols]
            factors = [copy(x) if isinstance(x, fx.Node) else x for x, _ in call.factors]
            inputs = [copy(term.node) for term in call.inputs if term.node]
            results = new.call_function(call.function(owner, labels, known), (tuple(sizes), tuple(factors), *inputs))
            for at, root in enumerate(call.roots):
                copies[root.node] = new.call_function(operator.getitem, (results, at))
        else:
            copies[node] = new.node_copy(node, copy)
            if node.target is aten.view.default:  # a kernel's result need not have the strides that were traced
                copies[node].target = aten.reshape.default
        return copies[node]

    # A write to an input comes after all that reads it.
    last = [node for node in old.nodes if name_of(node) in ("copy_", "output")]
    first = [node for node in old.nodes if node.is_impure() and node not in last]
    for node in [*first, *(x for final in last for x in final.all_input_nodes), *last]:
        copy(node)
    return fx.GraphModule(module, new)


class _Call:
    """One group, with all that a call of it needs to know. Sums come first among its results."""

    def __init__(self, group: Group, partition: Partition, types: Sequence[Any]) -> None:
        self.frame, self.types = group.frame, types
        self.roots = sorted(group.roots, key=lambda root: (not root.summed, root.node))
        self.doubts = [doubt for term in Group(group.frame, self.roots).terms for doubt in term.doubts]
        inputs = [term for term in reachable([root.term for root in self.roots]) if term.op == "input"]
        full = Kind(True, group.frame.classes)
        self.inputs = sorted(inputs, key=lambda term: (term.kind != full, _dtype(term.node) not in FLOATS))
        self.shapes = [
            group.frame,
            *(term.shape or () for term in self.inputs),
            *(shape_of(x.node) for x in self.roots),
        ]
        self.symbols = sorted({x for shape in self.shapes for size in shape for x in size.free_symbols}, key=str)
        own = [root.node for root in self.roots]
        chain = next((found for root in self.roots if root.summed and (found := _factors(root.node))), [])
        self.factors = [
            (x, power) for x, power in chain if not (isinstance(x, fx.Node) and partition.depends([x], own))
        ]

    def function(self, owner: Owner, labels: Mapping[fx.Node, str], known: Mapping[Any, Any]) -> Callable[..., Any]:
        region = self._region(owner, labels, known)
        shapes, names, powers = self.shapes, self.symbols, [power for _, power in self.factors]
        dtypes, expands = [_dtype(root.node) for root in self.roots], [term.shape is not None for term in self.inputs]

        def measure(sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
            values = dict(zip(names, sizes, strict=True))
            return [tuple(private.whole_number(size, values) for size in shape) for shape in shapes]

        remembered = lru_cache(maxsize=1024)(measure)

        def fused_region(sizes: tuple[int, ...], factors: tuple[Any, ...], *inputs: Any) -> list[Tensor]:
            is_traced = private.is_recorded(inputs[0])
            (outer, _, inner), *wanted = measure(sizes) if is_traced else remembered(sizes)
            results: Sequence[Tensor]
            given: list[Any] = [
                x.expand(shape) if expand else _as_number(x, is_traced) if single else x
                for x, shape, expand, single in zip(inputs, wanted, expands, region.single, strict=False)
            ]
            for at, is_differentiable in enumerate(region.differentiable):
                if not is_differentiable and getattr(given[at], "requires_grad", False):
                    given[at] = given[at].detach()
            if is_traced:
                results = in_graph.call(region, outer, inner, given)
            else:
                results = region(outer, inner, _product(factors, powers) if inputs[0].is_cpu else 1.0, *given)
            pairs = zip(results, dtypes, wanted[len(inputs) :], strict=True)
            return [(x if not is_traced and x.shape == shape else x.view(shape)).to(dtype) for x, dtype, shape in pairs]

        return fused_region

    def _region(self, owner: Owner, labels: Mapping[fx.Node, str], known: Mapping[Any, Any]) -> Region:
        width = self.frame.classes
        classes = int(width.xreplace({symbol: int(known[symbol][0]) for symbol in width.free_symbols}))
        names = {term: f"x{at}" for at, term in enumerate(self.inputs)}
        terms: list[Lifted] = [root.term for root in self.roots]
        if self.doubts:
            either = reduce(lambda a, b: Term("add", [a, b], {"alpha": 1}), (Term("count", [x]) for x in self.doubts))
            terms.insert(0, either)
        steps, results = as_steps(terms, names, {width: classes})
        inputs = [
            Port(name, self._extent(term.kind), self._stored(term.node, term.kind)) for term, name in names.items()
        ]
        if _dtype(self.inputs[0].node) not in FLOATS:
            inputs[0] = inputs[0]._replace(dtype="float32")
        ports = [("ROWS", "float32")] * bool(self.doubts) + list(map(self._result, self.roots))
        return Region(
            owner,
            Formula(steps, inputs, [Port(name, *port) for name, port in zip(results, ports, strict=True)]),
            classes,
            summed=bool(self.doubts) + sum(root.summed for root in self.roots),
            doubts=bool(self.doubts),
            labels=[
                labels.get(term.node) or f"the result of {name_of(term.node)}" for term in self.inputs if term.node
            ],
            single=[term.kind == SCALAR for term in self.inputs],
        )

    def _extent(self, kind: Kind) -> str:
        if kind == Kind(True, self.frame.classes):
            return "FULL"
        return "ROWS" if kind in (PER_ROW, SCALAR) else "CLASSES"

    def _stored(self, node: fx.Node | None, kind: Kind) -> str:
        dtype = _dtype(node)
        return str(dtype).removeprefix("torch.") if dtype in self.types and kind != SCALAR else "float32"

    def _result(self, root: Root) -> tuple[str, str]:
        if root.summed:
            return "ROWS", "float32"
        is_stored = root.kind.has_rows and _dtype(root.node) in FLOATS
        return self._extent(root.kind), self._stored(root.node, root.kind) if is_stored else "float32"


def _dtype(node: fx.Node | None) -> torch.dtype:
    return node.meta["val"].dtype if node and is_tensor(node) else torch.float32


def _as_number(x: Any, is_traced: bool) -> Tensor | float:
    if isinstance(x, Tensor):
        return x.reshape(()) if x.dim() else x
    return torch.scalar_tensor(x) if is_traced else float(x)


def _factors(node: fx.Node) -> list[tuple[Any, int]]:
    """What a sum is then multiplied by, as in a mean: each factor, with the power 1 or -1."""
    found = []
    while len(node.users) == 1 and count(shape_of(user := next(iter(node.users)))) == 1:
        others = [x for x in user.args if x is not node]
        if name_of(user) == "mul" and others:
            found.append((others[0], 1))
        elif name_of(user) == "div" and others and user.args[0] is node and not user.kwargs:
            found.append((others[0], -1))
        elif name_of(user) not in ("_to_copy", "add", "view"):
            break
        node = user
    return found


def _product(factors: Sequence[Any], powers: Sequence[int]) -> float:
    """It is only a guess, so 1 stands in for one that nothing could be rescaled from."""
    numbers = [float(x.item() if isinstance(x, Tensor) else x) for x in factors]
    product = math.prod(number**power for number, power in zip(numbers, powers, strict=True)) if all(numbers) else 1.0
    return product if 1e-12 < abs(product) < 1e12 else 1.0
