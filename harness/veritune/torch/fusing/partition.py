"""Choose the regions of an ATen graph that become kernels. What lies between them stays PyTorch's."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import fx

from veritune.aten.lifting import Lifter, MisfitError
from veritune.aten.nodes import CONSTANTS, RESHAPES, can_lift, frames, is_over_rows, name_of
from veritune.aten.shapes import ONE, PER_ROW, Frame, Kind, count, is_tensor, shape_of
from veritune.aten.terms import Lifted, Term, reachable
from veritune.targets.cpu.launcher import MAX_ARRAYS

_VIEWS = {*RESHAPES, *CONSTANTS, "expand", "permute", "slice", "select", "detach", "arange"}
# These compute nothing, so nothing is said of them.
_MOVES = {*_VIEWS, "cat", "_to_copy", "copy", "copy_", "slice_scatter", "select_scatter", "python", "get_attr"}
_MOVES |= {"empty", "empty_like", "new_empty", "sym_size", "sym_numel", "placeholder", "output"}


@dataclass(frozen=True)
class Root:
    """A node that a kernel gives. If `summed`, the kernel gives `term` for each row, and those are added up."""

    node: fx.Node
    term: Lifted
    kind: Kind
    summed: bool = False


@dataclass(eq=False)
class Group:
    frame: Frame
    roots: list[Root] = field(default_factory=list)

    @property
    def terms(self) -> list[Term]:
        return reachable([root.term for root in self.roots])

    @property
    def inputs(self) -> list[Term]:
        return [term for term in self.terms if term.op == "input"]

    @property
    def work(self) -> int:
        """How many of the graph's operations it does, other than moving data."""
        nodes = {term.node for term in self.terms if term.op != "input"} | {root.node for root in self.roots}
        return sum(node is not None and name_of(node) not in _MOVES for node in nodes)

    @property
    def fits_a_kernel(self) -> bool:
        """The backward kernel also takes an upstream gradient for each result, and gives a gradient or two."""
        return len(self.inputs) + len(self.roots) + 3 <= MAX_ARRAYS


class Partition:
    """`left` are the operations that have no kernel, in the graph's order."""

    def __init__(self, graph: fx.Graph, device_types: Iterable[str]) -> None:
        self.groups: list[Group] = []
        self._group_of: dict[fx.Node, Group] = {}
        self._devices = set(device_types)
        suggested = [frame for node in graph.nodes if can_lift(node) for frame in frames(node)]
        self._lifters = {frame: Lifter(frame) for frame in suggested if frame and _can_be_fixed(frame, graph)}
        self._small = _small_nodes(graph)
        left, done = set[fx.Node](), set[fx.Node]()
        waiting = dict.fromkeys(node for node in graph.nodes if node.is_impure())
        while waiting := {node: None for node in waiting if node not in done}:
            choices = {node: self._best(node) for node in waiting}
            # The largest goes first, so that a small one can join it.
            node = max(choices, key=lambda node: getattr(choices[node], "work", float("inf")))
            done.add(node)
            if choice := choices[node]:
                self._add(choice)
            elif name_of(node) not in _MOVES and not self._is_finishing(node):
                left.add(node)
            waiting |= dict.fromkeys(self._needs(node))
        self.left = [node for node in graph.nodes if node in left]

    def depends(self, nodes: Iterable[fx.Node], on: Iterable[fx.Node]) -> bool:
        waiting, seen = list(nodes), set()
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += self._needs(node)
        return not seen.isdisjoint(on)

    def _needs(self, node: fx.Node) -> list[fx.Node]:
        group = self._group_of.get(node)
        return [term.node for term in group.inputs if term.node] if group else node.all_input_nodes

    def _is_finishing(self, node: fx.Node) -> bool:
        """Whether it only computes with single numbers, and with what kernels have summed over the rows."""
        operands = [x for x in node.all_input_nodes if is_tensor(x)]
        return all(x in self._small for x in operands) and (node in self._small or not is_tensor(node))

    def _best(self, node: fx.Node) -> Group | None:
        """The node alone, in the frame that takes in most of what it is made of."""
        if not can_lift(node) or name_of(node) in _VIEWS or self._is_finishing(node):
            return None
        if node.meta["val"].device.type not in self._devices:
            return None
        is_sum = name_of(node) == "sum" and is_over_rows(node)
        flat = Frame(count(shape_of(node.all_input_nodes[0] if is_sum else node)), ONE, ONE)
        lifters = {flat: self._lifters.setdefault(flat, Lifter(flat))} | self._lifters
        alone = [Group(frame, [root]) for frame, lifter in lifters.items() if (root := _root(lifter, node, is_sum))]
        is_result = any(user.op == "output" for user in node.users)
        usable = [
            group
            for group in alone
            if (group.work or (is_result and name_of(node) == "_to_copy"))
            and group.fits_a_kernel
            and (self._host(group) or any(term.kind == Kind(True, group.frame.classes) for term in group.inputs))
        ]

        def merit(group: Group) -> tuple[int, ...]:
            expanded = sum(term.shape is not None for term in group.inputs)
            views = sum(term.node is not None and name_of(term.node) in _VIEWS for term in group.inputs)
            return group.work, -expanded, -views, self._host(group) is not None, group.frame.inner == 1

        return max(usable, key=merit, default=None)

    def _host(self, alone: Group) -> Group | None:
        """A group that this one can join, without either waiting for the other."""
        for group in self.groups:
            both = Group(group.frame, group.roots + alone.roots)
            if group.frame == alone.frame and both.fits_a_kernel:
                needed = [term.node for term in both.inputs if term.node]
                if not self.depends(needed, on=[root.node for root in both.roots]):
                    return group
        return None

    def _add(self, alone: Group) -> None:
        if group := self._host(alone):
            group.roots += alone.roots
        else:
            self.groups.append(group := alone)
        self._group_of[alone.roots[0].node] = group


