"""Find the saved configs that build to other code than they did. Nothing is run or timed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from veritune.errors import InputError, ToolchainError
from veritune.lifting.lift import workload_for
from veritune.store.formats import Record, Versioned
from veritune.store.results import Results
from veritune.targets.base import Target
from veritune.tuning.placement import Placement
from veritune.workers.job import Failure

State = Literal["same", "changed", "build_failed", "stale", "unknown"]


class Snapshot(Versioned):
    """The code that each record's config built to on one machine, by the record's path in its folder."""

    codes: dict[str, str]


@dataclass(frozen=True)
class Change:
    name: str  # the record's path in its folder
    record: Record
    state: State
    note: str = ""
    code: str | None = None


def rebuild(
    records: Sequence[tuple[Path, Record]], results: Results, placement: Placement, before: Snapshot | None
) -> Iterator[Change]:
    """Compare each config's code with the one in `before` or, without that, in its record."""

    def locate(record: Record) -> Target | str:
        try:
            return placement.locate(record.target, (), record.chip)[0]
        except (ToolchainError, InputError) as error:
            return str(error)

    def examine(entry: tuple[Path, Record, Target | str]) -> Change:
        path, record, target = entry
        name = path.relative_to(results.folder).as_posix()
        if isinstance(target, str):
            return Change(name, record, "unknown", target)
        return _rebuilt(name, record, target, results, placement, before)

    return placement.local.map(examine, [(path, record, locate(record)) for path, record in records])


def _rebuilt(
    name: str, record: Record, target: Target, results: Results, placement: Placement, before: Snapshot | None
) -> Change:
    is_ours = target.device == record.device
    try:
        workload = workload_for(**results.arguments_of(record))
    except InputError as error:
        return Change(name, record, "unknown", str(error))
    try:
        config = record.config_in(target.space(workload))
    except InputError as error:
        was_built = name in before.codes if before else is_ours
        return Change(name, record, "stale" if was_built else "unknown", str(error))
    built = placement.local.run(target.build_job(workload, config))
    if isinstance(built, Failure):
        return Change(name, record, "build_failed", built.cause)
    code = target.code(config, built)
    earlier = before.codes.get(name) if before else record.code if is_ours else None
    if earlier is None:
        why = "it is not in the snapshot" if before else "its record has no code hash of this device"
        return Change(name, record, "unknown", why, code)
    return Change(name, record, "same" if code == earlier else "changed", "", code)
