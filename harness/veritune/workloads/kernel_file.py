"""A user's source that takes the place of an op's own kernel."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from veritune.errors import InputError
from veritune.support import parsing
from veritune.workloads import source_files
from veritune.workloads.op import Signature
from veritune.workloads.options import read_block_dim
from veritune.workloads.parameters import Parameters
from veritune.workloads.source_files import SourceFiles

ABSENT = "none"  # in --arg-order: an optional input that is left out, or an output that is not checked


@dataclass(frozen=True)
class KernelFile:
    """`language` is the option that named `path`.

    `order` names the tensors, and perhaps the numbers, as the kernel takes them. It is empty for the op's own order.
    `block_dim` holds unless a config has another.
    """

    language: str
    path: Path
    sources: SourceFiles
    order: tuple[str, ...]
    block_dim: int | None
    opdef_attrs: tuple[tuple[str, str], ...] = ()
    auto_sync: bool = True

    def options(self) -> dict[str, Any]:
        """What tells this kernel from another for the same op. Its blocks are a part of its config."""
        lists = {"arg_order": self.order, "opdef_attrs": list(map("=".join, self.opdef_attrs))}
        stated = {name: ",".join(items) for name, items in lists.items() if items}
        return {self.language: str(self.path), **stated} | ({} if self.auto_sync else {"auto_sync": False})

    @property
    def texts(self) -> tuple[tuple[str, str], ...]:
        return tuple(self.sources.texts.items())


def scalars(workload: Parameters) -> dict[str, float]:
    """The numbers that a kernel can take, by name."""
    sizes = {"rows": workload.rows, "classes": workload.classes, "elements": math.prod(workload.shape)}
    ignored = {} if workload.ignore_index is None else {"ignore_index": workload.ignore_index}
    return {**sizes, **ignored, **workload.op_attributes}


def read(
    workload: Parameters,
    signature: Signature,
    cce: Any = None,
    ascendc: Any = None,
    block_dim: Any = None,
    arg_order: str | Sequence[str] = (),
    opdef_attrs: str | Mapping[str, object] = "",
    auto_sync: Any = True,
) -> KernelFile:
    auto_sync = parsing.boolean(auto_sync, "auto_sync")
    if ascendc is None and (opdef_attrs or not auto_sync):
        raise InputError("--no-auto-sync and --opdef-attrs go with --ascendc")
    if cce is None and ascendc is None:
        raise InputError("--block-dim and --arg-order go with --cce or --ascendc")
    if cce is not None and ascendc is not None:
        raise InputError("give --cce or --ascendc, not both")
    blocks = None if block_dim is None else read_block_dim(block_dim)
    names = [tensor.name for tensor in signature.tensors]
    others = [*scalars(workload), *([] if ascendc is None else [ABSENT])]
    words = arg_order.split(",") if isinstance(arg_order, str) else arg_order
    order = [_argument(word, names, others) for word in words] if arg_order else names
    if sorted(word for word in order if word in names) != sorted(names):
        raise InputError(f"--arg-order must name each of {', '.join(names)} once")
    path = Path(ascendc if cce is None else cce).resolve()
    language, sources = ("ascendc", source_files.read_ascendc) if cce is None else ("cce", source_files.read_cce)
    stated_order = () if order == names else tuple(order)
    return KernelFile(language, path, sources(path), stated_order, blocks, _pairs(opdef_attrs), auto_sync)


def _pairs(given: str | Mapping[str, object]) -> tuple[tuple[str, str], ...]:
    words = [f"{name}={value}" for name, value in given.items()] if isinstance(given, Mapping) else given.split(",")
    pairs = [word.partition("=") for word in words if word.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise InputError(f"--opdef-attrs takes NAME=VALUE pairs, as reduction=none,full=true, not {given!r}")
    return tuple(sorted((name.strip(), value.strip()) for name, _, value in pairs))


def _argument(word: object, tensors: list[str], numbers: list[str]) -> str:
    with suppress(InputError):
        return repr(parsing.number(word, "an argument")).removesuffix(".0")
    aliases = {"out": tensors[-1], "output": tensors[-1]} if "out" not in tensors else {}
    return parsing.choice(word, "argument", [*numbers, *tensors], aliases)
