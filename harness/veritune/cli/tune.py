"""`veritune tune`."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click

from veritune import targets
from veritune.cli import flags
from veritune.cli.output import STOPPED, Reply, complain, print_fields, print_formula, print_sources, say, under
from veritune.cli.progress import LiveProgress
from veritune.cli.saved import record_fields
from veritune.errors import InputError, ToolchainError
from veritune.kernels import verifier
from veritune.lifting.lift import lifted, workload_for
from veritune.measure.evaluator import Evaluator
from veritune.measure.trial import count_by_cause
from veritune.nightly import shape_list
from veritune.nightly.case import Case, as_error, cases_of_records, select, validate
from veritune.store.results import Results
from veritune.store.trial_log import checking_flags
from veritune.support import formatting, parsing
from veritune.targets.base import Target
from veritune.tuning import tuner
from veritune.tuning.placement import Placement
from veritune.tuning.records import both_times
from veritune.tuning.run import TuneResult
from veritune.tuning.settings import SETTINGS, Settings, read_settings
from veritune.workers.job import Failure
from veritune.workers.local import Workers
from veritune.workloads.op import Source
from veritune.workloads.workload import Workload

_LIFTED_DEFAULTS = 2


@click.command()
@click.argument("op")
@flags.workload
@flags.target
@flags.search
@click.option("--select", metavar="WORDS", multiple=True, help="With a list or a folder: only the cases that match.")
@flags.checking
@flags.placement
@flags.results
@flags.show_source
def tune(op: str, show_source: bool, **given: Any) -> Reply:
    """Search for the fastest verified config of OP, and save it.

    OP is a name from `veritune list --ops`, a file as my_op.py or my_ops.py:name, a YAML shape list, or a results
    folder, whose records are then tuned again where they lie.
    """
    settings = read_settings(**{name: given[name] for name in SETTINGS})
    is_folder = Path(op, "tuned").is_dir()
    is_list = is_folder or op.lower().endswith(flags.SHAPE_LIST_SUFFIXES)
    options = flags.of_workload(given)
    if is_list and (options or given["target"] or given["device"] or given["chip"]):
        raise InputError("a list or a folder gives its own workloads and targets; choose among them with --select")
    results = Results(given["results"] or (op if is_folder else None))
    placement = Placement(given["jobs"], given["ray"], complain)
    if is_list:
        listed = cases_of_records(Results(op), placement, complain) if is_folder else shape_list.read(Path(op))
        cases = [case for case in select(listed, given["select"]) if case.workload]
        validate(cases, placement)
    else:
        stated = {"device": parsing.device_ids(given["device"] or None), "chip": given["chip"]}
        cases = [Case(op, targets.read_name(given["target"] or targets.AUTO), workload_for(op, **options), stated)]

    summaries, statuses = [], []
    for case in cases:
        try:
            result = _tune_case(case, case.settings(settings), results, placement, show_source)
        except Exception as raised:
            if not is_list:
                raise
            error = as_error(raised)
            complain(f"{case.title} on {case.target}: {error}")
            summaries.append({"name": case.title, "target": case.target, "error": str(error)})
            is_excused = isinstance(error, ToolchainError) and case.stated.get("optional")
            statuses.append(0 if is_excused else error.exit_status)
            continue
        summaries.append(result.to_json())
        statuses.append(0 if result.record and not result.refused else 1)
        if result.interrupted:
            statuses = [STOPPED]
            break
    return Reply({"cases": summaries} if is_list else summaries[0], min(filter(None, statuses), default=0))


def _tune_case(case: Case, settings: Settings, results: Results, placement: Placement, show_source: bool) -> TuneResult:
    assert case.workload
    target, workers = case.locate(placement)
    with closing(LiveProgress()) as progress:
        result = tuner.tune(case.workload, target, results, settings, workers, progress)
    if show_source and result.config and not result.interrupted:
        built = workers.run(target.build_job(case.workload, result.config))
        print_sources(case.workload, result.config, None if isinstance(built, Failure) else built)
    if result.mended and result.config:
        print_formula(case.workload, {}, "the formula as written, which does not verify")
        print_formula(case.workload, result.config, "an equal one, which does")
    _summarise(result, _command("rejects", case.workload, target, results))
    if case.workload.source == Source.AKG_FUNCTION and not result.interrupted:
        print_fields([("lifted", _if_lifted(case.workload, settings, target, workers, results))])
    return result


def _if_lifted(workload: Workload, settings: Settings, target: Target, workers: Workers, results: Results) -> str:
    """What the function would take as a graph, with a default config."""
    try:
        workload = lifted(workload)
        evaluator = Evaluator(target.shortlist_target() or target, settings.suite(workload), workers, settings.timeout)
        found = verifier.first_that_verifies(evaluator, verifier.choices(evaluator, None, None)[:_LIFTED_DEFAULTS])
    except InputError as error:
        return str(error)
    command = _command("tune", workload, target, results, **checking_flags(evaluator.suite))
    trial = found.outcome.trial
    if not trial.time_us:
        return f"no default verifies ({trial.cause.partition(':')[0]}), but a search may: {command}"
    return f"{formatting.duration(trial.time_us, 'estimated', trial.latency_us)} before tuning: {command}"


def _command(name: str, workload: Workload, target: Target, results: Results, **more: object) -> str:
    folder = None if results.folder == Path("results") else results.folder
    others = formatting.flags(target=target.name, chip=target.chip_option, results=folder, **more)
    return f"veritune {name} {workload.flags()} {others}"


def _headline(result: TuneResult) -> str:
    if result.interrupted:
        return "Stopped early"
    if result.record is None:
        return "Nothing verified for"
    if result.refused:
        return "Nothing matched the record of"
    is_untuned = result.record.config == result.record.baseline_config
    return f"Nothing beat {result.record.baseline_name} for" if is_untuned else "Tuned"


def _rejects(result: TuneResult) -> list[tuple[str, str]]:
    """A baseline's candidates stand apart, since it is usual for some to fail, unless the fault is Veritune's."""
    compared = [trial for trial in result.history if result.record and trial.config in result.baselines]
    compared = [trial for trial in compared if not trial.blame_words.startswith("Veritune")]
    own = [trial for trial in result.history if trial not in compared]
    causes = count_by_cause(trial for trial in own if trial.budgeted)
    fields = under("rejected", (f"{count} {cause}" for cause, count in causes.items()))
    # A fault of a compiler is always shown, and the op's own where it kept everything from verifying.
    first = {trial.blame: trial.blame_words for trial in reversed(own)}
    shown = ("compiler",) if result.record else ("program", "precision", "compiler")
    fields += [("blame", first[party]) for party in shown if party in first]
    if failed := sum(trial.status != "ok" for trial in compared):
        words = f"{failed} of the baseline's {len(compared)} candidates failed to build, or were caught by the check. "
        words += "That is usual for untuned schedules; nothing is wrong with your install"
        fields.append(("set aside", words))
    return fields


def _summarise(result: TuneResult, rejects_command: str) -> None:
    say(f"{_headline(result)} {result.workload} on {result.target}, in {result.seconds:.0f} s", "bold")
    extras = {"resumed": result.resumed, "the same code as an earlier one": result.duplicates}
    trials = formatting.counts(result.trials) + (f" ({formatting.counts(extras)})" if any(extras.values()) else "")
    fields = [*(record_fields(result.winner) if result.winner else []), ("trials", trials), *_rejects(result)]
    if result.rejects:
        fields.append(("list them", rejects_command))
    if result.record and result.refused:
        times = both_times(result.refused.timing, result.record)
        fields.append(("saved", f"nothing, since it is slower: {times}. --accept saves it"))
    elif result.record:
        fields.append(("saved", f"{result.path}{' (its config is still the best)' * result.kept_saved_config}"))
    else:
        fields += [("for example", trial.cause) for trial in result.history if trial.cause][:1]
        fields += [("saved", "nothing")]
    if result.interrupted:
        fields.append(("to go on", "run the same command again"))
    print_fields(fields)
