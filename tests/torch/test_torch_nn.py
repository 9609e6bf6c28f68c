"""`veritune.torch.nn` against PyTorch. Each kind of call needs its own kernel, so the kinds are listed, not drawn."""

import inspect
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import veritune.torch as vt
from veritune.support import allocator, disk_cache
from veritune.targets.cpu import planes
from veritune.targets.cpu.launcher import CpuLauncher
from veritune.torch import kernels, nn

pytestmark = pytest.mark.usefixtures("without_the_check")
ours = nn.functional
CLASSES = 5
HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32
RTOL = {SINGLE: 1e-4, HALF: 2e-3, BRAIN: 1e-2}
SEEDS = st.integers(0, 2**31)
REDUCTIONS = st.sampled_from(["none", "sum", "mean"])
SHAPES = st.just((CLASSES,)) | st.builds(
    lambda batch, rest: (batch, CLASSES, *rest), st.integers(1, 9), st.lists(st.integers(1, 13), max_size=3)
)
FORMS = st.sampled_from(
    [
        lambda x: x,
        lambda x: x.movedim(1 % x.dim(), -1).contiguous().movedim(-1, 1 % x.dim()),
        lambda x: x.repeat_interleave(2, -1)[..., ::2],
    ]
)


@pytest.fixture
def launches(monkeypatch):
    """The addresses that each launch was given."""
    seen, launch = [], CpuLauncher.launch
    monkeypatch.setattr(CpuLauncher, "launch", lambda *args: seen.append(list(args[2])) or launch(*args))
    return seen


def segmentation(dtype=SINGLE, shape=(3, CLASSES, 9, 11)):
    torch.manual_seed(0)
    return (torch.randn(shape) * 3).to(dtype).requires_grad_(), torch.randint(shape[1], shape[:1] + shape[2:])


def exactly(tensor):
    return tensor.detach().double() if tensor is not None and tensor.is_floating_point() else tensor


def assert_like(loss, theirs, x, *others, scale=1.0):
    """PyTorch's type and shape, and the values and gradient that it gives in float64."""
    x, exact_x = x.detach().requires_grad_(), exactly(x).requires_grad_()
    got, expected, typical = loss(x, *others), theirs(exact_x, *map(exactly, others)), theirs(x, *others)
    assert (got.dtype, got.shape) == (typical.dtype, typical.shape)
    torch.testing.assert_close(got.double(), expected, rtol=RTOL[got.dtype], atol=1e-5, equal_nan=True)
    upstream = (torch.rand(got.shape) + 0.5 if got.dim() else torch.tensor(scale)).to(got.dtype)
    [gradient], [right] = (
        torch.autograd.grad(got, x, upstream),
        torch.autograd.grad(expected, exact_x, exactly(upstream)),
    )
    floor = 1e-5 * abs(scale) / (1 if got.dim() else max(1, x.numel()) ** 0.5)
    torch.testing.assert_close(gradient.double(), right, rtol=RTOL[x.dtype], atol=floor, equal_nan=True)


def plain_focal(x, target, weight, gamma=2.0, **options):
    """Cross entropy's own code, with the focal terms in the place of the log-probabilities."""
    axis = min(1, x.dim() - 1)
    log_p = x.log_softmax(axis)
    terms = (1 - log_p.exp()) ** gamma * log_p
    plain = F.cross_entropy(terms, target, weight, **options)
    # That took the log-softmax of the terms, which is a shift of each row by its logsumexp.
    per_row = {**options, "reduction": "none"}
    mass = F.cross_entropy(torch.zeros_like(x), target, weight, **per_row) / torch.tensor(x.shape[axis]).double().log()
    shift = (mass * terms.logsumexp(axis)).to(plain.dtype)
    if options["reduction"] == "mean" and not target.is_floating_point():
        return plain - shift.sum() / F.nll_loss(-torch.ones_like(x), target, weight, reduction="sum")
    return plain - {"none": shift, "sum": shift.sum(), "mean": shift.mean()}[options["reduction"]]


