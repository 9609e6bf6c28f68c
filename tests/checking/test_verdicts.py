"""Verdicts that can be believed: right ops pass, references are called as promised, and warnings and blame are true."""

import numpy as np
import pytest

import veritune as vt
from graph_check import first_failure, scratch  # noqa: F401
from support import ROOT, compare_outputs, write
from veritune.checking.blame import raised_by_veritune
from veritune.checking.blind_spots import blind_spots
from veritune.checking.domain import Domain
from veritune.checking.input_set import InputSet
from veritune.checking.interpreter import Interpreter
from veritune.checking.samples import Draw
from veritune.checking.suite import Suite
from veritune.errors import InternalError
from veritune.lang import functions
from veritune.support.files import PACKAGE
from veritune.workloads.workload import Workload

SAMPLED = ROOT / "tests/checking/sampled_ops.py"
IDS = {"labels": "index", "label_dtype": "int64"}


def suite_of(name, shape=(512, 16), dtype="float32", seed=0, domain=Domain.MASKED, **options):
    return Suite(Workload.create(f"{SAMPLED}:{name}", shape=shape, dtype=dtype, **options), seed, domain)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("bins", "bfloat16"), *((name, "float32") for name in ("bins", "entropy", "sharp_miss", "gelu", "has_a_pole"))],
)
def test_a_right_op_passes_and_its_reference_sees_only_what_the_sampler_draws(name, dtype):
    suite = suite_of(name, dtype=dtype)
    assert first_failure(suite) == (None, None, None)
    InputSet.of_rows(suite.workload, suite.hard_sample()).look_everywhere()
    assert first_failure(suite, spoil=lambda outputs: np.multiply(outputs[0], 1.02, out=outputs[0]))[0] == "hard-0"


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_of_a_clipped_loss_passes_where_its_sampler_follows_huge_logits(seed):
    suite = suite_of("policy+backward", (2000, 8), "bfloat16", seed, **IDS)
    assert first_failure(suite) == (None, None, None)
    assert np.abs(suite.load("hard-0").inputs[0]).max() > 1e17


def test_either_side_of_a_step_is_right_only_within_the_rounding_of_the_inputs():
    workload = suite_of("steps_at_a_sum", (1, 1)).workload

    def zero_passes(a):
        inputs = [np.float32([[a]]), np.float32([[0]])]
        return not compare_outputs(workload, inputs, [np.float32([[0]])]).mismatches

    assert zero_passes(1 / 3) and not zero_passes(0.3334)
    tie = [np.float32([[0.25]]), np.float32([[0.25]])]
    assert compare_outputs(workload, tie, [np.float32([[1]])]).mismatches


def test_a_sampler_gets_class_ids_as_integers():
    source = """
import veritune as vt
ids = vt.per_row(lambda rng, shape, x: rng.integers(x.shape[1], size=shape), dtype="int64")
picked = vt.per_row(lambda x, ids: x[range(len(x)), ids])
op = vt.Op(program=lambda x, *_: x, reference=lambda x, *_: x, inputs={"x": vt.logits(), "ids": ids, "picked": picked})
"""
    drawn = Draw(Workload.create(write("ids.py", source), shape=(5, 4)), np.random.default_rng(0), 5).inputs()
    assert np.array_equal(drawn["picked"], drawn["x"][range(5), drawn["ids"]])


@pytest.mark.parametrize(("dtype", "domain"), [("float32", Domain.ANY), ("bfloat16", Domain.HALF_RANGE)])
def test_logits_that_are_meant_for_a_range_are_drawn_and_taken_only_within_it(dtype, domain):
    assert first_failure(suite_of("overflows_beyond_80", dtype=dtype, domain=domain))[2].party == "precision"
    suite = suite_of("meant_for_a_range", dtype=dtype, domain=domain)
    workload, [logits] = suite.workload, suite.load("hard-0").inputs
    assert first_failure(suite) == (None, None, None) and 29.8 < float(np.abs(logits).max()) <= 29.99
    assert domain.describe(workload) == "x: finite logits within +-29.99" and not blind_spots(suite).warnings
    assert domain.excludes(workload, [logits]) is None
    assert "is -30 " in domain.excludes(workload, [np.full_like(logits, -30)])


