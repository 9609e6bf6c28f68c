"""A drop-in for the losses of `torch.nn`, with the classes on axis 1. Every other name is `torch.nn`'s own."""

from typing import Any

import torch

from veritune.torch.nn import functional
from veritune.torch.nn.losses import CrossEntropyLoss, FocalLoss, KLDivLoss

__all__ = ["CrossEntropyLoss", "FocalLoss", "KLDivLoss", "functional"]


def __getattr__(name: str) -> Any:
    return getattr(torch.nn, name)
