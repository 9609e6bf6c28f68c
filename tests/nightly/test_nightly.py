import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import veritune
from fake_target import wrong
from support import ROOT, brief_timing, cli_json, edit_record, records, veritune_cli, write  # noqa: F401
from veritune.measure.evaluator import Outcome
from veritune.measure.timing import Timing
from veritune.measure.trial import Trial
from veritune.nightly import timing_verdict
from veritune.nightly.history import Best, CaseResult, TimedOutError
from veritune.nightly.timing_verdict import best_so_far
from veritune.store.formats import Record
from veritune.store.results import Results
from veritune.support import formatting
from veritune.tuning import slowdown
from veritune.workers.job import Failure

HOSTILE = "<script>alert(1)</script> | *x* [y](z) $(id)"
SIMULATED = "{op: kl_div_grad, target: ascend-sim, shape: [64, 6]}"


def statuses(result):
    return [case["status"] for case in result["cases"]]


def measured_record(**fields):
    [(_, stored)] = Results(ROOT / "tests/data/results_v1").records(pytest.fail)
    return stored.model_copy(update={"time_kind": "measured", **fields})


def test_a_record_is_judged_passed_or_slower_and_a_new_cycle_model_excuses_it():
    cases = write("list.yaml", f"cases: [{SIMULATED}]")
    [untuned] = cli_json("nightly", cases)["cases"]
    assert untuned["status"] == "passed" and "no baseline" in untuned["notes"][0] and records() == []
    [tuned] = cli_json("nightly", cases, "--accept")["cases"]
    assert (tuned["status"], tuned["change"], tuned["time_kind"]) == ("passed", 1, "estimated")
    assert tuned["seed"] != untuned["seed"]

    [path] = records()
    edit_record(path, time_us=tuned["time_us"] - tuned["total_us"] * (1 - 1 / 1.3))
    [slower] = cli_json("nightly", cases, status=1)["cases"]
    assert slower["status"] == "slower" and "30% slower" in slower["notes"][0]
    edit_record(path, timing_version=0)
    [excused] = cli_json("nightly", cases)["cases"]
    assert "the cycle model has changed" in excused["notes"][0] and excused["change"] is None
    assert statuses(cli_json("nightly", cases, "--accept")) == ["passed"]
    assert Record.read(path).time_us == tuned["time_us"] and Record.read(path).timing_version > 0
    assert "<polyline" in Path("results/reports/report.html").read_text()


def test_a_lost_gain_is_slower_until_it_is_accepted(fake):
    source = (ROOT / "tests/data/rounds.py").read_text()
    cases = write("list.yaml", "cases: [{op: rounds.py, target: fake-sim, shape: [512, 6]}]")

    def night(rounds, *flags, status=0):
        write("rounds.py", source.replace("ROUNDS = 10", f"ROUNDS = {rounds}"))
        return cli_json("nightly", cases, *flags, status=status)["cases"][0]

    record, gain, lost = night(6, "--accept"), night(1), night(3, status=1)
    assert gain["time_us"] < lost["time_us"] < record["time_us"] == lost["stored_time_us"]
    assert "slower than its best time" in lost["notes"][0] and lost["best"]["time_us"] == gain["time_us"]
    night(6, "--accept")
    assert night(3)["status"] == "passed"


def test_a_kernel_that_gains_less_than_its_launch_costs_is_slower(fake):
    cases = write("list.yaml", "cases: [{op: kl_div, target: fake-sim, shape: [9, 6]}]")
    [accepted] = cli_json("nightly", cases, "--accept")["cases"]
    time_us = accepted["time_us"] + 1  # the record's kernel was a little slower, and launched at once
    edit_record(records()[0], time_us=time_us, estimate={"time_us": time_us, "total_us": time_us + 1, "blocks": [1]})
    [case] = cli_json("nightly", cases, status=1)["cases"]
    assert (case["status"], case["change"]) == ("slower", round(case["total_us"] / (time_us + 1), 4))


def test_a_time_out_is_not_a_wrong_kernel(fake):
    fake.on_check = lambda config, seed: Failure("timed_out", "stopped after 30 s")
    cases = write("list.yaml", "cases: [{op: kl_div, target: fake, shape: [9, 6]}]")
    assert statuses(cli_json("nightly", cases, status=1)) == ["timed_out"]


