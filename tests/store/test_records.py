"""A record follows the kernel that was built, and belongs to one op's file."""

import json
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import veritune
from fake_target import SMALL_FAKE
from support import BRIEF_COMMAND, ROOT, brief_timing, cli_json, edit_record, records, veritune_cli, write  # noqa: F401
from veritune import targets
from veritune.lifting.lift import workload_for
from veritune.nightly.history import History
from veritune.store.formats import Record
from veritune.store.results import Results
from veritune.store.trial_log import read_log
from veritune.support.formatting import duration

ROUNDS = (ROOT / "tests/data/rounds.py").read_text()


def write_op(path, rounds):
    Path(path).parent.mkdir(exist_ok=True)
    write(path, ROUNDS.replace("ROUNDS = 10", f"ROUNDS = {rounds}"))


def only_case(*args, **options):
    [case] = cli_json("nightly", "list.yaml", *args, **options)["cases"]
    return case | {"notes": " ".join(case["notes"])}


@pytest.mark.parametrize("target", ["fake", "fake-sim"])
def test_an_op_edited_to_do_more_work_is_slower_until_it_is_accepted(fake, target):
    write_op("rounds.py", 1)
    write("list.yaml", f"cases: [{{op: rounds.py, target: {target}, shape: [16, 64], dtype: float32, trials: 1}}]")
    assert only_case("--accept")["status"] == "passed"
    [path] = records()
    edit_record(path, spread_us=0)
    saved = path.read_text()

    write_op("rounds.py", 40)
    slower = only_case("--tune", status=1)
    assert slower["status"] == "slower" and "other code" in slower["notes"] and slower["change"] > 1.05
    assert cli_json("changed", status=1)["states"] == {"changed": 1}
    assert "nothing, since it is slower" in veritune_cli("tune", "list.yaml", status=1).stdout
    assert path.read_text() == saved

    accepted = only_case("--accept")
    assert f"where the record had {duration(Record.parse(saved, path).latency_us)}" in accepted["notes"]
    assert Record.read(path).time_us == accepted["time_us"] > json.loads(saved)["time_us"]
    assert Record.read(path).code != json.loads(saved)["code"]


def test_moving_and_renaming_source_files_changes_no_verdict(tmp_path):
    write_op("first.py", 1)
    write("list.yaml", "cases: [{op: first.py, target: cpu, shape: [9, 6]}]")
    only_case("--accept")
    edit_record(records()[0], spread_us=0, time_us=1e6, undisturbed_us=1e6)

    for folder in ("harness", "ops", "tuning_spaces"):
        shutil.copytree(ROOT / folder, f"copy/{folder}")
    cpu_folder = Path("copy/harness/veritune/targets/cpu")
    (cpu_folder / "emitter.py").rename(cpu_folder / "renamed.py")
    for source in cpu_folder.glob("*.py"):
        source.write_text(source.read_text().replace("cpu.emitter", "cpu.renamed"))
    Path("moved").mkdir()
    Path("first.py").rename("moved/second.py")
    write("list.yaml", "cases: [{op: moved/second.py, target: cpu, shape: [9, 6]}]")
    case = only_case(command=BRIEF_COMMAND, env={"PYTHONPATH": str(tmp_path / "copy/harness")})
    assert case["stored_time_us"] == 1e6 and case["change"] < 1 and "other code" not in case["notes"]

    only_case("--accept")
    assert [Record.read(path).op_file for path in records()] == ["../moved/second.py"]


def test_ops_of_one_name_in_two_files_are_two_cases_and_two_records(fake):
    write_op("old/op.py", 1)
    write_op("new/op.py", 1)
    write("list.yaml", "cases: [{op: [old/op.py, new/op.py], target: fake, shape: [9, 6]}]")
    cli_json("nightly", "list.yaml", "--accept")
    assert sorted(Record.read(path).op_file for path in records()) == ["../new/op.py", "../old/op.py"]
    assert [record["op_file"] for record in cli_json("show", "old/op.py")["records"]] == ["../old/op.py"]

    write("new/op.py", Path("new/op.py").read_text().replace("settle(x, vt.exp)", "settle(x, vt.exp) + 1"))
    edit_record(next(path for path in records() if "old" in Record.read(path).op_file), timing_version=0)
    cases = cli_json("nightly", "list.yaml", status=1)["cases"]
    assert [(case["name"].split()[-1], case["status"]) for case in cases] == [
        ("old/op.py", "passed"),
        ("new/op.py", "wrong"),
    ]


