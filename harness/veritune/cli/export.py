"""`veritune export`."""

import json
from pathlib import Path
from typing import Any

import click

from veritune.cli import flags
from veritune.cli.output import console, print_json
from veritune.cli.verify import report, verify_with_flags
from veritune.support.files import write_atomically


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
    result = verify_with_flags(op, given)
    files: dict[str, str | bytes] = {}
    if result.passed and result.outcome.built:
        files = result.target.export(result.suite.workload, result.config, result.outcome.built)
        files["verified.json"] = json.dumps({"version": 1} | result.to_json(), indent=1) + "\n"
    for name, content in files.items():
        write_atomically(Path(out) / name, content)
    paths = [str(Path(out) / name) for name in files]
    report(console(as_json), result, [("wrote", path) for path in paths or ["nothing"]])
    if as_json:
        print_json(result.to_json() | {"files": paths})
    return 0 if result.passed else 1
