"""A shape list's training run, in a worker of its own."""

from importlib import import_module
from pathlib import Path

from veritune.nightly.case import Case
from veritune.nightly.history import CaseResult, job_error
from veritune.store.results import Results
from veritune.support import formatting
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers

_TRAINING_SECONDS = 3600


def check(case: Case, result: CaseResult, results: Results, workers: Workers) -> None:
    assert case.parity
    (model, loss), steps = case.parity, case.stated.get("steps")
    flags = formatting.flags(loss=loss, target=result.target, seed=result.seed, steps=steps)
    result.command = f"veritune parity {model} {flags}"
    arguments = model, loss, result.target, steps, result.seed, results.folder.absolute()
    # A preload of its own keeps PyTorch out of a worker that holds a compiler.
    preload = import_module, (__name__,)
    found = workers.run(Job(_train, arguments, case.stated.get("timeout", _TRAINING_SECONDS), preload))
    if isinstance(found, Failure):
        raise job_error("the training run", found)
    passed, result.max_abs_error = found
    result.status = "passed" if passed else "wrong"
    result.notes.append(f"the loss curves differ by at most {result.max_abs_error:.1e}")


def _train(model: str, loss: str, target: str, steps: int | None, seed: int, results: Path) -> tuple[bool, float]:
    from veritune.torch.parity import compare

    comparison = compare(model, loss, target, steps, seed, results=results)
    return comparison.passed, min(comparison.max_difference, 1e300)
