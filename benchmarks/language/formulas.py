"""What the search over formulas gains: the best verified form against the written one, under the same few configs."""

import argparse
import statistics
from pathlib import Path
from typing import Any

from benchmarks.common import ROOT, shape_text, table_header, table_row
from benchmarks.language import gradient_ops
from veritune import targets
from veritune.checking.suite import Suite
from veritune.lang.formula import is_written
from veritune.measure.evaluator import Evaluator
from veritune.tuning import formulas
from veritune.workers.job import Failure
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_SIGMOID = {"shape": (4096, 80)}
_CPU = {"target": "cpu", "dtype": "float32"}
Case = tuple[str, dict[str, Any]]
SETS: dict[str, list[Case]] = {
    "ascend": [
        ("sigmoid_focal_grad", _SIGMOID),
        ("sigmoid_focal_grad", {**_SIGMOID, "labels": "onehot"}),
        ("sigmoid_focal_ad", _SIGMOID),
        ("focalloss_grad", {}),
        ("focalloss_ad", {}),
        (f"{ROOT}/examples/activations.py:gelu", {"shape": (1024, 1024), "chip": "910B2"}),
        (f"{ROOT}/examples/activations.py:swiglu_grad", {"shape": (1024, 1024), "chip": "910B2"}),
    ],
    "unseen": [(f"{gradient_ops.__file__}:{name}", _SIGMOID) for name in gradient_ops.NAMES]
    + [(f"{ROOT}/examples/activations.py:gelu_grad", _SIGMOID), (f"{ROOT}/examples/poly_loss.py:poly_grad", {})],
    "cpu": [("focalloss_grad", _CPU), ("focalloss_ad", _CPU), ("sigmoid_focal_grad", _SIGMOID | _CPU)],
}


def times(op: str, options: dict[str, Any]) -> tuple[Workload, float | None, float | None]:
    """Return the best time of the written form and of any form, or None where none verifies."""
    options = dict(options)
    target = targets.select(options.pop("target", "ascend-sim"), chip=options.pop("chip", None))
    workload = Workload.create(op, **options)
    space, evaluator = target.space(workload), Evaluator(target, Suite(workload, 0), Workers())
    default = space.defaults[0]
    forms = ["written", *formulas.find(evaluator, default, target.default_trials, print)]
    variants = [{"fuse": "vaxpy"}, {"fuse": "all"}] if "fuse" in default else [{}]
    configs = [space.adapt(default | variant | {"formula": form}) for form in forms for variant in variants]
    outcomes = [each for each in evaluator.workers.map(evaluator.examine, filter(None, configs)) if each.passed]
    outcomes = [each for each in outcomes if evaluator.examine(each.trial.config, seed=1).passed]
    found = [outcome.trial.time_us or 0.0 for outcome in outcomes]
    if target.time_kind == "measured":
        timings = evaluator.time_in_turns(outcomes, seconds=3)
        assert not isinstance(timings, Failure), timings
        found = [timing.median_us for timing in timings]
    written = [time for time, each in zip(found, outcomes, strict=True) if is_written(each.trial.config)]
    return workload, min(written, default=None), min(found, default=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    table_header("Op", "Shape", "Options", "Written, us", "Best form, us", "Gain")
    gains = []
    for op, options in SETS[parser.parse_args().set]:
        workload, written, best = times(op, options)
        gains += [written / best] if written and best else []
        table_row(
            f"`{Path(op).name.rpartition(':')[2]}`",
            shape_text(workload.shape),
            ", ".join(str(value) for name, value in options.items() if name != "shape"),
            *(f"{time:.1f}" if time else "does not verify" for time in (written, best)),
            f"{written / best:.2f}x" if written and best else "",
        )
    print(f"\nGeometric mean: {statistics.geometric_mean(gains):.2f}x")


if __name__ == "__main__":
    main()
