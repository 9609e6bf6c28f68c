"""Verify one kernel: a given config, the saved one, or the first default that works."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from veritune.checking.blame import Party
from veritune.checking.compare import Mismatch
from veritune.checking.domain import Domain
from veritune.checking.suite import Suite
from veritune.errors import InputError
from veritune.measure.evaluator import Evaluator, Outcome
from veritune.measure.trial import Trial
from veritune.search.space import Config
from veritune.store.formats import Record
from veritune.store.neighbours import Hint
from veritune.store.trial_log import checking_flags
from veritune.support import formatting
from veritune.targets.base import Target


@dataclass
class VerifyResult:
    """`rejects` are the defaults that failed before this config was reached."""

    suite: Suite
    target: Target
    outcome: Outcome
    origin: str
    rejects: list[Trial] = field(default_factory=list)
    note: str | None = None  # why the config is not quite the saved one

    @property
    def passed(self) -> bool:
        return self.outcome.passed

    @property
    def config(self) -> Config:
        return self.outcome.trial.config

    @property
    def mismatches(self) -> int:
        return self.outcome.verdict.comparison.mismatches

    @property
    def max_abs_error(self) -> float | None:
        return self.outcome.trial.max_abs_error

    @property
    def max_share(self) -> float | None:
        """The largest error as a share of what is allowed: infinite if a value is not a number and should be."""
        verdict = self.outcome.verdict
        if not verdict.sets:
            return None
        return math.inf if verdict.comparison.non_finite else verdict.comparison.max_share

    @property
    def shared(self) -> list[str]:
        """What the wrong elements have in common."""
        return self.outcome.verdict.comparison.shared

    @property
    def worst(self) -> list[Mismatch]:
        return self.outcome.verdict.comparison.worst

    @property
    def faults(self) -> list[str]:
        trial = self.outcome.trial
        return self.outcome.verdict.faults if trial.status in ("ok", "wrong") else [trial.cause]

    @property
    def warnings(self) -> list[str]:
        return [*self.outcome.trial.warnings, *([f"unsafe form: {self.note}"] if self.note else [])]

    @property
    def blame(self) -> Party | None:
        """Whose fault a failure is. After a pass it is "compiler" if an earlier config was miscompiled."""
        if self.passed:
            return "compiler" if any(reject.blame == "compiler" for reject in self.rejects) else None
        return self.outcome.trial.blame

    @property
    def domain(self) -> Domain:
        return self.target.domain(self.suite.workload, self.config)

    @property
    def command(self) -> str:
        """A command line that repeats this check or, since none can name a function, the call that does."""
        suite, target, workload = self.suite, self.target, self.suite.workload
        if workload.function:
            keywords = "".join(f", {name}={value!r}" for name, value in workload.options().items())
            return f"veritune.verify({workload.spec!r}, kernel={workload.function}{keywords}, seed={suite.seed})"
        flags = {"target": target.name, "seed": suite.seed, "config": self.config, "chip": target.chip_option}
        flags |= {"inputs": suite.inputs_file, **checking_flags(suite)}
        return f"veritune verify {workload.flags()} {formatting.flags(**flags)}"

    def to_json(self) -> dict[str, Any]:
        own = ["passed", "mismatches", "max_abs_error", "faults", "warnings", "config", "origin", "command"]
        own += ["shared", "blame"]
        verdict = self.outcome.verdict
        row = verdict.comparison.worst_row
        return {name: getattr(self, name) for name in own} | {
            "status": self.outcome.trial.status,
            "workload": self.suite.workload.to_json(),
            "target": self.target.name,
            "device": self.target.device,
            "domain": self.domain.describe(self.suite.workload),
            "seed": self.suite.seed,
            "covered": verdict.covered or "all rows",
            "untaken": verdict.untaken,
            "input_sets": verdict.sets,
            "elements": verdict.comparison.elements,
            "skip_rows": list(self.suite.skip_rows),
            "cause": self.outcome.trial.cause,
            "blame_words": self.outcome.trial.blame_words,
            "log": self.outcome.trial.log,
            "max_share": _for_json(self.max_share),
            "worst_row": row and _for_json(asdict(row)),
            "worst": [_for_json(asdict(mismatch) | {"share": mismatch.share}) for mismatch in self.worst],
            "rejects": [reject.model_dump(include={"config", "status", "cause", "blame"}) for reject in self.rejects],
            "estimate": verdict.estimate,
        }


def _for_json(data: object) -> Any:
    """JSON has no numbers for these, so they become the texts "nan", "inf" and "-inf"."""
    return json.loads(json.dumps(data), parse_constant=lambda name: str(float(name)))


def choices(evaluator: Evaluator, given: Mapping[str, object] | None, saved: Record | None) -> list[Hint]:
    """The configs that may be verified, in order. A given or saved config never falls back to other values."""
    space = evaluator.space
    if given is not None:
        # A dim names no scheduler, and each builds other tiles, so it is tried under every default.
        starts: list[Config] = list(space.defaults) if "dim" in given else [{}]
        configs = [space.check({**start, **given}) for start in starts]
        return [Hint(config, "the given config") for at, config in enumerate(configs) if config not in configs[:at]]
    if saved is None:
        if space.why_no_default and not space.defaults:
            raise InputError(space.why_no_default)
        return [Hint(config, "a default config, since none is saved") for config in space.defaults]
    return [Hint.saved(saved, evaluator.workload, space)]


def first_that_verifies(evaluator: Evaluator, hints: Iterable[Hint], keep: Sequence[str] = ()) -> VerifyResult:
    """If none does, the result is that of the first kernel that ran, which says most about what is wrong."""
    tried: list[VerifyResult] = []
    for hint in hints:
        if tried:
            cause = tried[-1].outcome.trial.cause.partition(":")[0]
            evaluator.on_step(f"trying default {len(tried) + 1}, after {cause}")
        outcome = evaluator.examine(hint.config, keep=keep)
        tried.append(VerifyResult(evaluator.suite, evaluator.target, outcome, hint.origin, note=hint.note))
        if tried[-1].passed:
            break
    if not tried:
        raise InputError(f"no config of {evaluator.target.name} can serve {evaluator.workload}")
    result = tried[-1] if tried[-1].passed else next((each for each in tried if each.outcome.verdict.sets), tried[0])
    result.rejects = [each.outcome.trial for each in tried if each is not result]
    return result
