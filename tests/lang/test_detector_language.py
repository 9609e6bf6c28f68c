"""Angles, joined conditions, class numbers, parts of a row, and sums over the rows that are computed with."""

import numpy as np
import pytest

import veritune as vt
from support import ROOT, write

SIM = {"target": "ascend-sim", "chip": "910B2"}
FUNCTIONS = """
import numpy as np
import veritune as vt

def program(x, g):
    index = vt.class_index(x)
    chosen = ((x > 1) & ~(index < 2)) | (x < -3)
    y = vt.where(chosen, vt.sin(x), vt.cos(x) * index) + vt.atan(x) + vt.floor(x) / 8 + vt.rsqrt(x * x + 1)
    return y, vt.gradient(y, x, g)

def reference(x, g):
    index = np.arange(x.shape[1])
    chosen = ((x > 1) & (index >= 2)) | (x < -3)
    y = np.where(chosen, np.sin(x), np.cos(x) * index) + np.arctan(x) + np.floor(x) / 8 + (x * x + 1) ** -0.5
    return y, g * (np.where(chosen, np.cos(x), -np.sin(x) * index) + 1 / (1 + x * x) - x * (x * x + 1) ** -1.5)

spread = lambda rng, shape: rng.normal(size=shape) * 10 ** rng.uniform(-3, 4, shape)
size = lambda x: 0.1 + 0.1 * np.arange(x.shape[1])
op = vt.Op(program=program, reference=reference, inputs={"x": vt.per_element(spread), "g": vt.per_element()},
           outputs=["y", "dx"], scale=lambda x, g: (size(x) + abs(x) / 800, size(x) * abs(g)))
"""


def verified(source, shape, **options):
    result = vt.verify(write("mine.py", source), shape=shape, dtype="float32", **options)
    assert result.passed and not result.rejects, (result.faults, result.worst, result.rejects)
    return result


@pytest.mark.parametrize(
    ("shape", "place"),
    [
        ((37, 5), {"target": "cpu"}),
        ((9, 70), {"target": "cpu"}),
        ((300, 5), {"target": "ascend-sim"}),
        ((10, 1100), SIM | {"config": {"layout": "wide", "width": 1024, "split": True}}),
    ],
)
def test_angles_floor_conditions_and_class_numbers_with_their_derivatives(shape, place):
    verified(FUNCTIONS, shape, **place)


def test_angles_and_floor_at_the_edges(unchecked_loads):
    source = FUNCTIONS.replace("return y, vt.gradient(y, x, g)", "return vt.floor(x), vt.atan(x)")
    source += "op.reference, op.scale = lambda x, g: (np.floor(x), np.arctan(x)), None"
    x = np.array([[-1e-30, 0, 1, -1, 2**23 - 0.5, -3e38, np.inf, -np.inf, np.nan]], np.float32)
    whole, angle = vt.load(write("mine.py", source), shape=x.shape, dtype="float32")(x, x)
    np.testing.assert_array_equal(whole, np.floor(x))
    np.testing.assert_allclose(angle, np.arctan(x), rtol=3e-7)


DIFFERENTIATED = """
import numpy as np
import veritune as vt

class numpy:
    exp, concat = np.exp, lambda parts: np.column_stack(parts)
    row_sum, row_max, column_sum, total = (lambda x: x.sum(-1)), (lambda x: x.max(-1)), (lambda x: x.sum(0)), np.sum
    class_index, per_row = (lambda x: np.arange(x.shape[-1])), (lambda x: x[:, None])
    log_softmax = lambda x: x - np.log(np.exp(x).sum(-1, keepdims=True))

class ours:
    per_row = lambda self, x: x
    __getattr__ = lambda self, name: getattr(vt, name)

def program(x, w, g):
    y = formula(ours(), x, w)
    return y, vt.gradient(y, x, g), vt.gradient(y, w, g)

def reference(x, w, g):
    # Steps along the imaginary axis give exact derivatives.
    step = lambda like, at: 1e-30j * (np.arange(like.size) == at).reshape(like.shape)
    slope = lambda x, w: (formula(numpy, x, w) * g).imag * 1e30
    d_w = [slope(x, w + step(w, at)).sum() for at in range(w.size)]
    if COUPLED:
        return formula(numpy, x, w), np.reshape([slope(x + step(x, at), w).sum() for at in range(x.size)], x.shape), d_w
    return formula(numpy, x, w), np.stack([slope(x + step(w, at), w).sum(1) for at in range(w.size)], 1), d_w

near_one = lambda rng, shape: rng.uniform(0.5, 2, shape)
op = vt.Op(program=program, reference=reference, outputs=["y", "dx", "dw"],
           inputs={"x": vt.per_element(near_one), "w": vt.per_class(near_one), "g": vt.per_element(near_one)})
"""
PARTS = """
COUPLED = False

def formula(f, x, w):
    head, rest, even = x[:, :2], x[:, 2:], x[:, 2::2]
    scores = f.log_softmax(rest * w[2:] * f.per_row(x[:, -1])) * f.class_index(rest)
    first = f.row_max(head[:, ::-1] * w[:2]) * w[0] + f.row_sum(f.exp(even * x[:, 3::2]) * f.class_index(even))
    return f.concat([first, f.row_max(rest) / head[:, 1], scores]) * x[:, ::-1]
"""
FEW_PARTS = "COUPLED, formula = False, lambda f, x, w: f.concat([x[:, 1:] * x[:, :2], x[:, 0]]) * w"
FEW_SUMS = "COUPLED, formula = True, lambda f, x, w: x / f.total(x * w)"
SUMS = """
COUPLED = True

def formula(f, x, w):
    centred = x - f.column_sum(x * x * w) / f.column_sum(x)
    spread = f.column_sum(centred * centred) + 1
    share = f.row_sum(x) / f.total(f.row_max(x))
    return centred / spread * f.row_max(spread) + f.per_row(share) * f.total(x * w) / f.row_sum(w)
"""


