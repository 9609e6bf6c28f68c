"""Run any op on tensors, on any backend. Kernels are loaded on first use, and kept."""

import ctypes
import math
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from veritune import targets
from veritune.checking.domain import Domain
from veritune.errors import InputError
from veritune.exports import npu
from veritune.kernels import loader
from veritune.kernels.kernel import Kernel
from veritune.lang.operations import Extent
from veritune.store.results import Results
from veritune.support.allocator import new_output
from veritune.targets.ascend.base import AscendTarget
from veritune.targets.ascend.card.launcher import CardLauncher
from veritune.targets.ascend.sharing import SMALLEST_PLANE
from veritune.targets.base import Target
from veritune.targets.cpu.launcher import CpuLauncher
from veritune.targets.cpu.planes import CpuPlanes, is_worth_streaming
from veritune.torch.loss import row_shape
from veritune.torch.path import NoKernelError
from veritune.workloads import registry
from veritune.workloads.workload import Workload

_MOST_LOADED = 256  # kernels in memory
_COMPILED_IN = {"gamma": (0, 1, 1.5, 2, 3), "alpha": (0.25,)}
_loaded: dict[tuple[object, ...], Kernel] = {}
_loading = threading.Lock()
_results: str | os.PathLike[str] | None = None


class Backend(NamedTuple):
    name: str = "cpu"
    chip: str | None = None


class Request(NamedTuple):
    """A workload less its row count, in a form that is quick to look up. `ignore_index` is None for dense labels."""

    op: str
    attributes: tuple[tuple[str, float], ...]
    classes: int
    dtype: torch.dtype
    row_dtype: torch.dtype
    label_dtype: torch.dtype | None
    ignore_index: int | None
    in_place: bool
    planar: bool = False  # for Ascend; on the CPU, planes are a target of their own

    def workload(self, rows: int) -> Workload:
        options = {"dtype": self.dtype, "row_dtype": self.row_dtype, **dict(self.attributes)}
        if self.label_dtype is not None:
            labels = "dense" if self.ignore_index is None else "index"
            options |= {"labels": labels, "label_dtype": self.label_dtype, "ignore_index": self.ignore_index}
        workload = Workload.create(self.op, shape=(max(1, rows), max(1, self.classes)), **options)
        return replace(workload, in_place=self.in_place, planar=self.planar)


def use_results(folder: str | os.PathLike[str] | None) -> None:
    """Take tuned configs from `folder` from now on. None is $VERITUNE_RESULTS, or ./results."""
    global _results
    _results = folder
    _loaded.clear()


@cache
def target_of(backend: Backend, card: int | None = None, planes: bool = False, streams: bool = False) -> Target:
    target = targets.select(backend.name, () if card is None else [card], chip=backend.chip)
    return replace(CpuPlanes.locate(), streams=streams) if planes and target.on_host_cores else target