def test_a_best_time_outlasts_the_runs_that_are_read_but_not_a_new_method_of_timing():
    record = measured_record(time_us=100, yardstick_ratio=2.0)
    best = Best(run="long ago", time_us=50, yardstick_ratio=1.0)
    last = CaseResult(run="", shape_list="", key="", name="", seed=0, target="cpu", stored_time_us=100, best=best)
    assert best_so_far([last], record) == best
    assert best_so_far([last.model_copy(update={"timing_version": 99})], record) is None
    assert best_so_far([last], measured_record(time_us=120, yardstick_ratio=2.4)) is None


@pytest.mark.parametrize(
    ("times", "code", "gain"),
    [([80] * 7, "new", 80), ([80, 80, 95], "new", None), ([80], "old", None), ([50, 60] * 4, "old", 50)],
)
def test_a_measured_gain_counts_only_if_every_reading_shows_it(times, code, gain):
    record = measured_record(time_us=100, yardstick_ratio=1.0, undisturbed_us=100, code="old")
    first, *others = (Timing(time, 0, time / 100, time) for time in times)
    found = slowdown.confirmed_gain(record, slowdown.compare(record, [first]), lambda _: others.pop(0), code)
    assert (found and found.median_us) == gain


def test_an_estimate_is_the_same_for_every_seed():
    options = {"target": "ascend-sim", "chip": "910B2", "shape": (16, 5003), "dtype": "bfloat16", "labels": "index"}
    first, *others = (veritune.verify("softmax_xent_grad", seed=seed, **options).to_json() for seed in range(3))
    assert all(other["estimate"] == first["estimate"] for other in others)


def test_times_that_differ_print_differently():
    assert formatting.durations(1.504, 1.5, "estimated") == ("1.504 us (estimated)", "1.500 us (estimated)")
    assert formatting.durations(7.7, 2.0) == ("7.7 us", "2.0 us") and formatting.change(1.003) == "+0.3%"


