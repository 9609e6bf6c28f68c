"""Veritune's kernels as PyTorch losses. Here the classes are on the last axis, and in `nn` on axis 1, as in PyTorch."""

import importlib.util

from veritune.errors import ToolchainError

if importlib.util.find_spec("torch") is None:
    raise ToolchainError('this needs PyTorch: install Veritune with its extra, as in pip install ".[torch]"')

from veritune.support.allocator import empty_cache
from veritune.torch import nn
from veritune.torch.calls import report
from veritune.torch.functional import cross_entropy, focal_loss, kl_div, sigmoid_focal_loss
from veritune.torch.fusing.api import fuse
from veritune.torch.hugging_face import patch
from veritune.torch.kernels import use_results
from veritune.torch.modules import CrossEntropyLoss, FocalLoss, KLDivLoss, SigmoidFocalLoss
from veritune.torch.nn.serving import use_backend

__all__ = [
    "CrossEntropyLoss",
    "FocalLoss",
    "KLDivLoss",
    "SigmoidFocalLoss",
    "cross_entropy",
    "empty_cache",
    "focal_loss",
    "fuse",
    "kl_div",
    "nn",
    "patch",
    "report",
    "sigmoid_focal_loss",
    "use_backend",
    "use_results",
]
