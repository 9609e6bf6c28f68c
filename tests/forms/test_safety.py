"""A form is right wherever the written formula is, whatever the op's sampler draws."""

import numpy as np
import pytest

from benchmarks.language.draw_program import op_file
from graph_check import scratch  # noqa: F401
from support import ROOT, write
from veritune.checking.suite import Suite
from veritune.forms import search
from veritune.forms.intervals import largest_values
from veritune.forms.safety import RangeTest, UnsafeFormError
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import evaluate
from veritune.lang.formula import with_formula
from veritune.lang.graph import topological_order
from veritune.lang.passes import passes
from veritune.targets.graphs import read_formula
from veritune.workloads.workload import Workload

OP = """
import veritune as vt
from veritune import *

def never(*_):
    raise AssertionError("the range test has called the user's code")

op = vt.Op(program=lambda x, y: {program}, reference=never, scale={scale}, inputs={{"x": {x}, "y": per_element(never)}})
"""


def workload_of(program, dtype="float32", classes=24, scale=None, x="per_element(never)"):
    return Workload.create(
        write("op.py", OP.format(program=program, scale=scale, x=x)), shape=(8, classes), dtype=dtype
    )


@pytest.mark.parametrize(
    ("written", "form"),
    [
        ("exp(x - row_max(x)) / row_sum(exp(x - row_max(x)))", "exp(x) / row_sum(exp(x))"),
        ("exp(log_softmax(x))", "exp(x - (row_max(x) + log(row_sum(exp(shifted(x))))))"),
        ("row_sum(log(x) + log(y))", "row_sum(log(x * y))"),
        ("exp(x - y)", "exp(x) / exp(y)"),
        ("expm1(x)", "exp(x) - 1"),
        ("log1p(x)", "log(x + 1)"),
        ("softplus(x)", "maximum(log(exp(minimum(x, 80)) + 1), x)"),
        ("x * sigmoid(x)", "x / (exp(minimum(-x, 80)) + 1)"),
        ("row_sum(x - y)", "row_sum(x) - row_sum(y)"),
        ("row_mean((x - row_mean(x)) ** 2)", "row_sum(x * x) / 24 - (row_sum(x) / 24) ** 2"),
        ("(x - 1237) * (x + 1237)", "x * x - 1530169"),  # wrong only within 0.05% of a root
        ("x * 0.25 * y", "x * y * 0.25"),  # overflows only within a factor of 4 of where the written one does
        ("x / (y * y + 1)", "x * y / (y * y * y + y)"),  # wrong at 0
    ],
)
def test_a_form_that_overflows_underflows_or_cancels_is_refused(written, form):
    with pytest.raises(UnsafeFormError):
        read_formula(workload_of(written), f"return {form}")


@pytest.mark.parametrize(
    ("written", "form", "dtype"),
    [
        ("x * 0.25 * y", "x * y * 0.25", "float16"),  # no product of two float16 overflows float32
        ("sigmoid(x)", "exp(minimum(x, 80)) / (exp(minimum(x, 80)) + 1)", "float32"),
        ("x * x - y * y", "(x - y) * (x + y)", "float16"),  # it may be better than the written one
        ("log(exp(x) + exp(y))", "maximum(x, y) + log1p(exp(-abs(x - y)))", "float16"),
    ],
)
def test_a_safe_form_is_taken(written, form, dtype):
    assert read_formula(workload_of(written, dtype), f"return {form}")


def test_only_an_op_with_a_scale_may_lose_digits_where_its_logits_saturate():
    form, options = "return maximum(log(exp(minimum(x, 80)) + 1), x)", {"x": "logits()", "dtype": "float32"}
    assert read_formula(workload_of("softplus(x)", scale="never", **options), form)
    with pytest.raises(UnsafeFormError):
        read_formula(workload_of("softplus(x)", **options), form)
    with pytest.raises(UnsafeFormError):  # nothing saturates near 0
        read_formula(workload_of("expm1(x)", scale="never", **options), "return exp(x) - 1")


def test_the_length_of_a_row_counts():
    written, form = "row_sum(abs(x) ** 7 * 0.000001)", "return row_sum(abs(x) ** 7) * 0.000001"
    assert read_formula(workload_of(written, "float16"), form)
    with pytest.raises(UnsafeFormError):
        read_formula(workload_of(written, "float16", classes=151936), form)


@pytest.mark.parametrize("seed", range(24))
def test_intervals_bound_a_random_program_and_it_is_a_safe_form_of_itself(seed):
    labels = [None, "dense", "index"][seed % 3]
    path = write(f"program_{seed}.py", op_file(seed, labels is not None, has_column_sums=False))
    workload = Workload.create(f"{path}:op", shape=(64, 5), labels=labels, dtype="float32")
    written, rng = workload.op.trace(workload), np.random.default_rng(seed)
    roots = resolve_gradients(list(written.outputs.values()))
    inputs = {tensor.name: rng.uniform(-2, 2, tensor.shape) for tensor in workload.signature.inputs}
    [bound] = largest_values(roots, dict.fromkeys(inputs, (np.array([-2.0]), np.array([2.0]))), 5)
    values = evaluate(roots, inputs)
    if len(passes(written)) == 1:
        assert max(np.abs(values[value]).max() for value in topological_order(roots)) <= bound * (1 + 1e-9)
    assert RangeTest(workload).fault(roots) is None


@pytest.mark.parametrize("name", ["softmax", "log_likelihood"])
def test_the_search_offers_no_form_that_fails_beyond_the_sampler(sim, name):
    workload = Workload.create(f"{ROOT}/tests/data/results_653bd25/careful.py:{name}", shape=(8, 24), dtype="float32")
    written, config = workload.op.trace(workload), sim.space(workload).defaults[0]
    inputs = {"x": 100 + np.random.default_rng(0).normal(size=(8, 24))} | dict.fromkeys("pq", np.full((8, 24), 1e-23))
    offered = [formula for formula, _ in search.find(Suite(workload, 0), sim.pricing(workload, config), 8)]
    [right] = written.outputs.values()
    for formula in ("written", *offered):
        [root] = with_formula(written, formula).outputs.values()
        np.testing.assert_allclose(evaluate([root], inputs, np.float32)[root], evaluate([right], inputs)[right], 1e-4)