@pytest.mark.parametrize("within", [0, -1, float("nan"), "30"])
def test_a_range_that_is_no_size_is_refused(within):
    with pytest.raises(vt.InputError, match="a number above 0"):
        vt.logits(within=within)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"logits": [[0, -np.inf]]}, None),
        ({"logits": [[-np.inf, 0]]}, "logits[0, 0] is -inf"),
        ({"logits": [[-65504, -np.inf]]}, "logits[0, 1] is -inf"),
        ({"grad": [np.nan]}, "grad[0] is nan"),
        ({"grad": [-np.inf]}, "grad[0] is -inf"),
        ({"labels": [[1, 1]]}, "labels[0, 1] is 1"),
        ({"labels": [[0.9, 0]]}, "at most one label"),
    ],
)
def test_every_input_that_an_ascend_kernel_would_get_wrong_is_outside_its_domain(changes, words):
    inputs = {"logits": [[0, 1]], "labels": [[1, 0]], "grad": [1]} | changes
    workload = Workload.create("focalloss_grad", shape=(1, 2), labels="onehot")
    found = Domain.MASKED.excludes(workload, list(map(np.float16, inputs.values())))
    assert found is None if words is None else words in found


def test_nan_is_outside_the_domain_on_cpu_only_where_a_maximum_could_drop_it():
    nan = np.float32([[np.nan, 1]])
    assert "x[0, 0] is nan" in Domain.ANY.excludes(suite_of("row_peak", (1, 2)).workload, [nan])
    assert Domain.ANY.excludes(suite_of("long_chain", (1, 2)).workload, [nan]) is None  # its bounds come second
    assert not Domain.ANY.is_narrowed(Workload.create("focalloss_grad"))


def test_a_branch_that_any_set_takes_is_not_called_untested():
    suite = suite_of("policy", (19, 40000), **IDS)
    [warning] = blind_spots(suite).warnings
    assert warning.startswith("untested branch") and "sampled_ops.py:" in warning
    untaken = str(blind_spots(suite).untaken)
    assert "0.8" not in untaken and ", -20) gives its second" in untaken


def test_no_branch_inside_pytorch_is_called_untested():
    source = """
import torch
import veritune as vt
x = {"x": vt.per_element(lambda rng, shape: rng.random(shape))}
op = vt.TorchOp(compute=lambda x: torch.nn.functional.softplus(x).tanh(), inputs=x)
"""
    workload = Workload.create(write("smooth.py", source), shape=(2000, 4), dtype="float32")
    assert blind_spots(Suite(workload, 0)).warnings == []


def test_the_graph_is_run_no_more_often_for_having_more_branches(monkeypatch):
    runs, run = [], Interpreter.run
    monkeypatch.setattr(Interpreter, "run", lambda *args, **named: runs.append(1) or run(*args, **named))
    suite_of("long_chain", (2000, 4)).load("hard-0")
    assert 2 < len(runs) < 130  # two for each generation


def test_an_exception_of_ours_is_not_the_users_bad_input(monkeypatch):
    op = "import veritune as vt\nop = vt.Op(program=lambda x: {}, reference=abs, inputs={{'x': vt.logits()}})"
    with pytest.raises(vt.InputError, match=r"misuse.py:2: .*KeyError"):
        _ = Workload.create(write("misuse.py", op.format("{}[0]"))).signature
    monkeypatch.delitem(functions.node.__globals__["OPERATIONS"], "exp")
    with pytest.raises(InternalError, match="KeyError: 'exp'; this is a fault of Veritune"):
        _ = Workload.create(write("sound.py", op.format("vt.exp(x)"))).signature


def test_a_build_that_raises_is_blamed_on_whose_code_it_ends_in():
    ours, theirs = f'File "{PACKAGE}/targets/ascend/akg/compiler.py"', 'File "/cache/akg/tvm/schedule.py"'
    assert raised_by_veritune(f'{theirs}\n{ours}\nFile "/lib/numpy/core.py"')
    assert not raised_by_veritune(f"{ours}\n{theirs}\nThe above exception was the cause\n{ours}")
