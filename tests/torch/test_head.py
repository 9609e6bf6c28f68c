"""`linear_cross_entropy` against PyTorch's. One class count shares the kernels."""

import inspect
from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import veritune.torch as vt
from veritune.checking.suite import Suite
from veritune.errors import InputError
from veritune.measure import verdict
from veritune.measure.evaluator import Evaluator
from veritune.torch import head, kernels, nn
from veritune.workers.job import SCRATCH_VARIABLE
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

pytestmark = pytest.mark.usefixtures("without_the_check")
ours = nn.functional
CLASSES, WIDTH = 523, 8  # enough classes for a pass that redoes the vector with the label, and a tail


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, report):
    monkeypatch.setattr(head, "_FEWEST_BYTES", 1)
    monkeypatch.setattr(head, "_BLOCK_BYTES", 2048)


def layer(rows=(37,), positions=(), dtype=torch.float32):
    shapes = (*rows, WIDTH), (CLASSES, *positions, WIDTH), (CLASSES, *positions)
    ids = torch.randint(CLASSES, rows + positions)
    return *(torch.randn(shape).to(dtype).requires_grad_() for shape in shapes), ids


def assert_like(loss, theirs, *leaves, tolerance=1e-4):
    exact = [leaf.detach().double().requires_grad_() for leaf in leaves]
    got, expected = loss(*leaves), theirs(*exact)
    upstream = (torch.rand(got.shape) + 0.5).to(got.dtype)
    gradients = torch.autograd.grad(got, leaves, upstream), torch.autograd.grad(expected, exact, upstream.double())
    for value, right in [(got, expected), *zip(*gradients, strict=True)]:
        atol = tolerance * right.nan_to_num().abs().max().item()
        torch.testing.assert_close(value.double(), right, rtol=0, atol=atol, equal_nan=True)


@pytest.mark.parametrize("kind", ["ids", "smoothed and weighted", "probabilities"])
@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**31),
    shapes=st.sampled_from([((), ()), ((1,), ()), ((37,), ()), ((9,), (2, 3))]),
    reduction=st.sampled_from(["none", "sum", "mean"]),
    ignored=st.sampled_from([0, 0.3, 1]),
)
def test_the_head_matches_pytorchs(kind, seed, shapes, reduction, ignored):
    torch.manual_seed(seed)
    *leaves, ids = layer(*shapes)
    target, weight = ids.masked_fill(torch.rand(ids.shape) < ignored, -100), torch.rand(CLASSES) + 0.1
    if kind == "probabilities":
        target = torch.randn(*shapes[0], CLASSES, *shapes[1]).softmax(len(shapes[0]))

    def through(function, x, matrix, bias):
        more = {"weight": weight.to(x.dtype), "label_smoothing": 0.2} if "smoothed" in kind else {}
        y = target.to(x.dtype) if kind == "probabilities" else target
        return function(x, matrix, y, linear_bias=bias, reduction=reduction, **more)

    functions = ours.linear_cross_entropy, F.linear_cross_entropy
    assert_like(*(lambda *args, f=f: through(f, *args) for f in functions), *leaves)
    assert [entry["kernel"] for entry in vt.report()] == [True]


@pytest.mark.usefixtures("full_check")
def test_gamma_and_bfloat16_with_sums_in_float32(monkeypatch):
    monkeypatch.setattr(head, "_CHUNKS", 400)  # a bfloat16 sum of as many would stall
    torch.manual_seed(0)
    x, matrix, _, ids = layer((1,), dtype=torch.bfloat16)
    x, ids = x.detach().repeat(400, 1).requires_grad_(), ids.repeat(400)
    assert ours.linear_cross_entropy(x, matrix, ids, gamma=2).dtype == torch.bfloat16
    losses = lambda *xw: ours.linear_cross_entropy(*xw, ids, gamma=2), lambda *xw: ours.focal_loss(F.linear(*xw), ids)
    assert_like(*losses, x, matrix, tolerance=2e-2)


def test_the_gradient_is_written_over_a_chunk_of_logits(monkeypatch):
    seen, launch = [], kernels.CpuLauncher.launch
    monkeypatch.setattr(kernels.CpuLauncher, "launch", lambda *args: seen.append(args[1:3]) or launch(*args))
    x, matrix, _, ids = layer((80,))
    ours.linear_cross_entropy(x, matrix, ids).backward()
    assert [rows for rows, _ in seen] == [10] * 8
    assert len({address for _, addresses in seen for address in (addresses[0], addresses[-1])}) == 1


def test_a_second_backward_pass_gives_the_same_gradient():
    x, matrix, _, ids = layer()
    loss = ours.linear_cross_entropy(x, matrix, ids) * 3
    first, second = (torch.autograd.grad(loss, matrix, retain_graph=True)[0].mul_(2) for _ in range(2))
    assert first is not second and torch.equal(first, second)


