"""The inputs of a check and its rule, on results that need no compiler."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from graph_check import scratch  # noqa: F401
from support import ROOT, compare_outputs, focal_inputs
from veritune.checking.compare import Comparison
from veritune.checking.domain import Domain
from veritune.checking.input_set import InputSet
from veritune.checking.row_kinds import KINDS, kinds_of_rows
from veritune.checking.samples import Draw
from veritune.checking.suite import Suite
from veritune.checking.tolerance import Tolerance
from veritune.workloads.workload import Workload


def judged(data, outputs, saturates=False):
    comparison = Comparison()
    comparison.add_set(data, outputs, saturates)
    return comparison


def mismatches(got, expected, dtype="float32", tolerance=None, saturates=False):
    """The reference of kl_div_grad is `-labels * grad`, which gives any expected value without cancelling."""
    workload = Workload.create("kl_div_grad", shape=(1, 1), dtype=dtype, row_dtype="float32")
    inputs = [np.zeros((1, 1), dtype), np.ones((1, 1), dtype), np.array([-expected], np.float32)]
    return judged(InputSet.of(workload, inputs, tolerance), [np.array([[got]], dtype)], saturates).mismatches


@pytest.mark.parametrize(
    ("got", "expected", "dtype", "wrong"),
    [
        (1.00009, 1, "float32", 0),
        (1.00011, 1, "float32", 1),
        (1.003, 1, "float16", 1),
        (1.0, 1.0039, "bfloat16", 0),
        (1.016, 1, "bfloat16", 1),
        (np.nan, 1, "float32", 1),
        (np.nan, 1, "bfloat16", 1),
        (1, np.nan, "float32", 1),
        (np.nan, np.nan, "float32", 0),
        (3e38, np.inf, "float32", 1),
        (-np.inf, np.inf, "float32", 1),
        (np.inf, 70000, "float16", 0),
        (65504, 70000, "float16", 1),
        (np.inf, 60000, "float16", 1),
    ],
)
def test_the_comparison_rule(got, expected, dtype, wrong):
    assert mismatches(got, expected, dtype) == wrong


def test_a_chip_that_saturates_gives_its_largest_number():
    assert mismatches(65504, 70000, "float16", saturates=True) == 0
    assert mismatches(60000, 70000, "float16", saturates=True) == 1


def test_given_tolerances_replace_the_rule():
    assert mismatches(1.05, 1, tolerance=Tolerance(rtol=0.1)) == 0
    assert mismatches(1.00001, 1, tolerance=Tolerance(rtol=0, atol=1e-6)) == 1


def test_zeros_do_not_pass_for_the_small_entries_of_a_wide_gradient():
    workload = Workload.create("focalloss_grad", shape=(1, 65536), dtype="float32")
    inputs = [np.zeros((1, 65536), np.float32), np.eye(1, 65536, dtype=np.float32), np.ones(1, np.float32)]
    [expected] = InputSet.of(workload, inputs).expected
    assert compare_outputs(workload, inputs, [(expected * inputs[1]).astype(np.float32)]).mismatches == 65535


@pytest.mark.parametrize("op", ["focal_loss", "focalloss_grad", "softmax_xent_grad", "sigmoid_focal_grad"])
@pytest.mark.parametrize("classes", [2, 6, 1000])
def test_zeros_do_not_pass_where_p_is_under_four_nines(op, classes):
    miss = np.geomspace(1.001e-4, 0.4, 20)
    workload = Workload.create(op, shape=(len(miss), classes), dtype="float32")
    logits, labels = np.zeros(workload.shape), np.eye(classes)[[0] * len(miss)]
    logits[:, 0] = np.log((1 - miss) / miss * (1 if "sigmoid" in op else classes - 1))
    inputs = [array.astype(np.float32) for array in (logits, labels, np.ones(len(miss)))[: len(workload.op.inputs)]]
    data = InputSet.of(workload, inputs)
    result = data.expected[0].astype(np.float32)
    result.reshape(len(miss), -1)[:, 0] = 0
    assert judged(data, [result]).mismatches == len(miss)


@pytest.mark.parametrize("classes", [2, 128])
def test_a_rounding_of_the_total_is_allowed_where_no_change_of_the_logits_shows_it(classes):
    """A loss is at its minimum, and so flat in the logits, once the model agrees with its labels or its teacher."""
    import torch

    rng, log_softmax = np.random.default_rng(0), partial(torch.log_softmax, dim=-1)
    teacher = rng.normal(size=(500, classes)) * np.geomspace(1e-4, 20, 500)[:, None]
    student = teacher + rng.normal(size=teacher.shape) * 10 ** rng.uniform(-4, 0, (500, 1))
    x, t = (torch.tensor(logits, dtype=torch.float32) for logits in (student, teacher))
    y = torch.softmax(t, -1)

    workload = Workload.create("softmax_xent", shape=x.shape, dtype="float32")
    loss = -(y * log_softmax(x)).sum(-1).numpy()
    assert compare_outputs(workload, [x.numpy(), y.numpy()], [loss]).mismatches == 0

    workload = Workload.create(f"{ROOT}/examples/distillation.py", shape=x.shape, dtype="float32", temperature=1)
    data = InputSet.of(workload, [x.numpy(), t.numpy(), np.ones(500, np.float32)])
    loss, d_student = (y * (log_softmax(t) - log_softmax(x))).sum(-1).numpy(), data.expected[1].astype(np.float32)
    assert judged(data, [loss, d_student]).mismatches == 0
    off = loss + np.float32(2e-5) + loss * np.float32(2e-4)
    assert judged(data, [off, d_student]).mismatches > 475


def test_a_mask_never_raises_a_logit_above_what_a_sampler_saw():
    workload = Workload.create("shard_log_softmax_grad", shape=(21845, 6), dtype="float16")
    draw = Draw(workload, np.random.default_rng(0), 200_000, hard=True, domain=Domain.ANY).inputs()
    assert np.all(draw["logits"].max(axis=1) <= draw["top"])


def torch_focal(torch, x, y, gamma):
    log_p = torch.log_softmax(x, -1).masked_fill(y == 0, 0)
    return -(y * (1 - log_p.exp()) ** gamma * log_p).sum(-1)


def torch_focal_with_plain_sums(torch, x, y, gamma):
    """The backward of `log_softmax` adds a row's labels in one run, which is not stable for 50,000 smoothed ones."""
    shifted = x - x.detach().amax(-1, keepdim=True)
    log_p = (shifted - shifted.exp().sum(-1, keepdim=True).log()).masked_fill(y == 0, 0)
    return -(y * (1 - log_p.exp()) ** gamma * log_p).sum(-1)


