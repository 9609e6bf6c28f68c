"""`export --for torch`: for real on the CPU, and against the stand-in CANN and torch_npu for Ascend."""

import runpy
import sys
from pathlib import Path

import pytest

import unchecked
from fake_cann.fixtures import acl_calls
from support import ROOT, veritune_cli, write
from veritune.measure.evaluator import Evaluator

SCALED = """import numpy as np, veritune as vt
scaled = vt.Op(program=lambda x, weight: vt.tanh(x) * weight, reference=lambda x, weight: np.tanh(x) * weight,
               inputs={"x": vt.per_element(), "weight": vt.per_class()})"""
TOTAL = """import veritune as vt
total = vt.Op(program=lambda x: vt.total(x * x), reference=lambda x: (x * x).sum(), inputs={"x": vt.per_element()})"""
FEW_AND_MANY_WIDE_ROWS = """import glob, torch, torch_npu
from out.softmax_xent import softmax_xent
torch_npu.may_wait = True
for rows in (1, 3, 100):
    x, ids = torch.randn(rows, 16384), torch.randint(16384, (rows,))
    got = softmax_xent(torch_npu.to_npu(x), torch_npu.to_npu(ids)).host
    torch.testing.assert_close(got, torch.nn.functional.cross_entropy(x, ids, reduction="none"))
    assert len(glob.glob("built/*")) == len(glob.glob("out/*.cce")), "the self-test runs every kernel"
print("matched")"""


@pytest.fixture
def without_the_check(monkeypatch):
    """The module tests itself, and is then held to PyTorch."""
    monkeypatch.setattr(Evaluator, "examine", unchecked.examine)


def exported(op, *flags, status=0):
    arguments = [str(op), "--for", "torch", "--out", "out", "--shape", "1500,6", "--dtype", "float32", *flags]
    return veritune_cli("export", *arguments, status=status)


def python(*arguments):
    env = {"PYTHONPATH": str(ROOT / "tests/helpers/fake_npu"), "TORCH_EXTENSIONS_DIR": "built"}
    return veritune_cli(*arguments, command=[sys.executable], env=env).stdout


def trained(*arguments):
    return python(ROOT / "tests/exports/in_torch.py", *arguments)


def test_a_loss_trains_on_the_cpu_without_veritune():
    exported("softmax_xent", "--target", "cpu", "--labels", "index", "--label-dtype", "int64")
    assert trained("cpu", "softmax_xent") == "matched\n"


@pytest.mark.usefixtures("card")
def test_a_users_op_gets_a_derived_backward_and_trains_on_a_card():
    exported(write("scaled.py", SCALED), "--target", "ascend-sim")
    assert trained("npu", "scaled") == "matched\n"
    assert len(list(Path("built").iterdir())) == 3  # the forward, the backward, and its sum over the rows
    assert len({stream for name, stream in acl_calls() if name == "launch"}) == 1


@pytest.mark.usefixtures("card", "without_the_check")
def test_an_export_that_was_built_ahead_of_time_runs_no_compiler(monkeypatch):
    exported("softmax_xent", "--target", "ascend-sim", "--chip", "910B2", "--labels", "index", "--label-dtype", "int64")
    runpy.run_path("out/softmax_xent.py", run_name="__main__")
    monkeypatch.setenv("FAKE_ACL_SOC", "Ascend910B2")
    monkeypatch.setenv("FAKE_CCEC_FAILS", "1")
    assert trained("npu", "softmax_xent") == "matched\n"
    assert not Path("built").exists()


@pytest.mark.usefixtures("card", "without_the_check")
def test_an_export_whose_kernels_depend_on_the_batch_runs_those_that_suit_it(monkeypatch):
    flags = ["--target", "ascend-sim", "--chip", "910B2", "--labels", "index", "--label-dtype", "int64"]
    exported("softmax_xent", *flags, "--shape", "any,16384", "--config", '{"layout": "wide", "split": true}')
    assert len(list(Path("out").glob("*forward*.cce"))) > 1
    monkeypatch.setenv("FAKE_ACL_SOC", "Ascend910B2")
    assert python(write("wide.py", FEW_AND_MANY_WIDE_ROWS)) == "matched\n"


@pytest.mark.usefixtures("without_the_check")
def test_a_single_number_is_returned_as_one():
    import torch

    exported(write("sums.py", TOTAL), "--target", "cpu")
    x = torch.randn(5, 6, requires_grad=True)
    total = runpy.run_path("out/sums_total.py")["sums_total"](x)
    torch.testing.assert_close(total, (x * x).sum())
    torch.testing.assert_close(torch.autograd.grad(total, x)[0], 2 * x)


def test_a_derived_backward_must_be_the_slope_of_the_reference():
    wrong = write("scaled.py", SCALED.replace("vt.tanh(x)", "vt.with_slope(vt.tanh(x), x, x)"))
    assert "its output d_x is not the gradient of any input" in exported(wrong, "--target", "cpu", status=2).stderr