def run(
    op: str,
    inputs: Sequence[Tensor | float],
    backend: Backend,
    attributes: Mapping[str, float] = {},
    *,
    ignore_index: int = -100,
    class_axis: int | None = -1,
    row_dtype: torch.dtype = torch.float32,
    summed: int = 0,
    out: Tensor | None = None,
) -> list[Tensor]:
    """Return the op's results. The caller has checked the class ids, and the first input is a full one.

    A float32 input with a value per row may be one number, or a 0-d tensor. `summed` has a bit for each per-row
    result of which only the sum is wanted. `out` is contiguous memory that the last result may take. It may be
    the first input, which a CPU kernel then overwrites. With no element at all, the results are zeros.
    """
    varying = {name: value for name, value in attributes.items() if _is_input(op, name, value)}
    fixed = {name: value for name, value in attributes.items() if name not in varying}
    op, inputs = "+".join([op, *varying]), [*inputs, *varying.values()]
    first = cast(Tensor, inputs[0])
    if not first.is_cpu and (first.device.type, backend.name) != ("npu", "ascend"):
        raise InputError(f'the tensors must be on the CPU, or on an npu with backend="ascend", not on {first.device}')
    card = None if first.is_cpu else first.device.index
    plane = math.prod(first.shape[2:]) if class_axis == 1 else 0
    target = target_of(backend, card, class_axis == 1, class_axis == 1 and is_worth_streaming(first.nbytes, plane))
    labels = None if (at := _place_of_labels(op)) is None else cast(Tensor, inputs[at])
    request = Request(
        op,
        tuple(fixed.items()),
        1 if class_axis is None else first.shape[class_axis],
        first.dtype,
        row_dtype,
        None if labels is None else labels.dtype,
        ignore_index if labels is not None and labels.dim() < first.dim() else None,
        out is first and target.on_host_cores,
    )
    out = None if out is first and not request.in_place else out

    # Fit the request to the chip, which may lack bfloat16, or need the classes moved last.
    asked = request
    if torch.bfloat16 in request and torch.bfloat16 not in float_types(backend, card):
        request = Request._make(torch.float32 if field is torch.bfloat16 else field for field in request)
    if class_axis == 1 and not target.on_host_cores:
        planar = request._replace(planar=True)
        if plane < SMALLEST_PLANE or not _serves(planar, target):
            moved = [_move_classes(value, first, 1, -1) if isinstance(value, Tensor) else value for value in inputs]
            results = run(op, moved, backend, fixed, ignore_index=ignore_index, row_dtype=row_dtype, summed=summed)
            results = [_move_classes(result, first, -1, 1).contiguous() for result in results]
            return results if out is None else [*results[:-1], out.copy_(results[-1])]
        request = planar

    # Lay out the inputs, and find memory for the results.
    input_types, output_types = _types(request)
    shapes = {
        Extent.FULL: tuple(first.shape),
        Extent.ROWS: row_shape(first, class_axis),
        Extent.CLASSES: (request.classes,),
    }
    rows = math.prod(shapes[Extent.ROWS])
    given = [_as_kernel_input(x, *kind, shapes, first) for x, kind in zip(inputs, input_types, strict=True)]
    outputs = []
    for number, (extent, dtype) in enumerate(output_types):
        if summed >> number & 1 and target.on_host_cores:
            outputs.append(empty(first, (), torch.float64))
            continue
        reuses = out is not None and number == len(output_types) - 1 and out.dtype == dtype
        outputs.append(cast(Tensor, out) if reuses else empty(first, shapes[extent], dtype))

    # Launch, and give the results the shapes and types that were asked for.
    if not first.numel():
        outputs = [output.zero_() for output in outputs]
    elif target.on_host_cores:
        _launch_on_cpu(_load(request, rows, target), rows, plane, given, outputs, summed)
    else:
        _launch_on_ascend(_load(request, rows, target, card), rows, plane, given, outputs)
        if target.saturates and not first.is_cpu:
            npu.flag_saturation(outputs)
    if summed and not target.on_host_cores:
        outputs = [output.sum() if summed >> number & 1 else output for number, output in enumerate(outputs)]
    if request.dtype != asked.dtype or request.row_dtype != asked.row_dtype:
        wanted = [dtype for _, dtype in _types(asked)[1]]
        outputs = [output.to(dtype) for output, dtype in zip(outputs, wanted, strict=True)]
    return outputs


@lru_cache(maxsize=_MOST_LOADED)
def _is_input(op: str, name: str, value: float) -> bool:
    """The usual values of an attribute are compiled in, and all others share a kernel that takes an input.

    That spares a schedule its builds. The choice rests on the value alone, so that no result depends on earlier calls.
    """
    span = registry.find(op).attributes[name].run_time
    return span is not None and span[0] <= value <= span[1] and value not in _COMPILED_IN.get(name, ())


def float_types(backend: Backend, card: int | None = None) -> tuple[torch.dtype, ...]:
    """Return the types that the backend's kernels read and write."""
    target = target_of(backend, card)
    has_bfloat16 = not isinstance(target, AscendTarget) or target.chip.has("vconv_bf162f32")
    return (torch.float32, torch.float16, torch.bfloat16) if has_bfloat16 else (torch.float32, torch.float16)


