"""`fuse`. Most tests compute the kernels' graphs in NumPy, since a real kernel takes seconds to verify."""

import copy
import pickle
import time
import warnings

import pytest
import torch
from torch.nn import functional as F

import veritune
import veritune.torch as vt
from benchmarks.fusing.interpreter import interpret
from veritune.torch import kernels, path
from veritune.torch.fusing import cross_check, op_files


@pytest.fixture(autouse=True)
def fresh(report):
    torch.manual_seed(0)


def with_gradients(function, inputs, parameters=()):
    inputs = [x.detach().requires_grad_(x.requires_grad) if isinstance(x, torch.Tensor) else x for x in inputs]
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    total = sum((x * torch.linspace(1, 2, x.numel()).view(x.shape)).sum() for x in results if x.requires_grad)
    wanted = [x for x in (*inputs, *parameters) if getattr(x, "requires_grad", False)]
    return *results, *torch.autograd.grad(total, wanted)


def agree(fused, plain, *inputs, parameters=(), **tolerance):
    got, right = (with_gradients(function, inputs, parameters) for function in (fused, plain))
    torch.testing.assert_close(got, right, **({"rtol": 2e-4, "atol": 2e-5, "equal_nan": True} | tolerance))


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def kinks(*shape):
    return (torch.randint(-6, 7, shape) / 2).requires_grad_()


def varifocal(logits, quality, alpha=0.75, gamma=2.0):
    p = logits.sigmoid()
    weight = quality * (quality > 0).float() + alpha * (p - quality).abs().pow(gamma) * (quality <= 0).float()
    loss = F.binary_cross_entropy_with_logits(logits, quality, reduction="none") * weight
    return loss.sum() / logits.shape[0]


def giou(boxes, targets, eps=1e-7):
    own = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    other = (targets[:, 2] - targets[:, 0]) * (targets[:, 3] - targets[:, 1])
    sides = (torch.min(boxes[:, 2:], targets[:, 2:]) - torch.max(boxes[:, :2], targets[:, :2])).clamp(min=0)
    overlap = sides[:, 0] * sides[:, 1]
    union = own + other - overlap + eps
    hull_sides = (torch.max(boxes[:, 2:], targets[:, 2:]) - torch.min(boxes[:, :2], targets[:, :2])).clamp(min=0)
    hull = hull_sides[:, 0] * hull_sides[:, 1] + eps
    return (1 - overlap / union + (hull - union) / hull).mean()


def box_pairs(count):
    corner = torch.rand(count, 2) * 500
    truth = torch.cat([corner, corner + 20 + torch.rand(count, 2) * 200], 1)
    return truth + 3 * torch.randn(count, 4).clamp(-3, 3), truth


def activations(x, y):
    smooth = F.gelu(x) + F.silu(x) * F.logsigmoid(y) + F.softplus(x, 2, 3) + F.elu(y) + torch.atan2(x, y + 0.25)
    kinked = F.relu(x) + F.hardtanh(y) + F.leaky_relu(x) + x.clamp(-1, 1) + x.maximum(y) + x.minimum(y) + F.hardswish(x)
    return smooth + kinked + (x.abs() + 1) ** y + x.round() * y.ceil() + x.div(2, rounding_mode="trunc"), x > y


def reductions(x):
    top, where = x.max(1)
    return top + x.amin(1) + x.prod(1) + x.logsumexp(1) + x.norm(dim=1) + x.var(1), where


def by_class_id(x, weight, ids):
    smoothed = torch.full_like(x, 0.1).scatter_(1, ids.clamp(min=0)[:, None], 0.5)
    chosen = (F.one_hot(ids.clamp(min=0), 5) * x * smoothed).sum(1) * weight[ids.clamp(min=0)]
    return F.cross_entropy(x, ids, weight, label_smoothing=0.1) + chosen.mean()


def parts(x):
    low, high = x.chunk(2, -1)
    with torch.no_grad():
        factor = x[..., -1:].exp()
    return torch.cat([torch.stack([low[..., 1], high.sum(-1)], -1) * factor, high.softmax(-1) * low.detach()], -1)


def norms(x, weight):
    return F.group_norm(x, 2, weight), F.instance_norm(x)


