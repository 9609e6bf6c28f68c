"""`veritune verify`."""

import math
import time
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.progress import SpinnerColumn, TimeElapsedColumn
from rich.text import Text

from veritune import api
from veritune.checking.compare import Comparison
from veritune.checking.patterns import ShownRow
from veritune.cli import flags
from veritune.cli.output import Fields, Reply, complain, print_fields, print_sources, print_table, say
from veritune.cli.progress import live_line
from veritune.kernels.verifier import VerifyResult
from veritune.search.space import describe
from veritune.support import formatting

_LOG_LINES = 15
_SETS_SHOWN = 5
_HEADINGS = {"ok": ("PASSED", "bold green"), "timed_out": ("TIMED OUT", "bold yellow")}


@click.command()
@flags.one_kernel
@click.option("--inputs", metavar="FILE.npz", help="Check on these arrays, named after the op's arguments.")
@click.option("--dump", metavar="FILE.npz", help="Write the inputs, outputs and references of the last set that ran.")
@click.option("--trace", metavar="FILE.json", help="Write the simulated pipes' timeline, for Perfetto.")
@flags.show_source
def verify(op: str, show_source: bool, **given: Any) -> Reply:
    """Check one kernel of OP against NumPy: the saved config, a given one, or a CCE file."""
    result = verify_with_flags(op, given)
    if show_source:
        print_sources(result.suite.workload, result.config, result.outcome.built)
    report(result, [(name, given[name]) for name in ("dump", "trace") if given[name] and Path(given[name]).exists()])
    return Reply(result.to_json(), 0 if result.passed else 1)


def verify_with_flags(op: str, given: dict[str, Any]) -> VerifyResult:
    """Its steps are shown beside a running clock on a terminal, and each on a line in a log."""
    check = partial(api.verify, op, **flags.keywords(given), say=complain)
    line, start = live_line(SpinnerColumn(), TimeElapsedColumn()), time.monotonic()
    if not line.console.is_terminal:
        return check(progress=lambda step: complain(f"[{time.monotonic() - start:.0f} s] {step}"))
    with line:
        task = line.add_task("getting the target ready")
        return check(progress=lambda step: line.update(task, description=step))


def report(result: VerifyResult, written: Fields) -> None:
    suite, verdict, trial = result.suite, result.outcome.verdict, result.outcome.trial
    heading = f" {suite.workload} on {result.target.name} ({result.target.device})"
    say(Text.assemble(_HEADINGS.get(trial.status, ("FAILED", "bold red")), heading))
    applying = result.target.space(suite.workload).applying
    fields = []
    for reject in result.rejects:
        is_same = (reject.cause, reject.blame) == (trial.cause, trial.blame)
        cause = "the same cause as below" if is_same else reject.cause_and_blame
        label = "timed out" if reject.status == "timed_out" else "rejected"
        fields.append((label, f"{describe(applying(reject.config))}: {cause}"))
    fields.append(("kernel", result.origin))
    if result.config:
        fields.append(("config", describe(applying(result.config) or result.config)))
    if verdict.sets:
        fields += _findings(result)
    if verdict.estimate:
        time = formatting.duration(verdict.estimate["time_us"], "estimated", verdict.estimate.get("total_us"))
        fields.append(("time", time))
        fields += result.target.explain(verdict.estimate).items()
    if trial.status == "timed_out":
        fields.append(("no verdict", f"{trial.cause}, with nothing found wrong: allow longer with --timeout"))
    else:
        fields += [("fault", fault) for fault in result.faults]
    fields += [("blame", trial.blame_words)] if trial.blame else []
    if trial.blame == "precision":
        fields.append(("remedy", "`veritune tune` may fix it: it looks for an equal formula that passes"))
    fields += [("log", line) for line in trial.log.splitlines()[-_LOG_LINES:]]
    fields += [("warning", warning) for warning in result.warnings]
    print_fields([*fields, *written])
    if result.worst:
        numbers = ("got", "expected", "allowed", "error / allowed")
        rows = [
            (f"{m.output}{list(m.index)}", f"{m.got:.7g}", f"{m.expected:.7g}", f"{m.allowed:.2g}", _share(m.share))
            for m in result.worst
        ]
        print_table(("worst elements", *numbers), rows, numbers)
    if verdict.comparison.worst_row:
        _print_row(verdict.comparison.worst_row)
    if not result.passed:
        say(f"To reproduce it (add --dump FILE.npz for the tensors):\n  {result.command}")


def _findings(result: VerifyResult) -> Fields:
    suite, verdict = result.suite, result.outcome.verdict
    sets = verdict.sets if len(verdict.sets) <= _SETS_SHOWN else [verdict.sets[0], "...", *verdict.sets[-2:]]
    fields = [("checked", f"{verdict.comparison.elements:,} elements of {', '.join(sets)}, with seed {suite.seed}")]
    if verdict.covered:
        fields.append(("covered", verdict.covered))
    if suite.workload.op.arguments:
        fields.append(("domain", result.domain.describe(suite.workload)))
    dtypes = dict.fromkeys(tensor.dtype for tensor in suite.workload.signature.outputs)
    fields += [("rule", rule) for rule in dict.fromkeys(map(suite.tolerance.describe, dtypes))]
    fields.append(("errors", _errors(verdict.comparison)))
    return fields + [("pattern", words) for words in result.shared]


def _errors(comparison: Comparison) -> str:
    wrong, odd, share = comparison.mismatches, comparison.non_finite, _share(comparison.max_share)
    if not wrong:
        return f"0 mismatches; no error is more than {share} of what is allowed"
    if not odd:
        return f"{wrong:,} mismatches; the largest error is {share} what is allowed"
    if odd == wrong:
        return f"{wrong:,} mismatches, all with NaN or an infinity on one side"
    return f"{wrong:,} mismatches: {odd:,} with NaN or an infinity on one side, the rest up to {share} what is allowed"


def _share(share: float) -> str:
    if share <= 1:
        return f"{math.ceil(share * 100)}%"
    if share == math.inf:
        return "inf"
    return f"{share:,.0f}x" if 100 <= share < 1e6 else f"{share:.3g}x"


def _print_row(row: ShownRow) -> None:
    classes = [f"class {number}" for number in row.classes]
    lines = [
        [name, *(f"{value:.7g}" for value in values)] if isinstance(values, list) else [f"{name} = {values:.7g}"]
        for name, values in row.inputs.items()
    ]
    print_table((f"inputs of row {list(row.index)}", *classes), lines, classes)