def empty(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A tensor on the device of `like`. On the CPU it is from our allocator, whose pages are used again."""
    if not like.is_cpu or not shape:
        return like.new_empty(shape, dtype=dtype)
    if dtype == torch.float32:
        return torch.from_numpy(new_output(shape, "float32"))
    return torch.from_numpy(new_output(shape, "float16")).view(dtype)


def _move_classes(tensor: Tensor, first: Tensor, source: int, destination: int) -> Tensor:
    return tensor.movedim(source, destination) if tensor.dim() == first.dim() else tensor


def _as_kernel_input(value: Any, extent: Extent, dtype: torch.dtype, shapes: Any, first: Tensor) -> Tensor | float:
    """Return an input as a kernel reads it, which is usually the tensor itself. Refuse one that it would overrun."""
    if not isinstance(value, Tensor):
        return value
    if value.numel() != math.prod(shapes[extent]) and (value.dim() or extent != Extent.ROWS):
        raise InputError(f"a kernel needs a tensor of shape {shapes[extent]}, not {tuple(value.shape)}")
    if value.device != first.device:
        raise InputError(f"the tensors must be on one device, not on {first.device} and {value.device}")
    return (value if value.dtype == dtype else value.to(dtype)).resolve_neg().contiguous()


def _launch_on_cpu(
    kernel: Kernel, rows: int, plane: int, inputs: list[Tensor | float], outputs: list[Tensor], summed: int
) -> None:
    """Launch through the driver, which itself repeats a single value for all rows, and sums results."""
    held = [value if isinstance(value, Tensor) else ctypes.c_float(value) for value in (*inputs, *outputs)]
    addresses = [value.data_ptr() if isinstance(value, Tensor) else ctypes.addressof(value) for value in held]
    is_single = [not isinstance(value, Tensor) or (value.dim() == 0 and rows > 1) for value in inputs]
    repeated = sum(single << number for number, single in enumerate(is_single))
    threads, summed_array = torch.get_num_threads(), summed << len(inputs)
    cast(CpuLauncher, kernel.launcher).launch(rows, addresses, threads, plane, repeated, summed_array)


def _launch_on_ascend(kernel: Kernel, rows: int, plane: int, given: list[Any], outputs: list[Tensor]) -> None:
    """CPU tensors go through the launcher, and `torch_npu` tensors are used where they lie."""
    first, launcher, inputs = given[0], cast(CardLauncher, kernel.launcher), []
    for x, declared in zip(given, kernel.workload.signature.inputs, strict=True):  # repeat a single value for each row
        x = x.detach() if isinstance(x, Tensor) else first.new_full((rows,), x, dtype=torch.float32)
        inputs.append(x.expand(rows).contiguous() if x.dim() == 0 and declared.extent == Extent.ROWS else x)
    if first.is_cpu:
        _check_domain(kernel, inputs, rows, plane)
        launcher.call(rows, [_as_array(tensor) for tensor in (*inputs, *outputs)], plane=plane)
        return
    sizes = launcher.plan_for(rows, plane).extra_buffers.values() if launcher.plan.extra_buffers else ()
    temporaries = [first.new_empty(size, dtype=torch.float32) for size in sizes]
    npu.on_current_stream(partial(launcher.launch_on, rows=rows, plane=plane), inputs, [*outputs, *temporaries])


def _check_domain(kernel: Kernel, inputs: Sequence[Tensor], rows: int, plane: int) -> None:
    """Refuse a NaN or an infinity that the chip lacks, since it would turn one into a loss that looks right."""
    if kernel.domain == Domain.ANY:
        return
    arrays = []
    for x, declared in zip(inputs, kernel.workload.signature.inputs, strict=True):
        table = (x.movedim(1, -1) if plane else x).reshape(rows, -1) if declared.extent == Extent.FULL else x.flatten()
        arrays.append(_as_array(table.contiguous()))
    if kernel.domain.excludes(kernel.workload.with_rows(rows), arrays):
        raise NoKernelError(f"an input lies outside the kernel's domain, which is {kernel.domain.words}")


def _as_array(tensor: Tensor) -> np.ndarray:
    return tensor.view(torch.int16).numpy().view("bfloat16") if tensor.dtype == torch.bfloat16 else tensor.numpy()


def _load(request: Request, rows: int, target: Target, card: int | None = None) -> Kernel:
    """Return the verified kernel, which serves any number of rows."""
    key = request, target, card
    if kernel := _loaded.get(key):
        return kernel
    workload = request.workload(rows)

    def announce() -> None:
        print(f"veritune: building and verifying a kernel, once, for {workload} on {target.name}", file=sys.stderr)

    with _loading:
        kernel = _loaded[key] = _loaded.get(key) or loader.load(
            workload, target, Results(_results), any_rows=True, quiet=True, on_first_build=announce
        )
        if len(_loaded) > _MOST_LOADED:
            del _loaded[next(iter(_loaded))]
    return kernel


@cache
def _place_of_labels(op: str) -> int | None:
    found = registry.find(op)
    return None if found.labels is None else list(found.arguments).index(found.labels)


@lru_cache(maxsize=_MOST_LOADED)
def _types(request: Request) -> tuple[list[tuple[Extent, torch.dtype]], ...]:
    """The extent and type of each input, and of each result."""
    signature = request.workload(1).signature
    return tuple(
        [(cast(Extent, tensor.extent), getattr(torch, tensor.dtype)) for tensor in tensors]
        for tensors in (signature.inputs, signature.outputs)
    )


@lru_cache(maxsize=_MOST_LOADED)
def _serves(request: Request, target: Target) -> bool:
    try:
        workload = replace(request.workload(SMALLEST_PLANE), any_rows=True)
        target.require_support(workload)
        target.space(workload)
    except InputError:
        return False
    return True