def torch_sigmoid_focal(torch, x, y, gamma):
    entropy = torch.nn.functional.binary_cross_entropy_with_logits(x, y, reduction="none")
    miss = torch.sigmoid(x) * (1 - y) + torch.sigmoid(-x) * y
    return ((0.25 * y + 0.75 * (1 - y)) * miss**gamma * entropy).sum(-1)


@pytest.mark.parametrize(
    ("op", "formula", "shape", "gamma", "labels"),
    [
        ("focal_step", torch_focal, (3000, 6), 2, "dense"),
        ("focal_step", torch_focal, (3000, 2), 0, "dense"),
        ("focal_step", torch_focal, (400, 81), 1, "dense"),
        ("focal_step", torch_focal, (17, 50257), 0, "onehot"),
        ("focal_step", torch_focal_with_plain_sums, (17, 50257), 0, "dense"),
        ("sigmoid_focal_step", torch_sigmoid_focal, (3000, 6), 2, "dense"),
    ],
)
def test_pytorchs_float32_autograd_passes(op, formula, shape, gamma, labels, request):
    import torch

    # On one thread, so that PyTorch's results are the same on every run.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    suite = Suite(Workload.create(op, shape=shape, dtype="float32", gamma=gamma, labels=labels), 0, Domain.MASKED)
    for data in map(suite.load, suite.names()):
        x, y, grad = map(torch.tensor, data.inputs)
        loss = formula(torch, x.requires_grad_(), y, gamma)
        loss.backward(grad)
        comparison = judged(data, [loss.detach().numpy(), x.grad.numpy()])
        assert comparison.mismatches == 0, (comparison.worst[0], comparison.worst_row)


def hard_set(domain=Domain.ANY, dtype="float32", **options):
    return Suite(Workload.create("focalloss_grad", shape=(2000, 20), dtype=dtype), 0, domain, **options).load("hard-0")


def kinds_in(data):
    return {kind.name for kind in kinds_of_rows(data.workload, data.batch) if kind.rows.any()}


