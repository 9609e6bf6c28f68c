"""`veritune changed`."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from veritune import api
from veritune.cli import flags
from veritune.cli.output import complain, console, print_json, print_table
from veritune.cli.saved import narrowing
from veritune.errors import InputError
from veritune.nightly.changes import Snapshot, rebuild
from veritune.store.results import Results
from veritune.support import formatting
from veritune.support.files import write_atomically
from veritune.tuning.placement import Placement


@click.command()
@click.argument("op", required=False)
@flags.workload
@flags.narrowing
@click.option("--save", metavar="FILE", help="Write the hash of each config's code, as this machine builds it now.")
@click.option("--against", metavar="FILE", help="Compare with a file from --save, and not with the records.")
@flags.jobs
@flags.results
@flags.as_json
def changed(op: str | None, save: str | None, against: str | None, as_json: bool, **given: Any) -> int:
    """Build the saved configs, and show which now give other code. Exits 1 if any does.

    A record of another device, or of an earlier release, has no hash to compare with. To cover those too, run
    --save before a change and --against after it.
    """
    folder, problems = Results(given["results"]), list[str]()
    is_wanted = narrowing(op, given, folder)
    records = [(path, record) for path, record in folder.records(problems.append) if is_wanted(record)]
    for problem in problems:
        complain(f"error: {problem}")
    if not records:
        raise InputError(f"nothing that matches is saved in {folder.folder}; see `veritune list`")
    before = _read_snapshot(Path(against)) if against else None
    changes = []
    for change in rebuild(records, folder, Placement(api.local_workers(given["jobs"]), None, complain), before):
        changes.append(change)
        complain(f"[{len(changes)}/{len(records)}] {change.state.replace('_', ' ')}: {change.record.title}")
    if save:
        codes = {change.name: change.code for change in changes if change.code}
        write_atomically(Path(save), Snapshot(codes=codes).model_dump_json(indent=1) + "\n")

    out, states = console(as_json), Counter[str](change.state for change in changes)
    rows = [
        (change.record.title, change.record.target, change.record.device, change.state.replace("_", " "), change.note)
        for change in changes
        if change.state != "same"
    ]
    if rows:
        print_table(out, ("workload", "target", "device", "code", "note"), rows)
    out.print(formatting.counts(states), style="bold")
    if as_json:
        listed = [{"path": c.name, "state": c.state, "note": c.note, "code": c.code} for c in changes]
        print_json({"states": states, "records": listed, "problems": problems})
    return 1 if states.keys() - {"same", "unknown"} else 2 if problems else 0


def _read_snapshot(path: Path) -> Snapshot:
    try:
        return Snapshot.parse(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