CASES = {
    norms: lambda: (leaf(3, 4, 5), leaf(4)),
    activations: lambda: (kinks(30, 5), kinks(30, 5)),
    reductions: lambda: (kinks(3, 5, 4),),
    by_class_id: lambda: (leaf(6, 5), torch.rand(5), torch.tensor([0, 4, -100, 2, 2, 1])),
    parts: lambda: (leaf(2, 3, 4),),
    lambda x, scale, bias: (x * scale.exp() + bias).tanh().mean(0): lambda: (leaf(5, 5, 3), leaf(), leaf(5, 1)),
    lambda p, y: F.binary_cross_entropy(p, y) + F.smooth_l1_loss(p, y, beta=0.2): lambda: (
        torch.rand(4, 3).requires_grad_(),
        torch.rand(4, 3).round(),
    ),
}


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_steps_mean_what_pytorch_does_also_at_ties_and_kinks(function, unbuilt):
    agree(vt.fuse(function, strict=True), function, *CASES[function]())
    assert unbuilt


def test_a_loss_takes_one_verified_kernel_for_any_batch_and_upstream(capsys):
    fused = vt.fuse(giou, strict=True)
    for rows in (50, 7, 1001):
        boxes, targets = box_pairs(rows)
        agree(fused, giou, boxes.requires_grad_(), targets)
        agree(lambda *inputs: fused(*inputs) * 1024, lambda *inputs: giou(*inputs) * 1024, boxes, targets, atol=1e-4)
    assert list(fused.domains.values()) == ["boxes: -10000 to 10000; targets: -10000 to 10000"]
    assert vt.report() == [{"name": "giou", "calls": 6, "kernel": True, "why": ""}]
    assert capsys.readouterr().err.count("building") <= 1


def test_a_domain_is_widened_only_where_the_function_is_finite_and_on_ascend_too():
    def entropy(p, x):
        return (p.log() * x).sum(-1)

    fused, inputs = (
        vt.fuse(entropy, backend="ascend-sim", chip="910B2", strict=True),
        (torch.rand(9, 3), torch.randn(9, 3)),
    )
    torch.testing.assert_close(fused(*inputs), entropy(*inputs))
    assert list(fused.domains.values()) == ["p: above 0, to 10000; x: -10000 to 10000"]


def test_a_sigmoid_or_a_softmax_that_is_spelt_out_does_not_overflow(unbuilt):
    def written(x):
        return torch.log(1 / (1 + torch.exp(-x))) + x.exp().sum(-1, keepdim=True).log() + (1 - x.sigmoid()).log()

    def stable(x):
        return F.logsigmoid(x) + x.logsumexp(-1, keepdim=True) + F.logsigmoid(-x)

    agree(vt.fuse(written, strict=True), stable, torch.tensor([[-900.0, -1, 0], [3, 900, 2]], requires_grad=True))


def test_a_formula_that_float32_cannot_follow_keeps_a_narrow_range_and_starts_no_search():
    def ratio(x, y):
        return (x.exp() / y.exp()).tanh()

    fused, x, y = vt.fuse(ratio, strict=True), torch.rand(4, 3), torch.rand(4, 3)
    torch.testing.assert_close(fused(x, y), ratio(x, y))
    with pytest.raises(veritune.InputError, match="has values outside"):
        fused(x + 1e9, y + 1e9)


def masked_rows(x, ids):
    keep = ids >= 0
    return F.cross_entropy(x[keep], ids[keep], reduction="none").mean() + (x[x > 0].log() * x[x > 0]).sum()


def masked_write(x, ids):
    out, large = torch.zeros_like(x), x > 0.5
    out[large] = (x[large] - 0.5).sqrt()
    out[x < -1] = 3
    return out


def loops(x, ids):
    rows = torch.stack([row.logsumexp(-1) * weight for row, weight in zip(x, ids, strict=True)])
    return rows + torch.cat([chunk.softmax(1).amax(1) for chunk in x.split(4)])


@pytest.mark.parametrize("function", [masked_rows, masked_write, loops], ids=lambda function: function.__name__)
def test_masks_and_loops_become_work_on_whole_tensors(function, unbuilt):
    agree(vt.fuse(function, strict=True), function, leaf(6, 5), torch.tensor([0, 4, -100, 2, 2, 1]))
    assert 0 < len(set(unbuilt)) <= 4


def test_a_mask_or_a_loop_that_mixes_rows_stays_as_it_is(unbuilt):
    def mixing(x):
        chunks = torch.cat([chunk - chunk.mean(0) for chunk in x.split(4)])
        return (
            chunks.exp().sum() + x[x[:, 0] > 0].softmax(0).square().sum() + torch.stack([x[0] * x[i] for i in range(6)])
        )

    with warnings.catch_warnings(record=True) as said:
        agree(vt.fuse(mixing), mixing, leaf(6, 5))
    assert not any("fault" in str(each.message) for each in said)


def dice(logits, ids):
    target = torch.zeros_like(logits).scatter_(1, ids, 1)
    p, axes = logits.softmax(1), torch.arange(2, logits.dim()).tolist()
    return (1 - 2 * (p * target).sum(axes) / (p.sum(axes) + target.sum(axes))).mean()


