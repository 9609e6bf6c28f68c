"""Run the losses on the stand-in's tensors. It registers a device with PyTorch for good, so it has its own process."""

import os
from pathlib import Path

import torch
import torch_npu
from torch.nn import functional as F
from torch_npu import to_npu

import unchecked
import veritune.torch as vt
from veritune.torch import kernels

CLASSES = 6
LARGEST = torch.finfo(torch.float32).max  # the first 910 has no NaN


def own_calls():
    lines = (line.split() for line in Path(os.environ["FAKE_ACL_LOG"]).read_text().splitlines())
    own = [(name, detail) for process, name, detail in lines if process == str(os.getpid())]
    return [call for call in own if call[0] not in ("aclrtMalloc", "first_argument")]


def plain_focal(x, ids, reduction, alpha):
    entropy = F.cross_entropy(x, ids, reduction="none")
    return (alpha[ids.clamp(min=0)] * entropy.neg().expm1() ** 2 * entropy).sum() / (ids >= 0).sum()


def step(rows, reduction="mean", form=lambda x: x, loss=vt.cross_entropy, **options):
    x, ids = (torch.randn(rows, CLASSES) * 3).requires_grad_(), torch.randint(CLASSES, (rows,))
    ids[1] = -100
    on_card, card_ids, upstream = (
        form(to_npu(x)).requires_grad_(),
        to_npu(ids),
        torch.rand(rows if reduction == "none" else ()),
    )
    torch_npu.allocated.clear()
    value = loss(on_card, card_ids, reduction=reduction, backend="ascend", **{k: to_npu(v) for k, v in options.items()})
    [gradient] = torch.autograd.grad(value, on_card, to_npu(upstream))
    expected = (plain_focal if options else F.cross_entropy)(x, ids, reduction=reduction, **options)
    torch.testing.assert_close(value.host, expected.detach(), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(gradient.host, torch.autograd.grad(expected, x, upstream)[0], rtol=1e-4, atol=1e-6)


def drop_in():
    """`nn` finds the card by itself, and makes the loss and its gradient in one launch."""
    x, ids = (torch.randn(2, CLASSES, 4, 4) * 3).requires_grad_(), torch.randint(CLASSES, (2, 4, 4))
    on_card, before = to_npu(x).requires_grad_(), len(own_calls())
    torch_npu.allocated.clear()
    value = vt.nn.CrossEntropyLoss()(on_card, to_npu(ids))
    [gradient] = torch.autograd.grad(value, on_card, to_npu(torch.tensor(3.0)))
    assert [name for name, _ in own_calls()[before:]].count("launch") == 1
    assert torch_npu.allocated.count(x.nbytes) == 1, "a copy"
    torch.testing.assert_close(value.host, F.cross_entropy(x, ids).detach())
    torch.testing.assert_close(gradient.host, torch.autograd.grad(3 * F.cross_entropy(x, ids), x)[0])


def head():
    """In float16, with chunks of several sizes. Its kernel is also that of a float16 loss, in two launches."""
    x, matrix = (torch.randn(rows, 8).half().requires_grad_() for rows in (37, CLASSES))
    ids, upstream = torch.randint(CLASSES, (37,)), torch.tensor(1024.0).half()
    ids[2], vt.head._FEWEST_BYTES = -100, 1
    exact = [tensor.detach().float().requires_grad_() for tensor in (x, matrix)]
    expected = F.cross_entropy(F.linear(*exact), ids)
    right = [expected.detach(), *torch.autograd.grad(expected, exact, upstream.float())]
    ours = vt.nn.functional
    for loss in (ours.linear_cross_entropy, lambda x, matrix, ids: ours.cross_entropy(x @ matrix.T, ids)):
        leaves = [to_npu(tensor).requires_grad_() for tensor in (x, matrix)]
        value = loss(*leaves, to_npu(ids))
        for got, wanted in zip([value, *torch.autograd.grad(value, leaves, to_npu(upstream))], right, strict=True):
            torch.testing.assert_close(got.host.float(), wanted, rtol=0, atol=wanted.abs().max().item() / 200)
    assert all(entry["kernel"] for entry in vt.report())


def main():
    kernels.loader._CachingEvaluator.examine = unchecked.examine
    torch.manual_seed(0)
    step(33)
    step(33, "none")
    built, before = len(kernels._loaded), len(own_calls())
    torch.npu.use_new_stream()
    for rows in (32, 47, 700):
        step(rows)
        assert [size for size in torch_npu.allocated if size >= rows * CLASSES * 4] == [rows * CLASSES * 4], "a copy"
    step(3)
    step(41, "none")
    step(35, form=lambda x: torch_npu.npu_format_cast(x, torch_npu.FRACTAL_NZ))
    assert len(kernels._loaded) == built == 2, "the loss alone and the step serve every size"
    assert set(own_calls()[before + 1 :]) == {("launch", str(torch.npu.current_stream().npu_stream))}

    drop_in()
    head()
    step(16, loss=vt.focal_loss, alpha=torch.linspace(0.5, 2, CLASSES))
    x, stray = to_npu(torch.zeros(16, CLASSES)), to_npu(torch.full((16,), CLASSES))
    for reduction in ("none", "sum", "mean"):
        assert vt.cross_entropy(x, stray, reduction, backend="ascend").host.ge(LARGEST).all()
    assert torch_npu.acl.aclrtSynchronizeStreamWithTimeout(1, 0) == 0, "a kernel strayed outside a tensor"
    print("matched")


if __name__ == "__main__":
    main()