def test_hard_inputs_hold_every_kind_of_row_but_those_skipped():
    data = hard_set()
    x, y, grad = data.inputs
    assert kinds_in(data) == set(KINDS)
    assert {-np.inf, -1e9, np.finfo("f4").min, np.finfo("f4").max} <= set(x.flat) and not y[np.isneginf(x)].any()
    assert {0, 65536} <= set(grad) and ((grad > 0) & (grad < 2e-7)).any()
    assert kinds_in(hard_set(skip_rows=("no-label", "ties"))) == set(KINDS) - {"no-label", "ties"}


def with_near_ties_made_exact(x):
    top = x.max(axis=1, keepdims=True)
    return np.where(top - x < 1e-3, top, x)


@pytest.mark.parametrize(
    ("op", "distorted"),
    [
        ("focal_loss", lambda x: np.where(np.abs(x) < 1e-3, 0, x)),
        ("focal_loss", with_near_ties_made_exact),
        ("focalloss_grad", lambda x: x + np.float32(1e-3)),  # it rounds unevenly only across a power of two
        ("sigmoid_focal_loss", lambda x: np.where(x.max(axis=1, keepdims=True) < -9.2, 2 * x, x)),
    ],
)
def test_a_fault_that_needs_a_rare_kind_of_logits_shows(op, distorted):
    workload = Workload.create(op, shape=(2000, 6), dtype="float32")
    data = Suite(workload, 0, Domain.HALF_RANGE).load("hard-0")
    [result] = InputSet.of(workload, [distorted(data.inputs[0]), *data.inputs[1:]]).expected
    assert judged(data, [result.astype(np.float32)]).mismatches >= 5


def test_rows_lie_just_inside_and_just_outside_a_programs_threshold():
    """Below gamma 1, focal loss takes a series where p is above 15/16."""
    workload = Workload.create("focal_loss", shape=(2000, 6), dtype="float32", gamma=0.5)
    suite = Suite(workload, 0, Domain.HALF_RANGE)
    logits = np.concatenate([suite.load(name).inputs[0] for name in ("hard-0", "hard-1")], dtype=np.float64)
    beyond = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1) - 15 / 16
    near = beyond[np.abs(beyond) < 2e-3]
    assert np.sum(near > 0) > 100 and np.sum(near < 0) > 100


def test_a_small_shape_also_gets_many_rows_where_its_kernel_takes_any():
    def sets(shape):
        return Suite(Workload.create("focal_loss", shape=shape), 0, more_rows=True).names()

    assert sets((8, 59, 6)) == ["hard-0", "hard-1", "typical", "rows-21845"]
    assert sets((8, 8732, 6)) == ["hard-0", "hard-1", "typical"]


@pytest.mark.parametrize("domain", [Domain.HALF_RANGE, Domain.MASKED])
def test_inputs_stay_within_their_domain_and_results_within_their_type(domain):
    data = hard_set(domain)
    assert domain.excludes(data.workload, data.inputs) is None
    assert "outside the kernel's domain" in domain.excludes(data.workload, hard_set(Domain(domain + 1)).inputs)
    assert 30000 < np.abs(hard_set(domain, "float16").expected[0]).max() <= 65504


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (np.s_[-37:], "all are in the tail, the last 37 of 2,000 rows (1963 to 1999)"),
        (np.s_[512:768], "all are in one block of 256 rows, 512 to 767 of 2,000"),
        (np.s_[15::16], "all are at place 15 of each 16 rows"),
        (np.s_[:, 19], "all are in class 19, the last"),
    ],
)
def test_the_place_of_wrong_elements_is_named(where, words):
    data = hard_set(Domain.MASKED)
    result = data.expected[0].astype(np.float32)
    result[where] = np.nan
    assert judged(data, [result]).shared == [words, "all are NaN, computed or never written"]


def test_the_timed_set_does_not_depend_on_what_was_checked_before(tmp_path):
    suite = Suite(Workload.create("focal_loss", shape=(64, 6)), 0)
    replace(suite, more_rows=True).load("typical")
    after, alone = (each.load("typical").inputs[0] for each in (suite, replace(suite, scratch=tmp_path / "alone")))
    assert np.array_equal(after, alone)


def test_input_files_of_one_name_and_time_are_kept_apart():
    workload = Workload.create("focalloss_grad", shape=(5, 7), dtype="float32")
    for seed in (0, 1):
        path = Path(str(seed), "batch.npz")
        path.parent.mkdir()
        np.savez(path, *(arrays := focal_inputs(workload.shape, seed=seed)))
        os.utime(path, (1, 1))
        assert np.array_equal(Suite(workload, 0, inputs_file=path).load(path.name).inputs[0], arrays[0])
