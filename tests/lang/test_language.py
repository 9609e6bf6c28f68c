import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import special

import veritune as vt
from support import ROOT, write
from veritune.lang.graph import topological_order
from veritune.targets.cpu.machine import legalised
from veritune.workloads.workload import Workload

# Every primitive, differentiated by the target and held to central differences.
EVERYTHING = """
import numpy as np
import veritune as vt

def mixed(f, x, w):
    a = f.where(x > 1.01, f.sqrt(x), x * x / 2) + abs(x - 0.3) ** 1.5 * w
    return a + f.maximum(x, 0.7) - f.minimum(x, 1.3) / (x + 1)

def smooth(f, x):
    return f.expm1(-x) + f.log1p(x) * f.log(x) + x ** -2

def program(x, w):
    return vt.row_sum(mixed(vt, x, w) + smooth(vt, x) * vt.row_sum(x)) + vt.row_max(x)

def value(x, w):
    return (mixed(np, x, w) + smooth(np, x) * x.sum(1, keepdims=True)).sum(1) + x.max(1)

def slopes(x, w, g):
    steps = np.eye(x.shape[1]) * 1e-9 ** 0.75
    return np.stack([(value(x + h, w) - value(x - h, w)) / (2 * h.max()) for h in steps], 1) * g[:, None]

INPUTS = {"x": vt.per_element(lambda rng, shape: rng.uniform(0.4, 2, shape)), "w": vt.per_class()}
both = vt.Op(program=lambda x, w, g: (program(x, w), vt.gradient(program(x, w), x, g)), outputs=["y", "dx"],
             reference=lambda x, w, g: (value(x, w), slopes(x, w, g)), inputs=INPUTS | {"g": vt.per_row()},
             scale=lambda x, w, g: (30.0, 30 * abs(g)[:, None]))
choice = vt.Op(program=lambda x, w, g: vt.gradient(vt.row_sum(mixed(vt, x, w)), x, g), inputs=both.inputs,
               reference=lambda x, w, g: (mixed(np, x + 1e-7, w) - mixed(np, x - 1e-7, w)) / 2e-7 * g[:, None])
"""


@pytest.mark.parametrize("layout", ["rows", "classes"])
def test_every_primitive_and_its_derivative_on_cpu(layout):
    path = write("everything.py", EVERYTHING)
    config = {"layout": layout, "lanes": 8, "groups": 1, "columns": 1, "narrow": False}
    result = vt.verify(f"{path}:both", target="cpu", shape=(21, 9), dtype="float32", config=config)
    assert result.passed, result.worst
    assert result.config["layout"] == layout


def test_selects_and_powers_go_through_akg_differentiate():
    path, config = write("everything.py", EVERYTHING), {"layout": "plain", "scheduler": "polytops"}
    result = vt.verify(f"{path}:choice", target="ascend-sim", shape=(16, 8), dtype="float32", config=config)
    assert result.passed, (result.faults, result.worst)
    assert "akg.differentiate" in result.outcome.built.sources["AKG function"]


@pytest.mark.parametrize("target", ["cpu", "ascend-sim"])
def test_the_guides_example_verifies(target):
    assert vt.verify(f"{ROOT}/examples/poly_loss.py:poly_grad", target=target, shape=(32, 10), epsilon=2).passed


