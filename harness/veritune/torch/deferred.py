"""A tensor whose values are computed when an op first needs them.

It works below autograd and has no memory of its own. So PyTorch keeps its gradients, hooks and views as it does for
any tensor, and no op, whether from Python, TorchScript or C++, can get at it except through `__torch_dispatch__`.
"""

import weakref
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from veritune.errors import InputError
from veritune.torch import calls, private


class PendingOps:
    """The ops that are put off for a tensor and those derived from it. `why` is what `report` says if they run.

    They all run at the first read, so that a later write in place reaches just the tensors that share its memory.
    """

    def __init__(self, device: torch.device, why: str) -> None:
        self.device, self.why, self.has_run = device, why, False
        self.waiting: list[weakref.ref[_Promise]] = []

    def run(self) -> None:
        if not self.has_run:
            calls.record("patch", self.why)
        self.has_run = True
        while self.waiting:
            if promise := self.waiting[0]():
                # The reader's modes must not change the values.
                with torch.inference_mode(False), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                    promise.value, promise.compute = promise.compute(), NotImplemented
            del self.waiting[0]


class _Promise:
    """A tensor's values. It is apart from the tensor, so that what derives from it holds no autograd graph."""

    value: Tensor

    def __init__(self, pending: PendingOps, compute: Callable[[], Tensor]) -> None:
        self.pending, self.compute = pending, compute
        pending.waiting.append(weakref.ref(self))

    def get(self) -> Tensor:
        if not hasattr(self, "value"):
            self.pending.run()
        return self.value


class Deferred(Tensor):
    """`trace` says how it was made, and its method `after` whether an op on it can be put off too."""

    __torch_function__ = private.no_torch_function
    promise: _Promise
    trace: Any

    @classmethod
    def of(cls, like: Tensor, pending: PendingOps, compute: Callable[[], Tensor], trace: Any) -> Self:
        tensor: Self = private.without_memory(cls, like, pending.device)
        tensor.promise, tensor.trace = _Promise(pending, compute), trace
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, first = kwargs or {}, args[0]
        if isinstance(first, cls) and torch.Tag.inplace_view in op.tags:
            raise InputError(f"{op} changes the logits' shape or memory in place: use patch(model, keep_logits=True)")
        can_wait = is_unread(first) and kwargs.get("device", first.device) == first.device
        found = can_wait and not torch.is_inference_mode_enabled() and first.trace.after(first, op, *args[1:], **kwargs)
        if isinstance(found, Tensor):  # the trace already holds the result
            return found
        if not found:  # read the tensors, and run the op
            args, kwargs = private.map_tensors(lambda x: x.promise.get() if isinstance(x, cls) else x, (args, kwargs))
            return op(*args, **kwargs)
        # Put the op off. Only its result's layout is worked out now.
        options = {key: value for key, value in kwargs.items() if key != "device"}
        like = op(*private.map_tensors(on_meta_device, args), **options)
        held = [x.promise if isinstance(x, cls) else x.clone() if isinstance(x, Tensor) else x for x in args]

        def compute() -> Any:
            return op(*(x.get() if isinstance(x, _Promise) else x for x in held), **kwargs)

        return cls.of(like, first.promise.pending, compute, found)

    def read(self) -> Tensor:
        """Return a plain view of the values, through which gradients flow back to this tensor."""
        self.promise.get()
        return self.view_as(self)

    def detach(self) -> Tensor:
        return self.read().detach()

    def _refuse_data(self, _: Tensor) -> None:
        raise InputError("these logits' `data` cannot be replaced: use patch(model, keep_logits=True)")

    data = property(detach, _refuse_data)


def is_unread(value: Any) -> bool:
    return isinstance(value, Deferred) and not value.promise.pending.has_run


def on_meta_device(tensor: Tensor) -> Tensor:
    memory = torch.empty(0, dtype=tensor.dtype, device="meta")
    return memory.set_(memory.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())


# PyTorch's own errors name the type, as when `Parameter` refuses one.
Deferred.__name__ = "Deferred (for plain logits, use keep_logits=True)"
# These take a tensor's memory without an op.
_RAW_READERS = "tolist numpy data_ptr untyped_storage apply_ __dlpack__ __reduce_ex__ __deepcopy__ __repr__"
for _name in _RAW_READERS.split():
    setattr(Deferred, _name, lambda self, *args, _name=_name, **kwargs: getattr(self.read(), _name)(*args, **kwargs))
