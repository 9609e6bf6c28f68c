"""An unchanged AKG function, read into a graph."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import veritune as vt
from support import cli_json, veritune_cli, write
from veritune.lang.evaluate import evaluate
from veritune.lang.graph import topological_order
from veritune.lifting.lift import workload_for
from veritune.targets.ascend.akg import toolchain

FOCAL = {"shape": (2, 40, 6), "labels": "onehot", "rtol": 5e-3, "atol": 1e-4}
FOCAL_FLAGS = ["--shape", "2,40,6", "--labels", "onehot", "--rtol", "5e-3", "--atol", "1e-4", "--target", "ascend-sim"]
FUNCTIONS = Path(__file__).with_name("functions.py")


def graph(name, **options):
    workload = workload_for(f"{FUNCTIONS}:{name}", lift=True, **options)
    return topological_order(workload.op.trace(workload).outputs.values())


@pytest.mark.parametrize(
    ("name", "target", "options"),
    [
        ("derived", "ascend-sim", FOCAL),
        ("picked", "ascend-sim", {"shape": (40, 6), "labels": "index"}),
        ("picked", "cpu", {"shape": (40, 6), "labels": "index"}),
        ("mixed", "cpu", {"shape": (8, 8), "dtype": "float32"}),
        ("step", "ascend-sim", {"shape": (33, 7)}),
        ("step", "cpu", {"shape": (33, 7)}),
        ("tests", "ascend-sim", {"shape": (33, 7)}),
        ("floor_div", "ascend-sim", {"shape": (64, 7)}),
        ("centred", "cpu", {"shape": (33, 7)}),
        ("bias_gradient", "cpu", {"shape": (33, 7)}),
    ],
)
def test_a_lifted_function_gives_its_references_values(name, target, options):
    result = vt.verify(f"{FUNCTIONS}:{name}", lift=True, target=target, **options)
    assert result.passed and not result.rejects, result.outcome.trial.cause


def test_akgs_own_library_keeps_float32():
    assert vt.verify(f"{FUNCTIONS}:decayed", target="ascend-sim", shape=(8, 8), dtype="float32").passed


def test_a_wrong_function_stays_wrong():
    result = vt.verify(f"{FUNCTIONS}:doubled", lift=True, target="cpu", shape=(8, 4))
    assert not result.passed and result.to_json()["blame"] == "program"


def test_idioms_get_their_names_and_each_value_its_line():
    values = {value.op: value for value in graph("loss", shape=(2, 40, 6))}
    assert {"power", "shifted", "weighted"} <= values.keys() and "max" not in values
    origin = values["power"].origin
    assert "weight = tvm.compute" in Path(origin.file).read_text().splitlines()[origin.line - 1]
    assert "shifted" not in {value.op for value in graph("log_sum_exp", shape=(8, 4))}  # its result needs the maximum


def test_a_fractional_power_is_nan_or_infinite_where_the_original_is():
    root = graph("roots", shape=(1, 3))[-1]
    np.testing.assert_allclose(evaluate([root], {"x": np.array([[-1, 0, 4]])})[root], [[np.nan, np.inf, 0.5]])


def test_integers_may_be_computed_with_where_float32_only_rounds_the_result():
    assert graph("only_rounded", shape=(8, 4))


def test_a_long_chain_of_tensors_is_read():
    assert len(graph("long", shape=(8, 4))) == 601


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("mirrored", r"the tensor `moved` \(.*functions.py:\d+\) reads x\[0, 7\] for row 0 and class 0"),
        ("one_stray", r"reads x\[498, 7\] for row 499 and class 7"),
        ("by_row_number", "computes with its index r"),
        ("counted", "calls popcount"),
        ("column_maximum", "reduces over the rows, where only a sum is possible"),
        ("remainder", "needs an exact (Floor)?Mod of integers from x"),
        ("quotient", "needs an exact (Floor)?Div"),
        ("difference", "needs an exact Sub"),
        ("late", "needs an exact GT"),
    ],
)
def test_what_cannot_be_lifted_is_refused_with_the_tensor_and_the_reason(name, reason):
    with pytest.raises(vt.InputError, match=f"cannot lift functions.{name}: .*{reason}"):
        graph(name, shape=(600, 8))


def test_only_an_akg_function_is_lifted():
    assert "is for an AKG function" in veritune_cli("verify", "kl_div", "--lift", status=2).stderr
    assert "--lift it" in veritune_cli("verify", f"{FUNCTIONS}:doubled", "--target", "cpu", status=2).stderr


def test_a_lifted_op_has_its_own_record_in_the_nightly_and_loads():
    shutil.copy(FUNCTIONS, "functions.py")
    cases = "[{op: functions.py:log_sum_exp}, {op: kl_div}]"
    write("list.yaml", f"defaults: {{target: ascend-sim, shape: [40, 6], lift: yes}}\ncases: {cases}")
    found = cli_json("nightly", "list.yaml", "--accept", "--select", "lifted")["cases"]
    assert [(case["name"], case["status"]) for case in found] == [
        ("functions.log_sum_exp 40x6 float16 lifted", "passed")
    ]
    assert cli_json("changed")["states"] == {"same": 1}
    kernel = vt.load("functions.py:log_sum_exp", lift=True, target="ascend-sim", shape=(40, 6))
    assert kernel.origin == "the saved config"
    assert kernel(np.zeros((40, 6), np.float16)) == pytest.approx(np.log(6), rel=1e-3)


BUILD = """
import json, sys
sys.modules["veritune"] = None
import akg
from akg.utils import kernel_exec
from op_functions_loss_replacement import focal

def keep(code, blocks=1, *_):
    open("plain.cce", "w").write(code)
    json.dump(int(blocks), open("blocks.json", "w"))
    return code

akg.tvm.get_global_func("cce.set_product_section")(sys.argv[1])
akg.tvm.register_func("tvm_callback_cce_postproc", keep, override=True)
kernel_exec.op_build(focal, [(2, 40, 70)] * 2, ["float16"] * 2, [2.0], "focal", dump_ir=False)
kernel_exec.op_build(focal, [(2, 40, 70)] * 2, ["float16"] * 2, [3.0], "focal", dump_ir=False)
"""


def test_the_export_takes_the_originals_place_in_plain_akg():
    flags = [f"{FUNCTIONS}:loss", *FOCAL_FLAGS, "--shape", "2,40,70", "--chip", "910B2"]
    veritune_cli("export", *flags, "--lift")
    assert (
        "def focal(prediction, labels, gamma, name='loss'):"
        in Path("export/op_functions_loss_replacement.py").read_text()
    )
    root = toolchain.require_root()
    paths = {"PYTHONPATH": f"{root / '_akg'}:export", "TVM_LIBRARY_PATH": str((root / toolchain.LIBRARY).parent)}
    environment = os.environ | paths | {"RUNTIME_MODE": "csim"}
    done = subprocess.run([sys.executable, "-c", BUILD, "2.2"], env=environment, capture_output=True, text=True)
    assert "verified for gamma 2.0, and not 3.0" in done.stdout + done.stderr
    blocks = json.loads(Path("blocks.json").read_text())
    assert blocks == json.loads(Path("export/launch.json").read_text())["kernels"][0]["blockDim"] > 1
    assert "vcadd" in Path("plain.cce").read_text()
    veritune_cli("verify", *flags, "--cce", "plain.cce", "--block-dim", blocks)