NEWER_FUNCTIONS = """
import numpy as np
import veritune as vt
from scipy import special

def program(x, w, g):
    y = vt.tanh(x * w) + vt.erf(x / 4) * vt.row_mean(vt.tanh(x)) / vt.class_count(x)
    mean_square = (vt.column_sum(x * x) - vt.column_sum(x)) * w / 8
    return y, vt.gradient(y, x, g), vt.gradient(y, w, g), mean_square

def reference(x, w, g):
    count, steep, mean = x.shape[1], np.cosh(x * w) ** -2, np.tanh(x).mean(1, keepdims=True)
    erf, erf_slope = special.erf(x / 4), np.exp(-x * x / 16) / (2 * np.sqrt(np.pi))
    dx = g * (steep * w + erf_slope * mean / count) + (g * erf).mean(1, keepdims=True) * np.cosh(x) ** -2 / count
    return np.tanh(x * w) + erf * mean / count, dx, (g * steep * x).sum(0), (x * x - x).sum(0) * w / 8

near_one = lambda rng, shape: rng.uniform(0.5, 2, shape)
op = vt.Op(program=program, reference=reference, outputs=["y", "dx", "dw", "sums"], scale=lambda x, w, g: (1, 1, 1, 1),
           inputs={"x": vt.per_element(lambda rng, shape: rng.normal(0, 4, shape)), "w": vt.per_class(near_one),
                   "g": vt.per_element(near_one)})
"""
LABELLED_SUM = """
import veritune as vt
op = vt.Op(program=lambda x, y: vt.column_sum(x + y), reference=lambda x, y: (x + y).sum(0),
           inputs={"x": vt.per_element(), "y": vt.labels()})
"""


@pytest.mark.parametrize(
    "place", [{"target": "cpu"}, {"target": "ascend-sim"}, {"target": "ascend-sim", "chip": "910B2"}]
)
def test_tanh_erf_means_and_column_sums_with_their_derivatives(place):
    result = vt.verify(write("newer.py", NEWER_FUNCTIONS), shape=(37, 20), dtype="float32", **place)
    assert result.passed, (result.faults, result.worst)


def test_a_column_sum_skips_ignored_rows_and_is_accurate_and_repeatable_at_a_million():
    kernel = vt.load(write("sums.py", LABELLED_SUM), shape=(64, 3), dtype="float32", labels="index")
    rows = 2**20
    x, ids = np.random.default_rng(0).uniform(0, 1, (rows, 3)).astype(np.float32), np.arange(rows, dtype=np.int32) % 4
    x[ids == 3], ids[ids == 3] = np.nan, -100
    sums = [np.empty(3, np.float32) for _ in range(3)]
    for threads, out in zip((1, None, None), sums, strict=True):
        kernel.launcher.call(rows, [x, ids, out], threads)
    np.testing.assert_allclose(sums[0], np.nansum(x, axis=0, dtype=np.float64) + rows / 4, rtol=3e-7)
    assert sums[0].tobytes() == sums[1].tobytes() == sums[2].tobytes()


def test_logsumexp_of_huge_masked_and_broken_rows(unchecked_loads):
    write_op("f", "vt.logsumexp", "lambda x: np.log(np.exp(x).sum(-1))")
    x = np.array([[3e38, 0], [-1e4, -1e4], [-np.inf, 2], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0]], np.float32)
    expected = [3e38, -1e4 + np.log(2), 2, -np.inf, np.inf, np.nan]
    np.testing.assert_allclose(vt.load("f.py", shape=x.shape, dtype="float32")(x), expected, rtol=1e-6)


def test_a_gradient_that_is_the_same_for_every_class_keeps_its_shape():
    write_op("f", "lambda x: vt.gradient(vt.row_sum(x), x, vt.row_max(x))", "lambda x: 0 * x + x.max(-1)[:, None]")
    assert vt.verify("f.py", target="cpu", shape=(5, 3), dtype="float32").passed


@pytest.mark.parametrize(
    ("example", "target"),
    [
        ("smoothed_xent.py", "ascend-sim"),
        ("distillation.py", "cpu"),
        ("rms_norm.py:rms_norm_grad", "ascend-sim"),
        ("activations.py:swiglu_grad", "cpu"),
        ("activations.py:gelu", "cpu"),
    ],
)
def test_an_example_verifies_untuned(example, target):
    """The nightly list has each of them on both targets."""
    result = vt.verify(f"{ROOT}/examples/{example}", target=target, shape=(64, 128))
    assert result.passed, (result.faults, result.worst)


