"""Run one region of a graph as a forward and a backward kernel, on the inputs that those were checked on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from itertools import compress
from typing import Any, NoReturn

import torch
from torch import Tensor

from veritune.aten import meanings, steps
from veritune.aten.ops import Port, StepProgram
from veritune.aten.ranges import LARGEST_SIZE, InputRange, range_of
from veritune.aten.steps import Step
from veritune.errors import VerificationError
from veritune.targets.cpu.launcher import MAX_ARRAYS
from veritune.torch import kernels, path
from veritune.torch.fusing import op_files
from veritune.torch.fusing.owner import FallBackError, Owner
from veritune.torch.path import Gradients, Inputs

Indices = tuple[int, ...]
_KernelKey = tuple[Indices, Indices, bool]  # the learned inputs, the results with an upstream, and if it gives results
_MOST_WIDENINGS = 3
_LARGEST = torch.finfo(torch.float32).max
_DOUBTED = "a class id or a probability is out of range, or a number is too large or too small for a kernel"
# The ranges that each program has yet to fail on. A later trace of it finds them here, and so builds nothing.
_candidates: dict[tuple[str, int], list[list[InputRange]]] = {}


class OutOfRangeError(FallBackError):
    """An input lies outside what the kernels were checked on. `widen` says if it has chosen wider ranges to check."""

    widen = staticmethod(lambda: False)


@dataclass(eq=False)
class Region:
    """`summed` marks the results that are added up over the rows, and `single` the inputs that are one number.

    `labels` name the inputs as the user knows them. With `by_image`, every result is a sum, and has one for each image.
    """

    owner: Owner
    program: StepProgram
    classes: int
    summed: Sequence[bool]
    single: Sequence[bool]
    labels: Sequence[str]
    by_image: bool
    ranges: list[InputRange] = field(default_factory=list)
    _kernels: dict[_KernelKey, str] = field(default_factory=dict)
    _widenings: int = 0

    def __call__(self, outer: int, inner: int, upstream: float, inputs: Inputs) -> Sequence[Tensor]:
        """Run it with autograd. `upstream` is the gradient that a single summed result is likely to get."""
        inputs = [
            x.reshape(()) if one and isinstance(x, Tensor) else x for x, one in zip(inputs, self.single, strict=True)
        ]
        return path.run_eagerly(_RegionCall(self, outer, inner, upstream), inputs)

    @cached_property
    def sources(self) -> list[set[int]]:
        """For each result, the inputs with respect to which it has a derivative."""

        def through(step: Step, *operands: set[int] | None) -> set[int]:
            is_cut = step.op in (*meanings.STEPWISE, "argmax", "argmin")
            return set() if is_cut else set().union(*filter(None, operands))

        own = {port.step: {at} for at, port in enumerate(self.program.inputs)}
        found = steps.run(self.program.roots, own, through, lambda _: None)
        return [found[port.step] for port in self.program.results]

    def run(
        self, shape: tuple[int, ...], inputs: Inputs, learned: Indices = (), upstreams: dict[int, Any] | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return the results, and the gradients of the `learned` inputs. An upstream tensor asks for those only."""
        upstreams = upstreams or {}
        gives_results = not any(isinstance(upstream, Tensor) for upstream in upstreams.values())
        if not self.ranges:
            self._choose_ranges(inputs, learned)
        if gives_results:
            self._require_in_range(inputs, [not is_watched for is_watched in self._watched])
        outputs = self._launch((learned, tuple(upstreams), gives_results), shape, [*inputs, *upstreams.values()])
        if gives_results and outputs.pop(0).any():
            self._require_in_range(inputs, self._watched)
            raise OutOfRangeError(_DOUBTED)
        return outputs[: len(outputs) - len(learned)], outputs[len(outputs) - len(learned) :]

    @cached_property
    def _watched(self) -> list[bool]:
        """Whether the kernel itself tests each input's range, which saves a pass. A chip may not be able to see NaN."""
        pairs = zip(self.program.inputs, self.single, strict=True)
        return [self.owner.backend.name == "cpu" and port.extent != "CLASSES" and not single for port, single in pairs]

    @cached_property
    def _key(self) -> tuple[str, int]:
        return self.program.source(), self.classes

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
            found += [steps.outside(x.step, -_LARGEST, _LARGEST) for x in self.program.results if x.extent != "CLASSES"]
        counts = [Step("count", [doubt]) for doubt in found] or [steps.as_step(0.0)]
        return Port(reduce(lambda a, b: Step("add", [a, b], {"alpha": 1}), counts), "ROWS")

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
        others = [
            [x] * images if single or port.extent == "CLASSES" else x.reshape(images, -1)
            for x, port, single in list(zip(inputs, self.program.inputs, self.single, strict=False))[1:]
        ]
        # Mostly the only large output is the first input's gradient, which is then written where it belongs.
        gradient = kernels.empty(first, tuple(first.shape), first.dtype) if learned == (0,) else None
        each = [
            launch([x[at] for x in (first, *others, *upstreams)], out=None if gradient is None else gradient[at])
            for at in range(images)
        ]
        return list(map(torch.stack, zip(*each, strict=True))) if gradient is None else [gradient]


class _RegionCall(path.Computation):
    def __init__(self, region: Region, outer: int, inner: int, upstream: float) -> None:
        self.region, self.shape, self.expected_upstream = region, (outer, region.classes, inner), upstream

    def forward(self, inputs: Inputs) -> Sequence[Tensor]:
        return self.region.run(self.shape, inputs)[0]

    def backward(self, inputs: Inputs, wanted: Sequence[bool], upstreams: Gradients) -> Gradients:
        constants = self.constant_results(wanted)
        used = {at: x for at, x in enumerate(upstreams) if x is not None and at not in constants}
        return self._differentiate(inputs, wanted, used)[1]

    def step(self, inputs: Inputs, wanted: Sequence[bool], upstream: float) -> tuple[Sequence[Tensor], Gradients]:
        return self._differentiate(inputs, wanted, {self.early_result(wanted) or 0: upstream})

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
        raise NotImplementedError("a region falls back only with its whole graph")

    empty_results = in_pytorch

    def _differentiate(
        self, inputs: Inputs, wanted: Sequence[bool], upstreams: dict[int, Any]
    ) -> tuple[Sequence[Tensor], Gradients]:
        learned = tuple(sorted({at for result in upstreams for at in self.region.sources[result] if wanted[at]}))
        results, found = self.region.run(self.shape, inputs, learned, upstreams)
        gradients: list[Tensor | None] = [None] * len(inputs)
        for at, gradient in zip(learned, found, strict=True):
            is_shared_by_images = gradient.numel() > inputs[at].numel()
            gradients[at] = (gradient.sum(0) if is_shared_by_images else gradient).view(inputs[at].shape)
        return results, gradients


def as_array(value: Tensor | float) -> Any:
    tensor = torch.as_tensor(value).detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).resolve_neg().numpy()
