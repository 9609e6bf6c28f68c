"""A search loses nothing, and the store never passes off what it has not verified."""

import json
import os
import resource
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import veritune
from faulty import ScriptedCpu
from support import (
    COMMAND,
    SMALL_CPU,
    cli_json,
    edit_record,
    logged_trials,
    records,
    veritune_cli,
    wait_for,
    write,
)
from veritune.store import neighbours
from veritune.store.results import Results, read_record
from veritune.store.trial_log import read_log
from veritune.tuning import tuner
from veritune.tuning.run import Watcher
from veritune.tuning.settings import Settings
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

SMALL = {"target": "cpu", "shape": (8, 59, 6)}


def start(*args):
    return subprocess.Popen(
        [*COMMAND, "tune", *args, "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start_and_signal(number, *args):
    process = start(*args)
    wait_for(lambda: sum(trial["status"] == "ok" for trial in logged_trials()) >= 2)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    output, errors = process.communicate(timeout=60)
    assert children and "Traceback" not in errors
    wait_for(lambda: all(map(is_gone, children)), 20)
    return process.returncode, output


@pytest.mark.parametrize(("number", "target"), [(signal.SIGINT, "cpu"), (signal.SIGTERM, "ascend-sim")])
def test_a_signal_saves_the_best_so_far_and_leaves_no_child(number, target):
    status, output = start_and_signal(number, "kl_div_grad", "--target", target, "--shape", "999,6", "--trials", "500")
    result = json.loads(output)
    assert status == 128 + number and result["interrupted"]
    assert read_record(records()[0]).config == result["config"]


def test_after_kill_9_and_a_cut_log_the_search_resumes_without_repeats():
    arguments = "focal_loss", *SMALL_CPU, "--trials", "16"
    start_and_signal(signal.SIGKILL, *arguments)
    [log] = Path("results").glob("logs/*/*/*.jsonl")
    log.write_bytes(log.read_bytes()[:-20])
    finished = logged_trials()
    result = cli_json("tune", *arguments)
    assert result["resumed"] == len(finished) > 0 and sum(result["trials"].values()) == 16
    assert logged_trials()[: len(finished)] == finished
    assert len({json.dumps(trial["config"]) for trial in logged_trials()}) == len(logged_trials()) == 16


def test_trials_is_a_total_and_fresh_starts_again():
    assert veritune.tune("focal_loss", trials=2, gamma=2, **SMALL).resumed == 0
    more = veritune.tune("focal_loss", trials=5, gamma=2.0, **SMALL)
    assert (more.resumed, sum(more.trials.values()), len(records())) == (2, 5, 1)
    assert more.time_us <= more.baseline_time_us
    again = veritune.tune("focal_loss", trials=400, fresh=True, time_budget=0.01, **SMALL)
    assert (again.resumed, sum(again.trials.values())) == (0, 4)


def test_two_tuners_keep_both_their_entries():
    tuners = [start(op, *SMALL_CPU, "--trials", "3") for op in ("focal_loss", "focalloss_grad", "focal_loss")]
    assert [(process.communicate(), process.returncode)[1] for process in tuners] == [0, 0, 0]
    assert [read_record(path).workload.op for path in records()] == ["focal_loss", "focalloss_grad"]


def test_a_lucky_reading_never_wins_and_a_worse_run_never_replaces(monkeypatch, tmp_path):
    monkeypatch.setenv("LUCK_MARKER", str(tmp_path / "luck"))
    target, workload = ScriptedCpu.locate(), Workload.create("kl_div_grad", shape=(3000, 6))

    def tune(tiles, trials):
        knobs = {name: [value] for name, value in target.space(workload).defaults[0].items()} | {"tile": tiles}
        settings = Settings(
            trials, space=write("space.yaml", json.dumps({"knobs": knobs})), fresh=True, warm_start=False
        )
        return tuner.tune(workload, target, Results("results"), settings, Workers(), Watcher())

    first = tune([50, 10, 30], 4)
    assert min(trial.time_us for trial in first.history) == 1
    assert (first.config["tile"], first.time_us, first.record.spread_us) == (10, 110, 0)
    second = tune([70, 90], 3)
    assert second.config["tile"] == 10 and second.kept_saved_config


def test_a_full_disk_gives_a_clear_error_and_leaves_old_results_whole():
    veritune.tune("focal_loss", trials=1, **SMALL)
    [path], [log] = records(), Path("results").glob("logs/*/*/*.jsonl")
    before, trials = path.read_bytes(), logged_trials()
    results, target, workload = (
        Results(),
        veritune.api.select_target("cpu"),
        Workload.create("focal_loss", shape=SMALL["shape"]),
    )
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 10, limits[1]))
    try:
        with pytest.raises(veritune.StoreError, match=r"cannot write .*jsonl"):
            results.log(workload, target, Settings().tolerance).append(read_log(log)[1][0])
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        with pytest.raises(veritune.StoreError, match=r"cannot write .*json"):
            results.save(workload, target, read_record(path), read_record(path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before and logged_trials() == trials
    assert veritune.tune("focal_loss", trials=2, **SMALL).resumed == 1


def test_a_folder_that_cannot_be_written_is_refused_before_any_trial():
    write("file", "")
    message = veritune_cli("tune", "focal_loss", *SMALL_CPU, "--results", "file/results", status=2).stderr
    assert "cannot write file/results" in message and "trial" not in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"version": 99}', "format version 99"), ('{"version": 1, "con', "corrupt"), ("[]", "corrupt")],
)
def test_an_unreadable_record_is_named_and_never_overwritten(cpu, content, cause):
    path = Results().path(Workload.create("focal_loss", shape=SMALL["shape"]), cpu)
    path.parent.mkdir(parents=True)
    path.write_text(content)
    for command in (["tune", "focal_loss", *SMALL_CPU], ["list"]):
        message = veritune_cli(*command, status=2).stderr
        assert path.name in message and cause in message
    assert path.read_text() == content


def test_foreign_and_nearby_records_are_hints_that_get_verified(caplog):
    tuned = veritune.tune("focal_loss", trials=1, **SMALL)
    assert veritune.load("focal_loss", **SMALL).origin == "the saved config"
    near = veritune.load("focal_loss", shape=(8, 61, 6))
    assert near.config == tuned.config and "nearest tuned workload, focal_loss 8x59x6" in near.origin in caplog.text

    [path] = records()
    edit_record(path, device=f"another {tuned.record.device}")
    os.renames(path, path.parents[1] / "another-processor" / path.name)
    assert f"from another device (another {tuned.record.device})" in veritune.load("focal_loss", **SMALL).origin
    assert "default" in veritune.verify("focal_loss", **SMALL).origin


@pytest.mark.parametrize(("unit", "lanes"), [("avx2", 8), ("avx512", 16)])
def test_an_unknown_processor_borrows_from_one_with_its_vector_unit(cpu, unit, lanes):
    target, workload = replace(cpu, device=f"Unknown 9 {unit} x64", lanes=lanes), Workload.create("focalloss_grad")
    hint = next(neighbours.hints(workload, target, target.space(workload), Results(), pytest.fail))
    assert f" {unit} " in hint.origin and "nearest" not in hint.origin
