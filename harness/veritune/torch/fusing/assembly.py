"""Put the clusters of a partition into its graph, each as one call of a region."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, fx

from veritune.aten.nodes import FLOATS, described, dtype_of, name_of
from veritune.aten.ops import Port, StepProgram
from veritune.aten.shapes import PER_ROW, SCALAR, Role, count, is_tensor, shape_of
from veritune.aten.steps import Step, as_step
from veritune.torch import kernels
from veritune.torch.fusing.owner import Owner
from veritune.torch.fusing.partition import Cluster, Partition, Root
from veritune.torch.fusing.region import Region

_USABLE_FACTORS = (1e-12, 1e12)  # a gradient that was made for any other could not be rescaled


def assemble(
    module: fx.GraphModule, partition: Partition, owner: Owner, labels: Mapping[fx.Node, str]
) -> fx.GraphModule:
    """Return the graph with its kernels. `labels` name its inputs as the user knows them."""
    new, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    calls = [_ClusterCall(cluster, partition, owner, labels) for cluster in partition.clusters]
    call_of = {root.node: call for call in calls for root in call.roots}

    def size(symbol: Any) -> fx.Node:
        _, node, axis = partition.symbols[symbol]
        return copy(node) if axis is None else new.call_method("size", (copy(node), axis))

    def copy(node: fx.Node) -> fx.Node:
        if node not in copies and (call := call_of.get(node)):
            factors = [(copy(x) if isinstance(x, fx.Node) else x, power) for x, power in call.factors]
            inputs = [copy(step.node) for step in call.inputs]
            results = new.call_function(call.function(), (tuple(map(size, call.symbols)), factors, *inputs))
            for at, root in enumerate(call.roots):
                copies[root.node] = new.call_function(operator.getitem, (results, at))
        elif node not in copies:
            copies[node] = new.node_copy(node, copy)
            if node.target is torch.ops.aten.view.default:  # a kernel's result need not have the traced strides
                copies[node].target = torch.ops.aten.reshape.default
        return copies[node]

    for node in sorted(partition.kept, key=lambda node: (node.op == "output", name_of(node) == "copy_", node)):
        copy(node)  # so a write to an input comes after all that reads it
    return fx.GraphModule(module, new)


class _ClusterCall:
    """One cluster, with all that a call of it needs to know."""

    def __init__(self, cluster: Cluster, partition: Partition, owner: Owner, labels: Mapping[fx.Node, str]) -> None:
        self.frame, self.roots = cluster.frame, sorted(cluster.roots, key=lambda root: root.node)
        self._full = Role(True, self.frame.classes)
        is_cpu = owner.backend.name == "cpu"
        self._stored_types = (*FLOATS, torch.int32, torch.int64) if is_cpu else kernels.float_types(owner.backend)
        steps = Cluster(self.frame, self.roots).inputs
        self.inputs = sorted(steps, key=lambda x: (x.options["role"] != self._full, dtype_of(x.node) not in FLOATS))
        self.shapes = [self.frame, *(x.options["shape"] or () for x in self.inputs)]
        self.shapes += [shape_of(root.node) for root in self.roots]
        self.symbols = sorted({x for shape in self.shapes for size in shape for x in size.free_symbols}, key=str)
        own = [root.node for root in self.roots]
        chain = next((found for root in self.roots if root.summed and (found := _factors(root.node))), [])
        self.factors = [(x, k) for x, k in chain if not (isinstance(x, fx.Node) and partition.depends([x], own))]
        for symbol in self.frame.classes.free_symbols:
            int(partition.symbols[symbol][0])  # reading it makes PyTorch trace again when it changes
        inputs = [self._port(step, step.node, step.options["role"]) for step in self.inputs]
        if dtype_of(self.inputs[0].node) not in FLOATS:
            inputs[0] = inputs[0]._replace(dtype="float32")
        self.region = Region(
            owner,
            StepProgram(inputs, [self._result(root) for root in self.roots]),
            classes=int(partition.estimate(self.frame.classes)),
            summed=[root.summed for root in self.roots],
            single=[step.options["role"] == SCALAR for step in self.inputs],
            labels=[_label(step.node, labels) for step in self.inputs],
            by_image=any(root.by_image for root in self.roots),
        )

    def function(self) -> Callable[..., list[Tensor]]:
        region, shapes, symbols = self.region, self.shapes, self.symbols
        expands = [step.options["shape"] is not None for step in self.inputs]
        dtypes = [dtype_of(root.node) for root in self.roots]
        adds_images = [region.by_image and not root.by_image for root in self.roots]

        @lru_cache(maxsize=1024)
        def measure(sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
            values = dict(zip(symbols, sizes, strict=True))
            return [tuple(int(size.xreplace(values)) for size in shape) for shape in shapes]

        def fused_region(sizes: tuple[int, ...], factors: Sequence[tuple[Any, int]], *inputs: Any) -> list[Tensor]:
            (outer, _, inner), *wanted = measure(sizes)
            given = [
                x.expand(shape) if expand else x if isinstance(x, Tensor) else float(x)
                for x, shape, expand in zip(inputs, wanted, expands, strict=False)
            ]
            results = region(outer, inner, _product(factors) if inputs[0].is_cpu else 1.0, given)
            each = zip(results, adds_images, wanted[len(inputs) :], dtypes, strict=True)
            return [(x.sum(0) if adds else x).view(shape).to(dtype) for x, adds, shape, dtype in each]

        return fused_region

    def _port(self, step: Step, node: fx.Node, role: Role) -> Port:
        extent = "FULL" if role == self._full else "ROWS" if role in (PER_ROW, SCALAR) else "CLASSES"
        is_stored = dtype_of(node) in self._stored_types and role != SCALAR
        return Port(step, extent, str(dtype_of(node)).removeprefix("torch.") if is_stored else "float32")

    def _result(self, root: Root) -> Port:
        port = self._port(as_step(root.step), root.node, SCALAR if root.summed else root.role)
        return port if root.role.has_rows and dtype_of(root.node) in FLOATS else port._replace(dtype="float32")


def _label(node: fx.Node, labels: Mapping[fx.Node, str]) -> str:
    if node in labels or not is_tensor(node):
        return labels[node] if is_tensor(node) else "a Python number"
    return f"the result of {described(name_of(node), node.meta.get('stack_trace'))}"


def _factors(node: fx.Node) -> list[tuple[Any, int]]:
    """Return what a sum is then multiplied by, as in a mean: each factor, with the power 1 or -1."""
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


def _product(factors: Sequence[tuple[Any, int]]) -> float:
    """Return the upstream gradient to expect. It is only a guess, so 1 stands in for an extreme one."""
    pairs = [(float(x.item() if isinstance(x, Tensor) else x), power) for x, power in factors]
    product = math.prod(number**power if number else 0.0 for number, power in pairs)
    return product if _USABLE_FACTORS[0] < abs(product) < _USABLE_FACTORS[1] else 1.0
