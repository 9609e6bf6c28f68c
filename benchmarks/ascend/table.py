"""Print the estimates of the committed Ascend records, and what tuning gained over our default.

veritune tune configs/ascend_goals.yaml && python -m benchmarks.ascend.table
"""

import argparse

from benchmarks.common import RESULTS, ROOT, shape_text, table_header, table_row
from veritune import targets
from veritune.nightly import shape_list
from veritune.store.results import Results
from veritune.support import formatting
from veritune.targets.ascend.lower.kernels import is_explicit

COUNTED = ("repeats", "dmas", "scalar_accesses")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", action="store_true", help="add raw counts, from the baseline's to ours")
    with_counts = parser.parse_args().counts
    more = ("Vector pipe busy", "Repeats", "DMAs", "Scalar accesses") if with_counts else ()
    table_header("Op", "Shape", "Type", "Chip", "Times the floor", "`total_us`", "Gain", "AKG's tiling", *more)
    for case in shape_list.read(ROOT / "configs" / "ascend_goals.yaml"):
        assert case.workload
        target = targets.select("ascend-sim", chip=case.chip)
        record = Results(RESULTS).find(case.workload, target)
        assert record and not record.why_not_comparable(target.timing_version), f"tune {case.title} first"
        stored = record.model_dump()
        tuned, baseline = stored["estimate"], stored["baseline_estimate"]
        if record.baseline_config and is_explicit(record.baseline_config):
            baseline = None  # the record has our own default in its place
        counts = [
            (f"{baseline['counts'][name]:,} to " if baseline else "") + f"{tuned['counts'][name]:,}" for name in COUNTED
        ]
        busy = f"{tuned['pipe_cycles']['V'] / tuned['cycles']:.0%}"
        table_row(
            *(f"`{case.workload.op.name}`", shape_text(case.workload.shape), case.workload.dtype),
            case.chip or "910",
            f"**{tuned['times_floor']:.1f}**",
            f"{record.latency_us:.1f}",
            formatting.ratio(record.gain),
            f"{record.baseline_latency_us:,.0f}" if baseline else "-",
            *([busy, *counts] if with_counts else []),
        )


if __name__ == "__main__":
    main()
