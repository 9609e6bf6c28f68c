"""The one path from a call to its kernels, for the losses, the linear head and the regions of `fuse`.

A caller describes its work as a `Computation`. This module gives that autograd, a registered op for `torch.compile`,
and a fall-back to PyTorch for whatever a kernel cannot do.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from itertools import compress
from typing import Any, cast

import torch
from torch import Tensor, fx

from veritune.errors import InputError
from veritune.torch import arguments, calls, guess, private

Inputs = Sequence[Any]  # tensors and numbers, of which the first is a tensor
Gradients = Sequence[Tensor | None]
TRANSFORMED = "torch.func or forward-mode autodiff is at work"
_library = torch.library.Library("veritune", "FRAGMENT")


class NoKernelError(InputError):
    """No kernel can do this pass, so PyTorch must. The message says why."""


class Computation(ABC):
    """A differentiable function that has kernels. It holds none of its inputs, so that checkpointing can free them."""

    name: str  # in `report`
    expected_upstream = 1.0  # what the caller itself multiplies the early result by, as a mean does
    # Whether `step` always runs for an upstream gradient of 1, also when compiled. Its gradients must not underflow.
    is_scaled_later = False

    @abstractmethod
    def forward(self, inputs: Inputs) -> Sequence[Tensor]: ...

    @abstractmethod
    def backward(self, inputs: Inputs, wanted: Sequence[bool], upstreams: Gradients) -> Gradients:
        """Return a gradient or None for each input. A result that got no gradient has None in `upstreams`."""

    @abstractmethod
    def in_pytorch(self, inputs: Inputs) -> Sequence[Tensor]:
        """Return the results from PyTorch's own operations."""

    def empty_results(self, inputs: Inputs) -> Sequence[Tensor]:
        """Return contiguous tensors of the results' shapes and types."""
        return [x.new_empty(x.shape) for x in self.in_pytorch([x.detach() for x in inputs])]

    def constant_results(self, wanted: Sequence[bool]) -> Iterable[int]:
        """Return the indices of the results that depend on no wanted input."""
        return ()

    def early_result(self, wanted: Sequence[bool]) -> int | None:
        """Return the index of the one result with a derivative, if it is a scalar and `step` can serve."""
        return None

    def step(self, inputs: Inputs, wanted: Sequence[bool], upstream: float) -> tuple[Sequence[Tensor], Gradients]:
        """Return the results and the gradients, from one pass."""
        raise NotImplementedError

    def history_key(self, inputs: Inputs) -> Hashable:
        """Calls with one key are expected to get the same upstream gradient."""
        return self.name

    def fall_back(self, why: str) -> None:
        calls.record(self.name, why)


def define(name: str, schema: str, build: Callable[..., Computation]) -> Callable[..., Sequence[Tensor]]:
    """Return `run(inputs, *fields)`, which runs `build(*fields)`. `schema` declares the fields, as PyTorch's ops do."""
    op = _RegisteredOp(name, schema, build).forward_op

    def run(inputs: Inputs, *fields: Any) -> Sequence[Tensor]:
        work = build(*fields)
        if private.is_transformed():
            return _in_pytorch(work, inputs, TRANSFORMED)
        if not private.is_recorded(inputs[0]):
            return run_eagerly(work, inputs)
        wanted = _wanted(inputs)
        is_early = any(wanted) and work.is_scaled_later and work.early_result(wanted) is not None
        early = [is_early and is_wanted for is_wanted in wanted]
        outputs = op([x if isinstance(x, Tensor) else torch.scalar_tensor(x) for x in inputs], early, *fields)
        return outputs[: len(outputs) - sum(early)]

    return run


def fx_leaf(function: private.Function) -> private.Function:
    """Keep a loss whole under `torch.fx`. Its checks then meet real tensors, when the trace runs."""

    @wraps(function)
    def leaf(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if isinstance(value, fx.Proxy):
                return value.tracer.create_proxy("call_function", leaf, args, kwargs)
        return function(*args, **kwargs)

    return cast(private.Function, leaf)


def run_eagerly(work: Computation, inputs: Inputs) -> Sequence[Tensor]:
    """Run `work` with autograd, on plain tensors that no compiler or transform is following."""
    try:
        with without_autocast(inputs[0]):
            return _Eager.apply(work, *inputs) if any(_wanted(inputs)) else work.forward(inputs)
    except NoKernelError as error:
        why = str(error)
    return _in_pytorch(work, inputs, why)


def _wanted(inputs: Inputs) -> list[bool]:
    return [isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled() for x in inputs]


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    device = tensor.device.type
    return nullcontext() if arguments.autocast_type(device) is None else torch.autocast(device, enabled=False)


class _Eager(torch.autograd.Function):
    """Autograd for a `Computation`. Forward may make the gradients too, for a guess of the upstream gradient."""

    @staticmethod
    def forward(ctx: Any, work: Computation, *inputs: Any) -> tuple[Tensor, ...]:
        wanted = ctx.needs_input_grad[1:]
        ctx.guessed, ctx.early = _guessed_scale(work, inputs, wanted), None
        if ctx.guessed is None:
            results = work.forward(inputs)
        else:
            results, ctx.early = work.step(inputs, wanted, ctx.guessed * work.expected_upstream)
        ctx.numbers = [None if isinstance(x, Tensor) else x for x in inputs]
        _remember(ctx, work, wanted, [x if isinstance(x, Tensor) else None for x in inputs], results)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor | None) -> Gradients:
        # Unpacked whether or not they are read, so that a change in place raises whatever was guessed.
        inputs = [number if x is None else x for x, number in zip(ctx.saved_tensors, ctx.numbers, strict=True)]
        by_kernel = partial(_eager_gradients, ctx, inputs, upstreams)
        return None, *_gradients(ctx.work, inputs, ctx.wanted, upstreams, by_kernel)


