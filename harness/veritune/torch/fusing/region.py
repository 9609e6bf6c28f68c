"""Run one region of a graph as a forward and a backward kernel, on the inputs that those were checked on."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial, reduce
from itertools import compress
from typing import Any, NoReturn

import torch
from torch import Tensor, fx

from veritune.aten import meanings, steps
from veritune.aten.nodes import FLOATS, WIDE_INTEGERS, described, dtype_of, name_of
from veritune.aten.ops import Port, StepProgram
from veritune.aten.ranges import LARGEST_SIZE, InputRange, range_of
from veritune.aten.shapes import PER_ROW, SCALAR, Role, is_tensor, shape_of
from veritune.aten.steps import Step
from veritune.errors import VerificationError
from veritune.lang.operations import Extent
from veritune.targets.cpu.launcher import MAX_ARRAYS
from veritune.torch import kernels, path
from veritune.torch.fusing import op_files
from veritune.torch.fusing.owner import FallBackError, Owner
from veritune.torch.fusing.partition import Cluster
from veritune.torch.path import Gradients, Inputs

Indices = tuple[int, ...]
_KernelKey = tuple[Indices, Indices, bool]  # the learned inputs, the results with an upstream, and if it gives results
_Outcome = tuple[Sequence[Tensor], Gradients]
_MOST_WIDENINGS = 3
_USABLE_FACTORS = (1e-12, 1e12)  # a gradient that was made for any other could not be rescaled
_NO_DERIVATIVE = {*meanings.STEPWISE, "argmax", "argmin"}
_LARGEST = torch.finfo(torch.float32).max
_DOUBTED = "a class id or a probability is out of range, or a number is too large or too small for a kernel"
# The ranges that each program has yet to fail on. A later trace of it finds them here, and so builds nothing.
_candidates: dict[tuple[str, int], list[list[InputRange]]] = {}


class OutOfRangeError(FallBackError):
    """An input lies outside what the kernels were checked on. `widen` says if it has chosen wider ranges to check."""

    widen = staticmethod(lambda: False)


class Region:
    """`summed` marks the results that are added up over the rows, and `single` the inputs that are one number.

    `labels` name the graph's inputs as the user knows them. With `by_image`, each result has a sum for each image.
    """

    def __init__(self, cluster: Cluster, classes: int, owner: Owner, labels: Mapping[fx.Node, str]) -> None:
        self.classes, self.owner, self.roots = classes, owner, sorted(cluster.roots, key=lambda root: root.node)
        self.summed, self.by_image = [x.summed for x in self.roots], any(x.by_image for x in self.roots)
        self.program = _program(Cluster(cluster.frame, self.roots), owner.backend)
        inputs = [port.step for port in self.program.inputs]
        self.single = [step.options["role"] == SCALAR for step in inputs]
        self.labels = [_label(step.node, labels) for step in inputs]
        self.sources = [_sources(port.step, inputs) for port in self.program.results]
        self.ranges: list[InputRange] = []
        self._kernels: dict[_KernelKey, str] = {}
        self._widenings, self._key = 0, (self.program.source(), classes)
        # A kernel that tests an input's range itself saves a pass. A chip may not be able to see NaN.
        self._have_rows = [step.options["role"].has_rows for step in inputs]
        self._watched = [owner.backend.name == "cpu" and has_rows for has_rows in self._have_rows]

        # The frame, the shapes that the inputs are expanded to, and those of the results, in terms of `symbols`.
        shapes = [cluster.frame, *(x.options["shape"] or () for x in inputs), *(shape_of(x.node) for x in self.roots)]
        self.symbols = sorted({x for shape in shapes for size in shape for x in size.free_symbols}, key=str)
        self._shapes = lru_cache(maxsize=1024)(partial(_measured, shapes, self.symbols))
        self._dtypes = [dtype_of(root.node) for root in self.roots]

    def call(self, sizes: Indices, factors: Sequence[tuple[Any, int]], *inputs: Any) -> list[Tensor]:
        """Run it with autograd, for these values of `symbols`. A summed result is then multiplied by `factors`."""
        frame, *shapes = self._shapes(sizes)
        given = list(map(_as_input, inputs, self.single, shapes))
        results = path.run_eagerly(_RegionCall(self, frame, _product(factors) if inputs[0].is_cpu else 1.0), given)
        return [
            (x.sum(0) if self.by_image and not root.by_image else x).view(shape).to(dtype)
            for x, root, shape, dtype in zip(results, self.roots, shapes[len(inputs) :], self._dtypes, strict=True)
        ]

    def run(self, shape: Indices, inputs: Inputs, wanted: Sequence[bool], upstreams: dict[int, Any]) -> _Outcome:
        """Return the results, and the `wanted` gradients for `upstreams`. A tensor there asks for those only."""
        learned = tuple(sorted({at for result in upstreams for at in self.sources[result] if wanted[at]}))
        gives_results = not any(isinstance(upstream, Tensor) for upstream in upstreams.values())
        if not self.ranges:
            self._choose_ranges(inputs, learned)
        if gives_results:
            self._require_in_range(inputs, [not is_watched for is_watched in self._watched])
        outputs = self._launch((learned, tuple(upstreams), gives_results), shape, [*inputs, *upstreams.values()])
        if gives_results and outputs.pop(0).any():
            self._require_in_range(inputs, self._watched)
            raise OutOfRangeError(_DOUBTED)
        gradients: list[Tensor | None] = [None] * len(inputs)
        for at in reversed(learned):
            gradient = outputs.pop()
            is_shared_by_images = gradient.numel() > inputs[at].numel()
            gradients[at] = (gradient.sum(0) if is_shared_by_images else gradient).view(inputs[at].shape)
        return outputs, gradients

    def _choose_ranges(self, inputs: Inputs, learned: Indices, at_least: Sequence[InputRange] = ()) -> None:
        if at_least or self._key not in _candidates:
            seen = [range_of(as_array(x), self.classes) for x in inputs]
            for at, old in enumerate(at_least):
                seen[at] = seen[at]._replace(size=max(seen[at].size, old.size), masked=seen[at].masked or old.masked)
            learned = learned or tuple(at for at, x in enumerate(inputs) if getattr(x, "requires_grad", False))
            whole = self._differentiated(learned, range(len(self.summed)) if learned else ())
            _candidates[self._key] = op_files.candidates(whole, seen, self.classes)
        self.ranges, self._kernels = _candidates[self._key][0], {}

    def _require_in_range(self, inputs: Inputs, tested: Sequence[bool]) -> None:
        for x, label, own in compress(zip(inputs, self.labels, self.ranges, strict=True), tested):
            values = torch.as_tensor(x).detach()
            least, most = map(float, values.aminmax()) if values.numel() else own.limits
            if not own.limits[0] <= least <= most <= own.limits[1]:
                error = OutOfRangeError(f"{label} has values outside what its kernel was checked on ({own})")
                if most <= LARGEST_SIZE and own.kind != "whole":
                    error.widen = partial(self._widen, inputs)
                raise error

    def _widen(self, inputs: Inputs) -> bool:
        before = self.ranges
        if self._widenings < _MOST_WIDENINGS:
            self._choose_ranges(inputs, (), before)
        self._widenings += self.ranges != before
        return self.ranges != before

    def _differentiated(self, learned: Indices, used: Sequence[int]) -> StepProgram:
        inputs, results = self.program[:2]
        upstreams = [results[at]._replace(step=Step("input")) for at in used]
        pairs = [(results[at].step, port.step) for at, port in zip(used, upstreams, strict=True)]
        return StepProgram([*inputs, *upstreams], results, pairs, [inputs[at] for at in learned])

    def _doubts(self) -> Port:
        """Return a result that counts, for each row, what would make the other results differ from PyTorch's."""
        found = [step.doubt for step in steps.in_order(self.program.roots) if step.doubt]
        for port, own in compress(zip(self.program.inputs, self.ranges, strict=True), self._watched):
            found += [steps.outside(port.step, *own.limits)] * (own.kind != "flags")
        if any(own.masked for own in self.ranges):  # a mask that reaches a result may leave NaN in the gradients
            with_rows = [port.step for port in self.program.results if Extent.ROWS in port.extent]
            found += [steps.outside(step, -_LARGEST, _LARGEST) for step in with_rows]
        counts = [Step("count", [doubt]) for doubt in found] or [steps.as_step(0.0)]
        return Port(reduce(lambda a, b: Step("add", [a, b], {"alpha": 1}), counts), Extent.ROWS)

    def _launch(self, key: _KernelKey, shape: Indices, inputs: Inputs) -> list[Tensor]:
        """Run a kernel, which is first built and verified on the widest ranges that it passes on."""
        if key in self._kernels:
            return self._launch_verified(self._kernels[key], key, shape, inputs)
        learned, used, gives_results = key
        program = self._differentiated(learned, used)
        program = program._replace(results=[self._doubts(), *program.results] if gives_results else [])
        words = "; ".join(f"{label}: {own}" for label, own in zip(self.labels, self.ranges, strict=True))
        spec = op_files.write(f"{self.owner.name}_{'backward' if learned else 'forward'}", program, self.ranges, words)
        try:
            outputs = self._launch_verified(spec, key, shape, inputs)
        except VerificationError as error:
            remaining = [ranges for ranges in _candidates[self._key] if ranges != self.ranges]
            if not remaining:
                cause = str(error).splitlines()[-1].partition(": ")[2]
                raise FallBackError(f"no kernel passed its check ({cause})", lasting=True) from None
            _candidates[self._key], self.ranges, self._kernels = remaining, remaining[0], {}
            self._require_in_range(inputs[: len(self.single)], [True] * len(self.single))
            return self._launch(key, shape, inputs)
        self._kernels[key], self.owner.domains[spec] = spec, words
        return outputs

    def _launch_verified(self, spec: str, key: _KernelKey, shape: Indices, inputs: Inputs) -> list[Tensor]:
        learned, _, gives_results = key
        are_summed = [True, *self.summed] * gives_results + [self.single[at] for at in learned]
        summed = sum(is_summed << at for at, is_summed in enumerate(are_summed))
        has_planes = min(shape[1:]) > 1
        launch = partial(
            kernels.run, spec, backend=self.owner.backend, summed=summed, class_axis=1 if has_planes else -1
        )
        first = inputs[0] if inputs[0].is_floating_point() else inputs[0].float()
        if not self.by_image:
            return launch([first.reshape(shape if has_planes else (-1, self.classes)), *inputs[1:]])
        images, upstreams = shape[0], inputs[len(self.single) :]
        first = first.reshape((images, 1, *shape[1:]) if has_planes else (images, -1, self.classes))
        pairs = zip(inputs[1:], self._have_rows[1:], strict=False)
        others = [x.reshape(images, -1) if has_rows else [x] * images for x, has_rows in pairs]
        # Mostly the only large output is the first input's gradient, which is then written where it belongs.
        gradient = kernels.empty(first, tuple(first.shape), first.dtype) if learned == (0,) else None
        each = [
            launch([x[at] for x in (first, *others, *upstreams)], out=None if gradient is None else gradient[at])
            for at in range(images)
        ]
        return list(map(torch.stack, zip(*each, strict=True))) if gradient is None else [gradient]


