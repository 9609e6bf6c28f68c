"""The candidates that searches rejected, as their logs have them."""

import json
import os
import shlex
from pathlib import Path

from veritune.errors import StoreError
from veritune.store.formats import Keyed
from veritune.store.results import Complain, Results
from veritune.store.trial_log import LoggedTrial, LogHeader, read_header, read_log
from veritune.workloads.workload import command_words


def latest_logs(results: Results, complain: Complain) -> list[tuple[Path, LogHeader]]:
    """The log that was written last, for each workload and device."""
    latest = {}
    for path in sorted(results.log_paths(), key=lambda path: path.stat().st_mtime_ns):
        try:
            if header := read_header(path):
                latest[header.target, header.device, header.op_file, header.workload.model_dump_json()] = path, header
        except StoreError as error:
            complain(str(error))
    return sorted(latest.values(), key=lambda found: found[0])


def read_rejects(path: Path, results: Results, complain: Complain) -> list[tuple[LoggedTrial, str]]:
    """Each comes with a command that builds and checks it again, and prints its source."""
    header, trials = read_log(path, complain)
    failed = [trial for trial in trials if trial.status != "ok"]
    return [(trial, _repeat_command(header, trial, results)) for trial in failed if header]


def naming_words(stored: Keyed, results: Results) -> list[str]:
    """The command-line arguments that name a stored result's workload and target. No op file is run for them."""
    options = results.options_of(stored)
    op = options.pop("op")
    file_stem, _, name = op.rpartition(".")
    if stored.op_file:
        op = f"{os.path.relpath(results.folder.resolve() / stored.op_file)}:{name}"
    elif file_stem:  # version 1 kept only the file's name
        op = f"{file_stem}.py:{name}"
    return [*command_words(op, options), "--target", stored.target, *(["--chip", stored.chip] if stored.chip else [])]


def _repeat_command(header: LogHeader, trial: LoggedTrial, results: Results) -> str:
    words = [*naming_words(header, results), "--seed", str(trial.seed)]
    for name, value in (header.checking | {"timeout": trial.timeout}).items():
        words += [] if value is None else [f"--{name.replace('_', '-')}", str(value)]
    words += ["--config", json.dumps(trial.config, separators=(",", ":")), "--show-source"]
    return f"veritune verify {shlex.join(words)}"
