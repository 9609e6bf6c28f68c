"""Veritune's kernels as PyTorch losses. Here the classes are on the last axis, and in `nn` on axis 1, as in PyTorch."""

import importlib.util

from veritune.errors import ToolchainError

if importlib.util.find_spec("torch") is None:
    raise ToolchainError('this needs PyTorch: install Veritune with its extra, as in pip install ".[torch]"')

from veritune.torch import nn
from veritune.torch.functional import cross_entropy, focal_loss, kl_div, sigmoid_focal_loss
from veritune.torch.kernels import use_results
from veritune.torch.modules import CrossEntropyLoss, FocalLoss, KLDivLoss, SigmoidFocalLoss

__all__ = [
    "CrossEntropyLoss",
    "FocalLoss",
    "KLDivLoss",
    "SigmoidFocalLoss",
    "cross_entropy",
    "focal_loss",
    "kl_div",
    "nn",
    "sigmoid_focal_loss",
    "use_results",
]
