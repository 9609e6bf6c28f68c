import json
import sys

import numpy as np
import pytest

import veritune as vt
from benchmarks.language.draw_program import op_file
from graph_check import scratch  # noqa: F401
from support import brief_timing, cli_json, records, veritune_cli, write  # noqa: F401
from veritune.checking.suite import Suite
from veritune.forms import search
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import evaluate
from veritune.lang.formula import formula_of, with_formula
from veritune.lang.passes import passes
from veritune.lang.program import Program
from veritune.targets.graphs import read_formula
from veritune.workloads.workload import Workload

CARELESS = """
import numpy as np
import veritune as vt

SCORES = {"x": vt.logits(maskable=False)}
log_sigmoid = vt.Op(
    program=lambda x: -vt.log(1 + 1 / vt.exp(x)), reference=lambda x: -np.logaddexp(0, -x), inputs=SCORES
)
log_total = vt.Op(
    program=lambda x: vt.log(vt.row_sum(1 / vt.exp(x))), reference=lambda x: np.logaddexp.reduce(-x, 1), inputs=SCORES
)
wrong = vt.Op(program=lambda x: vt.log(1 / (1.1 + vt.exp(-x))), reference=log_sigmoid.reference, inputs=SCORES)

def chain(x):
    for step in range(200):
        x = x * 0.5 + step
    return x

long = vt.Op(program=chain, reference=chain, inputs=SCORES)
"""
SMALL = ["--target", "cpu", "--shape", "16,20", "--dtype", "float32"]


def found(target, op, rounds, **options):
    workload = Workload.create(op, **options)
    config = target.space(workload).defaults[0]
    return search.find(Suite(workload, 0, target.domain(workload, config)), target.pricing(workload, config), rounds)


def test_a_cheaper_form_verifies_and_is_faster_by_the_cycle_model(sim):
    options = {"shape": (512, 80)}
    formula, _ = found(sim, "sigmoid_focal_grad", 4, **options)[0]
    written, other = (
        vt.verify("sigmoid_focal_grad", target="ascend-sim", config={"formula": text}, **options).to_json()
        for text in ("written", formula)
    )
    assert (written["passed"], other["passed"]) == (True, True)
    assert other["estimate"]["counts"]["repeats"] < 0.8 * written["estimate"]["counts"]["repeats"]


def test_a_sum_of_exponentials_is_mended_in_the_same_way_each_time(sim):
    op = f"{write('careless.py', CARELESS)}:log_total"
    first, second = (found(sim, op, 4, shape=(16, 20), dtype="float32") for _ in range(2))
    assert first == second
    assert vt.verify(op, target="ascend-sim", shape=(16, 20), dtype="float32", config={"formula": first[0][0]}).passed


def test_a_graph_that_is_too_large_keeps_its_form(cpu):
    with pytest.raises(search.NoSearchError, match=r"it has \d+ operations"):
        found(cpu, f"{write('careless.py', CARELESS)}:long", 4, shape=(4, 4))


def test_tune_mends_a_formula_and_the_record_repeats_it_without_the_search(monkeypatch):
    path = write("careless.py", CARELESS)
    op = f"{path}:log_sigmoid"
    assert "`veritune tune` may" in " ".join(veritune_cli("verify", op, *SMALL, status=1).stdout.split())

    printed = veritune_cli("tune", op, *SMALL, "--trials", "3").stdout
    assert "vt.log(1.0 / vt.exp(x) + 1.0)" in printed
    [record] = (json.loads(path.read_text()) for path in records())
    assert (record["version"], record["verification"]["seeds"]) == (4, [0, 1])

    monkeypatch.setitem(sys.modules, "veritune.forms.search", None)
    kernel = vt.load(op, shape=(16, 20), dtype="float32")
    assert kernel.config == record["config"]
    assert kernel(np.full((16, 20), -200, np.float32)) == pytest.approx(np.full((16, 20), -200))

    shown = veritune_cli("verify", op, *SMALL, "--show-source").stdout
    pasted = shown[shown.index("def program") : shown.index("==== traced program")]
    mended = write("mended.py", f"{CARELESS}\n{pasted}\nlog_sigmoid.program = program\n")
    assert cli_json("verify", f"{mended}:log_sigmoid", *SMALL)["config"]["formula"] == "written"

    path.write_text(CARELESS.replace("1 / vt.exp(x))", "1 / vt.exp(-x))").replace("0, -x", "0, x"))
    assert "tune again" in veritune_cli("verify", op, *SMALL, status=2).stderr


def test_an_op_that_differs_from_its_reference_stays_rejected():
    result = cli_json("tune", f"{write('careless.py', CARELESS)}:wrong", *SMALL, "--trials", "2", status=1)
    assert (result["config"], records()) == (None, [])


def test_a_space_can_pin_the_written_form(cpu):
    workload, pinned = Workload.create("kl_div"), write("space.yaml", "knobs: {formula: [written]}")
    assert [knob.reader is None for space in (cpu.space(workload), cpu.space(workload, file=pinned))
            for knob in space.knobs if knob.name == "formula"] == [False, True]  # fmt: skip


@pytest.mark.parametrize("seed", range(40))
def test_a_graph_comes_back_from_its_text(seed):
    labels = [None, "dense", "index"][seed % 3]
    path = write(f"program_{seed}.py", op_file(seed, labels is not None, has_column_sums=True))
    workload = Workload.create(f"{path}:op", shape=(4, 5), labels=labels)
    written = workload.op.trace(workload)
    if len(passes(written)) > 1:
        return
    roots = resolve_gradients(list(written.outputs.values()))
    form = Program(dict(zip(written.outputs, roots, strict=True)), None, written.class_ids, written.logits)
    again = list(with_formula(written, formula_of(form, 5)).outputs.values())
    rng = np.random.default_rng(seed)
    inputs = {tensor.name: rng.uniform(-2, 2, tensor.shape) for tensor in workload.signature.inputs}
    inputs |= {"y": np.array([0, -100, 4, 2])} if labels == "index" else {}
    values = evaluate([*roots, *again], inputs)
    for first, second in zip(roots, again, strict=True):
        np.testing.assert_allclose(values[second], values[first], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("return __import__('os').system('true')", "not in the language"),
        ("import os", "neither an assignment nor a return"),
        ("return logits.args", "not in the language"),
        ("fastest", "neither an assignment nor a return"),
        ("return (", "never closed"),
        ("return logits", "shapes"),
        ("return logits[:, 99]", "beyond the 6"),
        ("return row_sum(logits), logits", "returns 2 values"),
        ("return row_sum(logits)", "gives another loss"),
    ],
)
def test_text_that_is_no_form_of_the_op_is_refused(formula, cause):
    with pytest.raises(vt.InputError, match=cause):
        read_formula(Workload.create("focal_loss"), formula)
