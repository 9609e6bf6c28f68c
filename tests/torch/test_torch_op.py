"""`TorchOp`, and its derived backward."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import veritune
from support import write
from veritune.checking.samples import Draw
from veritune.cli.export import export
from veritune.exports import backward
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import evaluate
from veritune.lang.graph import topological_order
from veritune.workloads.workload import Workload

TEAM = Path(__file__).with_name("team_losses.py")
OPS = """
import numpy as np
import torch.nn.functional as F
import veritune as vt

def distance(x, target, *, beta):
    return F.smooth_l1_loss(x.float().sigmoid(), target, beta=beta)

inputs = {"x": vt.logits(maskable=False), "target": vt.per_element(lambda rng, shape: rng.random(shape))}
mean = vt.TorchOp(compute=distance, inputs=inputs, attributes={"beta": vt.Attribute(0.5)}, gradients=["x"])
rows = vt.TorchOp(compute=lambda x, y: (x * y).sum(1), inputs=inputs | {"grad": vt.per_row()}, gradients=["x"])
named = vt.TorchOp(compute=lambda x, y: (x * y, x.sum(1)), inputs=inputs, outputs=["product", "mass"])
sorted_rows = vt.TorchOp(compute=lambda x, target: x.cumsum(1) * target, inputs=inputs)
counted = vt.TorchOp(compute=lambda x, target: x / len(x), inputs=inputs)
with_ids = {"x": inputs["x"], "ids": vt.per_row(lambda rng, shape: rng.integers(0, 4, shape), dtype="int64")}
one_hot = vt.TorchOp(compute=lambda x, ids: (x * F.one_hot(ids, 4)).sum(1), inputs=with_ids)
scattered = vt.TorchOp(compute=lambda x, ids: x.scatter(1, ids[:, None], 0.0).sum(1), inputs=with_ids)

def varifocal(x, q):
    weight = vt.where(q > 0, q, 0.75 * vt.detach(vt.sigmoid(x)) ** 2)
    return vt.row_sum(weight * (vt.softplus(x) - x * q))

def in_numpy(x, q):
    return (np.where(q > 0, q, 0.75 / (1 + np.exp(-x)) ** 2) * (np.logaddexp(0, x) - x * q)).sum(1)

sparse = inputs | {"target": vt.per_element(lambda rng, shape: rng.random(shape) * (rng.random(shape) < 0.1))}
detached = vt.Op(program=varifocal, reference=in_numpy, inputs=sparse)
both = vt.Op(
    program=lambda x, y: (x * y, vt.row_sum(vt.tanh(x))),
    reference=lambda x, y: (x * y, np.tanh(x).sum(1)),
    inputs=inputs,
    outputs=["product", "mass"],
)
"""


def computed(workload, arrays):
    """What the op's graph gives, in float64."""
    roots = resolve_gradients(list(workload.op.trace(workload).outputs.values()))
    values = evaluate(roots, arrays)
    return [values[root] for root in roots]


def names(tensors):
    return [tensor.name for tensor in tensors]


def test_a_torch_op_gives_its_results_and_then_its_gradients():
    path = write("mine.py", OPS)
    kernel = veritune.load(f"{path}:mean", shape=(40, 3), dtype="float32", beta=0.25)
    x, target = torch.randn(40, 3, requires_grad=True), torch.rand(40, 3)
    loss = torch.nn.functional.smooth_l1_loss(x.sigmoid(), target, beta=0.25)
    got = [torch.tensor(y) for y in kernel(x.detach().numpy(), target.numpy())]
    torch.testing.assert_close(got, [loss, *torch.autograd.grad(loss, x)])
    outputs = Workload.create(f"{path}:rows", shape=(40, 3)).signature.outputs
    assert [(tensor.name, tensor.shape) for tensor in outputs] == [("out", (40,)), ("d_x", (40, 3))]
    for name, cause in (("sorted_rows", r"`cumsum` at .*mine.py:13 has no"), ("counted", r"use x.shape\[0\]")):
        with pytest.raises(veritune.InputError, match=cause):
            veritune.verify(f"{path}:{name}", target="cpu", shape=(40, 3))


@pytest.mark.parametrize(
    ("name", "classes", "gradients"),
    [
        ("varifocal", 7, ["d_logits"]),
        ("token_statistics", 7, ["d_logits"]),
        ("policy", 7, ["d_logits"]),
        ("soft_hinge_step", 7, ["d_logits"]),
        ("distribution_focal", 16, ["d_logits"]),
        ("ciou", 4, ["d_boxes", "d_truth"]),
    ],
)
def test_a_derived_backward_is_pytorchs_autograd(name, classes, gradients):
    workload = Workload.create(f"{TEAM}:{name}+backward", shape=(50, classes), dtype="float32")
    assert names(workload.signature.outputs) == gradients
    arrays = Draw(workload, np.random.default_rng(0), 50).inputs()
    for got, right in zip(
        computed(workload, arrays), workload.op.expected(workload, list(arrays.values())), strict=True
    ):
        np.testing.assert_allclose(got, right, rtol=1e-5, atol=1e-7)


