"""Veritune autotunes loss kernels and saves only what it has verified."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from veritune.errors import InputError, InternalError, StoreError, ToolchainError, VerificationError, VerituneError
from veritune.lang.focal import focal_slope, focal_term
from veritune.lang.functions import (
    atan,
    class_count,
    class_index,
    column_sum,
    concat,
    cos,
    detach,
    equal,
    exp,
    expm1,
    floor,
    gradient,
    log,
    log1p,
    log_softmax,
    logsumexp,
    maximum,
    minimum,
    nan_where,
    row_max,
    row_mean,
    row_sum,
    rsqrt,
    shifted,
    sigmoid,
    sin,
    softmax_total,
    softplus,
    sqrt,
    total,
    weighted,
    where,
    with_slope,
)
from veritune.lang.graph import Value
from veritune.lang.special import erf, tanh
from veritune.workloads.akg_op import AkgOp
from veritune.workloads.op import (
    GAMMA,
    Argument,
    Attribute,
    Op,
    Sampler,
    labels,
    logits,
    per_class,
    per_element,
    per_row,
)

if TYPE_CHECKING:
    from veritune.api import explain, load, tune, verify
    from veritune.aten.torch_op import TorchOp as TorchOp

__version__ = "0.1.0"
__all__ = [
    "GAMMA",
    "AkgOp",
    "Argument",
    "Attribute",
    "InputError",
    "InternalError",
    "Op",
    "Sampler",
    "StoreError",
    "ToolchainError",
    "Value",
    "VerificationError",
    "VerituneError",
    "atan",
    "class_count",
    "class_index",
    "column_sum",
    "concat",
    "cos",
    "detach",
    "equal",
    "erf",
    "exp",
    "explain",
    "expm1",
    "floor",
    "focal_slope",
    "focal_term",
    "gradient",
    "labels",
    "load",
    "log",
    "log1p",
    "log_softmax",
    "logits",
    "logsumexp",
    "maximum",
    "minimum",
    "nan_where",
    "per_class",
    "per_element",
    "per_row",
    "row_max",
    "row_mean",
    "row_sum",
    "rsqrt",
    "shifted",
    "sigmoid",
    "sin",
    "softmax_total",
    "softplus",
    "sqrt",
    "tanh",
    "total",
    "tune",
    "verify",
    "weighted",
    "where",
    "with_slope",
]


def __getattr__(name: str) -> Any:
    # Imported on first use: op files and workers need neither the store nor PyTorch.
    if name in ("explain", "load", "tune", "verify"):
        return getattr(import_module("veritune.api"), name)
    if name == "TorchOp":
        import_module("veritune.torch")  # it says how to get PyTorch
        return import_module("veritune.aten.torch_op").TorchOp
    if name == "torch":
        return import_module("veritune.torch")
    raise AttributeError(f"module 'veritune' has no attribute {name!r}")
