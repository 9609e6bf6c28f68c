"""What the driver must know of a compiled CPU kernel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CpuPlan:
    block_rows: int
    scratch_bytes: int
