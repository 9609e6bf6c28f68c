"""Measure the checker by mutation: break one line of a correct AKG kernel, and see whether it is rejected.

A mutant counts if it changes any output bit, stops the run, or lacks a wait that the original executes.
"""

import argparse
import re
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from common import table_header, table_row
from veritune import targets
from veritune.checking.buffers import Guarded
from veritune.checking.suite import Suite
from veritune.measure.evaluator import Evaluator
from veritune.support.files import digest
from veritune.targets.base import Built, Target
from veritune.workers.job import Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

ORIGINALS: list[tuple[str, dict[str, Any], dict[str, Any]]] = [
    ("focalloss_grad", {"shape": (1000, 6)}, {"layout": "classes", "scheduler": "isl", "tile": 64}),
    ("focal_loss", {"shape": (4400, 6)}, {"layout": "packed", "packs": 16, "tail": 0}),
    ("focalloss_ad", {"shape": (36, 1024), "dtype": "float32"}, {"layout": "rows", "tile": 8}),
]
Mutation = Callable[[list[str], int], bool]


def _edit(lines: list[str], at: int, pattern: str, replacement: Any) -> bool:
    lines[at], count = re.subn(pattern, replacement, lines[at], count=1)
    return bool(count)


def drop_wait(lines: list[str], at: int) -> bool:
    return _edit(lines, at, r"wait_flag\(.*\);", ";")


def shift_offset(lines: list[str], at: int) -> bool:
    """By whole blocks, so that the alignment rule does not give it away."""
    return _edit(lines, at, r"(^\s*(?:v|copy_)\w+\(\(.*? \+ )", r"\g<1>16 + ")


def shorten_mask(lines: list[str], at: int) -> bool:
    return _edit(lines, at, r"(set_vector_mask.*?)([1-9]\d*)llu", lambda m: f"{m[1]}{int(m[2]) >> 1}llu")


def drop_tail(lines: list[str], at: int) -> bool:
    """The last turn of a loop, or the last block of a store."""
    return _edit(lines, at, r"(for \(.*< |copy_ubuf_to_gm.*, 0, \d+, )(\d+)", lambda m: f"{m[1]}{int(m[2]) - 1}")


def drop_pair(lines: list[str], at: int) -> bool:
    """A set with the wait right after it. The flags stay balanced, so only the hazard check can tell."""
    is_pair = "set_flag" in lines[at] and lines[at].replace("set_", "wait_") == lines[at + 1]
    return is_pair and drop_wait(lines, at + 1) and _edit(lines, at, r"set_flag\(.*\);", ";")


def drop_barrier(lines: list[str], at: int) -> bool:
    return _edit(lines, at, r"pipe_barrier\(PIPE_V\);", ";")


COUNTED, UNJUDGED = (drop_wait, shift_offset, shorten_mask, drop_tail), (drop_pair, drop_barrier)


def run_sets(target: Target, suite: Suite, built: Built, analyse: bool = False) -> tuple[str, float]:
    """Return a hash of all that the kernel does without the hazard check, and its fastest run in seconds."""
    seen, seconds = [], []
    with closing(target.launcher(suite.workload, {}, built)) as launcher:
        for data in map(suite.load, suite.names()):
            contents = [*data.inputs, *[None] * len(data.expected)]
            buffers = [
                Guarded(*pair, target.slack) for pair in zip(data.workload.signature.tensors, contents, strict=True)
            ]
            start = time.perf_counter()
            faults = launcher.check(data.workload.rows, buffers, analyse).faults
            seconds.append(time.perf_counter() - start)
            seen += [bool(faults), *(buffer.bytes.tobytes() for buffer in buffers)]
    return digest(*seen), min(seconds)


def mutate(
    target: Target, workload: Workload, config: dict[str, Any], each: int, tally: dict[str, Counter[str]]
) -> None:
    import mutants  # a worker cannot import `__main__`

    workers, suite = Workers(), Suite(workload, 0, False)
    evaluator = Evaluator(target, suite, workers)
    original = evaluator.examine(target.space(workload).check(config))
    assert original.passed and original.built, f"the original was flagged: {original.trial.cause}"
    [kernel] = original.built.plan.steps

    def behaviour(built: Built | None) -> object:
        found = workers.run(Job(mutants.run_sets, (target, suite, built), 60))
        return found[0] if isinstance(found, tuple) else found

    def judge(mutant: tuple[Mutation, list[str]]) -> tuple[bool, bool]:
        path = Path(tempfile.mkstemp(".cce")[1])
        path.write_text("\n".join(mutant[1]))
        options = {"cce": path, "block_dim": kernel.block_dim, "arg_order": kernel.arguments}
        job = target.outside_kernel(workload, options).job
        path.unlink()
        outcome = evaluator.examine({}, job=job)
        assert outcome.built, outcome.trial.cause
        return mutant[0] is drop_wait or behaviour(outcome.built) != normal, not outcome.passed

    normal, source, rng = behaviour(original.built), kernel.cce.splitlines(), np.random.default_rng(0)
    chosen = []
    for mutation in (*COUNTED, *UNJUDGED):
        copies = ((list(source), int(at)) for at in rng.permutation(len(source) - 1))
        chosen += [(mutation, lines) for lines, at in copies if mutation(lines, at)][:each]
    for (mutation, _), (changed, caught) in zip(chosen, workers.map(judge, chosen), strict=True):
        tally[mutation.__name__].update(made=1, changed=changed, caught=changed and caught, flagged=caught)


def simulation_speed(target: Target) -> None:
    import mutants

    workload, workers = Workload.create("focalloss_grad"), Workers()
    space, suite = target.space(workload), Suite(workload, 0, False)
    table_header("simulating (8,8732,6)", "with analysis", "without")
    for name, config in (("the default config", space.defaults[0]), ("the baseline", space.baselines[0])):
        built = workers.run(target.build_job(workload, config))
        runs: list[Any] = [
            workers.run(Job(mutants.run_sets, (target, suite, built, analyse), 60)) for analyse in (True, False)
        ]
        table_row(name, *(f"{seconds:.2f} s" for _, seconds in runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=15, help="mutants of each kind, for each kernel")
    each, target = parser.parse_args().each, targets.select("ascend-sim")
    simulation_speed(target)
    tally: dict[str, Counter[str]] = defaultdict(Counter)
    for op, options, config in ORIGINALS:
        mutate(target, Workload.create(op, **options), config, each, tally)
    print()
    table_header("mutation", "made", "that count", "caught")
    for mutation in COUNTED:
        table_row(
            mutation.__name__.replace("_", " "),
            *(tally[mutation.__name__][key] for key in ("made", "changed", "caught")),
        )
    for mutation in UNJUDGED:
        table_row(
            mutation.__name__.replace("_", " "),
            tally[mutation.__name__]["made"],
            "not known",
            tally[mutation.__name__]["flagged"],
        )


if __name__ == "__main__":
    main()
