"""The NumPy references are what everything else is held to, so they are checked against outside answers."""

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from support import ROOT
from veritune.checking.samples import Draw
from veritune.workers.local import Workers
from veritune.workloads import registry
from veritune.workloads.workload import Workload

ROWS = yaml.safe_load((ROOT / "tests/data/focal_rows.yaml").read_text())
DERIVATIVES = [
    ("focal_loss", "focalloss_grad", 0),
    ("focal_loss", "focalloss_ad", 0),
    ("focal_loss", "focalloss_labels_grad", 1),
    ("focal_alpha_loss", "focal_alpha_grad", 0),
    ("softmax_xent", "softmax_xent_grad", 0),
    ("prob_xent", "prob_xent_grad", 0),
    ("kl_div", "kl_div_grad", 0),
    ("sigmoid_focal_loss", "sigmoid_focal_grad", 0),
    ("smoothed_focal_loss", "smoothed_focal_step", 0),
    ("pointwise_kl_loss", "pointwise_kl_step", 0),
    (f"{ROOT}/examples/poly_loss.py:poly_loss", f"{ROOT}/examples/poly_loss.py:poly_grad", 0),
]


@pytest.mark.parametrize(("forward", "backward", "argument"), DERIVATIVES)
@given(seed=st.integers(0, 1000), classes=st.integers(1, 7), gamma=st.sampled_from([0, 0.3, 1, 2, 2.5, 5]))
def test_gradients_match_finite_differences(forward, backward, argument, seed, classes, gamma):
    forward, backward = registry.find(forward), registry.find(backward)
    workload = Workload.create(
        backward, shape=(3, classes), **({"gamma": gamma} if "gamma" in backward.attributes else {})
    )
    rng = np.random.default_rng(seed)
    *inputs, upstream = (a.astype(float) for a in Draw(workload, rng, 3).inputs().values())
    inputs[1] = rng.uniform(0.05, 0.95, inputs[1].shape)
    numeric = np.zeros((3, classes))
    for column in range(classes):
        step = np.zeros((3, classes))
        step[:, column] = 1e-7
        up, down = ([a + sign * step if i == argument else a for i, a in enumerate(inputs)] for sign in (1, -1))
        numeric[:, column] = (forward.expected(workload, up)[0] - forward.expected(workload, down)[0]) / 2e-7 * upstream
    np.testing.assert_allclose(backward.expected(workload, [*inputs, upstream])[-1], numeric, rtol=1e-5, atol=2e-6)


def arrays_of(row):
    logits, labels = (np.array([row[name]], row["dtype"]) for name in ("logits", "labels"))
    return logits, labels, np.ones(1, row["dtype"])


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["name"])
def test_references_give_the_known_answers(row):
    for op, key, count in (("focal_loss", "loss", 2), ("focalloss_grad", "d_logits", 3)):
        workload = Workload.create(op, shape=(1, len(row["logits"])), gamma=row["gamma"])
        [value] = workload.op.expected(workload, arrays_of(row)[:count])
        np.testing.assert_allclose(value[0], row[key], rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["name"])
def test_kernels_give_the_known_answers(target, row, request):
    """The default kernel is run without the check, which these answers do not depend on."""
    target, rtol = request.getfixturevalue(target), 1e-4 if row["dtype"] == "float32" else 2e-3
    for op, key in (("focal_loss", "loss"), ("focalloss_grad", "d_logits"), ("focalloss_ad", "d_logits")):
        workload = Workload.create(op, shape=(1, len(row["logits"])), dtype=row["dtype"], gamma=row["gamma"])
        config, signature = target.space(workload).defaults[0], workload.signature
        launcher = target.launcher(workload, config, Workers().run(target.build_job(workload, config)))
        result = np.empty(signature.outputs[0].shape, row["dtype"])
        launcher.call(1, [*arrays_of(row)[: len(signature.inputs)], result])
        np.testing.assert_allclose(result[0], row[key], rtol=rtol, atol=2e-6)
