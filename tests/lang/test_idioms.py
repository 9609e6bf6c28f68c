"""Formulas that are written out, and the stable functions that take their place."""

import pickle

import numpy as np
import pytest
from scipy import special

import veritune as vt
from support import write
from veritune.lang import graph
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import evaluate
from veritune.lang.formula import formula_of, with_formula
from veritune.lang.graph import leaf, topological_order
from veritune.lang.idioms import recognised
from veritune.lang.operations import Extent
from veritune.lang.program import Program
from veritune.lang.text import listing, parse
from veritune.lang.tracing import tracing
from veritune.workloads.workload import Workload

X, A, R = leaf("input", "x", Extent.FULL), leaf("input", "a", Extent.FULL), leaf("input", "r", Extent.ROWS)
SIZES = np.array([0, 1e-30, 0.5, 3, 20, 87.5, 88.5, 100, 1e4, 1e30])
ROWS = np.stack(np.meshgrid(*[np.concatenate([SIZES, -SIZES])] * 2), -1).reshape(-1, 2)


def traced(text):
    with tracing(2):
        return parse(text if "return" in text else f"return {text}", {"x": X, "a": A, "r": R})[0]


def in_float32(root, **inputs):
    [root] = resolve_gradients([root])
    return evaluate([root], {name: np.float32(array) for name, array in inputs.items()}, np.float32)[root]


@pytest.mark.parametrize(
    ("written", "exact"),
    [
        ("1 / (1 + exp(-x))", special.expit),
        ("exp(x) / (exp(x) + 1)", special.expit),
        ("gradient(x / (1 + exp(-x)), x)", lambda x: special.expit(x) * (1 + x * special.expit(-x))),
        ("log(1 / (1 + exp(-x)))", special.log_expit),
        ("log(1 - sigmoid(x))", lambda x: special.log_expit(-x)),
        ("log(1 + exp(x))", lambda x: np.logaddexp(0, x)),
        ("log1p(exp(x))", lambda x: np.logaddexp(0, x)),
        ("exp(x) / row_sum(exp(x))", lambda x: special.softmax(x, 1)),
        ("log(exp(x) / row_sum(exp(x)))", lambda x: special.log_softmax(x, 1)),
        ("e = exp(x - row_max(x)); return log(e / row_sum(e))", lambda x: special.log_softmax(x, 1)),
        ("log(row_sum(exp(x)))", lambda x: special.logsumexp(x, 1, keepdims=True)),
        ("gradient(exp(log(abs(x)) * 2), x)", lambda x: 2 * x),
    ],
)
def test_a_formula_that_would_overflow_is_right_over_the_whole_range(written, exact):
    [stable] = recognised([traced(written)])
    np.testing.assert_allclose(in_float32(stable, x=ROWS), exact(ROWS), rtol=1e-5, atol=1e-7)


def test_a_large_numerator_outlives_the_sigmoid():
    [stable] = recognised([traced("a / (exp(x) + 1)")])
    found = in_float32(stable, x=[[88.5, 150]], a=[[1e38, 1e38]])
    np.testing.assert_allclose(found, 1e38 * np.exp([[-88.5, -150]]), rtol=1e-6)


@pytest.mark.parametrize(
    "written",
    [
        "exp(log(x) * 2)",  # NaN for a negative x, where x ** 2 is not
        "exp(log(abs(x)) * -0.5)",  # infinite at 0, where a fractional power is 0
        "log1p(exp(-abs(x)))",
        "1 / (exp(minimum(x, 80)) + 1)",
        "log(row_sum(exp(x - row_max(x)))) + row_max(x)",
        "e = exp(maximum(x - row_max(x), -20)); return e / row_sum(e)",
        "floor(x * 0.25)",
    ],
)
def test_what_is_safe_or_would_change_its_meaning_is_left(written):
    assert recognised([traced(written)]) == [traced(written)]


def test_a_maximum_that_drops_out_becomes_a_shift():
    written = traced("z = x - row_max(x); log_p = z - log(row_sum(exp(z))); return exp(log(1 - exp(log_p)) * 2.5)")
    assert recognised([written]) == [(1 - vt.exp(vt.log_softmax(X))) ** 2.5]


def test_a_quotient_that_is_rounded_is_exact_in_a_program_and_in_its_formula():
    whole = np.arange(1.0, 200)
    [by_row, by_number] = recognised([traced("floor(x / r)"), traced("floor(x / 41)")])
    program = Program({"by_row": by_row}, None, None, frozenset())
    for root in (by_row, *with_formula(program, formula_of(program, 2)).outputs.values()):
        assert (in_float32(root, x=whole[:, None] * [1, 3], r=whole) == [1, 3]).all()
    assert (in_float32(by_number, x=whole[:, None] * 41) == whole[:, None]).all()


def test_an_op_gets_them_in_a_part_of_a_row_too():
    source = """
import veritune as vt
from scipy.special import logsumexp
op = vt.Op(program=lambda x: vt.log(vt.row_sum(vt.exp(x[:, 1:]))) + vt.log(vt.exp(x))[:, :1][:, 0],
           reference=lambda x: logsumexp(x[:, 1:], 1) + x[:, 0], inputs={"x": vt.per_element()})"""
    x = np.float32([[200, 300, -5], [1, -400, -500]])
    workload = Workload.create(write("op.py", source), shape=x.shape)
    assert in_float32(workload.op.trace(workload).outputs["out"], x=x).tolist() == [[500], [-399]]


def test_a_graph_is_pickled_as_its_own_nodes_and_listed_as_a_program():
    root = traced("t = exp(shifted(x)); return t / row_sum(t)")
    assert pickle.loads(pickle.dumps(topological_order([root])))[-1] is root
    assert listing({"p": root}) == "t0 = exp(shifted(x))\nreturn t0 * (1.0 / row_sum(t0))  # p"
    with pytest.raises(vt.InputError, match="is not in the language"):
        traced("concat([])")


def test_a_constant_zero_has_no_sign_whichever_was_made_first(monkeypatch):
    monkeypatch.setattr(graph, "_interned", {})
    assert not np.signbit([graph.as_value(zero).number for zero in (-0.0, 0.0)]).any()


TWO_OPS = """import veritune as vt
def first(x):
    grown = vt.exp(x * 0.125)
    return grown + vt.exp(x * 0.125)
def second(x):
    return vt.exp(x * 0.125) * 2
a, b = (vt.Op(program=program, reference=abs, inputs={"x": vt.per_element()}) for program in (first, second))"""


def test_a_node_that_two_ops_share_names_the_first_line_of_the_op_in_hand():
    path = write("two.py", TWO_OPS)
    for name, line in [("a", 3), ("b", 6), ("a", 3)]:
        workload = Workload.create(f"{path}:{name}", shape=(4, 4))
        values = topological_order(workload.op.trace(workload).outputs.values())
        assert [value.origin.line for value in values if value.op == "exp"] == [line]


@pytest.mark.parametrize("place", [{"target": "cpu"}, {"target": "ascend-sim", "config": {"layout": "plain"}}])
def test_a_detached_use_of_a_value_has_no_gradient_and_its_other_uses_do(place):
    source = """import veritune as vt
op = vt.Op(program=lambda x: vt.gradient(x * x * vt.detach(x * x), x), reference=lambda x: 2 * x**3,
           inputs={"x": vt.per_element(lambda rng, shape: rng.normal(size=shape))})"""
    assert vt.verify(write("op.py", source), shape=(16, 8), dtype="float32", **place).passed
