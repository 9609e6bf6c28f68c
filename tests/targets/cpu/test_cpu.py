import ctypes
import os
import runpy
import signal
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import veritune
from support import assert_verified, cli_json, focal_inputs, write
from veritune.checking.suite import Suite
from veritune.kernels import loader
from veritune.measure.evaluator import Evaluator
from veritune.store.results import Results
from veritune.support.allocator import new_output
from veritune.workers.local import Workers
from veritune.workloads import registry
from veritune.workloads.workload import Workload

SHAPE = (37, 131, 6)


def test_sigmoid_focal_loss_does_not_cancel_for_a_label_far_outside_0_to_1():
    x, y = np.linspace(-0.0113, -0.0108, 500, dtype=np.float32)[:, None], np.full((500, 1), -61.92313, np.float32)
    loss = veritune.load("sigmoid_focal_loss", shape=(500, 1), dtype="float32", gamma=0, alpha=-1)(x, y)
    exact = np.logaddexp(0, x.astype(np.float64)) - x.astype(np.float64) * y
    assert np.abs(loss - exact[:, 0]).max() < 1e-6


def quick_if(is_quick, *case):
    """Every case runs in CI, and `make test` takes enough of them to meet each value of each parameter."""
    return pytest.param(*case, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("op", "is_wide"),
    [quick_if(at % 2 == wide, op, wide) for at, op in enumerate(registry.built_in()) for wide in (False, True)],
)
def test_every_op_verifies(op, is_wide):
    ids = {"labels": "index", "label_dtype": "int64"} if registry.find(op).labels and "labels_" not in op else {}
    options = {"shape": (33, 130), "dtype": "float32", **ids} if is_wide else {"shape": (67, 6), "dtype": "float16"}
    assert veritune.verify(op, target="cpu", **options).passed


