"""The Python API. Keywords mirror the command line's flags; docs/reference.md lists them."""

import io
import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from veritune import loader, spelling, targets, tuner, verifier, wording
from veritune.checking.compare import Tolerance
from veritune.checking.suite import Suite, read_arrays, read_inputs, require_memory
from veritune.errors import InputError, VerificationError
from veritune.evaluator import Evaluator
from veritune.files import write_atomically
from veritune.kernel import Kernel
from veritune.op import Op
from veritune.registry import find
from veritune.store.results import Results
from veritune.targets.base import Target
from veritune.tuning_run import Settings, TuneResult, Watcher
from veritune.verifier import VerifyResult
from veritune.workers.local import Workers
from veritune.workload import Workload

PathLike = str | os.PathLike[str]
_log = logging.getLogger("veritune")


class _LoggingWatcher(Watcher):
    def note(self, message: str) -> None:
        _log.warning(message)


def load(
    op: PathLike, *, target: str = "cpu", results: PathLike | None = None, device: Any = None, **workload: Any
) -> Kernel:
    """Return a verified kernel for the workload: `shape`, `dtype`, `label_dtype`, `labels`, `gamma` and so on."""
    return loader.load(Workload.create(op, **workload), select_target(target, device), Results(results))


def tune(
    op: PathLike,
    *,
    target: str = targets.AUTO,
    trials: int | None = None,
    seed: int = 0,
    results: PathLike | None = None,
    time_budget: float | None = None,
    timeout: float | None = None,
    fresh: bool = False,
    warm_start: bool = True,
    space: PathLike | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    jobs: int | None = None,
    device: Any = None,
    **workload: Any,
) -> TuneResult:
    """Search for the fastest config and save it. Raises `VerificationError` if nothing verifies."""
    work = Workload.create(op, **workload)
    settings = read_settings(trials, seed, time_budget, timeout, fresh, warm_start, space, rtol, atol)
    result = tuner.tune(
        work, select_target(target, device), Results(results), settings, local_workers(jobs), _LoggingWatcher()
    )
    if result.interrupted:
        raise KeyboardInterrupt
    if result.record is None:
        raise VerificationError(f"nothing verified for {work}, so nothing was saved: {wording.counts(result.rejects)}")
    return result


def verify(
    op: PathLike,
    *,
    target: str = targets.AUTO,
    config: Mapping[str, object] | str | None = None,
    seed: int = 0,
    results: PathLike | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    inputs: PathLike | None = None,
    cce: PathLike | None = None,
    block_dim: int | None = None,
    arg_order: str | Sequence[str] | None = None,
    dump: PathLike | None = None,
    trace: PathLike | None = None,
    timeout: float | None = None,
    device: Any = None,
    say: Callable[[str], None] = _log.info,
    **workload: Any,
) -> VerifyResult:
    """Check one kernel against NumPy. A wrong kernel is a result whose `passed` is false, not an exception."""
    data = Path(inputs).absolute() if inputs else None
    work = Workload.create(op, **(_implied_by(data, op, workload) if data else workload))
    settings = read_settings(seed=seed, timeout=timeout, rtol=rtol, atol=atol)
    given = _read_config(config)
    if (cce is None) != (block_dim is None) or (arg_order and not cce):
        raise InputError("--cce and --block-dim go together, and --arg-order needs both")
    if cce and given is not None:
        raise InputError("--cce is already a kernel, so it takes no --config")
    require_memory(work)
    if data:
        read_inputs(data, work)
    chosen = select_target(target, device, say)
    chosen.require_support(work)
    if trace and chosen.time_kind != "estimated":
        raise InputError(f"--trace needs a simulated target, and {chosen.name} is not one")
    suite = Suite(work, settings.seed, chosen.non_finite, settings.tolerance, data)
    evaluator = Evaluator(chosen, suite, Workers(), settings.timeout)
    keep = [name for name, wanted in (("tensors", dump), ("timeline", trace)) if wanted]
    if cce:
        result = _verify_source(evaluator, Path(cce), spelling.integer(block_dim, "the block dim", 1), arg_order, keep)
    else:
        saved = Results(results).find(work, chosen) if given is None else None
        result = verifier.first_that_verifies(evaluator, verifier.choices(evaluator, given, saved), keep)
    verdict = result.outcome.verdict
    if dump and verdict.tensors:
        archive = io.BytesIO()
        np.savez(archive, **verdict.tensors)  # type: ignore[arg-type]
        write_atomically(Path(dump), archive.getvalue())
    if trace and verdict.timeline:
        write_atomically(Path(trace), json.dumps({"traceEvents": verdict.timeline, "displayTimeUnit": "ns"}))
    return result