@pytest.mark.parametrize(
    ("gamma", "dtype", "probabilities", "weighted", "smoothing"),
    [
        (None, SINGLE, False, False, 0.0),
        (None, SINGLE, False, True, 0.0),
        (None, SINGLE, False, True, 0.1),
        (None, SINGLE, True, False, 0.1),
        (None, BRAIN, False, False, 0.0),
        (2.0, SINGLE, False, True, 0.2),
    ],
)
@settings(max_examples=40)
@given(seed=SEEDS, shape=SHAPES, form=FORMS, reduction=REDUCTIONS, scale=st.sampled_from([1.0, 0.25, -1024.0]))
def test_softmax_losses_match(gamma, dtype, probabilities, weighted, smoothing, seed, shape, form, reduction, scale):
    torch.manual_seed(seed)
    x, axis = form((torch.randn(shape) * 4).to(dtype)), min(1, len(shape) - 1)
    ids = torch.randint(CLASSES, x.sum(axis).shape).masked_fill(torch.rand(x.sum(axis).shape) < 0.2, -100)
    target = torch.randn(shape).softmax(axis).to(dtype) if probabilities else ids
    weight = (torch.rand(CLASSES) + 0.1).to(dtype) if weighted else None
    options = {"reduction": reduction, "label_smoothing": smoothing}
    if gamma is None:
        losses = (lambda *args, f=f: f(*args, **options) for f in (ours.cross_entropy, F.cross_entropy))
        assert_like(*losses, x, target, weight, scale=scale)
    elif (ids != -100).any():
        theirs = lambda *args: plain_focal(*args, gamma, **options)  # noqa: E731
        assert_like(lambda x, y, w: ours.focal_loss(x, y, gamma, w, **options), theirs, x, target, weight, scale=scale)
        for y in (target, torch.randn(shape).softmax(axis).double()):  # no kernel serves float64
            arguments = exactly(x), y, exactly(weight)
            torch.testing.assert_close(
                ours.focal_loss(*arguments[:2], gamma, arguments[2], **options), theirs(*arguments)
            )


@pytest.mark.filterwarnings("ignore:reduction")
@pytest.mark.parametrize("log_target", [False, True])
@settings(max_examples=30)
@given(seed=SEEDS, shape=SHAPES, form=FORMS, reduction=REDUCTIONS | st.just("batchmean"))
def test_kl_div_matches(log_target, seed, shape, form, reduction):
    torch.manual_seed(seed)
    x, target = form(torch.randn(shape).log_softmax(-1)), torch.randn(shape).log_softmax(-1)
    target = target if log_target else target.exp() * (torch.rand(shape) < 0.8)
    modules = (module(reduction=reduction, log_target=log_target) for module in (nn.KLDivLoss, torch.nn.KLDivLoss))
    assert_like(*modules, x, target)


def plain_sigmoid(x, y, reduction, gamma=2):
    miss = x.sigmoid() * (1 - y) + (1 - x.sigmoid()) * y
    losses = (0.25 * y + 0.75 * (1 - y)) * miss**gamma * F.binary_cross_entropy_with_logits(x, y, reduction="none")
    return losses if reduction == "none" else getattr(losses, reduction)()


@given(seed=SEEDS, shape=st.lists(st.integers(0, 17), max_size=4), reduction=REDUCTIONS)
def test_sigmoid_focal_loss_takes_any_shape_with_two_kernels(seed, shape, reduction):
    torch.manual_seed(seed)
    x, y = torch.randn(shape) * 4, (torch.rand(shape) * 3 - 1).clamp(0, 1)
    before = len(kernels._loaded)
    losses = (lambda *args, f=f: f(*args, reduction=reduction) for f in (ours.sigmoid_focal_loss, plain_sigmoid))
    assert_like(*losses, x, y)
    assert {request.classes for request, *_ in list(kernels._loaded)[before:]} <= {1}


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_the_background_id_is_a_row_of_zeros(reduction):
    x, ids = segmentation()
    ids[:, ::2] = CLASSES
    dense = F.one_hot(ids, CLASSES + 1)[..., :-1].movedim(-1, 1)
    theirs = lambda x, _: plain_sigmoid(x, dense.to(x.dtype), reduction)  # noqa: E731
    assert_like(lambda *args: ours.sigmoid_focal_loss(*args, reduction=reduction), theirs, x, ids)


