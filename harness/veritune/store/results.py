"""One results folder. Each record is a file of its own, so that diffs are small and tuners do not collide."""

import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock

from veritune.checking.compare import Tolerance
from veritune.errors import StoreError
from veritune.store.formats import Record, WorkloadFields
from veritune.store.trial_log import LogHeader, TrialLog
from veritune.support.files import digest, write_atomically, writing
from veritune.targets.base import Target
from veritune.workloads.workload import Workload

Complain = Callable[[str], None]


def identity(workload: Workload, target: Target) -> dict[str, object]:
    """The fields of `Keyed` for a result made now."""
    fields = {"workload": WorkloadFields(**workload.to_json()), "fingerprint": target.fingerprint(workload)}
    return fields | {"target": target.name, "device": target.device}


class Results:
    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = Path(folder or os.environ.get("VERITUNE_RESULTS") or "results").expanduser()
        if self.folder.exists() and not self.folder.is_dir():
            raise StoreError(f"{self.folder} is a file, so it cannot be the results folder")

    def path(self, workload: Workload, target: Target) -> Path:
        return self.folder / "tuned" / _device_folder(target) / f"{workload.key}.json"

    def find(self, workload: Workload, target: Target) -> Record | None:
        """Return this device's record, stale or not."""
        return read_record(self.path(workload, target))

    def records(self, complain: Complain) -> Iterator[tuple[Path, Record]]:
        for path in sorted(self.folder.glob("tuned/*/*/*.json")):
            try:
                if record := read_record(path):
                    yield path, record
            except StoreError as error:
                complain(str(error))

    def save(self, workload: Workload, target: Target, record: Record, judged: Record | None) -> Record:
        """Store `record` in place of `judged`, and return what is stored. A faster one saved since then stays."""
        path = self.path(workload, target)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.parent / ".lock"):
                current = read_record(path)
                is_rival = current and current != judged and not current.staleness(record.fingerprint)
                if current and is_rival and current.time_us <= record.time_us:
                    return current
                write_atomically(path, _readable(record))
        return record

    def log(self, workload: Workload, target: Target, tolerance: Tolerance) -> TrialLog:
        """Trials made with another fingerprint or tolerance go to another file, and are never resumed."""
        name = f"{workload.key}-{digest(target.fingerprint(workload), tolerance)[:8]}.jsonl"
        header = LogHeader.model_validate(identity(workload, target) | {"family": target.family})
        return TrialLog(self.folder / "logs" / _device_folder(target) / name, header)

    def log_paths(self) -> list[Path]:
        return sorted(self.folder.glob("logs/*/*/*.jsonl"))


def read_record(path: Path) -> Record | None:
    try:
        return Record.parse(path.read_bytes(), path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from None


def _device_folder(target: Target) -> Path:
    return Path(target.name) / re.sub(r"[^a-z0-9]+", "-", target.device.lower()).strip("-")


def _readable(record: Record) -> str:
    """One field to a line."""
    lines = [f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in record.model_dump().items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"
