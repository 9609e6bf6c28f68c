"""A built Ascend candidate: a sequence of kernels over named buffers. Lowerings make one, and runners launch it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from veritune.lang.operations import Extent
from veritune.targets.ascend.cce import parameters
from veritune.targets.ascend.listing import Listing
from veritune.targets.ascend.sharing import Sharing, launches
from veritune.workloads.op import Tensor
from veritune.workloads.workload import Workload

# An extra input that holds 0, 1, 2...: the vector unit cannot make that sequence itself.
CLASS_NUMBERS = "class numbers"
SCALAR = "scalar "  # before the name of an argument that a `Sharing` gives, which sets it apart from an op's own


@dataclass(frozen=True)
class KernelLaunch:
    """One kernel's launch. `spans` has the bytes that it is given of each argument that it does only a part of.

    `scalars` has the value of each argument that is a number. It is converted to the kernel's own type for it.
    """

    cce: str
    block_dim: int
    arguments: list[str]
    written: list[str]
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)
    stays_inside: bool = False  # whether it promises to touch no byte past a buffer of at least one block
    scalars: dict[str, float] = field(default_factory=dict)
    sharing: Sharing | None = None
    listing: Listing | None = None  # only for Ascend C, whose `cce` is the user's files after the preprocessor
    auto_sync: bool = False
    has_tiling: bool = False  # a kernel that fetches one is slow to start
    preset: list[str] = field(default_factory=list)  # those of `written` that the kernel need not write whole

    @property
    def byte_offsets(self) -> list[int]:
        return [self.spans.get(name, (0, 0))[0] for name in self.arguments]

    @cached_property
    def scalar_bits(self) -> dict[str, int]:
        declared = dict(zip(self.arguments, parameters(self.cce), strict=True)) if self.scalars else {}
        return {name: declared[name].bits(value) for name, value in self.scalars.items()}

    def slots(self, addresses: Mapping[str, int]) -> list[int]:
        """What a card's launcher is given: the address of each buffer, and the bits of each scalar."""
        bits, offsets = self.scalar_bits, zip(self.arguments, self.byte_offsets, strict=True)
        return [bits[name] if name in bits else addresses[name] + offset for name, offset in offsets]


@dataclass(frozen=True)
class AscendPlan:
    """`extra_buffers` has the float32 elements of each constant and temporary.

    If a step has a `sharing`, the plan takes any number of rows, and `for_rows` gives one that can be launched. Such a
    step leaves partial sums for the next: a row of each temporary for each block, or with `sums_by_row`, for each row.
    A step that the batch does not need gets a blockDim of 0, and is not launched.
    """

    steps: list[KernelLaunch]
    extra_buffers: dict[str, int] = field(default_factory=dict)
    narrows_ids: bool = True  # whether int64 class ids are made int32 on the host
    sums_by_row: bool = False
    constants: dict[str, bytes] = field(default_factory=dict)  # inputs that the host made, such as a tiling
    initial: dict[str, float | str] = field(default_factory=dict)  # outputs that start as a number, or as an input

    @cached_property
    def sharing(self) -> Sharing | None:
        return next((step.sharing for step in self.steps if step.sharing), None)

    def for_rows(self, rows: int, plane: int = 0, cores: int | None = None) -> "AscendPlan":
        """With `cores`, the batch runs on that many, and through the kernels that a large one would take."""
        if self.sharing is None:
            return self
        kernels = [step.sharing or step.block_dim for step in self.steps]
        if cores:
            kernels = [kernel if isinstance(kernel, int) else replace(kernel, cores=cores, few=0) for kernel in kernels]
        steps, extra = [], dict(self.extra_buffers)
        for step, (blocks, scalars, copies) in zip(
            self.steps, launches(kernels, rows, self.sums_by_row, plane), strict=True
        ):
            extra |= {name: extra[name] * max(copies, 1) for name in step.written if name in extra}
            names = [name for name in step.arguments if name.startswith(SCALAR)]
            given: dict[str, float] = {name: scalars[name.removeprefix(SCALAR)] if blocks else 0 for name in names}
            steps.append(replace(step, block_dim=blocks, scalars=given, sharing=None))
        return AscendPlan(steps, extra, self.narrows_ids)


def bind(workload: Workload, plan: AscendPlan, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Return every buffer by name: the caller's arrays, then constants and temporaries."""
    buffers = {
        tensor.name: array.astype(np.int32) if plan.narrows_ids and is_wide_ids(tensor) else array
        for tensor, array in zip(workload.signature.tensors, arrays, strict=True)
    }
    for name, start in plan.initial.items():
        buffers[name][...] = buffers[start].reshape(buffers[name].shape) if isinstance(start, str) else start
    return buffers | extra_arrays(plan)


def extra_arrays(plan: AscendPlan) -> dict[str, np.ndarray]:
    buffers: dict[str, np.ndarray] = {name: np.frombuffer(data, np.uint8) for name, data in plan.constants.items()}
    for name, elements in plan.extra_buffers.items():
        if name.startswith(CLASS_NUMBERS):
            buffers[name] = np.arange(elements, dtype=np.float32) * int(name.split()[-1])
        else:
            buffers[name] = np.full(elements, np.nan, np.float32)
    return buffers


def byte_spans(workload: Workload, rows: range | None) -> dict[str, tuple[int, int]]:
    """Where `rows` start and end in each argument that has rows."""
    if rows is None:
        return {}
    tensors = [tensor for tensor in workload.signature.tensors if tensor.extent not in (Extent.CLASSES, Extent.SCALAR)]
    sizes = {tensor.name: tensor.nbytes // workload.rows // (2 if is_wide_ids(tensor) else 1) for tensor in tensors}
    return {name: (rows.start * size, rows.stop * size) for name, size in sizes.items()}


def titled(title: str, texts: Sequence[str]) -> dict[str, str]:
    """A text for each kernel, numbered if there are several."""
    return {f"{title} {number}" if len(texts) > 1 else title: text for number, text in enumerate(texts)}


def is_wide_ids(tensor: Tensor) -> bool:
    return tensor.dtype == "int64" and tensor.extent == Extent.ROWS