def test_the_signatures_are_pytorchs():
    def described(function):
        return [(each.name, each.default, each.kind) for each in inspect.signature(function).parameters.values()]

    assert described(ours.cross_entropy) == described(F.cross_entropy)
    assert described(ours.kl_div) == described(F.kl_div)
    assert described(ours.binary_cross_entropy_with_logits) == described(F.binary_cross_entropy_with_logits)
    assert [each for each in described(ours.focal_loss) if each[0] != "gamma"] == described(F.cross_entropy)
    assert described(nn.FocalLoss)[1:] == described(torch.nn.CrossEntropyLoss)
    assert (nn.Linear, ours.relu) == (torch.nn.Linear, F.relu)
    x, ids = segmentation()
    with pytest.warns(UserWarning, match="size_average"):
        torch.testing.assert_close(ours.cross_entropy(x, ids, None, False), F.cross_entropy(x, ids, reduction="sum"))
    with pytest.warns(UserWarning, match="batchmean"):
        ours.kl_div(x, x.detach().softmax(1))


def test_one_launch_reads_the_logits_in_place_and_writes_the_gradient_that_is_kept(launches):
    for dtype, form in (
        (SINGLE, torch.contiguous_format),
        (BRAIN, torch.contiguous_format),
        (SINGLE, torch.channels_last),
    ):
        x, ids = segmentation(dtype)
        x = x.detach().contiguous(memory_format=form).requires_grad_()
        for _ in range(2):  # the second step expects the first one's loss scale
            x.grad = None
            launches.clear()
            (nn.CrossEntropyLoss()(x, ids) * 8).backward()
        [(logits, target, _, _, gradient)] = launches
        assert (logits, target, gradient) == (x.data_ptr(), ids.data_ptr(), x.grad.data_ptr())


def test_the_gradient_does_not_depend_on_what_was_expected_or_given_away():
    x, ids = segmentation(shape=(4, CLASSES, 90, 70))
    loss = ours.cross_entropy(x, ids)
    first, _, again = (torch.autograd.grad(loss * k, x, retain_graph=True)[0].mul_(2) for k in (3, 1, 3))
    assert torch.equal(first, again)
    assert torch.equal(first, 2 * torch.autograd.grad(ours.cross_entropy(x, ids) * 3, x)[0])
    torch.testing.assert_close(first, 6 * torch.autograd.grad(F.cross_entropy(x, ids), x)[0], rtol=1e-4, atol=1e-9)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        assert ours.cross_entropy(x, ids) == loss
    finally:
        torch.set_num_threads(threads)


def test_a_weight_that_is_a_negated_view_keeps_its_sign():
    assert_like(ours.cross_entropy, F.cross_entropy, *segmentation(), (torch.linspace(1, 2, CLASSES) * -1j).conj().imag)


def test_a_checkpoint_holds_no_gradient(launches):
    x, ids = segmentation()
    assert_like(lambda *args: checkpoint(ours.cross_entropy, *args, use_reentrant=False), F.cross_entropy, x, ids)
    assert [len(addresses) for addresses in launches] == [3, 3, 5]


def test_a_loss_per_row_can_be_changed_in_place():
    x, ids = segmentation(BRAIN)
    assert_like(
        *(lambda *args, f=f: f(*args, reduction="none").mul_(2) for f in (ours.cross_entropy, F.cross_entropy)), x, ids
    )


@pytest.mark.parametrize("classes", [1, 300])
def test_planes_of_one_class_and_of_many(classes):
    assert_like(ours.cross_entropy, F.cross_entropy, *segmentation(shape=(2, classes, 77)))


@pytest.mark.usefixtures("full_check")
def test_a_large_gradient_is_streamed(monkeypatch):
    monkeypatch.setattr(planes, "_STREAMED_BYTES", 1)
    assert_like(ours.cross_entropy, F.cross_entropy, *segmentation(shape=(3, CLASSES, 64, 33)))
    assert list(kernels._loaded.values())[-1].config["streaming"]


def test_autocast_gives_float32():
    x, ids = segmentation(BRAIN)
    weight = torch.linspace(0.5, 2, CLASSES)
    with torch.autocast("cpu", BRAIN):
        assert_like(*(f(reduction="none") for f in (nn.CrossEntropyLoss, torch.nn.CrossEntropyLoss)), x * 12, ids)
        assert_like(ours.cross_entropy, F.cross_entropy, x, ids, weight)
        losses = (f(reduction="batchmean") for f in (nn.KLDivLoss, torch.nn.KLDivLoss))
        assert_like(*losses, x, x.detach().float().softmax(1))


