"""One results folder. Each record is a file of its own, so that diffs are small and tuners do not collide."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from veritune.checking.suite import Suite
from veritune.errors import StoreError
from veritune.store.formats import Keyed, Record, WorkloadFields, doubts
from veritune.store.trial_log import LoggedTrial, LogHeader, TrialLog, checking_flags, read_header, read_log
from veritune.support import formatting
from veritune.support.files import digest, write_atomically, writing
from veritune.targets.base import Target
from veritune.workloads.options import LANGUAGES
from veritune.workloads.workload import Workload, naming_flags

T = TypeVar("T")
Complain = Callable[[str], None]


class Results:
    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = Path(folder or os.environ.get("VERITUNE_RESULTS") or "results").expanduser()
        if self.folder.exists() and not self.folder.is_dir():
            raise StoreError(f"{self.folder} is a file, so it cannot be the results folder")

    def identity(self, workload: Workload, target: Target) -> dict[str, object]:
        """The fields of `Keyed` that say what a result made now is a result of."""
        return {
            "workload": WorkloadFields(**self.fields(workload)),
            "op_file": workload.op.origin(self.folder),
            "target": target.name,
            "device": target.device,
            "chip": target.chip_option,
        }

    def fields(self, workload: Workload) -> dict[str, Any]:
        """A workload as it is stored. A kernel's path is relative to this folder, as an op file's is."""
        file, here = workload.kernel_file, self.folder.resolve()
        return workload.to_json() | ({file.language: Path(os.path.relpath(file.path, here)).as_posix()} if file else {})

    def path(self, workload: Workload, target: Target) -> Path:
        """Where the workload's record is or, if it has none, will be."""
        own = self._own_path(workload, target)
        if workload.op.origin(self.folder) is None or own.exists():
            return own
        unnamed_file = own.with_name(f"{workload.key}.json")  # version 1 did not note an op's file
        return unnamed_file if unnamed_file.exists() else self._left_behind(workload, target) or own

    def find(self, workload: Workload, target: Target) -> Record | None:
        """Return this device's record, stale or not."""
        return Record.read(self.path(workload, target))

    def find_usable(self, workload: Workload, target: Target) -> Record | None:
        """As `find`, but a kernel for any rows is served by a record of any row count: the largest."""
        own = self.find(workload, target)
        if own or not workload.any_rows:
            return own
        return next(iter(self.of_other_rows(workload, target)), None)

    def of_other_rows(self, workload: Workload, target: Target) -> list[Record]:
        """The records that differ from the workload at most in their rows, largest first."""

        def without_rows(fields: dict[str, Any]) -> dict[str, Any]:
            return fields | {"shape": fields["shape"][-1], "any_rows": target.any_rows or fields.get("any_rows")}

        pattern = f"{_device_folder(target)}/*-{workload.dtype}-*.json"
        found = [
            record
            for _, record in self.records(lambda _: None, pattern)  # whoever reads all records complains of bad ones
            if without_rows(record.workload.model_dump()) == without_rows(self.fields(workload))
            and not self.is_of_another_file(record, workload.op.origin(self.folder))
        ]
        return sorted(found, key=lambda record: (math.prod(record.workload.shape), record.workload.shape), reverse=True)

    def arguments_of(self, stored: Keyed) -> dict[str, Any]:
        """The keywords with which `workload_for` makes a stored result's workload again."""
        options, here = stored.workload.model_dump(), self.folder.resolve()
        options |= {name: os.path.normpath(here / options[name]) for name in LANGUAGES if name in options}
        if stored.op_file:
            options["op"] = f"{here / stored.op_file}:{_name_in_file(options['op'])}"
        return options

    def is_of_another_file(self, stored: Keyed, op_file: str | None) -> bool:
        """Whether a result belongs to some other op file that is still there."""
        if stored.op_file is None or stored.op_file == op_file:
            return False
        return (self.folder.resolve() / stored.op_file).resolve().exists()

    def records(self, complain: Complain, pattern: str = "*/*/*.json") -> Iterator[tuple[Path, Record]]:
        return _each_that_reads(sorted(self.folder.glob(f"tuned/{pattern}")), Record.read, complain)

    def save(self, workload: Workload, target: Target, record: Record, judged: Record | None) -> Record:
        """Store `record` in place of `judged`, and return what is stored. A better one saved since then stays."""
        path = self._own_path(workload, target)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.parent / ".lock"):
                former_path = self.path(workload, target)
                current = Record.read(former_path)
                if current and current != judged and _is_as_good(current, record):
                    return current
                write_atomically(path, _readable(record))
                if former_path != path:
                    former_path.unlink()
        return record

    def log(self, target: Target, suite: Suite) -> TrialLog:
        """Trials made with another fingerprint or a changed check go to another file, and are never resumed."""
        workload, fingerprint = suite.workload, target.fingerprint(suite.workload)
        checking = checking_flags(suite)
        name = f"{self._stem(workload)}-{digest(fingerprint, checking)[:8]}.jsonl"
        fields = self.identity(workload, target)
        fields |= {"fingerprint": fingerprint, "family": target.family, "checking": checking}
        return TrialLog(self.folder / "logs" / _device_folder(target) / name, LogHeader.model_validate(fields))

    def log_paths(self) -> list[Path]:
        return sorted(self.folder.glob("logs/*/*/*.jsonl"))

    def log_headers(self, complain: Complain) -> Iterator[tuple[Path, LogHeader]]:
        return _each_that_reads(self.log_paths(), read_header, complain)

    def latest_logs(self, complain: Complain) -> list[tuple[Path, LogHeader]]:
        """The log that was written last, for each workload and device."""
        by_age = sorted(self.log_headers(complain), key=lambda log: log[0].stat().st_mtime_ns)
        latest = {(head.target, head.device, head.op_file, str(head.workload)): (path, head) for path, head in by_age}
        return sorted(latest.values(), key=lambda log: log[0])

    def rejects(self, log: Path, complain: Complain) -> list[tuple[LoggedTrial, str]]:
        """Each comes with a command that builds and checks it again, and prints its source."""
        header, trials = read_log(log, complain)
        return [(trial, self._repeat_command(header, trial)) for trial in trials if header and trial.status != "ok"]

    def _repeat_command(self, header: LogHeader, trial: LoggedTrial) -> str:
        """No op file is run for it."""
        options = self.arguments_of(header)
        op = options.pop("op")
        if header.op_file:
            op = os.path.relpath(op)
        elif "." in op:  # version 1 kept only the file's name
            op = ".py:".join(op.rsplit(".", 1))
        where = formatting.flags(target=header.target, chip=header.chip)
        check = formatting.flags(seed=trial.seed, **header.checking, timeout=trial.timeout, config=trial.config)
        return f"veritune verify {naming_flags(op, options)} {where} {check} --show-source"

    def _stem(self, workload: Workload) -> str:
        files = list(filter(None, [workload.op.origin(self.folder), *map(self.fields(workload).get, LANGUAGES)]))
        return f"{workload.key}-{digest(*files)[:8]}" if files else workload.key

    def _own_path(self, workload: Workload, target: Target) -> Path:
        return self.folder / "tuned" / _device_folder(target) / f"{self._stem(workload)}.json"

    def _left_behind(self, workload: Workload, target: Target) -> Path | None:
        """Find the record that the op had before its file was moved or renamed."""
        for path, record in self.records(lambda _: None, f"{_device_folder(target)}/*-{workload.dtype}-*-*.json"):
            options = record.workload.model_dump()
            same_name = _name_in_file(options.pop("op")) == _name_in_file(workload.op.name)
            has_moved = record.op_file and not self.is_of_another_file(record, None)
            if has_moved and same_name and options == workload.options():
                return path
        return None


def _each_that_reads(
    paths: list[Path], read: Callable[[Path], T | None], complain: Complain
) -> Iterator[tuple[Path, T]]:
    for path in paths:
        try:
            if stored := read(path):
                yield path, stored
        except StoreError as error:
            complain(str(error))


def _name_in_file(op_name: str) -> str:
    return op_name.rpartition(".")[2]


def _is_as_good(rival: Record, record: Record) -> bool:
    if rival.why_not_comparable(record.timing_version):
        return False
    return (doubts(rival.warnings), rival.latency_us) <= (doubts(record.warnings), record.latency_us)


def _device_folder(target: Target) -> Path:
    return Path(target.name) / re.sub(r"[^a-z0-9]+", "-", target.device.lower()).strip("-")


def _readable(record: Record) -> str:
    """One field to a line."""
    lines = [f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in record.model_dump().items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"