def test_a_backward_has_the_users_names_and_only_the_chosen_gradients():
    path = write("mine.py", OPS)
    for op in ("named", "both"):
        signature = Workload.create(f"{path}:{op}+backward+target").signature
        assert (names(signature.inputs), names(signature.outputs)) == (
            ["x", "target", "d_product", "d_mass"],
            ["d_target"],
        )
    assert Workload.create(f"{path}:named+backward+x").op.name == "mine.named+backward"
    chosen = Workload.create(f"{TEAM}:policy+backward+advantage+logits", dtype="bfloat16").signature
    assert [(x.name, x.dtype) for x in chosen.outputs] == [("d_logits", "bfloat16"), ("d_advantage", "float32")]
    with pytest.raises(veritune.InputError, match="to take the gradient of: 'ids'"):
        Workload.create(f"{TEAM}:policy+backward+ids")


@pytest.mark.parametrize(("name", "chosen", "inputs"), [("detached", ["x"], [0]), ("both", [], [0, 1])])
def test_a_program_with_a_detached_term_or_two_outputs_has_a_backward(name, chosen, inputs):
    forward = Workload.create(f"{write('mine.py', OPS)}:{name}", shape=(9, 5))
    assert backward.find(forward, None, True, chosen).inputs == inputs


@pytest.mark.parametrize("suffix", ["", "+backward+{}"])
def test_a_pytorch_loss_has_the_operations_of_the_same_loss_in_our_language(suffix):
    def operations(spec):
        workload = Workload.create(spec, shape=(9, 5))
        roots = resolve_gradients(list(workload.op.trace(workload).outputs.values()))
        return [value for value in topological_order(roots) if value.args]

    ours = len(operations(f"{write('mine.py', OPS)}:detached{suffix.format('x')}"))
    theirs = operations(f"{TEAM}:varifocal{suffix.format('logits')}")
    assert len(theirs) <= 1.1 * ours
    assert {Path(value.origin.file) for value in theirs if value.origin} == {TEAM}


def test_an_op_that_gives_gradients_too_is_split_for_an_export():
    forward = Workload.create(f"{write('mine.py', OPS)}:rows+forward", shape=(9, 5))
    assert (forward.op.symbol, names(forward.signature.tensors)) == ("mine_rows", ["x", "target", "out"])
    found = backward.find(forward, None, True)
    assert (found.workload.op.name, found.inputs) == ("mine.rows+backward", [0])


def test_an_index_that_is_out_of_range_makes_the_result_nan():
    workload = Workload.create(f"{TEAM}:distribution_focal", shape=(2, 4), dtype="float32")
    [loss] = computed(workload, {"logits": np.zeros((2, 4)), "distance": np.array([1.5, 3.5])})
    np.testing.assert_allclose(loss.ravel(), [np.log(4), np.nan])
    for name, right in (("one_hot", 1), ("scattered", 3)):
        workload = Workload.create(f"{write('mine.py', OPS)}:{name}", shape=(3, 4), dtype="float32")
        [loss] = computed(workload, {"x": np.ones((3, 4)), "ids": np.array([3, 4, -1])})
        np.testing.assert_array_equal(loss.ravel(), [right, np.nan, np.nan])


TRAIN = """
import torch, team_losses
from out.team_losses_token_statistics import team_losses_token_statistics as exported
x, ids = torch.randn(5, 3, 6, requires_grad=True), torch.randint(6, (5, 3))
def step(function):
    log_p, entropy = (y.flatten() for y in function(x, ids))
    return log_p, entropy, torch.autograd.grad((log_p * torch.arange(15)).sum() - entropy.square().sum(), x)
torch.testing.assert_close(
    step(lambda x, ids: exported(logits=x, ids=ids)),
    step(lambda x, ids: team_losses.log_prob_and_entropy(x.flatten(0, 1), ids.flatten())),
)
exported(x, ids + 6)
"""


@pytest.mark.slow
def test_a_loss_with_two_results_is_exported_and_trains():
    shutil.copy(TEAM, ".")
    flags = ["--for", "torch", "--target", "cpu", "--shape", "500,6", "--dtype", "float32", "--gradients", "logits"]
    assert export.main(["team_losses.py:token_statistics", *flags, "--out", "out"], standalone_mode=False).status == 0
    errors = subprocess.run([sys.executable, "-c", TRAIN], capture_output=True, text=True).stderr
    assert errors.splitlines()[-1].startswith("IndexError"), errors
