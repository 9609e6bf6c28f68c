import gzip
import itertools
import json
from pathlib import Path

import pytest

import veritune
from support import veritune_cli, write
from veritune.search.tables import measurements

POINTS = [(tile, mode) for tile in (8, 16, 32, 64, 1024) for mode in ("sum", "max")]
TIMES = [4.5, None, 2.25, 3.0, 1.5, 0.75, 6.0, 7.5, 9.0, 1200.5]


def table(header="tile,mode,time_ms", row="{tile},{mode},{time}", end=""):
    lines = [
        row.format(tile=tile, mode=mode, time=time or "", rate=9 / time if time else "", n=n, odd=n * n + 0.5)
        for n, ((tile, mode), time) in enumerate(zip(POINTS, TIMES, strict=True))
    ]
    return "\n".join([header, *lines, end])


def read(text, **options):
    return measurements.read(Path(write("table.csv", text)), **options)


def kernel_tuner_cache(**top):
    cache = {
        f"{tile},{mode},1": {"tile": tile, "mode": mode, "fixed": 1, "time": time or "RuntimeFailedConfig"}
        | ({"times": [time], "compile_time": 900.0, "GFLOP/s": 9 / time} if time else {})
        for (tile, mode), time in zip(POINTS, TIMES, strict=True)
    }
    return json.dumps({"tune_params_keys": ["tile", "mode", "fixed"], **top, "cache": cache})


def kernel_tuner_list(**options):
    results = list(json.loads(kernel_tuner_cache())["cache"].values())
    results = [result | {"occupancy": n % 3} if "times" in result else result for n, result in enumerate(results)]
    return json.dumps(results + results[2:3], **options)


def t4(with_time=True):
    results = [
        {
            "configuration": {"tile": str(tile), "mode": mode},
            "times": {"compilation": 900, "runtimes": [time / 2, time * 1.5] if time else []},
            "invalidity": "correct" if time else "compile",
            "correctness": 1,
            "objectives": ["time"],
            "measurements": [
                *([{"name": "time", "value": time or 0, "unit": "ms"}] if with_time else []),
                {"name": "dram_utilization", "value": n % 3, "unit": ""},
            ],
        }
        for n, ((tile, mode), time) in enumerate(zip(POINTS, TIMES, strict=True))
    ]
    return json.dumps({"schema_version": "1.0.0", "results": results})


def ktt():
    results = [
        {
            "Configuration": [{"Name": "tile", "Value": tile}, {"Name": "mode", "Value": mode}],
            "Status": "Ok" if time else "ValidationFailed",
            "TotalDuration": time or 0.001,
            "ComputationResults": [{"ProfilingData": {"Counters": [{"Name": "inst_executed", "Value": tile}]}}],
        }
        for (tile, mode), time in zip(POINTS, TIMES, strict=True)
    ]
    return json.dumps({"Metadata": {"TimeUnit": "Milliseconds"}, "Results": results})


def t4_in(units, name="time"):
    document = json.loads(t4().replace('"time"', f'"{name}"'))
    for result, (unit, factor) in zip(document["results"], itertools.cycle(units.items())):
        result["measurements"][0].update(unit=unit, value=result["measurements"][0]["value"] * factor)
    return json.dumps(document)


def observed_before_the_time(name, failures=True):
    results = [
        {"tile": tile, "mode": mode} | ({name: n % 3} if time or not failures else {}) | {"time": time or "ErrorConfig"}
        for n, ((tile, mode), time) in enumerate(zip(POINTS, TIMES, strict=True))
    ]
    return json.dumps(results)