@pytest.mark.parametrize(
    ("formula", "shape", "place"),
    [
        (PARTS, (37, 6), {"target": "cpu"}),
        (PARTS, (11, 30), {"target": "cpu"}),
        (FEW_PARTS, (128, 3), {"target": "ascend-sim"}),
        (SUMS, (19, 3), {"target": "cpu"}),
        (SUMS, (5, 30), {"target": "cpu"}),
        (FEW_SUMS, (5, 64), SIM),
    ],
    ids=lambda value: {PARTS: "parts", FEW_PARTS: "parts", SUMS: "sums", FEW_SUMS: "sums"}.get(str(value)),
)
def test_parts_and_sums_with_their_derivatives(formula, shape, place):
    rng = np.random.default_rng(0)
    np.savez(
        "inputs.npz",
        **{name: rng.uniform(0.5, 2, size) for name, size in (("x", shape), ("w", shape[1]), ("g", shape))},
    )
    verified(DIFFERENTIATED + formula, shape, inputs="inputs.npz", rtol=1e-4, atol=1e-3, **place)


MEAN = """
import numpy as np
import veritune as vt

def program(x, labels):
    loss = vt.total(vt.row_sum(x * x * labels)) / vt.total(labels)
    return loss, vt.gradient(loss, x)

op = vt.Op(program=program, inputs={"x": vt.per_element(), "labels": vt.labels()}, outputs=["loss", "dx"],
           reference=lambda x, labels: ((x * x * labels).sum() / labels.sum(), 2 * x * labels / labels.sum()))
"""


def test_a_total_leaves_out_ignored_rows_and_is_one_number_for_any_rows():
    kernel = vt.load(write("mean.py", MEAN), shape=(50, 3), dtype="float32", labels="index")
    rows = 100_003
    x, ids = np.random.default_rng(0).normal(size=(rows, 3)).astype(np.float32), np.arange(rows, dtype=np.int32) % 4
    x[ids == 3], ids[ids == 3] = np.nan, -100
    loss, dx = np.empty((), np.float32), np.empty_like(x)
    kernel.launcher.call(rows, [x, ids, loss, dx])
    chosen = np.where(ids[:, None] == np.arange(3), x, 0).astype(np.float64)
    np.testing.assert_allclose(loss, (chosen**2).sum() / (ids >= 0).sum(), rtol=1e-6)
    np.testing.assert_allclose(dx, 2 * chosen / (ids >= 0).sum(), rtol=1e-6)
    assert kernel(x[:50], ids[:50])[0].shape == ()


def test_a_wrong_program_over_all_rows_is_blamed():
    wrong = MEAN.replace("/ vt.total(labels)", "/ (vt.total(labels) + 0.5)")
    result = vt.verify(write("mean.py", wrong), target="cpu", shape=(50, 3), dtype="float32", config={"layout": "rows"})
    assert (result.passed, result.outcome.trial.blame) == (False, "program")


@pytest.mark.parametrize(
    ("op", "classes"),
    [
        ("detection.py:giou_grad", 4),
        ("detection.py:distribution_focal_grad", 17),
        ("detection.py:varifocal_loss", 80),
        ("dice.py:dice_loss", 21),
    ],
)
def test_a_detectors_example_verifies(op, classes):
    assert vt.verify(f"{ROOT}/examples/{op}", target="cpu", shape=(300, classes)).passed


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("x[:, :2]", "a result has 2 classes, where a row has 4"),
        ("x[:, :2] * x", "2 classes and a whole row do not line up"),
        ("x[:, 4]", "no class 4 in a row of 4"),
        ("x[0]", "an index chooses classes"),
        ("x[:, x[:, 0]]", "see class_index"),
        ("x[:, 3:1]", "takes none of the 4 classes"),
        ("vt.concat(x)", "concat takes a list"),
        ("vt.where(x > 0 & x < 1, x, 0)", "Put each comparison in brackets"),
        ("vt.total(2.0) * x", "total needs a value"),
    ],
)
def test_a_mistake_with_parts_or_conditions_is_named(program, cause):
    declared = (
        f"import veritune as vt\nop = vt.Op(program=lambda x: {program}, reference=abs, inputs={{'x': vt.logits()}})"
    )
    with pytest.raises(vt.InputError, match=cause):
        vt.verify(write("bad.py", declared), target="cpu", shape=(4, 4))
