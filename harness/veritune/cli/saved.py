"""`veritune list` and `veritune show`: what a results folder holds."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import click

from veritune import targets
from veritune.cli import flags
from veritune.cli.output import complain, console, print_fields, print_json, print_table
from veritune.errors import InputError, VerituneError
from veritune.lang.formula import is_written
from veritune.lifting.lift import workload_for
from veritune.search.space import Knob
from veritune.store.formats import Keyed, Record
from veritune.store.neighbours import Hint
from veritune.store.results import Results
from veritune.support import formatting
from veritune.targets.base import OUR_DEFAULT, Target
from veritune.workloads import registry
from veritune.workloads.options import LANGUAGES


@click.command("list")
@click.option("--ops", is_flag=True, help="List the built-in ops instead.")
@flags.results
@flags.as_json
def list_results(ops: bool, results: str | None, as_json: bool) -> int:
    """List the saved configs."""
    out = console(as_json)
    if ops:
        parts = {
            name: {"inputs": list(op.arguments), "outputs": list(op.outputs), "attributes": list(op.attributes)}
            for name, op in registry.built_in().items()
        }
        rows = [(name, *map(", ".join, lists.values())) for name, lists in parts.items()]
        print_table(out, ("op", "inputs", "outputs", "attributes"), rows)
        if as_json:
            print_json({"ops": parts})
        return 0
    folder, problems = Results(results), list[str]()
    found = list(folder.records(problems.append))
    states, rows = [_state(record) for _, record in found], []
    for (_, record), state in zip(found, states, strict=True):
        time = formatting.duration(record.time_us, record.time_kind, record.total_us)
        ratios = map(formatting.ratio, (record.gain, record.speed_up))
        rows.append((record.title, record.target, record.device, time, *ratios, state))
    if rows:
        figures = "time", "over default", "over baseline"
        print_table(out, ("workload", "target", "device", *figures, "state"), rows, figures)
    else:
        out.print(f"Nothing is saved in {folder.folder}. Try `veritune tune OP`; `veritune list --ops` names the ops.")
    return _finish(found, states, problems, as_json)


@click.command()
@click.argument("op")
@flags.workload
@flags.narrowing
@flags.results
@flags.as_json
def show(op: str, results: str | None, as_json: bool, **given: Any) -> int:
    """Show OP's saved configs in full. Flags narrow the choice."""
    folder, problems = Results(results), list[str]()
    is_wanted = narrowing(op, given, folder)
    found = [(path, record) for path, record in folder.records(problems.append) if is_wanted(record)]
    if not found and not problems:
        raise InputError(f"nothing is saved in {folder.folder} for {op} with those flags; see `veritune list`")
    out, states = console(as_json), [_state(record, folder) for _, record in found]
    for (path, record), state in zip(found, states, strict=True):
        out.print(f"{record.title} on {record.target} ({record.device})", style="bold")
        checked = record.verification
        fields = [("verified", f"{checked.rule}; on {', '.join(checked.input_sets)} with seeds {checked.seeds}")]
        if record.search:
            fields += [
                ("trials", formatting.counts(record.search.trials)),
                ("rejected", formatting.counts(record.search.rejects)),
            ]
        fields += [("state", state), ("saved", f"{path}, {record.saved_at}")]
        print_fields(out, [*record_fields(record), *fields])
    return _finish(found, states, problems, as_json)


def narrowing(op: str | None, given: dict[str, Any], folder: Results) -> Callable[[Keyed], bool]:
    """Return a test of whether a stored result is one that the op and the flags name."""
    options = flags.take_workload(given)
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

    return is_wanted


def record_fields(record: Record) -> list[tuple[str, str]]:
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


def _speed_ups(record: Record) -> list[tuple[str, str]]:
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
    return [("" if number else "speed-up", line) for number, line in enumerate(lines or ["no baseline verified"])]


def _finish(found: list[tuple[Path, Record]], states: list[str], problems: list[str], as_json: bool) -> int:
    for problem in problems:
        complain(f"error: {problem}")
    if as_json:
        records = [
            record.model_dump() | {"path": str(path), "state": state, "gain": record.gain, "speed_up": record.speed_up}
            for (path, record), state in zip(found, states, strict=True)
        ]
        print_json({"records": records, "problems": problems})
    return 2 if problems else 0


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