@pytest.mark.parametrize(
    ("classes", "op"),
    [
        quick_if(at % 3 == turn, classes, op)
        for at, classes in enumerate([1, 2, 3, 7, 12, 17, 24, 81, 1024, 4099])
        for turn, op in enumerate(["focal_loss", "focalloss_grad", "focalloss_ad"])
    ],
)
def test_random_configs_are_all_right(cpu, classes, op):
    rng = np.random.default_rng([classes, len(op)])
    choices = {
        "dtype": ["float16", "bfloat16", "float32"],
        "gamma": [0, 0.01, 0.5, 1, 1.1, 2.5, 3, 50],
        "labels": ["dense", "onehot", "index"],
    }
    options = {name: rng.choice(values).item() for name, values in choices.items()}
    workload = Workload.create(op, shape=(20011 // classes + 18, classes), **options)
    space, evaluator = cpu.space(workload), Evaluator(cpu, Suite(workload, 0, any_rows=True), Workers())
    for point in space.sample(rng, 2):
        outcome = evaluator.examine(space.config(point))
        assert outcome.passed, (str(workload), outcome.trial, outcome.verdict.comparison.worst)


@pytest.mark.parametrize("knob", ["one_pass", "skip_zeros", "streaming"])
def test_the_wide_row_knobs(knob):
    assert veritune.verify(
        "focalloss_grad", target="cpu", shape=(19, 8192), dtype="float32", config={knob: True}
    ).passed


@pytest.mark.parametrize("classes", [4, 7])
def test_rows_are_transposed_in_squares(cpu, classes):
    config = {"lanes": min(8, cpu.lanes), "groups": 2, "squares": True}
    assert veritune.verify("focalloss_grad", target="cpu", shape=(301, classes), dtype="float32", config=config).passed


@pytest.mark.parametrize(("classes", "gamma"), [(3, 0.5), (10, 2), (24, 2)])
def test_stages_hand_on_their_values_for_whole_and_short_batches(cpu, classes, gamma):
    options = {"dtype": "float32", "gamma": gamma, "config": {"layout": "rows", "lanes": cpu.lanes, "batch": 8}}
    result = veritune.verify("focal_step", target="cpu", shape=(301, classes), **options)
    assert result.passed and result.config["batch"] == 8


@pytest.mark.parametrize("classes", [256, 1003])
def test_the_labelled_class_of_a_wide_row_is_patched(classes):
    options = {"labels": "index", "ignore_index": 3, "config": {"streaming": classes == 256}}
    assert veritune.verify("focal_alpha_step", target="cpu", shape=(99, classes), dtype="bfloat16", **options).passed


def test_bfloat16_rounds_to_nearest_even_and_keeps_nan():
    source = """
import veritune as vt
narrow = vt.Op(program=abs, reference=abs, inputs={"x": vt.per_element()}, output_dtype="bfloat16")"""
    ends = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    x = (np.arange(0x80, 0x8000, dtype=np.uint32)[:, None] << 16 | ends).view(np.float32)
    result = veritune.load(write("narrow.py", source), shape=x.shape, dtype="float32")(x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(result.astype(np.float32), x.astype("bfloat16").astype(np.float32))


COLUMN_SUM = """
import veritune as vt
total = vt.Op(
    program=lambda x: vt.column_sum(x + 1), reference=lambda x: (x + 1).sum(axis=0), inputs={"x": vt.per_element()}
)"""


@pytest.mark.parametrize(("rows", "classes"), [(1_000_003, 3), (200_003, 37)])
def test_a_column_sum_is_accurate_and_the_same_on_any_threads(cpu, rows, classes):
    workload = Workload.create(write("total.py", COLUMN_SUM), shape=(rows, classes), dtype="float32")
    launcher = loader.load(workload, cpu, Results(), any_rows=True).launcher
    x, sums = np.random.default_rng(0).random((rows, classes), np.float32), np.empty((4, classes), np.float32)
    for out, count, threads in zip(sums, (rows, rows, rows, 0), (1, 2, 2, 1), strict=True):
        launcher.call(count, [x, out], threads)
    np.testing.assert_allclose(sums[0], x.sum(axis=0, dtype=np.float64) + rows, rtol=2e-7)
    assert sums[0].tobytes() == sums[1].tobytes() == sums[2].tobytes() and not sums[3].any()


def test_the_export_has_column_sums_and_bfloat16():
    op = write("total.py", COLUMN_SUM)
    cli_json("export", op, "--target", "cpu", "--shape", "9,6", "--dtype", "bfloat16", "--out", "out")
    result = runpy.run_path("out/example.py")["run"](np.ones((127, 6)))
    assert result.dtype.name == "bfloat16" and result.tolist() == [254] * 6


@pytest.mark.parametrize(
    ("classes", "lanes", "groups", "dtype"), [(6, 8, 4, "float16"), (7, None, 2, "bfloat16"), (12, None, 2, "float16")]
)
def test_16_bit_floats_are_transposed_as_they_are(cpu, classes, lanes, groups, dtype):
    config = {"lanes": min(lanes or 16, cpu.lanes), "groups": groups, "narrow": True, "streaming": True}
    assert veritune.verify(
        "focalloss_grad", target="cpu", shape=(3001, classes), dtype=dtype, label_dtype="int32", config=config
    ).passed


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    return veritune.load("focalloss_grad", shape=SHAPE, dtype="float32", results=tmp_path_factory.mktemp("results"))


def misaligned(array):
    moved = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8), 1)
    moved[...] = array
    return moved


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


FORMS = [misaligned, read_only, np.asfortranarray, lambda a: np.repeat(a, 2, -1)[..., ::2], lambda a: a.astype(">f4")]


@pytest.mark.parametrize("form", FORMS)
def test_any_numpy_array_is_taken(kernel, form):
    inputs = focal_inputs(SHAPE)
    expected = kernel(*inputs)
    assert_verified(kernel.workload, inputs, expected)
    np.testing.assert_array_equal(kernel(*map(form, inputs)), expected)
    if form is not read_only:
        out = form(np.zeros(SHAPE, np.float32))
        assert kernel(*inputs, out=out) is out
        np.testing.assert_array_equal(out, expected)


def test_out_may_be_an_input(kernel):
    logits, labels, grad = focal_inputs(SHAPE)
    expected = kernel(logits, labels=labels, grad=grad)
    np.testing.assert_array_equal(kernel(logits, labels, grad, out=logits), expected)


def test_a_results_memory_is_used_again_only_after_its_last_view_is_gone():
    result = new_output((300, 1001), "float32")
    view, place = result[5:].T, result.ctypes.data
    del result
    other = new_output((300, 1001), "float32")
    assert place % 4096 == 0 and not np.shares_memory(view, other)
    del view
    assert new_output((299, 1001), "float32").ctypes.data == place


def test_spare_memory_is_bounded():
    results = [new_output((2**25,), "float32") for _ in range(4)]
    blocks = [weakref.ref(result.base._block) for result in results]
    del results
    assert sum(block() is not None for block in blocks) == 1


def test_arrays_that_do_not_match_are_refused(kernel):
    logits, labels, grad = focal_inputs(SHAPE)
    for cause, call in {
        "logits has shape": lambda: kernel(logits[1:], labels, grad),
        "labels has dtype float64": lambda: kernel(logits, labels.astype(float), grad),
        "grad must be a NumPy array": lambda: kernel(logits, labels, 1.0),
        "takes the 3 arrays": lambda: kernel(logits, labels),
        "out must be": lambda: kernel(logits, labels, grad, out=grad),
        "read-only": lambda: kernel(logits, labels, grad, out=read_only(logits)),
    }.items():
        with pytest.raises(veritune.InputError, match=cause):
            call()


def test_calls_from_many_threads(kernel):
    inputs = [focal_inputs(SHAPE, seed=seed) for seed in range(6)]
    expected = [kernel(*arrays) for arrays in inputs]
    with ThreadPoolExecutor(6) as threads:
        np.testing.assert_array_equal(list(threads.map(lambda arrays: kernel(*arrays), inputs * 10)), expected * 10)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_call_in_a_forked_child_does_not_hang(kernel):
    inputs = focal_inputs(SHAPE)
    expected = kernel(*inputs)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int(not np.array_equal(kernel(*inputs), expected)))
    assert os.waitpid(child, 0)[1] == 0


