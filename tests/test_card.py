"""The `ascend` target, against a stand-in ccec and ACL library that run kernels on the simulator."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import veritune
from support import ROOT, cli_json, records, veritune_cli
from veritune import targets
from veritune.targets.ascend.sim import simulator, source

STAND_IN = ROOT / "tests" / "fake_cann"
WORKLOAD = {"target": "ascend", "shape": (64, 6)}


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory):
    home = tmp_path_factory.mktemp("cann")
    for folder in ("bin", "lib64"):
        (home / folder).mkdir()
    (home / "bin/ccec").write_text(f"#!{sys.executable}\n{(STAND_IN / 'ccec').read_text()}")
    (home / "bin/ccec").chmod(0o755)
    inputs = [STAND_IN / "acl.cc", simulator.runtime_path(), f"-I{source.RUNTIME}"]
    subprocess.run(
        ["g++", "-std=c++17", "-shared", "-fPIC", *inputs, "-ldl", "-o", home / "lib64/libascendcl.so"], check=True
    )
    return home


@pytest.fixture(autouse=True)
def card(toolkit, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(toolkit))
    monkeypatch.setenv("PATH", f"{toolkit / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(toolkit / "lib64"))
    monkeypatch.setenv("FAKE_ACL_LOG", str(tmp_path / "acl.log"))


def calls():
    return [line.split()[1:] for line in Path("acl.log").read_text().splitlines()]


def test_tuning_takes_the_simulators_shortlist_to_the_chosen_card():
    result = cli_json("tune", "kl_div_grad", "--shape", "64,6", "--trials", "2", env={"DEVICE_ID": "1"})
    assert (result["target"], result["device"], result["time_kind"]) == ("ascend", "Ascend910A", "measured")
    assert result["trials"]["ok"] == 2 and result["time_us"] > 500 and result["estimate"] is None
    assert {path.parts[2] for path in records()} == {"ascend", "ascend-sim"}
    assert {device for name, device in calls() if name == "aclrtSetDevice"} == {"1"}
    made = Counter(name for name, _ in calls())
    for create, destroy in (("Malloc", "Free"), ("CreateEvent", "DestroyEvent"), ("CreateStream", "DestroyStream")):
        assert made[f"aclrt{create}"] == made[f"aclrt{destroy}"] > 0


def test_load_gives_a_kernel_that_runs_on_the_card():
    script = """
import numpy as np, veritune
kernel = veritune.load("kl_div_grad", target="ascend", shape=(64, 6), device=1)
x = np.arange(384, dtype="f2").reshape(64, 6)
assert (kernel(x, x, np.ones(64, "f2")) == -x).all()"""
    veritune_cli("-c", script, command=[sys.executable])


def test_a_second_kernel_is_launched_at_its_own_rows():
    result = veritune.verify("kl_div_grad", target="ascend", shape=(300, 6), config={"layout": "packed", "tail": 32})
    assert result.passed and len(result.outcome.built.binaries) == 2


@pytest.mark.long
def test_check_card_sets_measurements_beside_estimates():
    kernels = cli_json("check-card", "--shape", "16,2")["kernels"]
    assert len(kernels) >= 4 and all(k["measured_us"] > k["estimated_us"] > 0 and not k["cause"] for k in kernels)


@pytest.mark.parametrize(
    ("variable", "value", "status", "cause"),
    [
        ("FAKE_ACL_FAIL", "aclrtMalloc", "crashed", "aclrtMalloc returned 507899: injected"),
        ("FAKE_ACL_FAIL", "aclrtMemcpy", "crashed", "aclrtMemcpy returned 507899"),
        ("FAKE_ACL_FAIL", "aclrtCreateStream", "crashed", "aclrtCreateStream returned"),
        ("FAKE_ACL_FAIL", "aclrtFree", "crashed", "aclrtFree returned"),
        ("FAKE_ACL_KERNEL", "faults", "crashed", "aclrtSynchronizeStreamWithTimeout returned 507015"),
        ("FAKE_ACL_KERNEL", "hangs", "timed_out", "stopped after"),
        ("FAKE_ACL_KERNEL", "strays", "wrong", "guard zone: 1 bytes were written before d_log_probs"),
        ("FAKE_CCEC_FAILS", "1", "build_failed", "ccec failed: error: the stand-in"),
    ],
)
def test_an_injected_error_rejects_the_kernel(monkeypatch, variable, value, status, cause):
    monkeypatch.setenv(variable, value)
    trial = veritune.verify(
        "kl_div_grad", config={}, timeout=15 if value == "hangs" else None, device=0, **WORKLOAD
    ).outcome.trial
    assert (trial.status, cause in trial.cause) == (status, True), trial.cause


def test_a_chip_that_akg_cannot_serve_is_refused_even_by_auto():
    message = veritune_cli("verify", "focal_loss", status=3, env={"FAKE_ACL_SOC": "Ascend910B3"}).stderr
    assert "Ascend910B3, which this AKG cannot serve" in message


def test_a_missing_device_is_named(monkeypatch):
    with pytest.raises(veritune.ToolchainError, match="no Ascend device 5"):
        veritune.verify("focal_loss", device=5, **WORKLOAD)
    monkeypatch.setenv("FAKE_ACL_DEVICES", "0")
    said = []
    assert targets.select("auto", say=said.append).name == "ascend-sim" and "ACL finds no card" in said[0]
