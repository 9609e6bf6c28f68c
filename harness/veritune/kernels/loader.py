"""Get a kernel to call: the best config that is known, verified on this machine once and then cached."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache

from filelock import FileLock

from veritune.checking.suite import MANY_ELEMENTS, Suite, require_memory
from veritune.errors import InputError, VerificationError
from veritune.kernels.kernel import Kernel
from veritune.kernels.verifier import first_that_verifies
from veritune.lang.formula import FORMULA
from veritune.measure.evaluator import Evaluator, Outcome
from veritune.measure.trial import Trial
from veritune.search.space import Config, Space, describe
from veritune.store import neighbours
from veritune.store.neighbours import Hint
from veritune.store.results import Results
from veritune.support.disk_cache import CacheEntry
from veritune.support.files import cache_root, digest, is_read_only, writing
from veritune.targets.base import Target
from veritune.tuning import formulas
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_log = logging.getLogger("veritune")
_HINTS = 2


def load(
    workload: Workload,
    target: Target,
    results: Results,
    any_rows: bool = False,
    quiet: bool = False,
    suits: Callable[[Config], bool] = lambda _: True,
    on_first_build: Callable[[], None] = lambda: None,
) -> Kernel:
    """With `any_rows`, the launcher takes any row count, and the workload's own has no say in the choice of config.

    Configs that `suits` refuses are passed over. `on_first_build` is called unless all comes from the cache.
    """
    workload = replace(workload, any_rows=True) if any_rows and not target.any_rows else workload
    target.require_support(workload)
    workload = neighbours.at_usual_size(workload, target, results) if any_rows and target.any_rows else workload
    checked = workload
    if any_rows or workload.any_rows:
        checked = workload.with_rows(max(3 if target.any_rows else 19, MANY_ELEMENTS // workload.classes) | 1)
    if workload.planar:  # so that the check can deal them into three images
        checked = checked.with_rows(checked.rows // 3 * 3)
    evaluator = _CachingEvaluator(target, Suite(checked, 0, any_rows=any_rows), cache(on_first_build))
    space, tried = target.space(workload), list[Hint]()

    def hints() -> Iterator[Hint]:
        for hint in _candidates(workload, target, space, results):
            if suits(hint.config) and all(hint.config != other.config for other in tried):
                tried.append(hint)
                yield hint
                trial = evaluator.examine(hint.config).trial  # it has failed, or no other would be asked for
                _log.warning("%s: rejected %s (%s): %s", workload, hint.origin, knobs(trial), trial.cause_and_blame)
                if workload.op.from_pytorch and trial.blame == "precision":  # no other config would change that
                    origin = f"{hint.origin}, with an equal formula"
                    forms = evaluator.forms(hint.config) if workload.op.traced_by_pytorch else ()  # `fuse` cannot wait
                    yield from (Hint(hint.config | {FORMULA: text}, origin) for text in forms)
                    return

    def knobs(trial: Trial) -> str:
        return describe(space.applying(trial.config))

    found = first_that_verifies(evaluator, hints())
    if not (found.passed and found.outcome.built):
        causes = "".join(f"\n  {knobs(each)}: {each.cause_and_blame}" for each in (found.outcome.trial, *found.rejects))
        raise VerificationError(f"no config verifies for {workload} on {target.name}; try `veritune tune`{causes}")
    # A default, or a config made for this very workload, is what the caller expects.
    is_surprising = not quiet and (tried[-1].borrowed or found.rejects)
    _log.log(logging.WARNING if is_surprising else logging.INFO, "%s: verified and using %s", workload, found.origin)
    for warning in found.warnings:
        _log.warning("%s: %s: %s", workload, found.origin, warning)
    return Kernel(found, target.launcher(checked, found.config, found.outcome.built))


def _candidates(workload: Workload, target: Target, space: Space, results: Results) -> Iterator[Hint]:
    if saved := results.find_usable(workload, target):
        with suppress(InputError):  # a stale config is only a hint
            yield Hint.saved(saved, workload, space)
    yield from itertools.islice(neighbours.hints(workload, target, space, results, _log.warning), _HINTS)
    yield from (Hint(config, "a default config") for config in space.defaults)


class _CachingEvaluator(Evaluator):
    """Keeps its verdicts on disk. `on_build` is called before any work that the cache cannot save."""

    def __init__(self, target: Target, suite: Suite, on_build: Callable[[], None]) -> None:
        super().__init__(target, suite, Workers())
        self._on_build, self._key = on_build, digest(suite, target, target.fingerprint(suite.workload))

    def examine(self, config: Config, seed: int | None = None, keep: Sequence[str] = ()) -> Outcome:
        entry = CacheEntry("kernels", digest(self._key, sorted(config.items()), seed, keep))
        if outcome := entry.read():
            return outcome
        require_memory(self.workload)
        self._on_build()
        # Ranks that start together wait for the first, instead of each building the same kernel.
        lock = nullcontext() if is_read_only(cache_root()) else FileLock(entry.path.with_suffix(".lock"))
        with writing(entry.path), lock:
            if outcome := entry.read():
                return outcome
            outcome = super().examine(config, seed, keep)
            if outcome.trial.status in ("ok", "wrong"):  # a crash or a timeout may be the machine's doing
                entry.write(replace(outcome, built=outcome.built and replace(outcome.built, sources={})))
        return outcome

    def forms(self, config: Config) -> list[str]:
        """Equal formulas that may pass where the written one does not."""
        entry = CacheEntry("kernels", digest(self._key, FORMULA))
        if (found := entry.read()) is None:
            self._on_build()
            entry.write(found := formulas.find(self, config, formulas.LEAST_TRIALS, _log.warning))
        return found
