"""Train through an exported module in a process that cannot import Veritune. Its arguments are a device and the op."""

import importlib
import sys

import pytest
import torch
from torch.nn import functional as F

sys.modules["veritune"] = None
sys.path.insert(0, "out")
device, name = sys.argv[1:]
if device == "npu":
    import torch_npu

    # Autograd's thread for a device may still be freeing the stand-in's tensors when Python exits, and then aborts.
    torch.autograd.set_multithreading_enabled(False)
to_device = torch_npu.to_npu if device == "npu" else torch.clone
ours = getattr(importlib.import_module(name), name)


def cross_entropy(rows):
    ids = torch.randint(6, rows).masked_fill(torch.rand(rows) < 0.2, -100)
    return [torch.randn(*rows, 6), ids], lambda x, ids: F.cross_entropy(
        x.reshape(-1, 6), ids.reshape(-1), reduction="none"
    ).reshape(rows)


def scaled(rows):
    return [torch.randn(*rows, 6), torch.randn(6)], lambda x, weight: x.tanh() * weight


draw = {"softmax_xent": cross_entropy, "scaled": scaled}[name]


def on_device(tensors):
    return [to_device(tensor).requires_grad_(tensor.is_floating_point()) for tensor in tensors]


def matches(function, rows):
    inputs, theirs = draw(rows)
    moved = on_device(inputs)
    inputs = [tensor.requires_grad_(tensor.is_floating_point()) for tensor in inputs]
    got, expected = function(*moved), theirs(*inputs)
    upstream = torch.rand_like(expected)
    found = [got, *torch.autograd.grad(got, [x for x in moved if x.requires_grad], to_device(upstream))]
    wanted = [expected, *torch.autograd.grad(expected, [x for x in inputs if x.requires_grad], upstream)]
    for one, other in zip(found, wanted, strict=True):
        torch.testing.assert_close(getattr(one, "host", one).detach(), other.detach(), rtol=1e-4, atol=1e-4)


def fails_with(variable, value, message):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(RuntimeError, match=message):
        patch.setenv(variable, value)
        matches(ours, (3,))


def first_use_on_a_card():
    torch_npu.may_wait = True
    fails_with("FAKE_ACL_SOC", "Ascend310P3", "was exported for the Ascend 910.*, and this card is an Ascend310P3")
    fails_with("FAKE_ACL_KERNEL", "does nothing", r"fails its self-test on npu:0: \d+ of \d+ values")
    matches(ours, (3,))
    torch_npu.may_wait = False
    fails_with("FAKE_ACL_KERNEL", "is refused", "refused a launch, with ACL error 107000")


def as_a_library_op():
    inputs = on_device(draw((5,))[0])
    assert set(torch.library.opcheck(ours.op, (inputs,)).values()) == {"SUCCESS"}
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for rows in (3, 40, 41):
        matches(compiled, (rows,))
    with torch.autocast("cpu", torch.bfloat16):
        logits = F.linear(inputs[0], torch.eye(6))
        torch.testing.assert_close(ours(logits, inputs[1]), ours(logits.float(), inputs[1]))
        assert logits.dtype == torch.bfloat16


def bad_inputs():
    first, second = draw((2, 3))[0]
    with pytest.raises(TypeError, match=r"is torch.float16, but this export takes torch.float32"):
        ours(*on_device([first.half(), second]))
    with pytest.raises(ValueError, match=r"has shape \(2, 3, 5\), not \(2, 3, 6\)"):
        ours(*on_device([first[..., :5], second]))
    if device == "npu":
        with pytest.raises(ValueError, match="is on cpu, but this export runs on npu"):
            ours(first, second)
    if name != "softmax_xent":
        return
    logits, ids = on_device([torch.zeros(2, 6), torch.tensor([0, 6])])
    if device == "cpu":
        with pytest.raises(IndexError, match="class id 6 is out of range"):
            ours(logits, ids)
    else:
        loss = ours(logits, ids)
        [gradient] = torch.autograd.grad(loss, logits, to_device(torch.ones(2)))
        assert loss.host.isnan().all() and gradient.host.isnan().all()


if device == "npu":
    first_use_on_a_card()
else:
    as_a_library_op()
for rows in [(), (0,), (3,), (2, 301)]:
    matches(ours, rows)
bad_inputs()
print("matched")