def test_what_no_kernel_serves_goes_to_pytorch(launches):
    x, ids = segmentation()
    soft = x.detach().softmax(1)
    for arguments in (
        (x.double(), ids),
        (x[:0], ids[:0]),
        (x, soft.requires_grad_()),
        (x[..., 0, 0], ids[:, 0, 0].byte()),
    ):
        torch.testing.assert_close(ours.cross_entropy(*arguments), F.cross_entropy(*arguments), equal_nan=True)
    assert ours.cross_entropy(x.to("meta"), ids.to("meta")).is_meta
    assert ours.focal_loss(x.to("meta"), ids.to("meta")).is_meta
    torch.testing.assert_close(*(f(x, soft[0], reduction="sum") for f in (ours.kl_div, F.kl_div)))
    assert not launches


def test_what_pytorch_refuses_is_refused_alike():
    x, ids = segmentation()
    for arguments, options in [
        ((x, ids + 1), {}),
        ((x, ids[1:]), {}),
        ((x, ids.int()), {}),
        ((x, x.detach().long()), {}),
        ((x, x.detach()), {"ignore_index": 1}),
        ((x, ids, torch.ones(CLASSES - 1)), {}),
        ((x, ids, torch.ones(CLASSES).half()), {}),
        ((x, ids), {"label_smoothing": 1.5}),
        ((x, ids), {"reduction": "max"}),
        ((x.tolist(), ids), {}),
        ((x, ids.tolist()), {}),
    ]:
        with pytest.raises((IndexError, ValueError, RuntimeError, TypeError)) as theirs:
            F.cross_entropy(*arguments, **options)
        with pytest.raises(theirs.type):
            ours.cross_entropy(*arguments, **options)


def test_transforms_and_higher_derivatives_give_pytorchs_answer():
    x, ids = segmentation(shape=(3, CLASSES, 2))

    def penalty(loss):
        [gradient] = torch.autograd.grad(loss(x, ids), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x)

    for use in (
        penalty,
        lambda loss: torch.func.grad(loss)(x, ids),
        lambda loss: torch.func.vmap(torch.func.grad(loss))(x[:, None], ids[:, None]),
        lambda loss: torch.func.jvp(lambda z: loss(z, ids), (x,), (x.cos(),)),
        lambda loss: torch.autograd.functional.jacobian(lambda z: loss(z, ids, reduction="none"), x, vectorize=True),
    ):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # PyTorch's own, from jvp
            torch.testing.assert_close(use(ours.cross_entropy), use(F.cross_entropy))


def test_it_compiles_into_one_graph(launches):
    x, ids = segmentation()
    weight = torch.linspace(0.5, 2, CLASSES)
    compiled = torch.compile(nn.CrossEntropyLoss(weight), fullgraph=True, backend="aot_eager")
    assert_like(compiled, lambda x, ids: F.cross_entropy(x, ids, weight.to(x.dtype)), x, ids)
    assert len(launches) == 2


@settings(max_examples=40)
@given(
    seed=SEEDS,
    form=FORMS,
    reduction=REDUCTIONS,
    positive=st.sampled_from([None, (), (CLASSES,), (CLASSES, 1)]),
    weight=st.sampled_from([None, (CLASSES,), (3, 1, 1)]),
)
def test_binary_cross_entropy_matches(seed, form, reduction, positive, weight):
    torch.manual_seed(seed)
    x, y = form(torch.randn(3, CLASSES, CLASSES) * 9), (torch.rand(3, CLASSES, CLASSES) * 3 - 1).clamp(0, 1)
    weights = [None if shape is None else torch.rand(shape) * 9 for shape in (weight, positive)]
    modules = nn.BCEWithLogitsLoss, torch.nn.BCEWithLogitsLoss
    before = vt.report()
    assert_like(
        *(lambda x, y, w, p, f=f: f(w, reduction=reduction, pos_weight=p)(x, y) for f in modules), x, y, *weights
    )
    assert {entry["kernel"] for entry in vt.report() if entry not in before} == {True}


