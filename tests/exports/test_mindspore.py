"""What can be checked of a MindSpore export without MindSpore. in_mindspore.py trains with one."""

import ast
import ctypes
import sys
from pathlib import Path

import numpy as np
import pytest

import unchecked
from support import ROOT, cli_json, veritune_cli, write
from veritune.exports import backward
from veritune.measure.evaluator import Evaluator
from veritune.workloads.workload import Workload


@pytest.mark.parametrize(
    ("forward", "expected", "inputs"),
    [
        ("focal_loss", "focalloss_grad", [0]),
        ("sigmoid_focal_terms", "sigmoid_focal_terms_grad", [0]),
        ("kl_div", "kl_div_grad", [0]),
        (f"{ROOT}/examples/rms_norm.py:rms_norm", "rms_norm.rms_norm_grad", [0, 1]),
        (f"{ROOT}/examples/activations.py:swiglu", "activations.swiglu_grad", [0, 1]),
    ],
)
def test_the_backward_is_found_by_its_derivative(forward, expected, inputs):
    found = backward.find(Workload.create(forward), None)
    assert (found.workload.op.name, found.inputs) == (expected, inputs)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["softmax_xent", "--for", "mindspore", "--backward", "prob_xent_grad"], "is not the gradient of any input"),
        (["focal_loss", "--for", "mindspore", "--backward", "kl_div"], "must take the same inputs"),
        ([f"{ROOT}/examples/distillation.py", "--for", "mindspore"], "one output"),
        (["alone.py", "--for", "mindspore"], "name one with --backward"),
        (["focal_loss", "--for", "jax"], "mindspore"),
        (["focal_loss", "--backward", "focalloss_grad"], "only with --for"),
    ],
)
def test_what_cannot_be_exported_is_refused(arguments, cause):
    write("alone.py", "import veritune as vt\nop = vt.Op(program=abs, reference=abs, inputs={'x': vt.per_element()})")
    assert cause in veritune_cli("export", *arguments, status=2).stderr
    assert not Path("export").exists()


def call_as_mindspore_does(entry, arrays):
    count, shapes = len(arrays), [np.array(array.shape, np.int64) for array in arrays]
    return entry(
        count,
        (ctypes.c_void_p * count)(*(array.ctypes.data for array in arrays)),
        (ctypes.c_int * count)(*(array.ndim for array in arrays)),
        (ctypes.c_void_p * count)(*(shape.ctypes.data for shape in shapes)),
        *[None] * 3,
    )


def test_the_cpu_entry_points_serve_any_rows_and_refuse_a_stray_class_id(capfd):
    flags = ["--target", "cpu", "--shape", "8,4", "--dtype", "float32", "--labels", "index"]
    assert cli_json("export", "softmax_xent", "--for", "mindspore", *flags)["backward"]["passed"]
    ast.parse(Path("export/softmax_xent.py").read_text())
    folder = Path("export").rename("moved").absolute()
    forward, gradient_of = (ctypes.CDLL(folder / f"libsoftmax_xent_{x}.so").Launch for x in ("forward", "backward"))
    logits, ids = np.zeros((3, 2, 4), np.float32), np.array([[0, 1], [2, 3], [-100, 0]], np.int32)
    loss, gradient = np.empty((3, 2), np.float32), np.empty_like(logits)
    assert call_as_mindspore_does(forward, [logits, ids, loss]) == 0
    assert call_as_mindspore_does(gradient_of, [logits, ids, np.full_like(loss, 2), gradient]) == 0
    np.testing.assert_allclose(loss, np.log(4) * (ids >= 0), rtol=1e-6)
    np.testing.assert_allclose(gradient, (0.5 - 2 * (ids[..., None] == range(4))) * (ids >= 0)[..., None], rtol=1e-6)
    assert call_as_mindspore_does(forward, [logits, ids + 4, loss]) != 0
    assert "class id 4 in row 0 is out of range" in capfd.readouterr().err


ON_A_CARD = """import numpy as np
from mindspore import Tensor
from export.softmax_xent import softmax_xent
x, ids = Tensor(np.zeros((64, 16)), "f4"), Tensor(np.arange(64) % 16, "i4")
np.testing.assert_allclose(softmax_xent.construct(x, ids), np.log(16), rtol=1e-6)
gradient, _ = softmax_xent.bprop(x, ids, None, Tensor(np.ones(64), "f4"))
np.testing.assert_allclose(gradient, 1 / 16 - np.eye(16)[ids], rtol=1e-6)
assert np.isnan(softmax_xent.construct(x, ids + 1)).all()"""


@pytest.mark.usefixtures("card")
def test_the_ascend_module_compiles_its_kernels_at_first_use_and_runs_them(monkeypatch):
    monkeypatch.setattr(Evaluator, "examine", unchecked.examine)
    flags = ["--target", "ascend-sim", "--shape", "64,16", "--dtype", "float32", "--labels", "index"]
    veritune_cli("export", "softmax_xent", "--for", "mindspore", *flags)
    assert "UNTRIED" in Path("export/softmax_xent.py").read_text()
    env = {"PYTHONPATH": str(ROOT / "tests/helpers/fake_npu"), "XDG_CACHE_HOME": str(Path("built").absolute())}
    veritune_cli(write("train.py", ON_A_CARD), command=[sys.executable], env=env)
    assert len(list(Path("built").glob("*/*.so"))) == 2
