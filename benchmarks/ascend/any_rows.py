"""Set one kernel for any number of rows against a kernel built for each count. Both are defaults, with the launch."""

import argparse
from typing import Any

from benchmarks.ascend.estimates import build, estimate
from benchmarks.common import ROOT, table_header, table_row
from veritune import targets
from veritune.workloads.workload import Workload

IDS = {"labels": "index", "label_dtype": "int64"}
CASES: list[tuple[str, int, dict[str, Any]]] = [
    ("focal_loss", 6, {}),
    ("focalloss_grad", 6, {}),
    ("focalloss_grad", 12, {"dtype": "float32"}),
    ("softmax_xent_grad", 21, IDS),
    ("sigmoid_focal_grad", 80, {}),
    ("sigmoid_focal_terms", 91, {}),
    ("softmax_xent_grad", 150, IDS),
    (f"{ROOT}/examples/rms_norm.py:rms_norm_grad", 768, {}),
    ("softmax_xent", 1000, IDS),
    ("softmax_xent_grad", 32000, IDS),
    ("softmax_xent", 151936, IDS),
]
ROWS = (1, 7, 48, 301, 5003, 69856)
MOST_ELEMENTS = 2**23


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="take only every n-th op")
    table_header("Op", "Classes", "Chip", *(f"{rows:,} rows" for rows in ROWS))
    ratios = []
    for chip in ("910", "910B2"):
        target = targets.select("ascend-sim", chip=chip)
        for op, classes, options in CASES[:: parser.parse_args().every]:
            flexible = Workload.create(op, shape=(None, classes), **options)
            config = target.space(flexible).defaults[0]
            built, cells = build(target, flexible, config), []
            for rows in ROWS:
                if rows * classes > MOST_ELEMENTS:
                    cells.append("")
                    continue
                fixed = Workload.create(op, shape=(rows, classes), **options)
                own = target.space(fixed).defaults[0]
                fixed_us = estimate(target, fixed, own, build(target, fixed, own))["total_us"]
                ratios.append(estimate(target, flexible.with_rows(rows), config, built)["total_us"] / fixed_us)
                cells.append(f"{ratios[-1]:.2f}")
            table_row(f"`{flexible.op.name}`", classes, chip, *cells)
    near = sum(ratio <= 1.2 for ratio in ratios)
    print(f"\nAny rows / fixed: {min(ratios):.2f} to {max(ratios):.2f}, and {near} of {len(ratios)} are at most 1.2")


if __name__ == "__main__":
    main()