class _RegionCall(path.Computation):
    def __init__(self, region: Region, shape: Indices, upstream: float) -> None:
        self.region, self.shape, self.expected_upstream = region, shape, upstream

    def forward(self, inputs: Inputs) -> Sequence[Tensor]:
        return self.region.run(self.shape, inputs, (), {})[0]

    def backward(self, inputs: Inputs, wanted: Sequence[bool], upstreams: Gradients) -> Gradients:
        constants = self.constant_results(wanted)
        used = {at: x for at, x in enumerate(upstreams) if x is not None and at not in constants}
        return self.region.run(self.shape, inputs, wanted, used)[1]

    def step(self, inputs: Inputs, wanted: Sequence[bool], upstream: float) -> _Outcome:
        return self.region.run(self.shape, inputs, wanted, {self.early_result(wanted) or 0: upstream})

    def constant_results(self, wanted: Sequence[bool]) -> list[int]:
        return [at for at, sources in enumerate(self.region.sources) if not any(wanted[x] for x in sources)]

    def early_result(self, wanted: Sequence[bool]) -> int | None:
        region = self.region
        varying = set(range(len(region.summed))).difference(self.constant_results(wanted))
        fits = len(wanted) + sum(wanted) + len(region.summed) + 2 <= MAX_ARRAYS  # with the upstream and the doubts
        if len(varying) != 1 or not fits or region.by_image or region.owner.backend.name != "cpu":
            return None
        return at if region.summed[at := varying.pop()] else None

    def history_key(self, inputs: Inputs) -> Region:
        return self.region

    def in_pytorch(self, inputs: Inputs) -> NoReturn:
        """A region falls back only with its whole graph, as when a chip lacks the NaN in an upstream gradient."""
        raise OutOfRangeError(_DOUBTED)