def _root(lifter: Lifter, node: fx.Node, is_sum: bool) -> Root | None:
    if lifter.frame.rows * lifter.frame.classes == 0:
        return None
    try:
        if is_sum:
            term = lifter.over_rows(node)
            if term.op == "total":
                return Root(node, term.operands[0] or 0.0, PER_ROW, summed=True)
            return Root(node, term, Kind(False, lifter.frame.classes))
        kind = lifter.kind_by_size(node)
        return Root(node, lifter.computed(node, kind), kind) if kind in (PER_ROW, lifter.full) else None
    except MisfitError:
        return None


def _small_nodes(graph: fx.Graph) -> set[fx.Node]:
    small: set[fx.Node] = set()
    tables = [shape_of(node) for node in graph.find_nodes(op="placeholder") if len(shape_of(node)) > 1]
    is_one_row = bool(tables) and all(shape[0] == 1 for shape in tables)  # its kernels are those of any batch
    for node in filter(is_tensor, graph.nodes):
        size, operands = count(shape_of(node)), [x for x in node.all_input_nodes if is_tensor(x)]
        follows = all(x in small for x in operands) and any(count(shape_of(x)) == size for x in operands)
        is_single = size == 1 and not (is_one_row and shape_of(node))
        if size == 0 or is_single or follows or (name_of(node) == "sum" and is_over_rows(node)):
            small.add(node)
    return small


def symbols(graph: fx.Graph) -> dict[object, tuple[torch.SymInt, fx.Node, int]]:
    """Each size that may vary, with the first tensor and axis that have it."""
    found: dict[object, tuple[torch.SymInt, fx.Node, int]] = {}
    for node in filter(is_tensor, graph.nodes):
        for axis, (size, expression) in enumerate(zip(node.meta["val"].shape, shape_of(node), strict=True)):
            if expression.is_Symbol:
                found.setdefault(expression, (size, node, axis))
    return found


def _can_be_fixed(frame: Frame, graph: fx.Graph) -> bool:
    """A class count is compiled in, so it may not depend on the data."""
    known = symbols(graph) if frame.classes.free_symbols else {}
    return all(symbol in known and known[symbol][0].node.has_hint() for symbol in frame.classes.free_symbols)
