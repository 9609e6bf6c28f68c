import inspect
import os
import sys

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn import functional as F

import veritune
import veritune.torch as vt
from support import COMMAND, ROOT, cli_json, veritune_cli, write
from veritune.targets.cpu.launcher import CpuLauncher
from veritune.torch import kernels, parity, sharded
from veritune.torch.loss import LossSpec

pytestmark = pytest.mark.usefixtures("without_the_check")
ALPHA = torch.linspace(0.5, 2, 6)


def batch(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(*shape, generator=generator).mul(3).requires_grad_(), torch.randint(
        shape[-1], shape[:-1], generator=generator
    )


def plain_focal(x, y, alpha=1.0):
    log_p = x.log_softmax(-1)
    return -(alpha * y * (1 - log_p.exp()) ** 2 * log_p).sum(-1)


def plain_sigmoid(x, y):
    miss = x.sigmoid() * (1 - y) + (1 - x.sigmoid()) * y
    return (0.25 * y + 0.75 * (1 - y)) * miss**2 * F.binary_cross_entropy_with_logits(x, y, reduction="none")


LOSSES = {
    "focal": (vt.FocalLoss, plain_focal),
    "focal with alpha": (lambda **kw: vt.FocalLoss(alpha=ALPHA, **kw), lambda x, y: plain_focal(x, y, ALPHA)),
    "cross entropy": (vt.CrossEntropyLoss, lambda x, y: -(y * x.log_softmax(-1)).sum(-1)),
    "kl": (vt.KLDivLoss, lambda x, y: F.kl_div(x, y, reduction="none").sum(-1)),
    "sigmoid": (vt.SigmoidFocalLoss, plain_sigmoid),
}


def assert_same(ours, theirs, *leaves):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5, equal_nan=True)
    upstream = torch.rand(ours.shape, generator=torch.Generator().manual_seed(1)) + 0.5
    gradients = (torch.autograd.grad(loss, leaves, upstream) for loss in (ours, theirs))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_losses_and_gradients_match_pytorch(name, dense):
    module, plain = LOSSES[name]
    x, ids = batch(4, 33, 6)
    y = batch(4, 33, 6, seed=1)[0].detach().softmax(-1) if dense else F.one_hot(ids, 6).float()
    for reduction, reduce in {"none": lambda t: t, "sum": torch.sum, "mean": torch.mean}.items():
        assert_same(module(reduction=reduction)(x, y if dense else ids), reduce(plain(x, y)), x)


def test_ignored_rows_count_for_nothing():
    x, ids = batch(50, 6)
    ids[::3] = -100
    assert_same(vt.cross_entropy(x, ids), F.cross_entropy(x, ids), x)
    assert_same(
        vt.cross_entropy(x, ids.abs() % 6, ignore_index=2), F.cross_entropy(x, ids.abs() % 6, ignore_index=2), x
    )
    assert_same(vt.cross_entropy(x, ids * 0 - 100), F.cross_entropy(x, ids * 0 - 100), x)


@pytest.mark.parametrize("shape", [(6,), (7, 6), (2, 3, 6), (2, 3, 4, 6)])
def test_batchmean_divides_by_the_first_axis(shape):
    x, y = batch(*shape)[0], batch(*shape, seed=1)[0].detach().softmax(-1)
    assert_same(vt.kl_div(x, y, "batchmean"), F.kl_div(x, y, reduction="batchmean"), x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's own, from jvp
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_transforms_agree_with_the_kernels(name, dense):
    x, ids = batch(2, 5, 6)
    ids[0, 1] = -100
    y, direction = x.detach().cos().softmax(-1) if dense else ids, x.detach().sin()
    loss, each = LOSSES[name][0](), LOSSES[name][0](reduction="none")
    [gradient] = torch.autograd.grad(loss(x, y), x)
    torch.testing.assert_close(torch.func.grad(loss)(x, y), gradient)
    torch.testing.assert_close(torch.func.vmap(each)(x, y), each(x, y), rtol=1e-4, atol=1e-5)
    tangent = (gradient * direction).sum()
    torch.testing.assert_close(torch.func.jvp(lambda z: loss(z, y), (x,), (direction,))[1], tangent)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.detach(), direction)
        torch.testing.assert_close(forward_ad.unpack_dual(loss(dual, y)).tangent, tangent)
        with pytest.raises(veritune.InputError, match="forward-mode"):
            sharded.cross_entropy(dual, y)


