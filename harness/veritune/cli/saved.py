"""The commands that read a results folder: `list`, `show`, `rejects` and `changed`."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import click

from veritune import targets
from veritune.cli import flags
from veritune.cli.output import Fields, Reply, complain, print_fields, print_table, say, under
from veritune.errors import InputError, StoreError, VerituneError
from veritune.lang.formula import is_written
from veritune.lifting.lift import workload_for
from veritune.nightly.changes import Snapshot, rebuild
from veritune.search.space import Knob
from veritune.store.formats import Keyed, Record
from veritune.store.neighbours import Hint
from veritune.store.results import Results
from veritune.support import formatting
from veritune.support.files import write_atomically
from veritune.targets.base import OUR_DEFAULT, Target
from veritune.tuning.placement import Placement
from veritune.workloads import registry
from veritune.workloads.options import LANGUAGES

Stored = TypeVar("Stored", bound=Keyed)


@click.command("list")
@click.option("--ops", is_flag=True, help="List the built-in ops instead.")
@flags.results
def list_results(ops: bool, results: str | None) -> Reply:
    """List the saved configs."""
    if ops:
        parts = {
            name: {"inputs": list(op.arguments), "outputs": list(op.outputs), "attributes": list(op.attributes)}
            for name, op in registry.built_in().items()
        }
        rows = [(name, *map(", ".join, lists.values())) for name, lists in parts.items()]
        print_table(("op", "inputs", "outputs", "attributes"), rows)
        return Reply({"ops": parts})
    folder, problems = Results(results), list[str]()
    listed, rows = [], []
    for path, record in folder.records(problems.append):
        state = _state(record)
        time = formatting.duration(record.time_us, record.time_kind, record.total_us)
        ratios = map(formatting.ratio, (record.gain, record.speed_up))
        rows.append((record.title, record.target, record.device, time, *ratios, state))
        listed.append(_as_json(path, record, state))
    if rows:
        figures = "time", "over default", "over baseline"
        print_table(("workload", "target", "device", *figures, "state"), rows, figures)
    else:
        say(f"Nothing is saved in {folder.folder}. Try `veritune tune OP`; `veritune list --ops` names the ops.")
    return _reply({"records": listed}, problems)


@click.command()
@click.argument("op")
@flags.narrowing
def show(op: str, **given: Any) -> Reply:
    """Show OP's saved configs in full. Flags narrow the choice."""
    folder, problems = Results(given["results"]), list[str]()
    found = _narrowed(folder.records(problems.append), op, given, folder)
    if not found and not problems:
        raise InputError(f"nothing is saved in {folder.folder} for {op} with those flags; see `veritune list`")
    listed = []
    for path, record in found:
        say(f"{record.title} on {record.target} ({record.device})", "bold")
        checked, state, fields = record.verification, _state(record, folder), record_fields(record)
        fields.append(("verified", f"{checked.rule}; on {', '.join(checked.input_sets)} with seeds {checked.seeds}"))
        if record.search:
            fields.append(("trials", formatting.counts(record.search.trials)))
            fields.append(("rejected", formatting.counts(record.search.rejects)))
        print_fields([*fields, ("state", state), ("saved", f"{path}, {record.saved_at}")])
        listed.append(_as_json(path, record, state))
    return _reply({"records": listed}, problems)


@click.command()
@click.argument("op", required=False)
@flags.narrowing
@click.option("--logs", is_flag=True, help="Also print what the compiler or the kernel printed before it failed.")
def rejects(op: str | None, logs: bool, **given: Any) -> Reply:
    """List the candidates that the latest searches rejected, each with its cause and a command that repeats it."""
    folder = Results(given["results"])
    searches = _narrowed(folder.latest_logs(complain), op, given, folder)
    if not searches:
        raise InputError(f"{folder.folder} has no log of a search{f' for {op} with those flags' if op else ''}")
    listed = []
    for path, header in searches:
        found = folder.rejects(path, complain)
        say(f"{header.title} on {header.target} ({header.device}): {len(found)} rejected", "bold")
        search = header.model_dump(include={"workload", "op_file", "target", "device"})
        for trial, command in found:
            fields = [("cause", f"{trial.status.replace('_', ' ')}: {trial.cause}")]
            fields += [("blame", trial.blame_words)] if trial.blame else []
            fields += [("config", trial.described), ("repeat", command)]
            if trial.log:
                fields += under("log", trial.log.splitlines() if logs else ["kept; --logs prints it"])
            say()
            print_fields(fields)
            own = trial.model_dump(include={"config", "status", "cause", "blame", "log", "seed"})
            listed.append(search | own | {"command": command})
    return Reply({"rejects": listed})


@click.command()
@click.argument("op", required=False)
@flags.narrowing
@click.option("--save", metavar="FILE", help="Write the hash of each config's code, as this machine builds it now.")
@click.option("--against", metavar="FILE", help="Compare with a file from --save, and not with the records.")
@flags.jobs
def changed(op: str | None, save: str | None, against: str | None, **given: Any) -> Reply:
    """Build the saved configs, and show which now give other code. Exits 1 if any does.

    A record of another device, or of an earlier release, has no hash to compare with. To cover those too, run
    --save before a change and --against after it.
    """
    folder, problems = Results(given["results"]), list[str]()
    records = _narrowed(folder.records(problems.append), op, given, folder)
    if not records and not problems:
        raise InputError(f"nothing that matches is saved in {folder.folder}; see `veritune list`")
    before = Snapshot.read(Path(against)) if against else None
    if against and before is None:
        raise InputError(f"cannot read {against}: there is no such file")
    placement = Placement(given["jobs"], None, complain)
    changes, rows = [], []
    for (_, record), change in zip(records, rebuild(records, folder, placement, before), strict=True):
        changes.append(change)
        state = change.state.replace("_", " ")
        complain(f"[{len(changes)}/{len(records)}] {state}: {record.title}")
        if state != "same":
            rows.append((record.title, record.target, record.device, state, change.note))
    if save:
        codes = {change.path: change.code for change in changes if change.code}
        write_atomically(Path(save), Snapshot(codes=codes).model_dump_json(indent=1) + "\n")
    if rows:
        print_table(("workload", "target", "device", "code", "note"), rows)
    states = Counter[str](change.state for change in changes)
    say(formatting.counts(states), "bold")
    summary = {"states": states, "records": list(map(vars, changes))}
    return _reply(summary, problems, 1 if states.keys() - {"same", "unknown"} else 0)


