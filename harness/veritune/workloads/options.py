"""The options that name a workload. Each is declared here once: it is a flag, a keyword and a key of shape lists."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from veritune.support import parsing

MAX_BLOCKS = 65535
# What `veritune parity` accepts. They are here so that reading them does not import PyTorch.
MODELS = ("convnet", "resume", "loss-scale", "head", "sharded-head")
LOSSES = ("focal_loss", "sigmoid_focal_loss", "cross_entropy", "kl_div")


@dataclass(frozen=True)
class Option:
    """`metavar` is what the help calls its value, and None for a switch. `read` converts a value as it was typed."""

    metavar: str | None
    help: str
    read: Callable[[Any], Any] = str
    is_on: bool = False  # a switch that holds unless it is turned off, as with --no-auto-sync


read_block_dim = partial(parsing.integer, what="the block dim", minimum=1, maximum=MAX_BLOCKS)

LABELS = {
    "label_dtype": Option("TYPE", "float16, float32 or int32; for class ids, int32 or int64."),
    "labels": Option("KIND", "dense (any labels), onehot (your promise) or index (class ids)."),
    "ignore_index": Option("N", "The class id of rows that add nothing.  [default: -100]"),
}
TENSORS = {
    "shape": Option("8,8732,6", "The logits' shape, classes last.  [default: 8,8732,6]"),
    "dtype": Option("TYPE", "float16, bfloat16 or float32.  [default: float16]"),
    "row_dtype": Option("TYPE", "The type of per-row inputs and results.  [default: --dtype]"),
    **LABELS,
    "any_rows": Option(None, "One kernel for every batch, as with --shape any,6."),
}
# The attributes that have flags of their own. Any other goes by --attr.
ATTRIBUTES = {
    "gamma": Option("X", "The focal exponent, 0 or more.  [default: 2]"),
    "alpha": Option("X", "Sigmoid focal loss's weight of positives.  [default: 0.25]"),
}
LANGUAGES = {
    "cce": Option("FILE", "Take the kernel from this CCE source, and only the reference from OP."),
    "ascendc": Option("PATH", "Take it from this Ascend C file, or project folder with op_kernel/ and op_host/."),
}
KERNEL_FILE = {
    **LANGUAGES,
    "block_dim": Option("N", "The blocks to launch your kernel with.", read_block_dim),
    "arg_order": Option("NAMES", "The order of your kernel's arguments, as labels,logits,loss,rows."),
    "opdef_attrs": Option("PAIRS", "Attributes of an Ascend C project that OP lacks, as reduction=none."),
    "auto_sync": Option(
        None,
        "Add to Ascend C what Huawei's compiler adds.  [default: on]",
        partial(parsing.boolean, what="auto_sync"),
        is_on=True,
    ),
}
WORKLOAD = {
    **TENSORS,
    **ATTRIBUTES,
    "lift": Option(None, "Make an AKG function a graph, and compile that."),
    **KERNEL_FILE,
}