@pytest.mark.parametrize("name", ["cross entropy", "kl", "sigmoid"])
def test_autocast_keeps_each_loss_in_float32(name):
    module, plain = LOSSES[name]
    x, ids = batch(9, 6)
    x = (x * 12).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        losses = module(reduction="none")(x, ids)
    torch.testing.assert_close(losses, plain(x.float(), F.one_hot(ids, 6).float()), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shape", [(3,), (2, 4)])
def test_binary_labels_are_not_taken_for_class_ids(shape):
    x, labels = torch.randn(*shape, 1), torch.zeros(shape, dtype=torch.int64)
    for call in (
        lambda: vt.sigmoid_focal_loss(x, labels),
        lambda: vt.nn.functional.sigmoid_focal_loss(x.movedim(-1, 1), labels),
    ):
        with pytest.raises(veritune.InputError, match="binary labels or class ids"):
            call()


@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_sigmoid_focal_loss_takes_the_background_id_and_any_shape(monkeypatch, reduction):
    reduce = torch.sum if reduction == "sum" else torch.clone
    x, ids = batch(9, 6)
    ids[::2] = 6
    y = F.one_hot(ids, 7)[:, :6].float()
    for target in (ids, y):
        assert_same(vt.sigmoid_focal_loss(x, target, reduction=reduction), reduce(plain_sigmoid(x, y)), x)
    with pytest.raises(veritune.InputError, match="class id 7"):
        vt.sigmoid_focal_loss(x, ids + 1, reduction=reduction)
    monkeypatch.setattr(kernels.loader, "load", lambda *_, **__: pytest.fail("a new kernel was loaded"))
    for shape in [(), (0,), (3, 0), (1,), (1001,), (2, 3, 5)]:
        x, y = torch.randn(shape, requires_grad=True), torch.rand(shape)
        assert_same(vt.sigmoid_focal_loss(x, y, reduction=reduction), reduce(plain_sigmoid(x, y)), x)


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_opcheck(reduction):
    loss = LossSpec("sigmoid", [0.25, 2.0], -1, reduction, torch.float32, -100, "cpu", None, "sigmoid_focal_loss")
    report = torch.library.opcheck(torch.ops.veritune.loss, (list(batch(9, 6)), [False, False], *loss))
    assert set(report.values()) == {"SUCCESS"}


def test_changing_and_empty_batches_compile_once(monkeypatch):
    graphs = []
    step = torch.compile(
        vt.focal_loss, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    vt.focal_loss(*batch(2, 6)).backward()
    vt.focal_loss(torch.zeros(2, 6), batch(2, 6)[1])  # a compiled step has a kernel for each pass
    monkeypatch.setattr(kernels.loader, "load", lambda *_, **__: pytest.fail("a new kernel was loaded"))
    for rows in (7, 64, 1001, 9):
        x, ids = batch(rows, 6)
        assert_same(step(x, ids), plain_focal(x, F.one_hot(ids, 6)).mean(), x)
    assert len(graphs) == 1
    x, ids = batch(0, 6)
    assert vt.focal_loss(x, ids, reduction="sum") == 0
    assert torch.autograd.grad(vt.focal_loss(x, ids, reduction="sum"), x)[0].shape == (0, 6)


def test_under_inductor():
    x, ids = batch(40, 6)
    assert_same(torch.compile(vt.cross_entropy, fullgraph=True)(x, ids), F.cross_entropy(x, ids), x)


@pytest.mark.parametrize(("loss", "dtype"), [(vt.focal_loss, torch.float32), (vt.kl_div, torch.bfloat16)])
def test_tensors_reach_the_kernel_without_a_copy(monkeypatch, loss, dtype):
    x, ids = batch(40, 6)
    x, seen = x.to(dtype), []
    monkeypatch.setattr(CpuLauncher, "launch", lambda _, rows, addresses, *rest: seen.extend(addresses))
    with torch.autocast("cpu"):
        losses = loss(x, ids, reduction="none")
    assert seen == [x.data_ptr(), ids.data_ptr(), losses.data_ptr()]


def test_float16_sums_in_float32_and_an_overflow_shows():
    x, ids = torch.zeros(70_000, 6, dtype=torch.float16, requires_grad=True), torch.zeros(70_000, dtype=torch.long)
    total = vt.cross_entropy(x, ids, reduction="sum")
    assert total.item() == pytest.approx(70_000 * torch.tensor(6.0).log().item(), rel=1e-5)
    assert torch.autograd.grad(total * 2**20, x)[0].isinf().all()
    assert not vt.focal_loss(torch.full((2, 6), torch.inf), ids[:2]).isfinite()


def test_a_registered_op_refuses_tensors_that_its_kernel_would_overrun():
    x, ids = batch(9, 6)
    loss = LossSpec("focal", [2.0], -1, "none", torch.float32, -100, "cpu", None, "focal_loss")

    def backward(upstream, ids=ids):
        return torch.ops.veritune.loss_backward([x.detach(), ids], [True, False], [upstream], *loss)

    torch.testing.assert_close(backward(torch.tensor(32.0)), backward(torch.full((9,), 32.0)))
    for arguments in ([torch.ones(2)], [torch.ones(9, 6)], [torch.ones(9), ids[:5]]):
        with pytest.raises(veritune.InputError, match=r"needs a tensor of shape \(9,\)"):
            backward(*arguments)


@pytest.mark.parametrize("name", LOSSES)
def test_second_derivatives_and_learned_targets_match_pytorch(name):
    module, plain = LOSSES[name]
    x, y = batch(9, 6)[0], batch(9, 6, seed=1)[0].detach().softmax(-1)
    losses = module(reduction="sum")(x, y), plain(x, y).sum()
    ours, theirs = (torch.autograd.grad(loss.square(), x, create_graph=True)[0] for loss in losses)
    assert_same(ours / losses[1].item(), theirs / losses[1].item(), x)
    assert_same(module(reduction="sum")(x, y.requires_grad_()), plain(x, y).sum(), x, y)


def test_bad_arguments_are_refused():
    x, ids = batch(9, 6)
    for cause, call in {
        "class id 6": lambda: vt.focal_loss(x, ids * 0 + 6),
        "classes on the last axis": lambda: vt.focal_loss(x, ids[:5]),
        "must be integers": lambda: vt.focal_loss(x, ids.float()),
        "float64": lambda: vt.focal_loss(x.double(), ids),
        "reduction": lambda: vt.focal_loss(x, ids, reduction="max"),
        "gamma must be at least 0": lambda: vt.focal_loss(x, ids, gamma=-1),
        "one value per class": lambda: vt.focal_loss(x, ids, alpha=[1.0]),
        "takes no --chip": lambda: vt.focal_loss(x, ids, chip="910B2"),
    }.items():
        with pytest.raises(veritune.InputError, match=cause):
            call()


@pytest.mark.parametrize(
    "loss", [vt.focal_loss, vt.cross_entropy, vt.kl_div, vt.sigmoid_focal_loss, sharded.cross_entropy]
)
def test_a_loss_shows_its_keywords_and_is_named_when_one_is_mistyped(loss):
    assert {"ignore_index", "backend", "chip"} <= inspect.signature(loss).parameters.keys()
    with pytest.raises(TypeError, match=rf"^{loss.__name__}\(\) got an unexpected keyword argument 'ignore'"):
        loss(*batch(9, 6), ignore=1)


@pytest.mark.parametrize("module", [vt.FocalLoss, vt.CrossEntropyLoss, vt.KLDivLoss, vt.SigmoidFocalLoss])
def test_a_module_shows_its_keywords(module):
    assert {"ignore_index", "backend", "chip"} <= inspect.signature(module).parameters.keys()
    made = module(ignore_index=3, backend="ascend-sim", chip="910B2")
    assert (made.ignore_index, made.backend, made.chip) == (3, "ascend-sim", "910B2")


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, torch.float64])
def test_a_rank_with_no_classes_takes_and_refuses_what_the_others_do(monkeypatch, dtype):
    """A rank that raised alone would leave the others waiting."""
    monkeypatch.setattr(sharded, "_reduced", lambda values, *_: values)
    x, labels = torch.zeros(9, 0, requires_grad=True), torch.zeros(9, 0, dtype=dtype)
    assert torch.autograd.grad(sharded.focal_loss(x, labels), x)[0].shape == (9, 0)
    with pytest.raises(veritune.InputError, match="reduction"):
        sharded.focal_loss(x, labels, reduction="max")


