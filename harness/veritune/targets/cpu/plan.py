"""What the driver must know of a compiled CPU kernel. driver.cc explains the fields."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CpuPlan:
    block_rows: int
    scratch_bytes: int
    sum_floats: int = 0
    sum_lanes: int = 1
