"""Find the saved configs that build to other code than they did. Nothing is run or timed."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from veritune.errors import InputError, ToolchainError
from veritune.lifting.lift import workload_for
from veritune.store.formats import Record, Versioned
from veritune.store.results import Results
from veritune.tuning.placement import Placement
from veritune.workers.job import Failure


class Snapshot(Versioned):
    """The code that each record's config built to on one machine, by the record's path in its folder."""

    codes: dict[str, str]


@dataclass(frozen=True)
class Change:
    path: str  # of the record, in its folder
    state: Literal["same", "changed", "build_failed", "stale", "unknown"]
    note: str = ""
    code: str | None = None


def rebuild(
    records: Sequence[tuple[Path, Record]], results: Results, placement: Placement, before: Snapshot | None
) -> Iterator[Change]:
    """Compare each config's code with the one in `before` or, without that, in its record."""
    locating = threading.Lock()

    def examine(entry: tuple[Path, Record]) -> Change:
        path, record = entry[0].relative_to(results.folder).as_posix(), entry[1]
        try:
            with locating:
                target, workers = placement.locate(record.target, (), record.chip)
            workload = workload_for(**results.arguments_of(record))
        except (ToolchainError, InputError) as error:
            return Change(path, "unknown", str(error))
        is_ours = target.device == record.device
        try:
            config = record.config_in(target.space(workload))
        except InputError as error:
            was_built = path in before.codes if before else is_ours
            return Change(path, "stale" if was_built else "unknown", str(error))
        built = workers.run(target.build_job(workload, config))
        if isinstance(built, Failure):
            return Change(path, "build_failed", built.cause)
        code = target.code(config, built)
        earlier = before.codes.get(path) if before else record.code if is_ours else None
        if earlier is None:
            why = "it is not in the snapshot" if before else "its record has no code hash of this device"
            return Change(path, "unknown", why, code)
        return Change(path, "same" if code == earlier else "changed", "", code)

    return placement.local.map(examine, records)