def _guessed_scale(work: Computation, inputs: Inputs, wanted: Sequence[bool]) -> float | None:
    """The scale for which the forward pass makes the gradients, or None if it makes none."""
    if work.early_result(wanted) is None or private.saves_through_hooks():
        return None
    if work.is_scaled_later:
        return 1.0
    if not inputs[0].is_cpu:  # the upstream gradient cannot be read without waiting for the card
        return None if _has_float16(inputs, wanted) else 1.0
    return guess.last_scales.get(work.history_key(inputs), 1.0)


def _eager_gradients(ctx: Any, inputs: Inputs, upstreams: Any) -> Gradients:
    work, wanted = ctx.work, ctx.wanted
    early, ctx.early = ctx.early, None  # they are given away once, since their receiver may write to them
    if ctx.guessed is None:
        return work.backward(inputs, wanted, upstreams)
    scale, factor = 1.0, upstreams[work.early_result(wanted)]
    if inputs[0].is_cpu and not work.is_scaled_later:
        scale, factor = guess.split(factor.item() / work.expected_upstream, _has_float16(inputs, wanted))
        guess.last_scales[work.history_key(inputs)] = scale if math.isfinite(scale) else 1.0
    if early is None or scale != ctx.guessed:
        early = None  # so that its memory is used again
        early = work.step(inputs, wanted, scale * work.expected_upstream)[1]
    if isinstance(factor, Tensor):
        factor = factor if work.expected_upstream == 1 else factor / work.expected_upstream
    elif factor == 1:
        return early
    return multiplied(early, factor)


def multiplied(gradients: Gradients, factor: Any, in_place: bool = True) -> Gradients:
    """Multiply gradients by an upstream one. That is infinite for a sum over a count of 0, and a 0 must stay 0."""
    if in_place and ((isinstance(factor, Tensor) and not factor.is_cpu) or math.isfinite(factor)):
        return [x if x is None else x.mul_(factor) for x in gradients]
    return [x if x is None else torch.where(x == 0, x, x * factor) for x in gradients]


def _has_float16(inputs: Inputs, wanted: Sequence[bool]) -> bool:
    """Whether a gradient is float16, which underflows unless the kernel applies the loss scale."""
    return any(is_wanted and x.dtype == torch.float16 for x, is_wanted in zip(inputs, wanted, strict=True))


