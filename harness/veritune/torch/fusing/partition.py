"""Choose the clusters of an ATen graph that become kernels. What lies between them stays PyTorch's."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from veritune.aten import exactness
from veritune.aten.lifting import Lifted, Lifter, MisfitError
from veritune.aten.nodes import FLOATS, VIEWS, axes_of, dtype_of, frames, is_over_rows, name_of, why_not_lifted
from veritune.aten.shapes import ONE, PER_ROW, Frame, Role, Size, count, is_tensor, shape_of
from veritune.aten.steps import Step, in_order
from veritune.lang.graph import topological_order
from veritune.targets.cpu.launcher import MAX_ARRAYS
from veritune.torch.fusing.owner import LEAST_ELEMENTS, Owner

# These compute nothing, so nothing is said of them.
_MOVES = {*VIEWS, "cat", "_to_copy", "copy", "copy_", "slice_scatter", "select_scatter", "constant_pad_nd"}
_MOVES |= {"empty", "empty_like", "new_empty", "get_attr", "placeholder", "output"}
_DEVICES = {"ascend": ["cpu", "npu"]}  # other backends take only CPU tensors
_MISFIT = "has no kernel for these axes and types"
_MINOR_SHARE = 1 / 32  # of the largest tensor; work on less than that is not worth a kernel of its own
_MOST_CLASSES = 2**19  # the check of a wider row would hold up the first call
_LEAST_IMAGE = 2**15  # elements, to pay for a launch for each image


@dataclass(frozen=True)
class Root:
    """A node that a kernel gives. If `summed`, the kernel gives `step` for each row, and those are added up.

    With `by_image`, the node has a sum for each index of the first axis.
    """

    node: fx.Node
    step: Lifted
    role: Role
    summed: bool = False
    by_image: bool = False


@dataclass(eq=False)
class Cluster:
    frame: Frame
    roots: list[Root] = field(default_factory=list)

    @property
    def steps(self) -> list[Step]:
        return in_order(root.step for root in self.roots)

    @property
    def inputs(self) -> list[Step]:
        return [step for step in self.steps if step.op == "input"]

    @property
    def work(self) -> set[fx.Node]:
        """The graph's operations that it does, other than moving data."""
        nodes = {step.node for step in self.steps if step.op != "input"} | {root.node for root in self.roots}
        return {node for node in nodes if node and name_of(node) not in _MOVES}


