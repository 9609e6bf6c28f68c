"""Load verified kernels for tensors, and run an op on any backend."""

import math
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from veritune import targets
from veritune.checking.domain import Domain
from veritune.errors import InputError
from veritune.kernels import loader
from veritune.kernels.kernel import Kernel
from veritune.lang.graph import Extent
from veritune.search.space import Config
from veritune.store.results import Results
from veritune.support.allocator import new_output
from veritune.targets.base import Target
from veritune.targets.cpu.planes import CpuPlanes
from veritune.torch import npu
from veritune.workloads import registry
from veritune.workloads.op import Signature
from veritune.workloads.workload import Workload

_FEWEST_ROWS = 16  # in a kernel with a fixed row count: 32 bytes of the narrowest per-row type
_loaded: dict[tuple[object, ...], Kernel] = {}
_loading = threading.Lock()
_results: str | os.PathLike[str] | None = None


class Request(NamedTuple):
    """A workload less its row count, in a form that is quick to look up. `ignore_index` is None for dense labels."""

    op: str
    attributes: tuple[tuple[str, float], ...]
    classes: int
    dtype: torch.dtype
    row_dtype: torch.dtype
    label_dtype: torch.dtype | None
    ignore_index: int | None

    def workload(self, rows: int) -> Workload:
        options = {"dtype": self.dtype, "row_dtype": self.row_dtype, **dict(self.attributes)}
        if registry.find(self.op).labels:
            labels = "dense" if self.ignore_index is None else "index"
            options |= {"labels": labels, "label_dtype": self.label_dtype, "ignore_index": self.ignore_index}
        return Workload.create(self.op, shape=(max(1, rows), self.classes), **options)


def use_results(folder: str | os.PathLike[str] | None) -> None:
    """Take tuned configs from `folder` from now on. None is $VERITUNE_RESULTS, or ./results."""
    global _results
    _results = folder
    _loaded.clear()


@cache
def target_of(backend: str, card: int | None = None) -> Target:
    return CpuPlanes.locate() if backend == CpuPlanes.name else targets.select(backend, () if card is None else [card])


def load(request: Request, rows: int, backend: str, card: int | None = None) -> Kernel:
    """Where the row count is a run-time argument, the first call's only guides the choice of config."""
    target = target_of(backend, card)
    key = request, backend, card, None if target.any_rows else rows
    if (kernel := _loaded.get(key)) is None:
        workload = request.workload(rows)

        def suits(config: Config) -> bool:
            """AKG's scheduled layouts, which have the narrow domain, touch bytes outside a card's own tensors."""
            return card is None or target.domain(workload, config) > Domain.HALF_RANGE

        with _loading:
            kernel = _loaded[key] = _loaded.get(key) or loader.load(
                workload, target, Results(_results), target.any_rows, quiet=True, suits=suits
            )
    return kernel


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A CPU tensor from our allocator, whose pages are used again."""
    if dtype == torch.float32:
        return torch.from_numpy(new_output(shape, "float32"))
    return torch.from_numpy(new_output(shape, "float16")).view(dtype)


def pieces(rows: int) -> list[range]:
    """Cover the rows with at most two stretches whose lengths are powers of two, and which may overlap.

    Kernels with a fixed row count are thus built once for each doubling, and do at most a third more work.
    """
    first = 2 ** (rows.bit_length() - 1)
    if first == rows:
        return [range(rows)]
    last = max(2 ** (rows - first - 1).bit_length(), first // 4, _FEWEST_ROWS)
    return [range(first), range(rows - last, rows)]


def run(
    op: str, backend: str, tensors: Sequence[Tensor], ignore_index: int = -100, **attributes: float
) -> list[Tensor]:
    """The first tensor has the full shape, any labels come second, and class ids have been checked.

    Per-row values are float32, so that a sum or a small scale loses nothing.
    """
    first, device = tensors[0], tensors[0].device
    if any(tensor.device != device for tensor in tensors):
        raise InputError(f"the tensors must be on one device, not on {', '.join(str(t.device) for t in tensors)}")
    card = None if first.is_cpu else device.index
    target, shape, rows = target_of(backend, card), first.shape, math.prod(first.shape[:-1])
    labels = tensors[1] if registry.built_in()[op].labels else None
    ignored = ignore_index if labels is not None and labels.dim() < first.dim() else None
    types = first.dtype, torch.float32, None if labels is None else labels.dtype
    request = Request(op, tuple(attributes.items()), shape[-1], *types, ignored)
    if torch.bfloat16 in types and not _serves(target, request):
        widened = [tensor.float() if tensor.dtype == torch.bfloat16 else tensor for tensor in tensors]
        results = run(op, backend, widened, ignore_index, **attributes)
        return [result.to(first.dtype) if result.shape == shape else result for result in results]

    signature, padding = _signature(request), 0 if target.any_rows or not rows else max(0, _FEWEST_ROWS - rows)
    inputs = [
        _by_rows(tensor.detach(), declared.extent, rows, padding)
        for tensor, declared in zip(tensors, signature.inputs, strict=True)
    ]
    outputs = [
        _new_output(first, (rows + padding, *declared.shape[1:]), getattr(torch, declared.dtype))
        for declared in signature.outputs
    ]
    for piece in [] if not rows else [range(rows)] if target.any_rows else pieces(rows + padding):
        kernel = load(request, len(piece), backend, card)
        parts = [
            tensor if declared.extent == Extent.CLASSES else tensor[piece.start : piece.stop]
            for tensor, declared in zip(inputs + outputs, signature.tensors, strict=True)
        ]
        if first.is_cpu:
            kernel.launcher.call(len(piece), list(map(_as_array, parts)), torch.get_num_threads())
        else:
            npu.launch(kernel, parts)
    # Detached, since the result of a registered op may not be a view.
    return [output[:rows].view(shape if output.dim() == 2 else shape[:-1]).detach() for output in outputs]


@cache
def _signature(request: Request) -> Signature:
    return request.workload(1).signature


@cache
def _serves(target: Target, request: Request) -> bool:
    try:
        target.require_support(request.workload(_FEWEST_ROWS))
    except InputError:
        return False
    return True


def _by_rows(tensor: Tensor, extent: Extent | None, rows: int, padding: int) -> Tensor:
    """Return the tensor as a kernel reads it: dense, with one axis of rows. Usually that is a view."""
    tensor = (tensor if tensor.is_cpu else npu.in_plain_format(tensor)).resolve_neg().contiguous()
    if extent == Extent.CLASSES:
        return tensor
    tensor = tensor.view((rows, tensor.shape[-1]) if extent == Extent.FULL else (rows,))
    return torch.cat([tensor, tensor.new_zeros(padding, *tensor.shape[1:])]) if padding else tensor


def _new_output(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return empty(shape, dtype) if like.is_cpu else like.new_empty(shape, dtype=dtype)


def _as_array(tensor: Tensor) -> np.ndarray:
    return tensor.view(torch.int16).numpy().view("bfloat16") if tensor.dtype == torch.bfloat16 else tensor.numpy()
