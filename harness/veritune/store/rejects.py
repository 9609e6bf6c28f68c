"""The candidates that searches rejected, as their logs have them."""

import json
import os
import shlex
from pathlib import Path

from veritune.store.results import Complain, Results
from veritune.store.trial_log import LoggedTrial, LogHeader, read_log
from veritune.support import formatting
from veritune.workloads.workload import command_words


def latest_logs(results: Results, complain: Complain) -> list[tuple[Path, LogHeader]]:
    """The log that was written last, for each workload and device."""
    by_age = sorted(results.log_headers(complain), key=lambda log: log[0].stat().st_mtime_ns)
    latest = {(head.target, head.device, head.op_file, str(head.workload)): (path, head) for path, head in by_age}
    return sorted(latest.values(), key=lambda log: log[0])


def read_rejects(path: Path, results: Results, complain: Complain) -> list[tuple[LoggedTrial, str]]:
    """Each comes with a command that builds and checks it again, and prints its source."""
    header, trials = read_log(path, complain)
    return [(trial, _repeat_command(header, trial, results)) for trial in trials if header and trial.status != "ok"]


def _repeat_command(header: LogHeader, trial: LoggedTrial, results: Results) -> str:
    """No op file is run for it."""
    options = results.options_of(header)
    op = options.pop("op")
    file_stem, _, name = op.rpartition(".")
    if header.op_file:
        op = f"{os.path.relpath(results.folder.resolve() / header.op_file)}:{name}"
    elif file_stem:  # version 1 kept only the file's name
        op = f"{file_stem}.py:{name}"
    config = json.dumps(trial.config, separators=(",", ":"))
    where = formatting.flags(target=header.target, chip=header.chip)
    check = formatting.flags(seed=trial.seed, **header.checking, timeout=trial.timeout, config=config)
    return f"veritune verify {shlex.join(command_words(op, options))} {where} {check} --show-source"