def _narrowed(
    found: Iterable[tuple[Path, Stored]], op: str | None, given: dict[str, Any], folder: Results
) -> list[tuple[Path, Stored]]:
    """Keep the stored results that the op and the flags name."""
    options = flags.of_workload(given)
    if options and op is None:
        raise InputError("name the op that those flags belong to")
    workload = workload_for(op, **options) if op else None
    wanted = {name: folder.fields(workload).get(name) for name in ("op", *options)} if workload else {}
    op_file = workload.op.origin(folder.folder) if workload else None
    target = targets.read_name(given["target"] or targets.AUTO)
    chip = given["chip"] and targets.read_chip(given["chip"])

    def is_wanted(stored: Keyed) -> bool:
        fields = stored.workload.model_dump()
        return (
            all(fields.get(name) == value for name, value in wanted.items())
            and (workload is None or not folder.is_of_another_file(stored, op_file))
            and target in (targets.AUTO, stored.target)
            and (not chip or targets.chip_of(stored.target, stored.device) == chip)
        )

    return [(path, stored) for path, stored in found if is_wanted(stored)]


def record_fields(record: Record) -> Fields:
    time = formatting.duration(record.time_us, record.time_kind, record.total_us)
    if record.spread_us is not None:
        time += f" (the measured median; the quartiles are {formatting.duration(record.spread_us)} apart)"
    kind = targets.known().get(record.target, Target)
    working = list(kind.explain(record.estimate).items()) if record.estimate else []
    if record.baseline_estimate and record.baseline_config != record.config:
        working.append(("baseline", kind.explain(record.baseline_estimate).get("counts", "")))
    warnings = [("warning", warning) for warning in record.warnings]
    if not record.timing.is_steady:
        warnings.append(("warning", "the spread is too wide for the nightly to use this time; tune on a quiet machine"))
    return [*_speed_ups(record), ("config", record.described), *warnings, ("time", time), *working]


def _speed_ups(record: Record) -> Fields:
    """What tuning gained over our own default comes first, and another baseline second."""
    lines = []
    if record.gain and not LANGUAGES.keys() & record.workload.model_dump():  # a user's kernel has no default of ours
        default = formatting.duration(record.gain * record.latency_us, record.time_kind)
        lines.append(f"{formatting.ratio(record.gain)} over {OUR_DEFAULT}, which takes {default}")
        if record.gains and not is_written(record.config):
            tiles, formula = map(formatting.ratio, (record.gains.tiles, record.gains.formula))
            lines[0] += f": {formula} from the formula and {tiles} from the tiles"
    if record.baseline_name not in (None, OUR_DEFAULT):
        untuned = formatting.duration(record.baseline_latency_us, record.time_kind)
        lines.append(f"{formatting.ratio(record.speed_up)} over {record.baseline_name}, which takes {untuned}")
    return under("speed-up", lines or ["no baseline verified"])


def _as_json(path: Path, record: Record, state: str) -> dict[str, Any]:
    return record.model_dump() | {"path": str(path), "state": state, "gain": record.gain, "speed_up": record.speed_up}


def _reply(summary: dict[str, Any], problems: list[str], status: int = 0) -> Reply:
    """`problems` are the records that could not be read."""
    for problem in problems:
        complain(f"error: {problem}")
    return Reply(summary | {"problems": problems}, status or (StoreError.exit_status if problems else 0))


@cache
def _local(name: str, chip: str | None) -> Target | None:
    """This machine's target, if finding it takes no download."""
    with suppress(VerituneError, KeyError):
        if targets.known()[name].is_set_up():
            return targets.select(name, chip=chip)
    return None


@cache
def _knobs(target: Target) -> dict[str, Knob]:
    """Every op in the language has the same knobs, and the same choices that are not sizes."""
    return {knob.name: knob for knob in target.space(workload_for(min(registry.built_in()), shape=(1, 1))).knobs}


def _state(record: Record, folder: Results | None = None) -> str:
    """What can be said without building, and without running a user's op file.

    Only with the `folder` is the workload's own space made, which is slow, to check the config's sizes and formula.
    """
    target, fields = _local(record.target, record.chip), record.workload.model_dump()
    if target is None or record.workload.op not in registry.built_in() or (not folder and fields.keys() & LANGUAGES):
        return "not checked"
    if target.device != record.device:
        return "from another device"
    try:
        if folder:
            workload = workload_for(**folder.arguments_of(record))
            if note := Hint.saved(record, workload, target.space(workload)).note:
                return f"unsafe: {note}"
        for name, value in record.config.items() if folder is None else ():
            if (knob := _knobs(target).get(name)) is None:
                raise InputError(f"the knob {name} no longer exists; tune again")
            if not (knob.numeric or knob.open):
                knob.read(value)
    except InputError as error:
        return f"stale: {error}"
    if reason := record.why_not_comparable(target.timing_version):
        return f"its time is no baseline: {reason}"
    return "current, with warnings" if record.warnings else "current"
