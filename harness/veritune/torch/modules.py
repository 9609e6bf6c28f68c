"""The losses as modules. Their arguments are those of the functions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from veritune.torch import functional


class _Loss(torch.nn.Module):
    def __init__(
        self, reduction: str = "mean", *, ignore_index: int = -100, backend: str = "cpu", chip: str | None = None
    ) -> None:
        super().__init__()
        self.reduction, self.ignore_index, self.backend, self.chip = reduction, ignore_index, backend, chip

    def _shared(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("reduction", "ignore_index", "backend", "chip")}


class CrossEntropyLoss(_Loss):
    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(logits, target, **self._shared())


class KLDivLoss(_Loss):
    def forward(self, log_probs: Tensor, target: Tensor) -> Tensor:
        return functional.kl_div(log_probs, target, **self._shared())


class FocalLoss(_Loss):
    alpha: Tensor | None

    def __init__(
        self,
        gamma: float = 2.0,
        reduction: str = "mean",
        *,
        alpha: Tensor | Sequence[float] | None = None,
        ignore_index: int = -100,
        backend: str = "cpu",
        chip: str | None = None,
    ) -> None:
        super().__init__(reduction, ignore_index=ignore_index, backend=backend, chip=chip)
        self.gamma = gamma
        self.register_buffer("alpha", None if alpha is None else torch.as_tensor(alpha, dtype=torch.float32))

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return functional.focal_loss(logits, target, self.gamma, alpha=self.alpha, **self._shared())


class SigmoidFocalLoss(_Loss):
    def __init__(
        self,
        alpha: float = 0.25,
        gamma: float = 2.0,
        reduction: str = "mean",
        *,
        ignore_index: int = -100,
        backend: str = "cpu",
        chip: str | None = None,
    ) -> None:
        super().__init__(reduction, ignore_index=ignore_index, backend=backend, chip=chip)
        self.alpha, self.gamma = alpha, gamma

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return functional.sigmoid_focal_loss(logits, target, self.alpha, self.gamma, **self._shared())
