"""`veritune nightly` and `veritune report`."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import click
from rich.text import Text

from veritune.cli import flags
from veritune.cli.output import Reply, complain, print_table, say
from veritune.cli.progress import LiveProgress
from veritune.errors import InputError, ToolchainError
from veritune.nightly import reports, shape_list
from veritune.nightly.case import Case, select, validate
from veritune.nightly.history import CaseResult, History, exit_status
from veritune.nightly.runner import Nightly
from veritune.store.results import Results
from veritune.support import formatting
from veritune.support.files import write_atomically
from veritune.tuning.placement import Placement, require_servable
from veritune.tuning.settings import read_settings


@click.command()
@click.argument("file", metavar="FILE.yaml")
@click.option(
    "--select", metavar="WORDS", multiple=True, help="Only cases with all these words, as 'focal* float16 cpu'."
)
@click.option("--tune", is_flag=True, help="First tune the cases with no record that can be judged.")
@click.option("--trials", metavar="N", help="The trials for each such search.")
@click.option("--accept", is_flag=True, help="Store the times of the kernels that verify as the new baselines.")
@click.option("--resume", is_flag=True, help="Keep the results of this list's last run, and run the cases it lacks.")
@click.option("--dry-run", is_flag=True, help="Check the list and print its cases, and run nothing.")
@click.option("--seed", metavar="N", help="Seeds the inputs.  [default: a new one, which is printed]")
@click.option("--report-dir", metavar="DIR", help="Where the reports go.  [default: reports/ in the results folder]")
@flags.placement
@flags.results
def nightly(file: str, **given: Any) -> Reply:
    """Rebuild, verify and time every case of a shape list, and compare with the stored baselines."""
    cases = select(shape_list.read(Path(file)), given["select"])
    settings = read_settings(trials=given["trials"], accept=given["accept"])
    seed = None if given["seed"] is None else read_settings(seed=given["seed"]).seed
    results = Results(given["results"])
    placement = Placement(given["jobs"], given["ray"], complain)
    if given["dry_run"]:
        return _dry_run(cases, placement)
    done = []
    with closing(LiveProgress()) as progress:
        run = Nightly(Path(file), results, placement, progress, settings, given["tune"], given["resume"], seed)
        complain(f"cases: {len(cases)}; seed: {run.seed}")
        for case in run.run(cases):
            done.append(case)
            complain(f"[{len(done)}/{len(cases)}] {case.verdict}: {case.name} on {case.target}")
    _print_cases(done, run.seed)
    folder = Path(given["report_dir"] or results.folder / "reports")
    reports.write_all(folder, done, run.seed, results, run.history)
    say(f"Reports: {folder / 'report.html'}, with nightly.json, junit.xml and summary.md beside it")
    return Reply(reports.as_json(done, run.seed), exit_status(done))


@click.command()
@flags.results
@click.option(
    "--out", "-o", metavar="FILE", help="The page to write.  [default: reports/report.html in the results folder]"
)
def report(results: str | None, out: str | None) -> Reply:
    """Write the HTML report of a results folder: its last nightly run, if it has one, and its tuned configs."""
    folder = Results(results)
    if not folder.folder.is_dir():
        raise InputError(f"there is no results folder {folder.folder}")
    path = Path(out) if out else folder.folder / "reports" / "report.html"
    history = History(folder, complain)
    write_atomically(path, reports.html(history.latest_run(), folder, history))
    say(f"Wrote {path}")
    return Reply({"path": str(path)})


def _dry_run(cases: list[Case], placement: Placement) -> Reply:
    validate(cases, placement)
    errors = []
    for case in cases:
        say(f"{case.title} on {case.target}")
        try:
            if case.workload:
                require_servable(case.workload, *case.locate(placement))
        except ToolchainError:  # the list may be meant for another machine
            pass
        except InputError as error:
            errors.append(f"{case.place}: {error}")
            complain(f"error: {errors[-1]}")
    listed = {"cases": [{"name": case.title, "target": case.target, "status": "not run"} for case in cases]}
    return Reply(listed | {"error": "; ".join(errors)}, InputError.exit_status) if errors else Reply(listed)


def _print_cases(cases: list[CaseResult], seed: int) -> None:
    rows: list[tuple[str | Text, ...]] = []
    for case in cases:
        status = Text(case.verdict, "red" if case.failed else "green" if case.status == "passed" else "yellow")
        figures = case.duration, formatting.change(case.change), *map(formatting.ratio, (case.gain, case.speed_up))
        rows.append((case.name, case.target, status, *figures, "" if case.failed else "; ".join(case.notes)))
    numbers = ("time", "change", "over default", "over baseline")
    print_table(("case", "target", "status", *numbers, "note"), rows, numbers)
    for case in cases:
        if case.failed:
            say(f"\n{case.verdict}: {case.name} on {case.target}", "bold red")
            say("\n".join(f"  {line}" for line in [*case.notes, case.command]))
    say(f"\n{formatting.counts(Counter(case.status for case in cases))}, with seed {seed}", "bold")
