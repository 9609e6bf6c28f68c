"""Other tuners' results in JSON, as a sheet: T4, KTT's own format, and Kernel Tuner's cache files and result lists."""

import json
import math
import re
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

from veritune.errors import InputError
from veritune.search.tables.cells import is_number
from veritune.search.tables.sheet import Sheet, SheetRow

_KERNEL_TUNER_FAILURE = 1e20  # the time that its early releases give a failed config
# What its own observers report. Their knobs, such as `nvml_gr_clock`, are named otherwise.
_OBSERVED = re.compile(r"num_regs|temperature|(core|mem)_freq|gr_voltage|\w+_(power|energy)")
_TELLING_COLLISIONS = 3  # so many are missing by chance once in 20 times
_PREFIXES = {"n": 1e-9, "u": 1e-6, "\u00b5": 1e-6, "\u03bc": 1e-6, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_SPELT_OUT = {"nano": "ns", "micro": "us", "milli": "ms", "mili": "ms", "sec": "s"}  # `mili` is in published files
Entry = dict[str, Any]


def read_json(path: Path, text: str) -> Sheet:
    match _parsed(path, text):
        case {"cache": dict(cache), "tune_params_keys": list(knobs), **rest}:
            entries = {f"{path}: the entry {key!r}": entry for key, entry in cache.items()}
            return _kernel_tuner(path, entries, list(map(str, knobs)), rest.get("objective", "time"))
        case {"results": list(results), **rest} if results:
            return _t4(path, _numbered(path, results, "configuration", "T4"), rest.get("metadata"))
        case {"Results": list(results)} if results:
            return _ktt(path, _numbered(path, results, "Configuration", "KTT"))
        case [[{"configuration": _}, *_] as results, dict()] | ([{"configuration": _}, *_] as results):
            return _t4(path, _numbered(path, results, "configuration", "T4"))
        case [[dict(), *_] as results, dict()] | ([dict(), *_] as results):  # with the environment, or without
            return _kernel_tuner_list(path, _numbered(path, results, None, "Kernel Tuner"))
        case dict(document):
            found = f"an object with the keys {', '.join(map(repr, list(document)[:6]))}" if document else "empty"
        case document:
            found = "a list of something other than results" if document else "an empty list"
    raise InputError(
        f"{path} is JSON, but {found}. It is not a Kernel Tuner cache ('tune_params_keys' and 'cache') or list of "
        "results, and has no T4 'results' or KTT 'Results'"
    )


def _parsed(path: Path, text: str) -> Any:
    text = text.rstrip()
    if text.endswith(",") and '"cache"' in text:  # a run that is under way, or was stopped, leaves its cache open
        text = text.removesuffix(",") + "}}"
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _numbered(path: Path, results: list[Any], needed: str | None, kind: str) -> dict[str, Entry]:
    entries = {f"{path}: result {number}": entry for number, entry in enumerate(results, 1)}
    for place, entry in entries.items():
        if not isinstance(entry, dict) or (needed and needed not in entry):
            raise InputError(f"{place} is not a {kind} result" + (f": it has no {needed!r}" if needed else ""))
    return entries


def _t4(path: Path, entries: dict[str, Entry], metadata: Any = None) -> Sheet:
    """Only the configuration holds knobs. Each measurement is converted to the unit that it first has."""
    unit_of_runs = metadata.get("timeunit", "ms") if isinstance(metadata, dict) else "ms"
    results, units = {}, dict[str, str]()
    for place, entry in entries.items():
        measured = _by_name(place, entry, "measurements", "name", "value")
        is_list = isinstance(entry.get("measurements"), list)
        own_units = _by_name(place, entry, "measurements", "name", "unit") if is_list else {}
        match entry.get("times"):
            case {"runtimes": [_, *_] as runs} if "time" not in measured and all(map(_is_real, runs)):
                measured["time"], own_units["time"] = statistics.fmean(runs), unit_of_runs
        failed = entry.get("invalidity", "correct") != "correct" or entry.get("correctness") == 0
        for name, unit in own_units.items():
            if unit and not failed and _is_real(measured[name]) and units.setdefault(name, str(unit)) != unit:
                measured[name] *= _conversion(place, str(unit), units[name])
        results[place] = _by_name(place, entry, "configuration", "name", "value"), measured, failed
    objectives = next((entry["objectives"] for entry in entries.values() if entry.get("objectives")), None)
    return replace(_sheet(path, results, objectives), units=units)


def _is_real(value: object) -> bool:
    return isinstance(value, int | float)


def _conversion(place: str, unit: str, wanted: str) -> float:
    """Return the factor between two units that differ in their SI prefix."""
    (own, own_base), (other, other_base) = _split_prefix(unit), _split_prefix(wanted)
    if own_base != other_base:
        raise InputError(f"{place} is in {unit!r}, which cannot be converted to the {wanted!r} of an earlier result")
    return own / other


def _split_prefix(unit: str) -> tuple[float, str]:
    unit = next((short for start, short in _SPELT_OUT.items() if unit.lower().startswith(start)), unit)
    return (_PREFIXES[unit[0]], unit[1:]) if unit[0] in _PREFIXES and unit[1:] else (1.0, unit)


def _ktt(path: Path, entries: dict[str, Entry]) -> Sheet:
    results = {}
    for place, entry in entries.items():
        config = _by_name(place, entry, "Configuration", "Name", "Value")
        results[place] = config, {"TotalDuration": entry.get("TotalDuration")}, entry.get("Status", "Ok") != "Ok"
    return _sheet(path, results, "TotalDuration")


def _by_name(place: str, entry: Entry, part: str, name_key: str, value_key: str) -> Entry:
    """Read a part of a result that is an object, or a list of names and values."""
    match entry.get(part) or {}:
        case dict(values):
            return dict(values)
        case list(pairs) if all(isinstance(pair, dict) and name_key in pair for pair in pairs):
            return {str(pair[name_key]): pair.get(value_key) for pair in pairs}
    raise InputError(f"{place}: {part!r} must be an object, or a list of objects with {name_key!r} and {value_key!r}")


def _kernel_tuner_list(path: Path, entries: dict[str, Entry]) -> Sheet:
    """A list does not say which keys are knobs. They come first, and observers' values on either side of `time`."""
    keys = max((list(entry) for entry in entries.values()), key=len)
    sheet = _kernel_tuner(path, entries, [], "time" if "time" in keys else None)
    in_every_result = [key for key in sheet.names if all(key in entry for entry in entries.values())]
    knobs = [key for key in in_every_result if key != "__error__" and not _OBSERVED.fullmatch(key)]
    if "time" in keys[1:] and keys != sorted(keys):
        knobs = _leading_knobs(sheet, [key for key in keys[: keys.index("time")] if key in knobs])
    sheet.results = [name for name in sheet.names if name not in knobs]
    return sheet


def _leading_knobs(sheet: Sheet, keys: list[str]) -> list[str]:
    """Return the first few keys, if they tell all configs apart and that can hardly be chance."""
    columns = list(map(sheet.column, keys))
    configs = len(set(zip(*columns, strict=True)))
    for count in range(1, len(keys)):
        if len(set(zip(*columns[:count], strict=True))) == configs:
            combinations = math.prod(len(set(column)) for column in columns[:count])
            is_telling = math.comb(configs, 2) >= _TELLING_COLLISIONS * combinations
            return keys[:count] if is_telling or (count > 1 and combinations == configs) else keys
    return keys


def _kernel_tuner(path: Path, entries: dict[str, Entry], knobs: list[str], objective: Any) -> Sheet:
    results = {}
    for place, entry in entries.items():
        if not isinstance(entry, dict) or not entry.keys() >= set(knobs):
            raise InputError(f"{place} does not give every one of 'tune_params_keys'")
        time = entry.get("time")
        is_no_time = time == _KERNEL_TUNER_FAILURE or (isinstance(time, str) and not is_number(time))
        failed = "__error__" in entry or is_no_time
        rest = {name: value for name, value in entry.items() if name not in knobs}
        if failed and not knobs:  # any of the other keys may be a knob
            rest, failed = rest | {"time": None}, False
        results[place] = {name: entry[name] for name in knobs}, rest, failed
    return _sheet(path, results, objective)


def _sheet(path: Path, results: dict[str, tuple[Entry, Entry, bool]], objective: Any) -> Sheet:
    """Each result has its knobs, what was measured, and whether it failed."""
    knobs = list(dict.fromkeys(name for config, _, _ in results.values() for name in config))
    scalars = (
        name for _, found, _ in results.values() for name, value in found.items() if not isinstance(value, list | dict)
    )
    names = list(dict.fromkeys([*knobs, *scalars]))
    rows = []
    for place, (config, measured, failed) in results.items():
        values = config if failed else measured | config
        cells = {name: "" if values.get(name) is None else str(values[name]) for name in names}
        rows.append(SheetRow(place, cells))
    if isinstance(objective, list):
        objective = objective[0] if len(objective) == 1 else None
    return Sheet(path, names, rows, knobs, objective and str(objective), is_log=True)