@pytest.mark.parametrize("dtype", [SINGLE, torch.float64])
@pytest.mark.parametrize("log_target", [False, True])
def test_a_class_that_both_sides_mask_adds_nothing(dtype, log_target):
    student = torch.tensor([[1, -torch.inf, 0.5, 2], [0, 1, -torch.inf, -torch.inf]], dtype=dtype).requires_grad_()
    teacher = torch.tensor([[0.3, -torch.inf, 1, 0], [2, 1, -torch.inf, -torch.inf]], dtype=dtype).log_softmax(-1)
    target = teacher if log_target else teacher.exp()
    loss = ours.kl_div(student.log_softmax(-1), target, reduction="batchmean", log_target=log_target)
    assert loss.item() == pytest.approx(0.4953, abs=1e-4)
    torch.testing.assert_close(torch.autograd.grad(loss, student)[0], (student.softmax(-1) - teacher.exp()) / 2)


@pytest.mark.usefixtures("full_check")
def test_a_schedule_stops_building(monkeypatch):
    x, ids = segmentation(shape=(40, CLASSES))
    for step, gamma in enumerate([2.0, 0.3, np.float32(0.9), torch.tensor(4.5), np.int64(32), 1e-3, 2]):
        if step == 2:
            monkeypatch.setattr(kernels.loader, "load", lambda *_, **__: pytest.fail("a new kernel was loaded"))
        options = {"reduction": "mean", "label_smoothing": 0.1 + step / 8}
        theirs = lambda x, y: plain_focal(x, y, None, float(gamma), **options)  # noqa: E731, B023
        assert_like(lambda x, y: ours.focal_loss(x, y, gamma, **options), theirs, x, ids)  # noqa: B023


@pytest.mark.usefixtures("full_check")
def test_labels_outside_0_to_1_get_torchvisions_answer_at_any_gamma():
    x, y = torch.linspace(-4, 4, 35), torch.tensor([-1, -0.2, 0.3, 1.2, 2]).repeat(7)
    for gamma in (1.5, 4, 5, 2.5, 0.5):  # the first is compiled in
        theirs = partial(plain_sigmoid, reduction="none", gamma=gamma)
        assert_like(partial(ours.sigmoid_focal_loss, gamma=gamma), theirs, x, y)
        torch.testing.assert_close(
            ours.sigmoid_focal_loss(x.double(), y, gamma=gamma), theirs(x.double(), y.double()), equal_nan=True
        )


def test_a_divisor_that_changes_at_every_step_takes_one_launch(launches):
    x, ids = segmentation()
    for step, positives in enumerate([7, 90, 61, 113, 75]):
        launches.clear()
        losses = (lambda *args, f=f: f(*args, reduction="sum") for f in (ours.cross_entropy, F.cross_entropy))
        assert_like(*losses, x, ids, scale=1024 / positives)
        assert len(launches) == 1 or step == 0


@pytest.mark.parametrize("dtype", [SINGLE, BRAIN, HALF])
def test_no_bit_depends_on_earlier_calls(dtype):
    x, ids = segmentation(dtype)

    def gradient(scale):
        return torch.autograd.grad(ours.cross_entropy(x, ids) * scale, x)[0]

    for scale in (1, 1024, 1 / 3, 700):
        found = []
        for earlier in ([scale, scale], [1, 1], [5, 7], [2.0**-20], [torch.inf]):
            list(map(gradient, earlier))
            found.append(gradient(scale))
        assert all(torch.equal(found[0], other) for other in found)
    assert_like(ours.cross_entropy, F.cross_entropy, x, ids, scale=700)


@pytest.mark.parametrize("scale", [1, 1, 1, 3])
def test_logits_changed_in_place_raise_whatever_was_guessed(scale):
    x, ids = segmentation()
    logits = x * 1
    loss = ours.cross_entropy(logits, ids) * scale
    logits.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    (ours.cross_entropy(x, ids) * scale).backward()


def test_the_last_gradients_memory_can_be_given_back():
    ours.cross_entropy(*segmentation(shape=(4, CLASSES, 90, 70))).backward()
    assert allocator._spares
    vt.empty_cache()
    assert not allocator._spares


@pytest.mark.usefixtures("full_check")
def test_a_build_is_announced_once_and_the_caches_are_bounded(monkeypatch, tmp_path, capsys):
    (folder := tmp_path / "kernels").mkdir()
    (folder / "unused.pickle").touch()
    monkeypatch.setattr(disk_cache, "cache_folder", lambda name: folder if name == "kernels" else tmp_path)
    monkeypatch.setattr(disk_cache, "_MOST_ENTRIES", 1)
    monkeypatch.setattr(kernels, "_MOST_LOADED", 1)
    for _ in range(2):  # the second time it comes from the disk
        monkeypatch.setattr(kernels, "_loaded", {"unused": None})
        ours.cross_entropy(torch.zeros(3, 2), torch.zeros(3, dtype=torch.long))
    [line] = capsys.readouterr().err.splitlines()
    assert "building" in line and "focal_loss" in line
    assert len(kernels._loaded) == len(list(folder.glob("*.pickle"))) == 1 and "unused" not in kernels._loaded