class Partition:
    """`left` has the operations that get no kernel, each with the reason. Minor work needs none, unless `strict`.

    `kept` are the nodes that a kernel or PyTorch must give. `learned` are the inputs that get a gradient.
    """

    def __init__(self, graph: fx.Graph, learned: Collection[fx.Node], owner: Owner) -> None:
        exactness.mark(graph)
        self.clusters: list[Cluster] = []
        self.symbols = _symbols(graph)
        self.cluster_of: dict[fx.Node, Cluster] = {}
        self.owner, strict, least = owner, owner.strict, LEAST_ELEMENTS if owner.is_for_speed else 1
        for node in graph.nodes:
            passes_on = dtype_of(node) in FLOATS and name_of(node) != "detach"
            follows = passes_on and any(x.meta["is_learned"] for x in node.all_input_nodes)
            node.meta["is_learned"] = node in learned or follows
        largest = max(filter(math.isfinite, (self.estimate(count(shape_of(node))) for node in graph.nodes)))
        self._minor = least if strict else max(least, largest * _MINOR_SHARE)

        # The frames to try are those that the nodes suggest.
        lifted = [x for x in graph.nodes if not why_not_lifted(x) and (strict or not _takes_all_as_a_row(x))]
        suggested = [*(frame for node in lifted for frame in frames(node)), *map(self._image_frame, lifted)]
        most = math.inf if strict else _MOST_CLASSES  # it also rules out a count that depends on the data
        self._lifters = {x: Lifter(x, self.estimate) for x in suggested if x and self.estimate(x.classes) < most}

        # Work back from the results. Each node that is needed gets a cluster, or else stays PyTorch's.
        self.left, self.kept = dict[fx.Node, str](), set[fx.Node]()
        waiting = [node for node in graph.nodes if node.is_impure()]
        while choices := {node: self._best(node) for node in waiting if node not in self.kept}:
            node = max(choices, key=lambda node: (self._urgency(node, choices[node]), node))
            self.kept.add(node)
            if isinstance(choice := choices[node], Cluster):
                self._add(choice)
            elif is_tensor(node) and name_of(node) not in _MOVES and self._matters(node, choice):
                self.left[node] = choice
            waiting = [*choices, *self._needs(node)]

    def estimate(self, size: Size) -> float:
        """Return a size as it is in this call, or infinity if it depends on the data."""
        hints = {symbol: self.symbols[symbol][0].node.hint for symbol in size.free_symbols & self.symbols.keys()}
        return math.inf if None in hints.values() or len(hints) < len(size.free_symbols) else int(size.xreplace(hints))

    def depends(self, nodes: Iterable[fx.Node], on: Iterable[fx.Node]) -> bool:
        return not set(topological_order(nodes, operands=self._needs)).isdisjoint(on)

    def _matters(self, node: fx.Node, why: str) -> bool:
        return not self._is_minor(node) or (self.owner.strict and why == "has no kernel")

    def _needs(self, node: fx.Node) -> list[fx.Node]:
        cluster = self.cluster_of.get(node)
        return [step.node for step in cluster.inputs] if cluster else node.all_input_nodes

    def _urgency(self, node: fx.Node, choice: Cluster | str) -> float:
        """The largest cluster goes first, so that small ones can join it. A node that may yet find one goes last."""
        if isinstance(choice, Cluster):
            return len(choice.work)
        return -1 if choice == _MISFIT and not self._is_minor(node) else math.inf

    def _is_minor(self, node: fx.Node, most: float | None = None) -> bool:
        return all(self.estimate(count(shape_of(x))) <= (most or self._minor) for x in (node, *node.all_input_nodes))

    def _image_frame(self, node: fx.Node) -> Frame | None:
        """For a sum over each image, or over each of its channels, return a frame that serves any image size."""
        if name_of(node) != "sum" or is_over_rows(node):
            return None
        shape, axes = shape_of(node.args[0]), axes_of(node)
        kept = len(shape) - len(axes)
        has_positions = (len(axes) > 1 and kept <= 2) or (kept == 1 and self._is_no_class_count(shape[1]))
        if not has_positions or axes[0] != kept or not _LEAST_IMAGE <= self.estimate(count(shape[1:])) < math.inf:
            return None
        return Frame(shape[0], count(shape[1:kept]), count(shape[kept:]))

    def _is_no_class_count(self, size: Size) -> bool:
        return bool(size.is_Symbol) or self.estimate(size) >= _MOST_CLASSES

    def _best(self, node: fx.Node) -> Cluster | str:
        """Return the node alone, in the frame that takes in most of what it is made of, or why there is none."""
        if (why := why_not_lifted(node)) or name_of(node) in VIEWS or self._is_minor(node, 1):
            return why
        if (device := node.meta["val"].device.type) not in _DEVICES.get(self.owner.backend.name, ["cpu"]):
            return f"has no kernel on {device}"
        flat = Frame(count(shape_of(node.args[0] if is_over_rows(node) else node)), ONE, ONE)
        lifters = {flat: self._lifters.setdefault(flat, Lifter(flat, self.estimate))} | self._lifters
        alone = [Cluster(frame, [root]) for frame, lifter in lifters.items() if (root := self._root(lifter, node))]
        usable = [cluster for cluster in alone if self._is_usable(cluster)]

        def merit(cluster: Cluster) -> tuple[int, ...]:
            expanded = sum(step.options["shape"] is not None for step in cluster.inputs)
            views = sum(name_of(step.node) in VIEWS for step in cluster.inputs)
            return len(cluster.work), -expanded, -views, self._host(cluster) is not None, cluster.frame.inner == 1

        why = f"needs more than a kernel's {MAX_ARRAYS} tensors" if usable else _MISFIT
        return max(filter(self._fits, usable), key=merit, default=why)

    def _root(self, lifter: Lifter, node: fx.Node) -> Root | None:
        frame, by_image = lifter.frame, self._image_frame(node)
        try:
            if self.estimate(frame.rows * frame.classes) == 0:
                return None
            if not by_image and not is_over_rows(node):
                role = lifter.role_by_size(node)
                return Root(node, lifter.computed(node, role), role) if role in (PER_ROW, lifter.full) else None
            if count(shape_of(node)) == (by_image.outer if by_image else 1):
                is_lined_up = not by_image or frame.outer == by_image.outer
                return Root(node, lifter.summed(node, False), PER_ROW, True, bool(by_image)) if is_lined_up else None
            if frame == (by_image or next(frames(node))):
                return Root(node, lifter.summed(node, True), Role(False, frame.classes), by_image=bool(by_image))
        except MisfitError:
            pass
        return None

    def _is_usable(self, alone: Cluster) -> bool:
        [root], full, work = alone.roots, Role(True, alone.frame.classes), alone.work
        if root.role != full and any(map(self._image_frame, work - {root.node})):  # it would fix the image size
            return False
        is_a_cast = name_of(root.node) == "_to_copy" and any(user.op == "output" for user in root.node.users)
        is_major = self.estimate(alone.frame.rows * alone.frame.classes) > self._minor
        can_stand_alone = is_major and any(step.options["role"] == full for step in alone.inputs)
        return bool(work or is_a_cast) and (can_stand_alone or self._host(alone) is not None)

    def _fits(self, cluster: Cluster) -> bool:
        """The forward kernel also gives its doubts. The backward one takes upstream gradients, and gives gradients."""
        gradients = sum(step.node.meta["is_learned"] for step in cluster.inputs)
        return len(cluster.inputs) + len(cluster.roots) + max(1, gradients) <= MAX_ARRAYS

    def _host(self, alone: Cluster) -> Cluster | None:
        """Return a cluster that this one can join, without either waiting for the other."""
        for cluster in self.clusters:
            both = Cluster(cluster.frame, cluster.roots + alone.roots)
            are_sums = [root.summed or not root.role.has_rows for root in both.roots]
            can_run_together = all(are_sums) or not any(root.by_image for root in both.roots)
            if cluster.frame == alone.frame and can_run_together and self._fits(both):
                needed = [step.node for step in both.inputs]
                if not self.depends(needed, on=[root.node for root in both.roots]):
                    return cluster
        return None

    def _add(self, alone: Cluster) -> None:
        if cluster := self._host(alone):
            cluster.roots += alone.roots
        else:
            self.clusters.append(cluster := alone)
        self.cluster_of[alone.roots[0].node] = cluster


def _takes_all_as_a_row(node: fx.Node) -> bool:
    """Whether it reduces a whole batch, as `x.max()` does. Its kernel would be for one batch size."""
    return len(axes_of(node)) > 1 and axes_of(node)[0] == 0 and not is_over_rows(node)


def _symbols(graph: fx.Graph) -> dict[Any, tuple[torch.SymInt, fx.Node, int | None]]:
    """Return each size that may vary, with the first node that has it, and the axis if that is a tensor."""
    found: dict[Any, tuple[torch.SymInt, fx.Node, int | None]] = {}
    for node in graph.nodes:
        value = node.meta.get("val")
        for axis, size in enumerate(value.shape) if is_tensor(node) else [(None, value)]:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                found.setdefault(size.node.expr, (size, node, axis))
    return found
