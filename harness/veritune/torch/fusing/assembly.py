"""Put the clusters of a partition into its graph, each as one call of a region."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from veritune.aten.nodes import name_of
from veritune.aten.shapes import count, shape_of
from veritune.torch.fusing.partition import Cluster, Partition
from veritune.torch.fusing.region import Region


def assemble(module: fx.GraphModule, partition: Partition, labels: Mapping[fx.Node, str]) -> fx.GraphModule:
    """Return the graph with its kernels. `labels` name its inputs as the user knows them."""
    new, copies = fx.Graph(), dict[fx.Node, fx.Node]()

    def size(symbol: Any) -> fx.Node:
        _, node, axis = partition.symbols[symbol]
        return copy(node) if axis is None else new.call_method("size", (copy(node), axis))

    def copy(node: fx.Node) -> fx.Node:
        if node not in copies and (cluster := partition.cluster_of.get(node)):
            for symbol in cluster.frame.classes.free_symbols:
                int(partition.symbols[symbol][0])  # reading it makes PyTorch trace again when it changes
            region = Region(cluster, int(partition.estimate(cluster.frame.classes)), partition.owner, labels)
            factors = fx.map_arg(_factors(cluster, partition), copy)
            inputs = [copy(port.step.node) for port in region.program.inputs]
            results = new.call_function(region.call, (tuple(map(size, region.symbols)), factors, *inputs))
            for at, root in enumerate(region.roots):
                copies[root.node] = new.call_function(operator.getitem, (results, at))
        elif node not in copies:
            copies[node] = new.node_copy(node, copy)
            if node.target is torch.ops.aten.view.default:  # a kernel's result need not have the traced strides
                copies[node].target = torch.ops.aten.reshape.default
        return copies[node]

    for node in sorted(partition.kept, key=lambda node: (node.op == "output", name_of(node) == "copy_", node)):
        copy(node)  # so a write to an input comes after all that reads it
    return fx.GraphModule(module, new)


def _factors(cluster: Cluster, partition: Partition) -> list[tuple[Any, int]]:
    """Return those factors of a cluster's sum that are known before its kernel runs."""
    own, sums = [root.node for root in cluster.roots], sorted(root.node for root in cluster.roots if root.summed)
    chain = next(filter(None, map(_multipliers, sums)), [])
    return [(x, power) for x, power in chain if not (isinstance(x, fx.Node) and partition.depends([x], own))]


def _multipliers(node: fx.Node) -> list[tuple[Any, int]]:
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
