"""Losses imported unchanged from torchvision, timm, transformers, TRL and MONAI, each with inputs of a usual size.

They are the ones that take tensors and need no model. Those whose work is a convolution, a pooling, a matrix product,
a Fourier transform or a matching are left out, since `fuse` leaves that work to PyTorch.
"""

import importlib
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor


class LibraryLoss(NamedTuple):
    """`inputs` takes a batch size, and its first result gets the gradient. A class is made with the `options`."""

    path: str
    inputs: Callable[[int], tuple[Any, ...]]
    options: dict[str, Any]

    def load(self) -> Callable[..., Any]:
        _import_torchvision()
        module, _, name = self.path.partition(":")
        found: Any = importlib.import_module(module)
        for part in name.split("."):
            found = getattr(found, part)
        if isinstance(found, type):
            return found(**self.options)
        return partial(found, **self.options) if self.options else found


@cache
def _import_torchvision() -> Any:
    """PyPI's build needs CUDA for its native ops. The losses use none, but its import expects two to be declared."""
    library = torch.library.Library("torchvision", "FRAGMENT")
    for name in ("nms", "qnms") if torch.version.cuda is None else ():
        library.define(f"{name}(Tensor boxes, Tensor scores, float threshold) -> Tensor")
    importlib.import_module("torchvision")
    return library


def _boxes(count: int) -> Tensor:
    corner = torch.rand(count, 2) * 500
    return torch.cat([corner, corner + 20 + torch.rand(count, 2) * 200], 1)


def _matched_boxes(batch: int) -> tuple[Tensor, ...]:
    truth = _boxes(batch * 8400)
    return truth + 3 * torch.randn(len(truth), 4).clamp(-3, 3), truth


def _box_lists(batch: int) -> tuple[Tensor, ...]:
    return _boxes(batch * 300), _boxes(batch * 20)


def _scores(*shape: int) -> tuple[Tensor, ...]:
    return 2 * torch.randn(shape) - 3, (torch.rand(shape) < 0.02).float()


def _anchors(batch: int) -> tuple[Tensor, ...]:
    return _scores(batch, 8400, 80)


def _tags(batch: int) -> tuple[Tensor, ...]:
    return _scores(batch * 128, 1000)


def _classes(batch: int, classes: int = 1000) -> tuple[Tensor, ...]:
    return 2 * torch.randn(batch * 128, classes), torch.randint(classes, (batch * 128,))


def _mixed_classes(batch: int) -> tuple[Tensor, ...]:
    return 2 * torch.randn(batch * 128, 1000), (3 * torch.randn(batch * 128, 1000)).softmax(1)


def _tokens(batch: int, ignored: float = 0.0) -> tuple[Tensor, ...]:
    ids = torch.randint(_VOCABULARY, (batch, 32))
    return 2 * torch.randn(batch, 32, _VOCABULARY), ids.masked_fill(torch.rand(ids.shape) < ignored, -100)


def _teacher(batch: int) -> tuple[Tensor, ...]:
    logits, labels = _tokens(batch, ignored=0.2)
    return logits, 2 * torch.randn_like(logits), labels


def _masks(batch: int) -> tuple[Any, ...]:
    return *_scores(batch * 4, 160 * 160), batch * 4


def _volumes(batch: int) -> tuple[Tensor, ...]:
    return torch.randn(batch, 4, 48, 48, 48), torch.randint(4, (batch, 1, 48, 48, 48))


def _binary_volumes(batch: int) -> tuple[Tensor, ...]:
    return _scores(batch, 3, 48, 48, 48)


def _probabilities(batch: int) -> tuple[Tensor, ...]:
    return torch.randn(batch, 2, 384, 384).softmax(1), torch.randint(2, (batch, 1, 384, 384))


def _routing(batch: int) -> tuple[Tensor, ...]:
    return torch.randn(batch, 4096, 32).softmax(-1), torch.randint(32, (batch, 4096))


def _spans(batch: int) -> tuple[Tensor, ...]:
    return *torch.randn(2, batch * 32, 512).unbind(), *torch.randint(512, (2, batch * 32)).unbind()


def _loss(path: str, inputs: Callable[[int], tuple[Any, ...]], **options: Any) -> LibraryLoss:
    return LibraryLoss(path, inputs, options)


