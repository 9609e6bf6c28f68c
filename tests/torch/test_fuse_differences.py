"""`fuse` gives what PyTorch gives. A case takes a wrapper, ours or none, and returns what the user would see."""

import math
import re
import warnings

import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import veritune
from benchmarks.fusing import opinfo
from veritune.aten import meanings
from veritune.torch import fuse

X = torch.linspace(-2, 2, 48).view(6, 8)
FLAT_ROW = torch.cat([torch.ones(1, 8), X[1:]])
CASES = []


def case(function):
    CASES.append(function)
    return function


def rows(values, dtype=None):
    return torch.tensor([values] * 3, dtype=dtype)


def gradient(function, x=X, *others):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x, *others).sum(), x)[0]


@case
def std_of_a_flat_row(wrap):
    return gradient(wrap(lambda x: (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 0.01) * X), FLAT_ROW)


@case
def second_derivative_of_var(wrap):
    x = X.clone().requires_grad_()
    (first,) = torch.autograd.grad(wrap(lambda x: x.var(1))(x).sum(), x, create_graph=True)
    return torch.autograd.grad((first * X.exp()).square().sum(), x)[0]


@case
def result_that_is_not_trained_on(wrap):
    def distances(x):
        squared = (x - 1).square().sum(1)
        return squared, squared.sqrt()

    return gradient(lambda x: wrap(distances)(x)[0], FLAT_ROW)


@case
def detach_in_place(wrap):
    return gradient(wrap(lambda x: x * x.tanh().detach_()))


@case
def write_through_detach(wrap):
    def clipped(x):
        y = x * 2
        y.detach().clamp_(-1, 1)
        return y.square().sum() + x.sum()

    return gradient(wrap(clipped))


@case
def inputs_that_overlap(wrap):
    base = X.clone()
    return wrap(lambda a, b: (a.mul_(2) + b).tanh())(base[:4], base[2:])


@case
def hook_on_one_result(wrap):
    def both(x):
        p = x.sigmoid()
        return p, (p * x).sum()

    def loss(x):
        p, total = wrap(both)(x)
        p.register_hook(torch.zeros_like)
        return total

    return gradient(loss)


@case
def method_as_an_argument(wrap):
    activated = wrap(lambda x, method: method(x * 2))
    return torch.stack([activated(X, torch.Tensor.sigmoid), activated(X, torch.Tensor.tanh)])


@case
def hook_added_later(wrap):
    module = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Softplus())
    wrapped = wrap(module)
    wrapped(X)
    module[0].register_forward_hook(lambda _, __, y: y * 7)
    return wrapped(X)


@case
def rounding_of_a_cast(wrap):
    return wrap(lambda x: (x - x.bfloat16().float()).abs().sum(-1))(X * 100)


@case
def threshold_on_16_bits(wrap):
    return wrap(lambda x, iou: x * (iou >= 0.7))(rows([1.0, 2, 3, 4]), rows([0.7, 0.1, 0.9, 0.7], torch.bfloat16))


@case
def large_integers(wrap):
    return wrap(lambda x, t: torch.where(t > 1700000000, x, 0.0))(
        rows([1.0, 2, 3]), rows([1699999990, 1700000000, 1700000001])
    )


@case
def exponent_of_a_power_of_two(wrap):
    return wrap(lambda x: x.log2().ceil() + x.log2().floor())(rows([2.0**13, 2.0**15, 2.0**-13, 2.0**-15]))


@case
def product_of_whole_numbers(wrap):
    return wrap(lambda x: x.prod(-1).floor())(rows([3.0, 5, 7, 1]))


@case
def negative_power_of_zero(wrap):
    return wrap(lambda x: x**-0.75)(rows([0.0, 1, 2, 3]))


@case
def sine_of_a_large_number(wrap):
    return wrap(lambda x: x.sin() * 2)(rows([1e10, 3e7, 1.0, 2.0]))


@case
def fill_of_an_integer_tensor(wrap):
    return wrap(lambda x, ids: x * x * torch.full_like(ids, 0.9))(X, torch.ones(6, 8, dtype=torch.long))


@case
def maximum_of_booleans(wrap):
    return wrap(lambda x: x.sum(1) * (x > 1).max(1).values)(X)


@case
def long_chain(wrap):
    def chain(x):
        for _ in range(100):
            x = (x * 1.01).tanh()
        return x

    return wrap(chain)(X)