def write_op(name, program, reference):
    inputs = "{'x': vt.per_element(lambda rng, shape: rng.uniform(0.1, 5, shape))}"
    declaration = f"{name} = vt.Op(program={program}, reference={reference}, inputs={inputs})"
    write(f"{name}.py", f"import numpy as np, veritune as vt\nfrom scipy import special\n{declaration}")


def count(op, **options):
    workload = Workload.create(op, **options)
    nodes = [
        value
        for value in topological_order(legalised(workload.op.trace(workload)).values())
        if value.extent.name == "FULL"
    ]
    return len(nodes), sum(value.op in ("exp", "log") for value in nodes)


def test_autodiff_costs_about_what_the_hand_written_gradient_does():
    (derived, derived_exps), (by_hand, by_hand_exps) = count("focalloss_ad"), count("focalloss_grad")
    assert derived <= by_hand + 2
    assert derived_exps == by_hand_exps == 1


def test_one_hot_labels_move_the_power_out_of_the_class_loop():
    assert count("focalloss_grad", gamma=2.3)[1] > count("focalloss_grad", gamma=2.3, labels="onehot")[1] == 1


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("lambda x: x if x > 0 else -x", "use where"),
        ("lambda x: x * (x > 0)", "first argument of where"),
        ("lambda x: np.exp(x)", "TypeError"),
        ("lambda x: vt.row_sum(vt.row_sum(x))", "needs a value of shape (rows, classes)"),
        ("lambda x: vt.column_sum(vt.row_sum(x))", "column_sum needs a value of shape (rows, classes)"),
        ("lambda x: x / vt.class_count(vt.row_sum(x))", "class_count needs"),
        ("lambda x: 1.0", "each result must be"),
        ("lambda x: (", "SyntaxError"),
    ],
)
def test_a_mistake_in_an_op_file_is_named(program, cause):
    write_op("bad", program, "abs")
    with pytest.raises(vt.InputError, match=f"bad.py.*{re.escape(cause)}"):
        vt.verify("bad.py", target="cpu", shape=(4, 4))


def test_a_wrong_program_is_never_loaded():
    write_op("off", "lambda x: x * 1.001", "lambda x: x")
    with pytest.raises(vt.VerificationError, match="wrong values"):
        vt.load("off.py", shape=(4, 4), dtype="float32")


def test_vector_maths_at_the_edges(unchecked_loads):
    source = """
import numpy as np, scipy.special, veritune as vt
names = ["exp", "log", "expm1", "log1p", "tanh", "erf"]
op = vt.Op(program=lambda x: [getattr(vt, name)(x) for name in names], outputs=names,
           reference=lambda x: [getattr(scipy.special if name == "erf" else np, name)(x) for name in names],
           inputs={"x": vt.per_element(lambda rng, shape: rng.uniform(0.1, 5, shape))})"""
    x = np.float32([[0, -0.0, 1, -1, -2, 1e-20, 3e38, 88.7, 89, -80, -200, np.inf, -np.inf, np.nan, 1e-4, 0.34]])
    kernel = vt.load(write("f.py", source), shape=x.shape, dtype="float32")
    with np.errstate(all="ignore"):
        expected = [function(x) for function in (np.exp, np.log, np.expm1, np.log1p, np.tanh, special.erf)]
    np.testing.assert_allclose(kernel(x), expected, rtol=2e-6, atol=0)


@pytest.mark.parametrize("op", ["sigmoid_focal_grad", "focalloss_ad"])
def test_a_kernel_divides_once_by_each_divisor_and_never_by_a_number(op):
    workload = Workload.create(op)
    traced = workload.op.trace(workload)
    thirds = replace(traced, outputs={name: value / 3 for name, value in traced.outputs.items()})
    values = topological_order(legalised(thirds).values())
    assert [value.args[0].number for value in values if value.op == "div"] == [1]
