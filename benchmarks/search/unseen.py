"""What `tune` gains over the default on workloads that the Ascend space was not designed on, beside random search.

Each op gets a seeded shape, type and chip. They are tuned in order into one results folder, so each learns from those
before. Random search is given the default, the forms that `tune` found and only the explicit layouts, and its kernels
are not checked: all of that is in its favour. Times are `total_us`.
"""

import argparse
import itertools
import random
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, table_header, table_row
from benchmarks.search.unseen_job import simulate
from veritune import targets
from veritune.lang.formula import FORMULA
from veritune.search.space import describe
from veritune.store.results import Results
from veritune.targets.base import Target
from veritune.tuning import formulas
from veritune.tuning.run import Watcher
from veritune.tuning.settings import Settings
from veritune.tuning.tuner import tune
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

CLASSES, HIDDEN = (10, 19, 40, 100, 365, 1203, 5000), (384, 1280, 3072)
EXAMPLES, GRADIENTS = f"{ROOT}/examples", f"{ROOT}/benchmarks/language/gradient_ops.py"
OPS = {
    f"{EXAMPLES}/activations.py:swiglu_grad": HIDDEN,
    f"{EXAMPLES}/detection.py:giou_grad": (4,),
    "kl_div_ad": CLASSES,
    f"{EXAMPLES}/detection.py:varifocal_grad": CLASSES,
    f"{EXAMPLES}/distillation.py:distillation": CLASSES,
    f"{EXAMPLES}/rms_norm.py:rms_norm_grad": HIDDEN,
    "binary_xent_step": CLASSES,
    f"{EXAMPLES}/poly_loss.py:poly_grad": CLASSES,
    f"{EXAMPLES}/detection.py:distribution_focal_grad": (17,),
    f"{GRADIENTS}:mish": HIDDEN,
    "focal_alpha_ad": CLASSES,
    f"{EXAMPLES}/detection.py:giou_loss": (4,),
    f"{EXAMPLES}/dice.py:dice_grad": CLASSES,
    f"{EXAMPLES}/smoothed_xent.py:smoothed_xent": CLASSES,
    f"{EXAMPLES}/activations.py:gelu_grad": HIDDEN,
    "prob_xent_ad": CLASSES,
    f"{EXAMPLES}/detection.py:varifocal_loss": CLASSES,
    "smoothed_focal_step": CLASSES,
    f"{GRADIENTS}:quality_focal": CLASSES,
    "pointwise_kl_step": CLASSES,
}
LEAST_POWER, MOST_POWER = 17, 21  # of two: the elements of a workload
TIE = 1.01


def workloads(seed: int) -> Iterator[tuple[Workload, str]]:
    rng = random.Random(seed)
    for op, widths in OPS.items():
        classes, chip = rng.choice(widths), rng.choice(["910", "910B2"])
        rows = round(2 ** rng.uniform(LEAST_POWER, MOST_POWER) / classes)
        dtype = rng.choice(["float32", "float16" if chip == "910" else "bfloat16"])
        yield Workload.create(op, shape=(rows, classes), dtype=dtype), chip


def at_random(target: Target, workload: Workload, forms: list[str], count: int, workers: Workers) -> list[float]:
    """Return the time of each of `count` random configs that fit UB."""
    space = formulas.offering(target.space(workload), forms)
    drawn = space.without_requirement().sample(np.random.default_rng(0), 20 * count)
    fitting = (point for point in drawn if not space.is_costly(point) and space.meets_requirement(point))
    configs = [space.config(point) for point in itertools.islice(fitting, count)]
    preload = target.build_job(workload, space.defaults[0]).preload
    times = []
    jobs = [Job(simulate, (target, workload, config), 120, preload) for config in configs]
    for config, found in zip(configs, workers.map(workers.run, jobs), strict=True):
        assert found and not isinstance(found, Failure), (config, found)
        times.append(found)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--seed", 1), ("--first", 0), ("--cases", len(OPS)), ("--trials", 48), ("--random", 200)):
        parser.add_argument(name, type=int, default=default)
    args = parser.parse_args()
    table_header("Workload", "Chip", "Default", "Tuned", "Gain", "By the formula", f"Random, {args.random}", "Changed")
    workers, gains, leads = Workers(), [], []
    with tempfile.TemporaryDirectory() as folder:
        results, settings = Results(Path(folder)), Settings(trials=args.trials, baseline=False)
        for workload, chip in itertools.islice(workloads(args.seed), args.first, args.first + args.cases):
            target = targets.select("ascend-sim", chip=chip)
            result = tune(workload, target, results, settings, workers, Watcher())
            record = result.record
            assert record and record.gains, f"nothing verified for {workload}"
            gains.append(record.gains.tiles * record.gains.formula)
            default_us = record.latency_us * gains[-1]
            forms = [str(trial.config[FORMULA]) for trial in result.history if trial.time_us]
            random_us = min([default_us, *at_random(target, workload, forms, args.random, workers)])
            leads.append(random_us / record.latency_us)
            usual = target.space(workload).defaults[0]
            changed = {knob: value for knob, value in record.config.items() if value != usual[knob]}
            figures = default_us, record.latency_us, gains[-1], record.gains.formula, random_us
            table_row(workload, chip, *(f"{figure:.2f}" for figure in figures), describe(changed))
    print(f"\nGain: a median of {statistics.median(gains):.2f}, from {min(gains):.2f} to {max(gains):.2f}")
    reached = sum(lead * TIE >= 1 for lead in leads)
    print(f"Random search's time over ours: a median of {statistics.median(leads):.2f}, and at least {min(leads):.2f}")
    print(f"We come within {TIE - 1:.0%} of it, or beat it, on {reached} of {len(leads)}")


if __name__ == "__main__":
    main()
