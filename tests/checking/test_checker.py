"""The checker must be able to fail, and a bad candidate must cost nothing but its own trial."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import veritune
from fake_target import SMALL_FAKE, wrong
from faulty import FAULTS, SOUND, FaultyCpu
from graph_check import first_failure, scratch  # noqa: F401
from support import ROOT, brief_timing, focal_inputs, records, veritune_cli, write  # noqa: F401
from veritune.checking.blind_spots import blind_spots
from veritune.checking.input_file import for_saving, implied_options, read_inputs
from veritune.checking.suite import Suite
from veritune.checking.tolerance import Tolerance
from veritune.cli.verify import report
from veritune.kernels.verifier import first_that_verifies
from veritune.measure.evaluator import Evaluator
from veritune.store.neighbours import Hint
from veritune.store.results import Results
from veritune.tuning import tuner
from veritune.tuning.run import Watcher
from veritune.tuning.settings import Settings
from veritune.workers.local import Workers
from veritune.workloads.registry import find
from veritune.workloads.workload import Workload

WRONG_OPS = ROOT / "tests/checking/wrong_ops.py"


def verify(name, **options):
    options = {"target": "cpu", "shape": (8, 59, 6), "dtype": "float32", "config": {}} | options
    return veritune.verify(f"{WRONG_OPS}:{name}", **options)


def suite_of(name, **options):
    workload = Workload.create(f"{WRONG_OPS}:{name}", shape=(8, 59, 6), dtype="float32")
    return Suite(workload, 0, more_rows=True, **options)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("drops_small_grad", "rows with |grad| < 0.25"),
        ("clamps_grad", "rows with |grad| > 2"),
        ("divides_by_grad", "rows with grad = 0"),
        ("clips_labels", "rows with a weighted label"),
        ("drops_negative_labels", "rows with a negative label"),
        ("drops_easy_rows", "all are 0"),
        ("zeros_for_small_output", "all are 0"),
        ("counts_one_maximum", "rows with a tie for the largest of x"),
        ("wrong_in_a_narrow_window", "all are 0"),
        ("clamps_a_class_weight", "all are in class"),
        ("drops_one_class_weight", "all are in class"),
        ("loses_small_terms_of_a_column", ""),
    ],
)
def test_a_wrong_op_is_rejected_with_what_its_errors_share(name, pattern):
    _, comparison, found = first_failure(suite_of(name))
    assert pattern in "; ".join(comparison.shared) and found.party == "program"


@pytest.mark.parametrize("name", ["sharp_softmax", "plain_sigmoid_tail"])
def test_a_right_op_that_cancels_needs_no_scale(name):
    result = verify(name)
    assert result.passed and not result.warnings, result.worst


def test_a_scale_that_is_not_finite_is_refused():
    with pytest.raises(veritune.InputError, match="infinite_scale: the scale for out is inf"):
        verify("infinite_scale")


def test_blind_spots_of_a_check_are_said_with_their_line():
    lines = {text.partition(" ")[0]: at for at, text in enumerate(WRONG_OPS.read_text().splitlines(), 1)}
    assert blind_spots(suite_of("huge_scale")).warnings == [
        f"wide tolerance: zeros would pass for 100% of out (wrong_ops.py:{lines['huge_scale']})"
    ]
    assert "zeros would pass" in blind_spots(suite_of("drops_small_grad", tolerance=Tolerance(atol=1e9))).warnings[0]
    place = f"wrong_ops.py:{lines['has_a_dead_branch']}"
    assert verify("has_a_dead_branch").warnings == [
        f"untested branch: no input goes this way at {place}, where (x * x) < -1 is true"
    ]


def test_a_check_can_be_narrowed_to_a_kernels_contract():
    full = verify("assumes_a_label", labels="onehot")
    assert "all are in rows with no label (no-label)" in full.shared[0]
    assert not any(full.to_json()["worst_row"]["inputs"]["labels"])
    narrowed = verify("assumes_a_label", labels="onehot", skip_rows="No_Label")
    assert narrowed.passed and "no-label" in narrowed.warnings[0] and "--skip-rows no-label" in narrowed.command
    with pytest.raises(veritune.InputError, match="did you mean 'ties'"):
        verify("assumes_a_label", skip_rows="tie")


@pytest.mark.slow
def test_misbehaving_candidates_are_each_rejected_and_the_search_goes_on():
    tiles = [SOUND, *FAULTS.values()]
    knobs = "layout: [rows], lanes: [4], groups: [1], columns: [1], streaming: [false], prefetch: [none], threads: [0]"
    knobs += ", formula: [written]"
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
    assert [by_tile[FAULTS[name]].blame for name in ("aborts", "writes past the end", "hangs")] == [
        *["compiler"] * 2,
        None,
    ]
    assert all(by_tile[tile].time_us is None for tile in FAULTS.values())
    assert by_tile[SOUND].status == "ok" and result.config["tile"] not in FAULTS.values()


def test_a_miscompiled_kernel_is_blamed_even_when_another_config_passes(capsys):
    target, workload = FaultyCpu.locate(), Workload.create("kl_div_grad", shape=(3000, 6))
    hints = [Hint(target.space(workload).defaults[0] | {"tile": tile}, "") for tile in (FAULTS["writes half"], SOUND)]
    result = first_that_verifies(Evaluator(target, Suite(workload, 0), Workers()), hints)
    assert result.passed and result.to_json()["blame"] == result.to_json()["rejects"][0]["blame"] == "compiler"
    report(result, [])
    assert "blame Veritune, and not the op" in capsys.readouterr().out


def test_when_nothing_verifies_nothing_is_saved(fake):
    fake.on_check = lambda config, seed: wrong()
    assert "Nothing verified" in veritune_cli("tune", "focal_loss", *SMALL_FAKE, "--trials", "2", status=1).stdout
    assert records() == []


def test_a_failed_verify_shows_the_worst_elements_and_how_to_repeat_it():
    arguments = "focalloss_grad", "--target", "cpu", "--shape", "9,6", "--rtol", "1e-6", "--atol", "0"
    shown = veritune_cli("verify", *arguments, "--config", "{}", "--dump", "dump.npz", status=1).stdout
    assert "d_logits[" in shown and "error / allowed" in shown and "inputs of row" in shown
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


def test_data_outside_a_kernels_domain_is_named_and_refused():
    logits, labels, _ = focal_inputs((64, 6))
    kernel = veritune.load("focal_loss", target="ascend-sim", shape=(64, 6), dtype="float32")
    assert np.isfinite(kernel(logits, labels)).all()
    logits[3, 2] = np.nan
    np.savez("own.npz", logits=logits, labels=labels)
    *_, warning = veritune.verify("focal_loss", target="ascend-sim", inputs="own.npz").warnings
    assert warning.startswith("outside the kernel's domain: logits[3, 2] is nan") and kernel.domain.words in warning
    for _ in range(2):
        with pytest.raises(veritune.InputError, match=re.escape(warning)):
            kernel(logits, labels)


def test_a_time_out_is_no_wrong_kernel():
    arguments = "focal_loss", "--target", "cpu", "--shape", "9,7", "--config", "{}", "--timeout", "0.001"
    shown = veritune_cli("verify", *arguments, status=1).stdout
    assert shown.startswith("TIMED OUT") and "no verdict" in shown and "fault" not in shown and "blame" not in shown


def read(given=None, **arrays):
    np.savez("own.npz", **arrays)
    workload = Workload.create("focal_loss", **implied_options(Path("own.npz"), find("focal_loss"), given or {}))
    said = []
    return workload, read_inputs(Path("own.npz"), workload, said.append), said


IDS = np.array([2, 0, 1, 2])
ONE_HOT, LOGITS = np.eye(3)[IDS], np.linspace(-1, 1, 12).reshape(4, 3)


@pytest.mark.parametrize(
    ("labels", "given", "dtypes"),
    [
        (ONE_HOT, {}, ["float32", "float32"]),
        (ONE_HOT.astype(bool), {"dtype": "fp16"}, ["float16", "float16"]),
        (ONE_HOT.astype(np.int64), {"label_dtype": "int32"}, ["float32", "int32"]),
        (IDS.astype(np.uint8), {}, ["float32", "int32"]),
        (IDS[:, None].astype(">i8"), {}, ["float32", "int64"]),
    ],
)
def test_arrays_are_converted_as_people_save_them(labels, given, dtypes):
    _, inputs, said = read(given, logits=LOGITS, labels=labels, notes=np.array([{"step": 7}]))
    assert [array.dtype.name for array in inputs] == dtypes and np.array_equal(inputs[1], labels.squeeze())
    assert f"converted logits from float64 to {dtypes[0]}, which rounded" in said[0]


@pytest.mark.parametrize(
    ("arrays", "given", "message"),
    [
        ({"logits": LOGITS * 1e9}, {"dtype": "float16"}, r"own.npz: logits\[0, 0\] is -1e\+09, which float16 cannot"),
        ({"labels": IDS + 0.5}, {}, r"own.npz: labels\[0\] is 2.5, which int32 cannot hold"),
        ({"labels": IDS + 1}, {}, "own.npz: class id 3"),
        ({"labels": np.array(list("abcd"))}, {}, "own.npz: labels holds <U1"),
        ({"labels": np.array([None] * 4)}, {}, "the array 'labels' of own.npz"),
    ],
)
def test_an_array_that_cannot_be_converted_is_named(arrays, given, message):
    with pytest.raises(veritune.InputError, match=message):
        read(given, **{"logits": LOGITS, "labels": ONE_HOT} | arrays)


@pytest.mark.parametrize("save", [dict, for_saving])
def test_bfloat16_arrays_are_read_back(save):
    arrays = {"logits": LOGITS.astype("bfloat16"), "labels": ONE_HOT.astype("bfloat16")}
    workload, inputs, said = read(**save(arrays))
    assert workload.dtype == "bfloat16" and np.array_equal(inputs[0], arrays["logits"]) and not said