def test_one_bad_case_never_stops_the_rest_and_the_reports_say_why(fake):
    fake.on_check = lambda config, seed: wrong() if config["tile"] == 1 else None
    cases = write(
        "list.yaml",
        f"""
        defaults: {{target: fake, shape: [9, 6]}}
        cases:
          - {{op: focal_loss, config: {{tile: 1}}, name: "{HOSTILE}"}}
          - {{op: "{ROOT}/examples/akg_ops.py:matmul", target: ascend-sim, config: {{scheduler: default}}}}
          - {{op: focal_loss, target: ascend, device: 999}}
          - {{op: focalloss_grad, target: ascend, device: 999, optional: yes}}
          - {{op: focalloss_grad}}
        """,
    )
    result = cli_json("nightly", cases, "--seed", 7, status=1)
    assert statuses(result) == ["wrong", "build_failed", "unavailable", "unavailable", "passed"]
    assert json.loads(Path("results/reports/nightly.json").read_text()) == result
    assert "--seed 7" in result["cases"][0]["command"]

    suite = ElementTree.parse("results/reports/junit.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["5", "2", "1", "1"]
    assert suite[0].get("name").startswith(HOSTILE)
    page, summary = (Path("results/reports", name).read_text() for name in ("report.html", "summary.md"))
    assert "<script" not in page + summary and "http" not in page and r"\| \*x\* \[y\]" in summary
    assert page.index("veritune verify focal_loss") < page.index("their history")

    assert statuses(cli_json("nightly", cases, "--select", "focal_loss ascend", status=3)) == ["unavailable"]
    assert statuses(cli_json("nightly", cases, "--select", "focalloss_grad ascend")) == ["unavailable"]


def test_the_whole_list_is_checked_before_any_work():
    cases = write(
        "list.yaml", "defaults: {target: cpu}\ncases:\n  - op: focal_loss\n  - {op: focal_loss, config: {lanes: 3}}\n"
    )
    assert "list.yaml:4: lanes must be" in veritune_cli("nightly", cases, status=2).stderr
    assert not Path("results").exists()


def test_resume_runs_only_the_cases_that_are_missing(fake):
    cases = write("list.yaml", "cases: [{op: [kl_div, kl_div_grad], target: fake, shape: [9, 6]}]")
    first = cli_json("nightly", cases, "--select", "kl_div")
    second = cli_json("nightly", cases, "--resume")
    assert second["cases"][0] == first["cases"][0] and second["seed"] == first["seed"] and len(second["cases"]) == 2
    assert len(Path("results/logs/nightly.jsonl").read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("ratios", "slower"),
    [
        ([1.0], False),
        ([2.0, 1.0, 1.9, 1.02, 0.98, 1.4, 1.0], False),
        ([1.3, 1.28, 1.05, 1.33, 1.3, 1.0, 1.3] * 3, True),
        ([1.1, *[1.3] * 6] * 3, True),
    ],
)
def test_a_slow_reading_is_confirmed_before_it_is_reported(ratios, slower):
    record = measured_record(time_us=100, yardstick_ratio=2.0)
    readings = iter(Timing(999, 0, 2 * ratio) for ratio in ratios)  # the machine itself is ten times slower today
    assert slowdown.judge(record, lambda _: next(readings)).slower == slower
    assert next(readings, None) is None


@pytest.mark.parametrize(("undisturbed_us", "slower"), [(95, False), (112, False), (130, True)])
def test_a_faster_yardstick_alone_is_no_slowdown(undisturbed_us, slower):
    record = measured_record(yardstick_ratio=1.0, undisturbed_us=100)
    assert slowdown.judge(record, lambda _: Timing(140, 0, 2.1, undisturbed_us)).slower == slower


@pytest.mark.parametrize(
    ("timing", "doubtful"), [(Timing(200, 0, 5.0, 200), False), (Timing(8000, 0, 1.0, 8000), True)]
)
def test_a_reading_on_an_overloaded_machine_is_doubted(timing, doubtful):
    record = measured_record(yardstick_ratio=5.0, undisturbed_us=100)
    judgement = slowdown.judge(record, lambda _: timing)
    assert (judgement.slower, judgement.is_doubtful) == (False, doubtful)


def test_a_loaded_machine_that_slows_the_yardstick_most_hides_no_slowdown():
    record = measured_record(yardstick_ratio=5.0, undisturbed_us=100)
    loaded, quiet = Timing(160, 0, 5.1, 160), Timing(130, 0, 6.5, 130)
    readings = iter([loaded, loaded, quiet, loaded, loaded, quiet, loaded] * 3)
    assert slowdown.judge(record, lambda _: next(readings)).slower


@pytest.mark.parametrize(("time_us", "slower"), [(13, False), (20, True)])
def test_a_rise_within_the_noise_of_a_call_is_no_slowdown(time_us, slower):
    record = measured_record(yardstick_ratio=1.0, undisturbed_us=10)
    assert slowdown.judge(record, lambda _: Timing(time_us, 0, time_us / 10, time_us)).slower == slower


def test_a_slow_verdict_on_a_loaded_machine_waits_for_quiet():
    record = measured_record(yardstick_ratio=5.0, undisturbed_us=100)
    readings = iter([Timing(150, 0, 6.0, 150)] * 9 + [Timing(101, 0, 5.0, 101)] * 4)
    assert not slowdown.judge(record, lambda _: next(readings)).slower


def test_timed_threads_that_share_a_core_are_moved_apart():
    script = """
import json, os, threading
from veritune.measure.timing import threads_apart
allowed, done = os.sched_getaffinity(0), threading.Event()
os.sched_setaffinity(0, {min(allowed)})
helper = threading.Thread(target=done.wait)
helper.start()
os.sched_setaffinity(0, allowed)
with threads_apart():
    cores = os.sched_getaffinity(0), os.sched_getaffinity(helper.native_id)
    assert cores[0].isdisjoint(cores[1]) or len(allowed) == 1
done.set()
print(json.dumps([len(cores[0] | cores[1]), os.sched_getaffinity(0) == allowed]))"""
    done = veritune_cli("-c", script, command=[sys.executable], env={"OPENBLAS_NUM_THREADS": "1"})
    distinct, freed = json.loads(done.stdout)
    assert distinct == min(2, len(os.sched_getaffinity(0))) and freed


@pytest.mark.slow
def test_a_ray_cluster_survives_a_killed_worker():
    cases = write("list.yaml", "cases: [{op: [kl_div, kl_div_grad], target: cpu, shape: [9, 6], trials: 2}]")
    script, helpers = ROOT / "tests/nightly/on_a_ray_cluster.py", {"PYTHONPATH": str(ROOT / "tests/helpers")}
    outcome = json.loads(veritune_cli(script, cases, command=[sys.executable], env=helpers).stdout.splitlines()[-1])
    assert outcome["killed"] and "runs on 2 of 2 Ray nodes" in outcome["errors"], outcome["errors"]
    assert [case["trials"]["ok"] for case in outcome["tuned"]["cases"]] == [2, 2]
    assert outcome["cards"] == "0"
    assert statuses(outcome["nightly"]) == ["passed", "passed"]
    assert [Record.read(path).device for path in records()] == [case["device"] for case in outcome["nightly"]["cases"]]


class _Busy:
    """An evaluator whose threads meet a busy machine, where one thread alone reads `serial` times its record."""

    target = SimpleNamespace(time_kind="measured", timing_version=1)

    def __init__(self, serial):
        self.time_serially = lambda _: 2.0 * serial

    def time_in_turns(self, *_):
        return [Timing(400, 100, 1.4, 200)]


@pytest.mark.parametrize(
    ("code", "serial", "status", "note"),
    [
        ("old", 1.3, "passed", "code has not changed"),
        ("new", 1.05, "passed", "work on one thread"),
        ("new", 1.3, "slower", "30% slower"),
    ],
)
def test_on_a_busy_machine_only_changed_code_that_does_more_work_is_slower(code, serial, status, note):
    record = measured_record(time_us=100, yardstick_ratio=1.0, undisturbed_us=100, serial_ratio=2.0, code="old")
    result = CaseResult(run="", shape_list="", key="", name="", seed=0, target="cpu")
    timing_verdict.judge(result, _Busy(serial), Outcome(Trial(config={}, status="ok", code=code)), record)
    assert result.status == status and note in "; ".join(result.notes)


@pytest.mark.parametrize(("slow_readings", "status"), [(25, "passed"), (50, "passed"), (75, "slower")])
@pytest.mark.parametrize("loaded", [Timing(160, 5, 1.2, 150), Timing(900, 300, 2.6, 400)])
def test_a_burst_of_load_that_outlasts_a_judgement_is_no_slowdown(loaded, slow_readings, status):
    readings = iter([loaded] * slow_readings + [Timing(100, 1, 1.0, 100)])
    evaluator = SimpleNamespace(target=_Busy.target, time_in_turns=lambda *_: [next(readings)])
    record = measured_record(time_us=100, yardstick_ratio=1.0, undisturbed_us=100, code="old")
    result = CaseResult(run="", shape_list="", key="", name="", seed=0, target="cpu")
    timing_verdict.judge(result, evaluator, Outcome(Trial(config={}, status="ok", code="new")), record)
    assert result.status == status


def test_a_reading_that_a_stalled_machine_cut_off_is_taken_again():
    def judged(*readings):
        left, result = iter(readings), CaseResult(run="", shape_list="", key="", name="", seed=0, target="cpu")
        evaluator = SimpleNamespace(target=_Busy.target, time_in_turns=lambda *_: next(left))
        timing_verdict.judge(result, evaluator, Outcome(Trial(config={}, status="ok")), None)
        return result.time_us

    stalled = Failure("timed_out", "stopped after 30 s")
    assert judged(stalled, [Timing(5, 0)]) == 5
    with pytest.raises(TimedOutError, match="stopped after 30 s"):
        judged(stalled, stalled)


def test_a_slowdown_that_every_reading_shows_needs_no_quiet_machine():
    record = measured_record(yardstick_ratio=1.0, undisturbed_us=100)
    found = slowdown.judge(record, lambda _: Timing(400, 100, 2.0, 300))
    assert found.slower and not found.is_inconclusive


def test_an_early_best_estimate_without_its_launch_is_no_baseline():
    record = measured_record(time_us=100, time_kind="estimated")
    last = CaseResult(run="", shape_list="", key="", name="", seed=0, target="cpu", stored_time_us=100)
    assert best_so_far([last.model_copy(update={"best": Best(run="", time_us=95)})], record) is None
    assert best_so_far([last.model_copy(update={"best": Best(run="", time_us=90, launch_us=5)})], record)
