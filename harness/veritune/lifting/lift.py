"""Make a workload whose AKG function is lifted. The function runs in a job, and its graph comes back as data."""

import ast
import inspect
import math
import os
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

from veritune.errors import InputError
from veritune.lang.autodiff import repeated, resolve_gradients
from veritune.lang.functions import row_sum, weighted
from veritune.lang.graph import Value, leaf, node, rewrite, topological_order
from veritune.lang.idioms import recognised
from veritune.lang.operations import Extent
from veritune.lifting import limits
from veritune.lifting.positions import IndexGrid
from veritune.lifting.reader import Reader, Unliftable, shape_of
from veritune.lifting.watch import Watch
from veritune.support import parsing
from veritune.targets.ascend.akg.polyhedral import Graph
from veritune.targets.ascend.akg.users import function
from veritune.targets.ascend.chips import chip
from veritune.workloads import registry
from veritune.workloads.akg_op import AkgOp
from veritune.workloads.lifted import Header, Lifted
from veritune.workloads.op import BaseOp, Signature, Source, Tensor
from veritune.workloads.workload import Workload

_DEEPEST_CALL = 100_000  # the reader follows a chain of tensors by calls, which Python keeps on the heap


def workload_for(op: "str | os.PathLike[str] | BaseOp", lift: object = None, **options: Any) -> Workload:
    """As `Workload.create`, with the further option `lift`."""
    workload = Workload.create(op, **options)
    return lifted(workload) if lift is not None and parsing.boolean(lift, "lift") else workload


def lifted(workload: Workload) -> Workload:
    if workload.source != Source.AKG_FUNCTION:
        raise InputError(f"--lift is for an AKG function, and this kernel comes from {workload.source.value}")
    try:
        return replace(workload, lifted=function.ask(_read, workload, chip.find(chip.DEFAULT)))
    except Unliftable as refusal:
        raise type(refusal)(f"cannot lift {workload.op.name}: {refusal}") from None


def _read(workload: Workload) -> Lifted:
    """Inside a job that has loaded AKG."""
    sys.setrecursionlimit(_DEEPEST_CALL)
    watch = Watch({str(file) for file in workload.op.sources})
    op, signature = registry.with_akg(workload.op), workload.signature
    built = function.call(workload, op)
    grid = IndexGrid(workload.rows, workload.classes)
    reader = Reader(grid, list(zip(built.inputs, signature.inputs, strict=True)), watch)
    found = [reader.result(output, own.extent) for output, own in zip(built.outputs, signature.outputs, strict=True)]

    unread = {tensor.name: [*grid.extents_of_size(math.prod(tensor.shape)), None][0] for tensor in signature.inputs}
    extents = unread | reader.extents
    inputs = tuple(replace(tensor, extent=extents[tensor.name]) for tensor in signature.inputs)
    outputs = tuple(replace(tensor, extent=own) for tensor, (_, own) in zip(signature.outputs, found, strict=True))
    results = [value if Extent.ROWS not in extent else reader.spread(value, extent) for value, extent in found]
    results = _without_strays(results, inputs)
    class_ids = op.labels if workload.labels == "index" else reader.class_ids
    limits.require(Signature(inputs, outputs), results, class_ids)
    results = recognised(results)
    if (labels := _labels(workload, class_ids, results)) is not None:
        results = rewrite(results, lambda value: _as_weighted(value, labels))
    origins = tuple((value, value.origin) for value in topological_order(results))
    header = _header(op, workload, built)
    return Lifted(workload.shape, Signature(inputs, outputs), class_ids, header, origins, tuple(results))


def _without_strays(results: list[Value], inputs: tuple[Tensor, ...]) -> list[Value]:
    """A placeholder that the function made for itself must drop out of the derivatives."""

    def strays(roots: list[Value]) -> list[Value]:
        names = [tensor.name for tensor in inputs]
        return [value for value in topological_order(roots) if value.op == "input" and value.detail not in names]

    if not strays(results):
        return results
    results = resolve_gradients(results)
    wide = [leaf("input", tensor.name, Extent.FULL) for tensor in inputs if tensor.extent == Extent.FULL]

    def with_another_shape(value: Value) -> Value | None:
        """A derivative that is the same everywhere borrows its shape from the argument."""
        is_borrowed = value.op == "where" and value.args[1] is value.args[2] and value.extent == Extent.FULL
        return repeated(value.args[1], wide[0]) if is_borrowed and wide else None

    results = rewrite(results, with_another_shape)
    if left := strays(results):
        raise Unliftable(f"the tensor {left[0].detail} is a placeholder that is not among the op's inputs")
    return results


def _labels(workload: Workload, class_ids: str | None, results: list[Value]) -> Value | None:
    if class_ids is None:
        return leaf("input", workload.op.labels, Extent.FULL) if workload.op.labels else None
    ids = leaf("input", class_ids, Extent.ROWS)
    if any(ids in value.args and value.op != "one_hot" for value in topological_order(results)):
        raise Unliftable(f"the class ids {class_ids} are computed with: they may index a row, or be compared with ==")
    return node("one_hot", ids, detail=float(workload.classes))


def _as_weighted(value: Value, labels: Value) -> Value | None:
    """Turn a product with the labels into `weighted`, which the rules that save most work match on."""
    if value.op == "sum" and value.args[0].op == "neg":
        return -row_sum(value.args[0].args[0])
    for factor, other in (value.args, value.args[::-1]) if value.op == "mul" else ():
        if factor is labels:
            return weighted(labels, other)
        if factor.op == "weighted" and factor.args[0] is labels:
            return weighted(labels, factor.args[1] * other)
    return None


def _header(op: AkgOp, workload: Workload, built: Graph) -> Header:
    """Parameters after the tensors are kept if their values can be written down."""
    parameters = inspect.signature(op.compute).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    tensors = [tensor.name for tensor in workload.signature.inputs]
    positional = [each.name for each in named if each.kind != each.KEYWORD_ONLY][: len(tensors)]
    others = []
    for each in named[len(positional) :]:
        value = repr(workload.op_attributes.get(each.name, each.default))
        with suppress(ValueError, SyntaxError):
            ast.literal_eval(value)
            default = None if each.default is each.empty else repr(ast.literal_eval(repr(each.default)))
            others.append((each.name, value, default))
    name = getattr(op.compute, "__name__", "")
    own_name = name if name.isidentifier() else workload.op.name.rpartition(".")[2]
    shapes = tuple(tuple(shape_of(output)) for output in built.outputs)
    return Header(own_name, (*positional, *tensors[len(positional) :]), tuple(others), shapes, "binds" in built.attrs)