_VOCABULARY = 32000
_DETR, _COMMON = "transformers.loss.loss_for_object_detection", "transformers.loss.loss_utils"
_SWITCH = "transformers.models.switch_transformers.modeling_switch_transformers"
_BY_SOFTMAX = {"to_onehot_y": True, "softmax": True}
_ALL = [
    _loss("torchvision.ops:sigmoid_focal_loss", _anchors, reduction="sum"),
    _loss("torchvision.ops:generalized_box_iou_loss", _matched_boxes, reduction="mean"),
    _loss("torchvision.ops:distance_box_iou_loss", _matched_boxes, reduction="mean"),
    _loss("torchvision.ops:complete_box_iou_loss", _matched_boxes, reduction="mean"),
    _loss("torchvision.ops:generalized_box_iou", _box_lists),
    _loss("timm.loss:LabelSmoothingCrossEntropy", _classes),
    _loss("timm.loss:SoftTargetCrossEntropy", _mixed_classes),
    _loss("timm.loss:BinaryCrossEntropy", _classes),
    _loss("timm.loss:AsymmetricLossMultiLabel", _tags),
    _loss("timm.loss:AsymmetricLossSingleLabel", partial(_classes, classes=100)),
    _loss("timm.loss:JsdCrossEntropy", lambda batch: _classes(3 * batch)),
    _loss("timm.loss:PolyCrossEntropy", _classes),
    _loss("timm.loss:PolyBinaryCrossEntropy", _tags, gamma=2.0),
    _loss("timm.loss:TwoWayLoss", _tags),
    _loss("timm.loss:ZlprLoss", _tags),
    _loss("timm.loss:DistributionBalancedLoss", _tags, class_counts=list(range(1, 1001)), num_samples=5000),
    _loss(f"{_COMMON}:ForCausalLMLoss", partial(_tokens, ignored=0.2), vocab_size=_VOCABULARY),
    _loss(f"{_COMMON}:ForMaskedLMLoss", partial(_tokens, ignored=0.85), vocab_size=_VOCABULARY),
    _loss(f"{_COMMON}:ForTokenClassification", lambda n: _classes(32 * n, 9), config=SimpleNamespace(num_labels=9)),
    _loss(f"{_COMMON}:ForQuestionAnsweringLoss", _spans),
    _loss(f"{_DETR}:dice_loss", _masks),
    _loss(f"{_DETR}:sigmoid_focal_loss", _masks),
    _loss(f"{_DETR}:generalized_box_iou", _box_lists),
    _loss("transformers.models.mask2former.modeling_mask2former:sigmoid_cross_entropy_loss", _masks),
    _loss("transformers.models.clip.modeling_clip:image_text_contrastive_loss", lambda n: _classes(n, 128 * n)[:1]),
    _loss(f"{_SWITCH}:router_z_loss_func", lambda batch: (torch.randn(batch, 4096, 32),)),
    _loss(f"{_SWITCH}:load_balancing_loss_func", _routing),
    _loss("transformers.trainer_pt_utils:LabelSmoother", lambda n: ([(x := _tokens(n, 0.2))[0]], x[1])),
    _loss("trl.trainer.utils:selective_log_softmax", _tokens),
    _loss("trl.trainer.utils:entropy_from_logits", lambda batch: _tokens(batch)[:1]),
    _loss("trl.trainer.utils:selective_log_softmax_and_entropy", _tokens),
    _loss("trl.experimental.gkd.gkd_trainer:GKDTrainer.generalized_jsd_loss", _teacher),
    _loss("monai.losses:DiceLoss", _volumes, **_BY_SOFTMAX),
    _loss("monai.losses:MaskedDiceLoss", lambda n: (*_binary_volumes(n), _volumes(n)[1] > 0), sigmoid=True),
    _loss("monai.losses:GeneralizedDiceLoss", _volumes, **_BY_SOFTMAX),
    _loss("monai.losses:DiceCELoss", _volumes, **_BY_SOFTMAX),
    _loss("monai.losses:DiceFocalLoss", _binary_volumes, sigmoid=True),
    _loss("monai.losses:FocalLoss", _volumes, to_onehot_y=True, use_softmax=True),
    _loss("monai.losses:TverskyLoss", _volumes, **_BY_SOFTMAX, alpha=0.3, beta=0.7),
    _loss("monai.losses:MCCLoss", _binary_volumes, sigmoid=True),
    _loss("monai.losses:AsymmetricUnifiedFocalLoss", _probabilities, to_onehot_y=True),
    _loss("monai.losses:BoxGIoULoss", _matched_boxes),
    _loss("monai.losses:DiffusionLoss", lambda batch: _binary_volumes(batch)[:1]),
]
LIBRARY_LOSSES = {f"{loss.path.split('.')[0]}.{loss.path.partition(':')[2].split('.')[-1]}": loss for loss in _ALL}