def pairwise(a, b):
    sides = (torch.min(a[:, None, 2:], b[:, 2:]) - torch.max(a[:, None, :2], b[:, :2])).clamp(min=0)
    return sides[..., 0] * sides[..., 1] / (a[:, 0, None].square() + b[:, 0].square() + 1)


def smoothed(x, ids):
    target = torch.zeros_like(x).scatter_(1, ids[:, None], 1).mul(0.9).add(0.1 / x.size()[-1])
    return (target * x.log_softmax(-1)).sum(-1).mean()


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (dice, lambda n: (leaf(n, 3, 100 + n, 110), torch.randint(3, (n, 1, 100 + n, 110)))),
        (pairwise, lambda n: (leaf(80 + n, 4), torch.randn(70 + n, 4))),
        (smoothed, lambda n: (leaf(32 * n, 96), torch.randint(96, (32 * n,)))),
    ],
    ids=["dice", "pairwise", "as many rows as classes"],
)
def test_a_size_that_changes_builds_nothing_new(function, inputs, unbuilt, report):
    fused, counts = vt.fuse(function), []
    for size in (2, 3, 4):
        agree(fused, function, *inputs(size))
        counts.append(len(set(unbuilt)))
    assert [entry["why"] for entry in report()] == [""]
    assert counts[0] == counts[2] <= 2, unbuilt


def test_pytorch_runs_what_is_tiny_or_slower_with_kernels(monkeypatch, report):
    def slowly(*given, **named):
        time.sleep(0.01)
        return interpret(*given, **named)

    monkeypatch.setattr(kernels, "run", slowly)
    monkeypatch.setattr(cross_check.CrossCheck, "_trials", lambda *_: ())
    fused = vt.fuse(lambda x: x.exp() * 2)
    with warnings.catch_warnings(action="error"):
        for x in (torch.randn(4, 5), torch.randn(40, 50), torch.randn(40, 50)):
            assert torch.equal(fused(x), x.exp() * 2)
        sum(vt.fuse(lambda x: (x.exp().sum(), x.tanh().sum()))(leaf(40, 50))).backward()  # it races only in backward
    assert [(entry["why"], entry["calls"]) for entry in report()] == [
        ("it has too little arithmetic for a kernel to gain", 1),
        ("its kernels are slower than PyTorch at this size", 3),
        ("", 1),
    ]


def test_a_read_only_cache_gets_no_op_file(unbuilt, monkeypatch, tmp_path):
    monkeypatch.setenv("VERITUNE_CACHE", str(tmp_path))
    monkeypatch.setattr(op_files, "is_read_only", lambda folder: True)
    agree(vt.fuse(varifocal, strict=True), varifocal, leaf(6, 5), torch.rand(6, 5))
    assert unbuilt and not list(tmp_path.rglob("*.py"))


def test_a_module_shares_its_state_and_its_parameters_get_gradients(unbuilt):
    module = torch.nn.LayerNorm((3, 4))
    fused = vt.fuse(module, strict=True)
    assert isinstance(fused, torch.nn.LayerNorm) and list(fused.state_dict()) == ["weight", "bias"]
    agree(fused, module, leaf(5, 3, 4), parameters=list(module.parameters()))
    twin = copy.deepcopy(fused)
    with torch.no_grad():
        twin.weight.mul_(2)
        x = torch.randn(5, 3, 4)
        for module.eps in (0.5, 2.0):
            torch.testing.assert_close(fused(x), module(x))
        torch.testing.assert_close(pickle.loads(pickle.dumps(twin))(x), 2 * F.layer_norm(x, (3, 4)))


def test_what_has_no_kernel_runs_in_pytorch_with_one_warning_or_is_refused(unbuilt):
    def loss(x, weight):
        return (x.sigmoid() @ weight).exp().sum()

    fused, line = vt.fuse(loss), loss.__code__.co_firstlineno + 1
    with pytest.warns(UserWarning, match=rf"`matmul` at .*test_fuse.py:{line} has no kernel") as said:
        for _ in range(2):
            agree(fused, loss, leaf(4, 3), leaf(3, 2))
    assert len(said) == 1 and len(set(unbuilt)) == 3
    with pytest.raises(veritune.InputError, match="`matmul` at"):
        vt.fuse(loss, strict=True)(leaf(4, 3), leaf(3, 2))


