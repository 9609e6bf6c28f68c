"""Describe a call of any loss, from `functional.py` or from `nn/`, as a `LossSpec`. A table names its ops."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class LossKind(NamedTuple):
    """The ops of one loss. The last result of `gradient` is the gradient, and if it has two, the first is the loss.

    A loss that has a term for each element adds those up along each row. The op `terms` gives them apart, and its
    gradient is the op whose name ends in `_grad`.
    """

    value: str
    gradient: str
    attributes: tuple[str, ...] = ()
    terms: str | None = None


KINDS = {
    "focal": LossKind("focal_loss", "focal_step", ("gamma",)),
    "focal_alpha": LossKind("focal_alpha_loss", "focal_alpha_step", ("gamma",)),
    "smoothed": LossKind("smoothed_focal_loss", "smoothed_focal_step", ("gamma", "smoothing")),
    "sigmoid": LossKind("sigmoid_focal_loss", "sigmoid_focal_step", ("alpha", "gamma"), "sigmoid_focal_terms"),
    "binary": LossKind("binary_xent", "binary_xent_step", (), "binary_xent_terms"),
    "kl": LossKind("kl_div", "kl_div_step"),
    "pointwise_kl": LossKind("pointwise_kl_loss", "pointwise_kl_step", ("log_target",)),
}


class LossSpec(NamedTuple):
    """A call of a loss, apart from its tensors.

    `class_axis` is -1, or 1, or None for a loss in which each element stands alone. `dtype` is the result's.
    `reduction` is "none" or "sum", or says what the sum is divided by: the rows that are not ignored or their terms
    ("mean"), their class ids' weights ("weighted_mean") or the first axis ("batchmean").
    `caller` is the name under which `report` counts it.
    """

    kind: str
    attributes: Sequence[float]
    class_axis: int | None
    reduction: str
    dtype: torch.dtype
    ignore_index: int
    backend: str
    chip: str | None
    caller: str

    @property
    def has_background(self) -> bool:
        """Whether the class count is a class id too, which stands for a row of zeros."""
        return self.kind == "sigmoid"

    @property
    def gives_terms(self) -> bool:
        """Whether the result has a value for each class of each row."""
        return self.reduction == "none" and self.class_axis is not None and KINDS[self.kind].terms is not None

    def classes(self, logits: Tensor) -> int:
        return 1 if self.class_axis is None else logits.shape[self.class_axis]

    def shape(self, logits: Tensor) -> tuple[int, ...]:
        if self.reduction != "none":
            return ()
        return tuple(logits.shape) if self.gives_terms else row_shape(logits, self.class_axis)

    def divisor(self, counted: Any, logits: Tensor) -> Any:
        """What the sum is divided by. `counted` is the rows that are not ignored, or the sum of their weights."""
        if self.reduction in ("none", "sum"):
            return 1
        if self.reduction == "batchmean":
            return len(logits)
        return counted * self.classes(logits) if KINDS[self.kind].terms else counted


SCHEMA = (  # its fields, as a registered op declares them
    "str kind, float[] attributes, int? class_axis, str reduction, ScalarType dtype, int ignore_index, "
    "str backend, str? chip, str caller"
)


def row_shape(tensor: Tensor, class_axis: int | None) -> tuple[int, ...]:
    shape = tuple(tensor.shape)
    return shape if class_axis is None else shape[:-1] if class_axis == -1 else (shape[0], *shape[2:])