def test_subnormal_inputs_are_read_as_they_are():
    source = """
import numpy as np, veritune as vt
op = vt.Op(program=lambda p: (vt.log(p), vt.sqrt(p), p * 1e30), reference=lambda p: (np.log(p), np.sqrt(p), p * 1e30),
           outputs=["log", "root", "scaled"],
           inputs={"p": vt.per_element(lambda rng, shape: rng.uniform(0, 1, shape))})"""
    p = np.float32([[1e-45, 1e-40, 1.1e-38, 1.2e-38, 0.5]])
    found, exact = veritune.load(write("tiny.py", source), shape=p.shape, dtype="float32")(p), p.astype(float)
    np.testing.assert_allclose(found, [np.log(exact), np.sqrt(exact), exact * 1e30], rtol=1e-6)


def test_a_call_leaves_the_callers_subnormals_alone(kernel):
    kernel(*focal_inputs(SHAPE))
    assert np.float32(1e-38) * np.float32(0.01) > 0


@pytest.mark.parametrize("bad", [6, -1, 2**40])
def test_a_class_id_out_of_range_is_an_error(bad):
    kernel = veritune.load(
        "softmax_xent", shape=(3, 6), dtype="float32", labels="index", label_dtype="int64", ignore_index=2
    )
    logits = np.zeros((3, 6), np.float32)
    np.testing.assert_allclose(kernel(logits, np.array([0, 2, 5])), [np.log(6), 0, np.log(6)], rtol=1e-6)
    with pytest.raises(veritune.InputError, match=rf"class id {bad} at labels\[1\]"):
        kernel(logits, np.array([0, bad, 5]))


def test_a_second_load_runs_no_job(kernel, monkeypatch):
    monkeypatch.setattr(Workers, "run", lambda *_: pytest.fail("the cache was not used"))
    assert veritune.load("focalloss_grad", shape=SHAPE, dtype="float32").config == kernel.config


def test_the_exported_library_gives_the_same_result_beside_another_ops():
    """As when a program is linked with both: each has a kernel of the same name, and must call its own."""
    other = cli_json("export", "kl_div_grad", "--target", "cpu", "--shape", "9,6", "--dtype", "float32")
    ctypes.CDLL(Path(next(file for file in other["files"] if file.endswith(".so"))).absolute(), ctypes.RTLD_GLOBAL)
    exported = cli_json(
        "export", "focalloss_grad", "--target", "cpu", "--shape", "9,6", "--dtype", "float32", "--out", "out"
    )
    assert "out/libfocalloss_grad.so" in exported["files"]
    inputs = focal_inputs((5001, 6))
    workload = Workload.create("focalloss_grad", shape=(5001, 6), dtype="float32")
    assert_verified(workload, inputs, runpy.run_path("out/example.py", run_name="__main__")["run"](*inputs))


def test_the_first_batch_has_no_say_in_the_config_of_a_kernel_for_any_rows():
    def config(rows):
        workload = Workload.create("focalloss_grad", shape=(rows, 81), dtype="float32")
        return loader.load(
            workload, veritune.targets.select("cpu"), Results("results"), any_rows=True, quiet=True
        ).config

    assert config(1) == config(499) == config(70_000)


def test_a_second_build_of_the_same_code_comes_from_the_cache_without_tvm(cpu, monkeypatch, tmp_path):
    monkeypatch.setenv("VERITUNE_CACHE", str(tmp_path / "cache"))
    workload = Workload.create("focal_loss", shape=(8, 6))
    config = cpu.space(workload).defaults[0]
    built = Workers().run(cpu.build_job(workload, config))
    again = cpu.build_job(workload.with_rows(99), config | {"tile": 77})
    assert again.preload is None and again.function(*again.args) == built and "tvm" not in sys.modules
    for other in ({"gamma": 3}, {"dtype": "float32"}, {"labels": "onehot"}, {"shape": (8, 7)}):
        assert cpu.build_job(Workload.create("focal_loss", **{"shape": (8, 6)} | other), config).preload
    assert cpu.build_job(workload, config | {"groups": 1}).preload

    [entry] = (tmp_path / "cache/cpu-builds").glob("*.pickle")
    entry.write_bytes(b"damaged")
    assert Workers().run(cpu.build_job(workload, config)).identity == built.identity


@pytest.mark.parametrize(("file", "name", "symbol"), [("2d", "op", "op_2d_op"), ("my-op", "损失", "my_op_u635fu5931")])
def test_an_op_whose_name_is_no_identifier_is_exported(file, name, symbol):
    op = write(f"{file}.py", COLUMN_SUM.replace("total", name))
    assert f"out/{symbol}.h" in cli_json("export", op, "--target", "cpu", "--shape", "9,6", "--out", "out")["files"]
    assert runpy.run_path("out/example.py")["run"](np.ones((4, 6))).tolist() == [8] * 6