def select_target(name: str, device: Any = None, say: Callable[[str], None] = _log.info) -> Target:
    return targets.select(name, () if device is None else spelling.device_ids(device), say)


def local_workers(jobs: Any) -> Workers:
    return Workers(None if jobs is None else spelling.integer(jobs, "jobs", 1, 4096))


def read_settings(
    trials: Any = None,
    seed: Any = 0,
    time_budget: Any = None,
    timeout: Any = None,
    fresh: bool = False,
    warm_start: bool = True,
    space: PathLike | None = None,
    rtol: Any = None,
    atol: Any = None,
) -> Settings:
    def optional(value: Any, what: str, minimum: float) -> float | None:
        return None if value is None else spelling.number(value, what, minimum)

    return Settings(
        None if trials is None else spelling.integer(trials, "trials", 1),
        spelling.integer(0 if seed is None else seed, "the seed", 0, 2**63),
        optional(time_budget, "the time budget", 0.001),
        optional(timeout, "the timeout", 0.001),
        fresh,
        warm_start,
        Path(space) if space else None,
        Tolerance(optional(rtol, "rtol", 0), optional(atol, "atol", 0)),
    )


def _read_config(config: Mapping[str, object] | str | None) -> Mapping[str, object] | None:
    try:
        parsed = json.loads(config) if isinstance(config, str) else config
    except (ValueError, RecursionError) as error:
        raise InputError(f"the config is not JSON: {error}") from None
    if config is not None and not isinstance(parsed, Mapping):
        raise InputError('the config must be an object of knobs and values, as in {"tile": 256}')
    return parsed


def _implied_by(path: Path, spec: PathLike, given: dict[str, Any]) -> dict[str, Any]:
    """Take the shape and types that were not given from the user's arrays."""
    op, arrays = find(spec), read_arrays(path)
    names = list(op.inputs) if isinstance(op, Op) else []
    found = {name: arrays.get(name, arrays.get(f"arr_{position}")) for position, name in enumerate(names)}
    implied: dict[str, Any] = {}
    if (first := next(iter(found.values()), None)) is not None:
        implied |= {"shape": first.shape, "dtype": first.dtype.name}
        if op.labels and (labels := found[op.labels]) is not None:
            implied |= {"label_dtype": labels.dtype.name, "labels": "index" if labels.ndim < first.ndim else None}
    return implied | {name: value for name, value in given.items() if value is not None}


def _verify_source(
    evaluator: Evaluator, path: Path, block_dim: int, arg_order: str | Sequence[str] | None, keep: Sequence[str]
) -> VerifyResult:
    names = [tensor.name for tensor in evaluator.workload.signature.tensors]
    words = arg_order.split(",") if isinstance(arg_order, str) else arg_order or names
    aliases = {"out": names[-1], "output": names[-1]} if "out" not in names else {}
    order = [spelling.choice(word, "argument", names, aliases) for word in words]
    if sorted(order) != sorted(names):
        raise InputError(f"--arg-order must name each of {', '.join(names)} once")
    try:
        source = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    job = evaluator.target.foreign_job(evaluator.workload, source, block_dim, order)
    flags = [
        "--cce",
        str(path),
        "--block-dim",
        str(block_dim),
        *(["--arg-order", ",".join(order)] if arg_order else []),
    ]
    return VerifyResult(
        evaluator.suite, evaluator.target, evaluator.examine({}, job=job, keep=keep), str(path), [], flags
    )
