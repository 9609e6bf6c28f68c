"""Score the cycle model on Huawei's own norms, SwiGLU and quantisation, whose source and times are both public.

`library_times.csv` has the measured times, and the `total_us` that version 4 of the model gave for the kernels of
github.com/hicann/ops-nn (e5c3fa9), with their own tiling and auto-sync setting. Their code may not be shipped, so after
a change of the model, run them again with `--ascendc`. The times are from github.com/hicann/cann-bench (d59d44c), and
the median of each shape's runs in the profiles of msopmodeling 1.0.9. Left out are those that cann-bench caps, and
SwiGLU on any axis but the last, where a second kernel runs.

The cases were split before the fit: cann-bench's odd ones, and every second profile by size, are marked `fit`.
The fused cross entropy of ops-nn is `unmeasured`: cann-bench timed three or four other kernels in its place.

The three quantising ops are `fresh`: no case of theirs was fitted. They ran with the parts for int4, float8 and other
chips taken out. Left out are nine profiles whose blockDim this source's tiling does not give, since they timed another
version. Any case of over 10^8 elements may be extrapolated from two blocks.
"""

import csv
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import table_header, table_row

SMALL_ELEMENTS = 2**20


@dataclass(frozen=True)
class LibraryTime:
    """`start_us` is the part of `model_us` before the kernel's first instruction."""

    op: str
    source: str
    use: str
    elements: int
    measured_us: float
    model_us: float
    start_us: float


def times() -> list[LibraryTime]:
    with Path(__file__).with_suffix(".csv").open(newline="") as file:
        return [
            LibraryTime(
                row["op"],
                row["source"],
                row["use"],
                math.prod(map(int, row["shape"].split("x"))),
                float(row["measured_us"] or "nan"),
                float(row["model_us"]),
                float(row["start_us"]),
            )
            for row in csv.DictReader(file)
        ]


def main() -> None:
    ratios = defaultdict(list)
    for time in times():
        if time.use == "unmeasured":
            continue
        kind = "elementwise" if time.op in ("swi_glu", "ascend_quant_v2") else "reductions"
        size = "small" if time.elements < SMALL_ELEMENTS else "large"
        for key in ((time.use, kind, size), (time.use, kind, "all"), (time.use, "all", "all")):
            ratios[key].append(time.model_us / time.measured_us)
    table_header("Use", "Kind", "Shapes", "Cases", "Model / measured", "Median error", "Within 25%")
    for key, found in sorted(ratios.items()):
        errors = [abs(ratio - 1) for ratio in found]
        span, within = f"{min(found):.2f} to {max(found):.2f}", sum(error <= 0.25 for error in errors)
        table_row(*key, len(found), span, f"{statistics.median(errors):.0%}", within)


if __name__ == "__main__":
    main()
