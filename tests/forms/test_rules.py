"""The identities, the expansions and the factoring, held to arithmetic of 50 digits."""

import ast
import random

import mpmath
import numpy as np
import pytest
from mpmath import mpf

from veritune.forms.expansions import EXPANSIONS, expanded, named
from veritune.forms.identities import FACTS, IDENTITIES
from veritune.forms.polynomials import refactored
from veritune.forms.saturation import sides
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import evaluate
from veritune.lang.graph import leaf, node, topological_order
from veritune.lang.operations import Extent
from veritune.workloads.workload import Workload

N = 3
mpmath.mp.dps = 50


def each(function):
    return np.frompyfunc(function, function.__code__.co_argcount, 1)


def real(number):
    if not isinstance(number, mpf) or not mpmath.isfinite(number):
        raise ArithmeticError("undefined over the reals")
    return number


MEANINGS = {
    "N": N,
    "recip": each(lambda a: 1 / a),
    "div": each(lambda a, b: a / b),
    "abs": np.abs,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "where": lambda c, a, b: np.where(c > 0, a, b),
    "weighted": np.multiply,
    "sigmoid": each(lambda a: 1 / (1 + mpmath.exp(-a))),
    "softplus": each(lambda a: mpmath.log1p(mpmath.exp(a))),
    "erf_tail": each(lambda a: abs(a) * mpmath.erfc(abs(a))),
    "sum": lambda a: np.full(N, a.sum()),
    "shifted": lambda a: a - a.max(),
    "logsumexp": lambda a: np.full(N, mpmath.log(sum(map(mpmath.exp, a)))),
    "positive": lambda a: all(a > 0),
    "per_row": lambda a: len(set(a)) == 1,
    "number": lambda a: len(set(a)) == 1 and a[0] != 0,
    "binary": lambda a: set(a) <= {0, 1},
    "traced": lambda a: True,
} | {
    name: np.frompyfunc(lambda a, name=name: real(getattr(mpmath, name)(a)), 1, 1)
    for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "erf")
}


def row(rng):
    """Of any sign, positive, the same for every class, or of 0 and 1."""
    draws = [rng.uniform(-9, 9) for _ in range(N)]
    kinds = [draws, map(abs, draws), draws[:1] * N, [abs(draws[0])] * N, [x > 0 for x in draws]]
    return np.array([mpf(float(x)) for x in rng.choice(kinds)])


def counterexample(line):
    claim, conditions = sides(line)
    rng, tested = random.Random(line), 0
    for _ in range(400):
        scope = MEANINGS | {name: row(rng) for name in "abc"}

        def value(tree, scope=scope):
            return eval(compile(ast.Expression(tree), "identity", "eval"), scope)

        for first, *second in [claim, claim[::-1]] if "==" in line else [claim]:
            try:
                if not all(map(value, conditions)):
                    continue
                left = value(first)
            except ArithmeticError:
                continue
            tested += 1
            try:  # wherever the left side is defined, the right one must be
                holds = all(abs(left - value(second[0])) <= 1e-40 * (1 + abs(left))) if second else left
            except ArithmeticError:
                holds = False
            if not holds:
                return {name: scope[name] for name in "abc"}
        if tested >= 24:
            return None
    return "its conditions were seldom met"


@pytest.mark.parametrize("line", IDENTITIES + FACTS)
def test_an_identity_is_true_over_the_reals(line):
    assert counterexample(line) is None


@pytest.mark.parametrize("line", ["sqrt(a * a) >> a", "log(a * b) >> log(a) + log(b)", "b * b >> b", "positive(a * a)"])
def test_an_identity_that_lacks_its_condition_is_caught(line):
    assert isinstance(counterexample(line), dict)


@pytest.mark.parametrize(("name", "way"), [(name, way) for name in EXPANSIONS for way in range(len(EXPANSIONS[name]))])
def test_an_expansion_keeps_its_bound(name, way):
    x = leaf("input", "x", Extent.FULL)
    sizes = np.concatenate([np.linspace(0, 12, 6000), np.geomspace(1e-9, 1e4, 2000)])
    inputs = {"x": np.concatenate([sizes, -sizes]).reshape(-1, 4)}
    exact, [written] = node(name, x), resolve_gradients(expanded([node(name, x)], {name: way}))
    values = evaluate([exact, written], inputs)
    rounding = 1e-15 * (1 + np.abs(inputs["x"]).max(axis=1, keepdims=True))  # of float64
    assert np.all(np.abs(values[written] - values[exact]) <= EXPANSIONS[name][way].bound + rounding)


@pytest.mark.parametrize("factor", [0.5**0.5, -3.0])
def test_the_tail_of_erf_takes_a_factor_into_its_series(factor):
    exact = node("erf_tail", leaf("input", "x", Extent.FULL) * factor)
    [written] = expanded([exact], {"erf_tail": 0})
    values = evaluate([exact, written], {"x": np.linspace(-20, 20, 4000).reshape(-1, 4)})
    np.testing.assert_allclose(values[written], values[exact], rtol=0, atol=EXPANSIONS["erf_tail"][0].bound)


@pytest.mark.parametrize("op", ["sigmoid_focal_grad", "sigmoid_focal_ad", "focalloss_ad", "kl_div_grad"])
def test_naming_and_factoring_keep_a_graphs_meaning(op):
    workload = Workload.create(op, shape=(8, 5), labels="onehot")
    program, rng = workload.op.trace(workload), np.random.default_rng(0)
    inputs = {tensor.name: rng.uniform(0.1, 2, tensor.shape) for tensor in workload.signature.inputs}
    inputs[workload.op.labels] = np.eye(5)[rng.integers(5, size=8)]
    [written], start = (resolve_gradients(roots(list(program.outputs.values()))) for roots in (list, named))
    assert ("sigmoid" in op) == any(value.op == "sigmoid" for value in topological_order(start))
    for seed in range(12):
        [form] = refactored(start, program.one_hot, random.Random(seed), (3, 4, 6, 120)[seed % 4])
        values = evaluate([written, form], inputs)
        np.testing.assert_allclose(values[form], values[written], atol=1e-12)