SAME_TABLE = {
    "plain": table(),
    "tabs": table().replace(",", "\t"),
    "semicolons and decimal commas": table().replace(",", ";").replace(".", ",").replace("1024", "1.024"),
    "thousands": table().replace("1200.5", '"1,200.5"').replace("1024", '"1,024"'),
    "trailing separator": table().replace("\n", ",\n"),
    "spaces and empty rows": table().replace(",", " , ").replace("\n16", "\n   \n,,\n16"),
    "mark, title and units": "\ufeffRun of Monday\n\n" + table("tile,mode,time_ms\n-,,ms").replace("\n", "\r\n"),
    "time first": table("time_ms,tile,mode", "{time},{tile},{mode}"),
    "a rate last": table("tile,mode,time_ms,GFLOPS", "{tile},{mode},{time},{rate}"),
    "other results": table(",tile,mode,watts,Time (ms),compile_time,notes", "{n},{tile},{mode},{odd},{time},{odd},ok"),
    "a failure in words": table().replace("max,\n", "max,N/A\n"),
    "total": table(end="Total,,1235"),
    "total in another language": table(end="Summe,,1235"),
    "unlabelled total": table(end=",,1235"),
    "summed knobs": table(end="2288,0,1235"),
    "statistics": table(end="mean,,137.2\nmin,,0.75"),
    "a title in brackets": "[3] Monday\n" + table(),
    "T4": t4(),
    "T4 with only its runs": t4(with_time=False),
    "T4 with a wrong result": t4().replace('"compile", "correctness": 1', '"correct", "correctness": 0'),
    "T4 in several units": t4_in({"ms": 1, "us": 1e3, "seconds": 1e-3, "ns": 1e6}),
    "T4 with a time by its unit alone": t4_in({"s": 1}, "result"),
    "an observer that failures lack": observed_before_the_time("spills"),
    "an observer that follows from the knobs": observed_before_the_time("spills", failures=False),
    "KTT": ktt(),
    "list": kernel_tuner_list(indent=1),
    "list and environment": f'[{kernel_tuner_list()}, {{"device_name": "A100"}}]',
    "cache": kernel_tuner_cache(),
    "open cache": kernel_tuner_cache(objective="time")[:-2] + ",\n",
    "early cache": kernel_tuner_cache().replace('"RuntimeFailedConfig"', "1e20"),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_table_reads_the_same_however_it_was_saved(form):
    found = read(SAME_TABLE[form])
    assert (found.knobs, found.points, found.costs) == (["tile", "mode"], POINTS, pytest.approx(TIMES))


@pytest.mark.parametrize("values", [("a", "A"), ("1,2", "1,20"), ("3.1", "3.10"), ("01", "1")])
def test_different_values_of_a_knob_stay_different(values):
    as_csv = "shape;time\n{};1\n{};2\n".format(*values)
    as_list = json.dumps([{"shape": value, "time": time} for time, value in enumerate(values, 1)])
    for text in (as_csv, as_list):
        assert (read(text).points, read(text).costs) == ([(value,) for value in values], [1, 2])


def test_a_short_search_of_a_large_space_keeps_its_last_knobs():
    results = [{"a": n, "b": n * 7 % 5, "c": n % 2, "num_regs": n % 3, "time": n + 1} for n in range(6)]
    assert read(json.dumps(results)).knobs == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (table("tile,mode,GFLOPS", "{tile},{mode},{rate}"), {}),
        (table("tile,mode,score", "{tile},{mode},{rate}"), {"objective": "Score", "maximize": True}),
        (table("tile,mode,time,GB/s", "{tile},{mode},{odd},{rate}"), {"objective": "GB/s"}),
        (kernel_tuner_cache(objective="GFLOP/s"), {}),
    ],
    ids=["by its name", "as told", "beside a time", "cache"],
)
def test_a_rate_is_maximised(text, options):
    found = read(text, **options)
    assert found.points == POINTS and found.costs == pytest.approx([time and time / 9 for time in TIMES])


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (table(header=""), {}, r"csv:2: expected a header"),
        (table("tile,mode,score"), {}, "name it with --objective"),
        (table("tile,mode,score"), {"objective": "score"}, "--maximize or --minimize"),
        (table("tile,mode,cold_ms,warm_ms", "{tile},{mode},{time},{odd}"), {}, "'cold_ms', 'warm_ms'"),
        (table(end="2,,17"), {}, r"csv:12: 'mode' is empty"),
        (table("id,tile,time", "{n},{tile},{time}"), {}, r"csv:3: repeats the config of .*csv:2"),
        (table(), {"knobs": ["tile", "mood"]}, "did you mean 'mode'"),
        ("a;time\n1;1,250\n2;3,500\n", {}, r"csv:2: cannot tell whether the comma in 1,250"),
        ("a,b,time\n1,2\n", {}, r"csv:2: 2 fields, where the header has 3"),
        ("a,time\n1,-2\n", {}, r"csv:2: time must be a positive number"),
        ("a;time\ncaf\xe9;1\ncafe\u0301;2\n", {}, r"csv:3: repeats the config"),
        ('[{"a": 1, "time": "ErrorConfig"}, {"a": 1, "time": 2}]', {}, "at least one measured time"),
        ('{"results": []}', {}, "not a Kernel Tuner cache"),
        ("[1, 2, 3]", {}, "is JSON, but a list of something other than results"),
        ('{"name": "x"}', {}, "an object with the keys 'name'"),
        ('{"results": [{"time": 1}]}', {}, "result 1 is not a T4 result: it has no 'configuration'"),
        ('{"results": [{"configuration": 3}]}', {}, "result 1: 'configuration' must be an object"),
        ('[{"a": 1}, 3]', {}, "result 2 is not a Kernel Tuner result"),
        (t4_in({"ms": 1, "cycles": 1}), {}, "result 4 is in 'cycles', which cannot be converted to the 'ms'"),
        (kernel_tuner_cache()[:200], {}, "not valid JSON"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "",
)
def test_an_ambiguous_or_broken_table_is_refused_with_the_cause(text, options, cause):
    with pytest.raises(veritune.InputError, match=cause):
        read(text, **options)


def test_replay_says_how_it_read_the_table():
    Path("cache.json.gz").write_bytes(gzip.compress(kernel_tuner_cache().encode()))
    said = veritune_cli("replay", "cache.json.gz", "--objective", "GFLOP/s", "--seeds", 1).stdout
    assert "GFLOP/s: the highest is 12, and 1 failed" in said and "tile, mode\n" in said
