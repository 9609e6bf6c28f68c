"""What results for other workloads, devices and releases suggest. None of it is trusted: it is only tried first."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from veritune import targets
from veritune.lang.formula import FORMULA
from veritune.measure.trial import Trial
from veritune.search.ranking import Experience
from veritune.search.space import Config, Space
from veritune.store.formats import Keyed, Record, doubts
from veritune.store.results import Complain, Results
from veritune.store.trial_log import read_log
from veritune.support.files import bundled
from veritune.targets.base import Target
from veritune.workloads.workload import Workload, title

_FARTHEST_HINT = 2.5
_FARTHEST_EXPERIENCE = 4.0
_LOGS_USED = 6
# What a difference in each field counts for, beside the shape. Doubling the classes counts for 1.7.
_FIELD_DISTANCES = {"op": 0.5, "dtype": 0.5, "labels": 0.5}
_OTHER_FIELD = 0.15
_HANDICAP = 2
_USUAL_ROWS, _USUAL_ELEMENTS = 64, 2**21


@dataclass(frozen=True)
class Hint:
    """A config to try. It is `borrowed` if it was tuned for another workload, device or release."""

    config: Config
    origin: str
    borrowed: bool = False
    note: str | None = None  # why it is not the config that was saved

    @staticmethod
    def saved(record: Record, workload: Workload, space: Space) -> "Hint":
        """Raise `InputError` if the record is stale."""
        shape = record.workload.shape
        where = "" if tuple(shape) == workload.shape else f", tuned at {'x'.join(map(str, shape))}"
        return Hint(record.config_in(space), f"the saved config{where}", note=record.why_unsafe(space))


def search_time(trial: Trial) -> float | None:
    """The time that a search learns from. A kernel with warnings cannot beat a clean one, so it counts as slower."""
    return trial.latency_us and trial.latency_us * _HANDICAP ** doubts(trial.warnings)


def distance(workload: Workload, target: Target, other: Keyed) -> float:
    ours, theirs = workload.to_json(), other.workload.model_dump()
    *rows, classes = (max(1, extent) for extent in other.workload.shape)
    apart = 2.5 * abs(math.log(workload.classes / classes)) + 0.2 * abs(math.log(workload.rows / math.prod(rows)))
    differing = sorted(name for name in ours | theirs if name != "shape" and ours.get(name) != theirs.get(name))
    apart += sum(_FIELD_DISTANCES.get(name, _OTHER_FIELD) for name in differing)
    elsewhere = (other.target, other.device) != (target.name, target.device)
    return apart + 0.3 * elsewhere + 0.3 * (not target.resembles(other.device))


def at_usual_size(workload: Workload, target: Target, results: Results) -> Workload:
    """The shape to choose a config by, for a kernel that serves any row count: the largest that was tuned.

    Configs may round differently, so a choice by the first batch would make a row's bits depend on that batch.
    """
    for folder in (results, Results(bundled("results"))):
        for record in folder.of_other_rows(workload, target):
            return replace(workload, shape=tuple(record.workload.shape))
    return workload.with_rows(max(_USUAL_ROWS, _USUAL_ELEMENTS // workload.classes))


def hints(workload: Workload, target: Target, space: Space, results: Results, complain: Complain) -> Iterator[Hint]:
    """Yield saved configs that are valid here, nearest first, from the results folder and from the package.

    A costly config is left out if a default is not: it is slow to try, and seldom better.
    """
    shipped = Results(bundled("results"))
    folders = [results] if results.folder.resolve() == shipped.folder.resolve() else [results, shipped]
    family = [name for name, kind in targets.known().items() if kind.family == target.family]
    knobs = {knob.name for knob in space.knobs}
    has_cheap_default = any(not space.is_costly(space.point(config)) for config in space.defaults)
    found = [
        (distance(workload, target, record) + 0.4 * (folder is shipped), folder is shipped, record)
        for folder in folders
        for _, record in folder.records(complain)
        if record.target in family and _shares_knobs(record.config, knobs)
    ]
    for apart, is_shipped, record in sorted(found, key=lambda entry: entry[0]):
        if workload.any_rows and not target.any_rows and "any_rows" not in record.workload.model_dump():
            continue  # its tiles were cut to one batch
        elsewhere = (record.target, record.device) != (target.name, target.device)
        if elsewhere and record.workload.op != workload.op.name and target.on_host_cores:
            continue  # another op's config for another processor is a worse guess than the default
        lent = _lent(record, workload)
        config = space.adapt(lent) if apart <= _FARTHEST_HINT else None
        if config is None or (has_cheap_default and space.is_costly(space.point(config))):
            continue
        same = record.workload.model_dump() == results.fields(workload)
        origin = plain = f"the {'shipped' if is_shipped else 'saved'} config"
        origin += "" if same else f" of the nearest tuned workload, {title(record.workload.model_dump())}"
        if same and record.op_file not in (None, workload.op.origin(results.folder)):
            origin += f" of the op in {record.op_file}"
        if elsewhere:
            origin += f", from another device ({record.device})"
        elif same and record.current_config | space.complete(record.current_config) != config:
            origin += ", moved to the nearest config that exists"
        yield Hint(config, origin, origin != plain, record.why_unsafe(space) if FORMULA in lent else None)


def _lent(record: Record, workload: Workload) -> Config:
    """A form was chosen for its op's types and attributes, so it is lent only to other shapes."""
    is_alike = record.workload.model_dump() | {"shape": None} == workload.to_json() | {"shape": None}
    return {name: value for name, value in record.current_config.items() if is_alike or name != FORMULA}


def experience(
    workload: Workload, target: Target, space: Space, results: Results, own_log: Path, complain: Complain
) -> list[Experience]:
    """Return the trials of the nearest workloads on targets that share this one's knobs."""
    near = [
        (distance(workload, target, header), path)
        for path, header in results.log_headers(complain)
        if path != own_log and header.family == target.family
    ]
    past = []
    for apart, path in sorted(near)[:_LOGS_USED]:
        trials = read_log(path, complain)[1] if apart <= _FARTHEST_EXPERIENCE else []
        best = min(filter(None, map(search_time, trials)), default=None)
        for trial in trials:
            if best and space.has_knobs_of(trial.config) and trial.status != "timed_out":
                speed = best / (search_time(trial) or math.inf)
                weight = math.exp(min(near)[0] - apart)
                past.append(Experience(trial.config, speed, weight, search_time(trial), trial.features))
    return past


def _shares_knobs(config: Config, knobs: set[str]) -> bool:
    """A config made mostly of other knobs says nothing here. One that lacks newer knobs does."""
    return 2 * len(knobs & config.keys()) > len(config)