def _program(cluster: Cluster, backend: kernels.Backend) -> StepProgram:
    """The first input is a full one of a floating type, as a launch needs."""
    full = Role(True, cluster.frame.classes)
    stored = (*FLOATS, *WIDE_INTEGERS) if backend.name == "cpu" else kernels.float_types(backend)
    floats = [dtype for dtype in stored if dtype in FLOATS]

    def port(step: Step | float, node: fx.Node, role: Role, dtypes: Sequence[torch.dtype]) -> Port:
        extent = Extent.FULL if role == full else Extent.ROWS if role in (PER_ROW, SCALAR) else Extent.CLASSES
        dtype = dtype_of(node) if dtype_of(node) in dtypes and role != SCALAR else torch.float32
        return Port(steps.as_step(step), extent, str(dtype).removeprefix("torch."))

    given = sorted(cluster.inputs, key=lambda x: (x.options["role"] != full, dtype_of(x.node) not in FLOATS))
    inputs = [port(x, x.node, x.options["role"], floats if x is given[0] else stored) for x in given]
    results = [
        port(root.step, root.node, SCALAR if root.summed else root.role, floats if root.role.has_rows else ())
        for root in cluster.roots
    ]
    return StepProgram(inputs, results)


def _sources(result: Step, inputs: Sequence[Step]) -> list[int]:
    """Return the inputs with respect to which a result has a derivative."""
    reached = steps.in_order([result], stop=_NO_DERIVATIVE)
    return [at for at, step in enumerate(inputs) if step in reached]


