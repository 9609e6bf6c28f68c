"""Set our estimated `total_us` against each time that Huawei measured for CANN on a 910B2.

Like CANN's, each of our kernels takes any number of rows. It is verified on a small batch, and tuned there if its
default misses the goal and is not bound by the memory. That very kernel is then simulated at the case's own size.
Records are kept for the next run.

Where CANN's source is public, the last table compares the two under one model. It also leaves out the start that the
model charges an Ascend C project and not our CCE, since no measurement shows that ours would escape it.
"""

import argparse
import math
import statistics
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import cast

from benchmarks.ascend import cann_times
from benchmarks.ascend.cann_times import Case
from benchmarks.ascend.estimates import build, estimate
from benchmarks.common import ROOT, shape_text, table_header, table_row
from benchmarks.simulator import library_times
from veritune import targets
from veritune.errors import InputError
from veritune.kernels import loader
from veritune.search.space import Config
from veritune.store.results import Results
from veritune.support.files import cache_folder
from veritune.tuning import tuner
from veritune.tuning.run import Watcher
from veritune.tuning.settings import read_settings
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

OWN, EXAMPLES = Path(__file__).with_name("cann_ops.py"), ROOT / "examples"
WITH_REDUCTIONS = ("softmax", "cross_entropy_loss", "rms_norm")
GOALS = {True: 0.6, False: 1.1}  # of CANN's time, by whether the op is one of those
TUNED_ELEMENTS, ELEMENTWISE_CLASSES = 2**19, 128


def workload_of(case: Case) -> tuple[Workload, int]:
    """The case as a workload of ours, and the size of an image if its classes are not on the last axis."""
    given, shape, plane = case.attributes, list(case.shape), 0
    options: dict[str, object] = {}
    match case.op:
        case "gelu":
            op = f"{OWN}:gelu_tanh" if given["approximate"] == "tanh" else f"{EXAMPLES}/activations.py:gelu"
        case "swi_glu":  # ours takes the two halves as two tensors
            op, shape[given["dim"]] = f"{EXAMPLES}/activations.py:swiglu", shape[given["dim"]] // 2
        case "rms_norm":
            op, options = f"{EXAMPLES}/rms_norm.py:rms_norm", given
        case "apply_adam_w":
            op, options = f"{OWN}:adam_w", {name: value for name, value in given.items() if name != "maximize"}
        case "cross_entropy_loss":
            op = "softmax_xent"
            options = {"labels": "index", "label_dtype": "int64", "ignore_index": given["ignore_index"]}
        case "softmax" if (axis := given["dim"] % len(shape)) < len(shape) - 1:
            op, plane = f"{OWN}:softmax", math.prod(shape[axis + 1 :])
            shape.append(shape.pop(axis))
        case _:
            op = f"{OWN}:{case.op}"
    workload = Workload.create(op, shape=shape, dtype=case.dtype, any_rows=True, **options)
    return replace(workload, planar=plane > 0), plane


class Race:
    def __init__(self, results: Path, trials: int) -> None:
        self.target, self.results, self.trials = targets.select("ascend-sim", chip="910B2"), Results(results), trials
        self.default, self.tuned = cache(self._default), cache(self._tuned)

    def total_us(self, case: Case) -> tuple[float, float]:
        """With the default config, and with the better of that and the tuned one."""
        workload, plane = workload_of(case)
        try:
            self.target.space(workload)
        except InputError:
            assert plane  # it has too many classes to read them where they lie
            return math.inf, math.inf
        classes = workload.classes if case.op in WITH_REDUCTIONS else ELEMENTWISE_CLASSES
        small = replace(workload, shape=(max(48, TUNED_ELEMENTS // classes), classes))

        def simulated(config: Config) -> tuple[float, bool]:
            built = build(self.target, workload, config)
            assert classes == workload.classes or built.identity == build(self.target, small, config).identity
            found = dict(estimate(self.target, workload, config, built, plane))
            return cast(float, found["total_us"]) + self._mean_us(case), found["bottleneck"] == "memory"

        untuned, waits_for_memory = simulated(self.default(small))
        if (
            plane
            or waits_for_memory
            or not self.trials
            or untuned <= GOALS[case.op in WITH_REDUCTIONS] * case.measured_us
        ):
            return untuned, untuned
        return untuned, min(untuned, simulated(self.tuned(small))[0])

    def _mean_us(self, case: Case) -> float:
        """A mean over the rows' losses is a second kernel, with a launch of its own."""
        if case.attributes.get("reduction") != "mean":
            return 0
        mean = Workload.create(f"{OWN}:mean", shape=case.shape[:1], dtype=case.dtype)
        config = self.default(mean)
        return estimate(self.target, mean, config, build(self.target, mean, config))["total_us"]

    def _default(self, small: Workload) -> Config:
        return loader.load(small, self.target, Results(cache_folder("no-results")), quiet=True).config

    def _tuned(self, small: Workload) -> Config:
        record = self.results.find(small, self.target)
        if record is None or record.why_not_comparable(self.target.timing_version):
            tuner.tune(small, self.target, self.results, read_settings(trials=self.trials), Workers(1), Watcher())
        return loader.load(small, self.target, self.results, quiet=True).config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="only these of cann-bench's ops")
    parser.add_argument("--trials", type=int, default=16, help="0 takes the defaults")
    parser.add_argument("--results", type=Path, default=cache_folder("against-cann"))
    given = parser.parse_args()
    race, ratios = Race(given.results, given.trials), dict[str, list[float]]()
    modelled = {(time.op, time.source): time for time in library_times.times()}
    same_model = dict[str, list[tuple[float, float]]]()
    table_header("Op", "Case", "Shape", "Type", "CANN, measured us", "Our default", "Ours, estimated us", "Ours / CANN")
    for case in cann_times.cases():
        if given.ops and case.op not in given.ops:
            continue
        untuned, ours = race.total_us(case)
        ratios.setdefault(case.op, []).append(ours / case.measured_us)
        if theirs := modelled.get((case.op, f"cann-bench {case.number}")):
            pair = ours / theirs.model_us, ours / (theirs.model_us - theirs.start_us)
            same_model.setdefault(case.op, []).append(pair)
        times = [f"{us:,.1f}" if us < math.inf else "no kernel" for us in (case.measured_us, untuned, ours)]
        table_row(case.op, case.number, shape_text(case.shape), case.dtype, *times, f"{ratios[case.op][-1]:.2f}")
    print()
    table_header("Op", "Cases", "Ours / CANN", "Median", "Slower than CANN", "Within the goal")
    for op, found in ratios.items():
        within = sum(ratio <= GOALS[op in WITH_REDUCTIONS] for ratio in found)
        span, slower = f"{min(found):.2f} to {max(found):.2f}", sum(ratio > 1 for ratio in found)
        table_row(op, len(found), span, f"{statistics.median(found):.2f}", slower, within)
    print()
    table_header("Op", "Cases", "Ours / CANN, both estimated", "Median", "Without their start", "Median")
    for op, pairs in same_model.items():
        columns = [(f"{min(c):.2f} to {max(c):.2f}", f"{statistics.median(c):.2f}") for c in zip(*pairs, strict=True)]
        table_row(op, len(pairs), *columns[0], *columns[1])


if __name__ == "__main__":
    main()
