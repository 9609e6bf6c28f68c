"""The drop-in's `linear_cross_entropy`, which reads PyTorch's arguments for `veritune.torch.head`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from veritune.torch import arguments, formulas, head
from veritune.torch.nn import entropy
from veritune.torch.nn.serving import REFUSED, drop_in, number, why_not

_stock = F.linear_cross_entropy  # taken now, since a user may put ours in its place


def _with_logits(input: Tensor, linear_weight: Tensor, target: Tensor, *, gamma: float = 0.0, **given: Any) -> Tensor:
    if number(gamma) == 0:
        return _stock(input, linear_weight, target, **given)
    logits = head.Layer(input, linear_weight, given.pop("linear_bias", None)).logits()
    given = {name: value for name, value in given.items() if value is not None and name != "options"}
    return formulas.focal_loss(logits.to(arguments.result_type(logits)), target, gamma, **given)


@drop_in(_with_logits)
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
    gamma: float = 0.0,
) -> Tensor | str:
    """As `torch.nn.functional.linear_cross_entropy`, with the `gamma` of `focal_loss`. It chooses its own chunks."""
    if why := why_not(input, target, weight) or why_not(linear_weight):
        return why
    if linear_bias is not None and (why := why_not(linear_bias)):
        return why
    if torch.is_autocast_enabled(input.device.type):
        narrow = torch.get_autocast_dtype(input.device.type)
        input, linear_weight = input.to(narrow), linear_weight.to(narrow)
        linear_bias = None if linear_bias is None else linear_bias.to(narrow)
    shape = (*input.shape[:-1], *linear_weight.shape[:-1])
    if not head.Layer(input, linear_weight, linear_bias).fits() or (
        target.dim() == len(shape) and ignore_index is not None
    ):
        return REFUSED
    if number(gamma) != 0:
        entropy.check_focal(shape, target, weight, gamma, reduction, label_smoothing)
    ignored = -100 if ignore_index is None else ignore_index
    caller = "linear_cross_entropy"
    found = entropy.describe(caller, input, shape, target, weight, gamma, ignored, reduction, label_smoothing)
    if isinstance(found, str):
        return found
    loss, weight = found[0]._replace(class_axis=-1), found[1]
    if input.dim() == 1:
        return head.apply(loss, head.Layer(input[None], linear_weight, linear_bias), target[None], weight).reshape(())
    if linear_weight.dim() > 2:  # so that the product has the classes last
        linear_weight = linear_weight.movedim(0, -2)
        linear_bias = None if linear_bias is None else linear_bias.movedim(0, -1)
        target = target.movedim(1, -1) if target.dim() == len(shape) else target
    return head.apply(loss, head.Layer(input, linear_weight, linear_bias), target, weight)
