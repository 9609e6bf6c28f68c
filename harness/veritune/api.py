"""The Python API. Keywords mirror the command line's flags; docs/reference.md lists them."""

import io
import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from veritune import targets
from veritune.checking.input_file import for_saving, implied_options, read_inputs
from veritune.checking.suite import require_memory
from veritune.errors import InputError, VerificationError
from veritune.kernels import explainer, loader, verifier
from veritune.kernels.explainer import Explanation
from veritune.kernels.function import verify_function
from veritune.kernels.kernel import Kernel
from veritune.kernels.verifier import VerifyResult
from veritune.lifting.lift import workload_for
from veritune.measure.evaluator import Evaluator
from veritune.store.results import Results
from veritune.support import formatting
from veritune.support.files import write_atomically
from veritune.tuning import tuner
from veritune.tuning.run import TuneResult, Watcher
from veritune.tuning.settings import CHECKING, SETTINGS, read_settings
from veritune.workers.local import Workers
from veritune.workloads.op import Source
from veritune.workloads.registry import find

PathLike = str | os.PathLike[str]
_log = logging.getLogger("veritune")


def load(
    op: PathLike,
    *,
    target: str = "cpu",
    results: PathLike | None = None,
    device: Any = None,
    chip: str | None = None,
    **workload: Any,
) -> Kernel:
    """Return a verified kernel for the workload: `shape`, `dtype`, `label_dtype`, `labels`, `gamma` and so on."""
    return loader.load(workload_for(op, **workload), targets.select(target, device, chip=chip), Results(results))


def tune(
    op: PathLike,
    *,
    target: str = targets.AUTO,
    results: PathLike | None = None,
    jobs: int | None = None,
    device: Any = None,
    chip: str | None = None,
    **options: Any,
) -> TuneResult:
    """Search for the fastest config and save it. Raises `VerificationError` if nothing verifies.

    `options` name the workload, as for `load`, and set the search and its check: `trials`, `space`, `seed` and so on.
    """
    settings = read_settings(**_take(options, SETTINGS))
    work = workload_for(op, **options)
    chosen = targets.select(target, device, chip=chip)
    result = tuner.tune(work, chosen, Results(results), settings, Workers(jobs), Watcher())
    if result.interrupted:
        raise KeyboardInterrupt
    if result.record is None:
        causes = formatting.counts(result.rejects)
        raise VerificationError(f"nothing verified for {work}, so nothing was saved: {causes}")
    return result


def verify(
    op: PathLike,
    *,
    kernel: Callable[..., Any] | None = None,
    target: str = targets.AUTO,
    config: Mapping[str, object] | str | None = None,
    results: PathLike | None = None,
    inputs: PathLike | None = None,
    dim: str | None = None,
    dump: PathLike | None = None,
    trace: PathLike | None = None,
    profile: bool = False,
    device: Any = None,
    chip: str | None = None,
    say: Callable[[str], None] = _log.info,
    progress: Callable[[str], None] = _log.debug,
    **options: Any,
) -> VerifyResult:
    """Check one kernel against NumPy. A wrong kernel is a result whose `passed` is false, not an exception.

    `options` name the workload, as for `load`, and set the check: `seed`, `rtol` and so on. `kernel` is a function to
    check in place of ours. It takes the op's inputs, as NumPy arrays or PyTorch tensors, and returns its outputs.
    """
    settings = read_settings(**_take(options, CHECKING))
    data = Path(inputs).absolute() if inputs else None
    work = workload_for(op, **(implied_options(data, find(op), options) if data else options))
    suite = settings.suite(work, data)
    given = _read_config(config)
    if dim is not None:
        if work.source != Source.AKG_FUNCTION:
            raise InputError(f"--dim is for an AKG function as it stands; give {work.op.name} a --config")
        given = {**(given or {}), "dim": dim}
    if work.kernel_file and work.kernel_file.block_dim:
        given = {"block_dim": work.kernel_file.block_dim, **(given or {})}
    require_memory(work)
    if data:
        read_inputs(data, work, say)
    keep = [name for name, wanted in (("tensors", dump), ("timeline", trace or profile)) if wanted]
    if kernel is not None:
        if given or trace or profile:
            raise InputError("a function has no config, and no simulated timeline to trace or explain")
        result = verify_function(kernel, suite, device, keep)
    else:
        chosen = targets.select(target, device, say, chip)
        chosen.require_support(work)
        if "timeline" in keep and chosen.time_kind != "estimated":
            wanted = "--trace" if trace else "explain"
            raise InputError(f"{wanted} needs a simulated target, and {chosen.name} is not one")
        evaluator = Evaluator(chosen, suite, Workers(), settings.timeout, progress)
        saved = Results(results).find_usable(work, chosen) if given is None else None
        result = verifier.first_that_verifies(evaluator, verifier.choices(evaluator, given, saved), keep)
    verdict = result.outcome.verdict
    if dump and verdict.tensors:
        archive = io.BytesIO()
        np.savez(archive, **for_saving(verdict.tensors))  # type: ignore[arg-type]
        write_atomically(Path(dump), archive.getvalue())
    if trace and verdict.timeline:
        write_atomically(Path(trace), json.dumps({"traceEvents": verdict.timeline, "displayTimeUnit": "ns"}))
    return result


def explain(
    op: PathLike, *, against: Mapping[str, object] | str | None = None, target: str = "ascend-sim", **options: Any
) -> Explanation:
    """Say where a kernel's estimated cycles go. `options` are those of `verify`.

    `against` is a second config. Knobs that it leaves out are those of the first, if they fit.
    """
    changes = _read_config(against)
    first = verify(op, target=target, profile=True, **options)
    if changes is None:
        return explainer.explanation(first)
    space = first.target.space(first.suite.workload)
    try:
        config = space.check({**space.applying(first.config), **changes})
    except InputError:
        config = space.check(changes)
    options.update(config=config, dim=None)
    second = verify(op, target=target, profile=True, **options)
    return replace(explainer.explanation(first), against=explainer.explanation(second))


def _take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _read_config(config: Mapping[str, object] | str | None) -> Mapping[str, object] | None:
    try:
        parsed = json.loads(config) if isinstance(config, str) else config
    except (ValueError, RecursionError) as error:
        raise InputError(f"the config is not JSON: {error}") from None
    if config is not None and not isinstance(parsed, Mapping):
        raise InputError('the config must be an object of knobs and values, as in {"tile": 256}')
    return parsed