def test_load_follows_a_module_that_the_op_imports(fake):
    write("count.py", "ROUNDS = 1")
    write("rounds.py", ROUNDS.replace("ROUNDS = 10", "from count import ROUNDS"))
    zeros, options = np.zeros((2, 3), np.float32), {"target": "fake", "shape": (2, 3), "dtype": "float32"}
    assert veritune.load("rounds.py", **options)(zeros) == pytest.approx(1)
    write("count.py", "ROUNDS = 2")
    assert veritune.load("rounds.py", **options)(zeros) == pytest.approx(np.exp(-0.5))


def test_what_becomes_of_a_record_that_cannot_be_judged(fake):
    write("list.yaml", "cases: [{op: kl_div, target: fake, shape: [8, 59, 6], trials: 1}]")
    only_case("--accept")
    [path] = records()
    config = Record.read(path).config

    edit_record(path, time_us=0.001, undisturbed_us=0.001, yardstick_ratio=1e-6, spread_us=17_780)
    assert "disturbed machine" in only_case()["notes"]
    assert "too wide" in veritune_cli("show", "kl_div").stdout

    edit_record(path, config={name: value for name, value in config.items() if name != "cores"})
    kernel = veritune.load("kl_div", target="fake", shape=(8, 59, 6))
    assert (kernel.origin, kernel.config) == ("the saved config", config | {"cores": 1})

    edit_record(path, config=config | {"removed_knob": 1}, time_us=1e6, undisturbed_us=1e6, spread_us=0)
    assert only_case(status=1)["status"] == "stale"
    assert cli_json("list")["records"][0]["state"].startswith("stale")
    assert "tuned again" in veritune_cli("nightly", "list.yaml", "--tune").stdout
    assert "removed_knob" not in Record.read(path).config


def test_changed_compares_the_records_of_other_devices_with_a_snapshot(fake):
    write_op("rounds.py", 1)
    write("list.yaml", "cases: [{op: rounds.py, target: fake, shape: [9, 6]}]")
    only_case("--accept")
    assert cli_json("changed")["states"] == {"same": 1}
    edit_record(records()[0], device="another processor")
    assert cli_json("changed", "--save", "before.json")["states"] == {"unknown": 1}
    assert cli_json("changed", "--against", "before.json")["states"] == {"same": 1}
    write_op("rounds.py", 2)
    assert cli_json("changed", "--against", "before.json", status=1)["states"] == {"changed": 1}


def test_one_command_tunes_a_folder_again_but_for_the_records_of_other_devices(fake):
    write("list.yaml", "cases: [{op: [kl_div, focal_loss], target: [fake, fake-sim], shape: [9, 6]}]")
    cli_json("nightly", "list.yaml", "--accept", "--results", "kept")
    foreign, *own = records("kept")
    edit_record(foreign, device="another")
    before = foreign.read_bytes()
    assert len(cli_json("tune", "kept", "--no-baseline", "--trials", 8)["cases"]) == len(own) == 3
    assert [Record.read(path).baseline_name for path in own] == ["our default config"] * 3
    assert foreign.read_bytes() == before and records() == []


def test_a_config_for_any_rows_is_found_whatever_rows_it_was_timed_on(fake):
    options = {"target": "fake-sim", "any_rows": True}
    veritune.tune("kl_div", shape=(8400, 80), trials=1, target="fake-sim")  # for that shape only
    assert "default" in veritune.verify("kl_div", shape="any,80", **options).origin
    tuned = veritune.tune("kl_div", shape=(8400, 80), trials=8, **options)
    for found in (
        veritune.verify("kl_div", shape="any,80", **options),
        veritune.load("kl_div", shape=(7, 80), **options),
    ):
        assert (found.config, found.origin) == (tuned.config, "the saved config, tuned at 8400x80")
    write("list.yaml", "cases: [{op: kl_div, target: fake-sim, shape: 'any,80'}]")
    assert only_case()["config"] == tuned.config
    assert "default" in veritune.verify("kl_div", shape="any,81", **options).origin


@pytest.mark.parametrize("formula", ["return concat([])", "return (", 7])
def test_a_stored_formula_that_is_no_program_is_stale(fake, formula):
    config = veritune.tune("kl_div", target="fake", shape=(8, 59, 6), trials=1).config
    edit_record(records()[0], config=config | {"formula": formula})
    assert "tune again" in cli_json("verify", "kl_div", *SMALL_FAKE, status=2)["error"]
    assert cli_json("show", "kl_div")["records"][0]["state"].startswith("stale")
    assert veritune.load("kl_div", target="fake", shape=(8, 59, 6)).config["formula"] == "written"


