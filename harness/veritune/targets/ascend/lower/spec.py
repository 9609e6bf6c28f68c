"""What one kernel of a candidate must compute, before it has a layout."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import Extent
from veritune.targets.ascend.kernel.numbers import Number
from veritune.targets.ascend.kernel.records import Address
from veritune.workloads.op import Tensor


@dataclass(frozen=True)
class KernelSpec:
    """`results` are stored as the `outputs` of the same names. Of `partials`, each block stores its own part.

    A partial is a `column_sum`, or a row reduction whose row is split between blocks.
    """

    rows: Number
    classes: int
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    results: dict[str, Value]
    partials: dict[str, Value] = field(default_factory=dict)
    class_ids: str | None = None
    row_length: Number | None = None  # if `classes` is only its limit, as for the slices of any number of rows

    @cached_property
    def values(self) -> list[Value]:
        return topological_order((self.results | self.partials).values())

    @property
    def read(self) -> list[Tensor]:
        """The inputs that are really used."""
        names = {value.detail for value in self.values if value.op == "input"}
        return [tensor for tensor in self.inputs if tensor.name in names]

    @property
    def written(self) -> list[Tensor]:
        return [tensor for tensor in self.outputs if tensor.name in self.results]

    def leaves(self, extent: Extent) -> list[Value]:
        return [value for value in self.values if not value.args and value.extent == extent]

    def uses(self, value: Value) -> int:
        return sum(user.args.count(value) for user in self.values)

    def tensor(self, name: object) -> Tensor:
        return next(tensor for tensor in self.inputs + self.outputs if tensor.name == name)


def address(tensor: Tensor) -> Address:
    """The vector unit has no 64-bit integers, so class ids of that type are read as pairs of int32, low half first."""
    return Address(tensor.name, {"int64": "int32", "bool": "int8"}.get(tensor.dtype, tensor.dtype))


def words(tensor: Tensor) -> int:
    """How many elements of its address's type each of the tensor's own takes."""
    return 2 if tensor.dtype == "int64" else 1


def workspace(name: str, extent: Extent | None, *shape: int) -> Tensor:
    return Tensor(name, (math.prod(shape),), "float32", extent)