def test_a_sum_over_a_count_of_zero_leaves_the_gradient_zero():
    x, matrix, _, ids = layer()
    losses = ours.linear_cross_entropy, lambda x, matrix, ids, **sum: ours.cross_entropy(x @ matrix.T, ids, **sum)
    others = partial(checkpoint, losses[0], use_reentrant=False), torch.compile(losses[0], backend="aot_eager")
    for loss in (F.linear_cross_entropy, *losses, *others):
        value = loss(x, matrix, ids * 0 - 100, reduction="sum") / torch.tensor(0)
        assert value.isnan() and not any(gradient.any() for gradient in torch.autograd.grad(value, (x, matrix)))


def test_few_classes_whose_last_block_runs_on_a_copy():
    x, matrix, _, ids = layer()
    functions = ours.linear_cross_entropy, F.linear_cross_entropy
    assert_like(*(lambda x, matrix, f=f: f(x, matrix[:3], ids % 3) for f in functions), x, matrix)


def test_the_checker_runs_such_a_kernel_in_place(cpu, monkeypatch, tmp_path):
    """An ordinary kernel is wrong there, since it reads the label's logit after it has written the row."""
    apart = Workload.create("focal_step", shape=(40, CLASSES), dtype="float32", labels="index")
    config = cpu.space(apart).defaults[0] | {"keep": "nothing"}
    evaluator = Evaluator(cpu, Suite(replace(apart, in_place=True), 0), Workers())
    assert evaluator.examine(config).passed

    built = Evaluator(cpu, Suite(apart, 0), Workers()).examine(config).built
    monkeypatch.setenv(SCRATCH_VARIABLE, str(tmp_path))
    assert not verdict.check(cpu, evaluator.suite, config, built).passed


def test_the_module_under_autocast_checkpoints_compilers_and_second_derivatives():
    torch.manual_seed(0)
    x, matrix, _, ids = layer()
    module, stock = (kind.LinearCrossEntropyLoss(WIDTH, CLASSES, bias=True) for kind in (nn, torch.nn))
    stock.load_state_dict(module.state_dict())
    with torch.autocast("cpu"):
        torch.testing.assert_close(module(x, ids), stock(x, ids), rtol=1e-2, atol=0)

    def penalty(loss, x, matrix):
        return torch.autograd.grad(loss(x, matrix, ids), x, create_graph=True)[0].square().sum()

    for use in (
        penalty,
        lambda loss, *xw: checkpoint(loss, *xw, ids, use_reentrant=False),
        lambda loss, *xw: torch.compile(loss, fullgraph=True, backend="aot_eager")(*xw, ids),
    ):
        functions = ours.linear_cross_entropy, F.linear_cross_entropy
        assert_like(*(lambda *xw, f=f, use=use: use(f, *xw) for f in functions), x, matrix)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_negative_gamma_is_refused_whether_or_not_a_kernel_serves(dtype):
    x, matrix, _, ids = layer(dtype=dtype)
    with pytest.raises(InputError, match="gamma must be at least 0"):
        ours.linear_cross_entropy(x, matrix, ids, gamma=-1)


def test_a_learned_gamma_compiles_into_one_graph():
    (x, matrix, _, ids), gamma = layer(), torch.tensor(1.5, requires_grad=True)
    compiled = torch.compile(ours.linear_cross_entropy, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(x, matrix, ids, gamma=gamma), ours.focal_loss(x @ matrix.T, ids, gamma))


def test_the_head_takes_and_refuses_what_pytorchs_does():
    for mine, theirs in [
        (ours.linear_cross_entropy, F.linear_cross_entropy),
        (nn.LinearCrossEntropyLoss, torch.nn.LinearCrossEntropyLoss),
    ]:
        own, stock = (
            [(p.name, p.default, p.kind) for p in inspect.signature(f).parameters.values()] for f in (mine, theirs)
        )
        assert own[:-1] == stock
    x, matrix, bias, ids = layer()
    for arguments, options in [
        ((x[None], matrix, ids), {}),
        ((x, matrix.T, ids), {}),
        ((x, matrix.half(), ids), {}),
        ((x, matrix, ids), {"linear_bias": bias[1:]}),
        ((x, matrix, F.one_hot(ids, CLASSES).float()), {"ignore_index": -1}),
        ((x, matrix, ids + CLASSES), {}),
        ((x[0, 0], matrix, ids), {}),
        ((x[0], matrix[:, None], ids[:1]), {}),
    ]:
        with pytest.raises((IndexError, RuntimeError)) as refusal:
            F.linear_cross_entropy(*arguments, **options)
        with pytest.raises(refusal.type):
            ours.linear_cross_entropy(*arguments, **options)
