"""Run the kernels of a `LossSpec` on one batch, whose class ids are first checked and counted."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from veritune.exports.npu import spoiled_if
from veritune.torch import arguments, calls, formulas, kernels, path
from veritune.torch.loss import KINDS, SCHEMA, LossSpec, row_shape
from veritune.torch.path import Gradients, Inputs

Number = float | Tensor  # a 0-d tensor if it lies on a card, since reading it would mean waiting for the card


def apply(loss: LossSpec, logits: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """Return the loss. The caller has checked the tensors' shapes, types and device."""
    logits = logits.to(loss.dtype) if loss.gives_terms else logits  # a kernel's terms have the type of its logits
    inputs = [logits, target] if weight is None else [logits, target, weight]
    learns_weight = weight is not None and weight.requires_grad
    learns_target = target.requires_grad and loss.kind not in ("focal", "focal_alpha")
    if torch.is_grad_enabled() and (learns_weight or learns_target):
        calls.record(loss.caller, arguments.LEARNED)
        return formulas.evaluate(loss, *inputs)
    return _run(inputs, *loss)[0]


class LossKernels(path.Computation):
    """One call of a loss. Its inputs are the logits, the target, and the weight per class if the loss has one."""

    def __init__(self, *fields: Any) -> None:
        self.loss = LossSpec(*fields)
        self.name, self.backend = self.loss.caller, kernels.Backend(self.loss.backend, self.loss.chip)
        self.multiplier: Any = None  # a `Number` for the sum of the losses: 1, or one over a mean's divisor
        self._has_stray_id: Tensor | None = None
        self._is_counted = False

    def forward(self, inputs: Inputs) -> list[Tensor]:
        self.count_ids(*inputs)
        return [self.finish(self.launch(self.loss, inputs)[0])]

    def step(self, inputs: Inputs, wanted: Sequence[bool], upstream: float) -> tuple[list[Tensor], Gradients]:
        self.count_ids(*inputs)
        total, gradient = self.launch(self.loss, inputs, self.row_scale(upstream))
        return [self.finish(total)], [gradient, None, None][: len(inputs)]

    def backward(self, inputs: Inputs, wanted: Sequence[bool], upstreams: Any) -> Gradients:
        self.count_ids(*inputs)
        loss, [upstream] = self.loss, upstreams
        gradients: list[Tensor | None] = [None] * len(inputs)
        if wanted[1]:
            gradients[1] = self._target_gradient(upstream, *inputs)
        if upstream.numel() and not any(upstream.stride()):  # one value for all, as the backward pass of a sum gives
            loss, upstream = loss._replace(reduction="sum"), upstream[(0,) * upstream.dim()].float()
            upstream = upstream.item() if upstream.is_cpu else upstream
        if wanted[0]:
            gradients[0] = self.launch(loss, inputs, self.row_scale(upstream))[-1]
        return gradients

    def in_pytorch(self, inputs: Inputs) -> list[Tensor]:
        return [formulas.evaluate(self.loss, *inputs)]

    def empty_results(self, inputs: Inputs) -> list[Tensor]:
        return [inputs[0].new_empty(self.loss.shape(inputs[0]), dtype=self.loss.dtype)]

    def early_result(self, wanted: Sequence[bool]) -> int | None:
        return None if self.loss.reduction == "none" or wanted[1] else 0

    def history_key(self, inputs: Inputs) -> Hashable:
        return self.name, self.loss.kind, self.loss.reduction, inputs[0].dtype, self.loss.classes(inputs[0])

    def launch(
        self, loss: LossSpec, inputs: Inputs, scale: Number | None = None, out: Tensor | None = None
    ) -> list[Tensor]:
        """Run the kernel of the loss, or with `scale`, each row's upstream gradient, that of its gradient."""
        kind, is_reduced = KINDS[loss.kind], loss.reduction != "none"
        value_op, gradient_op = (str(kind.terms), f"{kind.terms}_grad") if loss.gives_terms else kind[:2]
        return kernels.run(
            value_op if scale is None else gradient_op,
            inputs if scale is None else [*inputs, scale],
            self.backend,
            dict(zip(kind.attributes, loss.attributes, strict=True)),
            ignore_index=loss.ignore_index,
            class_axis=loss.class_axis,
            row_dtype=torch.float32 if is_reduced else loss.dtype,
            summed=is_reduced,
            out=out,
        )

    def row_scale(self, upstream: Number) -> Number:
        """Each row's upstream gradient. With no row counted it is infinite, which Ascend's kernels do not take."""
        if isinstance(self.multiplier, Tensor):
            return upstream * self.multiplier.masked_fill(self.multiplier.isinf(), 0)
        if self.multiplier == math.inf and self.loss.backend != "cpu":
            return upstream * 0
        return upstream if self.multiplier == 1 else upstream * self.multiplier

    def finish(self, losses: Tensor) -> Tensor:
        """Turn a kernel's losses, or their sum, into the result, and count the call."""
        if not self._is_counted:  # `step` may run again in the backward pass
            calls.record(self.name)
        self._is_counted = True
        value = losses if self.loss.reduction == "none" else (losses * self.multiplier).to(self.loss.dtype)
        if self._has_stray_id is None:
            return value
        return spoiled_if(self._has_stray_id, value, kernels.target_of(self.backend, value.device.index).saturates)

    def count_ids(self, logits: Tensor, target: Tensor, weight: Tensor | None = None) -> None:
        """Check the class ids and find the multiplier, once."""
        if self.multiplier is not None:
            return
        loss, classes = self.loss, self.loss.classes(logits)
        weight = weight if loss.reduction == "weighted_mean" else None
        counted: Number = logits.numel() // classes
        if target.dim() < logits.dim() and target.is_cpu:
            counted = arguments.count_ids(target, classes, loss.ignore_index, loss.has_background, weight)
        elif target.dim() < logits.dim():
            self._has_stray_id = arguments.is_stray(target, classes + loss.has_background, loss.ignore_index).any()
            counted = formulas.count(target, loss.ignore_index, weight)
        divisor = loss.divisor(counted, logits)
        if self._has_stray_id is not None:
            multiplier = logits.new_ones((), dtype=torch.float32) / divisor
            self.multiplier = spoiled_if(self._has_stray_id, multiplier, False)
        else:
            self.multiplier = 1 / divisor if divisor else math.inf

    def _target_gradient(self, upstream: Tensor, logits: Tensor, target: Tensor, weight: Any = None) -> Tensor:
        inputs = logits, target, self.row_scale(upstream.float().expand(row_shape(logits, -1)))
        [gamma] = self.loss.attributes
        [gradient] = kernels.run("focalloss_labels_grad", inputs, self.backend, {"gamma": gamma})
        return (gradient if weight is None else gradient * weight).to(target.dtype)


_run = path.define("loss", SCHEMA, LossKernels)
