"""Train in real MindSpore with exported operators, and hold them to its own formulas. `make test-mindspore` runs this.

    python tests/exports/in_mindspore.py VERITUNE

It runs in an environment that has MindSpore and not Veritune, whose command is its argument.
"""

import contextlib
import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn, ops

ROOT = Path(__file__).resolve().parents[2]
CLASSES, FEATURES, STEPS, BATCH = 6, 16, 200, 128
AGREEMENT = 1e-4


def exported(op, *flags):
    folder = tempfile.mkdtemp(dir=".")
    command = [VERITUNE, "export", op, "--for", "mindspore", "--target", "cpu", "--dtype", "float32", "--out", folder]
    subprocess.run([*command, "--shape", f"{BATCH},{CLASSES}", *flags], check=True, stdout=subprocess.DEVNULL)
    sys.path.insert(0, str(Path(folder).resolve()))
    name = next(Path(folder).glob("*.py")).stem
    return getattr(importlib.import_module(name), name)


def own_focal_loss(logits, ids):
    log_p = ops.log_softmax(logits, -1)
    return -(ops.one_hot(ids, CLASSES) * (1 - ops.exp(log_p)) ** 2 * log_p).sum(-1)


def loss_curve(loss, graph_mode):
    rng = np.random.default_rng(0)
    rule = rng.normal(size=(FEATURES, CLASSES))
    layers = [
        nn.Dense(ins, outs, ms.Tensor(rng.normal(0, ins**-0.5, (outs, ins)), ms.float32), "zeros")
        for ins, outs in ((FEATURES, 32), (32, CLASSES))
    ]
    network = nn.SequentialCell(layers[0], nn.Tanh(), layers[1])
    optimizer = nn.SGD(network.trainable_params(), 0.3, momentum=0.9)

    def mean_loss(x, ids):
        return loss(network(x), ids).mean()

    with_gradients = ms.value_and_grad(mean_loss, None, optimizer.parameters)

    def step(x, ids):
        value, gradients = with_gradients(x, ids)
        optimizer(gradients)
        return value

    run, curve = ms.jit(step) if graph_mode else step, []
    for number in range(STEPS):
        x = rng.normal(size=(BATCH if number % 10 else 37, FEATURES))  # a short batch now and then
        ids = (x @ rule + rng.gumbel(size=(len(x), CLASSES))).argmax(-1)
        curve.append(float(run(ms.Tensor(x, ms.float32), ms.Tensor(ids, ms.int32))))
    return np.array(curve)


def check_training(name, ours, theirs):
    for graph_mode in (False, True):
        curve, wanted = loss_curve(ours, graph_mode), loss_curve(theirs, graph_mode)
        apart = np.abs(curve / wanted - 1).max()
        mode = "graph" if graph_mode else "PyNative"
        print(f"{name}, {mode} mode: the loss goes from {curve[0]:.3f} to {curve[-1]:.3f}, at most {apart:.1e} apart")
        assert apart < AGREEMENT and curve[-20:].mean() < 0.7 * curve[0]


def check_both_gradients_of_a_view(rms_norm):
    rng = np.random.default_rng(1)
    x, weight, mix = (ms.Tensor(rng.normal(size=shape), ms.float32) for shape in ((CLASSES, 5, 3), CLASSES, CLASSES))

    def own(x, weight):
        return x * ops.rsqrt((x * x).mean(-1, keep_dims=True) + 1e-6) * weight

    def gradients(norm):
        return ms.grad(lambda x, weight: (norm(x.transpose(2, 1, 0), weight) * mix).sum(), (0, 1))(x, weight)

    for found, wanted in zip(gradients(rms_norm), gradients(own), strict=True):
        np.testing.assert_allclose(found.asnumpy(), wanted.asnumpy(), rtol=AGREEMENT, atol=1e-5)
    print("rms_norm: both gradients agree")


def check_refusals(loss):
    logits, ids = ops.zeros((4, CLASSES), ms.float32), ops.zeros(4, ms.int32)
    for arguments, cause in (
        ((logits[:, 1:], ids), "logits has shape (4, 5)"),
        ((logits, ids[1:]), "labels has shape (3,)"),
        ((logits.astype(ms.float16), ids), "logits has dtype Float16"),
        ((logits, ids + CLASSES), "3"),  # the operator's status; it prints the cause
    ):
        try:
            loss(*arguments).asnumpy()
        except (ValueError, TypeError, RuntimeError) as error:
            assert cause in str(error), error
        else:
            raise AssertionError(f"not refused: {cause}")
    print("wrong shapes, types and class ids are refused")


if __name__ == "__main__":
    VERITUNE = str(Path(sys.argv[1]).absolute())
    ms.set_device("CPU")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        focal_loss = exported("focal_loss", "--labels", "index")
        check_training("focal_loss", focal_loss, own_focal_loss)
        cross_entropy = nn.CrossEntropyLoss(reduction="none")
        check_training("softmax_xent", exported("softmax_xent", "--labels", "index"), cross_entropy)
        check_both_gradients_of_a_view(exported(f"{ROOT}/examples/rms_norm.py:rms_norm"))
        check_refusals(focal_loss)
    assert "veritune" not in sys.modules
    print(f"MindSpore {ms.__version__}: all checks passed")
