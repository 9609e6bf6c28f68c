"""A linear head and its loss, without the logits: a chunk of rows at a time, whose gradient is written over its logits.

`features` is (rows, width) and `matrix` is (classes, width), or (positions, classes, width) for several losses a row.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from veritune.torch import formulas, path
from veritune.torch.loss import SCHEMA, LossSpec
from veritune.torch.loss_kernels import LossKernels
from veritune.torch.path import Gradients, Inputs

_CHUNKS = 8  # of a batch, unless the limits below call for more or fewer
_FEWEST_BYTES, _MOST_BYTES = 2**21, 2**28  # of a chunk's logits
_BLOCK_BYTES = 2**21  # of a 16-bit part of the matrix's gradient, on its way into the float32 sum


class Layer(NamedTuple):
    """A linear layer, whose logits are `scale * linear(features, matrix, bias)`, or `cap * tanh` of that."""

    features: Tensor
    matrix: Tensor
    bias: Tensor | None = None
    scale: float = 1.0
    cap: float | None = None

    def logits(self) -> Tensor:
        bias = None if self.bias is None else self.bias.flatten()
        logits = F.linear(self.features, self.matrix.flatten(0, -2), bias).unflatten(-1, self.matrix.shape[:-1])
        logits = logits if self.scale == 1 else logits * self.scale
        return logits if self.cap is None else logits.tanh() * self.cap

    def like_logits(self) -> Tensor:
        return self.features.new_empty(()).expand(self.features.shape[0], *self.matrix.shape[:-1])


def apply(loss: LossSpec, layer: Layer, target: Tensor, weight: Tensor | None) -> Tensor:
    """Return the loss, of logits and a target that have the classes last. The caller has checked the tensors."""
    inputs = [x for x in (layer.features, layer.matrix, layer.bias, target, weight) if x is not None]
    return _run(inputs, layer.bias is not None, layer.scale, layer.cap, *loss._replace(class_axis=-1))[0]


class HeadKernels(LossKernels):
    """One call of the head. Its inputs are the layer's two or three tensors, and then the loss's but for the logits."""

    is_scaled_later = True

    def __init__(self, has_bias: bool, scale: float, cap: float | None, *fields: Any) -> None:
        super().__init__(*fields)
        self.has_bias, self.scale, self.cap = has_bias, scale, cap

    def forward(self, inputs: Inputs) -> list[Tensor]:
        return self.step(inputs, [False] * len(inputs), 1.0)[0]

    def step(self, inputs: Inputs, wanted: Sequence[bool], upstream: float) -> tuple[list[Tensor], Gradients]:
        layer, labels = self._parts(inputs)
        self.count_ids(layer.like_logits(), *labels)
        losses, gradients = self._all_chunks(inputs, wanted, None)
        return [self.finish(losses)], gradients

    def backward(self, inputs: Inputs, wanted: Sequence[bool], upstreams: Any) -> Gradients:
        layer, labels = self._parts(inputs)
        self.count_ids(layer.like_logits(), *labels)
        if self.loss.reduction == "none":
            return self._all_chunks(inputs, wanted, upstreams[0])[1]
        return path.multiplied(self._all_chunks(inputs, wanted, None)[1], upstreams[0])

    def in_pytorch(self, inputs: Inputs) -> list[Tensor]:
        layer, labels = self._parts(inputs)
        return [formulas.evaluate(self.loss, layer.logits(), *labels)]

    def empty_results(self, inputs: Inputs) -> list[Tensor]:
        return super().empty_results([self._parts(inputs)[0].like_logits()])

    def early_result(self, wanted: Sequence[bool]) -> int | None:
        return None if self.loss.reduction == "none" else 0

    def _parts(self, inputs: Inputs) -> tuple[Layer, Inputs]:
        layer = Layer(inputs[0], inputs[1], inputs[2] if self.has_bias else None, self.scale, self.cap)
        return layer, inputs[2 + self.has_bias :]

    def _all_chunks(self, inputs: Inputs, wanted: Sequence[bool], by_row: Tensor | None) -> tuple[Tensor, Gradients]:
        """Return the losses or their sum, and the gradients. The upstream gradient is `by_row`, or else 1."""
        loss, (layer, (target, *weight)) = self.loss, self._parts(inputs)
        features, matrix, is_reduced = layer.features, layer.matrix.flatten(0, -2), loss.reduction != "none"
        sum_type = torch.float64 if features.is_cpu else torch.float32
        losses = features.new_zeros(loss.shape(layer.like_logits()), dtype=sum_type if is_reduced else loss.dtype)
        pairs = zip(inputs, wanted, strict=True)
        sums = [x.new_zeros(x.shape, dtype=torch.float32) if is_wanted else None for x, is_wanted in pairs]
        d_features, d_matrix, d_bias = sums[:3]  # without a bias, the third is the target's None
        size, chunks = _chunks(target, loss.ignore_index, len(matrix) * features.element_size())
        memory = features.new_empty(1 if layer.cap is None else 2, size, len(matrix))
        for rows in chunks:
            x = features[rows]
            logits, tanh = _fill(layer, x, memory[0, : len(x)]), memory[-1, : len(x)]
            if layer.cap is not None:
                torch.mul(torch.tanh(logits, out=tanh), layer.cap, out=logits)
            chunk = [logits.view(-1, *layer.matrix.shape[:-1]), target[rows], *weight]
            # The kernel's scale is 1, since one over the rows would underflow float16. The sums are scaled instead.
            upstream = None if not any(wanted) else 1.0 if by_row is None else by_row[rows]
            found, *written = self.launch(loss, chunk, upstream, chunk[0] if any(wanted) else None)
            losses[... if is_reduced else rows] += found
            if not written:
                continue
            d_logits = written[0].flatten(1)
            if layer.cap is not None:
                torch.ops.aten.tanh_backward(d_logits, tanh, grad_input=d_logits)
            if d_features is not None:
                d_features[rows] = (d_logits @ matrix).float()
            if d_matrix is not None:
                _add_product(d_matrix.flatten(0, -2), d_logits.T, x)
            if d_bias is not None:
                _add_product(d_bias.view(-1, 1), d_logits.T, x.new_ones(len(x), 1))
        is_all_ignored = isinstance(self.multiplier, float) and math.isinf(self.multiplier)
        scale = 0.0 if is_all_ignored else self.row_scale(layer.scale * (1.0 if layer.cap is None else layer.cap))
        return losses, [None if x is None else x.mul_(scale).to(path.unscaled_type(features)) for x in sums]


def _fill(layer: Layer, features: Tensor, out: Tensor) -> Tensor:
    """Write a chunk's logits before their cap."""
    if layer.bias is None:
        torch.mm(features, layer.matrix.flatten(0, -2).T, out=out)
    else:
        torch.addmm(layer.bias.flatten(), features, layer.matrix.flatten(0, -2).T, out=out)
    return out if layer.scale == 1 else out.mul_(layer.scale)


def _chunks(target: Tensor, ignore_index: int, row_bytes: int) -> tuple[int, Sequence[slice | Tensor]]:
    """Return the most rows in a chunk, and each chunk's rows. On the CPU, ignored rows are left out."""
    rows = len(target)
    chunk_bytes = min(max(rows * row_bytes // _CHUNKS, _FEWEST_BYTES), _MOST_BYTES)
    size = min(rows, math.ceil(chunk_bytes / row_bytes))
    if target.is_cpu and target.dim() == 1 and (is_ignored := target == ignore_index).any():
        counted = (~is_ignored).nonzero()[:, 0]
        return size, counted.split(size) if len(counted) else []
    return size, [slice(first, first + size) for first in range(0, rows, size)]


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if left.dtype == total.dtype:
        total.addmm_(left, right)
        return
    block = max(1, _BLOCK_BYTES // (right.shape[1] * right.element_size()))
    for first in range(0, len(total), block):
        total[first : first + block].add_(left[first : first + block] @ right)


_run = path.define("linear_loss", f"bool has_bias, float scale, float? cap, {SCHEMA}", HeadKernels)
