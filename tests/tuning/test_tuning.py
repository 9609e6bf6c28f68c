"""A search loses nothing, and the store never passes off what it has not verified."""

import json
import os
import resource
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest

import veritune
from fake_target import SMALL_FAKE, Fake, FakeSim, wrong
from support import (
    BRIEF_COMMAND,
    SMALL_CPU,
    brief_timing,  # noqa: F401
    cli_json,
    edit_record,
    logged_trials,
    records,
    veritune_cli,
    wait_for,
    write,
)
from veritune.measure.timing import Timing
from veritune.measure.trial import Trial
from veritune.measure.verdict import Verdict
from veritune.store import neighbours
from veritune.store.formats import Record
from veritune.store.results import Results
from veritune.store.trial_log import read_log
from veritune.tuning import finalists, tuner
from veritune.tuning.run import Watcher
from veritune.tuning.settings import Settings
from veritune.workers.job import Failure
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

SMALL = {"target": "fake", "shape": (8, 59, 6)}
FIVE_OPERATIONS = """
import veritune as vt
def formula(x): return x * 2 + x * x + 1 + x
op = vt.Op(program=formula, reference=formula, inputs={"x": vt.per_element()})
"""
THREE_OPERATIONS = "return (x + 3.0) * x + 1.0"


def start(*args):
    return subprocess.Popen(
        [*BRIEF_COMMAND, "tune", *args, "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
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
    long_search = "--trials", "500", "--space", write("space.yaml", "knobs: {formula: [written]}")
    status, output = start_and_signal(
        number, "kl_div_grad", "--target", target, "--shape", "99,6", "--any-rows", *long_search
    )
    result = json.loads(output)
    assert status == 128 + number and result["interrupted"]
    assert Record.read(records()[0]).config == result["config"]


def test_after_kill_9_and_a_cut_log_the_search_resumes_without_repeats():
    arguments = "kl_div", *SMALL_CPU, "--trials", "8"
    start_and_signal(signal.SIGKILL, *arguments)
    [log] = Path("results").glob("logs/*/*/*.jsonl")
    log.write_bytes(log.read_bytes()[:-20])
    finished = logged_trials()
    result = cli_json("tune", *arguments)
    assert result["resumed"] == len(finished) > 0 and sum(result["trials"].values()) == 8
    assert logged_trials()[: len(finished)] == finished
    assert len({json.dumps(trial["config"]) for trial in logged_trials()}) == len(logged_trials()) == 8


def test_trials_is_a_total_and_fresh_starts_again(fake):
    assert veritune.tune("focal_loss", trials=2, gamma=2, **SMALL).resumed == 0
    more = veritune.tune("focal_loss", trials=5, gamma=2.0, **SMALL)
    assert (more.resumed, sum(more.trials.values()), len(records())) == (2, 5, 1)
    assert more.time_us <= more.baseline_time_us
    again = veritune.tune("focal_loss", trials=400, fresh=True, time_budget=0.001, **SMALL)
    assert (again.resumed, sum(again.trials.values())) == (0, 4)


def test_a_result_has_its_main_json_keys_as_attributes(fake):
    result = veritune.tune("kl_div", target="fake-sim", trials=2)
    shown = result.to_json()
    for name in ("target", "config", "time_us", "time_kind", "baseline_time_us", "trials", "total_us", "gain"):
        assert getattr(result, name) == shown[name] is not None
    assert result.gains.tiles == shown["gains"]["tiles"] and not hasattr(result, "gian")


def test_two_tuners_keep_both_their_entries(fake):
    with ThreadPoolExecutor() as threads:
        tuned = threads.map(lambda op: veritune.tune(op, trials=3, **SMALL), ["focal_loss", "kl_div", "focal_loss"])
    assert all(result.record for result in tuned)
    assert [Record.read(path).workload.op for path in records()] == ["focal_loss", "kl_div"]


def tune_tiles(tiles, target=Fake, **knobs):
    """Try every config with these tiles. The op has five operations, so on one core a kernel takes tile + 5 us."""
    workload = Workload.create(write("op.py", FIVE_OPERATIONS), shape=(9, 6))
    space = write("space.yaml", json.dumps({"knobs": {"tile": tiles, "cores": [1]} | knobs}))
    settings = Settings(32, space=space, fresh=True, warm_start=False)
    return tuner.tune(workload, target.locate(), Results(), settings, Workers(1), Watcher())


def test_a_lucky_reading_never_wins_and_a_worse_run_leaves_the_record_untouched(fake):
    fake.on_timing = lambda job, config: 1 if (job, config["tile"]) == ("candidate", 50) else None
    first = tune_tiles([50, 10, 30])
    assert min(trial.time_us for trial in first.history) == 1
    assert (first.config["tile"], first.time_us, first.record.gain) == (10, 15, 205 / 15)
    saved = first.path.stat().st_ino, first.path.read_bytes()
    fake.on_timing = lambda job, config: 14 if config["tile"] == 10 else None
    second = tune_tiles([70, 90])
    assert second.config["tile"] == 10 and second.kept_saved_config
    assert (first.path.stat().st_ino, first.path.read_bytes()) == saved


def test_kernels_are_ranked_and_gains_reckoned_with_the_launch(fake):
    result = tune_tiles([5, 45], FakeSim, cores=[1, 2])  # on two cores tile 5 takes 5 us, and 20 more to launch
    record = result.record
    assert (result.config["tile"], result.config["cores"], record.time_us, record.total_us) == (5, 1, 10, 20)
    assert (record.gain, record.speed_up, record.search.curve[-1][1]) == (60 / 20, 1015 / 20, 20)


@pytest.mark.parametrize(
    ("target", "tile", "spread_us", "is_saved"),
    [(FakeSim, 50, 0, True), (FakeSim, 55, 0, False), (Fake, 50, 0, True), (Fake, 50, 2, False), (Fake, 70, 0, False)],
)
def test_a_form_is_saved_only_for_three_percent_beyond_the_noise(fake, target, tile, spread_us, is_saved):
    fake.forms, fake.spread_us = [THREE_OPERATIONS], spread_us
    assert tune_tiles([tile], target).config["formula"] == (THREE_OPERATIONS if is_saved else "written")


def test_a_saved_form_that_gains_too_little_gives_way_to_the_written_one(fake):
    fake.forms = [THREE_OPERATIONS]
    with mock.patch.object(finalists, "LEAST_GAIN", 1):
        assert tune_tiles([100], FakeSim).config["formula"] == THREE_OPERATIONS
    again = tune_tiles([100], FakeSim)
    assert (again.config["formula"], again.refused) == ("written", None)


@pytest.mark.parametrize(("failing", "saved"), [("written", None), (THREE_OPERATIONS, "written")])
def test_a_search_that_is_stopped_in_its_final_saves_only_what_passes_on_fresh_inputs(fake, failing, saved):
    fresh_checks = []

    def on_check(config, seed):
        fresh_checks.extend([config] * seed)
        if seed and len(fresh_checks) == 2:
            raise KeyboardInterrupt
        is_unlucky = config["formula"] == "written" or config["tile"] == 10  # the form's other tiles would get through
        return wrong("precision") if seed and config["formula"] == failing and is_unlucky else None

    fake.on_check, fake.forms = on_check, [failing] * (failing != "written")
    result = tune_tiles([10, 11], FakeSim)
    assert result.interrupted and (result.config and result.config["formula"]) == saved
    assert len(records()) == bool(saved)


def test_finalists_that_fail_or_warn_lose_to_a_slower_one_and_the_rejects_can_be_repeated(fake):
    verdicts = {(2, 1): wrong(), (4, 0): Verdict(sets=["fake"], warnings=["doubtful: it is not to be trusted"])}
    failures = {("final", 3): Failure("crashed", "killed by SIGABRT"), ("final", 5): Failure("timed_out", "stopped")}
    fake.on_check = lambda config, seed: verdicts.get((config["tile"], seed))
    fake.on_timing = lambda job, config: failures.get((job, config["tile"]))
    result = tune_tiles([2, 3, 4, 5, 10])
    assert (result.config["tile"], result.time_us, result.record.warnings) == (10, 15, [])
    rejects = {reject["config"]["tile"]: reject for reject in cli_json("rejects")["rejects"]}
    statuses = {tile: (reject["status"], reject["seed"]) for tile, reject in rejects.items()}
    assert statuses == {2: ("wrong", 1), 3: ("crashed", 1), 5: ("timed_out", 1)}
    repeated = cli_json(*shlex.split(rejects[2]["command"])[1:], status=1)
    assert (repeated["config"], repeated["seed"]) == (rejects[2]["config"], 1)
    veritune_cli("report")
    assert "killed by SIGABRT" in Path("results/reports/report.html").read_text()


def test_the_summary_leads_with_the_gain_over_our_default_and_sets_rejected_baselines_apart(fake):
    fake.on_check = lambda config, seed: wrong() if config["tile"] == 1000 else None
    lines = veritune_cli("tune", "kl_div", "--target", "fake-sim", "--trials", 8).stdout.splitlines()
    assert "x over our default config" in lines[1] and "x over the untuned schedule" in lines[2]
    labels = [line[2:12].strip() for line in lines]
    assert "set aside" in labels and {"blame", "rejected"}.isdisjoint(labels)


def test_a_winner_with_warnings_says_so_wherever_it_is_shown(fake, caplog):
    fake.on_check = lambda config, seed: Verdict(sets=["fake"], warnings=["doubtful: take care"])
    write("list.yaml", "cases: [{op: kl_div, target: fake, shape: [9, 6], trials: 1, skip_rows: [no-label]}]")
    for command in (["tune", "list.yaml"], ["show", "kl_div"]):
        assert "warning    doubtful" in veritune_cli(*command).stdout
    assert Record.read(records()[0]).verification.skip_rows == ["no-label"]
    assert "doubtful: take care" in veritune.load("kl_div", target="fake", shape=(9, 6)).warnings
    assert "doubtful: take care" in caplog.text


def test_a_gradient_with_no_upstream_has_a_scheduled_baseline(sim):
    source = FIVE_OPERATIONS.replace("program=formula", "program=lambda x: vt.gradient(formula(x), x)")
    op = write("op.py", source.replace("reference=formula", "reference=lambda x: 2 * x + 3"))
    config = sim.space(Workload.create(op, shape=(64, 16)), Workers()).baselines[1]
    assert veritune.verify(op, target="ascend-sim", shape=(64, 16), config=config).passed


def test_a_wide_spread_is_timed_again():
    readings = iter([[Timing(1420, 17_780)], [Timing(120, 3)]])
    evaluator = SimpleNamespace(time_in_turns=lambda outcomes, seconds: next(readings))
    with mock.patch.object(finalists, "_RETAKES", 2):
        assert finalists.time_steadily(evaluator, [], 1) == [Timing(120, 3)]


def test_the_warm_start_learns_from_the_nearest_logs_of_its_own_family(cpu, sim):
    results, workload = Results(), Workload.create("kl_div", shape=(3000, 6))
    space = cpu.space(workload)
    slow, fast, wrong, stopped = (space.defaults[0] | {"tile": tile} for tile in (1, 2, 3, 4))

    def log(target, shape, *trials):
        written = results.log(target, Settings().suite(Workload.create("kl_div", shape=shape)))
        for config, status, time_us in trials:
            written.append(Trial(config=config, status=status, time_us=time_us))
        return written.path

    own = log(cpu, (3000, 6), (slow, "ok", 1))
    log(cpu, (6000, 6), (slow, "ok", 40), (fast, "ok", 10), (wrong, "wrong", None), (stopped, "timed_out", None))
    log(cpu, (6000, 12), (slow, "ok", 7))
    log(cpu, (6000, 5000), (slow, "ok", 7))
    log(sim, (3000, 6), (slow, "ok", 7))
    past = neighbours.experience(workload, cpu, space, results, own, pytest.fail)
    assert [(each.config["tile"], each.speed) for each in past] == [(1, 0.25), (2, 1), (3, 0), (1, 1)]
    assert [each.weight for each in past] == pytest.approx([1, 1, 1, 2**-2.5])


def test_baselines_built_beside_the_search_leave_it_the_same_on_any_number_of_cores(fake):
    workload = Workload.create(write("op.py", FIVE_OPERATIONS), shape=(9, 6))
    settings = Settings(10, space=write("space.yaml", "knobs: {cores: [1]}"), warm_start=False)
    alone, shared = (
        tuner.tune(workload, FakeSim.locate(), Results(f"on-{width}"), settings, Workers(width), Watcher())
        for width in (1, 3)
    )
    tiles = [trial.config["tile"] for trial in shared.history]
    assert tiles == [trial.config["tile"] for trial in alone.history] and tiles[-2:] == [2000, 1000]
    assert (shared.trials["ok"], shared.time_us, shared.baseline_time_us) == (10, min(tiles) + 5, 1005)


def test_a_full_disk_gives_a_clear_error_and_leaves_old_results_whole(fake):
    veritune.tune("focal_loss", trials=1, **SMALL)
    [path], [log] = records(), Path("results").glob("logs/*/*/*.jsonl")
    before, trials = path.read_bytes(), logged_trials()
    results, target, workload = Results(), Fake.locate(), Workload.create("focal_loss", shape=SMALL["shape"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 10, limits[1]))
    try:
        with pytest.raises(veritune.StoreError, match=r"cannot write .*jsonl"):
            results.log(target, Settings().suite(workload)).append(read_log(log, pytest.fail)[1][0])
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        with pytest.raises(veritune.StoreError, match=r"cannot write .*json"):
            results.save(workload, target, Record.read(path), Record.read(path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before and logged_trials() == trials
    assert veritune.tune("focal_loss", trials=2, **SMALL).resumed == 1


def test_a_folder_that_cannot_be_written_is_refused_before_any_trial(fake):
    write("file", "")
    message = veritune_cli("tune", "focal_loss", *SMALL_FAKE, "--results", "file/results", status=2).stderr
    assert "cannot write file/results" in message and "trial" not in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"version": 99}', "format version 99"), ('{"version": 1, "con', "corrupt"), ("[]", "corrupt")],
)
def test_an_unreadable_record_is_named_and_never_overwritten(fake, content, cause):
    path = Results().path(Workload.create("focal_loss", shape=SMALL["shape"]), Fake.locate())
    path.parent.mkdir(parents=True)
    path.write_text(content)
    for command in (["tune", "focal_loss", *SMALL_FAKE], ["list"]):
        message = veritune_cli(*command, status=2).stderr
        assert path.name in message and cause in message
    assert path.read_text() == content


def test_foreign_and_nearby_records_are_hints_that_get_verified(fake, caplog):
    tuned = veritune.tune("focal_loss", trials=1, **SMALL)
    assert veritune.load("focal_loss", **SMALL).origin == "the saved config"
    near = veritune.load("focal_loss", target="fake", shape=(8, 61, 6))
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