def test_nothing_is_stale(unbuilt):
    settings = {"weight": 2.0}

    def weighted(x):
        return (x * settings["weight"] + torch.rand_like(x)).sum()

    def branching(x):
        return x.exp().sum() if x.sum() > 0 else x.square().sum()

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for function in (weighted, branching):
            fused, ran = vt.fuse(function), []
            for turn in range(4):
                settings["weight"], results = turn + 0.5, []
                for way in (fused, function):
                    torch.manual_seed(turn)
                    results.append(way(torch.full((3, 2), (-1.0) ** turn)))
                torch.testing.assert_close(*results)
                ran.append(len(set(unbuilt)))
            assert ran[2] == ran[3]  # a number that keeps changing has become an argument
    words = [str(each.message) for each in said if "veritune" in str(each.message)]
    assert len(words) == 2 and "`rand_like` at" in words[0] and "a branch on a tensor's value" in words[1]


def test_values_that_a_kernel_cannot_take_are_left_to_pytorch(unbuilt):
    with pytest.raises(IndexError, match="out of bounds"):
        vt.fuse(F.cross_entropy)(torch.randn(2, 3), torch.tensor([0, 3]))
    with pytest.raises(RuntimeError, match="Class values must be smaller"):
        vt.fuse(lambda x, ids: x * F.one_hot(ids, 3))(torch.randn(2, 3), torch.tensor([0, 3]))
    same, ids = vt.fuse(lambda x, a, b: x * (a == b)), torch.tensor([2**40, 1])
    with pytest.warns(UserWarning, match="a has values outside"):
        assert same(torch.ones(2), ids, ids + torch.tensor([1, 0])).tolist() == [0, 1]


def test_an_upstream_gradient_that_a_chip_lacks_sends_only_that_pass_to_pytorch(unbuilt, monkeypatch, report):
    def without_nan(op, inputs, *given, **named):
        if any(torch.as_tensor(x).isnan().any() for x in inputs[1:]):
            raise path.NoKernelError("an input lies outside the kernel's domain")
        return interpret(op, inputs, *given, **named)

    monkeypatch.setattr(kernels, "run", without_nan)
    fused, x = vt.fuse(lambda x: x.exp() * 2), leaf(3, 2)
    with pytest.warns(UserWarning, match="in its backward pass, .* out of range"):
        assert torch.autograd.grad(fused(x), x, torch.full((3, 2), torch.nan))[0].isnan().all()
    fused(x)
    assert report()[0] == {"name": "<lambda>", "calls": 2, "kernel": True, "why": ""}


def test_a_size_among_the_results_does_not_stop_a_second_derivative(unbuilt):
    fused = vt.fuse(lambda x: (x.exp().sum(), x.shape[0] * 2))
    for rows in (3, 4):  # the second trace computes the size
        total, size = fused(x := leaf(rows, 2))
    with pytest.warns(UserWarning, match="itself differentiated"):
        [slope] = torch.autograd.grad(total, x, create_graph=True)
    torch.testing.assert_close((size, torch.autograd.grad(slope.sum(), x)[0]), (8, x.exp()))


def test_an_input_that_is_only_detached_gets_no_gradient(unbuilt):
    student, teacher = leaf(3, 2), leaf(3, 2)
    vt.fuse(lambda a, b: (a * b.detach()).sum())(student, teacher).backward()
    assert teacher.grad is None and torch.equal(student.grad, teacher)


def test_a_custom_backward_pass_is_kept(unbuilt):
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: -grad)

    def loss(x):
        return Reversed.apply(x).exp().sum()

    with pytest.warns(UserWarning, match="changes what autograd does"):
        agree(vt.fuse(loss), loss, leaf(3, 2))


def test_under_autocast_compile_and_a_second_derivative(unbuilt):
    fused, x, quality = vt.fuse(varifocal), leaf(6, 5), torch.rand(6, 5)
    with torch.autocast("cpu"):
        agree(fused, varifocal, x.bfloat16(), quality, rtol=2e-2, atol=1e-2)
    unbuilt.clear()
    agree(
        torch.compile(lambda *given: fused(*given) + 1, backend="aot_eager", fullgraph=True),
        lambda *given: varifocal(*given) + 1,
        x,
        quality,
    )
    assert unbuilt
    with pytest.warns(UserWarning, match="itself differentiated"):
        slopes = [torch.autograd.grad(loss(x, quality), x, create_graph=True)[0] for loss in (fused, varifocal)]
    torch.testing.assert_close(*(torch.autograd.grad(slope.square().sum(), x) for slope in slopes))


@pytest.mark.parametrize("bad", [3, torch.nn.ReLU])
def test_only_a_function_or_a_module_is_fused(bad):
    with pytest.raises(veritune.InputError, match="takes a function"):
        vt.fuse(bad)
