"""Register each loss as `torch.ops.veritune.NAME` and `NAME_backward`, with autograd and shape functions.

All take (logits, target, class_alpha, gamma, alpha, ignore_index, backend), and pass over what they do not use. The
forward gives a float32 loss per row; the backward takes the upstream gradient first.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from veritune.errors import InputError
from veritune.torch import arguments, kernels


@dataclass(frozen=True)
class _Kernels:
    forward: str
    backward: str
    attributes: tuple[str, ...] = ()
    per_element: bool = False


_WITH_CLASS_ALPHA = _Kernels("focal_alpha_loss", "focal_alpha_grad", ("gamma",))
_LOSSES = {
    "focal_loss": _Kernels("focal_loss", "focalloss_grad", ("gamma",)),
    "cross_entropy": _Kernels("softmax_xent", "softmax_xent_grad"),
    "kl_div": _Kernels("kl_div", "kl_div_grad"),
    "sigmoid_focal_loss": _Kernels("sigmoid_focal_loss", "sigmoid_focal_grad", ("alpha", "gamma")),
    "sigmoid_focal_terms": _Kernels("sigmoid_focal_terms", "sigmoid_focal_terms_grad", ("alpha", "gamma"), True),
}
_SCHEMA = "Tensor logits, Tensor target, Tensor? class_alpha, float gamma, float alpha, int ignore_index, str backend"


def _launch(
    name: str, grad: Tensor | None, logits: Tensor, target: Tensor, class_alpha: Tensor | None, *options: Any
) -> Tensor:
    gamma, alpha, ignore_index, backend = options
    arguments.check(logits, target)
    chosen, tensors = _LOSSES[name], [logits, target]
    if class_alpha is not None:
        if name != "focal_loss" or class_alpha.shape != logits.shape[-1:]:
            raise InputError(
                f"alpha must have one value per class, {logits.shape[-1]}, not shape {tuple(class_alpha.shape)}"
            )
        chosen, tensors = _WITH_CLASS_ALPHA, [*tensors, class_alpha.float()]
    if grad is not None:
        elementwise = chosen.per_element and grad.shape == logits.shape
        if chosen.per_element and not elementwise:
            chosen = _LOSSES["sigmoid_focal_loss"]
        tensors.append(grad.to(logits.dtype) if elementwise else arguments.per_row(grad, logits))
    attributes = {key: {"gamma": gamma, "alpha": alpha}[key] for key in chosen.attributes}
    return kernels.run(
        chosen.forward if grad is None else chosen.backward, backend, tensors, ignore_index, **attributes
    )[0]


@torch.library.custom_op("veritune::focal_loss_target_backward", mutates_args=())
def _target_backward(grad: Tensor, logits: Tensor, target: Tensor, gamma: float, backend: str) -> Tensor:
    arguments.check(logits, target)
    return kernels.run(
        "focalloss_labels_grad", backend, [logits, target, arguments.per_row(grad, logits)], gamma=gamma
    )[0]


@_target_backward.register_fake
def _(grad: Tensor, logits: Tensor, *_: Any) -> Tensor:
    return logits.new_empty(logits.shape)


def _register(name: str) -> None:
    define = torch.library.custom_op
    forward = define(
        f"veritune::{name}", lambda *args: _launch(name, None, *args), mutates_args=(), schema=f"({_SCHEMA}) -> Tensor"
    )
    backward = define(
        f"veritune::{name}_backward",
        lambda *args: _launch(name, *args),
        mutates_args=(),
        schema=f"(Tensor grad, {_SCHEMA}) -> Tensor",
    )
    if _LOSSES[name].per_element:
        forward.register_fake(lambda logits, *_: logits.new_empty(logits.shape))
    else:
        forward.register_fake(lambda logits, *_: logits.new_empty(logits.shape[:-1], dtype=torch.float32))
    backward.register_fake(lambda grad, logits, *_: logits.new_empty(logits.shape))

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.options = inputs[3:]

    def differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        logits, target, class_alpha = ctx.saved_tensors
        d_logits = backward(grad, logits, target, class_alpha, *ctx.options) if ctx.needs_input_grad[0] else None
        d_target = None
        if class_alpha is not None and ctx.needs_input_grad[2]:
            raise InputError("there is no gradient with respect to alpha; detach it")
        if ctx.needs_input_grad[1]:
            if name not in ("focal_loss", "cross_entropy"):
                raise InputError(f"{name} has no gradient with respect to the target; detach it")
            gamma, _, _, backend = ctx.options
            d_target = _target_backward(grad, logits, target, gamma if name == "focal_loss" else 0.0, backend)
            d_target = (d_target if class_alpha is None else d_target * class_alpha).to(target.dtype)
        return d_logits, d_target, None, None, None, None, None

    forward.register_autograd(differentiate, setup_context=remember)


for _name in _LOSSES:
    _register(_name)
ops = torch.ops.veritune
