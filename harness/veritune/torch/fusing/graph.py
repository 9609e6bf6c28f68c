"""A captured graph with its kernels. The user's own graph is its reference, and runs whatever the kernels cannot."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import compress
from typing import Any

import torch
from torch import Tensor, fx

from veritune.torch import path, private
from veritune.torch.fusing import dynamo
from veritune.torch.fusing.cross_check import CrossCheck
from veritune.torch.fusing.owner import SLOWER, FallBackError, Owner, cause_of, size_class
from veritune.torch.fusing.region import OutOfRangeError
from veritune.torch.path import Gradients, Inputs

_AutogradGraph = tuple[list[Tensor], list[Any]]  # its leaves, and for each result the edge that leads to them, or None
_LARGEST_MARK = 1e4  # a larger number in a function is a mask or a size, not a threshold
_graphs: list["FusedGraph"] = []  # an op's arguments can name one only by its place


class FusedGraph:
    """`changed` marks the inputs that it writes to. `left` says what PyTorch runs between its kernels, if anything."""

    def __init__(
        self, captured: fx.GraphModule, fused: fx.GraphModule, owner: Owner, changed: Sequence[bool], left: str
    ) -> None:
        self.captured, self.fused, self.owner, self.left = captured, fused, owner, left
        inputs, results = dynamo.examples(captured), dynamo.example_results(captured)
        self.are_tensors = [isinstance(x, Tensor) for x in inputs]
        self.changed = list(compress(changed, self.are_tensors))
        self.has_gradients = torch.is_grad_enabled()
        self.learned = [x.requires_grad and self.has_gradients for x in compress(inputs, self.are_tensors)]
        self.trainable = tuple(getattr(x, "requires_grad", False) and self.has_gradients for x in results)
        self.constants = [at for at, x in enumerate(results) if isinstance(x, Tensor) and not self.trainable[at]]
        self._fits_an_op = not any(changed) and all(isinstance(x, Tensor) for x in results)
        self._fits_an_op &= all(isinstance(x, Tensor | torch.SymInt) for x in inputs)
        devices = {x.device.type for x in compress(inputs, self.are_tensors)}
        self.autocasts = {x: torch.get_autocast_dtype(x) for x in devices if torch.is_autocast_enabled(x)}
        numbers = [x for node in captured.graph.nodes for x in (*node.args, *node.kwargs.values())]
        self.marks = [x for x in numbers if isinstance(x, int | float) and abs(x) <= _LARGEST_MARK]
        self.refusal = ""
        # For each choice of results to train on that has been checked: the inputs that get a gradient in PyTorch.
        self.reached: dict[tuple[bool, ...], list[bool]] = {}
        self.axis_orders: list[tuple[int, ...] | None] = []  # of PyTorch's results that are not contiguous
        self.is_slower: dict[int, bool] = {}
        self._key = len(_graphs)
        _graphs.append(self)

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        tensors = list(compress(inputs, self.are_tensors))
        is_recorded = private.is_recorded(tensors[0])
        why = self.refusal
        if is_recorded and not self._fits_an_op:
            why = "it changes an input, or takes or gives a Python number, while PyTorch is tracing it"
        elif any(self.changed) and dynamo.overlap(tensors, self.changed):
            why = "it changes an input that shares its memory with another"
        elif not is_recorded and self.is_slower.get(size_class(map(Tensor.numel, tensors))):
            why = SLOWER
        if why or self.left:
            self.owner.record(why or self.left)
        if why:
            return self.captured(*inputs)
        numbers = [x for x, is_tensor in zip(inputs, self.are_tensors, strict=True) if not is_tensor]
        return _run(tensors, self._key, numbers, is_recorded)


class _GraphCall(path.Computation):
    """An eager call keeps the autograd graph of its kernels for the backward pass. Any other makes that again."""

    def __init__(self, key: int, numbers: Sequence[Any], is_recorded: bool) -> None:
        self.graph, self.numbers, self.is_recorded = _graphs[key], numbers, is_recorded
        self._kept: _AutogradGraph | None = None
        self._failure = FallBackError("")

    def forward(self, inputs: Inputs) -> Sequence[Tensor]:
        graph = self.graph
        with self._or_else_pytorch():
            results = self._widening_if_need_be(inputs)
        graph.owner.record()
        pairs = zip(results, graph.axis_orders, strict=True)
        return [_laid_out(x, None if self.is_recorded else order) if isinstance(x, Tensor) else x for x, order in pairs]

    def backward(self, inputs: Inputs, wanted: Sequence[bool], upstreams: Gradients) -> Gradients:
        trained = tuple(x is not None and can for x, can in zip(upstreams, self.graph.trainable, strict=True))
        with self._or_else_pytorch():
            self._verify(inputs, trained)
            (leaves, edges), self._kept = self._kept or self._with_autograd(inputs)[1], None
            found = path.by_autograd(edges, upstreams, leaves, self.graph.learned)
        each = zip(inputs, found, self.graph.reached[trained], strict=True)
        return [None if not reached else torch.zeros_like(x) if own is None else own for x, own, reached in each]

    def in_pytorch(self, inputs: Inputs) -> Sequence[Tensor]:
        """Run the user's graph, in the modes that it was captured in."""
        with ExitStack() as modes, torch.set_grad_enabled(self.graph.has_gradients):
            for device, dtype in self.graph.autocasts.items():
                modes.enter_context(torch.autocast(device, dtype, cache_enabled=False))
            return self.graph.captured.forward(*self._all(inputs))

    def constant_results(self, wanted: Sequence[bool]) -> list[int]:
        return self.graph.constants

    def fall_back(self, why: str) -> None:
        """PyTorch has run the call, so the cause is no mistake of the caller's."""
        if self._failure.lasting:
            self.graph.refusal = str(self._failure)
        self.graph.owner.record(SLOWER if why.endswith(SLOWER) else why)  # a backward pass too may lose the race

    def _widening_if_need_be(self, inputs: Inputs) -> Sequence[Any]:
        graph = self.graph
        try:
            # With several results, those that are trained on are known only in the backward pass.
            self._verify(inputs, graph.trainable if sum(graph.trainable) == 1 else (False,) * len(graph.trainable))
            if self.is_recorded or not any(graph.learned) or private.saves_through_hooks():
                return self._fused([x.detach() for x in inputs])
            results, self._kept = self._with_autograd(inputs)
            return results
        except OutOfRangeError as error:
            if not error.widen():
                raise
        graph.reached.clear()
        return self._widening_if_need_be(inputs)

    def _all(self, tensors: Inputs) -> list[Any]:
        waiting = {True: iter(tensors), False: iter(self.numbers)}
        return [next(waiting[is_tensor]) for is_tensor in self.graph.are_tensors]

    def _fused(self, tensors: Inputs) -> Sequence[Any]:
        return self.graph.fused.forward(*self._all(tensors))

    def _with_autograd(self, inputs: Inputs) -> tuple[Sequence[Any], _AutogradGraph]:
        with torch.enable_grad():
            leaves = [x.detach().requires_grad_(learned) for x, learned in zip(inputs, self.graph.learned, strict=True)]
            results = self._fused(leaves)
            edge = torch.autograd.graph.get_gradient_edge  # unlike the result, it holds no memory
            return results, (leaves, [edge(x) if getattr(x, "requires_grad", False) else None for x in results])

    def _verify(self, inputs: Inputs, trained: tuple[bool, ...]) -> None:
        """Raise unless the kernels agree with the user's graph, and are faster. Each is found out once."""
        graph, size = self.graph, size_class(map(Tensor.numel, inputs))
        races = graph.owner.is_for_speed and size not in graph.is_slower and any(trained) == any(graph.trainable)
        if graph.refusal:
            raise FallBackError(graph.refusal)
        if trained not in graph.reached or races:
            self._kept = None  # the kernels' ranges may change
            check = CrossCheck(self._fused, self.in_pytorch, graph.learned, trained, graph.changed, graph.marks)
            with torch.inference_mode(False):  # which also turns autograd on inside an op
                if trained not in graph.reached:
                    if where := check.difference(inputs):
                        raise FallBackError(f"a fault of Veritune's: its kernels differ from PyTorch on {where}", True)
                    right = check.outcome(self.in_pytorch, inputs)
                    graph.axis_orders = [_axis_order(x) for x in right[: len(trained)]]
                    graph.reached[trained] = [x is not None for x in right[-len(inputs) :]]
                if races:
                    graph.is_slower[size] = check.is_slower(inputs)
        if graph.is_slower.get(size):
            raise FallBackError(SLOWER)

    @contextmanager
    def _or_else_pytorch(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failure = error if isinstance(error, FallBackError) else FallBackError(cause_of(error), lasting=True)
            raise path.NoKernelError(str(self._failure)) from error


def _axis_order(x: Any) -> tuple[int, ...] | None:
    return x.dim_order() if isinstance(x, Tensor) and not x.is_contiguous() else None


def _laid_out(x: Tensor, order: tuple[int, ...] | None) -> Tensor:
    """Give a result the layout that PyTorch's has, on which a later `view` may rely."""
    if order is None:
        return x.detach().contiguous()
    return x.permute(order).contiguous().movedim(tuple(sorted(order)), order).detach()


_run = path.define("fused", "int key, SymInt[] numbers, bool is_recorded", _GraphCall)
