"""Put our losses into a Hugging Face model.

Its own code keeps the shift, `ignore_index`, `num_items_in_batch` and the types. Only the calls of PyTorch's losses at
the end of that code are swapped, so no table of models is needed.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial, update_wrapper
from typing import Any, TypeVar

import torch
from torch.nn import functional as F
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from veritune.errors import InputError
from veritune.torch import calls, lazy_logits
from veritune.torch.deferred import Deferred
from veritune.torch.nn import functional as ours
from veritune.torch.path import NoKernelError

Model = TypeVar("Model", bound=torch.nn.Module)
_LOSSES = ("cross_entropy", "binary_cross_entropy_with_logits", "kl_div")
_LABELS = ("labels", "shift_labels", "start_positions")


def patch(model: Model, *, keep_logits: bool = False) -> Model:
    """Have this one model compute its loss with our kernels, and return it.

    In training mode its logits are then computed only if they are read. With `keep_logits`, they always are.
    """
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "get_output_embeddings"):
        raise InputError(
            f"patch takes a Hugging Face model, not a {type(model).__name__}: for your own, import veritune.torch.nn"
        )
    forward = model.forward
    if isinstance(forward, partial) and forward.func is _forward:
        forward = forward.args[1]
    vars(model)["forward"] = update_wrapper(partial(_forward, model, forward, keep_logits), forward)
    # Left to itself, a shallow copy or a replica of `DataParallel` would run this model's `forward`.
    vars(model)["__reduce_ex__"] = partial(_reduce, model, keep_logits)
    vars(model)["_replicate_for_data_parallel"] = partial(_replicate, model, keep_logits)
    return model


def _reduce(model: Any, keep_logits: bool, _protocol: int) -> tuple[Any, ...]:
    """Have a copy patched afresh, and then given the rest of the state."""
    renewed = _renewed_in_a_copy(model)
    state = {name: value for name, value in model.__getstate__().items() if name not in renewed}
    return _patched_blank, (type(model), keep_logits), state


def _patched_blank(kind: type[Model], keep_logits: bool) -> Model:
    return patch(object.__new__(kind), keep_logits=keep_logits)


def _replicate(model: Any, keep_logits: bool) -> Any:
    replica = type(model)._replicate_for_data_parallel(model)
    if "forward" in _renewed_in_a_copy(model):
        del replica.forward
    return patch(replica, keep_logits=keep_logits)


def _renewed_in_a_copy(model: Any) -> list[str]:
    """Name what `patch` has set. A `forward` that someone else has wrapped too is copied as without the patch."""
    own_forward = type(model).forward.__get__(model)
    is_only_ours = getattr(model.forward, "func", None) is _forward and model.forward.args[1] == own_forward
    return ["__reduce_ex__", "_replicate_for_data_parallel", *(["forward"] if is_only_ours else [])]


def _forward(model: Any, forward: Callable[..., Any], keep_logits: bool, /, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip(inspect.signature(forward).parameters, args, strict=False)) | kwargs if args else kwargs
    if all(given.get(name) is None for name in _LABELS):
        if model.training:
            calls.record("patch", "it did nothing: the model got no labels, as under the Trainer's label smoothing")
        return forward(*args, **kwargs)
    head = model.get_output_embeddings() if model.training and not keep_logits else None
    with _OurLosses(head) as mode:
        output = forward(*args, **kwargs)
    if not mode.has_met_a_loss:
        calls.record("patch", f"it did nothing: the model's loss is none of {', '.join(_LOSSES)}")
    elif head is not None and not mode.has_put_off:
        calls.record("patch", "the logits were computed: their layer is no plain one, or is compiled or checkpointed")
    return output


class _OurLosses(TorchFunctionMode):
    """Swap PyTorch's losses for ours, and put off the linear layer of `head`."""

    def __init__(self, head: Any) -> None:
        super().__init__()
        self.has_met_a_loss = self.has_put_off = False
        # To ask for a parametrised weight is to compute it, which moves a spectral norm on by a step.
        self._head = None if head is None or parametrize.is_parametrized(head) else head

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        # The weight is looked up only now, since FSDP and ZeRO put it in place just before the layer runs.
        can_wait = function is F.linear and not kwargs and not torch.compiler.is_compiling()
        if can_wait and args[1] is getattr(self._head, "weight", None):
            with suppress(NoKernelError):
                logits, self.has_put_off = lazy_logits.linear(*args), True
                return logits
        if name not in _LOSSES or function is not getattr(F, name):
            return function(*args, **kwargs)
        self.has_met_a_loss = True
        if name == "cross_entropy" and isinstance(args[0], Deferred):
            with suppress(NoKernelError):
                return lazy_logits.cross_entropy(*args, **kwargs)
        return getattr(ours, name)(*(x.read() if isinstance(x, Deferred) else x for x in args), **kwargs)
