"""The graphs and tensors that a function can be read into, but that no lowering takes."""

from collections.abc import Sequence

from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import Extent
from veritune.lang.passes import OVER_ROWS, SPLITTERS, couples_rows
from veritune.lifting.reader import Unliftable
from veritune.workloads.dtypes import DTYPES, FLOATS
from veritune.workloads.op import Signature

_BYTES = ("bool", "int8", "uint8")
_ALONG_A_ROW = ("sum", "max", "pick", "class_numbers", "gradient", *OVER_ROWS)


def require(signature: Signature, results: Sequence[Value], class_ids: str | None) -> None:
    values = topological_order(results)
    for tensor in signature.inputs:
        if tensor.extent is None:
            raise Unliftable(f"the input {tensor.name} of shape {list(tensor.shape)} is not made of rows and classes")
        if tensor.dtype not in (*DTYPES, *_BYTES):
            raise Unliftable(f"the input {tensor.name} is {tensor.dtype}, which no lifted kernel reads")
        if not tensor.extent and (couples_rows(results) or any(value.op in SPLITTERS for value in values)):
            raise Unliftable(f"the input {tensor.name} is a single number, which a sum that is computed with rules out")
    if not any(tensor.extent == Extent.FULL for tensor in signature.inputs):
        raise Unliftable("no input has a value for each element, and a kernel needs one")

    whole_numbers = [
        each.name for each in signature.inputs if each.dtype in ("int32", "int64") and each.name != class_ids
    ]
    for tensor, value in zip(signature.outputs, results, strict=True):
        name, has_rows = f"the result {tensor.name}", Extent.ROWS in value.extent
        if tensor.dtype not in ((*FLOATS, "int32", "bool") if has_rows else FLOATS):
            raise Unliftable(f"{name} is {tensor.dtype}, which no lifted kernel writes")
        if tensor.dtype not in FLOATS and whole_numbers:
            raise Unliftable(f"{name} must be exact, and a kernel holds the integers of {whole_numbers[0]} in float32")
        if not has_rows and (
            value.extent != tensor.extent or not any(x.op in OVER_ROWS for x in topological_order([value]))
        ):
            raise Unliftable(f"{name} has no rows, but is no sum over them")

    is_elementwise = all(tensor.extent in (Extent.FULL, Extent.SCALAR) for tensor in signature.tensors)
    is_elementwise = is_elementwise and not any(value.op in _ALONG_A_ROW for value in values)
    for tensor in signature.tensors:
        if tensor.dtype in _BYTES and not (is_elementwise and tensor.extent and tensor.nbytes >= 64):
            raise Unliftable(f"{tensor.name} is {tensor.dtype}, which takes an elementwise op of 64 elements or more")
