"""`veritune verify`, and the commands that start with a verification: `export` and `check-card`."""

import json
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from veritune import api, card_check, targets, wording
from veritune.cli import flags
from veritune.cli.output import complain, console, print_fields, print_json, print_sources, print_table
from veritune.files import write_atomically
from veritune.search.space import describe
from veritune.verifier import VerifyResult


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
    result, out = _verify(op, given), console(as_json)
    if show_source:
        print_sources(out, result.suite.workload, result.outcome.built)
    written = [(name, given[name]) for name in ("dump", "trace") if given[name] and Path(given[name]).exists()]
    _report(out, result, written)
    if as_json:
        print_json(result.to_json())
    return 0 if result.passed else 1


@click.command()
@click.argument("op")
@flags.workload
@flags.target
@flags.config
@click.option("--out", "-o", metavar="DIR", default="export", show_default=True, help="The folder to write.")
@flags.checking
@flags.results
@flags.as_json
def export(op: str, out: str, as_json: bool, **given: Any) -> int:
    """Verify the saved kernel of OP, then write it in a form that needs no Veritune."""
    result = _verify(op, given)
    files: dict[str, str | bytes] = {}
    if result.passed and result.outcome.built:
        files = result.target.export(result.suite.workload, result.config, result.outcome.built)
        files["verified.json"] = json.dumps({"version": 1} | result.to_json(), indent=1) + "\n"
    for name, content in files.items():
        write_atomically(Path(out) / name, content)
    paths = [str(Path(out) / name) for name in files]
    _report(console(as_json), result, [("wrote", path) for path in paths or ["nothing"]])
    if as_json:
        print_json(result.to_json() | {"files": paths})
    return 0 if result.passed else 1


@click.command("check-card")
@flags.device
@click.option("--shape", default="8,8732,6", show_default=True, help="The shape to check at.")
@flags.as_json
def check_card(device: str | None, shape: str, as_json: bool) -> int:
    """Verify kernels on an Ascend card, and set its measured times beside the simulator's estimates."""
    rows = list(card_check.compare(api.select_target("ascend", device), shape))
    table = [
        (
            row.workload,
            describe(row.config),
            row.cause or "passed",
            wording.duration(row.measured_us),
            wording.duration(row.estimated_us),
            wording.ratio(row.measured_over_estimated),
        )
        for row in rows
    ]
    numbers = ("measured", "estimated", "ratio")
    print_table(console(as_json), ("workload", "config", "on the card", *numbers), table, numbers)
    if as_json:
        print_json({"kernels": [vars(row) for row in rows]})
    return 1 if any(row.cause for row in rows) or not rows else 0


def _verify(op: str, given: dict[str, Any]) -> VerifyResult:
    options = flags.take_workload(given)
    given["target"] = given["target"] or targets.AUTO
    return api.verify(op, **given, **options, say=complain)


def _report(out: Console, result: VerifyResult, written: list[tuple[str, str]]) -> None:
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
            ("time", wording.duration(verdict.estimate["time_us"], "estimated")),
            *wording.estimate_lines(verdict.estimate),
        ]
    print_fields(out, [*fields, *(("fault", fault) for fault in result.faults), *written])
    if result.worst:
        numbers = ("got", "expected", "allowed")
        rows = [
            (f"{m.output}{list(m.index)}", f"{m.got:.7g}", f"{m.expected:.7g}", f"{m.allowed:.2g}")
            for m in result.worst
        ]
        print_table(out, ("worst elements", *numbers), rows, numbers)
    if not result.passed:
        out.print(f"To reproduce it (add --dump FILE.npz for the tensors):\n  {result.command}", soft_wrap=True)
