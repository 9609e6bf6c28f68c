"""`veritune verify`."""

from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from veritune import api, targets
from veritune.cli import flags
from veritune.cli.output import complain, console, print_fields, print_json, print_sources, print_table
from veritune.kernels.verifier import VerifyResult
from veritune.search.space import describe
from veritune.support import formatting


@click.command()
@click.argument("op")
@flags.workload
@flags.target
@flags.config
@click.option("--inputs", metavar="FILE.npz", help="Check on these arrays, named after the op's arguments.")
@click.option("--cce", metavar="FILE", help="Check this CCE source instead of building a kernel.")
@click.option("--block-dim", metavar="N", help="The blocks to launch --cce with.")
@click.option("--arg-order", metavar="NAMES", help="The order of --cce's arguments, as labels,logits,loss.")
@click.option("--dump", metavar="FILE.npz", help="Write the inputs, outputs and references of the last set that ran.")
@click.option("--trace", metavar="FILE.json", help="Write the simulated pipes' timeline, for Perfetto.")
@flags.checking
@flags.results
@flags.show_source
@flags.as_json
def verify(op: str, as_json: bool, show_source: bool, **given: Any) -> int:
    """Check one kernel of OP against NumPy: the saved config, a given one, or a CCE file."""
    result, out = verify_with_flags(op, given), console(as_json)
    if show_source:
        print_sources(out, result.suite.workload, result.outcome.built)
    written = [(name, given[name]) for name in ("dump", "trace") if given[name] and Path(given[name]).exists()]
    report(out, result, written)
    if as_json:
        print_json(result.to_json())
    return 0 if result.passed else 1


def verify_with_flags(op: str, given: dict[str, Any]) -> VerifyResult:
    options = flags.take_workload(given)
    given["target"] = given["target"] or targets.AUTO
    return api.verify(op, **given, **options, say=complain)


def report(out: Console, result: VerifyResult, written: list[tuple[str, str]]) -> None:
    suite, verdict = result.suite, result.outcome.verdict
    word = ("PASSED", "bold green") if result.passed else ("FAILED", "bold red")
    out.print(
        Text.assemble(word, f" {suite.workload} on {result.target.name} ({result.target.device})"), soft_wrap=True
    )
    fields = [("rejected", f"{describe(reject.config)}: {reject.cause}") for reject in result.rejects]
    fields += [("kernel", result.origin), *([("config", describe(result.config))] if result.config else [])]
    if verdict.sets:
        fields += [
            (
                "checked",
                f"{verdict.comparison.elements:,} elements of {', '.join(verdict.sets)}, with seed {suite.seed}",
            ),
            ("rule", suite.tolerance.describe(suite.workload.dtype)),
            ("errors", f"{result.mismatches:,} mismatches; the largest absolute error is {result.max_abs_error:.3g}"),
        ]
    if verdict.estimate:
        fields += [
            ("time", formatting.duration(verdict.estimate["time_us"], "estimated")),
            *result.target.explain(verdict.estimate).items(),
        ]
    fields += [("fault", fault) for fault in result.faults] + [("warning", warning) for warning in result.warnings]
    print_fields(out, [*fields, *written])
    if result.worst:
        numbers = ("got", "expected", "allowed")
        rows = [
            (f"{m.output}{list(m.index)}", f"{m.got:.7g}", f"{m.expected:.7g}", f"{m.allowed:.2g}")
            for m in result.worst
        ]
        print_table(out, ("worst elements", *numbers), rows, numbers)
    if not result.passed:
        out.print(f"To reproduce it (add --dump FILE.npz for the tensors):\n  {result.command}", soft_wrap=True)