def _label(node: fx.Node, labels: Mapping[fx.Node, str]) -> str:
    if not is_tensor(node):
        return "a Python number"
    return labels.get(node) or f"the result of {described(name_of(node), node.meta.get('stack_trace'))}"


def _measured(shapes: Sequence[Sequence[Any]], symbols: Sequence[Any], sizes: Indices) -> list[Indices]:
    values = dict(zip(symbols, sizes, strict=True))
    return [tuple(int(size.xreplace(values)) for size in shape) for shape in shapes]


def _as_input(x: Any, is_single: bool, shape: Indices) -> Tensor | float:
    if not isinstance(x, Tensor):
        return float(x)
    return x.reshape(()) if is_single else x.expand(shape) if shape else x


def _product(factors: Sequence[tuple[Any, int]]) -> float:
    """Return the upstream gradient to expect. It is only a guess, so 1 stands in for an extreme one."""
    pairs = [(float(x.item() if isinstance(x, Tensor) else x), power) for x, power in factors]
    product = math.prod(number**power if number else 0.0 for number, power in pairs)
    return product if _USABLE_FACTORS[0] < abs(product) < _USABLE_FACTORS[1] else 1.0


def as_array(value: Tensor | float) -> Any:
    tensor = torch.as_tensor(value).detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).resolve_neg().numpy()
