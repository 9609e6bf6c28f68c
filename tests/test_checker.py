"""The checker must be able to fail, and a bad candidate must cost nothing but its own trial."""

import sys

import numpy as np
import pytest

import veritune
from faulty import FAULTS, SOUND, FaultyCpu
from support import focal_inputs, records, veritune_cli, write
from veritune.checking.compare import Comparison, Tolerance
from veritune.checking.domain import Domain
from veritune.checking.samples import Draw
from veritune.store.results import Results
from veritune.tuning import tuner
from veritune.tuning.run import Watcher
from veritune.tuning.settings import Settings
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload


def mismatches(got, expected, scale=0.0, dtype="float32", tolerance=None):
    comparison, expected = Comparison(), np.array(expected, float)
    comparison.add("out", np.array(got, dtype), expected, (tolerance or Tolerance()).allowed(expected, scale, dtype))
    return comparison.mismatches


@pytest.mark.parametrize(
    ("got", "expected", "dtype", "wrong"),
    [
        (1.00009, 1, "float32", 0),
        (1.00011, 1, "float32", 1),
        (1.003, 1, "float16", 1),
        (np.nan, 1, "float32", 1),
        (1, np.nan, "float32", 1),
        (np.nan, np.nan, "float32", 0),
        (3e38, np.inf, "float32", 1),
        (-np.inf, np.inf, "float32", 1),
        (np.inf, 70000, "float16", 0),
        (np.inf, 60000, "float16", 1),
    ],
)
def test_the_comparison_rule(got, expected, dtype, wrong):
    assert mismatches([got], [expected], dtype=dtype) == wrong


def test_given_tolerances_replace_the_rule():
    assert mismatches([1.05], [1], tolerance=Tolerance(rtol=0.1)) == 0
    assert mismatches([1e-6], [0], scale=1.0, tolerance=Tolerance(rtol=0.1, atol=0)) == 1


def test_zeros_do_not_pass_for_the_small_entries_of_a_wide_gradient():
    workload = Workload.create("focalloss_grad", shape=(1, 65536), dtype="float32")
    logits, labels, grad = np.zeros((1, 65536)), np.eye(1, 65536), np.ones(1)
    [(expected, scale)] = workload.op.expect(workload, [logits, labels, grad])
    assert mismatches(expected * labels, expected, scale) == 65535


def test_hard_inputs_hold_every_kind_of_row():
    workload = Workload.create("focalloss_grad", shape=(99, 20), dtype="float32")
    x, y, grad = Draw(workload, np.random.default_rng(0), 99, True, 0, Domain.ANY).inputs().values()
    assert (x.min(1) > 150).any() and (x.max(1) < -150).any() and (x.std(1, where=np.isfinite(x)) > 50).any()
    assert np.isnan(x).any() and np.isneginf(x).any() and not y[np.isneginf(x)].any()
    assert (y.sum(1) == 0).any() and (y.sum(1) > 1.5).any() and (y > 0).all(1).any()
    assert grad.min() < 0 < grad.max()


@pytest.mark.long
def test_misbehaving_candidates_are_each_rejected_and_the_search_goes_on():
    tiles = [SOUND, *FAULTS.values()]
    knobs = "layout: [rows], lanes: [4], groups: [1], columns: [1], streaming: [false], prefetch: [none], threads: [0]"
    target, workload = FaultyCpu.locate(), Workload.create("focalloss_grad", shape=(3000, 6))
    space = write("space.yaml", f"knobs: {{{knobs.replace('[4]', str([target.lanes]))}, tile: {tiles}}}")
    settings = Settings(trials=40, space=space, timeout=8, warm_start=False)
    result = tuner.tune(workload, target, Results("results"), settings, Workers(memory=2**28), Watcher())
    by_tile = {trial.config["tile"]: trial for trial in result.history}
    assert {name: (by_tile[tile].status, by_tile[tile].cause.split(":")[0]) for name, tile in FAULTS.items()} == {
        "hangs": ("timed_out", "stopped after 8 s"),
        "aborts": ("crashed", "killed by SIGABRT"),
        "exhausts memory": ("crashed", "out of memory"),
        "returns at once": ("wrong", "wrong values"),
        "writes half": ("wrong", "wrong values"),
        "adds to the output": ("wrong", "wrong values"),
        "overwrites an input": ("wrong", "input changed"),
        "writes past the end": ("wrong", "guard zone"),
        "exits quietly": ("crashed", "exited early with status 0"),
        "aborts when timed": ("crashed", "killed by SIGABRT"),
    }
    assert all(by_tile[tile].time_us is None for tile in FAULTS.values())
    assert by_tile[SOUND].status == "ok" and result.config["tile"] not in FAULTS.values()


def test_when_nothing_verifies_nothing_is_saved():
    arguments = "focal_loss", "--target", "cpu", "--shape", "9,6", "--rtol", "0", "--atol", "0"
    assert "Nothing verified" in veritune_cli("tune", *arguments, "--trials", "2", status=1).stdout
    assert records() == []


def test_a_failed_verify_shows_the_worst_elements_and_how_to_repeat_it():
    arguments = "focalloss_grad", "--target", "cpu", "--shape", "9,6", "--rtol", "1e-6", "--atol", "0"
    shown = veritune_cli("verify", *arguments, "--config", "{}", "--dump", "dump.npz", status=1).stdout
    assert "d_logits[" in shown and "expected" in shown
    repeat = veritune_cli(
        shown.splitlines()[-1].replace("veritune", "$0 -m veritune"), sys.executable, command=["sh", "-c"], status=1
    )
    assert repeat.stdout.split("worst elements")[1] == shown.split("worst elements")[1]
    assert set(np.load("dump.npz")) == {"logits", "labels", "grad", "d_logits", "expected_d_logits"}


def test_users_own_arrays_are_checked_and_give_the_shape():
    logits, labels, grad = focal_inputs((3, 5, 7))
    np.savez("own.npz", logits=logits, labels=labels, grad=grad)
    result = veritune.verify("focalloss_grad", target="cpu", inputs="own.npz")
    assert result.passed and result.to_json()["elements"] == 105 and result.to_json()["input_sets"] == ["own.npz"]
    with pytest.raises(veritune.InputError, match=r"logits has shape \(3, 5, 7\)"):
        veritune.verify("focalloss_grad", target="cpu", inputs="own.npz", shape=(15, 8))
    np.savez("short.npz", logits=logits)
    with pytest.raises(veritune.InputError, match="no array 'labels'"):
        veritune.verify("focalloss_grad", target="cpu", inputs="short.npz")