@case
def choice_after_16_bit_arithmetic(wrap):
    return wrap(lambda x: (x * 10).floor() + (x / 200).sigmoid().gt(0.5))(rows([0.7, 0.1, 0.9, 0.3], torch.bfloat16))


@case
def quotient_that_is_floored(wrap):
    return wrap(lambda x: x // 0.1 + (x > x.mean(1, keepdim=True)))(torch.ones(3, 41))


@case
def later_call_with_extremal_values(wrap):
    wrapped = wrap(lambda x: ((x * x).log() + (x * x).sin()).softmax(1) * x)
    return [wrapped(rows([1.0, 2, x])) for x in (3, 1e-20, 9e3, 0, 1e20, -math.inf, math.nan)]


@case
def later_call_with_tiny_values(wrap):
    wrapped = wrap(lambda x: (F.normalize(x) + x / x.norm(dim=1, keepdim=True)) * X + (x * x).sum(1, True).sqrt())
    return [gradient(wrapped, X * size) for size in (1, 1e-20, 1e-25)]


@case
def root_of_a_size_that_is_zero(wrap):
    return gradient(wrap(lambda x: x.abs().sqrt().sum(1)))


@case
def later_call_with_large_integers(wrap):
    wrapped = wrap(lambda x, a, b: x * (a == b))
    return [wrapped(torch.ones(2), torch.tensor([n, 1]), torch.tensor([n + 1, 1])) for n in (5, 2**40)]


@case
def inference_mode_inside(wrap):
    def weighted(x):
        with torch.inference_mode():
            weight = x.sigmoid()
        return x.exp() + weight

    return gradient(wrap(weighted))


@case
def write_through_data(wrap):
    def shifted(x):
        y = x.exp()
        z = y * y
        z.data.add_(1)
        return z.log()

    return gradient(wrap(shifted))


@case
def code_that_is_replaced(wrap):
    def function(x, scale=2):
        return (x * scale).exp()

    wrapped = wrap(function)
    results = [wrapped(X)]
    function.__defaults__ = (3,)
    results.append(wrapped(X))
    function.__code__ = (lambda x, scale: (x * scale).tanh()).__code__
    return [*results, wrapped(X)]


@case
def method_that_is_replaced(wrap):
    class Loss(torch.nn.Module):
        def forward(self, x):
            return x.exp() * 2

    wrapped = wrap(Loss())
    first = wrapped(X)
    Loss.forward = lambda self, x: x.tanh() * 2
    return first, wrapped(X)


@case
def random_draws_are_made_once(wrap):
    torch.manual_seed(0)
    return gradient(wrap(lambda x: F.dropout(x.exp() * 2, 0.5).tanh() + torch.rand_like(x))), torch.rand(3)


@case
def side_effects_run_once(wrap):
    _seen.clear()
    counter, log = torch.zeros(6, 8), []

    def noting(x):
        log.append(1)
        _note(x.exp() * 2)
        return (counter.add_(1) * x).tanh()

    return wrap(noting)(X), counter, len(log), len(_seen)


@case
def running_statistics_move_once(wrap):
    mean, variance = torch.zeros(8), torch.ones(8)
    return gradient(wrap(lambda x: F.batch_norm(x.exp(), mean, variance, training=True).tanh())), mean, variance


@case
def entropy_beside_a_write_in_place(wrap):
    return gradient(wrap(lambda x: F.binary_cross_entropy_with_logits((x * 2).add_(1), X.sigmoid(), pos_weight=X[5])))


_seen = []


@torch.library.custom_op("fuse_test::note", mutates_args=())
def _note(x: torch.Tensor) -> torch.Tensor:
    _seen.append(x)
    return x.clone()


_note.register_fake(torch.empty_like)


@case
def layout_that_a_later_view_needs(wrap):
    x = X.view(2, 2, 3, 4).to(memory_format=torch.channels_last)
    return wrap(lambda x: x.exp() * 2)(x).permute(0, 2, 3, 1).view(-1, 2)


@case
def gradient_that_is_zero_and_one_that_is_none(wrap):
    a, b, c = (X.clone().requires_grad_() for _ in range(3))
    wrap(lambda a, b, c: (a * b.floor() * c.detach()).sum())(a, b, c).backward()
    return a.grad, b.grad, c.grad


@case
def checkpoint_and_a_second_backward_pass(wrap):
    x, wrapped = X.clone().requires_grad_(), wrap(lambda x: (x.exp() * x).sum(1))
    loss = checkpoint(wrapped, x * 2, use_reentrant=False).sum() + wrapped(x).sum()
    return [torch.autograd.grad(loss, x, retain_graph=True) for _ in range(2)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_it_gives_what_pytorch_gives_and_not_by_owning_up_to_a_fault(case, unbuilt, report):
    torch.testing.assert_close(case(fuse), case(lambda plain: plain), rtol=2e-5, atol=2e-5, equal_nan=True)
    assert [entry for entry in report() if "a fault of" in entry["why"]] == []


@pytest.mark.parametrize(
    ("op", "wrong", "function", "where"),
    [
        ("exp", lambda x: meanings.f.exp(x) * 1.001, lambda x: x.exp() * 3, "this call's inputs"),
        ("maximum", meanings.f.maximum, lambda x: x.maximum(x.flip(1)) * 4, "flat rows"),
        ("abs", lambda x: meanings.where(x < 0, -x, x), lambda x: x.abs() * 5, "zeros"),
        ("hardtanh", lambda x, *, min_val, max_val: meanings._clamp(x, x * 0 + min_val, x * 0 + max_val),
         lambda x: F.hardtanh(x, -0.37, 0.83) * 6, "its own thresholds"),
    ],
)  # fmt: skip
def test_a_wrong_meaning_is_caught_by_the_users_own_graph(op, wrong, function, where, unbuilt, monkeypatch):
    """The kernel's own check is left out here, as if its reference shared the fault."""
    monkeypatch.setitem(meanings._ALL, op, wrong)
    with pytest.warns(UserWarning) as said:
        torch.testing.assert_close(gradient(fuse(function)), gradient(function))
    assert re.search(f"a fault of Veritune's: its kernels differ from PyTorch on {where}", str(said[-1].message))


def test_a_crash_of_ours_is_named_and_pytorch_runs_the_call(unbuilt, monkeypatch):
    monkeypatch.setitem(meanings._ALL, "expm1", lambda x: 1 / 0)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        torch.testing.assert_close(fuse(lambda x: x.expm1() * 7)(X), X.expm1() * 7)


def test_a_kernel_is_not_used_outside_the_range_that_it_was_checked_on(unbuilt, report):
    fused = fuse(lambda p, x: (p.rsqrt() * x).sum(1))
    fused(X.abs() + 1, X)
    with pytest.warns(UserWarning, match=r"x has values outside what its kernel was checked on \(-10000 to 10000\)"):
        fused(X.abs() + 1, X * 1e20)
    with warnings.catch_warnings(action="error"):  # it is checked further first
        fused(X.abs() + 1, X * 1e5)
    assert [(entry["kernel"], entry["calls"]) for entry in report()] == [(True, 2), (False, 1)]
    assert list(fused.domains.values())[-1] == "p: above 0, to 10000; x: -1e+06 to 1e+06"


class _WithItsOwnCall(torch.nn.Module):
    def __call__(self, x):
        return x.cumsum(1)


@pytest.mark.parametrize(
    "function",
    [_WithItsOwnCall(), lambda x: x.exp().sum(0).cumsum(0), lambda x: x.exp().sum().lgamma(), lambda x: x.double() * 2],
)
def test_strict_refuses_any_work_of_pytorchs(function, unbuilt):
    with pytest.raises(veritune.InputError, match=r"at .*test_fuse_differences.py:\d+ has no kernel"):
        fuse(function, strict=True)(X)


KNOWN_DIFFERENCES = {
    # A weight's gradient is a sum of 2,000 terms that cancel. We are up to 1.8e-5 from float64, and PyTorch 1.5e-5.
    torch.float32: {"nn.functional.group_norm"},
    # No kernel runs the first: Dynamo takes it apart, so a gradient is inf, as in float64, where eager has NaN.
    # In the second, a gradient that is 0 is rounding noise in PyTorch.
    torch.bfloat16: {"addcdiv", "nn.functional.layer_norm"},
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", opinfo.DTYPES, ids=str)
def test_a_share_of_pytorchs_own_samples(dtype, unbuilt):
    verdicts = {
        name: opinfo.verdict(*pair, dtype) for name in opinfo.OPERATIONS for pair in opinfo.samples(name, dtype, 1)
    }
    assert {name for name, found in verdicts.items() if found not in ("kernel", "PyTorch")} <= KNOWN_DIFFERENCES[dtype]
    assert list(verdicts.values()).count("kernel") > len(verdicts) / 2
