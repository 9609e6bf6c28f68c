"""A user's source that takes the place of an op's own kernel."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from veritune.errors import InputError
from veritune.support import parsing
from veritune.workloads.op import Signature
from veritune.workloads.options import read_block_dim
from veritune.workloads.parameters import Parameters


@dataclass(frozen=True)
class KernelFile:
    """`language` is the option that named `path`. `texts` pairs each file that was read with its text.

    `order` names the tensors, and perhaps the numbers, as the kernel takes them. It is empty for the op's own order.
    `block_dim` holds unless a config has another.
    """

    language: str
    path: Path
    texts: tuple[tuple[str, str], ...]
    order: tuple[str, ...]
    block_dim: int | None

    def options(self) -> dict[str, Any]:
        """What tells this kernel from another for the same op. Its blocks are a part of its config."""
        return {self.language: str(self.path)} | ({"arg_order": ",".join(self.order)} if self.order else {})

    @property
    def text(self) -> str:
        return self.texts[0][1]


def scalars(workload: Parameters) -> dict[str, float]:
    """The numbers that a kernel can take, by name."""
    sizes = {"rows": workload.rows, "classes": workload.classes, "elements": math.prod(workload.shape)}
    ignored = {} if workload.ignore_index is None else {"ignore_index": workload.ignore_index}
    return {**sizes, **ignored, **workload.op_attributes}


def read(
    workload: Parameters,
    signature: Signature,
    cce: Any = None,
    block_dim: Any = None,
    arg_order: str | Sequence[str] = (),
) -> KernelFile:
    if cce is None:
        raise InputError("--block-dim and --arg-order go with --cce")
    blocks = None if block_dim is None else read_block_dim(block_dim)
    names = [tensor.name for tensor in signature.tensors]
    words = arg_order.split(",") if isinstance(arg_order, str) else arg_order
    order = [_argument(word, names, list(scalars(workload))) for word in words] if arg_order else names
    if sorted(word for word in order if word in names) != sorted(names):
        raise InputError(f"--arg-order must name each of {', '.join(names)} once")
    try:
        text = Path(cce).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        usage = "--cce takes a file of CCE source, with --block-dim or a --space that has block_dim"
        raise InputError(f"cannot read {cce}: {error.strerror}. {usage}") from None
    path = Path(cce).resolve()
    return KernelFile("cce", path, ((path.name, text),), () if order == names else tuple(order), blocks)


def _argument(word: object, tensors: list[str], numbers: list[str]) -> str:
    with suppress(InputError):
        return repr(parsing.number(word, "an argument")).removesuffix(".0")
    aliases = {"out": tensors[-1], "output": tensors[-1]} if "out" not in tensors else {}
    return parsing.choice(word, "argument", [*numbers, *tensors], aliases)
