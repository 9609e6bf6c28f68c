"""CCE source from elsewhere, as `verify --cce` gives it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from veritune.errors import InputError
from veritune.support import parsing
from veritune.targets.ascend.cce import entry_point, sign_of_ascend_c
from veritune.targets.ascend.program import AscendPlan, Step
from veritune.workloads.workload import Workload

_MAX_BLOCKS = 65535
_C_TYPES = {"float16": "half", "bfloat16": "bfloat16_t", "float32": "float", "int32": "int32_t"}


@dataclass(frozen=True)
class CceFile:
    """`order` names the workload's tensors as the kernel takes them."""

    path: Path
    source: str
    block_dim: int
    order: list[str]

    @property
    def flags(self) -> list[str]:
        return ["--cce", str(self.path), "--block-dim", str(self.block_dim), "--arg-order", ",".join(self.order)]

    def plan(self, workload: Workload) -> AscendPlan:
        dtypes = {tensor.name: tensor.dtype for tensor in workload.signature.tensors}
        name, types = entry_point(self.source)
        if len(types) != len(self.order):
            raise InputError(
                f"{name} takes {len(types)} arguments, but {workload.op.name} has {len(self.order)}: "
                f"{', '.join(self.order)}"
            )
        narrows_ids = "int64_t" not in types
        c_types = _C_TYPES | {"int64": "int32_t" if narrows_ids else "int64_t"}
        for argument, given in zip(self.order, types, strict=True):
            if given in c_types.values() and given != c_types.get(dtypes[argument]):
                raise InputError(f"{name} takes {argument} as {given}, but it is {dtypes[argument]} in this workload")
        written = [tensor.name for tensor in workload.signature.outputs]
        return AscendPlan([Step(self.source, self.block_dim, self.order, written)], narrows_ids=narrows_ids)


def read(workload: Workload, cce: Any = None, block_dim: Any = None, arg_order: str | Sequence[str] = ()) -> CceFile:
    if cce is None or block_dim is None:
        raise InputError("--cce and --block-dim go together, and --arg-order needs both")
    blocks = parsing.integer(block_dim, "the block dim", 1, _MAX_BLOCKS)
    names = [tensor.name for tensor in workload.signature.tensors]
    words = arg_order.split(",") if isinstance(arg_order, str) else arg_order or names
    aliases = {"out": names[-1], "output": names[-1]} if "out" not in names else {}
    order = [parsing.choice(word, "argument", names, aliases) for word in words]
    if sorted(order) != sorted(names):
        raise InputError(f"--arg-order must name each of {', '.join(names)} once")
    try:
        source = Path(cce).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {cce}: {error.strerror}") from None
    if name := sign_of_ascend_c(source):
        raise InputError(
            f"{cce} is Ascend C (it uses {name}), not CCE. --cce takes a kernel that calls the intrinsics itself, "
            "as vadd and copy_gm_to_ubuf, on __ubuf__ and __gm__ pointers"
        )
    return CceFile(Path(cce), source, blocks, order)
