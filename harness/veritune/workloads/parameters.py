"""All that a workload says besides its op, which is all that an op needs to know of it."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Parameters:
    shape: tuple[int, ...]
    dtype: str
    row_dtype: str
    label_dtype: str | None
    labels: str | None
    ignore_index: int | None
    attributes: tuple[tuple[str, float], ...]

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def classes(self) -> int:
        return self.shape[-1]

    @property
    def op_attributes(self) -> dict[str, float]:
        return dict(self.attributes)