def test_the_report_tells_what_ran_a_kernel(report):
    x, ids = segmentation()
    for logits in (x, x, x.double()):
        ours.cross_entropy(logits, ids)
    assert report() == [
        {"name": "cross_entropy", "calls": 2, "kernel": True, "why": ""},
        {"name": "cross_entropy", "calls": 1, "kernel": False, "why": "no kernel reads torch.float64"},
    ]
    torch.compile(ours.focal_loss, fullgraph=True, backend="eager")(x.double(), ids)
    assert (report()[-1]["name"], report()[-1]["kernel"]) == ("focal_loss", False)


@pytest.mark.usefixtures("full_check")
def test_the_drop_in_reaches_a_simulated_chip(launches):
    vt.use_backend("ascend-sim", chip="910B2")
    try:
        for plane in (3, 17):  # the first is too small to be read in place
            assert_like(ours.cross_entropy, F.cross_entropy, *segmentation(shape=(2, CLASSES, plane)), scale=3.0)
    finally:
        vt.use_backend("cpu")
    assert not launches and "910b2" in list(kernels._loaded)[-1][1].device.lower()


@pytest.mark.parametrize("name", ["cross_entropy", "kl_div", "binary_cross_entropy_with_logits"])
def test_patched_into_pytorch_nothing_recurses(monkeypatch, name):
    x, _ = segmentation(shape=(3, CLASSES, 2))
    y, stock = x.detach().cos().softmax(1), getattr(F, name)
    monkeypatch.setattr(F, name, getattr(ours, name))

    def second_derivative(loss, x):
        [gradient] = torch.autograd.grad(loss(x, y.to(x.dtype), reduction="sum") ** 2, x, create_graph=True)
        return torch.autograd.grad(gradient.sum(), x)

    for logits in (x, x.double()):
        got, expected = (second_derivative(loss, logits) for loss in (getattr(F, name), stock))
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-3)


class EveryLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.entropy, self.focal = nn.CrossEntropyLoss(), nn.FocalLoss(2, torch.linspace(0.5, 2, CLASSES))
        self.kl, self.binary = nn.KLDivLoss(reduction="batchmean"), nn.BCEWithLogitsLoss()

    def forward(self, x, ids):
        y = ours.softmax(x.detach().cos(), 1)
        modules = [self.entropy(x, ids), self.focal(x, ids), self.kl(x, y), self.binary(x, y)]
        return torch.stack(modules + [ours.cross_entropy(x, ids), ours.sigmoid_focal_loss(x, y).mean()])  # noqa: RUF005


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("convert", [torch.jit.script, torch.fx.symbolic_trace])
def test_a_model_can_be_scripted_and_traced(convert):
    x, ids = segmentation()
    torch.testing.assert_close(convert(EveryLoss())(x, ids), EveryLoss()(x, ids))
    rows = x.movedim(1, -1)
    torch.testing.assert_close(torch.fx.symbolic_trace(vt.FocalLoss())(rows, ids), vt.focal_loss(rows, ids))


def test_every_other_name_and_submodule_is_pytorchs():
    from veritune.torch.nn.parallel import DistributedDataParallel
    from veritune.torch.nn.utils.rnn import PackedSequence

    assert DistributedDataParallel is torch.nn.parallel.DistributedDataParallel
    assert PackedSequence is torch.nn.utils.rnn.PackedSequence
    differing = [name for name in ours.__all__ if getattr(ours, name) is not getattr(F, name, None)]
    assert all("loss" in name or "entropy" in name or name == "kl_div" for name in differing)
    names = {}
    exec("from veritune.torch.nn import *\nfrom veritune.torch.nn.functional import *", names)
    assert (names["Linear"], names["relu"], names["cross_entropy"]) == (torch.nn.Linear, F.relu, ours.cross_entropy)
    with pytest.raises(ModuleNotFoundError):
        import veritune.torch.nn.nothing  # noqa: F401