class _RegisteredOp:
    """`torch.ops.veritune.NAME` and `NAME_backward`, which compilers and dispatch modes see as one step each.

    After its results, the forward op gives the gradients for the inputs that `early` marks.
    """

    def __init__(self, name: str, schema: str, build: Callable[..., Computation]) -> None:
        self.build = build
        self.forward_op = _register(f"{name}(Tensor[] inputs, bool[] early, {schema})", self.forward, self.fake)
        self.backward_op = _register(
            f"{name}_backward(Tensor[] inputs, bool[] wanted, Tensor?[] upstreams, {schema})",
            self.backward,
            lambda inputs, wanted, *_: [x.new_empty(x.shape) for x in compress(inputs, wanted)],
        )
        torch.library.register_autograd(self.forward_op, self.differentiate, setup_context=self.remember, lib=_library)

    def forward(self, inputs: Inputs, early: Sequence[bool], *fields: Any) -> list[Any]:
        work = self.build(*fields)
        try:
            with without_autocast(inputs[0]):
                results, gradients = work.step(inputs, early, 1.0) if any(early) else (work.forward(inputs), ())
        except NoKernelError as error:
            results = [result.contiguous() for result in _in_pytorch(work, inputs, str(error))]
            found = self.backward(inputs, early, [torch.ones_like(x) for x in results], *fields) if any(early) else []
            return [*results, *(gradient.to(unscaled_type(gradient)) for gradient in found)]
        return [*results, *compress(gradients, early)]

    def fake(self, inputs: Inputs, early: Sequence[bool], *fields: Any) -> list[Tensor]:
        gradients = [x.new_empty(x.shape, dtype=unscaled_type(x)) for x in compress(inputs, early)]
        return [*self.build(*fields).empty_results(inputs), *gradients]

    def remember(self, ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
        tensors, ctx.early, *ctx.fields = inputs
        wanted, ctx.result_count = [x.requires_grad for x in tensors], len(output) - sum(ctx.early)
        _remember(ctx, self.build(*ctx.fields), wanted, tensors, output, output[ctx.result_count :])

    def differentiate(self, ctx: Any, upstreams: Gradients) -> tuple[Any, ...]:
        saved, wanted, upstreams = ctx.saved_tensors, ctx.wanted, upstreams[: ctx.result_count]
        inputs, early = list(saved[: len(wanted)]), saved[len(wanted) :]

        def by_kernel() -> Gradients:
            if early:
                return _spread(multiplied(early, upstreams[ctx.work.early_result(wanted)], in_place=False), wanted)
            return _spread(self.backward_op(inputs, wanted, upstreams, *ctx.fields), wanted)

        for_fields = [field if field == [] else None for field in ctx.fields]  # PyTorch takes [] for a list of tensors
        return list(_gradients(ctx.work, inputs, wanted, upstreams, by_kernel)), None, *for_fields

    def backward(self, inputs: Inputs, wanted: Sequence[bool], upstreams: Gradients, *fields: Any) -> list[Tensor]:
        work = self.build(*fields)
        # Autograd is off inside an op, and a fall-back needs it. Leaving inference mode is what turns it on.
        with torch.inference_mode(False), torch.no_grad():
            inputs = [x.detach().requires_grad_(is_wanted) for x, is_wanted in zip(inputs, wanted, strict=True)]
            found = _gradients(work, inputs, wanted, upstreams, partial(work.backward, inputs, wanted, upstreams))
        pairs = compress(zip(inputs, found, strict=True), wanted)
        return [
            x.new_zeros(x.shape) if gradient is None else gradient.to(x.dtype).contiguous() for x, gradient in pairs
        ]


def unscaled_type(tensor: Tensor) -> torch.dtype:
    """The type of a gradient that is scaled later: float16 stays in float32 until it has met the loss scale."""
    return torch.float32 if tensor.dtype == torch.float16 else tensor.dtype


def _register(signature: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register an op, but not by `torch.library.custom_op`, whose checks take a tenth of a training step."""
    name = _library.define(f"{signature} -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"veritune::{name}", fake, lib=_library)
    return getattr(torch.ops.veritune, name).default


def _remember(
    ctx: Any, work: Computation, wanted: Sequence[bool], inputs: Inputs, results: Inputs, early: Inputs = ()
) -> None:
    ctx.work, ctx.wanted = work, wanted
    ctx.save_for_backward(*inputs, *early)
    ctx.set_materialize_grads(False)  # a result that is not trained on adds nothing, not zero times NaN
    ctx.mark_non_differentiable(*(results[at] for at in work.constant_results(wanted)), *early)


def _in_pytorch(work: Computation, inputs: Inputs, why: str) -> Sequence[Tensor]:
    """Fall back to PyTorch. Bad arguments get its own error, before the call is counted."""
    with without_autocast(inputs[0]):
        results = work.in_pytorch(inputs)
    work.fall_back(why)
    return results


def _gradients(
    work: Computation, inputs: Inputs, wanted: Sequence[bool], upstreams: Gradients, by_kernel: Callable[[], Gradients]
) -> Gradients:
    """Run a backward pass by its kernel, or else by PyTorch's autograd."""
    given = [upstream for upstream in upstreams if upstream is not None]
    if not given:
        return [None] * len(inputs)
    is_differentiated = torch.is_grad_enabled()
    why = "the backward pass is itself differentiated or batched"
    if not is_differentiated and not private.is_batched(given[0]):
        try:
            with without_autocast(inputs[0]):
                return by_kernel()
        except NoKernelError as error:
            why = f"in its backward pass, {error}"
    with torch.enable_grad():
        # Through views, each input gets only its own share, even if it is given twice or derives from another.
        inputs = [x.view_as(x) if is_wanted else x for x, is_wanted in zip(inputs, wanted, strict=True)]
        results = _in_pytorch(work, inputs, why)
    trained = [x if getattr(x, "requires_grad", False) else None for x in results]  # a result may be a Python number
    return by_autograd(trained, upstreams, inputs, wanted, create_graph=is_differentiated)


def by_autograd(
    results: Sequence[Any], upstreams: Gradients, inputs: Inputs, wanted: Sequence[bool], **options: Any
) -> Gradients:
    """Return a gradient or None for each input. A result that is None, or has no upstream gradient, adds nothing."""
    used = [x is not None and upstream is not None for x, upstream in zip(results, upstreams, strict=True)]
    if not any(used):
        return [None] * len(inputs)
    roots, seeds, varied = list(compress(results, used)), list(compress(upstreams, used)), compress(inputs, wanted)
    return _spread(torch.autograd.grad(roots, list(varied), seeds, allow_unused=True, **options), wanted)


def _spread(gradients: Iterable[Tensor | None], wanted: Sequence[bool]) -> Gradients:
    """Put the gradients of the wanted inputs in their places, with None for the others."""
    found = iter(gradients)
    return [next(found) if is_wanted else None for is_wanted in wanted]
