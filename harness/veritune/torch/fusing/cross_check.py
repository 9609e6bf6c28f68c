"""Compare a graph that has kernels with the user's own graph, as PyTorch runs it: its results, gradients and time."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from veritune.aten import ranges
from veritune.aten.rounding import RoundingErrors
from veritune.checking.tolerance import RTOL, UNDERFLOW_FLOOR
from veritune.torch import path, private
from veritune.torch.fusing.region import OutOfRangeError, as_array

Function = Callable[[Sequence[Tensor]], Sequence[Any]]
_CHEAP_ELEMENTS = 2**16  # up to here each kind of special value has a trial of its own, where no other can hide it
_DRAWN = (127, 1021)  # a larger tensor repeats a table of this shape
_LONG_ROW = 2**14  # PyTorch loses about one more tolerance in the sum of so many elements
_WITH_ZERO = {"positive": "non-negative", "open unit": "unit"}
_PROBES, _MARGIN = 12, 2
_RACE_ROUNDS = 4
_CALL_SECONDS = 3e-4  # what Dynamo and autograd add to a real step


@dataclass
class CrossCheck:
    """`learned` marks the inputs that get a gradient, `trained` the results that pass one on, and `changed` the inputs
    that the graphs write to. `marks` are the function's own numbers."""

    ours: Function
    theirs: Function
    learned: Sequence[bool]
    trained: Sequence[bool]
    changed: Sequence[bool]
    marks: Sequence[float]

    def outcome(self, function: Function, inputs: Sequence[Tensor]) -> list[Any]:
        """Return the results, the changed inputs, and then a gradient or None for each input. No input is touched."""
        given = [x.clone() if is_changed else x.detach() for x, is_changed in zip(inputs, self.changed, strict=True)]
        leaves = [x.requires_grad_() for x in compress(given, self.learned)]
        own_hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)  # hide from a checkpoint
        with own_hooks if private.saves_through_hooks() else nullcontext(), torch.set_grad_enabled(bool(leaves)):
            results = function(given)
            pairs = zip(results, self.trained, strict=True)
            upstreams = [_upstream(x) if is_trained and x.requires_grad else None for x, is_trained in pairs]
            gradients = path.by_autograd(results, upstreams, given, self.learned)
        return [*results, *compress(given, self.changed), *gradients]

    def difference(self, inputs: Sequence[Tensor]) -> str:
        """Say on which inputs the two differ, or return "". PyTorch runs those that are out of the kernels' range."""
        if self._differs(inputs, self.outcome(self.ours, inputs)):
            return "this call's inputs"
        for words, trial in self._trials(inputs):
            try:
                got = self.outcome(self.ours, trial)
            except (OutOfRangeError, RuntimeError, IndexError):  # a real call would go to PyTorch
                continue
            with suppress(RuntimeError, IndexError):  # PyTorch gives no answer to compare with
                if self._differs(trial, got):
                    return words
        return ""

    def is_slower(self, inputs: Sequence[Tensor]) -> bool:
        """Whether ours loses on its best time. It gets more rounds while it is behind."""
        best = {self.ours: math.inf, self.theirs: math.inf}
        for turn in range(_RACE_ROUNDS):
            for function in best:
                start = time.perf_counter()
                self.outcome(function, inputs)
                best[function] = min(best[function], time.perf_counter() - start)
            if turn and best[self.ours] + _CALL_SECONDS < best[self.theirs]:
                return False
        return True

    def _differs(self, inputs: Sequence[Tensor], got: list[Any]) -> bool:
        """Beyond the tolerance, an element may be off by as much as rounding errors move PyTorch's own."""
        right, suspects = self.outcome(self.theirs, inputs), {}
        for at, (ours, theirs) in enumerate(zip(got, right, strict=True)):
            if isinstance(theirs, Tensor):
                ours = torch.zeros_like(theirs) if ours is None else ours
                if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
                    return True
                places = _beyond_tolerance(ours.detach(), theirs.detach(), at >= len(right) - len(inputs))
                suspects[at] = places, _picked(ours, places), _picked(theirs, places)
            elif theirs is not None and ours != theirs:
                return True
        for probe in range(_PROBES):
            if not (suspects := {at: found for at, found in suspects.items() if len(found[0])}):
                return False
            with RoundingErrors(np.random.default_rng(probe // 2), (-1) ** probe), suppress(RuntimeError, IndexError):
                right = self.outcome(self.theirs, inputs)
            for at, (places, ours, theirs) in suspects.items():
                moved = _picked(right[at], places) if right[at].shape == got[at].shape else theirs * math.nan
                is_unstable = (moved.isfinite() != theirs.isfinite()) | (moved.isnan() != theirs.isnan())
                remains = ~(is_unstable | ((ours - theirs).abs() <= _MARGIN * (moved - theirs).abs()))
                suspects[at] = places[remains], ours[remains], theirs[remains]
        return any(len(places) for places, _, _ in suspects.values())

    def _trials(self, inputs: Sequence[Tensor]) -> Iterator[tuple[str, list[Tensor]]]:
        """Yield hard inputs: first of the kinds of number that this call has, then with zeros, and then of any sign."""
        # Ids and masks keep their values. A single number may be one that the trace has fixed.
        varied = {at: x for at, x in enumerate(inputs) if x.is_floating_point() and x.dim() and x.numel()}
        if not varied:
            return
        largest, names = max(varied.values(), key=Tensor.numel), list(ranges.SPECIAL_VALUES)
        together = 1 if largest.numel() <= _CHEAP_ELEMENTS else len(largest)
        seen = {at: ranges.range_of(as_array(x), 1).seen for at, x in varied.items()}
        closed = {at: _WITH_ZERO.get(kind, kind) for at, kind in seen.items()}
        for kinds in {tuple(x.values()): x for x in (seen, closed, dict.fromkeys(seen, "real"))}.values():
            for first in range(0, len(names), together):
                chosen, rng = names[first : first + together], np.random.default_rng(first)
                drawn = {at: self._special(x, kinds[at], chosen, rng) for at, x in varied.items()}
                yield ", ".join(chosen), [drawn.get(at, x) for at, x in enumerate(inputs)]
        for number in (-math.inf, math.inf, math.nan):
            trial = [x.detach().clone() if x is largest else x for x in inputs]
            next(new for new, x in zip(trial, inputs, strict=True) if x is largest)[(0,) * largest.dim()] = number
            yield str(number), trial

    def _special(self, like: Tensor, kind: str, names: Sequence[str], rng: np.random.Generator) -> Tensor:
        rows, width = len(like), like[0].numel()
        table = ranges.special_values(names, rng, (min(rows, _DRAWN[0]), min(width, _DRAWN[1])), self.marks)
        small = torch.tensor(ranges.within(kind, table)).to(like)
        whole = small.repeat(-(-rows // len(small)), -(-width // small.shape[1]))[:rows, :width]
        return torch.empty_like(like).copy_(whole.reshape(like.shape))


def _upstream(result: Tensor) -> Tensor:
    """Return an upstream gradient that differs along each axis, so that none of it can go to the wrong place unseen."""
    count = min(result.numel(), _DRAWN[1])
    pattern = torch.arange(count, device=result.device) * 5 % 13 / 8 + 1
    return pattern.to(result.dtype).repeat(-(-result.numel() // max(1, count)))[: result.numel()].view(result.shape)


def _beyond_tolerance(ours: Tensor, theirs: Tensor, is_gradient: bool) -> Tensor:
    """Return the flat indices of the elements that are off by more than a tolerance of their row's largest."""
    if (dtype := str(theirs.dtype).removeprefix("torch.")) in RTOL and theirs.numel():
        peaks = theirs.abs().nan_to_num_(posinf=0).amax(-1, keepdim=True).float()
        share = RTOL[dtype] + RTOL["float32"] * theirs.numel() / peaks.numel() / _LONG_ROW
        is_close = (ours.float() - theirs).abs_() <= peaks * share + UNDERFLOW_FLOOR[dtype]
    else:
        is_close = ours == theirs
    places = is_close.logical_not_().flatten().nonzero()[:, 0]
    ours, theirs = _picked(ours, places), _picked(theirs, places)
    if is_gradient:  # whether its terms add up to infinity or to NaN depends on their order
        return places[ours.isfinite() | theirs.isfinite()]
    return places[(ours != theirs) & ~(ours.isnan() & theirs.isnan())]


def _picked(x: Tensor, places: Tensor) -> Tensor:
    return x.detach().flatten()[places].double()
