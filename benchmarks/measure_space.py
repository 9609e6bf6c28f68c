"""Try every config of a space, and write the times as a table for `veritune replay`."""

import argparse
import csv
from pathlib import Path

from veritune import targets
from veritune.checking.suite import Suite
from veritune.measure.evaluator import Evaluator
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", type=Path, help="a YAML space; the table is written beside it")
    for name in ("--op", "--shape", "--target"):
        parser.add_argument(name, required=True)
    args = parser.parse_args()
    workload, target, workers = Workload.create(args.op, shape=args.shape), targets.select(args.target), Workers()
    space = target.space(workload, workers, args.space)
    configs = [space.config(point) for point in space.enumerate()]
    names = [knob.name for knob in space.knobs if len({config[knob.name] for config in configs}) > 1]
    print(f"{len(configs)} configs", flush=True)
    with args.space.with_suffix(".csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow([*names, f"{target.time_kind}_us"])
        for trial in Evaluator(target, Suite(workload, 0, target.non_finite), workers).evaluate(configs):
            table.writerow([*(trial.config[name] for name in names), trial.time_us])


if __name__ == "__main__":
    main()
