"""Register each loss as `torch.ops.veritune.NAME` and `NAME_backward`, with autograd and shape functions.

All take (logits, target, class_alpha, gamma, alpha, ignore_index, backend, reduction), and pass over what they do not
use. The forward gives float32; the backward takes the upstream gradient first. They serve every backend; on the
CPU, the functions take the shorter way of fused.py where they can.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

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
_SCHEMA = (
    "Tensor logits, Tensor target, Tensor? class_alpha, float gamma, float alpha, int ignore_index, str backend, "
    "str reduction"
)
_Function = Callable[..., Any]
_library = torch.library.Library("veritune", "DEF")
ops = torch.ops.veritune


def _launch(
    name: str, grad: Tensor | None, logits: Tensor, target: Tensor, class_alpha: Tensor | None, *options: Any
) -> Tensor:
    gamma, alpha, ignore_index, backend, reduction = options
    arguments.refuse_transforms()
    arguments.check(logits, target, backend)
    arguments.check_reduction(reduction)
    chosen, tensors, is_sigmoid = _LOSSES[name], [logits, target], name.startswith("sigmoid")
    if is_sigmoid:
        arguments.refuse_binary_labels(logits, target)
    divisor = arguments.divisor(logits, target, ignore_index, is_sigmoid, reduction)
    if class_alpha is not None:
        if name != "focal_loss":
            raise InputError(f"{name} takes no weight per class")
        arguments.check_alpha(class_alpha, logits)
        chosen, tensors = _WITH_CLASS_ALPHA, [*tensors, class_alpha.float()]
    if grad is not None:
        elementwise = chosen.per_element and reduction == "none" and grad.shape == logits.shape
        if chosen.per_element and not elementwise:
            chosen = _LOSSES["sigmoid_focal_loss"]
        grad = grad.float() / divisor.clamp(min=1)
        tensors.append(grad.to(logits.dtype) if elementwise else arguments.per_row(grad, logits))
    attributes = {key: {"gamma": gamma, "alpha": alpha}[key] for key in chosen.attributes}
    op = chosen.forward if grad is None else chosen.backward
    [result] = kernels.run(op, backend, tensors, ignore_index, **attributes)
    if grad is not None:
        return result
    if reduction == "none":
        return result if logits.is_cpu else result.div_(divisor)  # which is NaN after a bad id
    return result.sum(dtype=torch.float32) / divisor


def _target_gradient(grad: Tensor, logits: Tensor, target: Tensor, gamma: float, backend: str) -> Tensor:
    arguments.check(logits, target, backend)
    tensors = [logits, target, arguments.per_row(grad, logits)]
    return kernels.run("focalloss_labels_grad", backend, tensors, gamma=gamma)[0]


def like_logits(grad: Tensor, logits: Tensor, *_: Any) -> Tensor:
    return logits.new_empty(logits.shape)


def _no_derivative(*_: Any) -> NoReturn:
    raise InputError("this loss has no second derivative; those of veritune.torch.nn have one, in eager mode")


def define(
    name: str,
    schema: str,
    run: _Function,
    fake: _Function,
    derivative: _Function = _no_derivative,
    remember: Any = None,
) -> Any:
    """Not `torch.library.custom_op`, whose checks on every call take a tenth of a training step."""
    _library.define(f"{name}({schema}) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"veritune::{name}", fake, lib=_library)
    torch.library.register_autograd(f"veritune::{name}", derivative, setup_context=remember, lib=_library)
    return getattr(ops, name).default


def _register(name: str) -> None:
    backward = define(f"{name}_backward", f"Tensor grad, {_SCHEMA}", partial(_launch, name), like_logits)

    def fake(logits: Tensor, *args: Any) -> Tensor:
        if args[-1] == "none" and _LOSSES[name].per_element:
            return logits.new_empty(logits.shape)
        return logits.new_empty(logits.shape[:-1] if args[-1] == "none" else (), dtype=torch.float32)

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
            gamma, _, _, backend, reduction = ctx.options
            grad = grad / (logits.numel() // logits.shape[-1]) if reduction == "mean" else grad
            d_target = _target_backward(grad, logits, target, gamma if name == "focal_loss" else 0.0, backend)
            d_target = (d_target if class_alpha is None else d_target * class_alpha).to(target.dtype)
        return d_logits, d_target, *[None] * 6

    define(name, _SCHEMA, partial(_launch, name, None), fake, differentiate, remember)


_target_backward = define(
    "focal_loss_target_backward",
    "Tensor grad, Tensor logits, Tensor target, float gamma, str backend",
    _target_gradient,
    like_logits,
)
for _name in _LOSSES:
    _register(_name)
