"""Does the nightly's timing verdict hold? An unchanged list must pass, and an op edited to do more must be caught."""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.common import ROOT, table_header, table_row
from veritune import targets
from veritune.measure.evaluator import Evaluator, Outcome
from veritune.nightly import shape_list, timing_verdict
from veritune.nightly.history import CaseResult
from veritune.store.formats import Record
from veritune.store.results import Results
from veritune.tuning.settings import Settings
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

EDITS = {
    "Other code that does the same work": ("-0.5 * x", "-0.51 * x"),
    "13 rounds of arithmetic for 10": ("ROUNDS = 10", "ROUNDS = 13"),
}
Kernel = tuple[Evaluator, Outcome, Record | None]


def checked(workload: Workload, results: Results, workers: Workers) -> Kernel:
    target = targets.select("cpu")
    saved, space = results.find(workload, target), target.space(workload)
    evaluator = Evaluator(target, Settings().suite(workload), workers, timeout=600)  # it is meant for a busy machine
    outcome = evaluator.examine(saved.config_in(space) if saved else space.defaults[0])
    assert outcome.passed, f"{workload}: {outcome.trial.cause}"
    return evaluator, outcome, saved


def new_result() -> CaseResult:
    return CaseResult(run="", shape_list="", key="", name="", seed=0, target="cpu")


def report_verdicts(name: str, kernels: Sequence[Kernel], runs: int) -> None:
    """Repeat the nightly's timing of kernels that were built once. Each run sees the history of those before it."""
    histories: list[list[CaseResult]] = [[] for _ in kernels]
    loads = []
    for run in range(runs):
        for kernel, past in zip(kernels, histories, strict=True):
            timing_verdict.judge(result := new_result(), *kernel, past)
            past.append(result)
            if result.status == "slower":
                print(f"{kernel[0].workload}: {'; '.join(result.notes)}", file=sys.stderr)
        loads.append(os.getloadavg()[0])
        slower = sum(past[-1].status == "slower" for past in histories)
        compared = sum(past[-1].change is not None for past in histories)
        print(f"run {run + 1}: {compared} compared, {slower} slower, at a load of {loads[-1]:.1f}", file=sys.stderr)
    verdicts = [result for past in histories for result in past]
    changed = sum(saved is not None and saved.code != outcome.trial.code for _, outcome, saved in kernels)
    changes = sorted(result.change - 1 for result in verdicts if result.change)
    spread = f"{changes[0]:+.0%} to {changes[-1]:+.0%}" if changes else "-"
    slower = sum(result.status == "slower" for result in verdicts)
    table_row(name, len(kernels), changed, len(verdicts), len(changes), slower, spread, f"{statistics.mean(loads):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--only", choices=("list", "edits"))
    parser.add_argument("--results", default=ROOT / "results", help="has this machine's records for the list")
    options, workers = parser.parse_args(), Workers()
    table_header("what", "cases", "with other code", "verdicts", "compared", "called slower", "change", "load average")
    if options.only != "list":
        source = (ROOT / "tests/data/rounds.py").read_text()
        with tempfile.TemporaryDirectory() as folder:
            results, op_file = Results(Path(folder) / "results"), Path(folder) / "rounds.py"
            op_file.write_text(source)
            timing_verdict.accept(new_result(), *checked(Workload.create(op_file), results, workers), results)
            for name, edit in EDITS.items():
                op_file.write_text(source.replace(*edit))
                report_verdicts(name, [checked(Workload.create(op_file), results, workers)], options.runs)
    if options.only != "edits":
        cases = [case for case in shape_list.read(ROOT / "configs/nightly.yaml") if case.target == "cpu"]
        kernels = [checked(case.workload, Results(options.results), workers) for case in cases if case.workload]
        report_verdicts("The measured cases of `configs/nightly.yaml`", kernels, options.runs)


if __name__ == "__main__":
    main()