@pytest.mark.long
@pytest.mark.usefixtures("card")
def test_tensors_on_a_card_stay_there(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/helpers"), prepend=os.pathsep)
    done = veritune_cli(ROOT / "tests/helpers/fake_npu/train.py", command=[sys.executable])
    assert done.stdout == "matched\n"


@pytest.mark.slow
def test_eight_ranks_match_the_unsharded_losses():
    done = veritune_cli(ROOT / "tests/torch/on_eight_ranks.py", command=[sys.executable])
    assert done.stdout.count("matched") == 8 * 3


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_what_the_first_910_cannot_hold_goes_to_pytorch(value, report):
    x, ids = batch(32, 10)
    x.data[3, 4] = value
    loss = vt.cross_entropy(x, ids, backend="ascend-sim")
    assert loss.isnan() and torch.autograd.grad(loss, x)[0][3].isnan().all()
    [entry] = report()
    assert "outside the kernel's domain" in entry["why"]


def test_a_launch_that_moves_the_classes_last_still_fills_its_out():
    x, ids = batch(2, 3, 10)
    x = x.movedim(-1, 1)
    out, backend = torch.zeros(x.shape), kernels.Backend("ascend-sim")
    kernels.run("focal_step", [x, ids, 1.0], backend, {"gamma": 0.0}, class_axis=1, out=out)
    torch.testing.assert_close(out, torch.autograd.grad(F.cross_entropy(x, ids, reduction="sum"), x)[0])


@pytest.mark.parametrize("target", ["cpu", "ascend-sim"])
@pytest.mark.parametrize("loss", parity.LOSSES)
def test_the_convnet_trains_alike(loss, target):
    comparison = parity.compare("convnet", loss, target)
    assert comparison.passed and len(comparison.ours) == 100 and comparison.ours[-1] < comparison.ours[0] / 10


@pytest.mark.parametrize(
    ("model", "steps"),
    [
        ("loss-scale", 100),
        ("head", 5),
        *(pytest.param(*run, marks=pytest.mark.slow) for run in [("resume", 200), ("sharded-head", 5)]),
    ],
)
def test_the_other_runs_train_alike(model, steps):
    comparison = parity.compare(model, "focal_loss", head=(16, 64, 160))
    assert comparison.passed and len(comparison.ours) == steps


def test_a_wrong_gradient_fails_parity(tmp_path):
    result = cli_json("parity", "--loss", "focal_loss", "--wrong-gradient", "--plot", "curves.png", status=1)
    assert result["runs"][0]["max_difference"] > 0.01 and (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_nightly_list_can_hold_a_parity_case():
    cases = "[{op: kl_div, shape: 9x6}, {parity: convnet, loss: cross_entropy, steps: 5}]"
    path = write("list.yaml", f"defaults: {{target: cpu}}\ncases: {cases}")
    _, case = cli_json("nightly", path, "--jobs", 1, command=COMMAND)["cases"]
    assert case["status"] == "passed" and case["max_abs_error"] < 1e-4


def test_a_users_reference_may_import_pytorch():
    source = """
import veritune as vt
def reference(x):
    import torch
    return torch.tensor(x).abs().numpy()
size = vt.Op(program=lambda x: abs(x), reference=reference, inputs={"x": vt.logits()})"""
    assert cli_json("verify", write("size.py", source), "--target", "cpu", "--shape", "9,6", command=COMMAND)["passed"]
