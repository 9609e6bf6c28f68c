"""A loss over one batch on the CPU, with nothing around its kernel: the driver repeats the scale and sums the rows."""

import ctypes
import math
from typing import NamedTuple, cast

import torch
from torch import Tensor

from veritune.targets.cpu.launcher import NO_ARRAY, CpuLauncher
from veritune.targets.cpu.planes import CpuPlanes
from veritune.torch import arguments, kernels

# The op that gives the loss, the op that gives its gradient too, and their attributes.
_OPS = {
    "focal": ("focal_loss", "focal_step", ("gamma",)),
    "focal_alpha": ("focal_alpha_loss", "focal_alpha_step", ("gamma",)),
    "smoothed": ("smoothed_focal_loss", "smoothed_focal_step", ("gamma", "smoothing")),
    "sigmoid": ("sigmoid_focal_loss", "sigmoid_focal_step", ("alpha", "gamma")),
    "kl": ("pointwise_kl_loss", "pointwise_kl_step", ("log_target",)),
}


class Loss(NamedTuple):
    """`class_axis` is -1, or 1, or None for a loss in which each element stands alone. `dtype` is the result's.

    `reduction` may also be "batchmean", or "weighted_mean", which divides by the summed weights of the class ids.
    """

    name: str
    attributes: tuple[float, ...]
    class_axis: int | None
    reduction: str
    dtype: torch.dtype
    ignore_index: int = -100

    def along(self, class_axis: int) -> "Loss":
        return Loss(self.name, self.attributes, class_axis, self.reduction, self.dtype, self.ignore_index)

    def shape(self, logits: Tensor) -> tuple[int, ...]:
        if self.reduction != "none":
            return ()
        if self.class_axis is None:
            return tuple(logits.shape)
        return tuple(logits.shape[:-1]) if self.class_axis == -1 else (logits.shape[0], *logits.shape[2:])


class Batch:
    """The caller has checked the tensors' shapes, types and device. A `divisor` from before saves checking the ids."""

    def __init__(
        self, loss: Loss, logits: Tensor, target: Tensor, weight: Tensor | None, divisor: float | None = None
    ) -> None:
        self.loss = loss
        self.logits, self.target = logits.resolve_neg().contiguous(), target.resolve_neg().contiguous()
        self.weight = None if weight is None else weight.float().contiguous()
        self.classes = 1 if loss.class_axis is None else logits.shape[loss.class_axis]
        self.rows = logits.numel() // self.classes
        self.has_ids = target.dim() < logits.dim()
        self.divisor = self._divisor() if divisor is None else divisor

    def value(self) -> Tensor:
        return self._run(None, None)

    def value_and_gradient(self, upstream: float | Tensor, gradient: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`upstream` is a number for a reduced loss. `gradient` is an earlier one, whose memory is used again."""
        gradient = kernels.empty(tuple(self.logits.shape), self.logits.dtype) if gradient is None else gradient
        return self._run(upstream, gradient), gradient

    def _divisor(self) -> float:
        loss, counted = self.loss, float(self.rows)
        is_sigmoid = loss.name == "sigmoid"
        if self.has_ids:
            weight = self.weight if loss.reduction == "weighted_mean" else None
            counted = arguments.count_ids(self.target, self.classes, loss.ignore_index, is_sigmoid, weight)
        if loss.reduction in ("mean", "weighted_mean"):
            return counted * self.classes if is_sigmoid else counted
        return self.logits.shape[0] if loss.reduction == "batchmean" else 1

    def _divided(self, number: float) -> float:
        return number / self.divisor if self.divisor else number * math.inf

    def _run(self, upstream: float | Tensor | None, gradient: Tensor | None) -> Tensor:
        loss, repeated, summed = self.loss, NO_ARRAY, NO_ARRAY
        addresses = [self.logits.data_ptr(), self.target.data_ptr()]
        if self.weight is not None:
            addresses.append(self.weight.data_ptr())
        if isinstance(upstream, Tensor):
            upstream = upstream.to(loss.dtype).resolve_neg().contiguous()
            addresses.append(upstream.data_ptr())
        elif upstream is not None:
            scale, repeated = ctypes.c_float(self._divided(upstream)), len(addresses)
            addresses.append(ctypes.addressof(scale))
        if loss.reduction == "none":
            losses = kernels.empty(loss.shape(self.logits), loss.dtype)
            addresses.append(losses.data_ptr())
        else:
            total, summed = ctypes.c_double(), len(addresses)
            addresses.append(ctypes.addressof(total))
        if gradient is not None:
            addresses.append(gradient.data_ptr())
        plane = math.prod(self.logits.shape[2:]) if loss.class_axis == 1 else 0
        launcher = self._launcher(gradient is not None)
        launcher.launch(self.rows, addresses, torch.get_num_threads(), plane, repeated, summed)
        if loss.reduction == "none":
            return losses
        return torch.tensor(self._divided(total.value), dtype=loss.dtype, device="cpu")

    def _launcher(self, with_gradient: bool) -> CpuLauncher:
        loss = self.loss
        forward, step, names = _OPS[loss.name]
        request = kernels.Request(
            step if with_gradient else forward,
            tuple(zip(names, loss.attributes, strict=True)),
            self.classes,
            self.logits.dtype,
            loss.dtype if loss.reduction == "none" else torch.float32,
            self.target.dtype,
            loss.ignore_index if self.has_ids else None,
        )
        backend = CpuPlanes.name if loss.class_axis == 1 else "cpu"
        return cast(CpuLauncher, kernels.load(request, self.rows, backend).launcher)