def test_an_unsafe_stored_form_gives_way_to_the_written_formula_with_a_note(fake, caplog):
    shutil.copy(ROOT / "tests/data/results_653bd25/careful.py", ".")
    op, options = "careful.py:log_likelihood", {"target": "fake-sim", "shape": (4, 3), "dtype": "float32"}
    config = veritune.tune(op, trials=1, **options).config
    edit_record(records()[0], config=config | {"formula": "return row_sum(log(q * p))"}, time_us=1, code="other")

    tiny = np.full((4, 3), 1e-23, np.float32)
    assert veritune.load(op, **options)(tiny, tiny) == pytest.approx(6 * np.log(1e-23))
    assert "unsafe form" in caplog.text
    assert "unsafe form" in veritune.load(op, **options | {"shape": (5, 3)}).warnings[0]
    exported = cli_json("export", op, "--target", "fake-sim", "--shape", "4,3", "--dtype", "float32")
    assert exported["config"] == config and "unsafe form" in exported["warnings"][0]
    write("list.yaml", f"cases: [{{op: '{op}', target: fake-sim, shape: [4, 3], dtype: float32}}]")
    case = only_case()
    assert (case["status"], case["config"], case["change"]) == ("passed", config, None) and "unsafe" in case["notes"]
    only_case("--tune")
    assert Record.read(records()[0]).config["formula"] == "written"


@pytest.mark.parametrize(
    "folder", ["results_v1", "results_e6bc170/results", "results_bd51684/results", "results_653bd25/results"]
)
def test_the_results_of_earlier_releases_open_whole(folder):
    results = Results(ROOT / "tests/data" / folder)
    stored = list(results.records(pytest.fail))
    for path, record in stored:
        assert json.loads(record.model_dump_json(exclude_unset=True)) == json.loads(path.read_text())
    logs = [read_log(path, pytest.fail) for path in results.log_paths()]
    for _, record in stored:
        [trials] = [trials for head, trials in logs if (head.title, head.target) == (record.title, record.target)]
        assert record.current_config in [trial.config for trial in trials]
    assert len(History(results, pytest.fail).latest_run()) == len(stored) > 0
    veritune_cli("report", "--results", results.folder, "--out", "report.html")
    assert "nightly: passed" in Path("report.html").read_text()


@pytest.mark.parametrize("folder", ["results_e6bc170", "results_bd51684"])
def test_the_nightly_of_a_released_folder_passes_and_continues_its_history(folder):
    shutil.copytree(ROOT / "tests/data" / folder, ".", dirs_exist_ok=True)
    before = {path: path.read_bytes() for path in records()}
    earlier = History(Results(), pytest.fail).latest_run()
    cases = cli_json("nightly", "list.yaml", "--select", "ascend-sim")["cases"]
    assert [(case["status"], case["key"], case["stored_time_us"]) for case in cases] == [
        ("passed", case.key, case.stored_time_us) for case in earlier if case.target == "ascend-sim"
    ]
    kernel = veritune.load("kl_div_grad", shape=(64, 6))
    assert (kernel.rejects, kernel.config["formula"]) == ([], "written")
    assert {path: path.read_bytes() for path in records()} == before


def test_the_unsafe_forms_that_release_653bd25_saved_are_not_used():
    shutil.copytree(ROOT / "tests/data/results_653bd25", ".", dirs_exist_ok=True)
    cases = cli_json("nightly", "list.yaml")["cases"]
    assert [(case["status"], case["config"]["formula"]) for case in cases] == [("passed", "written")] * 3
    assert ["unsafe form" in " ".join(case["notes"]) for case in cases] == [True, True, False]


def test_the_committed_results_open_and_their_configs_exist_and_are_safe(cpu):
    committed, located = Results(ROOT / "results"), cache(lambda name, chip: targets.select(name, chip=chip))
    for _, record in committed.records(pytest.fail):
        target = located(record.target, record.chip)
        if record.target == "cpu":  # each was tuned for its own processor's vectors and cores
            *_, unit, cores = record.device.split()
            target = replace(cpu, lanes={"avx512": 16, "avx2": 8}.get(unit, 4), cores=int(cores.removeprefix("x")))
        space = target.space(workload_for(**committed.arguments_of(record)))
        assert record.why_unsafe(space) is None
        assert record.config_in(space).items() >= record.config.items()
